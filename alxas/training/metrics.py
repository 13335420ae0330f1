"""Every measure of error, written once for `evaluate`, `tune` and the reports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase.data import atomic_numbers

from alxas.dataset.labels import Label, spectra_on
from alxas.errors import AlxasError
from alxas.models.calibration import COVERAGE
from alxas.models.protocol import Prediction, Surrogate
from alxas.settings import suggest
from alxas.structures.sites import geometry_key


@dataclass(frozen=True)
class Comparison:
    """Predictions beside the oracle's spectra, each (sites, energies)."""

    prediction: Prediction
    truth: np.ndarray

    @classmethod
    def of(cls, surrogate: Surrogate, labels: Sequence[Label]) -> Comparison:
        prediction = surrogate.predict([label.site for label in labels])
        return cls(prediction, spectra_on(labels, prediction.energy))

    def __getitem__(self, rows: slice | np.ndarray) -> Comparison:
        return Comparison(self.prediction[rows], self.truth[rows])

    @property
    def residual(self) -> np.ndarray:
        return np.asarray(self.prediction.mu - self.truth)

    @property
    def errors(self) -> np.ndarray:
        """Each site's mean absolute error (eq. 6)."""
        return np.asarray(np.abs(self.residual).mean(axis=1))

    def derivative(self) -> Comparison:
        energy = self.prediction.energy
        mu, truth = (np.gradient(values, energy, axis=1) for values in (self.prediction.mu, self.truth))
        return Comparison(replace(self.prediction, mu=mu), truth)

    def molecular(self, labels: Sequence[Label]) -> Comparison | None:
        """The site-averaged spectra (eqs. 14 to 16) of the structures whose absorbing sites are all labelled."""
        if not (whole := whole_structures(labels)):
            return None
        mu, sigma = map(np.array, zip(*(self.prediction[rows].average() for rows in whole), strict=True))
        truth = np.array([self.truth[rows].mean(axis=0) for rows in whole])
        return Comparison(Prediction(self.prediction.energy, mu, sigma), truth)


def whole_structures(labels: Sequence[Label]) -> list[np.ndarray]:
    """For each structure whose absorbing sites are all among the labels, their rows."""
    structures: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        structures.setdefault(geometry_key(label.site.atoms), []).append(row)
    sites = [labels[rows[0]].site for rows in structures.values()]
    pairs = zip(sites, structures.values(), strict=True)
    return [np.array(rows) for site, rows in pairs if len(rows) == site.atoms.symbols.count(site.absorber)]


def _cosine(c: Comparison) -> float:
    norms = np.linalg.norm(c.prediction.mu, axis=1) * np.linalg.norm(c.truth, axis=1)
    return float(((c.prediction.mu * c.truth).sum(axis=1) / np.maximum(norms, 1e-30)).mean())


def _peaks(energy: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """Where each spectrum is highest, between grid points by a parabola through the top three."""
    top = mu.argmax(axis=1).clip(1, len(energy) - 2)
    left, middle, right = (mu[np.arange(len(mu)), top + step] for step in (-1, 0, 1))
    offset = (0.5 * (left - right) / np.minimum(left - 2 * middle + right, -1e-12)).clip(-1, 1)
    return np.asarray(np.interp(top + offset, np.arange(len(energy)), energy))


def _rank_correlation(c: Comparison) -> float:
    from scipy.stats import spearmanr  # which takes half a second to import

    varied = len(c.truth) > 2 and np.ptp(c.prediction.uncertainty) > 0 and np.ptp(c.errors) > 0
    return float(spearmanr(c.prediction.uncertainty, c.errors).statistic) if varied else np.nan


METRICS: dict[str, Callable[[Comparison], float]] = {
    "mae": lambda c: c.errors.mean(),
    "rmse": lambda c: np.sqrt(np.square(c.residual).mean()),
    "cosine": _cosine,
    "derivative_mae": lambda c: METRICS["mae"](c.derivative()),
    "derivative_rmse": lambda c: METRICS["rmse"](c.derivative()),
    "derivative_cosine": lambda c: _cosine(c.derivative()),
    "median_mse": lambda c: np.median(np.square(c.residual).mean(axis=1)),
    "log_error": lambda c: np.log10(np.maximum(c.errors, 1e-12)).mean(),  # eq. 10a
    "log_sigma": lambda c: np.log10(np.maximum(c.prediction.uncertainty, 1e-12)).mean(),
    "peak_error": lambda c: np.abs(
        np.subtract(*(_peaks(c.prediction.energy, mu) for mu in (c.prediction.mu, c.truth)))
    ).mean(),
    "coverage": lambda c: (np.abs(c.residual) <= 2 * c.prediction.sigma).mean(),
    "rank_correlation": _rank_correlation,
}


def scores(comparison: Comparison, names: Iterable[str] = METRICS) -> dict[str, float]:
    return {name: float(METRICS[name](comparison)) for name in names}


def scores_by_species(comparisons: Mapping[str, Comparison], names: Iterable[str] = METRICS) -> dict[str, float]:
    """Each metric weighted by sites, then for each absorber as `<metric>_<Z>`, and their mean as `<metric>_average`."""
    table = {}
    sizes = [len(comparison.truth) for comparison in comparisons.values()]
    for name in names:
        values = {atomic_numbers[absorber]: float(METRICS[name](one)) for absorber, one in comparisons.items()}
        table[name] = float(np.average(list(values.values()), weights=sizes))
        table |= {f"{name}_{number}": value for number, value in values.items()}
        table[f"{name}_average"] = float(np.mean(list(values.values())))
    return table


def base_metric(name: str) -> str:
    """`mae` for `mae`, `mae_6` or `mae_average`."""
    stem, _, last = name.rpartition("_")
    base = stem if last == "average" or last.isdecimal() else name
    if base not in METRICS:
        raise AlxasError(f"{name!r} is no metric. {suggest(name, METRICS)}")
    return base


def as_loss(name: str, values: np.ndarray) -> np.ndarray:
    """The metric turned so that lower is better."""
    base = base_metric(name)
    if base == "coverage":
        return np.abs(values - COVERAGE)
    return -values if base.endswith(("cosine", "correlation")) else values
