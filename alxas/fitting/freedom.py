"""From what the user lets move to the moves that do it."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import orth

from alxas.errors import AlxasError
from alxas.fitting.constraints import held_atoms, kept_symmetry
from alxas.fitting.geometry import Geometry
from alxas.fitting.moves import LEVER, Bend, Hinged, Move, Shift, Spin, Stretch, Tied, Torsion
from alxas.fitting.settings import Coordinates, Freedom
from alxas.structures.symmetry import Symmetry, symmetrised

Hinge = tuple[tuple[int, ...], np.ndarray]
"""The atoms of a bond or an angle, and a mask (N,) of the atoms that move when it changes."""
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Moves:
    """`shift` and `curved` together are a set of coordinates. `shortcuts` reach the same geometries in fewer steps."""

    shift: Shift
    curved: list[Move]
    shortcuts: list[Move]
    symmetry: Symmetry
    """Atoms and pairs that this makes equal stay equal under all the moves."""

    @property
    def kinds(self) -> list[Move]:
        return [kind for kind in (self.shift, *self.curved, *self.shortcuts) if len(kind)]

    @property
    def count(self) -> int:
        return len(self.shift) + sum(map(len, self.curved))

    def displaced(self, state: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """(K, N + 3, 3): one state, moved along the coordinates by each row of `amounts` (K, count), in Å."""
        straight, curved = np.split(amounts, [len(self.shift)], axis=1)
        states = state + np.tensordot(straight, self.shift.directions, 1)
        members = [(kind, member) for kind in self.curved for member in range(len(kind))]
        for (kind, member), column in zip(members, curved.T, strict=True):
            states = kind.apply(states, np.full(len(states), member), column)[0]
        return np.asarray(states)


def moves_for(geometry: Geometry, freedom: Freedom) -> Moves:
    symmetry = kept_symmetry(geometry, freedom)
    if freedom.only:
        moves = _named(geometry, freedom, freedom.only, symmetry)
    else:
        moves = _everything(geometry, freedom, symmetry)
    if not moves.count:
        raise AlxasError("Nothing is left to move. Fix fewer atoms.")
    return moves


def _everything(geometry: Geometry, freedom: Freedom, symmetry: Symmetry) -> Moves:
    held = held_atoms(freedom)
    singles = [[atom] for atom in range(len(geometry.atoms)) if atom not in held]
    groups = [group for group in freedom.rigid if group and not set(group) & set(freedom.fixed)]
    translations = _translations(geometry, singles + groups)
    directions = _internal(geometry, symmetry, translations)
    if geometry.periodic and not freedom.rigid:  # a strain would stretch the groups
        directions = np.concatenate([directions, _strains(geometry, symmetry)])
    shortcuts: list[Move] = []
    if len(symmetry) == 1:
        shortcuts.append(Shift(translations))
        if not geometry.periodic:
            shortcuts += _along_bonds(geometry, freedom)
    return Moves(Shift(directions), [_spins(geometry, symmetry, groups)], shortcuts, symmetry)


def _along_bonds(geometry: Geometry, freedom: Freedom) -> list[Move]:
    """Stretches and torsions of the bonds outside rings, and moves of whole molecules against the first."""
    bonds = zip(geometry.bonds.first.tolist(), geometry.bonds.second.tolist(), strict=True)
    hinges: list[Hinge] = [(bond, side) for bond in bonds if (side := _side(geometry, freedom, bond)) is not None]
    fragments = geometry.fragments()
    molecules = [np.flatnonzero(fragments == number).tolist() for number in np.unique(fragments)[1:]]
    loose = [atoms for atoms in molecules if held_atoms(freedom).isdisjoint(atoms)]
    return [
        _hinged(Stretch, geometry, hinges),
        _hinged(Torsion, geometry, [(bond, side) for bond, side in hinges if side.sum() > 1]),
        Shift(_translations(geometry, loose)),
        _spins(geometry, Symmetry.none(len(fragments)), loose),
    ]


def _named(geometry: Geometry, freedom: Freedom, only: Coordinates, symmetry: Symmetry) -> Moves:
    def hinge(atoms: tuple[int, ...], in_rings: bool = True) -> Hinge:
        side = _side(geometry, freedom, (atoms[-2], atoms[-1]), either=len(atoms) == 2)
        if side is not None:
            return atoms, side
        if not in_rings or atoms[-1] in held_atoms(freedom):
            raise AlxasError(f"The coordinate {list(atoms)} cannot change: it is in a ring, or its atoms are held.")
        return atoms, np.arange(len(geometry.atoms)) == atoms[-1]

    stretches = _hinged(Stretch, geometry, [hinge(bond) for bond in only.bonds])
    orbits = symmetry.pair_orbits(geometry.between(only.bonds))
    curved: list[Move] = [
        Tied(stretches, [np.flatnonzero(orbits == orbit).tolist() for orbit in np.unique(orbits)]),
        _hinged(Bend, geometry, [hinge(angle) for angle in only.angles]),
        _hinged(Torsion, geometry, [hinge(bond, in_rings=False) for bond in only.torsions]),
    ]
    strains = _strains(geometry, symmetry) if only.cell else np.empty((0, *geometry.start.shape))
    return Moves(Shift(strains), curved, [], symmetry)


def _side(geometry: Geometry, freedom: Freedom, bond: tuple[int, int], either: bool = True) -> np.ndarray | None:
    """(N,) the atoms on the second atom's side of a bond, or on `either` if it is smaller, if they may move as one."""
    fragments = geometry.fragments(without=bond)
    if fragments[bond[0]] == fragments[bond[1]]:
        return None
    ends = [bond[1], bond[0]] if either else [bond[1]]
    for side in sorted((fragments == fragments[end] for end in ends), key=np.sum):
        splits_a_group = any(len(set(side[group])) > 1 for group in freedom.rigid)
        if not side[freedom.fixed].any() and not splits_a_group:
            return np.asarray(side)
    return None


def _hinged[Kind: Hinged](kind: type[Kind], geometry: Geometry, hinges: list[Hinge]) -> Kind:
    moving_last = [atoms if side[atoms[-1]] else atoms[::-1] for atoms, side in hinges]
    return kind(np.array(moving_last, int), _masks(geometry, [np.flatnonzero(side).tolist() for _, side in hinges]))


def _masks(geometry: Geometry, groups: list[list[int]]) -> np.ndarray:
    """(groups, N + 3) which rows of a state belong to each group."""
    masks = np.zeros((len(groups), len(geometry.start)), bool)
    for mask, group in zip(masks, groups, strict=True):
        mask[group] = True
    return masks


def _translations(geometry: Geometry, groups: list[list[int]]) -> np.ndarray:
    """(3 × groups, N + 3, 3) each group along x, y and z."""
    directions = np.einsum("gr,xy->gxry", _masks(geometry, groups), np.eye(3))
    return np.asarray(directions.reshape(-1, *geometry.start.shape))


def _internal(geometry: Geometry, symmetry: Symmetry, directions: np.ndarray) -> np.ndarray:
    """A basis (M, N + 3, 3) of the mixtures of `directions` that keep the symmetry and do not just move the whole.

    A unit step moves the atoms by 1 Å in all, counting one atom of each set of equal ones.
    """
    count = len(geometry.atoms)
    basis = _basis(symmetry.symmetric_displacements(directions[:, :-3]).reshape(-1, 3 * count))
    rigid = _basis(_motions_of_the_whole(geometry, symmetry).reshape(-1, 3 * count))
    # A motion of the whole is among the mixtures where its principal angle to them is zero.
    mixtures, cosines, _ = np.linalg.svd(basis @ rigid.T)
    basis = mixtures.T[np.sum(cosines > 1 - _NEGLIGIBLE) :] @ basis

    orbits = symmetry.atom_orbits()
    scales = np.sqrt(np.bincount(orbits)[orbits]).repeat(3)
    displacements = (_basis(basis / scales) * scales).reshape(-1, count, 3)
    displacements[:, ~directions[:, :-3].any(axis=(0, 2))] = 0  # exactly, so that a fixed atom does not creep
    return np.pad(displacements, [(0, 0), (0, 3), (0, 0)])


def _motions_of_the_whole(geometry: Geometry, symmetry: Symmetry) -> np.ndarray:
    """(3 or 6, N, 3) translations, and a molecule's rotations."""
    translations = np.eye(3)[:, None].repeat(len(geometry.atoms), axis=1)
    if geometry.periodic:
        return translations
    positions = symmetrised(geometry.atoms, symmetry).positions
    return np.concatenate([translations, np.cross(translations, positions - positions.mean(axis=0))])


def _strains(geometry: Geometry, symmetry: Symmetry) -> np.ndarray:
    """(M, N + 3, 3) the strains within the periodic directions that keep the symmetry.

    A unit step stretches the most strained direction by 1 / LEVER.
    """
    axes = orth(symmetrised(geometry.atoms, symmetry).cell.array[geometry.atoms.pbc].T).T
    products = np.array([np.outer(one, other) for one, other in combinations_with_replacement(axes, 2)])
    allowed = symmetry.symmetric_strains(products + products.mT)
    tensors = _basis(allowed.reshape(-1, 9)).reshape(-1, 3, 3)
    directions = np.zeros((len(tensors), *geometry.start.shape))
    directions[:, -3:] = tensors / np.linalg.norm(tensors, 2, axis=(1, 2), keepdims=True) / LEVER
    return directions


def _spins(geometry: Geometry, symmetry: Symmetry, groups: list[list[int]]) -> Tied:
    """The turns of rigid groups that keep the symmetry, with equal groups turning together."""
    groups = [group for group in groups if len(group) > 1]
    group_of = {atom: number for number, group in enumerate(groups) for atom in group}
    on_axes = symmetry.rotations * np.linalg.det(symmetry.rotations)[:, None, None]  # an axis is a pseudovector
    axes: list[np.ndarray] = []
    turned: list[list[int]] = []
    sets = []
    for number, group in enumerate(groups):
        destinations = np.array([group_of[atom] for atom in symmetry.permutations[:, group[0]]])
        if destinations.min() < number:
            continue
        copies, operations = np.unique(destinations, return_index=True)
        for axis in _basis(on_axes[destinations == number].mean(axis=0)):
            sets.append(list(range(len(axes), len(axes) + len(copies))))
            axes.extend(on_axes[operations] @ axis)
            turned.extend(groups[copy] for copy in copies)
    return Tied(Spin(np.reshape(axes, (-1, 3)), _masks(geometry, turned)), sets)


def _basis(rows: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span the same space, each with its largest element positive."""
    _, weights, basis = np.linalg.svd(rows, full_matrices=False)
    basis = basis[weights > _NEGLIGIBLE]
    largest = np.take_along_axis(basis, np.abs(basis).argmax(axis=1, keepdims=True), axis=1)
    return np.asarray(basis * np.sign(largest))
