"""A whole refinement: a survey, the loop on the Monte Carlo's geometries, FEFF's check, and samples for error bars."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms

from alxas.dataset.labels import Label
from alxas.errors import AlxasError, concerning
from alxas.files import digest
from alxas.fitting import chains
from alxas.fitting.phase import Phase
from alxas.fitting.restraints import EnergyPrior
from alxas.fitting.scan import Scan, Use
from alxas.fitting.settings import Freedom, Sampling
from alxas.loop.engine import Loop
from alxas.loop.history import read_history
from alxas.loop.run_folder import RunFolder
from alxas.loop.settings import LoopSettings
from alxas.models.model import DifferentiableModel
from alxas.models.threads import numpy_on_one_core
from alxas.oracle.feff import Feff
from alxas.progress import SILENT, Progress
from alxas.refine.bench import Bench, Equipment, StructureFailed, absorbers_of
from alxas.refine.laboratory import Laboratory
from alxas.refine.measurement import Measurement, Observation
from alxas.refine.problem import Problem
from alxas.refine.proposer import ChainProposer
from alxas.refine.result import Refinement
from alxas.refine.saved import restore_result, save_result
from alxas.spectra.measured import Spectrum
from alxas.structures.sites import Site, geometry_key, name_of, sites_of

LOOP_DEFAULTS = {"threshold": 0.006, "budget": 24, "batch": 6, "rounds": 3, "audit": 0.0, "overlap": False}
"""Budget and batch are per absorbing site."""
MOST_COMPONENTS = 8
_ROOM_TO_SHIFT = 2.0  # eV at the end of a standard
_OWN_STREAM = 2  # of random numbers

type Start = Atoms | Spectrum
"""A structure or, in a mixture, a measured standard."""


class Refiner:
    """Checks the inputs when it is made, before any work starts.

    `start` is a structure or, for a mixture, a list of structures and measured standards. `edge` is by default the
    one that the scan shows, and `temperature` in kelvin the one that its file states, else room temperature.
    """

    def __init__(
        self,
        start: Atoms | Sequence[Start],
        measurements: Sequence[Measurement],
        freedom: Freedom | None = None,
        sampling: Sampling | None = None,
        energy: EnergyPrior | None = None,
        edge: str | None = None,
        *,
        use: Use = "both",
        temperature: float | None = None,
        elements: Sequence[str] | None = None,
    ) -> None:
        """`elements` are those whose edges end the scan's range; by default the structures'."""
        self.starts = [start] if isinstance(start, Atoms) else list(start)
        self.freedom = freedom or Freedom()
        self.sampling = sampling or Sampling()
        self.structures = structures = [one for one in self.starts if isinstance(one, Atoms)]
        self._check(measurements, structures)
        self.elements = {symbol for atoms in structures for symbol in atoms.symbols} if elements is None else elements
        self.observations = [Observation.of(one, edge, self.elements, use, temperature) for one in measurements]
        self.edge = self.observations[0].scan.edge
        if any(one.scan.edge != self.edge for one in self.observations):
            raise AlxasError("The targets show different kinds of edge, such as K and L3. Fit each on its own.")
        self.phases = [Phase.of(atoms, self.freedom, energy) for atoms in structures]
        absorbers = dict.fromkeys(one.absorber for one in self.observations)
        self.absorbers = [{name: absorbers_of(phase, name) for name in absorbers} for phase in self.phases]
        self.standards = [self._standard(one) for one in self.starts if isinstance(one, Spectrum)]
        self.observations = [self.within_standards(observation) for observation in self.observations]

    def like(self, phase: int = 0) -> Site:
        """A typical site, by which FEFF's template is chosen."""
        return next(iter(self.absorbers[phase].values())).sites(self.phases[phase].geometry.start)[0]

    def run(
        self,
        models: Sequence[DifferentiableModel[Any]],
        oracle: Feff,
        folder: RunFolder,
        loop: LoopSettings | None = None,
        known: Sequence[Label] = (),
        seed: int = 0,
        progress: Progress = SILENT,
    ) -> Refinement:
        """For one structure. `models` has one model per absorber, trained on the `known` labels or not at all."""
        if len(self.phases) != 1:
            raise AlxasError("Each structure of a mixture needs a FEFF and a model of its own. Use `run_in`.")
        if oracle.template.edge != self.edge:
            raise AlxasError(f"The scan shows the {self.edge} edge, and FEFF is set up for {oracle.template.edge}.")
        return self._run(self.problem([Equipment(models, oracle, folder, loop, known, seed, progress)]), seed, progress)

    def run_in(self, laboratory: Laboratory) -> Refinement:
        """With the FEFF and the model that suit each structure."""
        return self._run(self.problem(self.equipment_in(laboratory)), laboratory.seed, laboratory.progress)

    def equipment_in(self, laboratory: Laboratory) -> list[Equipment]:
        """A lone structure works in the laboratory's own folder, and each of several in one below it."""
        names = [f"{number}-{name_of(phase.geometry.atoms)}" for number, phase in enumerate(self.phases, 1)]
        return [self.equipment(index, laboratory, name if len(names) > 1 else None) for index, name in enumerate(names)]

    def equipment(self, phase: int, laboratory: Laboratory, folder_name: str | None) -> Equipment:
        return laboratory.equipment(self.like(phase), list(self.absorbers[phase]), self.edge, folder_name)

    def problem(self, equipment: Sequence[Equipment]) -> Problem:
        """With equipment for each structure, whose folder then refuses any other structure or freedom."""
        freedom = self.freedom.model_dump(mode="json", include=set(Freedom.model_fields))
        for start, tools in zip(self.structures, equipment, strict=True):
            tools.folder.fix({"the structure's digest": geometry_key(start), "what may move": freedom})
        benches = iter([Bench(*parts) for parts in zip(self.phases, self.absorbers, equipment, strict=True)])
        standards = iter(self.standards)
        members = [next(benches) if isinstance(one, Atoms) else next(standards) for one in self.starts]
        return Problem(members, self.observations)

    def within_standards(self, observation: Observation) -> Observation:
        """With its range ended where the shortest standard ends."""
        shortest = min(self.standards, key=lambda standard: standard.end, default=None)
        if shortest is None or (end := shortest.end - _ROOM_TO_SHIFT) >= observation.scan.end:
            return observation
        with concerning(f"{shortest.spectrum.name or 'A standard'} ends the range at {end:.0f} eV"):
            return observation.ended_at(end)

    def solve(self, problem: Problem, rng: np.random.Generator, explore: bool = True) -> None:
        """Brings the problem to its peak, checked by FEFF. Without `explore`, no chains run and the loop only where
        a model cannot do without it."""
        if problem.last is None and not all(bench.notes.computed for bench in problem.benches):
            problem.survey()
        problem.begin()
        problem.try_without_paths()
        for index, bench in enumerate(problem.benches):
            proposer = ChainProposer(problem, index, self.sampling)
            if problem.uses_models and (explore or not bench.can_predict(*bench.sites(problem.states[index]))):
                self._loop(bench, proposer).run()
            elif explore:
                problem.fit()
                problem.explore(index, self.sampling, rng)
        if not problem.can_predict:
            raise StructureFailed("Too few labels were made to train a model for this structure. Raise loop.budget.")
        problem.fit()
        if not explore:
            for index in range(len(problem.benches)):
                problem.try_other_choices(index, rng)
        problem.checked()
        problem.try_small_particles()

    def result(self, problem: Problem, samples: Sequence[np.ndarray] = ()) -> Refinement:
        return Refinement.of(problem.peak, problem.observations, self.freedom, samples, len(self.starts) == 1)

    @numpy_on_one_core()
    def _run(self, problem: Problem, seed: int, progress: Progress) -> Refinement:
        rng = np.random.default_rng([seed, _OWN_STREAM])
        if not problem.benches:
            self.solve(problem, rng)
            return self.result(problem)
        conditions = self._conditions(problem.benches[0])
        samples = restore_result(problem, conditions)
        if samples is None:
            if refusal := self._refused_by_survey(problem, rng):
                return refusal
            self.solve(problem, rng)
            phases = range(len(self.phases))
            with progress.bar("sampling", self.sampling.final_steps * len(phases)) as advance:
                samples = [chains.sample(problem.peak, phase, self.sampling, rng, advance) for phase in phases]
            save_result(problem, samples, conditions)
        history = read_history(problem.benches[0].equipment.folder.path)
        runs = sum(bench.feff_runs for bench in problem.benches)
        return replace(self.result(problem, samples), history=history, feff_runs=runs, from_feff=problem.from_feff)

    def _refused_by_survey(self, problem: Problem, rng: np.random.Generator) -> Refinement | None:
        """The verdict on a lone structure that is so far off that FEFF's minutes would be wasted on it."""
        if len(self.starts) > 1 or len(self.observations) > 1 or problem.benches[0].notes.computed:
            return None
        if problem.survey() is None or not problem.is_hopeless():
            return None
        problem.explore(0, self.sampling, rng)
        if not problem.is_hopeless():
            return None
        return Refinement.of(problem.peak, [self.observations[0].paths_alone()], self.freedom)

    def _loop(self, bench: Bench, proposer: ChainProposer) -> Loop:
        tools = bench.equipment
        settings = self._loop_settings(bench)
        return Loop(
            bench.surrogate, tools.oracle, proposer, tools.folder, settings,
            known=bench.known, seed=tools.seed, progress=tools.progress,
        )  # fmt: skip

    def _loop_settings(self, bench: Bench) -> LoopSettings:
        sites = len(bench.sites(bench.phase.geometry.start))
        defaults = LOOP_DEFAULTS | {name: LOOP_DEFAULTS[name] * sites for name in ("budget", "batch")}
        given = bench.equipment.loop
        return LoopSettings(**defaults | (given.model_dump(exclude_unset=True) if given else {}))

    def _conditions(self, bench: Bench) -> dict[str, Any]:
        """A result stands for as long as these do. Another scan is fitted afresh, on the same labels."""
        scans = [*(one.scan for one in self.observations), *self.standards]
        scans += [one.reference for one in self.observations if one.reference]
        given = [one.measurement for one in self.observations]
        prior = bench.phase.energy
        return {
            "sampling": self.sampling.model_dump(mode="json", include=set(Sampling.model_fields)),
            "energy": prior and f"{type(prior.calculator).__name__} {prior.temperature}",
            "differences": [f"{one.fraction} {one.is_difference}" for one in given],
            "known states": [one.reference_structure and geometry_key(one.reference_structure) for one in given],
            "loop": self._loop_settings(bench).model_dump(),
            "scans": digest(part for scan in scans for part in scan.spectrum.content),
            "taken as": [f"{one.use} {one.temperature} {one.measurement.window}" for one in self.observations],
            "components": len(self.starts),
        }

    def _check(self, measurements: Sequence[Measurement], structures: list[Atoms]) -> None:
        is_mixture = len(self.starts) > 1
        if not measurements or not (is_mixture or structures):
            raise AlxasError("A refinement needs a scan, and a structure or at least two measured standards.")
        if len(self.starts) > MOST_COMPONENTS:
            raise AlxasError(f"A mixture takes at most {MOST_COMPONENTS} components. `alxas identify` ranks more.")
        if is_mixture and (len(measurements) > 1 or measurements[0].reference):
            raise AlxasError("A mixture is fitted to one scan, with no reference.")
        if len(structures) > 1 and self.freedom.names_atoms:
            raise AlxasError(
                "`fixed`, `rigid`, `only` and `distances` name the atoms of one structure, not of several."
            )
        for one in measurements:
            if one.reference_structure and not sites_of(one.reference_structure, one.absorber):
                raise AlxasError(f"The reference structure has no {one.absorber} atom.")

    def _standard(self, spectrum: Spectrum) -> Scan:
        with concerning(spectrum.name or "a standard"):
            return Scan.of(spectrum, self.observations[0].absorber, self.edge, self.elements)
