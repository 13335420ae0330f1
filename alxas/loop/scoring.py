"""One pass over a round's candidates, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from alxas.loop.proposers import Reservoir
from alxas.models.protocol import Prediction, Surrogate
from alxas.progress import Progress
from alxas.structures.sites import Site, in_batches

_MOST_KEPT = 4000
_SITES_AT_ONCE = 256


@dataclass(frozen=True)
class Scored:
    site: Site
    sigma: float  # infinite where the model refused the site


@dataclass
class Scores:
    """Uniform samples of the sites over the threshold, and of those under it."""

    uncertain: Reservoir[Scored]
    trusted: Reservoir[Scored]
    sigma_sum: float = 0.0
    predicted: int = 0

    @property
    def mean_sigma(self) -> float | None:
        """Over the sites that the model did not refuse."""
        return self.sigma_sum / self.predicted if self.predicted else None


def score(
    sites: Iterable[Site],
    surrogate: Surrogate,
    predict: Callable[[Sequence[Site]], Prediction],
    threshold: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Scores:
    scores = Scores(Reservoir(_MOST_KEPT, rng), Reservoir(_MOST_KEPT, rng))
    with progress.bar("scoring", len(sites) if isinstance(sites, Sequence) else None) as advance:
        for batch in _batches_of_one_absorber(sites):
            sigmas = np.full(len(batch), np.inf)
            if rows := [row for row, site in enumerate(batch) if surrogate.refusal(site) is None]:
                sigmas[rows] = predict([batch[row] for row in rows]).uncertainty
            is_predicted = np.isfinite(sigmas)
            sigmas[~is_predicted] = np.inf
            scores.sigma_sum += sigmas[is_predicted].sum()
            scores.predicted += int(is_predicted.sum())
            for site, sigma in zip(batch, sigmas.tolist(), strict=True):
                sample = scores.uncertain if sigma > threshold else scores.trusted
                sample.offer(Scored(site, sigma))
            advance(len(batch))
    return scores


def _batches_of_one_absorber(sites: Iterable[Site]) -> Iterator[list[Site]]:
    for _, run in groupby(sites, lambda site: site.absorber):
        yield from in_batches(run, _SITES_AT_ONCE)
