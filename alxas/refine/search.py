"""The proposer of a refinement: annealed chains on the surrogate, whose geometries the loop then checks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from alxas.fitting import monte_carlo
from alxas.fitting.moves import Move
from alxas.fitting.posterior import Peak, Posterior, deviations
from alxas.fitting.settings import Sampling
from alxas.loop.run_folder import RunFolder
from alxas.models.by_absorber import ByAbsorber
from alxas.models.model import DifferentiableModel
from alxas.models.protocol import Surrogate
from alxas.progress import Progress
from alxas.refine.edges import Edge
from alxas.structures.sites import Site

_MOST_CHAINS_KEPT = 128
_SAVED = "search.json"
_POOR_THEORY = 0.01
_FIRST_STEP = 0.02  # Å
_BLIND_SPREAD = 0.6  # of the prior's width, for the first labels of a model that starts from nothing


class Search:
    def __init__(
        self,
        prior: Posterior,
        edges: Sequence[Edge],
        models: ByAbsorber[DifferentiableModel[Any]],
        sampling: Sampling,
        folder: RunFolder,
        progress: Progress,
    ) -> None:
        self.prior, self.edges, self.models = prior, edges, models
        self.sampling = sampling
        self.folder = folder
        self.progress = progress
        self.posterior = replace(prior, misfit=self._misfit)
        self.best = prior.restraints.geometry.start
        self.states = np.repeat(self.best[None], sampling.chains, axis=0)
        self._step_sizes: Sequence[float] | None = None
        if saved := folder.read(_SAVED):
            self.best = np.array(saved["best"])
            self.states = np.array(saved["states"])
            for edge, estimates in zip(edges, saved["fits"], strict=True):
                edge.fit = edge.fit.with_estimates(estimates)

    @property
    def can_predict(self) -> bool:
        return not any(self.models.refusal(site) for edge in self.edges for site in edge.sites(self.best))

    def __call__(self, surrogate: Surrogate, rng: np.random.Generator) -> Iterator[Site]:
        if self.can_predict:
            states = self._search(rng)
        else:
            axes = deviations(self.prior.polish(self.best, 0).curvature + np.eye(self.prior.moves.count) / 0.1**2)
            amounts = rng.normal(size=(max(32, self.sampling.chains), len(axes))) @ axes * _BLIND_SPREAD
            states = self.prior.moves.displaced(self.best, amounts)
        return (site for edge in self.edges for site in self._worth_checking(edge, states[:64]))

    def _worth_checking(self, edge: Edge, states: np.ndarray) -> Iterator[Site]:
        """FEFF runs cannot improve a fit where the surrogate is already far closer to FEFF than FEFF is to the data."""
        for site in (site for state in states for site in edge.sites(state)):
            if self.models.refusal(site) or self.models.predict([site]).uncertainty[0] > edge.fit.theory_error / 3:
                yield site

    def finish(self, rng: np.random.Generator) -> tuple[Peak, np.ndarray]:
        """The most probable geometry, and samples of the posterior."""
        steps = self.sampling.final_steps
        peak = self._settled(self.best)
        chains, moves = self._start(peak, rng)
        samples = []
        with self.progress.bar("sampling", steps) as advance:
            for number in range(steps):
                warming = number < steps // 3
                chains = monte_carlo.step(chains, self.posterior, moves, _kind(number, moves), 1.0, rng, warming)
                if not warming and (steps - 1 - number) % max(1, steps // 20) == 0:
                    samples.append(chains.states[:_MOST_CHAINS_KEPT])
                advance(1)
        found = self.posterior.polish(chains.states[chains.costs.argmin()], 6)
        return min(peak, found, key=lambda one: one.cost), np.concatenate(samples)

    def _search(self, rng: np.random.Generator) -> np.ndarray:
        peak = self._settled(self.best)
        chains, moves = self._start(peak, rng)
        with self.progress.bar("Monte Carlo", self.sampling.steps) as advance:
            for number, temperature in enumerate(np.geomspace(self.sampling.hottest, 1, self.sampling.steps)):
                chains = monte_carlo.step(chains, self.posterior, moves, _kind(number, moves), temperature, rng, True)
                advance(1)
        found = [self.posterior.polish(chains.states[row], 4) for row in chains.costs.argsort()[:2]]
        self.best = min([peak, *found], key=lambda one: one.cost).state
        self.states = chains.states
        for edge in self.edges:
            spectrum = edge.predicted(self.models.models[edge.absorber], self.best[None])[0]
            self.progress.note(
                f"On the model, the best R-factor at the {edge.absorber} edge is {edge.fit.r_factor(spectrum):.2g}."
            )
        self._step_sizes = chains.step_sizes.tolist()
        fits = [edge.fit.estimates for edge in self.edges]
        self.folder.write(_SAVED, {"best": self.best.tolist(), "states": self.states.tolist(), "fits": fits})
        return np.concatenate([self.best[None], self.states])

    def _settled(self, state: np.ndarray) -> Peak:
        """The peak near a state. The edge's own shift is freed last, lest it take the blame for a wrong geometry."""
        peak = self._descended(state)
        loose = [edge for edge in self.edges if not edge.fit.free_onset and edge.fit.theory_error > _POOR_THEORY]
        for edge in loose:
            edge.fit = replace(edge.fit, free_onset=True)
        return self._descended(peak.state) if loose else peak

    def _descended(self, state: np.ndarray) -> Peak:
        """Descends, re-estimating the instrument and the size of the theory's error as the fit improves."""
        for attempt in range(6):
            before = [edge.fit.theory_error for edge in self.edges]
            for edge in self.edges:
                model = self.models.models[edge.absorber]
                prediction = model.predict(edge.sites(state))
                edge.fit = edge.fit.tuned(edge.predicted(model, state[None])[0], 0.5 * prediction.average()[1].mean())
            peak = self.posterior.polish(state, 3)
            state = peak.state
            improving = any(edge.fit.theory_error < 0.8 * old for edge, old in zip(self.edges, before, strict=True))
            if attempt and not improving:
                break
        return peak

    def _start(self, peak: Peak, rng: np.random.Generator) -> tuple[monte_carlo.Chains, list[Move]]:
        """The chains go on from where they were; those that are now improbable, from the peak."""
        moves: list[Move] = self.prior.moves.kinds
        step_sizes = [_FIRST_STEP] * len(moves)
        if count := len(shift := self.prior.moves.shift):
            directions = np.tensordot(deviations(peak.curvature[:count, :count]), shift.directions, 1)
            moves = [monte_carlo.Collective(directions, rng), *moves]
            step_sizes = [1 / np.sqrt(count), *step_sizes]
        chains = monte_carlo.init(self.states, self.posterior, self._step_sizes or step_sizes)
        lost = chains.costs > peak.cost + self.prior.moves.count + 10
        states = np.where(lost[:, None, None], peak.state, chains.states)
        return replace(chains, states=states, costs=np.where(lost, peak.cost, chains.costs)), moves

    def _misfit(self, states: np.ndarray) -> np.ndarray:
        return np.hstack(
            [edge.fit.residuals(edge.predicted(self.models.models[edge.absorber], states)) for edge in self.edges]
        )


def _kind(number: int, moves: Sequence[Any]) -> int:
    """The first kind, which is the collective move where there is one, takes every other step."""
    return 0 if number % 2 or len(moves) == 1 else 1 + number // 2 % (len(moves) - 1)
