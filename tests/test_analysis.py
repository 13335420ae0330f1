"""Mixtures and series. The tutorial's examples, which test_docs.py runs, cover identification."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from scans import feff_chi, synthetic_scan

import alxas
from alxas.analysis import series
from alxas.fitting.fractions import without_negatives

INPUTS = Path(__file__).parent.parent / "campaigns" / "inputs"
CHLORIDE, BROMIDE = (INPUTS / "exchange" / name for name in ("scan1.dat", "scan6.dat"))
BROMIDE_SHARES = np.linspace(0, 1, 6)


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def molecule_named(name):
    return next(alxas.read_structures(INPUTS / "candidates" / f"{name}.xyz"))


def write_project(path, spectra):
    groups = {
        f"g{number}": {"args": {"label": name, "datatype": "xmu"}, "x": one.energy.tolist(), "y": one.mu.tolist()}
        for number, (name, one) in enumerate(spectra.items())
    }
    header = {"_____header1": "# Athena project file -- Demeter version 0.9.26", "_____order": list(groups)}
    Path(path).write_text(json.dumps(header | groups))


@pytest.fixture
def fitted(monkeypatch):
    """The names of the scans that a series really fits."""
    names, fit = [], series.Series._fit

    def counting(self, refiner, problem, observation):
        names.append(observation.measurement.source)
        return fit(self, refiner, problem, observation)

    monkeypatch.setattr(series.Series, "_fit", counting)
    return names


def test_the_mixture_preset_and_its_folder_for_other_scans(cli, workers):
    assert "The mixture fits" in cli("campaign", "run", "mixture", "-o", "run")
    summary, shells = summary_of("run"), pd.read_csv("run/tables/shells.csv")
    assert sum(summary["fractions"]) == pytest.approx(1)
    assert abs(summary["fractions"][1] - 0.4) < 2 * summary["fraction_sigmas"][1] < 0.15
    assert shells["neighbour"].tolist() == ["Cl", "Br"]
    np.testing.assert_allclose(shells["distance"], [2.11, 2.27], atol=0.015)

    starts = [molecule_named("GeCl4"), molecule_named("GeBr4")]
    pure = [alxas.Measurement(alxas.read_spectrum(BROMIDE), "Ge")]
    sampling = alxas.Sampling(chains=2, steps=2, final_steps=10)
    with alxas.Laboratory("run", workers) as laboratory:
        result = alxas.Refiner(starts, pure, sampling=sampling, use="exafs").run_in(laboratory)
        with pytest.raises(alxas.AlxasError, match="structure's digest"):
            alxas.Refiner([alxas.distort(starts[0], 0.05, np.random.default_rng(0)), starts[1]], pure).run_in(
                laboratory
            )
    assert result.fit_ok
    assert result.fractions[0] < 2 * result.fraction_sigmas[0]
    assert [phase.is_present for phase in result.phases] == [False, True]


def test_the_series_preset_goes_on_past_bad_scans_and_does_only_new_ones(cli, fitted):
    cli("campaign", "init", "series")
    scans = Path("inputs/exchange")
    energy, mu = np.loadtxt(CHLORIDE).T
    k = np.sqrt(np.maximum(energy - 11105, 0) / 3.81)
    np.savetxt(scans / "scan0.dat", np.c_[energy, mu + 0.2 * np.sin(7 * k) / (1 + k)])
    (scans / "scan2b.dat").write_text("the beam was lost\n")
    np.savetxt(scans / "scan2c.dat", np.c_[energy - 2000, mu])
    last = (scans / "scan6.dat").rename("later.dat")

    output = cli("campaign", "run", "series.yaml", "-o", "run")
    assert "5 of 8 scans are fitted" in output
    assert "scan2b.dat" in output
    runs = summary_of("run")["feff_runs"]
    assert runs <= 5

    fitted.clear()
    last.rename(scans / "scan6.dat")
    cli("campaign", "run", "series.yaml", "-o", "run")
    assert (fitted, summary_of("run")["feff_runs"]) == (["scan6.dat"], runs)
    table = pd.read_csv("run/tables/series.csv")
    good, bad = table[table["fit_ok"]], table[~table["fit_ok"]]
    assert bad["name"].tolist() == ["scan0.dat", "scan2b.dat", "scan2c.dat"]
    assert bad["remark"].notna().all()
    assert bad["distance"].isna().all()
    assert (abs(good["fraction_2"] - BROMIDE_SHARES) < 2 * good["fraction_2_sigma"]).all()
    assert good["phase2_distance"].isna().tolist() == [True] + [False] * 5
    np.testing.assert_allclose(good["phase2_distance"][1:], 2.27, atol=0.015)


def test_a_series_of_one_structure(cli):
    scans = CHLORIDE, INPUTS / "unknown.dat"
    command = "refine", INPUTS / "candidates" / "GeCl4.xyz", "--target", *scans, "--absorber", "Ge", "-o", "run"
    assert "2 of 2 scans are fitted" in cli(*command, "--use", "exafs")
    np.testing.assert_allclose(pd.read_csv("run/tables/series.csv")["distance"], 2.11, atol=0.01)
    assert "FEFF recipe" in cli(*command, "--use", "exafs", "--set", "feff.template=crystal", fails=True)


def test_a_project_is_a_series_and_its_groups_are_standards(cli):
    write_project("all.prj", {str(10 * n): one for n, one in enumerate(alxas.read_spectra(INPUTS / "exchange"))})
    cli("refine", "all.prj:0", "all.prj:50", "--target", "all.prj", "--absorber", "Ge", "-o", "run")
    table = pd.read_csv("run/tables/series.csv")
    assert table["name"].tolist() == [0, 10, 20, 30, 40, 50]
    np.testing.assert_allclose(table["fraction_2"], BROMIDE_SHARES, atol=0.02)
    assert summary_of("run")["fit_ok"]
    assert summary_of("run")["feff_runs"] == 0


def test_repeats_are_merged(cli):
    rng = np.random.default_rng(0)
    Path("repeats").mkdir()
    for number, name in enumerate(["scan2", "scan2", "scan5", "scan5"]):
        energy, mu = np.loadtxt(INPUTS / "exchange" / f"{name}.dat").T
        np.savetxt(f"repeats/{number}.dat", np.c_[energy + 0.4 * (number % 2), mu + rng.normal(0, 1e-3, len(mu))])
    command = "refine", CHLORIDE, BROMIDE, "--absorber", "Ge"
    cli(*command, "--target", "repeats", "--set", "series.merge=2", "-o", "pairs")
    np.testing.assert_allclose(pd.read_csv("pairs/tables/series.csv")["fraction_2"], [0.2, 0.8], atol=0.02)
    output = cli(*command, "--target", "repeats/0.dat", "repeats/1.dat", "--merge", "-o", "one")
    assert "the mean of 2 scans" in output
    assert summary_of("one")["fractions"] == pytest.approx([0.8, 0.2], abs=0.02)


def test_standards_that_do_not_span_the_scan_do_not_fit(tmp_path, workers):
    scans = list(alxas.read_spectra(INPUTS / "exchange"))
    sloping = replace(scans[0], mu=scans[0].mu + 1e-6 * (scans[0].energy - 11105).clip(0) ** 2)
    with alxas.Laboratory(tmp_path / "run", workers) as laboratory:
        inside, outside = (
            alxas.Refiner([sloping, scans[2]], [alxas.Measurement(one, "Ge")]).run_in(laboratory)
            for one in (scans[1], scans[5])
        )
    assert inside.fit_ok
    assert inside.fractions == pytest.approx([0.5, 0.5], abs=0.05)
    assert not outside.fit_ok


def test_no_fraction_is_negative_and_the_rest_follow_their_correlation():
    rng = np.random.default_rng(0)
    for _ in range(50):
        fractions, changes = rng.normal(0, 0.4, 4), rng.normal(0, 0.05, (6, 4))
        allowed = without_negatives(fractions - fractions.mean() + 0.25, changes - changes.mean(axis=1, keepdims=True))
        assert allowed.min() >= 0
        assert allowed.sum() == pytest.approx(1)
    first_two_trade = np.array([[0.1, -0.1, 0], [1e-4, 0, -1e-4]])
    assert without_negatives(np.array([-0.1, 0.6, 0.5]), first_two_trade) == pytest.approx([0, 0.5, 0.5], abs=1e-4)


def test_small_particles_are_told_from_a_thick_pellet(tmp_path, workers):
    """FEFF's own χ: of a copper octahedron of 19 atoms, and of the bulk at three quarters of its amplitude."""
    metal = bulk("Cu", a=3.6)
    steps = np.array([step for step in np.ndindex(5, 5, 5) if np.abs(np.array(step) - 2).sum() in (0, 2)]) - 2
    chi = 0
    for centre, count in (([0, 0, 0], 1), ([1, 1, 0], 12), ([2, 0, 0], 6)):
        order = np.argsort(np.linalg.norm(steps - centre, axis=1), kind="stable")
        k, own = feff_chi(Atoms("Cu19", 1.8 * steps[order]), "K", "SIG2 0.006", radius=5.2)
        chi = chi + count / 19 * own
    k, of_bulk = feff_chi(metal, "K", "SIG2 0.006", radius=5.2)
    shells = []
    with alxas.Laboratory(tmp_path / "run", workers) as laboratory:
        for fine_structure in (chi, 0.75 * of_bulk):
            scan = alxas.Measurement(synthetic_scan((k, fine_structure), 8980.0), "Cu")
            refiner = alxas.Refiner(metal, [scan], use="exafs")
            problem = refiner.problem(refiner.equipment_in(laboratory))
            problem.survey()
            result = alxas.Refinement.of(problem.try_small_particles(), problem.observations, refiner.freedom)
            assert result.fit_ok, result.objections
            shells.append(result.shells.iloc[0])
    particles, pellet = shells
    assert abs(particles["count"] - 120 / 19) < 2 * particles["count_sigma"] < 3
    assert pellet["count"] == 12


def test_mistakes_are_named(cli):
    identify = "identify", "--target", INPUTS / "unknown.dat", "--absorber", "Ge", "-o", "run"
    assert "none has a Ge atom" in cli(*identify, INPUTS / "start.xyz", fails=True)
    assert "Candidates are structures" in cli(*identify, CHLORIDE, BROMIDE, fails=True)
    assert "scan1.dat is a scan" in cli("refine", CHLORIDE, *identify[1:], fails=True)
    Path("many.xyz").write_text((INPUTS / "candidates" / "GeF4.xyz").read_text() * 101)
    assert "from 1 to 100 candidates" in cli(*identify, "many.xyz", fails=True)
    refine = "refine", CHLORIDE, BROMIDE, "--absorber", "Ge", "-o", "run", "--target", CHLORIDE, "--target"
    assert "lost.dat: no such spectrum" in cli(*refine, "lost.dat", fails=True)
    assert "--reference takes one scan" in cli(*refine, BROMIDE, "--reference", CHLORIDE, fails=True)
    shutil.copytree(INPUTS / "exchange", "scans")
    wrong_element = "refine", CHLORIDE, BROMIDE, "--absorber", "Fe", "-o", "run", "--target", "scans"
    assert "No scan of the series can be fitted" in cli(*wrong_element, fails=True)


def test_a_standard_too_short_for_the_fit_is_named():
    whole, other = alxas.read_spectrum(CHLORIDE), alxas.read_spectrum(BROMIDE)
    kept = other.energy < 11200
    short = replace(other, energy=other.energy[kept], mu=other.mu[kept], name="short.dat")
    with pytest.raises(alxas.AlxasError, match=r"short\.dat ends the range .* no EXAFS.* longer standard"):
        alxas.Refiner([whole, short], [alxas.Measurement(whole, "Ge")], use="exafs")
