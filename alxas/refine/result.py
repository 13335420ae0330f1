"""What a refinement found, and whether it is to be believed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.fitting.curves import ExafsCurves, NearEdgeCurves, curves_of
from alxas.fitting.findings import Quantity, findings, quantities
from alxas.fitting.fractions import fractions_of
from alxas.fitting.optimiser import Fit
from alxas.fitting.settings import Freedom
from alxas.fitting.shells import shell_table
from alxas.fitting.verdict import exafs_objection, near_edge_objection, prior_objections
from alxas.loop.history import History
from alxas.refine.measurement import Measurement, Observation
from alxas.refine.rivals import rival_objection
from alxas.structures.sites import sites_of


@dataclass(frozen=True)
class EdgeResult:
    """One scan and its fit."""

    observation: Observation
    near_edge: NearEdgeCurves | None
    exafs: ExafsCurves | None

    @property
    def measurement(self) -> Measurement:
        return self.observation.measurement

    @property
    def deciding(self) -> NearEdgeCurves | ExafsCurves:
        """The range that the verdict and the R-factors are of."""
        curves = self.exafs or self.near_edge
        assert curves
        return curves

    def whole(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The energies of both ranges, the measured μ, and the fit."""
        ranges = [(one.energy, one.measured, one.refined) for one in (self.near_edge, self.exafs) if one]
        energy, measured, refined = np.hstack(ranges)
        return energy, measured, refined

    @property
    def r_before(self) -> float:
        return self.deciding.r_factor(self.deciding.start)

    @property
    def r_after(self) -> float:
        return self.deciding.r_factor(self.deciding.refined)

    @property
    def objection(self) -> str | None:
        curves = self.deciding
        return exafs_objection(curves) if isinstance(curves, ExafsCurves) else near_edge_objection(curves)


@dataclass(frozen=True)
class PhaseResult:
    start: Atoms
    structure: Atoms
    """The most probable mean positions."""
    samples: list[Atoms]
    states: np.ndarray
    """The samples as arrays."""
    quantities: list[Quantity]
    findings: pd.DataFrame
    shells: pd.DataFrame
    is_present: bool = True
    """False for a phase of a mixture whose fraction is zero within 2σ. Its distances then only repeat the start."""


@dataclass(frozen=True)
class Refinement:
    """`structure`, `samples`, `states`, `findings` and `shells` are those of the first phase."""

    phases: list[PhaseResult]
    edges: list[EdgeResult]
    fractions: np.ndarray
    """Of the absorbing atoms, for each structure and standard in the order given."""
    fraction_sigmas: np.ndarray
    objections: list[str]
    """Why the fit is not to be believed."""
    fit: Fit = field(repr=False)
    history: History = field(default_factory=History)
    feff_runs: int = 0
    from_feff: float | None = None
    """The largest share by which a bond of the result differs from the last geometry that FEFF computed."""

    @classmethod
    def of(
        cls,
        fit: Fit,
        observations: Sequence[Observation],
        freedom: Freedom,
        samples: Sequence[np.ndarray] = (),
        with_rivals: bool = False,
    ) -> Refinement:
        """`samples` has each phase's states. Without them, the error bars are the curvature's.

        `with_rivals` also tries the mistakes that a good fit can hide, which takes a second or two.
        """
        edges = [EdgeResult(one, *curves_of(fit, number)) for number, one in enumerate(observations)]
        objections = _by_edge(edges, [edge.objection for edge in edges]) + prior_objections(fit)
        if with_rivals and not objections:
            reasons = [rival_objection(fit, number) if one.is_long else None for number, one in enumerate(observations)]
            objections = _by_edge(edges, reasons)
        samples = samples or [np.empty((0, *state.shape)) for state in fit.estimate.states]
        phases = [_phase_result(fit, index, freedom, states, not objections) for index, states in enumerate(samples)]
        fractions, sigmas = fractions_of(fit)
        are_present = (fractions > 2 * sigmas)[fit.posterior.targets[0].sample.computed_places].tolist()
        phases = [replace(phase, is_present=is_present) for phase, is_present in zip(phases, are_present, strict=True)]
        return cls(phases, edges, fractions, sigmas, objections, fit)

    @property
    def fit_ok(self) -> bool:
        return not self.objections

    @property
    def structure(self) -> Atoms:
        return self.phases[0].structure

    @property
    def samples(self) -> list[Atoms]:
        return self.phases[0].samples

    @property
    def states(self) -> np.ndarray:
        return self.phases[0].states

    @property
    def findings(self) -> pd.DataFrame:
        return self.phases[0].findings

    @property
    def shells(self) -> pd.DataFrame:
        return self.phases[0].shells


def _by_edge(edges: Sequence[EdgeResult], reasons: Sequence[str | None]) -> list[str]:
    """The objections among these, each with its edge where there are several."""
    places = [f"at the {edge.observation.absorber} edge " if len(edges) > 1 else "" for edge in edges]
    return [place + reason for place, reason in zip(places, reasons, strict=True) if reason]


def _phase_result(fit: Fit, index: int, freedom: Freedom, states: np.ndarray, is_believed: bool) -> PhaseResult:
    geometry = fit.posterior.phases[index].geometry
    components = {one.scan.absorber: one for one in (target.sample.computed[index] for target in fit.posterior.targets)}
    absorbing = {site.index for absorber in components for site in sites_of(geometry.atoms, absorber)}
    wanted = quantities(geometry, freedom)
    table = findings(fit, index, wanted, states)
    table["at_absorber"] = [not one.atoms or bool(absorbing & set(one.atoms)) for one in wanted]
    table = table.sort_values(["at_absorber", "unit"], ascending=False, kind="stable", ignore_index=True)
    if not is_believed:
        table["status"] = "no finding"
    shells = pd.concat([shell_table(fit, one, states) for one in components.values()], ignore_index=True)
    structure = geometry.structure(fit.estimate.states[index])
    samples = list(map(geometry.structure, states))
    return PhaseResult(geometry.atoms, structure, samples, states, wanted, table, shells)
