"""Which of the uncertain sites go to the oracle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from alxas.structures.sites import Site

Covariance = Callable[[np.ndarray], np.ndarray]
"""From the indices (n,) of some candidates to the covariance (n, n) of the errors there."""

_MOST_KNOWN = 1000
_MOST_COMPARED_BY_FEATURES, _MOST_COMPARED_BY_MODEL = 2000, 600
_NOISE = 0.02


@dataclass(frozen=True)
class Candidates:
    features: np.ndarray  # (N, F)
    sigma: np.ndarray  # (N,) infinite where the model refused the site
    known: np.ndarray  # (M, F) the features of what is labelled, or on its way
    covariance: Covariance | None = None
    """The model's own, where it has one, given all that is known."""
    sites: Sequence[Site] = ()


class Selector(Protocol):
    def __call__(self, candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
        """The indices of `count` different candidates. There are always at least that many."""


def random(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(candidates.sigma))[:count]


def largest_sigma(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(candidates.sigma))
    return order[np.argsort(-candidates.sigma[order], kind="stable")[:count]]


def diverse(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sites that are unlike what is known, and like many other candidates.

    Those that the model refuses get their share of the batch, rounded up: it can say nothing of them until it has one.
    """
    rows = rng.permutation(len(candidates.sigma))
    refused = np.isinf(candidates.sigma[rows])
    share = math.ceil(count * refused.sum() / len(rows))

    def by_features(rows: np.ndarray) -> np.ndarray:
        return _by_features(candidates.features[rows], candidates.known)

    def chosen(rows: np.ndarray, wanted: int, by_model: Covariance | None) -> np.ndarray:
        if not wanted:
            return rows[:0]
        most = _MOST_COMPARED_BY_MODEL if by_model else _MOST_COMPARED_BY_FEATURES
        compared = rows[: max(most, 2 * wanted)]
        covariance = by_model or by_features
        return compared[_most_telling(covariance(compared), wanted)]

    of_refused = chosen(rows[refused], share, by_model=None)
    of_predicted = chosen(rows[~refused], count - share, candidates.covariance)
    return np.concatenate([of_refused, of_predicted])


def _most_telling(covariance: np.ndarray, count: int) -> list[int]:
    """One at a time, the variable whose value would most lower the sum of the others' standard deviations."""
    waiting, chosen = np.ones(len(covariance), bool), []
    for _ in range(count):
        variance = covariance.diagonal().clip(0) + 1e-6
        weights = waiting / np.sqrt(variance)
        # A site's gain on itself counts half: in full, it sends outliers first, which teach little about the rest.
        gains = np.square(covariance) @ weights / variance - variance * weights / 2
        chosen.append(best := int(np.where(waiting, gains, -np.inf).argmax()))
        waiting[best] = False
        covariance -= np.outer(covariance[best], covariance[best] / variance[best])
    return chosen


def given_first(covariance: np.ndarray, count: int) -> np.ndarray:
    """The covariance of the other variables, once the first `count` are known."""
    factor = cholesky(covariance[:count, :count] + 1e-6 * np.eye(count), lower=True)
    explained = solve_triangular(factor, covariance[:count, count:], lower=True)
    return np.asarray(covariance[count:, count:] - explained.T @ explained)


def _by_features(pool: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The posterior of a Gaussian process. Its kernel is rough, since a smooth one is drawn to the pool's rim."""
    pool = pool.astype(float)
    known = known.reshape(-1, pool.shape[1]) - pool.mean(axis=0)
    pool = pool - pool.mean(axis=0)
    length = np.sqrt(2 * pool.var(axis=0).sum()) + 1e-9
    known = known[np.argsort(-_kernel(known, pool[:300], length).max(axis=1))[:_MOST_KNOWN]]
    both = np.vstack([known, pool])
    return given_first(_kernel(both, both, length) + _NOISE * np.eye(len(both)), len(known))


def _kernel(these: np.ndarray, those: np.ndarray, length: float) -> np.ndarray:
    squared = np.square(these).sum(axis=1)[:, None] + np.square(those).sum(axis=1) - 2 * these @ those.T
    return np.asarray(np.exp(-np.sqrt(np.maximum(squared, 0)) / length))


SELECTORS: dict[str, Selector] = {"diverse": diverse, "random": random, "largest_sigma": largest_sigma}
