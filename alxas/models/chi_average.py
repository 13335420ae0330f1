"""The mean χ(k) of a trajectory, from as many of its sites as a small sampling error takes."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from alxas.models.exafs import ChiModel
from alxas.physics.exafs import PATH_RADIUS
from alxas.progress import SILENT, Progress
from alxas.structures.clusters import Cluster, cluster_around
from alxas.structures.sites import Site

K_RANGE = (3.0, 14.0)
"""1/Å, over which k²χ is judged and transformed: that of a good scan."""
TOLERANCE = 0.03
"""Of the sampling error, as a share of k²χ. The theory's own error is about three times as large."""
MOST_SITES = 1000
_BLOCKS = 16
_SITES_AT_ONCE = 64  # enough to know their scatter to a tenth


@dataclass(frozen=True)
class MeanChi:
    k: np.ndarray  # (K,) 1/Å
    chi: np.ndarray  # (K,)
    sampling_sigma: np.ndarray  # (K,) from block averages, and so with the trajectory's finite length
    sites: int

    @property
    def in_range(self) -> np.ndarray:
        return (self.k >= K_RANGE[0]) & (self.k <= K_RANGE[1])

    def share(self, error: np.ndarray) -> float:
        """The size of an error (K,) over that of χ, both weighted by k²."""
        weights = self.k**2 * self.in_range
        return float(np.linalg.norm(weights * error) / np.linalg.norm(weights * self.chi))


@dataclass(frozen=True, order=True)
class _Drawn:
    lot: float
    place: int  # among all sites, in the order of time
    weight: float
    cluster: Cluster = field(compare=False)


class SiteSample:
    """A uniform sample of the sites of the frames that pass by, in constant memory."""

    def __init__(self, model: ChiModel, rng: np.random.Generator) -> None:
        self.model = model
        self.rng = rng
        self.seen = 0
        self.refusal: str | None = None
        """Set once a site is drawn that has no χ(k). An average without its like would be wrong."""
        self._heap: list[_Drawn] = []

    def add(self, frame: Sequence[Site]) -> None:
        """Each frame counts alike, however many sites it has."""
        for site, lot in zip(frame, self.rng.random(len(frame)), strict=True):
            self.seen += 1
            is_full = len(self._heap) == MOST_SITES
            if self.refusal or (is_full and lot < self._heap[0].lot):
                continue
            if reason := self.model.refusal(site):
                self.refusal = f"{site.origin}: {reason}"
            drawn = _Drawn(lot, self.seen, 1 / len(frame), cluster_around(site, PATH_RADIUS))
            (heapq.heapreplace if is_full else heapq.heappush)(self._heap, drawn)

    def mean(self, progress: Progress = SILENT) -> MeanChi:
        """Stops once more sites would change it by less than the tolerance."""
        sample = sorted(self._heap, reverse=True)
        rng = self.rng if len(sample) > _SITES_AT_ONCE else None  # a few sites do not average the noise of drawn paths
        curves: list[np.ndarray] = []
        with progress.bar("χ(k) of sites, at most", len(sample)) as advance:
            for start in range(0, len(sample), _SITES_AT_ONCE):
                batch = sample[start : start + _SITES_AT_ONCE]
                for turn, one in enumerate(batch, start):
                    curves.append(self.model.of_cluster(one.cluster, rng, turn))
                    advance(1)
                mean = _block_mean(self.model.k, sample[: len(curves)], np.array(curves))
                if mean.share(np.std(curves, axis=0) / np.sqrt(len(curves))) < TOLERANCE:
                    break
        return mean


def _block_mean(k: np.ndarray, sample: Sequence[_Drawn], curves: np.ndarray) -> MeanChi:
    """curves: (sites, K). Blocks of consecutive sites are taken to be independent."""
    weights = np.array([one.weight for one in sample])
    weights /= weights.sum()
    chi = weights @ curves
    blocks = np.array_split(np.argsort([one.place for one in sample]), min(_BLOCKS, len(sample)))
    departures = np.array([weights[rows] @ (curves[rows] - chi) for rows in blocks])
    variance = np.square(departures).sum(axis=0) * len(blocks) / max(len(blocks) - 1, 1)
    return MeanChi(k, chi, np.sqrt(variance), len(sample))
