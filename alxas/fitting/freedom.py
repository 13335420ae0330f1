"""From what the user lets move to the moves that do it."""

from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import numpy as np
from scipy.linalg import orth
from scipy.spatial.distance import cdist

from alxas.errors import AlxasError
from alxas.fitting.geometry import Geometry
from alxas.fitting.moves import LEVER, Bend, Hinged, Move, Shift, Spin, Stretch, Torsion
from alxas.fitting.settings import Coordinates, Freedom

MOST_ATOMS = 200
Kind = TypeVar("Kind", bound=Hinged)


@dataclass(frozen=True)
class Moves:
    """`shift` and `curved` together are a set of coordinates. `shortcuts` reach the same geometries in fewer steps."""

    shift: Shift
    curved: list[Move]
    shortcuts: list[Move]

    @property
    def kinds(self) -> list[Move]:
        return [kind for kind in (self.shift, *self.curved, *self.shortcuts) if len(kind)]

    @property
    def count(self) -> int:
        return len(self.shift) + sum(map(len, self.curved))

    def displaced(self, state: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """One state, moved by each row of `amounts` (K, count) along the coordinates."""
        states = state + np.tensordot(amounts[:, : len(self.shift)], self.shift.directions, 1)
        members = [(kind, member) for kind in self.curved for member in range(len(kind))]
        for (kind, member), column in zip(members, amounts[:, len(self.shift) :].T, strict=True):
            states = kind.apply(states, np.full(len(states), member), column)[0]
        return np.asarray(states)


def moves_for(geometry: Geometry, freedom: Freedom) -> Moves:
    count = len(geometry.atoms)
    only = freedom.only or Coordinates()
    if count > MOST_ATOMS:
        raise AlxasError(
            f"The structure has {count} atoms, and refinement takes at most {MOST_ATOMS}. Cut out a cluster."
        )
    named = [
        freedom.fixed,
        *freedom.rigid,
        *only.bonds,
        *only.angles,
        *only.torsions,
        *(w.atoms for w in freedom.distances),
    ]
    for atoms in named:
        if max(atoms, default=0) >= count or len(set(atoms)) < len(atoms):
            raise AlxasError(f"{list(atoms)} must be different atoms from 0 to {count - 1}.")
    if len(grouped := [atom for group in freedom.rigid for atom in group]) > len(set(grouped)):
        raise AlxasError("rigid: an atom is in two groups. Join them into one.")
    if any(geometry.between(list(combinations(group, 2))).images.any() for group in freedom.rigid):
        raise AlxasError("rigid: a group crosses the cell's boundary. Give its atoms side by side.")
    moves = _named(geometry, freedom, only) if freedom.only else _everything(geometry, freedom)
    if not moves.count:
        raise AlxasError("Nothing is left to move. Fix fewer atoms.")
    return moves


def _everything(geometry: Geometry, freedom: Freedom) -> Moves:
    rows = len(geometry.start)
    held = {*freedom.fixed, *(atom for group in freedom.rigid for atom in group)}
    groups = [group for group in freedom.rigid if not set(group) & set(freedom.fixed)]
    singles = [[atom] for atom in range(rows - 3) if atom not in held]
    directions = _translations(singles + groups, rows)
    if geometry.periodic:
        if not freedom.rigid:  # a strain would stretch them
            directions = np.concatenate([directions, _strains(geometry)])
        if freedom.keep_symmetry:
            return Moves(Shift(_symmetric(geometry, directions)), [], [])
        return Moves(Shift(directions), [_spins(groups, rows)], [])
    bonds = list(zip(geometry.bonds.first.tolist(), geometry.bonds.second.tolist(), strict=True))
    sides = [(bond, side) for bond in bonds if (side := _side(geometry, freedom, bond)) is not None]
    pieces = geometry.fragments()
    loose = [
        piece for number in np.unique(pieces)[1:] if not held & set(piece := np.flatnonzero(pieces == number).tolist())
    ]
    shortcuts: list[Move] = [
        _hinged(Stretch, sides, rows), _hinged(Torsion, [one for one in sides if one[1].sum() > 1], rows),
        Shift(_translations(loose, rows)), _spins(loose, rows),
    ]  # fmt: skip
    return Moves(Shift(directions), [_spins(groups, rows)], shortcuts)


def _named(geometry: Geometry, freedom: Freedom, only: Coordinates) -> Moves:
    if only.cell and not geometry.periodic:
        raise AlxasError("only.cell: the structure has no periodic cell.")
    if geometry.periodic and (only.bonds or only.angles or only.torsions):
        raise AlxasError("In a crystal, `only` takes just `cell`. Use `fixed` to hold atoms.")

    def sided(atoms: tuple[int, ...], in_rings: bool) -> tuple[tuple[int, ...], np.ndarray]:
        if (side := _side(geometry, freedom, (atoms[-2], atoms[-1]), either=len(atoms) == 2)) is not None:
            return atoms, side
        if not in_rings or atoms[-1] in {*freedom.fixed, *(atom for group in freedom.rigid for atom in group)}:
            raise AlxasError(f"The coordinate {list(atoms)} cannot change: it is in a ring, or its atoms are held.")
        return atoms, np.arange(len(geometry.atoms)) == atoms[-1]

    for angle in only.angles:
        if not 1 < geometry.atoms.get_angle(*angle) < 179:
            raise AlxasError(
                f"The angle {list(angle)} is straight, so it has no plane to bend in. Bend the start a little."
            )
    rows = len(geometry.start)
    strains = _strains(geometry) if only.cell else np.empty((0, rows, 3))
    curved: list[Move] = [
        _hinged(Stretch, [sided(bond, True) for bond in only.bonds], rows),
        _hinged(Bend, [sided(angle, True) for angle in only.angles], rows),
        _hinged(Torsion, [sided(bond, False) for bond in only.torsions], rows),
    ]
    return Moves(Shift(_symmetric(geometry, strains) if only.cell and freedom.keep_symmetry else strains), curved, [])


def _side(geometry: Geometry, freedom: Freedom, bond: tuple[int, int], either: bool = True) -> np.ndarray | None:
    """The atoms on one side of a bond that are free to move together, preferring the smaller side."""
    pieces = geometry.fragments(without=bond)
    if pieces[bond[0]] == pieces[bond[1]]:
        return None
    for side in sorted((pieces == pieces[atom] for atom in (bond[::-1] if either else bond[1:])), key=np.sum):
        if not side[freedom.fixed].any() and all(len(set(side[group])) == 1 for group in freedom.rigid):
            return np.asarray(side)
    return None


def _hinged(kind: type[Kind], members: list, rows: int) -> Kind:
    """Each member's atoms are ordered so that the last one moves."""
    atoms = [atoms if side[atoms[-1]] else atoms[::-1] for atoms, side in members]
    return kind(np.array(atoms, int), np.array([np.pad(side, (0, 3)) for _, side in members], bool).reshape(-1, rows))


def _masks(groups: list[list[int]], rows: int) -> np.ndarray:
    return np.array([np.isin(np.arange(rows), group) for group in groups], bool).reshape(-1, rows)


def _translations(groups: list[list[int]], rows: int) -> np.ndarray:
    return np.asarray(np.einsum("gr,xy->gxry", _masks(groups, rows), np.eye(3)).reshape(-1, rows, 3))


def _spins(groups: list[list[int]], rows: int) -> Spin:
    groups = [group for group in groups if len(group) > 1]
    return Spin(np.tile(np.eye(3), (len(groups), 1)), _masks(groups, rows).repeat(3, axis=0))


def _strains(geometry: Geometry) -> np.ndarray:
    """The symmetric strains within the periodic directions."""
    axes = orth(geometry.atoms.cell.array[geometry.atoms.pbc].T).T
    tensors = [np.outer(one, other) + np.outer(other, one) for index, one in enumerate(axes) for other in axes[index:]]
    directions = np.zeros((len(tensors), *geometry.start.shape))
    directions[:, -3:] = [tensor / np.linalg.norm(tensor) / LEVER for tensor in tensors]
    return directions


def _symmetric(geometry: Geometry, directions: np.ndarray) -> np.ndarray:
    """The combinations of the directions that every operation of the space group leaves as they are."""
    import spglib

    atoms, cell = geometry.atoms, geometry.atoms.cell.complete().array
    scaled = atoms.cell.scaled_positions(atoms.positions)
    symmetry = spglib.get_symmetry((cell, scaled, atoms.numbers), symprec=1e-3)
    assert symmetry is not None
    violation = np.zeros((len(directions),) * 2)
    for rotation, translation in zip(symmetry["rotations"], symmetry["translations"], strict=True):
        turn = np.linalg.solve(cell, rotation.T @ cell)
        moved = np.empty_like(directions)
        target = cdist(_on_circles(scaled @ rotation.T + translation), _on_circles(scaled)).argmin(axis=1)
        moved[:, target] = directions[:, :-3] @ turn
        moved[:, -3:] = turn.T @ directions[:, -3:] @ turn
        change = (moved - directions).reshape(len(directions), -1)
        violation += change @ change.T
    values, vectors = np.linalg.eigh(violation / len(symmetry["rotations"]))
    return np.tensordot(vectors[:, values < 1e-4].T, directions, 1)


def _on_circles(scaled: np.ndarray) -> np.ndarray:
    """Points whose distances ignore whole lattice translations."""
    return np.hstack([np.cos(2 * np.pi * scaled), np.sin(2 * np.pi * scaled)])
