"""Our paths against FEFF's own χ(k), and their symmetries."""

import numpy as np
import pytest
import torch
from ase import units
from ase.build import bulk
from scans import feff_chi, quick_label, tetrahedron
from scipy.spatial.transform import Rotation

import alxas
from alxas.models.exafs import exafs_inputs
from alxas.physics import exafs
from alxas.physics.disorder import einstein_variance, variance_weights
from alxas.physics.paths import distinct_paths, find_paths
from alxas.structures.clusters import cluster_around

K = np.arange(3, 16, 0.05)


def chi_of(atoms, edge, radius, change=lambda vectors, numbers: (vectors, numbers)):
    inputs = exafs_inputs(quick_label(atoms, edge).exafs_curves)
    cluster = cluster_around(alxas.Site(atoms, 0), radius)
    vectors, numbers = change(torch.tensor(cluster.vectors), cluster.numbers)
    potentials = inputs.potentials_of(numbers)
    return exafs.chi(inputs, vectors, potentials, K, exafs.strong_paths(inputs, vectors.detach(), potentials, radius))


@pytest.mark.parametrize(
    ("atoms", "edge"), [(bulk("Ni"), "K"), (bulk("GaN", "zincblende", a=4.5), "K"), (tetrahedron("OsO4", 1.71), "L3")]
)
def test_chi_is_feffs(atoms, edge):
    weight = K**2 * np.exp(-2 * 0.003 * K**2)  # with the least disorder that a solid has, which paths are pruned for
    theirs = np.interp(K, *feff_chi(atoms, edge, radius=5.2)) * weight
    ours = chi_of(atoms, edge, 5.2).numpy() * weight
    assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs)


def test_chi_ignores_orientation_and_order():
    rng = np.random.default_rng(0)

    def turned_and_shuffled(vectors, numbers):
        order = np.r_[0, 1 + rng.permutation(len(numbers) - 1)]
        return vectors[order] @ torch.tensor(Rotation.random(rng=rng).as_matrix()), numbers[order]

    plain = chi_of(bulk("Ni"), "K", 5.2)
    np.testing.assert_allclose(chi_of(bulk("Ni"), "K", 5.2, turned_and_shuffled), plain, atol=2e-3 * plain.abs().max())


def test_the_gradient_is_exact_on_straight_paths_too():
    scale = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)

    def value(factor):
        return chi_of(bulk("Ni"), "K", 5.2, lambda vectors, numbers: (vectors * factor, numbers))[60]

    value(scale).backward()
    assert float(scale.grad) == pytest.approx(float(value(1 + 1e-6) - value(1 - 1e-6)) / 2e-6, rel=1e-4)


def test_a_face_centred_lattice_has_its_known_paths():
    vectors = torch.tensor(cluster_around(alxas.Site(bulk("Cu", a=3.6), 0), 4.0).vectors)
    single, triangles, _ = find_paths(vectors, 3.9, torch.ones(len(vectors), dtype=bool))
    kinds = torch.zeros(len(vectors), dtype=int)
    assert sorted(distinct_paths(vectors, single, kinds)[1].tolist()) == [6, 12]
    assert distinct_paths(vectors, triangles, kinds)[1].tolist() == [48]


def test_an_oscillator_has_its_two_limits():
    stiffness, mass = torch.tensor(3.0), torch.tensor(31.8)
    assert einstein_variance(stiffness, mass, 3000) == pytest.approx(units.kB * 3000 / 3, rel=1e-3)
    assert einstein_variance(stiffness, mass, 0) == pytest.approx(0.06465 / 2 / np.sqrt(3 * 31.8), rel=1e-3)


def test_a_paths_variance_is_that_of_its_length():
    rng = np.random.default_rng(0)
    vectors, sizes = rng.normal(0, 2, (3, 3)), np.array([0.01, 0.02, 0.03])
    shaken = vectors + sizes[:, None] * rng.normal(size=(40_000, 3, 3))
    path = [0, 1, 0, 2]
    lengths = np.linalg.norm(shaken[:, np.roll(path, -1)] - shaken[:, path], axis=-1).sum(axis=1) / 2
    pairs = (sizes[:, None] ** 2 + sizes**2) * (1 - np.eye(3))
    weights = variance_weights(torch.tensor(vectors), torch.tensor([path]))[0].numpy()
    assert (weights * pairs[np.ix_(path, path)]).sum() == pytest.approx(lengths.var(), rel=0.03)
