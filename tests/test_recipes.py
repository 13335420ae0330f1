"""The suite that every recipe passes."""

import json

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from scipy.spatial.transform import Rotation

import alxas
from alxas.dataset.labels import spectra_on
from alxas.models.model import DifferentiableModel
from alxas.physics.batch import Batch

QUICK = {
    "scattering": {"tuning_steps": 15, "calibration_sites": 20, "resolution": 1.3},
    "direct": {"members": 2, "steps": 150, "width": 64},
    "ridge": {"features": 256},
    "paper": {"members": 3, "epochs": 80, "layers": (2, 4), "calibrated": True},
}


@pytest.fixture(scope="module")
def data():
    return alxas.shipped_labels(absorber="O")[:200], alxas.shipped_labels("test", "O")[:20]


def untrained(kind, device=None):
    if kind == "by absorber":
        return alxas.ByAbsorber([alxas.new_model("ridge", absorber, QUICK["ridge"], device) for absorber in "ON"])
    return alxas.new_model(kind, "O", QUICK[kind], device)


@pytest.fixture(scope="module", params=[*QUICK, "by absorber"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, data):
    model = untrained(kind)
    model.fit(data[0], np.random.default_rng(0))
    return model


def test_it_beats_the_mean_spectrum_with_a_sane_error_bar(model, data):
    comparison = alxas.Comparison.of(model, data[1])
    assert (
        comparison.errors.mean()
        < 0.8 * np.abs(comparison.truth - spectra_on(data[0], comparison.prediction.energy).mean(axis=0)).mean()
    )
    assert 0.8 < alxas.scores(comparison)["coverage"] <= 1


@pytest.mark.parametrize("seed", range(3))
def test_rotation_translation_and_atom_order_change_nothing(model, data, seed):
    rng, site = np.random.default_rng(seed), data[1][seed].site
    order = rng.permutation(len(site.atoms))
    moved = site.atoms[order]
    moved.positions = Rotation.random(rng=rng).apply(moved.positions * [1, 1, -1]) + rng.normal(0, 50, 3)
    both = model.predict([site, alxas.Site(moved, order.tolist().index(site.index))])
    np.testing.assert_allclose(*both.mu, atol=2e-3)
    np.testing.assert_allclose(*both.sigma, atol=2e-3)


def test_a_site_does_not_depend_on_its_batch(model, data):
    water = alxas.Site(molecule("H2O"), 0)
    np.testing.assert_allclose(model.predict([water]).mu[0], model.predict([data[1][0].site, water]).mu[1], atol=2e-3)


def test_files_round_trip(model, data, tmp_path):
    alxas.save_model(model, tmp_path)
    assert sorted(path.suffix for path in tmp_path.rglob("*.*")) == [".json", ".safetensors"]
    sites = [label.site for label in data[1][:3]]
    old, new = model.predict(sites), alxas.load_model(tmp_path, "O").predict(sites)
    np.testing.assert_allclose([old.mu, old.sigma], [new.mu, new.sigma], rtol=5e-5, atol=1e-5)  # single precision


def test_retraining_a_resumed_model_learns_the_new_labels(kind, model, data, tmp_path):
    copy = untrained(kind)
    assert not copy.resume(tmp_path)
    alxas.save_model(model, tmp_path)
    assert copy.resume(tmp_path)
    assert alxas.Comparison.of(copy, data[1]).errors == pytest.approx(
        alxas.Comparison.of(model, data[1]).errors, abs=1e-5
    )
    copy.fit(data[0] + data[1], np.random.default_rng(1))
    assert alxas.Comparison.of(copy, data[1]).errors.mean() < alxas.Comparison.of(model, data[1]).errors.mean()


def test_what_it_cannot_know_is_refused(model):
    boxed = molecule("H2O", vacuum=1.5, pbc=True)
    crowded = molecule("H2O") + Atoms("H", [[0, 0, 0.2]])
    for atoms, index, cause in [
        (molecule("SO2"), 1, "never saw S"),
        (boxed, 0, "periodic"),
        (crowded, 0, "0 and 3 overlap"),
        (molecule("CO"), 1, "is for O"),
    ]:
        with pytest.raises(alxas.AlxasError, match=cause):
            model.predict([alxas.Site(atoms, index)])


def test_gradients_agree_with_finite_differences(model):
    if not isinstance(model, DifferentiableModel):
        pytest.skip("DScribe's features carry no gradient")
    rng = np.random.default_rng(0)
    batch = model.batch([alxas.Site(alxas.distort(molecule("CH3OH"), 0.03, rng), 1)])
    weights = torch.linspace(0, np.pi, len(model.energy), device=model.device).sin() ** 2

    def total(vectors):
        return (model.spectra(Batch(batch.numbers, vectors))[0] * weights).sum()

    vectors = batch.vectors.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(total(vectors), vectors)
    for _ in range(3):
        step = torch.tensor(rng.normal(0, 4e-4, vectors.shape)).to(vectors)
        step[:, 0] = 0
        with torch.no_grad():
            change = (total(vectors + step) - total(vectors - step)) / 2
        assert float(change) == pytest.approx(
            float((gradient * step).sum()), abs=0.03 * float(gradient.norm()) * 4e-4 + 1e-4
        )


def test_a_held_site_gives_the_prediction_with_gradients(model):
    if not isinstance(model, DifferentiableModel):
        pytest.skip("DScribe's features carry no gradient")
    site = alxas.Site(molecule("CH3OH"), 1)
    held = model.hold(site)
    vectors = torch.tensor(np.stack([held.cluster.vectors, 1.01 * held.cluster.vectors]), requires_grad=True)
    mu = held.spectra(vectors, model.energy, torch.zeros(6, 6))
    np.testing.assert_allclose(mu[0].detach().cpu(), model.predict([site]).mu[0], atol=2e-3)
    assert torch.autograd.grad(mu[1, 80], vectors)[0].flatten(1).any(dim=1).tolist() == [False, True]


@pytest.mark.parametrize("harm", ["newer", "weights", "description"])
def test_a_damaged_or_newer_model_is_refused_and_untouched(model, tmp_path, harm):
    alxas.save_model(model, tmp_path)
    description, weights = next(tmp_path.rglob("model.json")), next(tmp_path.rglob("*.safetensors"))
    if harm == "weights":
        weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    else:
        description.write_text(
            json.dumps(json.loads(description.read_text()) | {"alxas_model": 99}) if harm == "newer" else "{"
        )
        with pytest.raises(alxas.AlxasError):
            alxas.save_model(model, tmp_path)
    before = description.read_bytes(), weights.read_bytes()
    with pytest.raises(alxas.AlxasError, match="newer" if harm == "newer" else "damaged"):
        alxas.load_model(tmp_path, "O")
    assert (description.read_bytes(), weights.read_bytes()) == before


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_gpu_agrees_with_the_cpu(model, data, tmp_path):
    alxas.save_model(model, tmp_path)
    sites = [label.site for label in data[1]]
    np.testing.assert_allclose(
        *(alxas.load_model(tmp_path, "O", name).predict(sites).mu for name in ("cpu", "cuda")), atol=5e-3
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_gpu_trains_and_retrains(kind, model, data):
    other = untrained(kind, "cuda")
    for count in (180, 200):
        other.fit(data[0][:count], np.random.default_rng(0))
    assert alxas.Comparison.of(other, data[1]).errors.mean() < 1.5 * alxas.Comparison.of(model, data[1]).errors.mean()


@pytest.mark.parametrize("kind", ["direct", "ridge", "paper", "by absorber"])
def test_one_geometry_is_too_few_for_an_error_bar(kind, library):
    labels = [label for label in library if label.site.absorber == "O"][:1] * 5
    with pytest.raises(alxas.AlxasError, match="different geometries"):
        untrained(kind).fit(labels, np.random.default_rng(0))
