"""The proposer of a refinement: annealed chains on the surrogate, whose geometries the loop then checks."""

from collections.abc import Iterator

import numpy as np

from alxas.fitting import chains
from alxas.fitting.phase import deviations
from alxas.fitting.settings import Sampling
from alxas.models.protocol import Surrogate
from alxas.refine.problem import Problem
from alxas.structures.sites import Site

_MOST_PROPOSED = 64
_BLIND_SPREAD = 0.6  # of the prior's width, for the first labels of a model that starts from nothing
_WIDEST_BLIND = 0.1  # Å


class ChainProposer:
    """For one phase of a problem."""

    def __init__(self, problem: Problem, phase: int, sampling: Sampling) -> None:
        self.problem = problem
        self.index = phase
        self.bench = problem.benches[phase]
        self.sampling = sampling

    def __call__(self, surrogate: Surrogate, rng: np.random.Generator) -> Iterator[Site]:
        if not self.problem.can_predict:
            return (site for state in self._blind(rng) for site in self.bench.sites(state))
        states = self.explore(rng)
        return self._worth_checking(states[:_MOST_PROPOSED])

    def explore(self, rng: np.random.Generator) -> np.ndarray:
        """Moves the problem to the best peak that the chains find, and returns it and where they ended."""
        problem = self.problem
        peak = problem.fit()
        with self.bench.equipment.progress.bar("Monte Carlo", self.sampling.steps) as advance:
            states = chains.explore(peak, self.index, self.sampling, rng, advance)
        found = problem.fit(guess=peak.estimate.with_state(self.index, states[0]))
        problem.last = max(peak, found, key=lambda fit: fit.log_evidence)
        return np.concatenate([problem.states[self.index][None], states])

    def _blind(self, rng: np.random.Generator) -> np.ndarray:
        phase, state = self.bench.phase, self.problem.states[self.index]
        axes = deviations(phase.expansion(state)[1] + np.eye(phase.moves.count) / _WIDEST_BLIND**2)
        return phase.moves.displaced(state, _BLIND_SPREAD * rng.normal(size=(_MOST_PROPOSED // 2, len(axes))) @ axes)

    def _worth_checking(self, states: np.ndarray) -> Iterator[Site]:
        assert self.problem.last
        for target in self.problem.last.posterior.targets:
            component = target.sample.computed[self.index]
            if component.solved is None or (error := target.near_edge_error) is None:
                continue
            # Chains that ran on an expansion about the peak have nothing to add to it.
            for state in states if component.solved.by_state is None else states[:1]:
                for site in component.absorbers.sites(state):
                    if self.bench.is_unsure(site, error):
                        yield site
