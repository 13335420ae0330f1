"""The atoms of one element in one phase, and their neighbours in any geometry."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alxas.fitting.geometry import Geometry
from alxas.physics.exafs import PATH_RADIUS
from alxas.structures.clusters import cluster_around
from alxas.structures.neighbours import Links
from alxas.structures.sites import Site

_MARGIN = 1.08  # for a start that is too large


@dataclass(frozen=True)
class Absorbers:
    """One atom for each set that symmetry makes alike."""

    geometry: Geometry
    indices: list[int]
    weights: np.ndarray  # each set's share of the absorbing atoms

    def sites(self, state: np.ndarray) -> list[Site]:
        atoms = self.geometry.structure(state)
        return [Site(atoms, index) for index in self.indices]

    @cached_property
    def clusters(self) -> list[Links]:
        """From each site to itself and to all atoms that a path can reach, nearest first."""
        return [cluster_around(site, _MARGIN * PATH_RADIUS).links for site in self.sites(self.geometry.start)]

    def numbers(self, cluster: Links) -> np.ndarray:
        return np.asarray(self.geometry.atoms.numbers[cluster.second])

    def vectors(self, state: np.ndarray, cluster: Links) -> np.ndarray:
        """(N, 3) in one state."""
        return np.asarray(self.geometry.vectors(state[None], cluster)[0])
