import ase.io
import gemmi
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.morse import MorsePotential
from ase.neighborlist import neighbor_list
from ase.spacegroup import crystal as from_sites

import alxas
from alxas.fitting import monte_carlo
from alxas.fitting.findings import quantities
from alxas.fitting.freedom import moves_for
from alxas.fitting.geometry import Geometry
from alxas.fitting.phase import Phase
from alxas.fitting.restraints import Restraints
from alxas.structures import clusters
from alxas.structures.clusters import cluster_around
from alxas.structures.neighbours import NeighbourSearch, pairs_within
from alxas.structures.symmetry import symmetrised, symmetry_of
from alxas.structures.write_cif import write_cif

SF6 = Atoms("SF6", np.vstack([np.zeros(3), 1.56 * np.eye(3), -1.56 * np.eye(3)]))
RUTILE = from_sites("TiO", [(0, 0, 0), (0.305, 0.305, 0)], spacegroup=136, cellpar=[4.594, 4.594, 2.959, 90, 90, 90])
QUARTZ = from_sites(
    "SiO", [(0.4697, 0, 2 / 3), (0.4135, 0.2669, 0.7858)], spacegroup=154, cellpar=[4.916, 4.916, 5.405, 90, 90, 120]
)
GRAPHITE = from_sites(
    "CC", [(0, 0, 0.25), (1 / 3, 2 / 3, 0.25)], spacegroup=194, cellpar=[2.46, 2.46, 6.7, 90, 90, 120]
)
ARGON = bulk("Ar", "fcc", 5.26)


def sample(geometry, cost, moves, steps=1200, chains=400):
    rng = np.random.default_rng(0)
    state = monte_carlo.init(np.repeat(geometry.start[None], chains, axis=0), cost, [0.05] * len(moves))
    samples = []
    for number in range(steps):
        state = monte_carlo.step(state, cost, moves, number % len(moves), 1.0, rng, adapt=number < steps // 3)
        samples += [state.states] * (number > steps // 2 and number % 40 == 0)
    return np.concatenate(samples)


@pytest.mark.parametrize("kinds", ["atoms", "stretch", "all"])
def test_the_sampler_gives_a_known_distribution(kinds):
    """A harmonic bond in three dimensions has p(r) ∝ r² exp(−(r − r₀)² / 2σ²), whichever moves sample it."""
    geometry = Geometry(molecule("CO"))
    moves, r0, sigma = moves_for(geometry, alxas.Freedom(keep_symmetry=False)), 1.15, 0.25
    chosen = {"atoms": moves.shortcuts[:1], "stretch": moves.shortcuts[1:2], "all": moves.kinds}[kinds]
    lengths = geometry.lengths(
        sample(geometry, lambda x: (geometry.lengths(x, geometry.bonds)[:, 0] - r0) ** 2 / (2 * sigma**2), chosen),
        geometry.bonds,
    )
    r = np.linspace(0, 3, 3000)
    exact = np.cumsum(r**2 * np.exp(-((r - r0) ** 2) / (2 * sigma**2)))
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(np.quantile(lengths, levels), np.interp(levels, exact / exact[-1], r), atol=0.02)


def test_every_move_is_undone_by_its_opposite():
    atoms = molecule("CH3CH2OH") + Atoms("OH2", molecule("H2O").positions + 4)
    geometry, rng = Geometry(atoms), np.random.default_rng(0)
    named = alxas.Freedom(only={"bonds": [(0, 1)], "angles": [(0, 1, 2)], "torsions": [(1, 2)]})
    for move in moves_for(geometry, alxas.Freedom()).kinds + moves_for(geometry, named).kinds:
        states = np.repeat(geometry.start[None], 8, axis=0)
        members = rng.integers(len(move), size=8)
        amounts = rng.normal(0, 0.2, 8)
        moved, there = move.apply(states, members, amounts)
        back, home = move.apply(moved, members, -amounts)
        assert np.abs(moved - states).max() > 0.01
        np.testing.assert_allclose(back, states, atol=1e-9)
        np.testing.assert_allclose(there + home, 0, atol=1e-9)


def test_the_prior_honours_fixed_atoms_rigid_groups_and_windows():
    geometry = Geometry(start := molecule("CH3CH2OH"))
    freedom = alxas.Freedom(fixed=[1], rigid=[[0, 6, 7, 8]], distances=[{"atoms": (1, 2), "between": (1.5, 1.55)}])
    moves = moves_for(geometry, freedom)
    for state in sample(geometry, Phase(geometry, moves, Restraints(geometry, freedom)).cost, moves.kinds, 900, 20)[
        -20:
    ]:
        atoms = geometry.structure(state)
        np.testing.assert_array_equal(atoms.positions[1], start.positions[1])
        np.testing.assert_allclose(
            atoms[[0, 6, 7, 8]].get_all_distances(), start[[0, 6, 7, 8]].get_all_distances(), atol=1e-8
        )
        assert 1.49 < atoms.get_distance(1, 2) < 1.56


@pytest.mark.parametrize(
    ("crystal", "count"),
    [(bulk("Cu"), 1), (bulk("Cu", cubic=True), 1), (bulk("Mg"), 2), (bulk("ZnO", "wurtzite", 3.25, c=5.2, u=0.38), 3)],
)
def test_a_crystal_keeps_its_symmetry(crystal, count):
    assert moves_for(Geometry(crystal), alxas.Freedom()).count == count


def test_an_ase_calculator_pulls_on_the_prior():
    geometry, freedom = Geometry(molecule("CO")), alxas.Freedom()
    energy = alxas.EnergyPrior(MorsePotential(epsilon=10, r0=1.25, rho0=2.5))
    phase, state = Phase.of(geometry.atoms, freedom, energy), geometry.start
    for _ in range(10):
        gradient, curvature = phase.expansion(state)
        state = phase.moves.displaced(state, -np.linalg.solve(curvature, gradient)[None])[0]
    assert geometry.structure(state).get_distance(0, 1) == pytest.approx(1.25, abs=0.005)


def rounded(atoms, decimals):
    """Turned, moved and rounded, as a user's file is."""
    atoms = atoms.copy()
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    atoms.positions = (atoms.positions + np.array([0.31, -1.7, 5.2])).round(decimals)
    atoms.cell = atoms.cell.array.round(decimals + 1)
    return atoms


def surroundings(atoms, index):
    return cluster_around(alxas.Site(atoms, index), 9.0).distances[:25]


@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
def test_the_neighbour_search_agrees_with_ase(pbc):
    rng = np.random.default_rng(0)
    atoms = Atoms("C9", rng.uniform(-6, 6, (9, 3)), cell=[[3, 0, 0], [2.5, 3, 0], [-1, 2, 4]], pbc=pbc)
    ours = pairs_within(atoms, 6.5)
    theirs = np.column_stack(neighbor_list("ijS", atoms, 6.5))
    assert sorted(np.column_stack([ours.first, ours.second, ours.images]).tolist()) == sorted(theirs.tolist())


@pytest.mark.parametrize("pbc", [True, False])
def test_clusters_of_a_large_structure_follow_its_changes(pbc):
    atoms = alxas.distort(bulk("Cu", cubic=True).repeat(14), 0.1, np.random.default_rng(0))
    atoms.pbc = pbc
    for index in (0, 5000, 5000, 17):
        distances = np.sort(atoms.get_distances(index, range(len(atoms)), mic=True))
        np.testing.assert_allclose(cluster_around(alxas.Site(atoms, index), 6).distances, distances[distances < 6])
        if index:
            atoms.positions[9000] = atoms.positions[index] + 1


@pytest.mark.parametrize(
    ("atoms", "order", "count"),
    [
        (SF6, 48, 1),
        (molecule("CH4"), 24, 1),
        (molecule("C6H6"), 24, 2),
        (molecule("NH3"), 6, 2),
        (molecule("H2O"), 4, 2),
        (molecule("CO2"), 16, 1),
        (molecule("OCS"), 8, 2),
        (molecule("H2O2"), 2, 4),
        (molecule("CH3CH2OH"), 2, 13),
        (RUTILE, 16, 3),
        (QUARTZ, 6, 6),
        (fcc111("Pt", (1, 1, 3)), 12, 2),
    ],
)
@pytest.mark.parametrize("decimals", [2, 3, 5])
def test_symmetry_is_found_despite_rounding_and_made_exact(atoms, order, count, decimals):
    atoms = rounded(atoms, decimals)
    symmetry = symmetry_of(atoms)
    assert len(symmetry) == order
    assert moves_for(Geometry(atoms), alxas.Freedom()).count == count
    exact = symmetrised(atoms)
    assert np.abs(exact.positions - atoms.positions).max() < 0.015
    for atom, first in enumerate(symmetry.atom_orbits()):
        np.testing.assert_allclose(surroundings(exact, atom), surroundings(exact, first), atol=1e-7)
    pairs = pairs_within(exact, 4.0)
    lengths = np.linalg.norm(pairs.vectors, axis=1)
    np.testing.assert_allclose(lengths, lengths[symmetry.pair_orbits(pairs)], atol=1e-7)


@pytest.mark.parametrize("name", ["NH3", "CH4", "H2CO"])
def test_a_small_shaken_molecule_seldom_keeps_a_mirror_by_chance(name):
    rng = np.random.default_rng(0)
    assert np.mean([len(symmetry_of(alxas.distort(molecule(name), 0.03, rng))) > 1 for _ in range(100)]) < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_a_shaken_molecule_has_no_symmetry(seed):
    shaken = alxas.distort(SF6, 0.03, np.random.default_rng(seed))
    assert moves_for(Geometry(shaken), alxas.Freedom()).count == 3 * 7 - 6


@pytest.mark.parametrize(
    ("atoms", "constraints", "order", "count"),
    [
        (SF6, {"fixed": [0]}, 48, 1),
        (SF6, {"fixed": [1]}, 8, 4),
        (SF6, {"distances": [{"atoms": (0, 1), "between": (1.6, 1.7)}]}, 8, 4),
        (SF6, {"only": {"bonds": [(0, 1), (0, 4)]}}, 16, 1),
        (SF6, {"only": {"angles": [(1, 0, 2)]}}, 2, 1),
        (molecule("C2H6"), {"only": {"torsions": [(0, 1)]}}, 3, 1),
        (molecule("C6H6"), {"only": {"bonds": [(0, 1)]}}, 2, 1),
        (molecule("CH3COCH3"), {"rigid": [[2, 4, 6, 7], [3, 5, 8, 9]]}, 4, 4),
        (RUTILE, {"fixed": [2]}, 4, 8),
    ],
)
def test_constraints_lower_the_symmetry_and_the_moves_keep_the_rest(atoms, constraints, order, count):
    geometry = Geometry(symmetrised(atoms))
    moves = moves_for(geometry, alxas.Freedom(**constraints))
    assert (len(moves.symmetry), moves.count) == (order, count)
    moved = geometry.structure(moves.displaced(geometry.start, np.random.default_rng(0).normal(0, 0.1, (1, count)))[0])
    for atom, first in enumerate(moves.symmetry.atom_orbits()):
        np.testing.assert_allclose(surroundings(moved, atom), surroundings(moved, first), atol=1e-7)


@pytest.mark.parametrize(
    "atoms", [ARGON, bulk("KBr", "rocksalt", 8.4), GRAPHITE, QUARTZ, bulk("Fe"), SF6, molecule("CH3CH2OH")]
)
@pytest.mark.parametrize("keep_symmetry", [True, False])
def test_the_prior_holds_every_structure_but_lets_its_scale_return(atoms, keep_symmetry):
    geometry = Geometry(atoms)
    restraints = Restraints(geometry, alxas.Freedom(keep_symmetry=keep_symmetry))

    def cost(*factors):
        state = geometry.start.copy()
        if geometry.periodic:
            state[-3:] = np.diag(factors) - np.eye(3)
        else:
            state *= factors
        return np.square(restraints.residuals(state[None])).sum() / 2

    assert len(geometry.bonds)
    assert cost(1, 1, 1) == 0
    assert max(cost(0.97, 0.97, 0.97), cost(1.03, 1.03, 1.03)) < 0.5
    assert min(cost(0.8, 0.8, 0.8), cost(1.2, 1.2, 1.2), cost(1, 1, 1.4)) > 2


def test_an_atom_with_no_covalent_bond_is_tied_to_its_nearest():
    geometry = Geometry(Atoms("Kr2", [[0, 0, 0], [0, 0, 4.0]]))
    assert [one.name for one in quantities(geometry, alxas.Freedom())] == ["Kr0–Kr1"]


def test_a_pair_in_a_skewed_cell_is_taken_at_its_nearest():
    atoms = Atoms("CuO", scaled_positions=[[0, 0.45, 0], [0.45, 0, 0]], cell=[5, 5, 5, 90, 90, 120], pbc=True)
    geometry = Geometry(atoms)
    assert geometry.start_lengths(geometry.between([(0, 1)])) == pytest.approx(atoms.get_distance(0, 1, mic=True))


def test_a_turn_about_a_bond_counts_as_a_move():
    phase = Phase.of(molecule("trans-butane"), alxas.Freedom(only={"torsions": [(1, 2)]}, keep_symmetry=False))
    turned = phase.moves.displaced(phase.geometry.start, np.ones((1, 1)))[0]
    assert phase.separation(phase.geometry.start, turned) > 0.02


def test_equal_bonds_are_one_piece_of_knowledge():
    def curvature(atoms):
        geometry, freedom = Geometry(atoms), alxas.Freedom()
        assert sum(bool(one.atoms) for one in quantities(geometry, freedom)) == 1
        return Phase.of(atoms, freedom).expansion(geometry.start)[1]

    np.testing.assert_allclose(curvature(bulk("Cu")), curvature(bulk("Cu", cubic=True).repeat(2)), rtol=0.05)


@pytest.mark.parametrize(
    "atoms", [RUTILE, QUARTZ, GRAPHITE, bulk("Si"), bulk("Bi"), RUTILE.repeat((2, 1, 1)), rounded(QUARTZ, 3)]
)
def test_a_written_cif_is_the_same_crystal_to_three_readers(tmp_path, atoms):
    path = tmp_path / "crystal.cif"
    write_cif(path, atoms)
    small = gemmi.read_small_structure(str(path))
    sites = small.get_all_unit_cell_sites()
    fractions = [site.fract.tolist() for site in sites]
    by_gemmi = Atoms([site.element.name for site in sites], scaled_positions=fractions, cell=small.cell.parameters)
    by_gemmi.pbc = True
    assert len(small.sites) <= 2
    for copy in (next(alxas.read_structures(path)), ase.io.read(path), by_gemmi):
        assert copy.get_volume() / len(copy) == pytest.approx(atoms.get_volume() / len(atoms), 1e-4)
        first = copy.numbers.tolist().index(atoms.numbers[0])
        np.testing.assert_allclose(surroundings(copy, first), surroundings(atoms, 0), atol=2e-3)


def test_a_pass_over_the_sites_of_a_large_structure_builds_one_tree(monkeypatch):
    built = []
    monkeypatch.setattr(clusters, "NeighbourSearch", lambda atoms: built.append(atoms) or NeighbourSearch(atoms))
    atoms = bulk("Cu", cubic=True).repeat(14)
    for site in alxas.sites_of(atoms, "Cu")[::100]:
        assert len(cluster_around(site, 3).numbers) == 13
    assert (clusters.elements_with(site), len(built)) == ({29}, 1)
    atoms.numbers[0] = 30
    assert clusters.elements_with(site) == {29, 30}
