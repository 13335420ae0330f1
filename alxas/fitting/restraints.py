"""The prior on geometries: the start's bonding, no overlaps, the user's windows, and perhaps an energy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase.units import kB
from scipy.sparse.csgraph import minimum_spanning_tree

from alxas.fitting.geometry import Geometry, Links
from alxas.fitting.settings import Freedom

_NO_NEW_BOND = 1.35  # times the sum of covalent radii
_WALL, _WINDOW_WALL = 0.03, 0.002  # Å
_MOST_STRETCH = 0.25


class Restraints:
    """Each is a distance with a flat stretch, which may be a single point, and Gaussian flanks."""

    def __init__(self, geometry: Geometry, freedom: Freedom) -> None:
        self.geometry = geometry
        self._rows = list[tuple[np.ndarray, ...]]()
        bonds, sigma = geometry.bonds, freedom.bond_sigma
        lengths = self._lengths(bonds)
        # Bonds that symmetry ties together are one piece of knowledge, not many.
        tied = equal_links(geometry, bonds) if geometry.periodic else np.arange(len(bonds))
        self._add(bonds, lengths, lengths, sigma * np.sqrt(np.bincount(tied)[tied]))
        self._add(bonds, lengths * (1 - _MOST_STRETCH), lengths * (1 + _MOST_STRETCH), _WALL)
        if not geometry.periodic:
            for links, width in zip(self._angles_and_contacts(), (1.5 * sigma, 3 * sigma), strict=True):
                self._add(links, self._lengths(links), self._lengths(links), width)
        near = geometry.links(2.5 if geometry.periodic else 6.0)
        contact = _NO_NEW_BOND * (geometry.radii[near.first] + geometry.radii[near.second])
        apart = self._lengths(near) > contact / _NO_NEW_BOND * 1.25
        self._add(near[apart], np.minimum(contact, 0.9 * self._lengths(near))[apart], np.inf, _WALL)
        for window in freedom.distances:
            self._add(geometry.between([window.atoms]), min(window.between), max(window.between), _WINDOW_WALL)
        first, second, images, self.low, self.high, self.width = map(np.concatenate, zip(*self._rows, strict=True))
        self.links = Links(first, second, images)

    def residuals(self, states: np.ndarray) -> np.ndarray:
        """(chains, restraints), in units of their widths."""
        lengths = self.geometry.lengths(states, self.links)
        return np.asarray((lengths - lengths.clip(self.low, self.high)) / self.width)

    def _lengths(self, links: Links) -> np.ndarray:
        return np.asarray(self.geometry.lengths(self.geometry.start[None], links)[0])

    def _add(self, links: Links, *limits: np.ndarray | float) -> None:
        self._rows.append(
            (links.first, links.second, links.images, *(np.broadcast_to(one, len(links)) for one in limits))
        )

    def _angles_and_contacts(self) -> tuple[Links, Links]:
        """Second neighbours, which hold the angles; and the closest contacts, which hold separate molecules near."""
        geometry = self.geometry
        bonded = np.zeros((len(self.geometry.atoms),) * 2, int)
        bonded[geometry.bonds.first, geometry.bonds.second] = bonded[geometry.bonds.second, geometry.bonds.first] = 1
        second_neighbours = np.argwhere(np.triu((bonded @ bonded > 0) & (bonded == 0), 1))
        pieces = geometry.fragments()
        tree = np.argwhere(minimum_spanning_tree(np.where(bonded, 1e-3, geometry.atoms.get_all_distances())).toarray())
        contacts = tree[pieces[tree[:, 0]] != pieces[tree[:, 1]]]
        return geometry.between(second_neighbours.tolist()), geometry.between(contacts.tolist())


def equal_links(geometry: Geometry, links: Links) -> np.ndarray:
    """Numbers the links so that those of the same elements and length in the start share a number."""
    numbers = np.sort([geometry.atoms.numbers[links.first], geometry.atoms.numbers[links.second]], axis=0)
    lengths = geometry.lengths(geometry.start[None], links)[0].round(3)
    return np.unique(np.vstack([numbers, lengths]), axis=1, return_inverse=True)[1].ravel()


@dataclass(frozen=True)
class EnergyPrior:
    """The Boltzmann factor of any ASE calculator."""

    calculator: Any
    temperature: float = 300.0

    def evaluate(self, geometry: Geometry, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E / kT (chains,) and its gradient (chains, N, 3)."""
        energies, gradients = [], []
        for state in states:
            atoms = geometry.structure(state)
            atoms.calc = self.calculator
            try:
                energy = atoms.get_potential_energy()
                gradient = -atoms.get_forces()
            except (RuntimeError, KeyError):  # what calculators raise on a geometry or an element that defeats them
                energy, gradient = np.inf, np.zeros((len(atoms), 3))
            energies.append(energy)
            gradients.append(gradient)
        return np.array(energies) / (kB * self.temperature), np.array(gradients) / (kB * self.temperature)
