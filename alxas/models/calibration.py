"""From the members' raw spread to an error bar, fitted on molecules that the model was not trained on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

COVERAGE = 0.95
"""The share of points within 2σ."""
UNMEASURED_CORRELATION = 0.3
"""Between sites of one molecule, where the labels have too few such pairs. Cautious."""
_SITES_FOR_FACTOR = 100
_EXPECTED_SITES = 2


@dataclass(frozen=True)
class Calibration:
    """σ² = (pointwise × spread)² + (sitewide × the site's mean spread)² + (relative × μ)², times a factor per site.

    That factor is log-linear in signs of trouble: how sharp the spectrum is, and any hints that the recipe gives.
    """

    pointwise: float = 1.0
    sitewide: float = 0.0
    relative: float = 0.0
    correlation: float | None = None
    site_factor: list[list[float]] | None = None
    """The signs' means, scales and weights."""

    def sigma[Array: (np.ndarray, Tensor)](self, mu: Array, spread: Array, hints: Array | None = None) -> Array:
        """(sites, energies), like μ and the spread: in NumPy, or on the device that they are on."""
        xp = _library_of(mu)
        level = self.sitewide * xp.mean(spread, axis=-1, keepdims=True)
        sigma: Array = xp.sqrt((self.pointwise * spread) ** 2 + level**2 + (self.relative * mu) ** 2)
        if self.site_factor:
            means, scales, weights = xp.asarray(self.site_factor, dtype=mu.dtype, device=mu.device)
            # A stored model uses only the signs that it was calibrated on.
            sigma *= _factor(((_signs(mu, hints)[:, : len(means)] - means) / scales).clip(-3, 3) @ weights)
        return sigma


def calibrate(
    truth: np.ndarray, mu: np.ndarray, spread: np.ndarray, geometries: np.ndarray, hints: np.ndarray | None = None
) -> Calibration:
    """The spectra are (sites, energies); `geometries` names the structure that each site belongs to."""
    error = (truth - mu).astype(float)
    spread = spread.astype(float) + 1e-9
    typical = np.abs(error).mean() + 1e-9
    start = np.log([typical / spread.mean(), 0.3 * typical / spread.mean(), 0.1 * typical / np.abs(mu).mean()])

    def laplace_loss(logs: np.ndarray) -> float:
        sigma = Calibration(*np.exp(logs)).sigma(mu, spread)
        # A few sites must not talk σ out of following the spread, which is what flags new territory.
        return float((np.log(sigma) + np.abs(error) / sigma).mean() + np.square(logs - start).sum() / len(mu))

    shape = np.exp(scipy.optimize.minimize(laplace_loss, start, method="L-BFGS-B").x)
    sigma, site_factor = Calibration(*shape).sigma(mu, spread), None
    if len(mu) >= _SITES_FOR_FACTOR:
        log_ratios = np.log(np.abs(error).mean(axis=1) / sigma.mean(axis=1) + 1e-9)
        site_factor, left_out = _site_factor(_signs(mu, hints), log_ratios)
        sigma *= _factor(left_out)
    scores = error / sigma
    pointwise, sitewide, relative = shape * np.quantile(np.abs(scores), COVERAGE) / 2 * np.sqrt(1 + 4 / len(mu))
    correlation = correlation_within(scores, geometries)
    return Calibration(float(pointwise), float(sitewide), float(relative), correlation, site_factor)


def rescaled(expected: Calibration, truth: np.ndarray, mu: np.ndarray, spread: np.ndarray) -> Calibration:
    """For a few sites, whose errors can tell the size of σ but not its shape. The `expected` counts as two more."""
    scores = np.abs(truth - mu) / expected.sigma(mu, spread)
    measured = np.quantile(scores, COVERAGE) / 2
    scale = float(np.sqrt((_EXPECTED_SITES + len(mu) * measured**2) / (_EXPECTED_SITES + len(mu) - 1)))
    return replace(expected, pointwise=scale * expected.pointwise, sitewide=scale * expected.sitewide)


def _library_of(array: np.ndarray | Tensor) -> Any:
    return torch if isinstance(array, Tensor) else np


def _signs[Array: (np.ndarray, Tensor)](mu: Array, hints: Array | None) -> Array:
    xp = _library_of(mu)
    steps = xp.diff(mu)
    sizes = xp.amax(abs(mu), axis=1), xp.sum(abs(steps), axis=1), xp.sum(abs(xp.diff(steps)), axis=1)
    sharpness = xp.log(xp.stack(sizes, axis=1) + 1e-12)
    signs: Array = sharpness if hints is None else xp.hstack([sharpness, hints])
    return signs


def _factor[Array: (np.ndarray, Tensor)](logs: Array) -> Array:
    factor: Array = _library_of(logs).exp(logs.clip(-0.8, 1.2))[:, None]
    return factor


def _site_factor(signs: np.ndarray, logs: np.ndarray) -> tuple[list[list[float]], np.ndarray]:
    """A ridge regression with the penalty that does best on left-out sites, and its left-out predictions."""
    means = signs.mean(axis=0)
    scales = signs.std(axis=0) + 1e-3
    logs = logs - logs.mean()
    x, fits = ((signs - means) / scales).clip(-3, 3), []
    for penalty in (3, 30, 300, 1e6):
        solver = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T)
        residuals = (logs - x @ solver @ logs) / (1 - (x * solver.T).sum(axis=1))
        fits.append((np.square(residuals).sum(), solver @ logs, logs - residuals))
    _, weights, left_out = min(fits, key=lambda fit: fit[0])
    return [means.tolist(), scales.tolist(), weights.tolist()], left_out


def correlation_within(scores: np.ndarray, geometries: np.ndarray) -> float:
    """The mean correlation within a structure, drawn towards the default by the weight of 30 pairs."""
    unit = scores / (np.linalg.norm(scores, axis=1, keepdims=True) + 1e-12)
    _, groups, sizes = np.unique(geometries, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), unit.shape[1]))
    np.add.at(sums, groups, unit)
    products = (np.square(sums).sum() - len(unit)) / 2
    pairs = (sizes * (sizes - 1)).sum() / 2
    return float(np.clip((products + 30 * UNMEASURED_CORRELATION) / (pairs + 30), 0, 1))
