import json

import numpy as np
import pytest
from ase.build import molecule
from scipy.ndimage import gaussian_filter1d

import alxas
from alxas.fitting.fit import Fit, Instrument
from alxas.refine.result import MOST_UNEXPLAINED, WORST_R_FACTOR

QUICK = ["refine.chains=6", "refine.steps=15", "refine.final_steps=45", "loop.budget=4", "loop.batch=4"]


def measure(label, shift=4.0, noise=0.004):
    fine = np.arange(label.energy[0] - 10, label.energy[-1] - 3, 0.02)
    mu = gaussian_filter1d(label.on(fine), 0.8 / 2.355 / 0.02)[::10]
    return alxas.Spectrum(fine[::10] + shift, 2.5 * (mu + np.random.default_rng(0).normal(0, noise, len(mu))) + 1)


def test_the_instrument_is_recovered_and_misfit_widens_the_errors(library):
    label, grid = library[-1], np.arange(library[-1].energy[0] - 4, library[-1].energy[-1], 0.1)
    fit = (
        Fit.of(measure(label, 9.3), (grid[0] + 10, grid[-1] - 5), grid, label.energy[10], 0.0)
        .aligned(label.on(grid))
        .tuned(label.on(grid))
    )
    assert (fit.instrument.shift, fit.instrument.gaussian) == pytest.approx((9.3, 0.8), abs=0.06)
    assert fit.fitted(label.on(grid))[1] == pytest.approx(2.5, 0.01)
    assert fit.tuned(label.on(grid) + 0.2 * np.sin(grid / 2)).theory_error > 10 * fit.theory_error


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


def test_a_spectrum_that_the_theory_cannot_fit_gives_no_finding(cli, case, tmp_path):
    hidden, _, write = case
    write("target.dat", hidden, 0, lambda mu: mu + 9 * np.exp(-((np.arange(len(mu)) - 150) ** 2) / 60))
    summary, _, output = refine(cli)
    assert summary["fit_ok"] is False
    assert "geometry" not in summary
    assert "does not describe" in output
    assert "±" not in (tmp_path / "run/report.html").read_text()


def test_a_small_r_factor_does_not_excuse_missing_the_fine_structure():
    energy = np.linspace(7100, 7250, 300)
    step = 0.5 + np.arctan(energy - 7112) / np.pi
    truth, other = (step * (1 + 0.08 * np.sin(energy / period)) for period in (4, 7))
    fit = Fit(energy, truth, 1e-3, energy, 7112.0, Instrument(0.0))
    assert fit.r_factor(other) < WORST_R_FACTOR
    assert fit.unexplained(truth) < 0.1 < MOST_UNEXPLAINED < fit.unexplained(other)
