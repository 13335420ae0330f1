"""From the members' raw spread to an error bar, fitted on molecules that the model was not trained on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

COVERAGE = 0.95
"""The share of points within 2σ."""
UNMEASURED_CORRELATION = 0.3
"""Between sites of one molecule, where the labels have too few such pairs. Cautious: QM9's is lower."""


@dataclass(frozen=True)
class Calibration:
    """σ² = (pointwise × spread)² + (sitewide × the site's mean spread)² + (relative × μ)²."""

    pointwise: float = 1.0
    sitewide: float = 0.0
    relative: float = 0.0
    correlation: float | None = None

    def sigma(self, mu: np.ndarray, spread: np.ndarray) -> np.ndarray:
        level = self.sitewide * spread.mean(axis=-1, keepdims=True)
        return np.asarray(
            np.sqrt(np.square(self.pointwise * spread) + np.square(level) + np.square(self.relative * mu))
        )

    def scaled(self, factor: float) -> "Calibration":
        return replace(
            self, pointwise=factor * self.pointwise, sitewide=factor * self.sitewide, relative=factor * self.relative
        )


def calibrate(truth: np.ndarray, mu: np.ndarray, spread: np.ndarray, geometries: np.ndarray) -> Calibration:
    """All arrays are (sites, energies); `geometries` numbers the structure that each site belongs to."""
    error, spread = (truth - mu).astype(float), spread.astype(float) + 1e-9
    typical = np.abs(error).mean() + 1e-9
    start = np.log([typical / spread.mean(), 0.3 * typical / spread.mean(), 0.1 * typical / np.abs(mu).mean()])

    def laplace_loss(logs: np.ndarray) -> float:
        sigma = Calibration(*np.exp(logs)).sigma(mu, spread)
        # A few sites must not talk σ out of following the spread, which is what flags new territory.
        return float((np.log(sigma) + np.abs(error) / sigma).mean() + np.square(logs - start).sum() / len(mu))

    shape = Calibration(*np.exp(minimize(laplace_loss, start, method="L-BFGS-B").x).tolist())
    scores = error / shape.sigma(mu, spread)
    factor = np.quantile(np.abs(scores), COVERAGE) / 2 * np.sqrt(1 + 4 / len(mu))
    return replace(shape.scaled(float(factor)), correlation=correlation_within(scores, geometries))


def correlation_within(scores: np.ndarray, geometries: np.ndarray) -> float:
    """The mean correlation within a structure, drawn towards the default by the weight of 30 pairs."""
    unit = scores / (np.linalg.norm(scores, axis=1, keepdims=True) + 1e-12)
    _, groups, sizes = np.unique(geometries, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), unit.shape[1]))
    np.add.at(sums, groups, unit)
    products, pairs = (np.square(sums).sum() - len(unit)) / 2, (sizes * (sizes - 1)).sum() / 2
    return float(np.clip((products + 30 * UNMEASURED_CORRELATION) / (pairs + 30), 0, 1))
