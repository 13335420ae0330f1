"""Metropolis Monte Carlo, with many chains in one batch and step sizes that adapt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from alxas.fitting.moves import Move

Cost = Callable[[np.ndarray], np.ndarray]
"""States (chains, ...) to minus the log of their probability (chains,)."""

ACCEPTANCE = 0.3
_LONGEST_STEP = 3.0


@dataclass(frozen=True)
class Chains:
    states: np.ndarray  # (C, N + 3, 3)
    costs: np.ndarray  # (C,)
    step_sizes: np.ndarray  # (kinds,) at temperature 1


@dataclass(frozen=True)
class Collective:
    """All coordinates at once, in the proportions in which the posterior lets them vary."""

    directions: np.ndarray  # (K, N + 3, 3), each one standard deviation long
    rng: np.random.Generator

    def __len__(self) -> int:
        return 1

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        mixture = self.rng.normal(size=(len(states), len(self.directions))) * amounts[:, None]
        return states + np.tensordot(mixture, self.directions, 1), 0.0


def init(states: np.ndarray, cost: Cost, step_sizes: Sequence[float]) -> Chains:
    return Chains(states, cost(states), np.array(step_sizes, float))


def step(
    chains: Chains,
    cost: Cost,
    moves: Sequence[Move],
    kind: int,
    temperature: float,
    rng: np.random.Generator,
    adapt: bool,
) -> Chains:
    """Every chain tries a random member of `moves[kind]`. Adapting breaks detailed balance: use it only to warm up."""
    count, move = len(chains.states), moves[kind]
    amounts = rng.normal(size=count) * min(chains.step_sizes[kind] * np.sqrt(temperature), _LONGEST_STEP)
    proposed, log_jacobian = move.apply(chains.states, rng.integers(len(move), size=count), amounts)
    costs = cost(proposed)
    accepted = np.log(rng.random(count)) < (chains.costs - costs) / temperature + log_jacobian
    step_sizes = chains.step_sizes.copy()
    if adapt:
        step_sizes[kind] = min(step_sizes[kind] * np.exp(accepted.mean() - ACCEPTANCE), _LONGEST_STEP)
    states = np.where(accepted[:, None, None], proposed, chains.states)
    return Chains(states, np.where(accepted, costs, chains.costs), step_sizes)
