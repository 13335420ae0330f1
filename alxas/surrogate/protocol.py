"""What the loop asks of a model, and what a model answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.spatial.distance import cdist

from alxas.dataset.labels import Label
from alxas.progress import Progress
from alxas.structures.sites import Site, geometry_key

FEWEST_GEOMETRIES = 4
"""No model is asked to fit fewer: it takes several to measure an error bar."""

_MOST_COMPARED = 300


def enough_to_fit(labels: Sequence[Label], absorber: str | None = None) -> bool:
    geometries = set()
    for label in labels:
        if absorber in (None, label.site.absorber):
            geometries.add(geometry_key(label.site.atoms))
            if len(geometries) == FEWEST_GEOMETRIES:
                return True
    return False


@dataclass(frozen=True)
class Prediction:
    """The spectra of S sites on G energies."""

    energy: np.ndarray  # (G,) eV
    mu: np.ndarray  # (S, G)
    sigma: np.ndarray  # (S, G) the error bar
    spread: np.ndarray | None = None  # (S, G) the members' raw spread (eq. 11)
    correlation: float | None = None
    """Between the errors of two different sites of one molecule. None treats all as independent, as eq. 16 does."""

    def __getitem__(self, rows: slice | np.ndarray) -> "Prediction":
        spread = None if self.spread is None else self.spread[rows]
        return replace(self, mu=self.mu[rows], sigma=self.sigma[rows], spread=spread)

    @property
    def uncertainty(self) -> np.ndarray:
        """(S,) each site's mean σ (eq. 12): what thresholds are compared with."""
        return np.asarray(self.sigma.mean(axis=1))

    def average(self) -> tuple[np.ndarray, np.ndarray]:
        """μ and σ of the mean over the sites (eqs. 15 and 16), allowing for sites that err together."""
        count, shared = len(self.mu), self.correlation or 0.0
        if self.correlation is None or not 1 < count <= _MOST_COMPARED:
            own = np.square(self.sigma).sum(axis=0)
        else:
            # Sites whose spectra agree within their error bars are alike, by symmetry or nearly, and err alike.
            scale = self.uncertainty[:, None] + self.uncertainty + 1e-12
            alike = np.exp(-((cdist(self.mu, self.mu, "cityblock") / len(self.energy) / scale) ** 2))
            own = (self.sigma * (alike.astype(self.sigma.dtype) @ self.sigma)).sum(axis=0)
        variance = (1 - shared) * own + shared * self.sigma.sum(axis=0) ** 2
        return self.mu.sum(axis=0) / count, np.sqrt(variance) / count

    @staticmethod
    def joined(parts: Sequence["Prediction"]) -> "Prediction":
        if len(parts) == 1:
            return parts[0]
        spread = [part.spread for part in parts if part.spread is not None]
        mu, sigma = np.concatenate([part.mu for part in parts]), np.concatenate([part.sigma for part in parts])
        return replace(parts[0], mu=mu, sigma=sigma, spread=np.concatenate(spread) if spread else None)


class Surrogate(Protocol):
    def refusal(self, site: Site) -> str | None:
        """Why the site cannot be predicted, or None. The loop sends refused sites to the oracle."""

    def predict(self, sites: Sequence[Site]) -> Prediction: ...

    def fit(self, labels: Sequence[Label], rng: np.random.Generator, progress: Progress = ...) -> None:
        """Learns from all the labels so far. It may start from what it learned before."""


class Descriptor(Protocol):
    def __call__(self, sites: Sequence[Site]) -> np.ndarray:
        """(sites, features), unchanged by rotation, translation and the order of the atoms."""
