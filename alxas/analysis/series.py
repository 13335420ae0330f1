"""Many scans of one sample. They share FEFF's labels, the model and the instrument, and each starts from the last."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms
from pydantic import BaseModel, ValidationError

from alxas.errors import AlxasError
from alxas.files import digest
from alxas.fitting.parameters import Estimate, Prior
from alxas.fitting.scan import Use
from alxas.fitting.settings import Freedom
from alxas.loop.run_folder import damaged
from alxas.refine.laboratory import Laboratory
from alxas.refine.measurement import Measurement, Observation
from alxas.refine.problem import Problem
from alxas.refine.refinement import Refiner, Start
from alxas.refine.result import Refinement
from alxas.spectra.measured import Spectrum
from alxas.spectra.merge import merge_spectra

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
        self.absorber = absorber
        self.laboratory = laboratory
        self.freedom = freedom or Freedom()
        self.edge = edge
        self.use = use
        self.temperature = temperature
        self.window = window
        self._notes = self._read_notes()
        self._elements = {symbol for one in self.starts if isinstance(one, Atoms) for symbol in one.symbols}
        self._opened: tuple[Refiner, Problem] | None = None

    def run(self, spectra: Iterable[Spectrum | AlxasError], total: int | None = None) -> pd.DataFrame:
        """A row for each scan, in order. A bad scan gets its reason; one seen before is not fitted again."""
        rows = []
        with self.laboratory.progress.bar("scans", total) as advance:
            for number, spectrum in enumerate(spectra, 1):
                name = getattr(spectrum, "name", "") or f"scan {number}"
                rows.append({"number": number, "name": name} | self._row(spectrum, name))
                if not rows[-1]["fit_ok"]:
                    self.laboratory.progress.note(f"{name}: {rows[-1]['remark']}")
                advance(1)
        table = pd.DataFrame(rows)
        return table[[*table.columns.drop("remark"), "remark"]] if rows else table

    def _row(self, spectrum: Spectrum | AlxasError, name: str) -> dict[str, Any]:
        if isinstance(spectrum, AlxasError):
            return {"fit_ok": False, "remark": str(spectrum)}
        measurement = Measurement(spectrum, self.absorber, self.window, source=name)
        try:
            observation = Observation.of(measurement, self.edge, self._elements, self.use, self.temperature)
        except AlxasError as error:
            return {"fit_ok": False, "remark": str(error).removeprefix(f"{name}: ")}
        file = f"{ROWS}/{digest([*spectrum.content, str(observation.temperature).encode()], 16)}.json"
        row = self.laboratory.folder.read(file)
        if row is None:
            row = _row_of(self.fit(observation))
            self.laboratory.folder.write(file, row)
        if not isinstance(row, dict) or not {"fit_ok", "remark"} <= row.keys():
            raise damaged(self.laboratory.folder.path / file)
        return row

    def fit(self, observation: Observation) -> Refinement:
        """One more scan. Only a fit that is believed becomes the next one's start."""
        refiner, problem = self._opened = self._opened or self._open(observation)
        before = problem.last
        problem.observations = [refiner.within_standards(observation)]
        problem.known = {name: Prior.of(*both) for name, both in self._notes.shared.items()}
        result = self._fitted(problem, before.estimate if before else self._saved_estimate())
        if not result.fit_ok:  # the sample may have jumped, out of reach of the last fit
            problem.forget()
            result = max(result, self._fitted(problem, None), key=lambda one: one.fit.log_evidence)
        problem.last = result.fit if result.fit_ok or before is None else before
        if result.fit_ok:
            self._remember(result)
        return result

    def _open(self, observation: Observation) -> tuple[Refiner, Problem]:
        self.edge = observation.scan.edge
        self.laboratory.folder.fix({"the series' edge": self.edge})
        refiner = Refiner(
            self.starts, [observation.measurement], self.freedom, edge=self.edge,
            use=self.use, temperature=observation.temperature,
        )  # fmt: skip
        problem = refiner.problem(refiner.equipment_in(self.laboratory))
        if self._notes.last:
            problem.resume()
        else:
            refiner.solve(problem, np.random.default_rng(self.laboratory.seed), explore=False)
            for bench in problem.benches:
                bench.save_models()
        return refiner, problem

    def _fitted(self, problem: Problem, guess: Estimate | None) -> Refinement:
        problem.fit(guess)
        return Refinement.of(problem.checked(only_if_unsure=True), problem.observations, self.freedom)

    def _saved_estimate(self) -> Estimate | None:
        try:
            return Estimate.from_json(self._notes.last) if self._notes.last else None
        except (KeyError, TypeError, ValueError):
            raise damaged(self.laboratory.folder.path / NOTES) from None

    def _remember(self, result: Refinement) -> None:
        fit, notes = result.fit, self._notes
        names = [
            name for name in fit.estimate.parameters if name.partition(".")[2] in _SHARED and name not in notes.shared
        ]
        if names:
            values, sigmas = fit.measured(lambda batch: np.hstack([batch.parameters[name] for name in names]))
            notes.shared |= dict(zip(names, zip(values.tolist(), sigmas.tolist(), strict=True), strict=True))
        notes.last = fit.estimate.to_json()
        self.laboratory.folder.write(NOTES, notes.model_dump())

    def _read_notes(self) -> Notes:
        folder = self.laboratory.folder
        try:
            notes = Notes.model_validate(folder.read(NOTES) or {})
        except ValidationError:
            raise damaged(folder.path / NOTES) from None
        if notes.alxas_series > _VERSION:
            raise AlxasError(f"{folder.path} holds a series by a newer alxas. Upgrade alxas to open it.")
        return notes


def merged_in_runs(spectra: Iterable[Spectrum | AlxasError], count: int) -> Iterator[Spectrum | AlxasError]:
    """Each `count` scans in a row, aligned and merged. An unreadable one is handed on, and the rest are merged."""
    spectra = iter(spectra)
    while run := list(islice(spectra, count)):
        yield from (one for one in run if isinstance(one, AlxasError))
        try:
            if readable := [one for one in run if isinstance(one, Spectrum)]:
                yield merge_spectra(readable) if len(readable) > 1 else readable[0]
        except AlxasError as error:
            yield error


def _row_of(result: Refinement) -> dict[str, Any]:
    """`distance` is of the first structure's nearest shell, `distance_2` of its next, and `phase2_distance` of the
    second structure's nearest."""
    edge = result.edges[0]
    row = {"temperature": edge.observation.temperature, "fit_ok": result.fit_ok, "r_factor": edge.r_after}
    if len(result.fractions) > 1:
        for number, (share, sigma) in enumerate(zip(result.fractions, result.fraction_sigmas, strict=True), 1):
            row |= {f"fraction_{number}": share, f"fraction_{number}_sigma": sigma}
    for phase_number, phase in enumerate(result.phases, 1):
        prefix = f"phase{phase_number}_" * (phase_number > 1)
        for number, shell in enumerate(phase.shells.head(_SHELLS_KEPT).to_dict("records"), 1):
            suffix = f"_{number}" * (number > 1)
            row[f"{prefix}neighbour{suffix}"] = shell["neighbour"]
            for quantity in ("count", "distance", "sigma2"):
                if np.isfinite(sigma := shell.get(f"{quantity}_sigma", np.nan)):
                    row |= {f"{prefix}{quantity}{suffix}": shell[quantity], f"{prefix}{quantity}{suffix}_sigma": sigma}
    return row | {"remark": "; ".join(result.objections)}
