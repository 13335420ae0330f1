"""Which of several structures a scan is of, if any."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.errors import AlxasError
from alxas.fitting.scan import Use
from alxas.fitting.settings import Freedom
from alxas.models.threads import numpy_on_one_core
from alxas.physics.dense import SolveFailed
from alxas.refine.bench import StructureFailed
from alxas.refine.laboratory import Laboratory
from alxas.refine.measurement import Measurement, Observation
from alxas.refine.problem import Problem, compute_together
from alxas.refine.refinement import Refiner
from alxas.refine.result import Refinement
from alxas.refine.rivals import TOO_CLOSE
from alxas.structures.sites import geometry_key

MOST_CANDIDATES = 100
_IN_REACH = 10.0  # how far behind the best a survey may be, and yet win on better potentials and the near edge


@dataclass(frozen=True)
class Candidate:
    name: str
    formula: str = ""
    refinement: Refinement | None = None
    """None where it could not be fitted at all."""
    survey_evidence: float = np.nan
    is_refined: bool = False
    """Whether FEFF computed it, or it got only the survey."""
    fault: str = ""
    """Why it could not be fitted."""

    @property
    def fits(self) -> bool:
        return self.is_refined and self.refinement is not None and self.refinement.fit_ok

    @property
    def log_evidence(self) -> float:
        return self.refinement.fit.log_evidence if self.is_refined and self.refinement else np.nan

    @property
    def remark(self) -> str:
        if self.refinement and not self.refinement.fit_ok:
            return "; ".join(self.refinement.objections)
        return self.fault or ("" if self.is_refined else "far less likely than the best, by the survey")


@dataclass(frozen=True)
class Identification:
    candidates: list[Candidate]
    """The best first."""
    feff_runs: int

    @property
    def best(self) -> str | None:
        return self.candidates[0].name if self.candidates[0].fits else None

    @property
    def as_good(self) -> list[str]:
        """The others that fit, and that the scan cannot tell from the best."""
        first, *others = self.candidates
        return [one.name for one in others if one.fits and first.log_evidence - one.log_evidence < TOO_CLOSE]

    @property
    def untried(self) -> list[str]:
        """Those that could not be fitted at all. Any of them might have been better than the best."""
        return [candidate.name for candidate in self.candidates if candidate.fault]

    def table(self) -> pd.DataFrame:
        """Evidences are logarithms, counted from the highest. Only those in one column compare."""
        table = pd.DataFrame(
            {
                "rank": rank,
                "name": one.name,
                "formula": one.formula,
                "fit_ok": one.fits,
                "log_evidence": one.log_evidence,
                "survey_log_evidence": one.survey_evidence,
                "r_factor": one.refinement.edges[0].r_after if one.refinement else np.nan,
                "remark": one.remark,
            }
            for rank, one in enumerate(self.candidates, 1)
        )
        evidences = ["log_evidence", "survey_log_evidence"]
        table[evidences] -= table[evidences].max()
        return table


@numpy_on_one_core()
def identify(
    structures: Mapping[str, Atoms],
    measurement: Measurement,
    laboratory: Laboratory,
    freedom: Freedom | None = None,
    edge: str | None = None,
    use: Use = "both",
    temperature: float | None = None,
) -> Identification:
    """Refines each named structure against the scan, and ranks them by evidence.

    Where the scan has EXAFS, all get a survey first, and only the contenders get runs of FEFF.
    """
    check_candidates(structures, freedom)
    observation = Observation.of(measurement, edge, (), use, temperature)
    trials = [_Trial(name, atoms, laboratory) for name, atoms in structures.items()]
    with laboratory.progress.bar("candidates surveyed", len(trials)) as advance:
        for trial in trials:
            trial.survey(observation, freedom)
            advance(1)
    while contenders := _contenders(trials):
        _refine(contenders, laboratory)
    ranked = sorted((trial.candidate for trial in trials), key=_standing)
    if all(candidate.fault for candidate in ranked):
        raise AlxasError(f"No candidate could be tried. {ranked[0].name}: {ranked[0].fault}")
    return Identification(ranked, laboratory.feff_runs())


def check_candidates(structures: Mapping[str, Atoms], freedom: Freedom | None) -> None:
    if not 0 < len(structures) <= MOST_CANDIDATES:
        raise AlxasError(f"Give from 1 to {MOST_CANDIDATES} candidates at a time.")
    if freedom and freedom.names_atoms:
        raise AlxasError("`fixed`, `rigid`, `only` and `distances` name one structure's atoms, not the candidates'.")


def _standing(candidate: Candidate) -> tuple[bool, bool, float]:
    evidence = candidate.log_evidence if candidate.is_refined else candidate.survey_evidence
    return not candidate.fits, not candidate.is_refined, np.inf if np.isnan(evidence) else -evidence


class _Trial:
    """One candidate on its way through the two stages. A fault of its own becomes its remark."""

    refiner: Refiner

    def __init__(self, name: str, atoms: Atoms, laboratory: Laboratory) -> None:
        self.atoms = atoms
        self.laboratory = laboratory
        self.candidate = Candidate(name, atoms.get_chemical_formula(empirical=atoms.pbc.any()))
        self.problem: Problem | None = None
        """Its fit, for as long as it waits to be refined."""

    def survey(self, observation: Observation, freedom: Freedom | None) -> None:
        with self._noting_faults((AlxasError,)):
            # All are scored on the same points, so no candidate's own elements may end the range.
            self.refiner = Refiner(
                self.atoms, [observation.measurement], freedom, edge=observation.scan.edge,
                use=observation.use, temperature=observation.temperature, elements=(),
            )  # fmt: skip
        if self.candidate.fault:
            return
        with self._noting_faults():
            folder_name = f"{self.candidate.name[:60]}-{geometry_key(self.atoms)[:8]}"
            self.problem = problem = self.refiner.problem([self.refiner.equipment(0, self.laboratory, folder_name)])
            if fit := problem.survey():
                survey = Refinement.of(fit, problem.observations, self.refiner.freedom)
                self.candidate = replace(self.candidate, refinement=survey, survey_evidence=fit.log_evidence)
                self.problem = None if problem.is_hopeless() else problem

    def begin(self) -> None:
        assert self.problem
        with self._noting_faults():
            self.problem.begin()

    def refine(self, reach: float) -> None:
        assert self.problem
        with self._noting_faults():
            self.problem.reach = reach
            self.refiner.solve(self.problem, np.random.default_rng(self.laboratory.seed), explore=False)
            self.candidate = replace(self.candidate, refinement=self.refiner.result(self.problem), is_refined=True)
        self.problem = None

    @contextmanager
    def _noting_faults(self, kinds: tuple[type[AlxasError], ...] = (StructureFailed, SolveFailed)) -> Iterator[None]:
        """A fault of the set-up, such as a full disk, is not the candidate's, and ends the run."""
        try:
            yield
        except kinds as error:
            self.candidate = replace(self.candidate, refinement=None, survey_evidence=np.nan, fault=str(error))
            self.problem = None


def _contenders(trials: list[_Trial]) -> list[_Trial]:
    """Of those that wait, the ones whose survey is within reach of the best that fits or still may. One without a
    survey cannot be ruled out."""
    surveys = [one.candidate.survey_evidence for one in trials if one.problem or one.candidate.fits]
    least = np.nanmax([-np.inf, *surveys]) - _IN_REACH
    return [one for one in trials if one.problem and not one.candidate.survey_evidence < least]


def _refine(contenders: list[_Trial], laboratory: Laboratory) -> None:
    laboratory.progress.note(f"Refining {', '.join(one.candidate.name for one in contenders)} with FEFF.")
    compute_together([one.problem for one in contenders if one.problem])
    for one in contenders:
        one.begin()
    begun = [one for one in contenders if one.problem]
    shared_reach = min((one.problem.theory_reach for one in begun if one.problem), default=0.0)
    with laboratory.progress.bar("contenders refined", len(begun)) as advance:
        for one in begun:
            one.refine(shared_reach)
            advance(1)
