from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from conftest import script
from scipy.spatial.transform import Rotation
from torch.nn.utils.rnn import pad_sequence

import alxas
from alxas.dataset.template import Template
from alxas.models.scattering.from_curves import cluster_of, inputs_of, mesh_of
from alxas.physics import iterative
from alxas.physics.absorption import Changes, xanes
from alxas.physics.dense import SolveFailed
from alxas.physics.inputs import Cluster

CURVES = ("kinetic", "phase_shifts", "background", "amplitudes")


def labelled(workers, atoms, name, edge="K", **cards):
    template = Template.load(name, edge)
    for card, values in cards.items():
        template = template.with_card(card, values.split())
    return alxas.Feff(workers, template=template).submit(alxas.Site(atoms, 0)).result()


def error(label, cluster=None):
    """The MAE against FEFF over the first 100 eV."""
    mu = xanes(inputs_of([label]), cluster or cluster_of(label)).on(label.energy)[0].numpy()
    return np.abs(mu - label.mu)[label.energy < label.energy[label.curves.fermi_index] + 100].mean()


@pytest.fixture(scope="module")
def platinum(workers):
    return labelled(workers, bulk("Pt"), "crystal", "L3", FMS="4.0", SCF="3.0 0 100 0.2 3")


@pytest.fixture(scope="module")
def disordered(platinum):
    """In double precision and at few energies: a rattled cluster with unequal l_max, an atom left out, and σ²."""
    inputs = inputs_of([platinum], mesh_of(platinum, resolution=4))
    inputs = replace(inputs, **{name: getattr(inputs, name).cdouble() for name in CURVES})
    cluster = cluster_of(platinum, radius=3.0)
    rng = np.random.default_rng(0)
    vectors = cluster.vectors + torch.tensor(rng.normal(0, 0.1, (1, 13, 3)))
    l_max = torch.tensor([[3, 2, 3, -1, 3, 3, 1, 2, 3, 3, 3, 2, 3]])
    return inputs, Cluster(vectors, cluster.potentials, l_max, torch.tensor(rng.uniform(0, 0.01, (1, 13, 13))))


def test_a_metal_at_an_l3_edge_is_feffs(platinum):
    assert error(platinum) < 0.003


def test_an_oxide_is_feffs(workers):
    label = labelled(workers, bulk("MgO", "rocksalt", 4.21), "crystal", FMS="3.8", SCF="2.2 0 100 0.2 3")
    assert error(label) < 0.003


@pytest.mark.parametrize("edge", ["L1", "L2"])
def test_the_other_l_edges_are_feffs(workers, edge):
    assert error(labelled(workers, molecule("SiH4"), "complex", edge)) < 0.003


@pytest.mark.parametrize("row", [0, 300, 601, 902])
def test_a_molecule_is_feffs(library, row):
    assert error(library[row]) < 0.003


def test_disorder_damps_as_in_feff(workers):
    label = labelled(workers, molecule("CO2"), "molecule", SIG2="0.02")
    cluster = cluster_of(label)
    assert error(label, replace(cluster, sigma2=torch.full((1, 3, 3), 0.02))) < 0.003 < error(label) / 10


def test_a_run_with_paths_keeps_its_curves_and_says_so(workers):
    curves = labelled(workers, molecule("CO2")[[1, 0, 2]], "molecule", FMS="1.5", RPATH="3.0").curves
    assert (curves.paths > 0, curves.fms_radius, curves.numbers) == (True, 1.5, [8, 6, 8])


def test_a_failure_of_the_exafs_pass_leaves_the_label_whole(workers, feff_script, tmp_path):
    command = script(tmp_path / "feff", f"grep -q EXAFS feff.inp && exit 1\nexec '{feff_script}'")
    feff = alxas.Feff(workers, alxas.FeffSettings(command=str(command)))
    label = feff.submit(alxas.Site(molecule("CO"), 0)).result()
    assert label.exafs_curves is None
    assert error(label) < 0.003


def test_the_solvers_agree(disordered):
    dense, iterated = (xanes(*disordered, solver=solver) for solver in ("dense", "iterative"))
    torch.testing.assert_close(iterated.chi, dense.chi, atol=2e-4, rtol=0)
    torch.testing.assert_close(iterated.by_t, dense.by_t, atol=0.02 * dense.by_t.abs().max(), rtol=0)


@pytest.mark.parametrize("solver", ["dense", "iterative"])
@pytest.mark.parametrize("name", ["vectors", "sigma2", "edge", *CURVES])
def test_gradients_and_slopes_are_those_of_finite_differences(disordered, platinum, name, solver):
    owner = int(name in ("vectors", "sigma2"))
    start = getattr(disordered[owner], name)
    torch.manual_seed(0)
    direction, weights = torch.randn_like(start), torch.randn(len(platinum.energy)).double()
    grid = platinum.energy + 0.01

    def solved(value, solver):
        arguments = list(disordered)
        arguments[owner] = replace(arguments[owner], **{name: value})
        return xanes(*arguments, derivatives=True, solver=solver)

    step = 1e-6
    expected = (
        solved(start + step * direction, "dense").on(grid) - solved(start - step * direction, "dense").on(grid)
    )[0]
    expected = expected / (2 * step)
    leaf = start.clone().requires_grad_()
    spectrum = solved(leaf, solver)
    slopes = spectrum.slopes(Changes(**{name: direction[:, None]}), grid)[0, 0]
    (gradient,) = torch.autograd.grad(spectrum.on(grid)[0] @ weights, leaf)
    tolerance = (1e-5 if solver == "dense" else 2e-3) * expected.norm()
    assert (slopes - expected).norm() < tolerance
    assert abs((gradient.conj() * direction).real.sum() - expected @ weights) < 3 * tolerance


def test_a_small_change_is_followed_to_first_order(library):
    inputs, cluster, grid = inputs_of(library[:1]), cluster_of(library[0]), library[0].energy
    shifts, kinetic = 0.01 * inputs.phase_shifts.real.sin().cfloat(), torch.full_like(inputs.kinetic, 0.002)
    spectrum = xanes(inputs, cluster)
    changed = replace(inputs, phase_shifts=inputs.phase_shifts + shifts, kinetic=inputs.kinetic + kinetic)
    exact = xanes(changed, cluster).on(grid)
    linear = spectrum.perturbed(Changes(shifts[:, None], kinetic[:, None]), grid)[:, 0]
    assert (linear - exact).abs().mean() < 0.25 * (spectrum.on(grid) - exact).abs().mean()


@pytest.mark.parametrize("solver", ["dense", "iterative"])
def test_turning_reordering_and_batching_change_nothing(disordered, solver):
    inputs, cluster = disordered
    order = [0, *np.random.default_rng(1).permutation(12) + 1]
    turn = torch.tensor(Rotation.random(rng=1).as_matrix())
    both = Cluster(
        torch.cat([cluster.vectors, cluster.vectors[:, order] @ turn]),
        torch.cat([cluster.potentials, cluster.potentials[:, order]]),
        torch.cat([cluster.l_max, cluster.l_max[:, order]]),
        torch.cat([cluster.sigma2, cluster.sigma2[:, order][:, :, order]]),
    )
    twice = replace(inputs, **{name: torch.cat([getattr(inputs, name)] * 2) for name in ("edge", *CURVES)})
    alone, together = xanes(inputs, cluster, True, solver), xanes(twice, both, True, solver)
    torch.testing.assert_close(together.chi, alone.chi.expand(2, -1, -1), atol=1e-6, rtol=0)
    torch.testing.assert_close(together.by_sigma2[1], alone.by_sigma2[0][:, :, order][..., order], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "strain", [np.zeros((3, 3)), np.diag([0.02, -0.01, 0.0]), np.full((3, 3), 0.01)], ids=["Oh", "D2h", "D3d"]
)
def test_symmetry_saves_work_and_changes_nothing(platinum, strain, monkeypatch):
    inputs, cluster = inputs_of([platinum], mesh_of(platinum, resolution=4)), cluster_of(platinum, radius=5.0)
    vectors = cluster.vectors @ torch.tensor((np.eye(3) + strain) @ Rotation.random(rng=2).as_matrix()).float()
    cluster = replace(cluster, vectors=vectors, sigma2=1e-3 * (vectors[:, None] - vectors[:, :, None]).norm(dim=-1))
    expected = xanes(inputs, cluster, derivatives=True, solver="iterative")
    monkeypatch.setattr("alxas.physics.grouping.by_size", None)  # so that only the wedge can have solved it
    monkeypatch.setattr("alxas.physics.grouping.by_shape", None)
    found = xanes(inputs, cluster, derivatives=True)
    for name in ("chi", "by_t", "by_kinetic", "by_vectors", "by_sigma2"):
        assert (getattr(found, name) - getattr(expected, name)).norm() < 3e-3 * getattr(expected, name).norm()


@pytest.mark.parametrize("broken", ["vectors", "sigma2", "l_max"])
def test_a_symmetry_that_is_broken_is_not_used(platinum, broken):
    inputs, cluster = inputs_of([platinum], mesh_of(platinum, resolution=4)), cluster_of(platinum, radius=5.0)
    cluster = replace(cluster, sigma2=torch.zeros(1, 43, 43))
    getattr(cluster, broken)[0, 1:3] += -2 if broken == "l_max" else 0.01
    torch.testing.assert_close(
        xanes(inputs, cluster).chi, xanes(inputs, cluster, solver="iterative").chi, atol=1e-4, rtol=0
    )


def test_sites_of_unlike_size_are_solved_together_as_alone(library):
    labels = [label for label in library if label.site.absorber == "C"][::40]
    inputs, clusters = inputs_of(labels), [cluster_of(label) for label in labels]
    padded = [
        pad_sequence([getattr(cluster, name)[0] for cluster in clusters], batch_first=True, padding_value=filler)
        for name, filler in (("vectors", 0), ("potentials", 0), ("l_max", -1))
    ]
    alone = [xanes(inputs_of([label], inputs.mesh), cluster_of(label), solver="dense").chi for label in labels]
    torch.testing.assert_close(xanes(inputs, Cluster(*padded)).chi, torch.cat(alone), atol=1e-3, rtol=0)


def test_an_iteration_that_fails_gives_way_to_the_dense_solver(disordered, monkeypatch):
    monkeypatch.setattr(iterative, "_MOST_STEPS", 1)
    iterated, dense = (xanes(*disordered, solver=solver) for solver in ("iterative", "dense"))
    torch.testing.assert_close(iterated.chi, dense.chi, atol=2e-4, rtol=0)


@pytest.mark.parametrize("solver", ["dense", "iterative"])
def test_a_solve_that_fails_is_refused(disordered, solver):
    inputs, cluster = disordered
    with pytest.raises(SolveFailed, match="coincide"):
        xanes(inputs, replace(cluster, vectors=cluster.vectors.index_fill(1, torch.tensor([0, 1]), 0)), solver=solver)
