"""The disorder around an absorber: each kind of pair of atoms is an Einstein oscillator of unknown stiffness.

The stiffness gives σ² at the sample's temperature. The skew of the distance, and the motion across the bond that makes
the mean distance longer than the distance between mean positions, follow from it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from ase.data import atomic_masses
from scipy.spatial.distance import cdist

from alxas.fitting.absorbers import Absorbers
from alxas.fitting.parameters import Parameters, Prior, Priors
from alxas.physics.disorder import einstein_variance, third_cumulant

_SAME_KIND = 0.1  # Å; pairs of the same elements that differ by less vibrate alike
_CONTACT = 1.25  # times the distance of an atom's nearest neighbour, within which a pair is a bond
_LATTICE_STIFFNESS = 2.5  # eV/Å² between atoms with no bond: σ² = 0.01 Å² at room temperature, as in most solids
_BOND_STIFFNESS = 75.0  # eV Å; stiffness falls as the cube of a bond's length (Badger, J. Chem. Phys. 2, 128, 1934)
_ANHARMONICITY = 2.0
"""2κ₃r/κ. A Morse bond has αr near 4, and within a solid about half of it tells (Hung and Rehr, PRB 56, 43, 1997)."""


@dataclass(frozen=True)
class Cumulants:
    """Of C kinds of pair, each (B, C)."""

    along: np.ndarray  # σ², Å²
    across: np.ndarray  # the variance in each of the two directions across the pair, Å²
    third: np.ndarray  # C₃, Å³


class Vibrations:
    """Pairs are of one kind where the absorber has a neighbour of their elements and length. Other pairs, which only
    multiple scattering sees, are sorted by their elements and by whether they are bonded."""

    def __init__(self, absorbers: Absorbers, temperature: float, name: str) -> None:
        self.temperature = temperature
        self.name = name
        self._nearest = _nearest_distances(absorbers)
        self._kinds: list[tuple[int, int, float, float]] = []  # the two elements, the shortest and longest distance
        start = absorbers.geometry.start
        clusters = [(absorbers.numbers(one), absorbers.vectors(start, one)) for one in absorbers.clusters]
        self._add_neighbours(clusters)
        self._add_the_rest(np.unique(absorbers.geometry.atoms.numbers).tolist())
        first, second, shortest, longest = map(np.array, zip(*self._kinds, strict=True))
        self._masses = 1 / (1 / atomic_masses[first] + 1 / atomic_masses[second])
        self._bonded = shortest < _CONTACT * np.maximum(self._nearest[first], self._nearest[second])
        self._can_shear = absorbers.geometry.periodic or len(absorbers.geometry.atoms) > 2  # else it only turns
        self._lengths = np.where(shortest > 0, shortest, longest / _CONTACT)

    @property
    def count(self) -> int:
        return len(self._kinds)

    @property
    def priors(self) -> Priors:
        """Stiffnesses are logarithms of a factor. Those of pairs with no bond scatter about the lattice's."""
        return {
            f"{self.name}.lattice_stiffness": Prior.of(0, 0.7),
            f"{self.name}.stiffness": Prior.of(np.zeros(self.count), np.where(self._bonded, 0.7, 0.35)),
            f"{self.name}.anharmonicity": Prior.of(1, 0.35),
            f"{self.name}.across": Prior.of(1, 0.35),
        }

    def kinds_of(self, numbers: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """(N, N) the kind of each pair in a cluster of the start."""
        distances = cdist(vectors, vectors)
        lighter = np.minimum(numbers[:, None], numbers)
        heavier = np.maximum(numbers[:, None], numbers)
        kinds = np.zeros(distances.shape, int)
        for kind, (first, second, shortest, longest) in reversed(list(enumerate(self._kinds))):
            fits = (distances > shortest - 1e-3) & (distances < longest + 1e-3)
            kinds[(lighter == first) & (heavier == second) & fits] = kind
        return kinds

    def cumulants(self, batch: Parameters) -> Cumulants:
        lattice = _LATTICE_STIFFNESS * np.exp(batch[f"{self.name}.lattice_stiffness"])
        stiffness = np.where(self._bonded, _BOND_STIFFNESS / self._lengths**3, lattice)
        stiffness = stiffness * np.exp(batch[f"{self.name}.stiffness"])
        along = self._variance(stiffness, self.temperature)
        # A bond resists stretching, but hardly shear: across it, its atoms move as freely as two with no bond.
        across = self._variance(np.minimum(stiffness, lattice), self.temperature)
        anharmonicity = _ANHARMONICITY * batch[f"{self.name}.anharmonicity"] * self._bonded / self._lengths
        third = third_cumulant(along, self._variance(stiffness, 0.0), torch.from_numpy(anharmonicity))
        return Cumulants(along.numpy(), self._can_shear * across.numpy() * batch[f"{self.name}.across"], third.numpy())

    def _variance(self, stiffness: np.ndarray, temperature: float) -> torch.Tensor:
        return einstein_variance(torch.from_numpy(stiffness), torch.from_numpy(self._masses), temperature)

    def _add_neighbours(self, clusters: list[tuple[np.ndarray, np.ndarray]]) -> None:
        absorber = int(clusters[0][0][0])
        numbers = np.concatenate([numbers[1:] for numbers, _ in clusters])
        distances = np.concatenate([np.linalg.norm(vectors[1:], axis=1) for _, vectors in clusters])
        for number in np.unique(numbers).tolist():
            own = distances[numbers == number]
            for rows in runs_within(own, _SAME_KIND):
                self._kinds.append((min(absorber, number), max(absorber, number), own[rows].min(), own[rows].max()))

    def _add_the_rest(self, elements: list[int]) -> None:
        for index, first in enumerate(elements):
            for second in elements[index:]:
                contact = _CONTACT * max(self._nearest[first], self._nearest[second])
                self._kinds += [(first, second, 0.0, contact), (first, second, contact + 1e-6, np.inf)]


def runs_within(distances: np.ndarray, width: float) -> list[np.ndarray]:
    """The rows of `distances` in groups, nearest first: any group wider than `width` is split at its widest gap."""
    pending, groups = [np.argsort(distances, kind="stable")], []
    while pending:
        rows = pending.pop()
        if np.ptp(distances[rows]) <= width:
            groups.append(rows)
        else:
            cut = int(np.diff(distances[rows]).argmax()) + 1
            pending += [rows[cut:], rows[:cut]]
    return groups


def _nearest_distances(absorbers: Absorbers) -> np.ndarray:
    """By atomic number, the shortest distance from that element to any other atom. Hydrogen, which would make every
    other neighbour seem far, counts only for itself and where there is nothing else."""
    nearest = np.full(absorbers.geometry.atoms.numbers.max() + 1, np.inf)
    for cluster in absorbers.clusters:
        numbers = absorbers.numbers(cluster)
        vectors = absorbers.vectors(absorbers.geometry.start, cluster)
        distances = cdist(vectors, vectors) + np.diag(np.full(len(numbers), np.inf))
        if (numbers > 1).sum() > 1:
            distances[np.ix_(numbers > 1, numbers == 1)] = np.inf
        np.minimum.at(nearest, numbers, distances.min(axis=1))
    return np.where(np.isfinite(nearest), nearest, 2.0)
