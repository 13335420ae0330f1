"""Geometries as arrays, many at once, and the bonding and symmetry of the start that they all share.

A state is (N + 3, 3): N positions in the unstrained cell, in Å, then the strain tensor. Arrays of states lead with the
chain: (C, N + 3, 3).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.geometry import find_mic
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from alxas.structures.neighbours import BONDED, Links, close_pairs
from alxas.structures.sites import is_periodic
from alxas.structures.symmetry import Symmetry, symmetry_of

_FIRST_SHELL = 1.12
"""The nearest neighbours end here, in units of the nearest: short of the second shell of bcc, which is at 1.155."""
_FARTHEST_CONTACT = 3.0  # times the sum of covalent radii; solid helium aside, the noble gases are within 2.8


class Geometry:
    def __init__(self, start: Atoms) -> None:
        self.atoms = start
        self.periodic = is_periodic(start)
        self.start = np.vstack([start.positions, np.zeros((3, 3))])
        self.radii = covalent_radii[start.numbers]

    def structure(self, state: np.ndarray) -> Atoms:
        deformation = np.eye(3) + state[-3:]
        atoms = self.atoms.copy()
        atoms.positions = state[:-3] @ deformation
        atoms.cell = self.atoms.cell.array @ deformation
        return atoms

    def vectors(self, states: np.ndarray, links: Links) -> np.ndarray:
        """(C, P, 3) from each link's first atom to its second, in Å."""
        vectors = states[:, links.second] - states[:, links.first]
        if self.periodic:
            vectors = (vectors + links.images @ self.atoms.cell.array) @ (np.eye(3) + states[:, -3:])
        return np.asarray(vectors)

    def lengths(self, states: np.ndarray, links: Links) -> np.ndarray:
        """(C, P) in Å."""
        vectors = self.vectors(states, links)
        return np.asarray(np.sqrt(np.einsum("cpx,cpx->cp", vectors, vectors)))

    def start_lengths(self, links: Links) -> np.ndarray:
        """(P,) in Å."""
        return np.asarray(self.lengths(self.start[None], links)[0])

    def links(self, ratio: float) -> Links:
        """The start's pairs within `ratio` times the sum of their covalent radii, each once."""
        pairs = close_pairs(self.atoms, ratio)
        return Links(pairs.first, pairs.second, pairs.images)[pairs.forwards()]

    def between(self, pairs: Sequence[Sequence[int]] | np.ndarray) -> Links:
        """Links for pairs of atoms, to the nearest image."""
        first, second = np.array(pairs, int).reshape(-1, 2).T
        apart = self.atoms.positions[second] - self.atoms.positions[first]
        nearest = find_mic(apart, self.atoms.cell, self.atoms.pbc)[0] if len(apart) else apart
        images = np.rint(self.atoms.cell.scaled_positions(nearest - apart)).astype(int)
        return Links(first, second, images)

    @cached_property
    def symmetry(self) -> Symmetry:
        """All that the start has. `kept_symmetry` gives what the user's constraints leave of it."""
        return symmetry_of(self.atoms)

    @cached_property
    def bonds(self) -> Links:
        """Covalent bonds. An atom that has none is bonded to its nearest neighbours."""
        covalent = self.links(BONDED)
        lone = ~np.isin(np.arange(len(self.atoms)), [covalent.first, covalent.second])
        if not lone.any():
            return covalent
        near = self.links(_FARTHEST_CONTACT)
        lengths = self.start_lengths(near)
        nearest = np.full(len(self.atoms), np.inf)
        np.minimum.at(nearest, near.first, lengths)
        np.minimum.at(nearest, near.second, lengths)
        reach = np.where(lone, _FIRST_SHELL * nearest, 0)
        covalent_reach = BONDED * (self.radii[near.first] + self.radii[near.second])
        return near[lengths < np.max([covalent_reach, reach[near.first], reach[near.second]], axis=0)]

    def fragments(self, without: Sequence[int] = ()) -> np.ndarray:
        """(N,) which connected piece each atom is in, with the bond between two atoms cut if so asked."""
        bonds = self.bonds
        if without:
            bonds = bonds[(bonds.first != min(without)) | (bonds.second != max(without))]
        graph = coo_array((np.ones(len(bonds)), (bonds.first, bonds.second)), shape=(len(self.atoms),) * 2)
        return np.asarray(connected_components(graph, directed=False)[1])
