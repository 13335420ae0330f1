"""What the loop asks of a model, and what a model answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from alxas.dataset.labels import Label
from alxas.progress import Progress
from alxas.structures.sites import Site, geometry_key

FEWEST_GEOMETRIES = 4
"""Unless it says otherwise, no model is asked to fit fewer: it takes several to measure an error bar."""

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

    def __getitem__(self, rows: slice | np.ndarray) -> Prediction:
        spread = None if self.spread is None else self.spread[rows]
        return replace(self, mu=self.mu[rows], sigma=self.sigma[rows], spread=spread)

    @property
    def uncertainty(self) -> np.ndarray:
        """(S,) each site's mean σ (eq. 12): what thresholds are compared with."""
        return np.asarray(self.sigma.mean(axis=1))

    @property
    def feature_size(self) -> np.ndarray:
        """(S,) the mean error of the best flat line through each spectrum, in the units of μ.

        A spectrum that is nearly flat itself counts as having features of a tenth of its level, as a weak XANES has.
        """
        flat_line = np.median(self.mu, axis=1, keepdims=True)
        return np.asarray(np.maximum(np.abs(self.mu - flat_line).mean(axis=1), np.abs(flat_line[:, 0]) / 10))

    @property
    def is_informative(self) -> np.ndarray:
        """(S,) false where the error bar is wider than all the spectrum's features, its edge included, or is NaN."""
        return np.asarray(self.uncertainty <= self.feature_size)

    def average(self) -> tuple[np.ndarray, np.ndarray]:
        """μ and σ of the mean over the sites (eqs. 15 and 16), allowing for sites that err together."""
        whole = self.averages([len(self.mu)])
        return whole.mu[0], whole.sigma[0]

    def averages(self, counts: Sequence[int]) -> Prediction:
        """The same for many structures, a row for each. The first has `counts[0]` sites, and so on."""
        sizes = np.array(counts)
        starts, mu, sigma = sizes.cumsum() - sizes, *np.empty((2, len(sizes), len(self.energy)), self.mu.dtype)
        for size in set(counts):
            rows = starts[sizes == size, None] + np.arange(size)
            mu[sizes == size], sigma[sizes == size] = _mean_over_sites(
                self.mu[rows], self.sigma[rows], self.correlation
            )
        return Prediction(self.energy, mu, sigma)

    @staticmethod
    def joined(parts: Sequence[Prediction]) -> Prediction:
        if len(parts) == 1:
            return parts[0]
        spread = [part.spread for part in parts if part.spread is not None]
        mu = np.concatenate([part.mu for part in parts])
        sigma = np.concatenate([part.sigma for part in parts])
        return replace(parts[0], mu=mu, sigma=sigma, spread=np.concatenate(spread) if spread else None)


def _mean_over_sites(mu: np.ndarray, sigma: np.ndarray, correlation: float | None) -> tuple[np.ndarray, np.ndarray]:
    """From (structures, sites, G) to (structures, G)."""
    count, shared = mu.shape[1], correlation or 0.0
    if correlation is None or not 1 < count <= _MOST_COMPARED:
        own = np.square(sigma).sum(axis=1)
    else:
        # Sites whose spectra agree within their error bars are alike, by symmetry or nearly, and err alike.
        import torch  # only here, so that reading a run's history need not load it

        spectra = torch.from_numpy(mu)
        sizes = sigma.sum(axis=2, keepdims=True)
        apart = torch.cdist(spectra, spectra, p=1).numpy() / (sizes + sizes.mT + 1e-12)
        own = (sigma * (np.exp(-np.square(apart.clip(max=8))) @ sigma)).sum(axis=1)
    return mu.mean(axis=1), np.sqrt((1 - shared) * own + shared * np.square(sigma.sum(axis=1))) / count


class Surrogate(Protocol):
    def refusal(self, site: Site) -> str | None:
        """Why the site cannot be predicted, or None. The loop sends refused sites to the oracle."""

    def predict(self, sites: Sequence[Site]) -> Prediction: ...

    def fit(self, labels: Sequence[Label], rng: np.random.Generator, progress: Progress = ...) -> None:
        """Learns from all the labels so far. It may start from what it learned before."""


@runtime_checkable
class KnowsItsNeeds(Protocol):
    """What a surrogate may add, to be fitted to fewer or more than `FEWEST_GEOMETRIES`."""

    def can_fit(self, labels: Sequence[Label]) -> bool:
        """Whether these labels are enough to learn from."""


@runtime_checkable
class Resumable(Protocol):
    """What a surrogate may add, so that a resumed loop need not train it again."""

    @property
    def is_trained(self) -> bool: ...

    @property
    def can_be_saved(self) -> bool: ...

    def save(self, folder: Path) -> None: ...

    def resume(self, folder: Path) -> bool:
        """Takes the state that `save` left in the folder, and says whether there was one."""


@runtime_checkable
class KnowsCovariance(Protocol):
    """What a surrogate may add, for the default selector to use."""

    def covariance(self, sites: Sequence[Site]) -> np.ndarray:
        """(sites, sites) how its errors vary together, on a scale where a typical variance is near 1."""


class Descriptor(Protocol):
    def __call__(self, sites: Sequence[Site]) -> np.ndarray:
        """(sites, features), unchanged by rotation, translation and the order of the atoms."""
