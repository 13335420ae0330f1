"""The prior on geometries: the start's bonding, no overlaps, the user's windows, and perhaps an energy."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from ase.units import kB
from scipy.cluster.hierarchy import DisjointSet

from alxas.fitting.constraints import kept_symmetry
from alxas.fitting.geometry import Geometry
from alxas.fitting.settings import Freedom
from alxas.structures.neighbours import BONDED, Links
from alxas.structures.symmetry import Symmetry

# Widths, in units of `bond_sigma`.
_SECOND_NEIGHBOUR = 1.5
_CONTACT = 3.0
_LATTICE = 2.0  # per Å of a lattice vector: 20% by default, so that it counts only where no bond does
_COMMON_SCALE = 0.3  # per Å of any length: 3% by default, as between a calculation and a measurement

# Walls.
_MOST_STRETCH = 0.25
_MOST_APPROACH = 0.1  # of the distance between atoms that start close, but not bonded
_NO_NEW_BOND = 1.35  # times the sum of covalent radii
_WALL = 0.03  # Å
_WINDOW_WALL = 0.002  # Å


class Restraints:
    """Springs hold distances near their start. Walls are flat between two limits, with Gaussian flanks.

    The springs' errors are independent but for a share that all have in common, since a start is often too large or
    too small as a whole. Distances that symmetry makes equal are one piece of knowledge, not many.
    """

    def __init__(self, geometry: Geometry, freedom: Freedom) -> None:
        self.geometry = geometry
        symmetry = kept_symmetry(geometry, freedom)
        near = geometry.links(2.5 if geometry.periodic else 6.0)

        springs = [(geometry.bonds, 1.0), (_contacts(geometry, near), _CONTACT)]
        if geometry.periodic:
            lattice = _lattice_vectors(geometry)
            springs.append((lattice, _LATTICE * geometry.start_lengths(lattice)))
        else:
            springs.append((_second_neighbours(geometry), _SECOND_NEIGHBOUR))
        self.springs, widths, copies = _joined([(links, width, _copies(symmetry, links)) for links, width in springs])
        self.rest_lengths = geometry.start_lengths(self.springs)
        self.spring_widths = freedom.bond_sigma * widths * np.sqrt(copies)
        self._scaling = freedom.bond_sigma * _COMMON_SCALE * self.rest_lengths / self.spring_widths

        bond_lengths = geometry.start_lengths(geometry.bonds)
        walls = [
            (geometry.bonds, bond_lengths * (1 - _MOST_STRETCH), bond_lengths * (1 + _MOST_STRETCH), _WALL),
            (*_closest_approaches(geometry, near), np.inf, _WALL),
        ]
        for window in freedom.distances:
            walls.append((geometry.between([window.atoms]), min(window.between), max(window.between), _WINDOW_WALL))
        self.walls, self.low, self.high, self.wall_widths = _joined(walls)

    def residuals(self, states: np.ndarray) -> np.ndarray:
        """(C, restraints), in units of their widths. Half their squared sum is minus the log of the prior."""
        stretches = (self.geometry.lengths(states, self.springs) - self.rest_lengths) / self.spring_widths
        # The stretches have the covariance 1 + s sᵀ, whose inverse square root is 1 − s sᵀ / (n (n + 1)), n² = 1 + sᵀs.
        norm = np.sqrt(1 + self._scaling @ self._scaling)
        stretches -= np.outer(stretches @ self._scaling, self._scaling) / (norm * (norm + 1))
        lengths = self.geometry.lengths(states, self.walls)
        trespasses = (lengths - lengths.clip(self.low, self.high)) / self.wall_widths
        return np.hstack([stretches, trespasses])


def _joined(parts: list[Any]) -> tuple[Any, ...]:
    """From rows of links and numbers, which may be one for all of the row's links: all links, and each number (P,)."""
    columns = [
        (links.first, links.second, links.images, *(np.broadcast_to(number, len(links)) for number in numbers))
        for links, *numbers in parts
    ]
    first, second, images, *numbers = map(np.concatenate, zip(*columns, strict=True))
    return Links(first, second, images), *numbers


def _copies(symmetry: Symmetry, links: Links) -> np.ndarray:
    """(P,) how many of the links are equal to each."""
    orbits = symmetry.pair_orbits(links)
    return np.bincount(orbits)[orbits]


def _second_neighbours(geometry: Geometry) -> Links:
    """They hold a molecule's angles."""
    bonds = geometry.bonds
    bonded = np.zeros((len(geometry.atoms),) * 2, int)
    bonded[bonds.first, bonds.second] = bonded[bonds.second, bonds.first] = 1
    share_a_neighbour = bonded @ bonded > 0
    return geometry.between(np.argwhere(np.triu(share_a_neighbour & (bonded == 0), 1)))


def _contacts(geometry: Geometry, near: Links) -> Links:
    """The shortest links that join separate molecules into one piece (Kruskal's algorithm)."""
    fragments = geometry.fragments()
    if not geometry.periodic:
        near = geometry.between(np.argwhere(fragments[:, None] < fragments))
    near = near[fragments[near.first] != fragments[near.second]]
    pieces = DisjointSet(fragments.tolist())
    shortest_first = np.argsort(geometry.start_lengths(near), kind="stable")
    rows = [row for row in shortest_first if pieces.merge(fragments[near.first[row]], fragments[near.second[row]])]
    return near[np.array(rows, int)]


def _lattice_vectors(geometry: Geometry) -> Links:
    """The cell's edges and face diagonals. They hold what bonds do not, such as the spacing of layers."""
    edges = np.eye(3, dtype=int)[geometry.atoms.pbc]
    diagonals = [one + sign * other for one, other in combinations(edges, 2) for sign in (1, -1)]
    images = np.array([*edges, *diagonals])
    origin = np.zeros(len(images), int)
    return Links(origin, origin, images)


def _closest_approaches(geometry: Geometry, near: Links) -> tuple[Links, np.ndarray]:
    """The pairs that are not covalently bonded, and how close (P,) they may come, in Å."""
    lengths = geometry.start_lengths(near)
    radius_sums = geometry.radii[near.first] + geometry.radii[near.second]
    closest = np.minimum(_NO_NEW_BOND * radius_sums, (1 - _MOST_APPROACH) * lengths)
    apart = lengths > BONDED * radius_sums
    return near[apart], closest[apart]


@dataclass(frozen=True)
class EnergyPrior:
    """The Boltzmann factor of any ASE calculator."""

    calculator: Any
    temperature: float = 300.0

    def evaluate(self, geometry: Geometry, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E / kT (C,) and its gradient (C, N, 3)."""
        energies = []
        gradients = []
        for state in states:
            atoms = geometry.structure(state)
            atoms.calc = self.calculator
            try:
                energy = atoms.get_potential_energy()
                gradient = -atoms.get_forces()
            except RuntimeError, KeyError:  # what calculators raise on a geometry or an element that defeats them
                energy, gradient = np.inf, np.zeros((len(atoms), 3))
            energies.append(energy)
            gradients.append(gradient)
        return np.array(energies) / (kB * self.temperature), np.array(gradients) / (kB * self.temperature)
