"""The fit: from a posterior and a first guess to its peak. A pure function, with no FEFF, files or randomness."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from alxas.fitting.parameters import Estimate
from alxas.fitting.phase import deviations
from alxas.fitting.posterior import Expansion, Posterior

_DAMPINGS = np.array([0, 1, 10, 100, 1e3, 1e4, 1e6])
_SHARES = np.array([0.5, 0.2])  # of the undamped step, for a valley that is too curved for any damping
_TYPICAL_MOVE = 0.1  # Å, by which coordinates are put on the scale of the parameters
_NEGLIGIBLE_GAIN = 0.01  # in the logarithm of the posterior, for each coordinate: a step of 0.14 σ
_MOST_ITERATIONS = 30
_SHIFTS = np.arange(-14, 14.1, 1.0)  # eV
_SCALES = np.arange(-0.06, 0.061, 0.01)
_NUDGE = 1e-3


@dataclass(frozen=True)
class Fit:
    """A peak of the posterior, with the errors' sizes as they were found there."""

    posterior: Posterior
    expansion: Expansion

    @property
    def estimate(self) -> Estimate:
        return self.expansion.estimate

    @cached_property
    def cost(self) -> float:
        return float(self.posterior.cost(self.estimate[None])[0])

    @cached_property
    def curvature(self) -> np.ndarray:
        """(D, D) along the expansion's directions."""
        return self.posterior.derivatives(self.expansion)[1]

    @property
    def log_evidence(self) -> float:
        """The logarithm of the scans' probability under this model, by Laplace's approximation. Whatever freedom the
        fit had to use counts against it."""
        narrowing = np.linalg.slogdet(self.curvature)[1] - np.linalg.slogdet(self.expansion.prior_curvature)[1]
        return float(sum(noise.log_normaliser for noise in self.posterior.noises) - self.cost - narrowing / 2)

    def determined(self, phase: int) -> float:
        """How many of a phase's coordinates the scans decide (MacKay, Neural Comput. 4, 415, 1992)."""
        block = np.ix_(*[self.posterior.rows_of(phase)] * 2)
        left_to_prior = np.linalg.inv(self.curvature)[block] @ self.expansion.prior_curvature[block]
        return float(len(left_to_prior) - left_to_prior.trace())

    def scatter(
        self, quantities: Callable[[Estimate], np.ndarray], before: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a function from a batch to (B, Q): its value (Q,), and its change (D, Q) along each axis of the
        posterior, or of the prior. The norm of a column is a standard deviation."""
        axes = deviations(self.expansion.prior_curvature if before else self.curvature)
        values = quantities(self.posterior.moved(self.estimate, _NUDGE * np.vstack([np.zeros(len(axes)), axes])))
        return values[0], (values[1:] - values[0]) / _NUDGE

    def measured(self, quantities: Callable[[Estimate], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Their values (Q,) and standard deviations (Q,)."""
        values, changes = self.scatter(quantities)
        return values, np.linalg.norm(changes, axis=0)


def fit(posterior: Posterior, guess: Estimate, most_steps: int = _MOST_ITERATIONS) -> Fit:
    """Levenberg–Marquardt. Between its steps the theory is centred anew and the errors' sizes are estimated again,
    so that a fit which starts far off is led by what it can already explain."""
    present = settled(posterior, guess)
    for _ in range(most_steps):
        estimate, gain = _step(present.posterior, present.expansion)
        if gain < _NEGLIGIBLE_GAIN * max(posterior.coordinates, 2):
            break
        present = settled(present.posterior, estimate)
    return present


def settled(posterior: Posterior, estimate: Estimate) -> Fit:
    """The fit at an estimate that is taken to be the peak."""
    estimate = estimate.completed(posterior.priors)
    posterior = posterior.centred_on(estimate)
    expansion = posterior.expansion(estimate)
    widths = _widths(posterior)
    posterior = posterior.reweighted(expansion)
    return Fit(posterior, _rescaled(expansion, _widths(posterior) / widths))


def located(posterior: Posterior, guess: Estimate) -> tuple[Posterior, Estimate]:
    """A first guess within reach of the peak: for each phase the best of a grid of edge energies and, with EXAFS,
    of overall sizes. The posterior comes back centred on the first guess."""
    first = settled(posterior, guess)
    posterior, estimate = first.posterior, first.estimate
    judge = replace(posterior, targets=[target.exafs_alone() for target in posterior.targets])
    for component in (one for target in posterior.targets for one in target.sample.computed):
        shifts, scales = (grid.ravel() for grid in np.meshgrid(_SHIFTS, _SCALES if component.paths else [0.0]))
        trials = posterior.moved(estimate, np.zeros((len(shifts), posterior.directions)))
        trials.parameters[f"{component.name}.e0"] += shifts[:, None]
        amounts = scales[:, None] * component.phase.dilation
        trials.states[component.index][:] = component.phase.moves.displaced(estimate.states[component.index], amounts)
        estimate = trials[int(judge.cost(trials).argmin())]
        if component.paths and component.solved:
            trials = component.with_near_edge_shifted(estimate, _SHIFTS)
            estimate = trials[int(posterior.cost(trials).argmin())]
    return posterior, estimate


def _step(posterior: Posterior, expansion: Expansion) -> tuple[Estimate, float]:
    """The best of several dampings, tried in one batch, and what it gains."""
    gradient, curvature = posterior.derivatives(expansion)
    metric = np.diag(np.where(np.arange(len(gradient)) < posterior.coordinates, _TYPICAL_MOVE**-2, 1))
    steps = -np.linalg.solve(curvature + _DAMPINGS[:, None, None] * metric, gradient[:, None])[..., 0]
    trials = posterior.moved(
        expansion.estimate, np.vstack([np.zeros_like(gradient), steps, np.outer(_SHARES, steps[0])])
    )
    costs = posterior.cost(trials)
    return trials[int(costs.argmin())], float(costs[0] - costs.min())


def _widths(posterior: Posterior) -> np.ndarray:
    return np.concatenate([np.ones(posterior.coordinates), *(prior.width for prior in posterior.priors.values())])


def _rescaled(expansion: Expansion, ratios: np.ndarray) -> Expansion:
    """Some priors widen with the theory's error, and the directions with them."""
    slopes = [one * ratios[:, None] for one in expansion.slopes]
    return Expansion(
        expansion.estimate, expansion.residuals, slopes, expansion.prior_gradient / ratios, expansion.prior_curvature
    )
