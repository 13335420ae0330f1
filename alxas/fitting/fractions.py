"""A mixture's fractions as they are reported: none negative, and with error bars that allow for a phase's absence."""

from dataclasses import replace

import numpy as np

from alxas.fitting.curves import curves_of
from alxas.fitting.optimiser import Fit, fit
from alxas.fitting.verdict import exafs_objection

_BEYOND_DOUBT = 5.0  # σ by the curvature


def fractions_of(peak: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Their values (C,) and standard deviations (C,)."""
    sample = peak.posterior.targets[0].sample
    fractions, changes = peak.scatter(sample.fractions)
    sigmas = np.linalg.norm(changes, axis=0)
    for place in sample.computed_places:
        if sigmas[place] < fractions[place] < _BEYOND_DOUBT * sigmas[place]:
            sigmas[place] = max(sigmas[place], fractions[place] / _significance(peak, place, sigmas[place]))
    if len(sigmas) == 2:  # which add up to 1
        sigmas[:] = sigmas.max()
    return without_negatives(fractions, changes), sigmas


def is_beyond_doubt(peak: Fit, phase: int) -> bool:
    """Whether the sample holds enough of this phase for its details to be worth any work."""
    sample = peak.posterior.targets[0].sample
    fractions, sigmas = peak.measured(sample.fractions)
    place = sample.computed_places[phase]
    return bool(fractions[place] > _BEYOND_DOUBT * sigmas[place])


def _significance(peak: Fit, place: int, sigma: float) -> float:
    """How many σ a Gaussian would lie from zero, if it made the component's absence as likely as it is; at least 1.

    A phase that is not there can bend its bonds to take up some of the theory's error, and the curvature at that peak
    knows nothing of it. The ratio of the evidences without and with the phase is that of its fraction's posterior and
    prior at zero (Dickey, Ann. Math. Statist. 42, 204, 1971).
    """
    (target,) = peak.posterior.targets
    lacking = replace(target, sample=replace(target.sample, absent=place))
    without = fit(replace(peak.posterior, targets=[lacking]), peak.estimate)
    if (exafs := curves_of(without, 0)[1]) and exafs_objection(exafs):
        return np.inf  # the scan does not fit without it
    prior_width = np.linalg.norm(peak.scatter(target.sample.fractions, before=True)[1][:, place])
    half_square = peak.log_evidence - without.log_evidence + np.log(prior_width / sigma)
    return float(np.sqrt(max(2 * half_square, 1)))


def without_negatives(fractions: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """(C,) the likeliest fractions with none below zero. changes: (D, C) along each axis of the posterior."""
    covariance = changes.T @ changes
    held = np.zeros(len(fractions), bool)
    allowed = fractions
    while (free := np.where(held, 0, allowed)).min() < 0:
        held[free.argmin()] = True
        allowed = fractions - covariance[:, held] @ np.linalg.solve(covariance[np.ix_(held, held)], fractions[held])
    return np.where(held, 0.0, allowed)
