"""Which of several structures a scan is of, if any."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.errors import AlxasError
from alxas.fitting.scan import Use
from alxas.fitting.settings import Freedom
from alxas.refine.laboratory import Laboratory
from alxas.refine.measurement import Measurement, Observation
from alxas.refine.problem import Problem, compute_together
from alxas.refine.refinement import Refiner
from alxas.refine.result import Refinement
from alxas.structures.sites import geometry_key

MOST_CANDIDATES = 1000
TOO_CLOSE = 3.0
"""In the logarithm of the evidence. At odds under 20 to 1, the scan does not tell two candidates apart."""
_IN_REACH = 10.0  # how far behind the best a survey may be, and yet win on better potentials and the near edge
_MOST_AT_ONCE = 4


@dataclass(frozen=True)
class Candidate:
    name: str
    formula: str
    refinement: Refinement | None = None
    """None where it could not be fitted at all."""
    survey_evidence: float = np.nan
    is_refined: bool = False
    """Whether it got FEFF's self-consistent potentials, or only the survey's."""
    fault: str = ""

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

    Where the scan has EXAFS, all get a survey first, and only the contenders get full runs of FEFF.
    """
    if not 0 < len(structures) <= MOST_CANDIDATES:
        raise AlxasError(f"Give from 1 to {MOST_CANDIDATES} candidates, not {len(structures)}.")
    # All are scored on the same points, so no candidate's own elements may end the range.
    observation = Observation.of(measurement, edge, (), use, temperature)
    trials = []
    with laboratory.progress.bar("candidates surveyed", len(structures)) as advance:
        for name, atoms in structures.items():
            trials.append(_Trial(name, atoms, observation, freedom, laboratory))
            advance(1)
    waiting = sorted((one for one in trials if one.is_promising), key=lambda one: -one.candidate.survey_evidence)
    while waiting and not any(one.candidate.fits for one in trials):
        close = [
            one for one in waiting if one.candidate.survey_evidence > waiting[0].candidate.survey_evidence - _IN_REACH
        ]
        contenders = close[:_MOST_AT_ONCE] or waiting  # without a survey, there is no telling
        _refine(contenders, laboratory)
        waiting = waiting[len(contenders) :]
    ranked = sorted((one.candidate for one in trials), key=_standing)
    return Identification(ranked, laboratory.feff_runs())


def _standing(candidate: Candidate) -> tuple[bool, bool, float]:
    evidence = candidate.survey_evidence if np.isnan(candidate.log_evidence) else candidate.log_evidence
    return not candidate.fits, not candidate.is_refined, -float(np.nan_to_num(evidence, nan=-np.inf))


class _Trial:
    """One candidate on its way through the two stages. Whatever goes wrong with it becomes its remark."""

    def __init__(
        self, name: str, atoms: Atoms, observation: Observation, freedom: Freedom | None, laboratory: Laboratory
    ) -> None:
        self.candidate = Candidate(name, atoms.get_chemical_formula(empirical=atoms.pbc.any()))
        self.problem: Problem | None = None
        try:
            self.refiner = Refiner(
                atoms, [observation.measurement], freedom, edge=observation.scan.edge,
                use=observation.use, temperature=observation.temperature, elements=(),
            )  # fmt: skip
        except AlxasError as error:
            self.candidate = replace(self.candidate, fault=str(error))
            return
        self.folder_name = f"{name[:60]}-{geometry_key(atoms)[:8]}"
        problem = self._opened(laboratory)
        if survey := problem.survey():
            refinement = Refinement.of(survey, problem.observations, self.refiner.freedom)
            self.candidate = replace(self.candidate, refinement=refinement, survey_evidence=survey.log_evidence)
        self.problem = None if survey and problem.is_hopeless() else problem

    @property
    def is_promising(self) -> bool:
        return self.problem is not None

    def begin(self) -> None:
        try:
            if self.problem:
                self.problem.begin()
        except AlxasError as error:
            self._give_up(error)

    def refine(self, reach: float, seed: int) -> None:
        if (problem := self.problem) is None:
            return
        problem.reach = reach
        try:
            self.refiner.solve(problem, np.random.default_rng(seed), explore=False)
        except AlxasError as error:
            return self._give_up(error)
        assert problem.last
        refinement = Refinement.of(problem.last, problem.observations, self.refiner.freedom)
        self.candidate = replace(self.candidate, refinement=refinement, is_refined=True)

    def _opened(self, laboratory: Laboratory) -> Problem:
        refiner = self.refiner
        absorbers = list(refiner.absorbers[0])
        return refiner.problem([laboratory.equipment(refiner.like(), absorbers, refiner.edge, self.folder_name)])

    def _give_up(self, error: AlxasError) -> None:
        self.candidate = replace(self.candidate, refinement=None, fault=str(error))
        self.problem = None


def _refine(contenders: list[_Trial], laboratory: Laboratory) -> None:
    laboratory.progress.note(f"Refining {', '.join(one.candidate.name for one in contenders)} with FEFF.")
    compute_together([one.problem for one in contenders if one.problem])
    for one in contenders:
        one.begin()
    reach = min((one.problem.theory_reach for one in contenders if one.problem), default=0.0)
    with laboratory.progress.bar("contenders refined", len(contenders)) as advance:
        for one in contenders:
            one.refine(reach, laboratory.seed)
            advance(1)
