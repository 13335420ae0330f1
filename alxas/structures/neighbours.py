"""Which atoms are near which, across the cell's boundaries too. All lengths are in Å."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from alxas.structures.sites import is_periodic

BONDED = 1.25
"""Atoms closer than this many times the sum of their covalent radii count as bonded."""


@dataclass(frozen=True)
class Links:
    """P pairs of atoms, the second in the cell that lies `images` lattice vectors away."""

    first: np.ndarray  # (P,)
    second: np.ndarray  # (P,)
    images: np.ndarray  # (P, 3) whole numbers

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def forwards(self) -> np.ndarray:
        """(P,) true for exactly one of the two directions of a pair."""
        image_order = self.images @ [1e6, 1e3, 1]
        return np.asarray((self.first < self.second) | ((self.first == self.second) & (image_order > 0)))


@dataclass(frozen=True)
class Pairs(Links):
    """Links with their measures in one structure."""

    vectors: np.ndarray  # (P, 3) from first to second
    ratios: np.ndarray  # (P,) distance over the sum of covalent radii


def translations(atoms: Atoms, radius: float, apart: float = 0.5) -> np.ndarray:
    """(T, 3) the lattice translations that can bring two points, at most `apart` cells apart, within `radius`."""
    reach = np.floor(radius / _plane_spacings(atoms) + apart).astype(int) * atoms.pbc
    return np.indices(2 * reach + 1).reshape(3, -1).T - reach


def _plane_spacings(atoms: Atoms) -> np.ndarray:
    """(3,) the distances between opposite faces of the cell."""
    return np.asarray(1 / np.linalg.norm(np.linalg.inv(atoms.cell.complete().array), axis=0))


class NeighbourSearch:
    """A k-d tree of a structure as it is now. A question costs in proportion to its answer."""

    def __init__(self, atoms: Atoms) -> None:
        self.atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
        self.elements = frozenset(np.unique(atoms.numbers).tolist())
        self._cell = atoms.cell.complete().array if is_periodic(atoms) else np.eye(3)
        self._inverse = np.linalg.inv(self._cell)
        self._home_cells = np.floor(atoms.positions @ self._inverse).astype(int) * atoms.pbc
        self._wrapped = atoms.positions - self._home_cells @ self._cell
        self._tree = KDTree(self._wrapped)

    def around(self, centres: np.ndarray, radius: float) -> Links:
        """From each of the atoms `centres` to every atom within `radius`, itself included, in no special order."""
        rows, shifts = self._reaching_images(centres, radius)
        points = self._wrapped[centres[rows]] - shifts @ self._cell
        found = KDTree(points).sparse_distance_matrix(self._tree, radius, output_type="ndarray")
        first = centres[rows[found["i"]]]
        second = found["j"]
        return Links(first, second, shifts[found["i"]] + self._home_cells[first] - self._home_cells[second])

    def _reaching_images(self, centres: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """The cells that the sphere about each centre reaches into: rows of `centres` (Q,) and translations (Q, 3)."""
        if not is_periodic(self.atoms):
            return np.arange(len(centres)), np.zeros((len(centres), 3), int)
        fractions = self._wrapped[centres] @ self._inverse
        reach = radius * np.linalg.norm(self._inverse, axis=0)
        lowest = np.where(self.atoms.pbc, np.floor(fractions - reach), 0).astype(int)
        highest = np.where(self.atoms.pbc, np.floor(fractions + reach), 0).astype(int)
        steps = np.indices((highest - lowest).max(axis=0) + 1).reshape(3, -1).T
        rows, chosen = np.nonzero((steps <= (highest - lowest)[:, None]).all(axis=2))
        return rows, lowest[rows] + steps[chosen]


def pairs_within(atoms: Atoms, radius: float) -> Pairs:
    """All pairs of atoms within `radius`, each in both directions, in order of their first and second atoms."""
    links = NeighbourSearch(atoms).around(np.arange(len(atoms)), radius)
    links = links[(links.first != links.second) | links.images.any(axis=1)]
    links = links[np.argsort(links.first * len(atoms) + links.second, kind="stable")]
    vectors = atoms.positions[links.second] - atoms.positions[links.first]
    if is_periodic(atoms):
        vectors += links.images @ atoms.cell.array
    radii = covalent_radii[atoms.numbers]
    ratios = np.linalg.norm(vectors, axis=1) / (radii[links.first] + radii[links.second])
    return Pairs(links.first, links.second, links.images, vectors, ratios)


def close_pairs(atoms: Atoms, ratio: float = BONDED) -> Pairs:
    """All pairs within `ratio` times the sum of their covalent radii, each in both directions."""
    pairs = pairs_within(atoms, 2 * ratio * covalent_radii[atoms.numbers].max())
    return pairs[pairs.ratios < ratio]


def connected_pieces(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(count,) a number for each atom that all atoms joined to it share. first, second: (P,) the links' ends."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])
