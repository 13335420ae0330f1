"""Geometries as arrays, many at once, and the bonding of the start that they all share.

A state is (N + 3, 3): N positions in the unstrained cell, then the strain tensor. Arrays of states lead with the chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from alxas.structures.neighbours import BONDED
from alxas.structures.sites import is_periodic


@dataclass(frozen=True)
class Links:
    """P pairs of atoms, the second in the cell that lies `images` lattice vectors away."""

    first: np.ndarray  # (P,)
    second: np.ndarray  # (P,)
    images: np.ndarray  # (P, 3)

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: np.ndarray) -> "Links":
        return Links(self.first[rows], self.second[rows], self.images[rows])


class Geometry:
    def __init__(self, start: Atoms) -> None:
        self.atoms, self.periodic = start, is_periodic(start)
        self.start = np.vstack([start.positions, np.zeros((3, 3))])
        self.radii = covalent_radii[start.numbers]

    def structure(self, state: np.ndarray) -> Atoms:
        atoms, strain = self.atoms.copy(), np.eye(3) + state[-3:]
        atoms.positions = state[:-3] @ strain
        atoms.cell = self.atoms.cell.array @ strain
        return atoms

    def vectors(self, states: np.ndarray, links: Links) -> np.ndarray:
        """(chains, P, 3) from each link's first atom to its second."""
        vectors = states[:, links.second] - states[:, links.first]
        if self.periodic:
            vectors = (vectors + links.images @ self.atoms.cell.array) @ (np.eye(3) + states[:, -3:])
        return np.asarray(vectors)

    def lengths(self, states: np.ndarray, links: Links) -> np.ndarray:
        vectors = self.vectors(states, links)
        return np.asarray(np.sqrt(np.einsum("cpx,cpx->cp", vectors, vectors)))

    def links(self, ratio: float) -> Links:
        """The start's pairs within `ratio` times the sum of their covalent radii, each once."""
        first, second, images = neighbor_list("ijS", self.atoms, list(ratio * self.radii))
        forwards = (first < second) | ((first == second) & (images @ [1e4, 1e2, 1] > 0))
        return Links(first, second, images)[forwards]

    def between(self, pairs: Sequence[Sequence[int]]) -> Links:
        """Links for pairs of atoms, to the nearest image."""
        first, second = np.array(pairs, int).reshape(-1, 2).T
        apart = self.atoms.positions[second] - self.atoms.positions[first]
        return Links(first, second, -np.rint(self.atoms.cell.scaled_positions(apart)) * self.atoms.pbc)

    @cached_property
    def bonds(self) -> Links:
        return self.links(BONDED)

    def fragments(self, without: tuple[int, int] | None = None) -> np.ndarray:
        """Which connected piece each atom is in, with one bond cut if so asked."""
        bonds = self.bonds
        if without:
            bonds = bonds[(bonds.first != min(without)) | (bonds.second != max(without))]
        graph = coo_array((np.ones(len(bonds)), (bonds.first, bonds.second)), shape=(len(self.atoms),) * 2)
        return np.asarray(connected_components(graph, directed=False)[1])
