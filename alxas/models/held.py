"""A site whose cluster is held fixed while its atoms move, as a fit needs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from alxas.physics.batch import Batch, within
from alxas.structures.clusters import Cluster


class HeldSite(Protocol):
    """No atom enters or leaves, and none changes its part, so μ is smooth in the positions and has exact gradients."""

    @property
    def cluster(self) -> Cluster:
        """The N atoms that matter, by their distance at the start; the absorber is the first."""

    def spectra(self, vectors: Tensor, grid: np.ndarray, sigma2: Tensor | None = None) -> Tensor:
        """μ (B, G) on a grid in eV, for B sets of the atoms' vectors (B, N, 3) from the absorber, in Å.

        sigma2: (N, N) or (B, N, N), the variance of each pair's distance in Å². Only the scattering recipe heeds it.
        """


@dataclass(frozen=True)
class FadingSite:
    """For a recipe in which atoms fade out smoothly towards `radius`, and which has no other choices to hold."""

    cluster: Cluster
    radius: float
    spectra_on: Callable[[Batch, np.ndarray], Tensor]
    device: torch.device

    def spectra(self, vectors: Tensor, grid: np.ndarray, sigma2: Tensor | None = None) -> Tensor:
        numbers = torch.from_numpy(self.cluster.numbers).to(self.device).expand(len(vectors), -1)
        return self.spectra_on(within(numbers, vectors.to(self.device).float(), self.radius), grid)
