"""Many scans of one sample. They share FEFF's labels, the model and the instrument, and each starts from the last."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms
from pydantic import BaseModel

from alxas.errors import AlxasError
from alxas.files import digest
from alxas.fitting.parameters import Estimate, Prior
from alxas.fitting.scan import Use
from alxas.fitting.settings import Freedom
from alxas.loop.run_folder import damaged
from alxas.models.threads import numpy_on_one_core
from alxas.refine.bench import StructureFailed
from alxas.refine.laboratory import Laboratory
from alxas.refine.measurement import Measurement, Observation
from alxas.refine.problem import Problem
from alxas.refine.refinement import Refiner, Start
from alxas.refine.result import Refinement
from alxas.spectra.measured import Spectrum
from alxas.spectra.merge import merge_spectra
from alxas.structures.sites import element, geometry_key

Row = dict[str, Any]

NOTES, ROWS = "series.json", "scans"
_VERSION = 1
_SHARED = ("log_s02", "s02_phase", "loss", "log_gaussian", "lorentzian", "damping")
"""What belongs to the beamline and the theory, and not to the state of the sample."""
_SHELLS_KEPT = 3


class Notes(BaseModel):
    """What the next scan starts from."""

    alxas_series: int = _VERSION
    shared: dict[str, tuple[float, float]] = {}
    """The value and σ of each shared parameter, from the first scan that fitted."""
    last: dict[str, Any] | None = None
    """The estimate of the last scan that fitted."""
    small_particles: list[int] = []
    """The phases that were small particles in it."""


class Series:
    """`start`, `edge`, `use` and `temperature` are as for a `Refiner`; a scan's own temperature is in its header."""

    def __init__(
        self,
        start: Atoms | Sequence[Start],
        absorber: str,
        laboratory: Laboratory,
        freedom: Freedom | None = None,
        edge: str | None = None,
        use: Use = "both",
        temperature: float | None = None,
        window: tuple[float, float] | None = None,
    ) -> None:
        self.starts = [start] if isinstance(start, Atoms) else list(start)
        self.absorber = element(absorber)
        self.laboratory = laboratory
        self.freedom = freedom or Freedom()
        self.edge = edge
        self.use = use
        self.temperature = temperature
        self.window = window
        self._notes = self._read_notes()
        self._elements = {symbol for one in self.starts if isinstance(one, Atoms) for symbol in one.symbols}
        self._opened: tuple[Refiner, Problem] | None = None
        freedoms = self.freedom.model_dump_json(include=set(Freedom.model_fields))
        self._conditions = [f"{self.absorber} {use} {window} {freedoms}".encode(), *map(_content, self.starts)]

    @numpy_on_one_core()
    def run(self, spectra: Iterable[Spectrum | AlxasError], total: int | None = None) -> pd.DataFrame:
        """A row for each scan, in order. A bad scan gets its reason; one seen before is not fitted again.

        `total` is how many there are, for the progress bar.
        """
        rows, progress = [], self.laboratory.progress
        with progress.bar("scans", total) as advance:
            for number, spectrum in enumerate(spectra, 1):
                name = getattr(spectrum, "name", "") or f"scan {number}"
                row = self._row(spectrum, name)
                if not row["fit_ok"]:
                    progress.note(f"{name}: {row['remark']}")
                rows.append({"number": number, "name": name} | row)
                advance(1)
        if not rows:
            raise AlxasError("The series has no scans.")
        table = pd.DataFrame(rows)
        return table[[*table.columns.drop("remark"), "remark"]]

    def _row(self, spectrum: Spectrum | AlxasError, name: str) -> Row:
        if isinstance(spectrum, AlxasError):
            return {"fit_ok": False, "remark": str(spectrum)}
        measurement = Measurement(spectrum, self.absorber, self.window, source=name)
        try:
            observation = Observation.of(measurement, self.edge, self._elements, self.use, self.temperature)
            observation.ranges(name, reach=np.inf)  # which refuses a scan with too few points
        except AlxasError as error:
            return {"fit_ok": False, "remark": str(error).removeprefix(f"{name}: ")}
        self.edge = observation.scan.edge
        refiner, problem = self._opened = self._opened or self._open(observation)
        folder = self.laboratory.folder
        key = digest([*self._conditions, *spectrum.content, f"{observation.temperature:g}".encode()], 16)
        file = f"{ROWS}/{key}.json"
        if (row := folder.read(file)) is None:
            try:
                row = _row_of(self._fit(refiner, problem, observation))
            except StructureFailed as error:
                if not problem.has_begun:  # no other scan would fare better
                    raise
                return {"fit_ok": False, "remark": str(error)}
            folder.write(file, row)
        if not isinstance(row, dict) or not {"fit_ok", "remark"} <= row.keys():
            raise damaged(folder.path / file)
        return row

    def _fit(self, refiner: Refiner, problem: Problem, observation: Observation) -> Refinement:
        """Only a fit that is believed becomes the next one's start."""
        if self._notes.last and not problem.has_begun:
            problem.resume()
        problem.observe(refiner.within_standards(observation))
        problem.known = {name: Prior.of(*both) for name, both in self._notes.shared.items()}
        result = None
        if guess := self._last_estimate():
            problem.finite = frozenset(self._notes.small_particles)
            problem.fit(guess)
            if problem.finite or _has_lost_amplitude(problem):
                problem.try_small_particles()
            result = self._checked(problem)
        if result is None or not result.fit_ok:  # the sample may have jumped, out of reach of the last fit
            result = self._searched(refiner, problem)
        if result.fit_ok:
            self._remember(result, problem)
        return result

    def _open(self, observation: Observation) -> tuple[Refiner, Problem]:
        refiner = Refiner(
            self.starts, [observation.measurement], self.freedom, edge=self.edge,
            use=self.use, temperature=observation.temperature,
        )  # fmt: skip
        self.laboratory.folder.fix({"the series' components": digest(map(_content, self.starts)), "edge": self.edge})
        return refiner, refiner.problem(refiner.equipment_in(self.laboratory))

    def _checked(self, problem: Problem) -> Refinement:
        """FEFF runs only where the model's σ asks for it, and never for a scan that does not fit."""
        result = self._result(problem)
        if result.fit_ok and problem.checked(only_if_unsure=True) is not result.fit:
            result = self._result(problem)
        return result

    def _searched(self, refiner: Refiner, problem: Problem) -> Refinement:
        """Afresh, as a lone scan would be. The first that is not hopeless gets FEFF's labels and the models made."""
        problem.forget()
        if problem.survey() and problem.is_hopeless():
            return self._result(problem)
        if problem.has_begun and problem.can_predict:
            problem.fit()
            problem.try_small_particles()
            return self._checked(problem)
        refiner.solve(problem, np.random.default_rng(self.laboratory.seed), explore=False)
        for bench in problem.benches:
            bench.save_models()
        return self._result(problem)

    def _result(self, problem: Problem) -> Refinement:
        return Refinement.of(problem.peak, problem.observations, self.freedom)

    def _last_estimate(self) -> Estimate | None:
        try:
            return Estimate.from_json(self._notes.last) if self._notes.last else None
        except KeyError, TypeError, ValueError:
            raise damaged(self.laboratory.folder.path / NOTES) from None

    def _remember(self, result: Refinement, problem: Problem) -> None:
        fit, notes = result.fit, self._notes
        shared = [name for name in fit.estimate.parameters if name.partition(".")[2] in _SHARED]
        if new := [name for name in shared if name not in notes.shared]:
            values, sigmas = fit.measured(lambda batch: np.hstack([batch.parameters[name] for name in new]))
            notes.shared |= {name: (values[row].item(), sigmas[row].item()) for row, name in enumerate(new)}
        notes.last = fit.estimate.to_json()
        notes.small_particles = sorted(problem.finite)
        self.laboratory.folder.write(NOTES, notes.model_dump())

    def _read_notes(self) -> Notes:
        folder = self.laboratory.folder
        notes = folder.read_as(Notes, NOTES)
        if notes.alxas_series > _VERSION:
            raise AlxasError(f"{folder.path} holds a series by a newer alxas. Upgrade alxas to open it.")
        return notes


def merged_in_runs(spectra: Iterable[Spectrum | AlxasError], count: int) -> Iterator[Spectrum | AlxasError]:
    """Each `count` scans in a row, aligned and merged. An unreadable one is handed on, and the rest are merged."""
    for run in batched(spectra, count, strict=False):
        yield from (one for one in run if isinstance(one, AlxasError))
        try:
            if readable := [one for one in run if isinstance(one, Spectrum)]:
                yield merge_spectra(readable)
        except AlxasError as error:
            yield error


def phase_prefix(index: int) -> str:
    """Of the columns of a mixture's structure, counted from 0 without the standards."""
    return f"phase{index + 1}_" if index else ""


def _content(start: Start) -> bytes:
    return geometry_key(start).encode() if isinstance(start, Atoms) else b"".join(start.content)


def _has_lost_amplitude(problem: Problem) -> bool:
    """Whether S0² had to fall by over half its σ, as it does when a crystal breaks up."""
    amplitudes = {name: prior for name, prior in problem.known.items() if name.endswith("log_s02")}
    fitted = problem.peak.estimate.parameters
    return any(name in fitted and fitted[name] < one.mean - one.width / 2 for name, one in amplitudes.items())


def _row_of(result: Refinement) -> Row:
    """A scan that does not fit has no shells. It keeps its fractions, which show where the sample was heading."""
    edge = result.edges[0]
    row = {"temperature": edge.observation.temperature, "fit_ok": result.fit_ok, "r_factor": edge.r_after}
    if len(result.fractions) > 1:
        for number, (share, sigma) in enumerate(zip(result.fractions, result.fraction_sigmas, strict=True), 1):
            row |= {f"fraction_{number}": share, f"fraction_{number}_sigma": sigma}
    return row | (_shells(result) if result.fit_ok else {}) | {"remark": "; ".join(result.objections)}


def _shells(result: Refinement) -> Row:
    """`distance` is of the first structure's nearest shell, `distance_2` of its next, and `phase2_distance` of the
    second structure's nearest. The shells of a phase that is absent are NaN."""
    row: Row = {}
    for index, phase in enumerate(result.phases):
        prefix = phase_prefix(index)
        for number, shell in enumerate(phase.shells.head(_SHELLS_KEPT).to_dict("records"), 1):
            suffix = f"_{number}" if number > 1 else ""
            row[f"{prefix}neighbour{suffix}"] = shell["neighbour"]
            for quantity in ("count", "distance", "sigma2"):
                column = f"{prefix}{quantity}{suffix}"
                both = shell[quantity], shell.get(f"{quantity}_sigma", 0.0)
                row[column], row[f"{column}_sigma"] = both if phase.is_present else (np.nan, np.nan)
    return row
