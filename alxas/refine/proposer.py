"""The proposer of a refinement: annealed chains on the surrogate, whose geometries the loop then checks."""

from collections.abc import Iterator

import numpy as np

from alxas.fitting.settings import Sampling
from alxas.models.protocol import Surrogate
from alxas.refine.problem import Problem
from alxas.structures.sites import Site

_MOST_PROPOSED = 64


class ChainProposer:
    """For one phase of a problem."""

    def __init__(self, problem: Problem, phase: int, sampling: Sampling) -> None:
        self.problem = problem
        self.index = phase
        self.bench = problem.benches[phase]
        self.sampling = sampling

    def __call__(self, surrogate: Surrogate, rng: np.random.Generator) -> Iterator[Site]:
        if not self.problem.can_predict:
            blind = self.bench.phase.draws_near(self.problem.states[self.index], _MOST_PROPOSED // 2, rng)
            return (site for state in blind for site in self.bench.sites(state))
        self.problem.fit()
        ends = self.problem.explore(self.index, self.sampling, rng)
        return self._worth_checking([self.problem.states[self.index], *ends[: _MOST_PROPOSED - 1]])

    def _worth_checking(self, states: list[np.ndarray]) -> Iterator[Site]:
        for target in self.problem.peak.posterior.targets:
            component = target.sample.computed[self.index]
            if component.solved is None or (tolerance := target.model_tolerance) is None:
                continue
            # Chains that ran on an expansion about the peak have nothing to add to it.
            for state in states if component.solved.solves_trials else states[:1]:
                for site in component.absorbers.sites(state):
                    if self.bench.is_unsure(site, tolerance):
                        yield site
