import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from conftest import StandIn, script, stand_in_label, waters

import alxas
from alxas.dataset.template import Template
from alxas.oracle.crashes import crash_reason
from alxas.oracle.feff import result_of
from alxas.oracle.feff_input import feff_input
from alxas.oracle.foreign_runs import read_run_folders


def compute(workers, site, **settings):
    return alxas.Feff(workers, alxas.FeffSettings(**settings), site).submit(site).result()


@pytest.mark.parametrize("absorber", ["C", "N", "O"])
def test_feff_reproduces_a_shipped_label(workers, absorber):
    known = alxas.shipped_labels(absorber=absorber)[-1]
    label = compute(workers, known.site)
    assert label.theory == known.theory
    assert np.abs(label.on(known.energy) - known.mu).mean() < 1e-3
    assert np.abs(label.curves.phase_shifts[0] - known.curves.phase_shifts[0]).max() < 5e-3


def test_an_own_feff_gives_the_same_spectrum_under_another_theory(workers, feff_script, tmp_path):
    site = alxas.Site(molecule("H2O"), 0)
    built_in, own = compute(workers, site), compute(workers, site, command=str(feff_script), scratch=str(tmp_path))
    assert own.theory != built_in.theory
    np.testing.assert_allclose(own.mu, built_in.mu, atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_an_unconverged_scf_is_no_label(workers, tmp_path):
    (tmp_path / "short.inp").write_text("edge k\nxanes 4\nfms 5\nscf 5 1 2 0.05\n")
    assert "Convergence not reached" in compute(workers, waters(1)[0], template=str(tmp_path / "short.inp")).reason


def test_a_crash_carries_feffs_own_reason(workers):
    atoms = Atoms(
        "CCCNHHHHH",
        [
            [-0.02522, 1.547731, 0.021334],
            [0.011839, 0.009993, -0.015567],
            [0.689151, -0.508368, -1.203315],
            [1.225657, -0.903608, -2.147375],
            [0.985716, 1.96213, 0.023702],
            [-0.555222, 1.945997, -0.847118],
            [-0.539626, 1.882944, 0.925366],
            [0.524819, -0.38226, 0.869334],
            [-1.004535, -0.398321, 0.005301],
        ],
    )  # QM9 31
    failure = compute(workers, alxas.Site(atoms, 0))
    assert "CORVAL-1" in failure.reason
    assert failure.lasting


def test_an_l_edge_lies_where_it_should(workers):
    label = compute(workers, alxas.Site(molecule("SH2"), 0), edge="l3")
    assert label.energy[10] == pytest.approx(163, abs=8)
    near_edge, exafs = label.curves, label.exafs_curves
    assert (near_edge.edge, list(near_edge.amplitudes), list(exafs.amplitudes)) == ("L3", [2, 0], [2, 0])
    assert np.sqrt(2 * exafs.mesh[-1].real) / 0.529177 == pytest.approx(20, abs=0.01)
    assert exafs.l_max[0] > 10
    assert exafs.kinetic[0] == pytest.approx(near_edge.kinetic[near_edge.fermi_index], rel=1e-4)
    assert near_edge.interstitial_level * 27.2114 == pytest.approx(-10.36, abs=0.05)


def test_a_crystal_becomes_a_cluster_with_its_stoichiometry():
    site = alxas.Site(bulk("CaF2", "fluorite", 5.46), 0)
    text = feff_input(site, Template.suited_to(site))
    assert "0 20 Ca -1 -1 0.01\n1 9 F -1 -1 2\n2 20 Ca -1 -1 1\n" in text
    assert max(map(len, text.splitlines())) <= 80
    assert 200 < len(text.split("ATOMS")[1].splitlines()) < 1000


def test_input_guards():
    atoms, template = molecule("H2O") + Atoms("F", [[0, 0, 8.0]]), Template.load("molecule")
    atoms.info["name"] = "x\nEDGE L3\n* '<b>"
    text = feff_input(alxas.Site(atoms, 0), template)
    assert Template.parse(text) == template
    assert " F " not in text
    with pytest.raises(ValueError, match="overlap"):
        feff_input(alxas.Site(atoms + Atoms("C", [atoms.positions[0] + 0.01]), 0), template)


def xmu(values):
    return "# FEFF 9.7.1\n" + "".join(f"{280 + row} 0 0 {value} 0 0\n" for row, value in enumerate(values))


@pytest.mark.parametrize(
    "values", [[1, 2, "NaN", 1, 1], [1, 2, 1e4, 1, 1], [0] * 5, [1, -3, 1, 1, 1], [1, "*****", 1, 1]]
)
def test_an_unphysical_spectrum_is_no_label(values):
    assert isinstance(result_of(waters(1)[0], None, {"xmu.dat": xmu(values)}), alxas.Failure)


def test_run_folders_are_imported_with_their_own_theory(tmp_path):
    cards = "TITLE t\nEDGE K\nXANES 4\nPOTENTIALS\n* ipot z\n0\t6 C 3 3\n1 8 O 3 3\nATOMS\n0 0 1.13 1\n0 0 0 0 C\nEND\n"
    for name, log in (("a/good", ""), ("b", ":WARNING Convergence not reached; ran out of iterations.")):
        (tmp_path / name).mkdir(parents=True)
        for file, text in (("feff.inp", cards), ("xmu.dat", xmu([0, 1, 29, 1, 1])), ("log1.dat", log)):
            (tmp_path / name / file).write_text(text)
    label, failure = read_run_folders(tmp_path)
    assert (label.site.absorber, label.site.index, label.mu[2]) == ("C", 1, 29)
    assert label.theory == alxas.Theory("EDGE K; XANES 4 | own angular momenta", "FEFF 9.7.1")
    assert "Convergence" in failure.reason


def test_nothing_is_computed_twice(tmp_path):
    oracle, sites = StandIn(), alxas.sites_of(molecule("C6H6"), "C")
    for _ in range(2):
        with alxas.Store(tmp_path / "a.sqlite") as store, alxas.Labeller(oracle, store) as labeller:
            assert [label.site.index for label in labeller.label(sites)] == list(range(6))
            assert store.runs() == len(oracle.asked) == 1


def test_an_oracles_exception_is_filed_and_tried_again_later(tmp_path):
    sites = waters(3)

    def flaky(site):
        return 1 / 0 if site is sites[1] else stand_in_label(site)

    for oracle, failures, asked in ((StandIn(flaky), 1, 3), (StandIn(), 0, 1)):
        with alxas.Store(tmp_path / "a.sqlite") as store, alxas.Labeller(oracle, store) as labeller:
            labeller.label(sites)
            assert (len(store.failures()), len(oracle.asked)) == (failures, asked)


def test_workers_import_neither_torch_nor_the_dataset():
    code = (
        "import sys, alxas.oracle.job; print([name for name in ('torch', 'numpy', 'alxas.dataset') if name in "
        "sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_any_parsl_config(tmp_path):
    import parsl

    (tmp_path / "xmu.dat").write_text(xmu([0, 1, 2, 1, 1]))
    config = parsl.Config([parsl.ThreadPoolExecutor(max_threads=3)], run_dir=str(tmp_path), initialize_logging=False)
    with alxas.Workers(config) as workers:
        assert workers.capacity == 3
        assert (
            compute(workers, waters(1)[0], command=str(script(tmp_path / "feff", f"cp {tmp_path}/xmu.dat ."))).mu[2]
            == 2
        )


@pytest.mark.parametrize(("scheduler", "provider"), [("slurm", "SlurmProvider"), ("pbs", "PBSProProvider")])
def test_schedulers_get_separate_pools_and_plain_words(tmp_path, scheduler, provider):
    from alxas.oracle.resources import parsl_config

    pool = {"scheduler": scheduler, "partition": "short", "address": "127.0.0.1"}
    resources = alxas.Resources(**pool, workers=8, nodes=3, training=pool | {"gpus": 2})
    feff, training = (parsl_config(resources, tmp_path, label).executors[0] for label in ("feff", "training"))
    assert (type(feff.provider).__name__, feff.provider.max_blocks, feff.max_workers_per_node) == (provider, 3, 8)
    assert len(training.available_accelerators) == 2
    with pytest.raises(alxas.AlxasError, match="partition"):
        alxas.Resources.checked({"partition": "a\nrm x"}, "file")


def test_a_crash_names_its_stage_and_cause_in_whole_words(workers, tmp_path):
    (tmp_path / "a.inp").write_text("XANES 4\nSCF 3 1 30 0.9\n")
    reason = compute(workers, waters(1)[0], template=str(tmp_path / "a.inp")).reason
    assert reason.startswith("FEFF's stage rdinp stopped")
    assert reason.endswith("Cannot run with specified ca1 in SCF card.")


def test_the_crash_of_an_own_feff_is_read_past_its_backtrace():
    terminal = "forrtl: severe (29): file not found, file /tmp/alxas-feff-x1/loss.dat\nImage   PC   Routine\n"
    terminal += "xsph    000014E4E65DBF6B  Unknown   Unknown  Unknown\n"
    reason = crash_reason(29, terminal, " Starting FEFF9 module xsph.  If this message is still here")
    assert reason == "FEFF's stage xsph stopped: forrtl: severe (29): file not found, file loss.dat"


def test_equivalent_sites_are_one_failed_calculation(tmp_path):
    oracle = StandIn(lambda site: alxas.Failure(site, StandIn.theory, "no"))
    for _ in range(2):
        with alxas.Store(tmp_path / "a.sqlite") as store, alxas.Labeller(oracle, store) as labeller:
            labeller.label(alxas.sites_of(molecule("C2H6"), "C"))
        assert labeller.tally.failed_jobs == 1


def template_with(cards, tmp_path):
    (tmp_path / "a.inp").write_text(f"EDGE K\nXANES 4\nFMS 3\n{cards}\n")
    return Template.load(tmp_path / "a.inp")


@pytest.mark.parametrize(
    "card",
    [
        "POLARIZATION 0 0 1", "ABSOLUTE", "XNCD", "NRIXS -1 2.0", "DANES 5", "XES", "SPIN 1", "RESTART", "MPSE 2",
        "DEBYE 300 400 1", "DEBYE 300 400 5 a.dym", "CONFIG file", "EGRID 2 a.dat", "CONTROL 0 1 1 1 1 1", "EDGE L1",
        "FMS 5", "SCF 4,5", "SCF", "ION 1 0.5", "ION Fe", "CFAVERAGE 1 0 0", "MARK 2",
    ],
)  # fmt: skip
def test_a_card_that_would_give_no_normalised_spectrum_is_refused_by_name(card, tmp_path):
    with pytest.raises(alxas.AlxasError, match=f"(?i)'{card}'"):
        template_with(card.lower(), tmp_path)


def test_cards_keep_the_case_that_feff_reads(tmp_path):
    cards = "config card 1\n0 Na 1s 2\nSCREEN RFMS 4.5\nscreen emin -30\ndebye 300, 400, 0\nrmax 4\nMPSE 1\nOPCONS"
    template = template_with(cards, tmp_path)
    assert "CONFIG card 1\n0 Na 1s 2\nSCREEN rfms 4.5\nSCREEN emin -30\nDEBYE 300 400 0" in "\n".join(template.cards)
    assert template.radii.paths == 4
    assert Template.parse(template.recipe.replace("; ", "\n")) == template


def test_a_label_lies_on_the_templates_own_grid(workers, tmp_path):
    template_with("EGRID\ne_grid -10 10 0.5\nK_GRID LAST 4 0.2\nS02 1", tmp_path)
    label = compute(workers, waters(1)[0], template=str(tmp_path / "a.inp"))
    np.testing.assert_allclose(np.diff(label.energy[:30]), 0.5, atol=0.01)
    assert label.exafs_curves is not None


def ion(name, charge):
    atoms = molecule(name)
    atoms.info["charge"] = charge
    return alxas.Site(atoms, 0)


def test_ion_cards_follow_the_elements(tmp_path):
    text = feff_input(ion("CH3CH2OH", 0), template_with("ION c 0.2\nION 0 -0.1\nION Fe 1", tmp_path))
    assert [line for line in text.splitlines() if line.startswith("ION")] == ["ION 0 -0.100000", "ION 2 0.200000"]
    assert "ION" not in feff_input(ion("H2O", 1), Template.load("molecule"))


def test_feff_gets_the_charge_where_the_template_says_so(workers, tmp_path):
    assert "ION 0 0.250000\nION 1 0.250000\n" in feff_input(ion("NH3", 1), template_with("ION CHARGE", tmp_path))
    neutral, cation = (compute(workers, ion("NH3", charge), template=str(tmp_path / "a.inp")) for charge in (0, 1))
    assert np.abs(cation.on(neutral.energy) - neutral.mu).mean() > 0.01


@pytest.mark.parametrize(("given", "charge"), [("+1", 1), ("2-", -2), (np.int64(-1), -1), ("-1.0", -1), ("none", 0)])
def test_an_ion_and_its_neutral_twin_are_different_labels(given, charge, tmp_path):
    sites = [ion("H2O", given), alxas.Site(molecule("H2O"), 0)]
    assert ion("H2O", "0.0").key == sites[1].key
    with alxas.Store(tmp_path / "a.sqlite") as store:
        store.add(map(stand_in_label, sites))
        alxas.write_labels(store.labels(), tmp_path / "a.extxyz")
    assert {label.site.charge for label in alxas.read_labels(tmp_path / "a.extxyz")} == {0, charge}


def test_a_model_predicts_only_the_charges_that_it_saw(tmp_path):
    with pytest.raises(alxas.AlxasError, match="charge is -1"):
        alxas.load_model("direct", "O").predict([ion("OH", -1)])
    sites = waters(12)
    for site in sites:
        site.atoms.info["charge"] = 1
    model = alxas.new_model("ridge", "O")
    model.fit([stand_in_label(site) for site in sites], np.random.default_rng(0))
    alxas.save_model(model, tmp_path / "model")
    loaded = alxas.load_model(tmp_path / "model")
    assert loaded.refusal(ion("H2O", 1)) is None
    assert "charge is 0" in loaded.refusal(ion("H2O", 0))
