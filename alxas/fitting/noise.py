"""How a scan and the theory may differ, even where the structure is right.

The difference is Gaussian: the scan's white noise, plus smooth parts whose shapes come from physics and whose sizes
come from the residual. So a poor fit widens the error bars, and closely spaced points are not independent evidence.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.ndimage import median_filter, percentile_filter
from scipy.special import ndtri

_NEIGHBOURS = 3  # on each side, that a point is interpolated from
_WINDOW = 41  # points over which the noise is taken to be even
_GLITCH = 4.0  # standard deviations; Gaussian noise passes this once in 16,000 points
_ITERATIONS = 12


def white_noise(x: np.ndarray, values: np.ndarray, least: float = 1e-5) -> np.ndarray:
    """(P,) the standard deviation at each point, from how far its like lie from the polynomial through their
    neighbours. Smooth structure vanishes in that distance, and a running median ignores glitches."""
    width = 2 * _NEIGHBOURS + 1
    places = sliding_window_view(x, width)
    gaps = places[:, :, None] - places[:, None, :] + np.eye(width)
    weights = 1 / gaps.prod(axis=2)  # of the divided difference
    departures = (weights * sliding_window_view(values, width)).sum(axis=1) / np.linalg.norm(weights, axis=1)
    padded = np.pad(np.abs(departures), _NEIGHBOURS + _WINDOW // 2, mode="symmetric")
    return np.asarray(np.maximum(np.median(sliding_window_view(padded, _WINDOW), axis=1) / ndtri(0.75), least))


def smooth(x: np.ndarray, length: float) -> np.ndarray:
    """(P, P) the correlation of a curve with no detail finer than `length`."""
    return np.asarray(np.exp(-0.5 * np.square((x[:, None] - x) / length)))


def rough(x: np.ndarray, length: float) -> np.ndarray:
    """(P, P) the correlation of a curve that persists over `length`, with detail on every scale (Matérn, 3/2)."""
    apart = np.abs(x[:, None] - x) * np.sqrt(3) / length
    return np.asarray((1 + apart) * np.exp(-apart))


def scaled(correlation: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The covariance of a curve with this correlation (P, P) and standard deviation (P,)."""
    return np.asarray(size[:, None] * correlation * size)


@dataclass(frozen=True)
class Part:
    """One smooth part of the difference."""

    shape: np.ndarray  # (P, P) its covariance at a size of 1
    expected: float = 1.0
    weight: float = np.inf
    """How many independent observations `expected` is worth. With infinity, the size is known."""
    most: float = np.inf
    """Beyond this size the part would let the fit stop trying."""


@dataclass(frozen=True)
class Noise:
    white: np.ndarray  # (P,) standard deviations
    parts: Mapping[str, Part] = field(default_factory=dict)
    sizes: Mapping[str, float] = field(default_factory=dict)
    """Those that have been estimated."""
    glitches: np.ndarray | float = 0.0  # (P,) further variance

    def size(self, name: str) -> float:
        return self.sizes.get(name, self.parts[name].expected)

    @cached_property
    def covariance(self) -> np.ndarray:
        smooth_parts = sum(self.size(name) ** 2 * part.shape for name, part in self.parts.items())
        return np.asarray(np.diag(self.white**2 + self.glitches) + smooth_parts)

    @cached_property
    def whitener(self) -> np.ndarray:
        """(P, P) turns a difference into independent numbers of unit variance."""
        return np.asarray(solve_triangular(np.linalg.cholesky(self.covariance), np.eye(len(self.white)), lower=True))

    @property
    def log_normaliser(self) -> float:
        """The logarithm of the density's factor."""
        return float(np.log(self.whitener.diagonal() / np.sqrt(2 * np.pi)).sum())

    def share(self, residual: np.ndarray, *names: str) -> np.ndarray:
        """(P,) how much of the residual these parts most probably make up."""
        weights = self.whitener.T @ (self.whitener @ residual)
        return np.sum([self.size(name) ** 2 * self.parts[name].shape @ weights for name in names], axis=0)

    def fitted(self, residual: np.ndarray, slack: np.ndarray) -> Noise:
        """With the likeliest sizes, by MacKay's fixed point (Neural Comput. 4, 415, 1992), and without the glitches.

        slack: (K, P) changes of the fitted curve that its parameters can make within one width of their priors.
        What they can take up of a part does not show in the residual, and must not count against the part's size.
        """
        absorbed = slack.T @ slack
        noise = replace(self, glitches=np.maximum(self.glitches, _suspects(residual, self.white)))
        for _ in range(_ITERATIONS):
            inverse = cho_solve(cho_factor(noise.covariance + absorbed), np.eye(len(residual)))
            weights = inverse @ residual
            sizes = {name: _next_size(part, noise.size(name), weights, inverse) for name, part in self.parts.items()}
            change = max(abs(np.log(size / noise.size(name))) for name, size in sizes.items())
            glitches = _glitch_variances(weights, inverse.diagonal(), noise.glitches)
            settled = change < 0.05 and np.array_equal(glitches > 0, np.broadcast_to(noise.glitches, len(weights)) > 0)
            noise = replace(self, sizes=sizes, glitches=glitches)
            if settled:
                break
        return noise


def _next_size(part: Part, size: float, weights: np.ndarray, inverse: np.ndarray) -> float:
    if np.isinf(part.weight):
        return part.expected
    observations = size**2 * float(np.vdot(inverse, part.shape))
    squares = size**4 * float(weights @ part.shape @ weights)
    variance = (max(squares, 0) + part.weight * part.expected**2) / (max(observations, 0) + part.weight)
    return min(float(np.sqrt(variance)), part.most)


def _suspects(residual: np.ndarray, white: np.ndarray) -> np.ndarray:
    """(P,) first variances for points far off a running median. Glitches side by side would vouch for each other."""
    departures = np.abs(residual - median_filter(residual, 2 * _NEIGHBOURS + 1, mode="nearest"))
    usual = np.maximum(percentile_filter(departures, 80, _WINDOW), white)
    return np.where(departures > _GLITCH * usual, departures**2, 0.0)


def _glitch_variances(weights: np.ndarray, precisions: np.ndarray, before: np.ndarray | float) -> np.ndarray:
    """A point that misses what all the others predict for it gets the miss as its error bar.

    One glitch makes its neighbours seem to miss too, so of a run of new suspects only the worst is taken.
    """
    misses = weights / precisions
    scores = np.abs(misses) / np.sqrt(np.maximum(1 / precisions - before, 1e-14))
    news = np.where(np.asarray(before) > 0, 0, scores)
    worst = news >= sliding_window_view(np.pad(news, _NEIGHBOURS), 2 * _NEIGHBOURS + 1).max(axis=1)
    return np.where((scores > _GLITCH) & (worst | (np.asarray(before) > 0)), misses**2, 0.0)
