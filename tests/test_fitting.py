"""The fit as a pure function, on scans made of FEFF's own EXAFS."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from scans import feff_chi, quick_label, synthetic_scan, tetrahedron

import alxas
from alxas.fitting.absorbers import Absorbers
from alxas.fitting.components import Computed
from alxas.fitting.curves import NearEdgeCurves, curves_of
from alxas.fitting.noise import white_noise
from alxas.fitting.optimiser import fit, located
from alxas.fitting.phase import Phase
from alxas.fitting.posterior import Posterior, Target
from alxas.fitting.ranges import Exafs
from alxas.fitting.sample import Sample
from alxas.fitting.scan import Scan
from alxas.fitting.shells import shell_table
from alxas.fitting.verdict import exafs_objection, near_edge_objection, prior_objections
from alxas.fitting.vibrations import Vibrations
from alxas.models.exafs import exafs_inputs
from alxas.refine.rivals import other_stacking, rival_objection
from alxas.spectra.exafs import energy_at
from alxas.structures.symmetry import space_group_dataset

NICKEL, EDGE = bulk("Ni", a=3.52), 8333.0
FIRST_SHELL = 3.52 / np.sqrt(2)


def nickel(**options):
    return synthetic_scan(feff_chi(NICKEL, "K", "DEBYE 20 400"), EDGE, **options)


def fitted(start, spectrum, is_finite=False, last=np.inf):
    phase, scan = Phase.of(start, alxas.Freedom()), Scan.of(spectrum, "Ni")
    absorbers = Absorbers(phase.geometry, [0], np.ones(1))
    inputs = [exafs_inputs(quick_label(NICKEL if set(start.symbols) == {"Ni"} else start).exafs_curves)]
    vibrations = Vibrations(absorbers, 20.0, "phase")
    component = Computed("phase", "scan", scan, 0, phase, absorbers, vibrations, inputs, is_finite=is_finite)
    posterior = Posterior([phase], [Target(Sample("scan", [component]), [Exafs(scan.exafs((0, last)), scan.position)])])
    result = fit(*located(posterior, posterior.start()))
    shells = shell_table(result, result.posterior.targets[0].sample.computed[0], [])
    return result, shells, curves_of(result, 0)[1]


def test_the_answer_does_not_depend_on_the_start():
    found = []
    for size in (3.38, 3.64):
        result, shells, curves = fitted(bulk("Ni", a=size), nickel())
        assert exafs_objection(curves) is None
        assert not prior_objections(result)
        assert shells["count"].tolist()[:3] == [12, 6, 24]
        assert abs(shells["distance"][0] - FIRST_SHELL) < min(0.005, 2.5 * shells["distance_sigma"][0])
        assert shells["sigma2"][0] == pytest.approx(0.0028, abs=4e-4)  # the correlated Debye model's
        found.append(shells["distance"][0])
    assert found[0] == pytest.approx(found[1], abs=5e-4)


def test_paths_that_end_early_allow_for_an_error_of_the_self_energy():
    k, chi = feff_chi(NICKEL, "K", "DEBYE 20 400")
    squeezed = synthetic_scan((k, np.interp(1.02 * k, k, chi)), EDGE)  # 5 eV off where the range ends
    shells = fitted(NICKEL, squeezed, last=EDGE + energy_at(6.0))[1]
    assert abs(shells["distance"][0] - FIRST_SHELL) < 2.5 * shells["distance_sigma"][0]


def test_noise_widens_the_error_bar_and_glitches_do_not():
    clean = nickel()
    spiked = replace(clean, mu=clean.mu + 0.03 * np.isin(np.arange(len(clean.mu)), [250, 300, 301]))
    (_, plain, _), (_, despite, curves), (_, noisy, _) = (
        fitted(NICKEL, one) for one in (clean, spiked, nickel(noise=0.02))
    )
    assert curves.glitches >= 3
    assert despite["distance"][0] == pytest.approx(plain["distance"][0], abs=1e-3)
    assert despite["distance_sigma"][0] < 1.2 * plain["distance_sigma"][0] < noisy["distance_sigma"][0]
    assert abs(noisy["distance"][0] - FIRST_SHELL) < 3 * noisy["distance_sigma"][0]


@pytest.mark.parametrize(
    "start",
    [bulk("Ni", "bcc", a=2.8), bulk("Ni", "fcc", a=4.2), bulk("NiO", "rocksalt", a=4.18), bulk("Ni", "sc", a=2.49)],
    ids=["bcc", "far too large", "an oxide", "simple cubic"],
)
def test_a_wrong_structure_is_objected_to(start):
    right = fitted(NICKEL, nickel())[0]
    result, _, curves = fitted(start, nickel())
    assert re.search(r"Å in \|χ\(R\)\| unexplained|S0²", exafs_objection(curves))
    assert result.log_evidence < right.log_evidence - 10


def test_the_other_stacking_and_a_share_of_oxide_are_objected_to():
    assert rival_objection(fitted(NICKEL, nickel())[0], 0) is None
    assert "as in fcc" in rival_objection(fitted(bulk("Ni", "hcp", a=2.49, c=4.07), nickel())[0], 0)
    (k, metal), oxide = feff_chi(NICKEL, "K", "DEBYE 20 400"), feff_chi(tetrahedron("NiO4", 1.9), "K", "SIG2 0.003")
    partly_oxidised = synthetic_scan((k, 0.75 * metal + 0.25 * np.interp(k, *oxide)), EDGE)
    result, _, curves = fitted(NICKEL, partly_oxidised)
    assert exafs_objection(curves) is None
    assert "light neighbours at 1.9 Å" in rival_objection(result, 0)


def test_stacking_twins_are_found_in_any_cell():
    for crystal in (bulk("Cu", cubic=True), bulk("Ru") * (2, 1, 1), bulk("ZnSe", "zincblende", a=5.67, cubic=True)):
        back = other_stacking(other_stacking(crystal)[1])[1]
        assert space_group_dataset(back).number == space_group_dataset(crystal).number
        assert back.get_volume() / len(back) == pytest.approx(crystal.get_volume() / len(crystal))
    assert other_stacking(bulk("NiO", "rocksalt", a=4.18)) is None


@pytest.mark.parametrize(("share", "is_believed"), [(0.9, True), (1.1, True), (0.5, False), (1.75, False)])
def test_the_verdict_weighs_the_whole_amplitude(share, is_believed):
    """As if there were more or fewer neighbours than twelve."""
    k, chi = feff_chi(NICKEL, "K", "DEBYE 20 400")
    curves = fitted(NICKEL, synthetic_scan((k, share * chi), EDGE))[2]
    assert curves.s02 * curves.gain == pytest.approx(0.9 * share, abs=0.2 * max(share, 1))
    assert (exafs_objection(curves) is None) == is_believed


def test_a_short_and_noisy_scan_still_gets_a_verdict():
    _, shells, curves = fitted(NICKEL, nickel(k_max=5.0, noise=0.03))
    assert exafs_objection(curves) is None
    assert abs(shells["distance"][0] - FIRST_SHELL) < 3 * shells["distance_sigma"][0]


def test_a_scan_that_strides_over_the_edge_is_fitted_by_paths_alone():
    scan = nickel()
    energy = np.arange(EDGE - 99, EDGE + 700, 3.0)
    coarse = alxas.Measurement(alxas.Spectrum(energy, np.interp(energy, scan.energy, scan.mu)), "Ni")
    (observation,) = alxas.Refiner(NICKEL, [coarse]).observations
    assert observation.is_long
    assert not observation.fits_near_edge


def test_the_range_ends_before_another_edge():
    scan = nickel(k_max=17.0)
    assert Scan.of(scan, "Ni").k_max > 16.5
    assert Scan.of(scan, "Ni", elements=["Cu"]).end == pytest.approx(8979 - 30)
    with_copper = replace(scan, mu=scan.mu + 0.3 * (0.5 + np.arctan(scan.energy - 8979) / np.pi))
    assert 8880 < Scan.of(with_copper, "Ni").end < 8965
    assert Scan.of(nickel(k_max=4.5), "Ni").exafs() is None
    assert Scan.of(scan, "Ni").exafs((EDGE, EDGE + energy_at(10.0))).energy[-1] < EDGE + energy_at(10.0)


def test_white_noise_is_measured_beneath_structure_on_an_uneven_grid():
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.uniform(0.03, 0.07, 400))
    level = np.where(x < 10, 1e-3, 1e-2)
    found = white_noise(x, np.sin(5 * x) + rng.normal(0, level))
    assert np.median(found[x < 8]) == pytest.approx(1e-3, rel=0.25)
    assert np.median(found[x > 12]) == pytest.approx(1e-2, rel=0.25)


def test_a_small_r_factor_does_not_excuse_missing_the_fine_structure():
    energy = np.linspace(7100, 7250, 300)
    step = 0.5 + np.arctan(energy - 7112) / np.pi
    truth, other = (step * (1 + 0.08 * np.sin(energy / period)) for period in (4, 7))
    curves = NearEdgeCurves(energy, truth, other, other, 0 * energy, np.full(300, 1e-3), 0, 0.05, False)
    assert curves.r_factor(other) < 0.01
    assert "fine structure" in near_edge_objection(curves)
    assert near_edge_objection(replace(curves, refined=truth + 1e-3)) is None
