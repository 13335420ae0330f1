import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import molecule
from scans import feff_chi, synthetic_scan, tetrahedron
from scipy.ndimage import gaussian_filter1d

import alxas
from alxas.fitting.verdict import WORST_PULL, prior_objections
from alxas.refine.bench import Equipment

QUICK = ["refine.chains=6", "refine.steps=15", "refine.final_steps=45", "loop.budget=4", "loop.batch=4"]


def measure(label, shift=4.0, noise=0.004):
    fine = np.arange(label.energy[0] - 10, label.energy[-1] - 3, 0.02)
    mu = gaussian_filter1d(label.on(fine), 0.8 / 2.355 / 0.02)[::10]
    return alxas.Spectrum(fine[::10] + shift, 2.5 * (mu + np.random.default_rng(0).normal(0, noise, len(mu))) + 1)


@pytest.fixture
def case(cli, workers, tmp_path):
    """Writes FEFF's spectra of formaldehyde, and a start whose C=O bond is 0.05 Å too long."""
    hidden, start = molecule("H2CO"), molecule("H2CO")
    start.set_distance(0, 1, hidden.get_distance(0, 1) + 0.05, fix=1)
    start.write("start.xyz")

    def write(name, atoms, index, mix=lambda mu: mu):
        spectrum = measure(alxas.Feff(workers).submit(alxas.Site(atoms, index)).result())
        np.savetxt(name, np.c_[spectrum.energy, mix(spectrum.mu)])
        return spectrum

    return hidden, start, write


def refine(cli, *settings, options=()):
    output = cli(
        "refine",
        "start.xyz",
        "--target",
        "target.dat",
        "--absorber",
        "O",
        "-o",
        "run",
        *options,
        *(f"--set={one}" for one in (*QUICK, *settings)),
    )
    with open("run/summary.json") as file:  # noqa: PTH123
        return json.load(file), next(alxas.read_structures("run/refined.xyz")), output


def test_two_edges_recover_a_hidden_bond_and_a_rerun_costs_nothing(cli, case):
    hidden, _, write = case
    write("target.dat", hidden, 0)
    write("carbon.dat", hidden, 1)
    second = "refine.targets.1={spectrum: carbon.dat, absorber: C}"
    summary, refined, output = refine(cli, second)
    assert summary["fit_ok"]
    assert "took column 2" in output
    assert refined.get_distance(0, 1) == pytest.approx(hidden.get_distance(0, 1), abs=0.01)
    assert all(edge["r_after"] < edge["r_before"] / 10 for edge in summary["edges"])
    for edge in summary["edges"]:
        assert edge["shift_eV"] == pytest.approx(4.0, abs=0.1)
        assert edge["gaussian_fwhm_eV"] == pytest.approx(0.8, abs=0.2)
    again, same, _ = refine(cli, second)
    assert (again["feff_runs"], same) == (summary["feff_runs"], refined)


def test_a_difference_cancels_an_error_of_the_theory(cli, case):
    hidden, start, write = case

    def with_a_peak_that_feff_lacks(name, atoms):
        spectrum = write(name, atoms, 0)
        np.savetxt(name, np.c_[spectrum.energy, spectrum.mu + 0.5 * np.exp(-((spectrum.energy - 548) ** 2) / 4)])

    with_a_peak_that_feff_lacks("target.dat", hidden)
    with_a_peak_that_feff_lacks("ground.dat", start)
    summary, refined, _ = refine(cli, "refine.only.bonds=[[1, 0]]", options=("--reference", "ground.dat"))
    assert summary["fit_ok"]
    assert refined.get_distance(0, 1) == pytest.approx(hidden.get_distance(0, 1), abs=0.005)
    assert refined.get_distance(1, 2) == pytest.approx(start.get_distance(1, 2))

    again = "refine", "start.xyz", "--target", "target.dat", "--reference", "ground.dat", "--absorber", "O", "-o", "run"
    settings = [f"--set={one}" for one in (*QUICK, "refine.only.bonds=[[1, 0]]")]
    np.savetxt("ground.dat", np.loadtxt("ground.dat") * [1, 1.01])
    assert "their references" in cli(*again, *settings, fails=True)


def test_a_spectrum_that_the_theory_cannot_fit_gives_no_finding(cli, case, tmp_path):
    hidden, _, write = case
    write("target.dat", hidden, 0, lambda mu: mu + 9 * np.exp(-((np.arange(len(mu)) - 150) ** 2) / 60))
    summary, _, output = refine(cli)
    assert summary["fit_ok"] is False
    assert "geometry" not in summary
    assert "does not describe" in output
    assert "±" not in (tmp_path / "run/report.html").read_text()


def test_a_window_too_short_to_fix_a_distance_is_refused(cli, library):
    label = next(one for one in library if one.site.absorber == "O")
    scan = measure(label)
    np.savetxt("target.dat", np.c_[scan.energy, scan.mu])
    label.site.atoms.write("start.xyz", format="xyz")
    command = "refine", "start.xyz", "--target", "target.dat", "--absorber", "O", "-o", "run"
    assert "too little to fix a distance" in cli(*command, "--window", 530, 555, fails=True)
    assert "in the file's eV" in cli(*command, "--window", 3, 14, fails=True)
    assert "has no EXAFS" in cli(*command, "--use", "exafs", fails=True)


def test_a_whole_scan_gives_shells_curves_and_a_report(cli, workers):
    """FEFF's near edge of GeCl4, joined to its EXAFS with the phase that measured scans have, on a slope."""
    truth = tetrahedron("GeCl4", 2.11)
    tetrahedron("GeCl4", 2.16).write("start.xyz")
    label = alxas.Feff(workers, like=alxas.Site(truth, 0)).submit(alxas.Site(truth, 0)).result()
    fermi = label.energy[label.curves.fermi_index]
    far = synthetic_scan(feff_chi(truth, "K", "SIG2 0.002", phase=-0.2), fermi, first=-150)
    near = np.clip((fermi + 60 - far.energy) / 20, 0, 1)
    mu = near * gaussian_filter1d(label.on(far.energy), 1) + (1 - near) * far.mu
    np.savetxt("scan.dat", np.c_[far.energy + 3, 0.7 * mu + 2 - far.energy / 1e4])
    command = "refine", "start.xyz", "--target", "scan.dat", "--absorber", "Ge", "-o", "run", "--temperature", 20
    command += tuple(f"--set={one}" for one in QUICK)

    assert "4 Cl at 2.1" in cli(*command)
    summary = json.loads(Path("run/summary.json").read_text())
    shells = pd.read_csv("run/tables/shells.csv")
    assert summary["fit_ok"]
    assert summary["feff_runs"] <= 3
    assert summary["edges"][0]["ranges"] == ["xanes", "exafs"]
    assert list(shells.columns) == [
        "absorber",
        "neighbour",
        "count",
        "distance",
        "distance_sigma",
        "sigma2",
        "sigma2_sigma",
    ]
    assert shells.iloc[0, :3].tolist() == ["Ge", "Cl", 4]
    assert abs(shells["distance"][0] - 2.11) < min(2 * shells["distance_sigma"][0], 0.012)
    assert shells["sigma2"][0] == pytest.approx(0.002, abs=4e-4)
    lengths = next(alxas.read_structures("run/refined.xyz")).get_distances(0, range(1, 5))
    np.testing.assert_allclose(lengths, shells["distance"][0], atol=1e-4)
    k, chi, fitted = np.loadtxt("run/curves/fit_1.chi").T
    far = k > 5  # below, the scan's own χ lacks self-consistency
    assert np.corrcoef((chi * k**2)[far], (fitted * k**2)[far])[0, 1] > 0.98
    written = alxas.read_spectrum("run/curves/fit_1.xmu")
    assert written.mu[abs(written.energy - fermi - 100) < 50].mean() == pytest.approx(1, abs=0.05)
    assert "Einstein oscillator at 20 K" in Path("run/report.html").read_text()

    cli(*command)
    again = json.loads(Path("run/summary.json").read_text())
    assert again["edges"][0]["theory_error"] == pytest.approx(summary["edges"][0]["theory_error"], rel=0.05)

    tetrahedron("GeBr4", 2.27).write("wrong.xyz")
    assert "Å in |χ(R)| unexplained" in cli(
        "refine", "wrong.xyz", "--target", "scan.dat", "--absorber", "Ge", "-o", "no"
    )
    summary = json.loads(Path("no/summary.json").read_text())
    assert summary["fit_ok"] is False
    assert summary["feff_runs"] <= 2
    assert Path("no/tables/shells.csv").read_text().strip() == ",".join(shells.columns)
    assert Path("no/refined.xyz").exists()

    tetrahedron("GeF4", 1.67).write("hopeless.xyz")
    cli("refine", "hopeless.xyz", "--target", "scan.dat", "--absorber", "Ge", "-o", "survey")
    summary = json.loads(Path("survey/summary.json").read_text())
    assert (summary["fit_ok"], summary["feff_runs"]) == (False, 0)

    np.savetxt("scan.dat", np.loadtxt("scan.dat") + np.array([4, 0]))
    assert "the scans and their references" in cli(*command, fails=True)


def test_a_jump_of_feff_does_not_strain_the_structure(workers, tmp_path):
    """FEFF builds hydrogen's potential around the nearest one. In CH₂=N–CH₃ that may be on either carbon."""
    carbons = [[1.27, 0, 0], [-0.657, 1.293, 0]]
    hydrogens = [[1.82, -0.94, 0], [1.89, 0.91, 0], [0.03, 2.16, 0], [-1.32, 1.36, 0.87], [-1.32, 1.36, -0.87]]
    hidden = Atoms("NC2H5", [[0, 0, 0], *carbons, *hydrogens])
    start = hidden.copy()
    start.positions[[1, 3, 4], 0] += 0.05
    assert [atoms.get_distances(0, range(3, 8)).argmin() < 2 for atoms in (hidden, start)] == [True, False]
    feff = alxas.Feff(workers)
    scan = alxas.Measurement(measure(feff.submit(alxas.Site(hidden, 0)).result()), "N")
    refiner = alxas.Refiner(start, [scan], alxas.Freedom(only={"bonds": [(0, 1), (0, 2)]}))
    with alxas.RunFolder(tmp_path) as folder:
        problem = refiner.problem([Equipment([alxas.load_model("scattering", "N")], feff, folder)])
        problem.begin()
        on_wrong_side = problem.fit()
        problem.try_other_choices(0, np.random.default_rng(0))
    assert problem.peak.log_evidence > on_wrong_side.log_evidence + 5
    result = refiner.result(problem)
    assert result.fit_ok
    assert result.structure.get_distances(0, [1, 2]) == pytest.approx(hidden.get_distances(0, [1, 2]), abs=0.015)

    bent = result.fit.estimate.states[0].copy()
    bent[3:8] += 0.2 * (bent[3:8] - bent[[1, 1, 2, 2, 2]])
    strained = replace(result.fit.expansion, estimate=result.fit.estimate.with_state(0, bent))
    assert np.abs(refiner.phases[0].restraints.residuals(bent[None])).max() < WORST_PULL
    assert "strain" in prior_objections(replace(result.fit, expansion=strained))[-1]
