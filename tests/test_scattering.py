"""The scattering recipe from few labels, and the physics that moves its curves with the geometry."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from conftest import stand_in_label, waters
from scipy.special import spherical_jn, spherical_yn

import alxas
from alxas.dataset.template import Template
from alxas.models.gaussian_process import GaussianProcess
from alxas.models.registry import recipe_for
from alxas.models.scattering.layout import radii_of
from alxas.physics.batch import batch_as_listed
from alxas.physics.edge import BOHR, HARTREE
from alxas.physics.potentials import potentials_of
from alxas.physics.radial import SAMPLES, waves_in
from alxas.physics.wells import wells_of
from alxas.structures.composition import composition_of

TETRAHEDRON = np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
SYSTEMS = {
    "crystal": (bulk("GaP", "zincblende", a=5.45, cubic=True), "K", {"FMS": "4.2", "SCF": "3.0 0 100 0.2 3"}),
    "complex": (Atoms("OsO4", 1.71 * TETRAHEDRON), "L3", {}),
}


def fitted(labels):
    model = alxas.new_model("scattering", labels[0].site.absorber)
    model.fit(labels, np.random.default_rng(0))
    return model


@pytest.fixture(scope="module", params=SYSTEMS)
def labels(request, workers):
    """Of the ideal structure, and of one that is stretched by 1.5% and rattled."""
    ideal, edge, cards = SYSTEMS[request.param]
    template = Template.load(request.param, edge)
    for card, values in cards.items():
        template = template.with_card(card, values.split())
    moved = alxas.distort(ideal, 0.02, np.random.default_rng(0))
    moved.cell, moved.positions = 1.015 * moved.cell, 1.015 * moved.positions
    jobs = [alxas.Feff(workers, template=template).submit(alxas.Site(atoms, 0)) for atoms in (ideal, moved)]
    return [job.result() for job in jobs]


@pytest.fixture(scope="module")
def model(labels):
    return fitted(labels[:1])


def test_one_label_is_reproduced_and_moved_within_its_error_bar(model, labels):
    comparison = alxas.Comparison.of(model, labels)
    own, moved = comparison.errors
    assert own < 0.002
    assert moved < min(0.02, 0.6 * np.abs(np.diff(comparison.truth, axis=0)).mean())
    assert moved < 2 * comparison.prediction.uncertainty[1] < 20 * moved
    assert comparison.prediction.uncertainty[1] > 2 * comparison.prediction.uncertainty[0]
    assert model.energy[0] < labels[0].energy[0] and model.energy[-1] > labels[0].energy[-1] - 3


def test_a_second_label_is_learned(model, labels):
    before, after = (alxas.Comparison.of(one, labels[1:]) for one in (model, fitted(labels)))
    assert after.errors[0] < min(0.003, before.errors[0])
    assert after.prediction.uncertainty[0] < before.prediction.uncertainty[0]


def test_radii_edge_and_interstitial_level_follow_feff(labels):
    edges, levels = [], []
    for label in labels:
        curves = label.curves
        batch = batch_as_listed([composition_of(label.site, radii_of(label.theory))])
        potentials = potentials_of(batch, torch.tensor(curves.numbers[1:]))
        np.testing.assert_allclose(potentials.norman[0] * BOHR, curves.norman_radii, atol=2e-3)
        np.testing.assert_allclose(potentials.muffin_tin[0] * BOHR, curves.muffin_tin_radii, atol=2e-3)
        edges.append(label.energy[curves.fermi_index] + HARTREE * float(potentials.at_nuclei[0, 0]))
        levels.append(HARTREE * (curves.interstitial_level - float(wells_of(potentials).interstitial)))
    assert edges[0] == pytest.approx(edges[1], abs=0.01)
    assert levels[0] == pytest.approx(levels[1], abs=0.1)


def test_a_held_site_is_smooth_and_has_exact_slopes(model, labels):
    held = model.hold(labels[0].site)
    start = torch.tensor(held.cluster.vectors)
    grid = model.energy[:250]
    sigma2 = torch.full((held.scatterers,) * 2, 0.004)
    with torch.no_grad():  # over 6% every well passes a point of FEFF's radial grid
        stretched = held.spectra(torch.linspace(0.97, 1.03, 13)[:, None, None] * start, grid, sigma2)
    assert stretched.diff(n=3, dim=0).abs().mean(dim=1).max() < 0.1 * stretched.diff(dim=0).abs().mean()

    rng = np.random.default_rng(0)
    vectors, direction = torch.tensor(rng.normal(0, [[[0.01]], [[1]]], (2, *start.shape)))
    vectors = (start + vectors).requires_grad_()
    weights = torch.linspace(0, 3 * np.pi, len(grid)).sin()
    (gradient,) = torch.autograd.grad(held.spectra(vectors[None], grid, sigma2)[0].cpu() @ weights, vectors)
    directions = torch.stack([direction, 0 * direction])
    _, slopes = held.slopes(vectors, grid, directions, sigma2, torch.stack([0 * sigma2, sigma2]))
    with torch.no_grad():
        steps = torch.tensor([1e-3, -1e-3])[:, None, None]
        by_position = held.spectra(vectors + steps * direction, grid, sigma2).diff(dim=0)[0] / -2e-3
        by_sigma2 = held.spectra(vectors.expand(2, -1, -1), grid, sigma2 * (1 + 50 * steps)).diff(dim=0)[0] / -0.1
    for slope, difference in zip(slopes, (by_position, by_sigma2), strict=True):
        assert (slope - difference).abs().mean() < 0.02 * difference.abs().mean()
    scale = float((by_position.cpu() * weights).abs().sum())
    assert float((gradient * direction).sum()) == pytest.approx(float(by_position.cpu() @ weights), abs=0.02 * scale)


def test_a_saved_model_keeps_its_exafs_curves_and_its_features_version(model, labels, tmp_path):
    alxas.save_model(model, tmp_path)
    copy = alxas.load_model(tmp_path)
    old, new = (one.predict([labels[1].site]) for one in (model, copy))
    np.testing.assert_allclose([old.mu, old.sigma], [new.mu, new.sigma], atol=1e-5)
    np.testing.assert_array_equal(copy.exafs_curves.kinetic, labels[0].exafs_curves.kinetic)

    description = json.loads((tmp_path / "model.json").read_text())
    description["values"]["learner_version"] += 1
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(alxas.AlxasError, match="other features"):
        alxas.load_model(tmp_path)


def test_the_copies_of_equivalent_sites_count_once(model, labels):
    copies = [replace(labels[0], site=alxas.Site(labels[0].site.atoms.copy(), 0)) for _ in range(5)]
    np.testing.assert_allclose(*(one.predict([labels[1].site]).sigma for one in (model, fitted(copies))), rtol=1e-4)


def test_a_few_unrelated_molecules_give_an_honest_error_bar():
    model = fitted(alxas.shipped_labels(absorber="O")[-8:])
    test = [label for label in alxas.shipped_labels("test", "O") if model.refusal(label.site) is None][-12:]
    comparison = alxas.Comparison.of(model, test)
    assert comparison.errors.mean() < 0.06
    assert 0.85 < alxas.scores(comparison)["coverage"] < 0.999


@pytest.mark.parametrize(
    ("card", "cause"),
    [("DEBYE 300 400", "DEBY card"), ("RPATH 12", "paths"), ("FMS 0", "paths"), ("EDGE M5", "edge")],
)
def test_what_does_not_follow_from_the_curves_goes_to_another_recipe(library, card, cause):
    label = library[0]
    name, *values = card.split()
    recipe = Template.load("molecule").with_card(name, values).recipe
    other = replace(label, theory=replace(label.theory, recipe=recipe))
    assert (recipe_for([label]), recipe_for([other])) == ("scattering", "direct")
    with pytest.raises(alxas.AlxasError, match=cause):
        fitted([other])


def test_labels_without_phase_shifts_are_refused():
    with pytest.raises(alxas.AlxasError, match="no phase shifts"):
        fitted([stand_in_label(site) for site in waters(5)])


def test_a_molecule_in_a_wide_box_is_a_molecule():
    sites = [alxas.Site(atoms, 0) for atoms in (molecule("H2O"), molecule("H2O", vacuum=10, pbc=True))]
    np.testing.assert_allclose(*alxas.load_model("scattering", "O").predict(sites).mu, atol=1e-3)


@pytest.mark.parametrize(("recipe", "name"), [("scattering", "F2O"), ("direct", "OH")])
def test_an_unfamiliar_bond_errs_within_two_sigma(workers, recipe, name):
    (site,) = alxas.sites_of(molecule(name), "O")
    comparison = alxas.Comparison.of(alxas.load_model(recipe, "O"), [alxas.Feff(workers).submit(site).result()])
    assert comparison.errors[0] < 2 * comparison.prediction.uncertainty[0]


def test_phase_shifts_of_a_square_well():
    depth, radius, energy, degrees = 0.8, 2.2, np.array([0.2, 1.0, 3.0]), np.arange(4)[:, None]
    outer, inner = np.sqrt(2 * energy), np.sqrt(2 * (energy + depth))
    log_slope = inner * spherical_jn(degrees, inner * radius, True) / spherical_jn(degrees, inner * radius)
    j, n = (
        outer * wave(degrees, outer * radius, True) - log_slope * wave(degrees, outer * radius)
        for wave in (spherical_jn, spherical_yn)
    )
    well = torch.full((len(SAMPLES),), -depth)
    waves = waves_in(well, torch.tensor(radius), torch.tensor(energy).cfloat(), torch.arange(4))
    np.testing.assert_allclose(waves.phase_factors, np.exp(2j * np.arctan(j / n)), atol=5e-3)


def test_a_failed_factorisation_is_not_ignored():
    process = GaussianProcess(2)
    with pytest.raises(alxas.AlxasError, match="covariance"):
        process.fit(torch.full((3, 2), torch.nan), torch.ones(3, 1), 1, 0.1, np.random.default_rng(0))
