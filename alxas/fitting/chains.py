"""Reverse Monte Carlo on one phase of a fit: hot chains to explore, and cold ones to sample the posterior."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from alxas.fitting import monte_carlo
from alxas.fitting.monte_carlo import Chains, Collective, Cost
from alxas.fitting.moves import Move
from alxas.fitting.optimiser import Fit
from alxas.fitting.phase import deviations
from alxas.fitting.settings import Sampling

Advance = Callable[[float], None]

_MOST_CHAINS_KEPT = 128
_SNAPSHOTS = 20
_FARTHEST = 5.0  # widths of its prior that a parameter may follow
_FIRST_STEP = 0.02  # Å


def marginal_cost(fit: Fit, phase: int) -> Cost:
    """Minus the log posterior of that phase's states. All else follows each state to its best value, to first order.

    With EXAFS the cost is then taken anew at those values. First order alone would let σ² fall through zero, to make
    up for a shell that splits.
    """
    posterior = fit.posterior
    others = np.delete(np.arange(posterior.directions), posterior.rows_of(phase))
    slopes = posterior.whitened(fit.expansion.slopes)[others]
    axes = deviations(fit.curvature[np.ix_(others, others)])
    has_exafs = any(target.has_exafs for target in posterior.targets)

    def cost(states: np.ndarray) -> np.ndarray:
        steps = np.zeros((len(states), posterior.directions))
        residuals = posterior.whitened(
            posterior.residuals(posterior.moved(fit.estimate, steps).with_state(phase, states))
        )
        along_axes = (residuals @ slopes.T - fit.expansion.prior_gradient[others]) @ axes.T
        if has_exafs:
            steps[:, others] = np.nan_to_num(along_axes @ axes).clip(-_FARTHEST, _FARTHEST)
            return posterior.cost(posterior.moved(fit.estimate, steps).with_state(phase, states))
        misfit = np.square(residuals).sum(axis=1) - np.square(along_axes).sum(axis=1)
        return np.asarray(np.nan_to_num(misfit / 2 + posterior.phases[phase].cost(states), nan=np.inf, posinf=np.inf))

    return cost


def explore(fit: Fit, phase: int, sampling: Sampling, rng: np.random.Generator, advance: Advance) -> np.ndarray:
    """(chains, N + 3, 3) where chains end that were annealed from the peak, the most probable first."""
    cost = marginal_cost(fit, phase)
    chains, moves = _start(fit, phase, cost, sampling.chains, rng)
    for number, temperature in enumerate(np.geomspace(sampling.hottest, 1, sampling.steps)):
        chains = monte_carlo.step(chains, cost, moves, _kind(number, moves), temperature, rng, adapt=True)
        advance(1)
    return np.asarray(chains.states[chains.costs.argsort()])


def sample(fit: Fit, phase: int, sampling: Sampling, rng: np.random.Generator, advance: Advance) -> np.ndarray:
    """(S, N + 3, 3) states drawn from the posterior."""
    cost, steps = marginal_cost(fit, phase), sampling.final_steps
    chains, moves = _start(fit, phase, cost, sampling.chains, rng)
    samples = []
    for number in range(steps):
        warming = number < steps // 3
        chains = monte_carlo.step(chains, cost, moves, _kind(number, moves), 1.0, rng, adapt=warming)
        if not warming and (steps - 1 - number) % max(1, steps // _SNAPSHOTS) == 0:
            samples.append(chains.states[:_MOST_CHAINS_KEPT])
        advance(1)
    return np.concatenate(samples)


def _start(fit: Fit, phase: int, cost: Cost, count: int, rng: np.random.Generator) -> tuple[Chains, list[Move]]:
    """Chains at the peak; and the phase's moves, after one along the posterior's own axes where there can be one."""
    own = fit.posterior.phases[phase].moves
    moves = own.kinds
    step_sizes = [_FIRST_STEP] * len(moves)
    if straight := len(own.shift):
        rows = fit.posterior.rows_of(phase)
        marginal = np.linalg.inv(np.linalg.inv(fit.curvature)[np.ix_(rows, rows)])
        directions = np.tensordot(deviations(marginal[:straight, :straight]), own.shift.directions, 1)
        moves = [Collective(directions, rng), *moves]
        step_sizes = [1 / np.sqrt(straight), *step_sizes]
    one = monte_carlo.init(fit.estimate.states[phase][None], cost, step_sizes)
    return replace(one, states=one.states.repeat(count, axis=0), costs=one.costs.repeat(count)), moves


def _kind(number: int, moves: Sequence[Move]) -> int:
    """The first kind, which is the collective move where there is one, takes every other step."""
    return 0 if number % 2 or len(moves) == 1 else 1 + number // 2 % (len(moves) - 1)
