from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from conftest import GRID, stand_in_label, waters

import alxas
from alxas.models.calibration import calibrate
from alxas.models.descriptors import Acsf
from alxas.models.gaussian_process import GaussianProcess
from alxas.models.paper.model import combine
from alxas.models.paper.stack import Stack
from alxas.models.scattering import regression
from alxas.models.scattering.features import features_of
from alxas.physics import edge
from alxas.physics.batch import batch_of
from alxas.physics.choices import Choices
from alxas.physics.potentials import potentials_of
from alxas.training.audit import suspects
from alxas.training.metrics import scores_by_species
from alxas.training.tuning import best_of, pareto_front


def test_radii_from_the_geometry_are_feffs(library):
    labels, elements = library[::20], [1, 6, 7, 8, 9]
    potentials, errors = potentials_of(batch_of([label.site for label in labels], 12.0), torch.tensor(elements)), []
    for row, curves in enumerate(label.curves for label in labels):
        slots = [0] + [1 + elements.index(number) for number in curves.numbers[1:]]
        errors += list(potentials.norman[row, slots].numpy() * edge.BOHR - curves.norman_radii)
        errors += list(potentials.muffin_tin[row, slots].numpy() * edge.BOHR - curves.muffin_tin_radii)
    assert np.quantile(np.abs(errors), 0.97) < 1e-3


@pytest.mark.parametrize(("name", "limit"), [("scattering", -1.9), ("direct", -1.1)])
@pytest.mark.parametrize("absorber", ["C", "N", "O"])
def test_the_shipped_models_on_reserved_molecules(name, limit, absorber):
    labels = [label for label in alxas.shipped_labels("test", absorber) if not label.site.delta][-25:]
    assert alxas.scores(alxas.Comparison.of(alxas.load_model(name, absorber), labels))["log_error"] < limit


def test_a_large_cluster_is_sent_to_the_direct_model():
    block = Atoms("C125", 1.5 * np.indices((5, 5, 5)).reshape(3, -1).T)
    assert "direct model" in alxas.load_model("scattering", "C").refusal(alxas.Site(block, 62))


def test_a_loaded_model_computes_the_features_of_new_labels_alone(library, monkeypatch):
    model = alxas.load_model("scattering", "O")
    model.settings = model.settings.model_copy(update={"tuning_steps": 0, "calibration_sites": 2})
    new = alxas.shipped_labels("test", "O")[:3]
    labels = [*library[::-120], *new, *library[1::120]]
    described = []
    monkeypatch.setattr(
        regression, "features_of", lambda *given: described.append(len(given[1])) or features_of(*given)
    )
    model.fit(labels, np.random.default_rng(0))
    assert sum(described) == len(new)
    batch = model.batch([label.site for label in labels])
    hints = model.learner.estimate(batch, Choices(), with_errors=True).hints
    torch.testing.assert_close(model.learner.members.examples.of_absorber, hints, atol=1e-2, rtol=0)


def test_leaving_a_group_out_equals_fitting_without_it():
    rng = np.random.default_rng(0)
    inputs = torch.tensor(rng.normal(size=(30, 4))).float() * 10
    targets = torch.tensor(rng.normal(size=(30, 2))).float()
    whole, part = GaussianProcess(4), GaussianProcess(4)
    with torch.no_grad():
        whole.fit(inputs, targets, 0, 0.1, rng)
        part.fit(inputs[3:], targets[3:], 0, 0.1, rng)
        residuals, deviations = whole.left_out(torch.arange(30) // 3)
        mean, deviation = part.posterior(inputs[:3], with_deviation=True)
        torch.testing.assert_close(residuals[:3], targets[:3] - mean, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(deviations[:3], deviation, atol=1e-3, rtol=1e-3)


def test_a_kernel_is_tuned_along_the_gradient_of_the_likelihood():
    rng = np.random.default_rng(0)
    inputs, targets = torch.tensor(rng.normal(size=(30, 4))) * 10, torch.tensor(rng.normal(size=(30, 2)))
    process, weights = GaussianProcess(4).double(), torch.tensor([0.7, 0.3], dtype=torch.float64)
    points = process._points(inputs)
    kernel = process._noisy_kernel(points, points)
    misfits = (targets * torch.linalg.solve(kernel, targets)).mean(dim=0)
    minus_log_likelihood = (weights @ misfits.log() + kernel.logdet() / len(kernel)) / 2
    expected = torch.autograd.grad(minus_log_likelihood, list(process.parameters()))
    found = torch.autograd.grad(process._misfit(inputs, targets, weights), list(process.parameters()))
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


def test_models_that_are_loaded_twice_share_their_factors_until_one_learns():
    one, other = (alxas.load_model("scattering", "O", "cpu").learner.members.processes[0] for _ in range(2))
    assert one.prepare() is other.prepare()
    before = other.posterior(other.inputs[:3], with_deviation=True)
    one.fit(one.inputs[:50], one.scores[:50], 2, 0.1, np.random.default_rng(0))
    assert len(one.prepare().factor) == 50
    torch.testing.assert_close(other.posterior(other.inputs[:3], with_deviation=True), before)


def test_the_papers_features_and_outlier_rules():
    assert Acsf()(waters(1)).shape == (1, 155)
    sound = 1 + 0.01 * torch.randn(27, 1, 200, generator=torch.Generator().manual_seed(0))
    stray, spiked, vanishing = sound[:3].clone()
    stray += 3
    spiked[0, 5] = 25
    vanishing[0, :101] = 0.01
    mu, spread = combine(torch.cat([sound, torch.stack([stray, spiked, vanishing])]))
    torch.testing.assert_close([spread, mu], list(torch.std_mean(sound, dim=0, correction=0)))


def test_stacked_members_equal_plain_networks():
    widths, x = [[3, 4, 5], [2, 5], [4]], torch.randn(9, 6)
    stack = Stack(widths, 6, 7, padded=5)
    stack.initialise(torch.Generator().manual_seed(0))
    together = stack(x.expand(3, -1, -1))
    for member, sizes in enumerate(widths):
        y = x
        for layer, size in zip(stack.layers, sizes, strict=False):
            y = torch.nn.functional.leaky_relu(
                y @ layer.weight[member, : y.shape[1], :size] + layer.bias[member, :, :size]
            )
            y = torch.nn.BatchNorm1d(size)(y)
        last = stack.layers[-1]
        torch.testing.assert_close(
            together[member],
            torch.nn.functional.softplus(y @ last.weight[member, : y.shape[1]] + last.bias[member]),
            atol=1e-4,
            rtol=1e-4,
        )


def test_molecular_sigma():
    mu, sigma = np.array([[1.0] * 60, [1.0] * 60, [3.0] * 60]), np.full((3, 60), 0.1)
    assert alxas.Prediction(GRID, mu, sigma).average()[1][0] == pytest.approx(0.1 / np.sqrt(3))  # eq. 16
    assert alxas.Prediction(GRID, mu, sigma, correlation=0.0).average()[1][0] == pytest.approx(0.1 * np.sqrt(5) / 3)
    many = alxas.Prediction(GRID, mu[[0, 1, 2, 1, 0, 1, 2]], sigma[[0] * 7], correlation=0.2)
    for row, sites in enumerate([slice(0, 3), slice(3, 4), slice(4, 7)]):
        np.testing.assert_allclose(many.averages([3, 1, 3]).sigma[row], many[sites].average()[1])
    assert alxas.Prediction(GRID, mu, sigma, correlation=1.0).average()[1][0] == pytest.approx(0.1)


def test_calibration_recovers_a_known_scale():
    rng = np.random.default_rng(0)
    spread, mu = rng.uniform(0.01, 0.1, (300, 50)), np.ones((300, 50))
    calibration = calibrate(mu + 3 * spread * rng.normal(size=mu.shape), mu, spread, np.arange(300) // 3)
    assert np.median(calibration.sigma(mu, spread) / spread) == pytest.approx(3, 0.1)
    assert calibration.correlation < 0.1


def test_metrics_by_hand():
    truth = np.exp(-((GRID - 540) ** 2) / 18)[None]
    high = alxas.Comparison(alxas.Prediction(GRID, truth + 0.1, np.full_like(truth, 0.06)), truth)
    moved = alxas.Comparison(alxas.Prediction(GRID, np.exp(-((GRID - 541) ** 2) / 18)[None], 0 * truth), truth)
    expected = {
        "mae": 0.1,
        "rmse": 0.1,
        "log_error": -1,
        "derivative_mae": 0,
        "derivative_cosine": 1,
        "coverage": 1,
        "peak_error": 0,
    }
    assert alxas.scores(high, expected) == pytest.approx(expected, abs=1e-9)
    table = scores_by_species({"C": high, "O": moved}, ["peak_error"])
    assert [table[f"peak_error_{end}"] for end in (6, 8, "average")] == pytest.approx([0, 1, 0.5], abs=0.01)


def test_the_best_trial_does_not_depend_on_the_metrics_units():
    losses = np.array([[0, 10], [1, 2], [5, 0], [2, 3], [np.nan, 5]])
    assert pareto_front(losses).tolist() == [True, True, True, False, False]
    assert best_of(losses) == best_of(losses * [1000, 1]) == 1


def test_ridge_updates_equal_the_closed_form_with_a_derivative_weight():
    labels = [stand_in_label(site) for site in waters(40)]
    model = alxas.new_model("ridge", "O", {"features": 16, "l2_penalty": 0.1, "derivative_weight": 0.7}, "cpu")
    for count in (25, 40):
        model.fit(labels[:count], np.random.default_rng(0))
    features, targets = (rows.numpy() for rows in model._rows(labels))
    weights, slope = model.tensors["weights"].numpy(), np.gradient(np.eye(60), GRID, axis=0)
    gradient = features.T @ (features @ weights - targets) @ (0.3 * np.eye(60) + 0.7 * slope.T @ slope) + 0.1 * weights
    assert np.abs(gradient).max() < 1e-4


def test_the_audit_finds_a_planted_label():
    labels = [stand_in_label(site) for site in waters(80, 0.03)]
    labels[7] = replace(labels[7], mu=labels[7].mu + 0.3)
    found = suspects(labels, "ridge", np.random.default_rng(0))
    assert found[0].label is labels[7]
    assert len(found) < 4


def test_members_train_on_parsl_workers(workers):
    model = alxas.new_model("direct", "O", {"members": 2, "steps": 100, "width": 32})
    model.dispatch = workers.train
    model.fit([stand_in_label(site) for site in waters(60)], np.random.default_rng(0))
    assert alxas.Comparison.of(model, [stand_in_label(alxas.Site(molecule("H2O"), 0))]).errors[0] < 0.05


def test_the_shipped_direct_model_takes_a_new_element_without_forgetting(library):
    model, test = alxas.load_model("direct", "O"), alxas.shipped_labels("test", "O")
    before = alxas.Comparison.of(model, test).errors.mean()
    chlorine = replace(library[0], site=alxas.Site(molecule("HOCl"), 0), energy=model.energy, mu=np.ones(200))
    model.fit([*library, chlorine], np.random.default_rng(0))
    assert model.refusal(chlorine.site) is None
    assert alxas.Comparison.of(model, test).errors.mean() < 1.15 * before
