"""Which of the uncertain sites go to the oracle."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import cholesky, solve_triangular

_MOST_COMPARED, _MOST_KNOWN = 2000, 1000
_NOISE = 0.02


@dataclass(frozen=True)
class Candidates:
    features: np.ndarray  # (N, F)
    sigma: np.ndarray  # (N,) infinite where the model refused the site
    known: np.ndarray  # (M, F) the features of what is labelled, or on its way


class Selector(Protocol):
    def __call__(self, candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
        """The indices of `count` different candidates. There are always at least that many."""


def random(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(candidates.sigma))[:count]


def largest_sigma(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(candidates.sigma))
    return order[np.argsort(-candidates.sigma[order], kind="stable")[:count]]


def diverse(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    """One at a time, the site that removes most of the pool's variance, in a Gaussian process on the features.

    That favours sites which are unlike what is known and like many other candidates.
    """
    rows = rng.permutation(len(candidates.sigma))[: max(_MOST_COMPARED, count)]
    pool = candidates.features[rows].astype(float)
    known = candidates.known.reshape(-1, pool.shape[1]) - pool.mean(axis=0)
    pool -= pool.mean(axis=0)
    length = np.sqrt(2 * pool.var(axis=0).sum()) + 1e-9
    covariance = _kernel(pool, pool, length)
    if len(known):
        known = known[np.argsort(-_kernel(known, pool[:300], length).max(axis=1))[:_MOST_KNOWN]]
        factor = cholesky(_kernel(known, known, length) + _NOISE * np.eye(len(known)), lower=True)
        explained = solve_triangular(factor, _kernel(known, pool, length), lower=True)
        covariance -= explained.T @ explained
    chosen: list[int] = []
    for _ in range(count):
        variance = covariance.diagonal() + _NOISE
        removed = np.einsum("ij,ij->i", covariance, covariance) / variance
        removed[chosen] = -1
        chosen.append(best := int(removed.argmax()))
        covariance -= np.outer(covariance[best], covariance[best] / variance[best])
    return rows[chosen]


def _kernel(these: np.ndarray, those: np.ndarray, length: float) -> np.ndarray:
    squared = np.square(these).sum(axis=1)[:, None] + np.square(those).sum(axis=1) - 2 * these @ those.T
    r = np.sqrt(np.maximum(squared, 0)) / length
    return np.asarray((1 + r) * np.exp(-r))


SELECTORS: dict[str, Selector] = {"diverse": diverse, "random": random, "largest_sigma": largest_sigma}
