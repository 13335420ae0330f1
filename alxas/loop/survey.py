"""One pass over a round's candidates, in bounded memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from alxas.loop.proposers import Reservoir
from alxas.models.protocol import Prediction, Surrogate
from alxas.progress import Progress
from alxas.structures.sites import Site, in_batches

_MOST_KEPT = 4000


@dataclass(frozen=True)
class Scored:
    site: Site
    sigma: float  # infinite where the model refused the site


@dataclass
class Survey:
    uncertain: Reservoir[Scored]
    trusted: Reservoir[Scored]
    sigma_sum: float = 0.0
    predicted: int = 0


def survey(
    sites: Iterable[Site],
    surrogate: Surrogate,
    predict: Callable[[Sequence[Site]], Prediction],
    threshold: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Survey:
    """Uniform samples of the sites over the threshold and of those under it."""
    result = Survey(Reservoir(_MOST_KEPT, rng), Reservoir(_MOST_KEPT, rng))
    with progress.bar("scoring", len(sites) if isinstance(sites, Sequence) else None) as advance:
        for batch in (one for _, run in groupby(sites, lambda site: site.absorber) for one in in_batches(run, 256)):
            sigmas = np.full(len(batch), np.inf)
            if rows := [row for row, site in enumerate(batch) if surrogate.refusal(site) is None]:
                sigmas[rows] = np.nan_to_num(
                    predict([batch[row] for row in rows]).uncertainty, nan=np.inf, posinf=np.inf
                )
            result.sigma_sum += sigmas[np.isfinite(sigmas)].sum()
            result.predicted += int(np.isfinite(sigmas).sum())
            for site, sigma in zip(batch, sigmas.tolist(), strict=True):
                (result.uncertain if sigma > threshold else result.trusted).offer(Scored(site, sigma))
            advance(len(batch))
    return result
