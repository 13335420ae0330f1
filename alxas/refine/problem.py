"""Scans and benches, joined into the posterior that is fitted, and kept up to date as FEFF and the models learn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

import numpy as np

from alxas.errors import AlxasError
from alxas.fitting import chains
from alxas.fitting.components import Component, Computed
from alxas.fitting.curves import curves_of
from alxas.fitting.fractions import is_beyond_doubt
from alxas.fitting.optimiser import Fit, fit, located
from alxas.fitting.parameters import Estimate, Priors
from alxas.fitting.posterior import Posterior, Target
from alxas.fitting.ranges import Range
from alxas.fitting.sample import Sample
from alxas.fitting.scan import Scan
from alxas.fitting.settings import Sampling
from alxas.fitting.standard import Standard
from alxas.fitting.verdict import MOST_MISSED_EXAFS, exafs_objection, prior_objections
from alxas.fitting.vibrations import Vibrations
from alxas.loop.run_folder import MODEL
from alxas.oracle.labeller import USUAL_TIME
from alxas.refine.bench import Bench
from alxas.refine.measurement import Observation
from alxas.structures.sites import sites_of

MOST_CHECKS = 2
_CHOICES_SEEN = 6  # of each kind of state
_MOST_CHOICES_TRIED = 3
_TRIAL_STEPS = 10  # the right choices come to rest in about six, and wrong ones creep on
_BEFORE_THEORY_ENDS = 14.0  # eV, which leaves room for E0 and the broadening
_STANDARDS_REACH = 100.0  # eV
_MISSED_OF_ITS_OWN = 0.03  # of the fine structure; of a measured scan it misses a tenth or more
_HOPELESS = 3 * MOST_MISSED_EXAFS
_DECISIVE = 5.0  # in the logarithm of the evidence: odds of 150 to 1
_STRONG = 2.3  # 10 to 1


class Problem:
    """`members` are the sample's components in the user's order: a bench for a structure, a scan for a standard."""

    def __init__(self, members: Sequence[Bench | Scan], observations: Sequence[Observation]) -> None:
        self.members = members
        self.observations = list(observations)
        self.benches = [member for member in members if isinstance(member, Bench)]
        self.known: Priors = {}
        self.reach: float | None = None
        """How many eV of the near edge are fitted where there is no EXAFS. By default as many as FEFF computes."""
        self.finite: frozenset[int] = frozenset()
        """The phases that are small particles."""
        self.last: Fit | None = None
        self._is_located = False

    @property
    def peak(self) -> Fit:
        assert self.last
        return self.last

    @property
    def held_at(self) -> tuple[np.ndarray, ...]:
        """For each phase, the state at which the last fit's near-edge theory was made; its peak, if there is none."""
        computed = (component for target in self.peak.posterior.targets for component in target.sample.computed)
        made_at = {component.index: component.theory.state for component in computed if component.theory}
        return tuple(made_at.get(index, state) for index, state in enumerate(self.states))

    @property
    def choices(self) -> dict[int, np.ndarray]:
        """For each phase, the state whose discrete choices are kept wherever a near edge is fitted alone."""
        targets = [target for target in self.last.posterior.targets if not target.has_exafs] if self.last else []
        computed = (component for target in targets for component in target.sample.computed)
        return {component.index: component.theory.choices_at for component in computed if component.theory}

    @property
    def _near_edges_alone(self) -> list[str]:
        """The absorbers of the scans that are fitted without paths."""
        return [observation.absorber for observation in self.observations if not observation.exafs]

    @property
    def states(self) -> tuple[np.ndarray, ...]:
        if self.last:
            return self.last.estimate.states
        return tuple(one.phase.geometry.start if one.computed is None else one.computed for one in self.benches)

    @property
    def has_begun(self) -> bool:
        """Whether FEFF has computed every phase in full."""
        return all(bench.labels for bench in self.benches)

    @property
    def from_feff(self) -> float:
        """The largest share by which a bond now differs from the last geometry that FEFF computed."""
        pairs = [(bench.phase, bench.computed, state) for bench, state in zip(self.benches, self.states, strict=True)]
        return max(phase.separation(computed, state) for phase, computed, state in pairs if computed is not None)

    @property
    def uses_models(self) -> bool:
        return any(one.fits_near_edge for one in self.observations)

    @property
    def can_predict(self) -> bool:
        benches = zip(self.benches, self.states, strict=True)
        return not self.uses_models or all(bench.can_predict(*bench.sites(state)) for bench, state in benches)

    @property
    def theory_reach(self) -> float:
        """How many eV above the edge the near-edge theory of every phase can be fitted."""
        ends = [grid[-1] - _BEFORE_THEORY_ENDS for bench in self.benches for _, grid in bench.grids.values()]
        return float(min(ends, default=_STANDARDS_REACH))

    def survey(self) -> Fit | None:
        """A fit of the EXAFS alone, with no FEFF. It brings the structures near enough that one run of FEFF
        each will mostly do. None where there is no EXAFS."""
        if not self.benches or not any(one.exafs for one in self.observations):
            return None
        for bench in self.benches:
            if not bench.exafs_inputs:
                bench.survey()
        with_exafs = [one.paths_alone() for one in self.observations if one.exafs]
        if all(one.absorber in bench.exafs_inputs for one in with_exafs for bench in self.benches):
            quick = Problem(self.members, with_exafs)
            quick.fit()
            if quick.is_hopeless():
                quick.try_small_particles()
            self.last, self.finite = quick.last, quick.finite
        return self.last

    def begin(self) -> None:
        """Has FEFF compute each phase in full, where the survey left it."""
        compute_together([self])
        for bench, state in zip(self.benches, self.states, strict=True):
            if not bench.labels:
                bench.begin(state)
            if any(one.exafs for one in self.observations) and not bench.exafs_inputs:
                bench.survey()
        self._drop_exafs_without_theory()

    def fit(self, guess: Estimate | None = None) -> Fit:
        """The peak, on what FEFF and the models know now."""
        posterior = self.posterior(self.states)
        guess = guess or (self.last.estimate if self.last else Estimate(self.states, {}))
        if not self._is_located:
            posterior, guess = located(posterior, guess)
            self._is_located = True
        self.last = fit(posterior, guess)
        pairs = zip(self.benches, self.states, strict=True)
        if not all(bench.holds(absorber, state) for bench, state in pairs for absorber in self._near_edges_alone):
            self.last = fit(self.posterior(self.states), self.last.estimate)
        return self.last

    def explore(self, phase: int, sampling: Sampling, rng: np.random.Generator) -> np.ndarray:
        """Moves on to the best peak that chains find from the present one, and returns where they ended."""
        peak = self.peak
        with self.benches[phase].equipment.progress.bar("Monte Carlo", sampling.steps) as advance:
            ends = chains.explore(peak, phase, sampling, rng, advance)
        found = fit(peak.posterior, peak.estimate.with_state(phase, ends[0]))
        self.last = max(peak, found, key=lambda one: one.log_evidence)
        self.try_other_choices(phase, rng, ends)
        return ends

    def try_other_choices(self, phase: int, rng: np.random.Generator, ends: Iterable[np.ndarray] = ()) -> None:
        """Fits again with the discrete choices that FEFF makes at the peak, the chains' ends and around the start.

        FEFF's near edge jumps, by up to a fifth of the edge step, where another atom becomes the nearest of its
        element. A fit that followed such jumps would strain the structure to make up for them. So the choices are
        unknowns of their own, and change only where the scan gains by it.
        """
        if not self._near_edges_alone:
            return
        own = self.benches[phase].phase
        others = [*islice(ends, _CHOICES_SEEN), *own.draws_near(own.geometry.start, _CHOICES_SEEN, rng)]
        before = self.peak
        self._try_choices_at(phase, [self.states[phase], *others])
        if self.peak is not before:
            self._try_choices_at(phase, [self.states[phase]])

    def _try_choices_at(self, phase: int, states: Sequence[np.ndarray]) -> None:
        for state in self._with_other_spectra(phase, states):
            posterior = self.posterior(self.held_at, self.choices | {phase: state})
            trial = fit(*located(posterior, self.peak.estimate), _TRIAL_STEPS)
            if trial.log_evidence > self.peak.log_evidence:
                self.last = fit(trial.posterior, trial.estimate)

    def _with_other_spectra(self, phase: int, states: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Those whose choices change the peak's spectra by more than the theory's error, the most unlike first."""
        bench, peak = self.benches[phase], self.states[phase]
        targets = [target for target in self.peak.posterior.targets if not target.has_exafs]
        components = [target.sample.computed[phase] for target in targets]
        if not all(component.theory and component.theory.is_quick for component in components):
            states = states[:1]

        def spectra(choices_at: np.ndarray) -> np.ndarray:
            """(targets, G) in units of each one's error."""
            theories = [bench.theory(one.scan.absorber, self.held_at[phase], choices_at) for one in components]
            at_rest = [theory.at_rest(one.absorbers, peak) for theory, one in zip(theories, components, strict=True)]
            return np.array(at_rest) / [[target.near_edge_error] for target in targets]

        others = np.array([spectra(state) for state in states])
        tried, gaps = spectra(self.choices[phase]), np.inf
        for _ in range(_MOST_CHOICES_TRIED):
            gaps = np.minimum(gaps, (others - tried).std(axis=2).max(axis=1))
            if gaps.max() < 1:
                return
            tried = others[gaps.argmax()]
            yield states[gaps.argmax()]

    def resume(self) -> None:
        """Takes up the labels and models of an earlier run."""
        self.begin()
        for bench in self.benches:
            bench.surrogate.resume(bench.equipment.folder.path / MODEL)

    def forget(self) -> None:
        """The next fit searches afresh, from the geometries that FEFF computed, and as bulk."""
        self.last, self._is_located, self.finite = None, False, frozenset()

    def checked(self, only_if_unsure: bool = False) -> Fit:
        """Has FEFF compute each phase where the fit put it, and fits again, until the two agree.

        With `only_if_unsure`, a phase that has moved is left alone while the model's σ says that it follows. So is
        any phase of a mixture, whose distances are known less well than such a run would mend them.
        """
        only_if_unsure |= len(self.members) > 1
        for _ in range(MOST_CHECKS):
            due = [index for index in range(len(self.benches)) if self._is_due(index, only_if_unsure)]
            if not due or self.is_hopeless():
                break
            for index in due:
                self.benches[index].equipment.progress.note("Checking the result with FEFF.")
                self.benches[index].check(self.states[index])
            self.last = fit(self.posterior(self.states), self.peak.estimate)
        return self.peak

    def _is_due(self, index: int, only_if_unsure: bool) -> bool:
        bench, state, target = self.benches[index], self.states[index], self.peak.posterior.targets[0]
        if bench.is_checked(state) or not is_beyond_doubt(self.peak, index):
            return False
        if not only_if_unsure or bench.has_left(state):
            return True
        tolerance = target.model_tolerance
        return tolerance is not None and any(bench.is_unsure(site, tolerance) for site in bench.sites(state))

    def try_without_paths(self) -> None:
        """A short spectrum that FEFF itself computed has full multiple scattering's own errors, and the paths would
        take them for structure. It shows by fitting far better than any measured scan."""
        if (
            not self.benches
            or any(one.is_long for one in self.observations)
            or not any(one.exafs for one in self.observations)
        ):
            return
        alone = Problem(self.members, [replace(one, by_paths=False) for one in self.observations])
        if not alone.can_predict:
            return
        fitted = alone.fit()
        near_edges = [curves_of(fitted, number)[0] for number in range(len(self.observations))]
        if all(curves and curves.missed < _MISSED_OF_ITS_OWN for curves in near_edges):
            self.observations, self.last, self._is_located = alone.observations, fitted, True

    def try_small_particles(self) -> Fit:
        """Lets each crystal lack neighbours as small spheres do, if the scan is much likelier so."""
        for index, bench in enumerate(self.benches):
            is_crystal = bench.phase.geometry.atoms.pbc.all()
            if is_crystal and self.observations[0].is_long and is_beyond_doubt(self.peak, index):
                fits = {self.finite: self.peak}
                self.finite ^= {index}
                fits[self.finite] = self.fit()
                bulk, particles = self.finite - {index}, self.finite | {index}
                self.finite = particles if _are_particles(fits[particles], fits[bulk]) else bulk
                self.last = fits[self.finite]
        return self.peak

    def observe(self, observation: Observation) -> None:
        """Goes on to another scan of the same sample."""
        self.observations = [observation]
        if self.has_begun:
            self._drop_exafs_without_theory()

    def posterior(self, states: Sequence[np.ndarray], choices: Mapping[int, np.ndarray] | None = None) -> Posterior:
        """For a fit near these states. `choices` are by default those of the last fit."""
        choices = self.choices if choices is None else choices
        before = {target.sample.name: target for target in self.last.posterior.targets} if self.last else {}
        targets = []
        for number, observation in enumerate(self.observations):
            name = f"scan{number}"
            old = before.get(name)
            sample = Sample(
                name, self._components(name, observation, states, {} if observation.exafs else choices, old)
            )
            targets.append(Target(sample, self._ranges(name, observation)).with_sizes_of(old))
        return Posterior([bench.phase for bench in self.benches], targets, self.known)

    def is_hopeless(self) -> bool:
        """Whether the EXAFS is so far off that no better phase shifts can mend it."""
        fitted = (curves_of(self.peak, number)[1] for number in range(len(self.observations)))
        return any(curves and curves.missed > _HOPELESS for curves in fitted)

    def _components(
        self,
        scan_name: str,
        observation: Observation,
        states: Sequence[np.ndarray],
        choices: Mapping[int, np.ndarray],
        old: Target | None,
    ) -> list[Component]:
        components: list[Component] = []
        for number, member in enumerate(self.members):
            name = f"{scan_name}.part{number}"
            if isinstance(member, Scan):
                components.append(Standard(name, member))
                continue
            index = self.benches.index(member)
            absorbers = member.absorbers[observation.absorber]
            new = Computed(
                name,
                scan_name,
                observation.scan,
                index,
                member.phase,
                absorbers,
                Vibrations(absorbers, observation.temperature, name),
                member.exafs_inputs[observation.absorber] if observation.exafs else (),
                member.theory(observation.absorber, states[index], choices.get(index))
                if observation.fits_near_edge
                else None,
                is_finite=index in self.finite,
            )
            components.append(new.with_work_of(old.sample.components[number]) if old else new)
        return components

    def _ranges(self, name: str, observation: Observation) -> list[Range]:
        absorber = observation.absorber
        reach = self.reach or self.theory_reach
        if observation.reference is None:
            return observation.ranges(name, reach)
        (bench,) = self.benches
        sites = sites_of(observation.measurement.reference_structure or bench.phase.geometry.atoms, absorber)
        fermi, grid = bench.grids[absorber]
        return observation.ranges(
            name, reach, np.mean([one.on(fermi + grid) for one in bench.compute(sites, "reference")], axis=0)
        )

    def _drop_exafs_without_theory(self) -> None:
        """A FEFF of the user's own may leave no phase shifts. The survey's then serve, or else only the near edge."""
        for number, one in enumerate(self.observations):
            if one.exafs and any(one.absorber not in bench.exafs_inputs for bench in self.benches):
                if one.use == "exafs":
                    raise AlxasError("This FEFF leaves no phase.bin and xsect.dat, which EXAFS needs. Use --use xanes.")
                self.observations[number] = replace(one, by_paths=False)


def _are_particles(particles: Fit, bulk: Fit) -> bool:
    """Strong evidence lowers the counts, but only decisive evidence may also change the verdict."""

    def is_believed(one: Fit) -> bool:
        exafs = curves_of(one, 0)[1]
        return not (exafs and exafs_objection(exafs)) and not prior_objections(one)

    gain = particles.log_evidence - bulk.log_evidence
    return gain > _DECISIVE or (gain > _STRONG and is_believed(bulk) and is_believed(particles))


def compute_together(problems: Sequence[Problem]) -> None:
    """Gives FEFF the first structure of every bench at once. Each bench then finds its labels in its store."""
    jobs = [(bench, state) for one in problems for bench, state in zip(one.benches, one.states, strict=True)]
    with ExitStack() as stack:
        labellers = [stack.enter_context(bench.labeller()) for bench, _ in jobs]
        for labeller, (bench, state) in zip(labellers, jobs, strict=True):
            labeller.submit(bench.sites(bench.first_state(state)))
        for labeller, (bench, _) in zip(labellers, jobs, strict=True):
            with bench.equipment.progress.bar("FEFF", len(labeller.in_flight), USUAL_TIME) as labeller.on_finished:
                labeller.wait()
