"""One structure's share of a run: its FEFF, its labels, its models and its folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from alxas.dataset.labels import Failure, Label, Result
from alxas.errors import AlxasError
from alxas.fitting.absorbers import Absorbers
from alxas.fitting.near_edge import NearEdgeTheory
from alxas.fitting.phase import Phase
from alxas.loop.run_folder import MODEL, RunFolder, damaged
from alxas.loop.settings import LoopSettings
from alxas.models.by_absorber import ByAbsorber
from alxas.models.exafs import exafs_inputs
from alxas.models.model import DifferentiableModel
from alxas.models.pretrained.model import Pretrained
from alxas.oracle.feff import Feff
from alxas.oracle.labeller import Labeller
from alxas.physics.exafs import ExafsInputs
from alxas.progress import SILENT, Progress
from alxas.refine.theories import energy_grid, near_edge_theory, with_choices_at
from alxas.structures.sites import Site, sites_of

MOST_SITES = 40
NOTES = "refinement.json"
_VERSION = 1
_CHECK_HOLDS = 0.004
"""The share by which a bond may differ from the geometry that FEFF computed. So small a change moves the phase shifts
by less than the theory's own error, and the model follows it."""
_CURVES_HOLD = 0.015
"""The share beyond which EXAFS phase shifts put a distance 0.001 Å off, and a held cluster is no longer FEFF's."""


class StructureFailed(AlxasError):
    """FEFF or the model cannot do one structure. The set-up is sound, and others may be tried."""


@dataclass(frozen=True)
class Equipment:
    """`models` has one model per absorber, trained on the `known` labels or not at all."""

    models: Sequence[DifferentiableModel[Any]]
    oracle: Feff
    folder: RunFolder
    loop: LoopSettings | None = None
    known: Sequence[Label] = ()
    seed: int = 0
    progress: Progress = SILENT


@dataclass(frozen=True)
class _Held:
    """A near-edge theory, and what it was made from."""

    theory: NearEdgeTheory
    trained_on: object
    labels: list[Label]


class Notes(BaseModel):
    """What a refinement needs to resume."""

    alxas_refinement: int = _VERSION
    computed: list[list[list[float]]] = []
    """The states that FEFF computed outside the loop, in order."""
    result: dict[str, Any] | None = None


def absorbers_of(phase: Phase, absorber: str) -> Absorbers:
    atoms = phase.geometry.atoms
    if not (indices := [site.index for site in sites_of(atoms, absorber)]):
        raise AlxasError(f"{atoms.get_chemical_formula()} has no {absorber} atom. Check --absorber.")
    _, rows, counts = np.unique(phase.moves.symmetry.atom_orbits()[indices], return_index=True, return_counts=True)
    if len(rows) > MOST_SITES:
        raise AlxasError(f"There are {len(rows)} different {absorber} sites; refinement takes {MOST_SITES}.")
    return Absorbers(phase.geometry, [indices[row] for row in rows], counts / len(indices))


class Bench:
    def __init__(self, phase: Phase, absorbers: Mapping[str, Absorbers], equipment: Equipment) -> None:
        self.phase = phase
        self.absorbers = absorbers
        self.equipment = equipment
        self.surrogate = ByAbsorber(equipment.models)
        self.known = list(equipment.known)
        self.notes = self._read_notes()
        self.labels: dict[str, list[Label]] = {}
        """By absorber, those of the state that FEFF computed last."""
        self.exafs_inputs: dict[str, list[ExafsInputs]] = {}
        self.grids: dict[str, tuple[float, np.ndarray]] = {}
        self._held: dict[str, _Held] = {}

    @property
    def computed(self) -> np.ndarray | None:
        """The state that FEFF computed last."""
        return np.array(self.notes.computed[-1]) if self.notes.computed else None

    @property
    def feff_runs(self) -> int:
        return self.equipment.folder.store.runs()

    def sites(self, state: np.ndarray) -> list[Site]:
        return [site for absorbers in self.absorbers.values() for site in absorbers.sites(state)]

    def survey(self) -> None:
        """EXAFS inputs for the start with no FEFF, from the pretrained model; none for an absorber that it refuses."""
        for absorber, absorbers in self.absorbers.items():
            with suppress(AlxasError):
                model = Pretrained(absorber, edge=self.equipment.oracle.template.edge)
                sites = absorbers.sites(self.phase.geometry.start)
                self.exafs_inputs[absorber] = [model.exafs_inputs(site) for site in sites]

    def begin(self, state: np.ndarray) -> None:
        """Has FEFF compute this state, or the one that the run began with, and makes sure that the models know it."""
        self._take(self.compute(self.sites(self.first_state(state)), "starting"))
        first = [label for labels in self.labels.values() for label in labels]
        self.grids = {absorber: energy_grid(labels) for absorber, labels in self.labels.items()}
        if not self.can_predict(*(label.site for label in first)):
            self.known += first
            if self.surrogate.can_fit(self.known):
                self.surrogate.fit(self.known, np.random.default_rng(self.equipment.seed), self.equipment.progress)
        if len(self.notes.computed) > 1:
            self._take(self.compute(self.sites(np.array(self.notes.computed[-1])), "refined"))

    def can_predict(self, *sites: Site) -> bool:
        return not any(self.surrogate.refusal(site) for site in sites)

    def is_checked(self, state: np.ndarray) -> bool:
        return self.computed is not None and self.phase.separation(self.computed, state) <= _CHECK_HOLDS

    def has_left(self, state: np.ndarray) -> bool:
        """Whether the state is so far from FEFF's last that the EXAFS phase shifts, which no model moves, are stale."""
        return self.computed is None or self.phase.separation(self.computed, state) > _CURVES_HOLD

    def is_unsure(self, site: Site, tolerance: float) -> bool:
        return bool(self.surrogate.refusal(site) or self.surrogate.predict([site]).uncertainty[0] > tolerance)

    def check(self, state: np.ndarray) -> None:
        """Has FEFF compute this state or, should it fail just there, one that differs by less than any error bar."""
        nudges = np.random.default_rng(0).normal(0, 0.002, (3, self.phase.moves.count))
        for trial in (state, *self.phase.moves.displaced(state, nudges)):
            results = self._results(self.sites(trial))
            if not (failures := [one for one in results if isinstance(one, Failure)]):
                self._take(results)
                self.notes.computed.append(trial.tolist())
                self.save_notes()
                return
        raise StructureFailed(f"FEFF failed on the refined structure, which is left unchecked: {failures[0].reason}")

    def compute(self, sites: list[Site], which: str) -> list[Label]:
        results = self._results(sites)
        if failure := next((one for one in results if isinstance(one, Failure)), None):
            where = f"atom {failure.site.index} of the {which} structure"
            raise StructureFailed(f"FEFF failed on {where}: {failure.reason}")
        return [one for one in results if isinstance(one, Label)]

    def theory(self, absorber: str, state: np.ndarray, choices_at: np.ndarray | None = None) -> NearEdgeTheory:
        """For a fit near this state. It stays the same object for as long as it holds.

        FEFF's discrete choices are those of the state `choices_at`, and by default those of one near the fit.
        """
        model, absorbers, labels = self.surrogate.models[absorber], self.absorbers[absorber], self.labels[absorber]
        if not self.holds(absorber, state):
            computed = self.computed if self.is_checked(state) else None
            held_at, checks = (state, None) if computed is None else (computed, labels)
            theory = near_edge_theory(model, absorbers, held_at, checks, *self.grids[absorber])
            self._held[absorber] = _Held(theory, model.trained_on, labels)
        held = self._held[absorber]
        theory = with_choices_at(held.theory, model, absorbers, held.theory.state if choices_at is None else choices_at)
        self._held[absorber] = replace(held, theory=theory)
        return theory

    def holds(self, absorber: str, state: np.ndarray) -> bool:
        """Whether the last theory was made near this state, from the model and the labels as they are now."""
        held = self._held.get(absorber)
        return (
            held is not None
            and held.trained_on is self.surrogate.models[absorber].trained_on
            and held.labels is self.labels[absorber]
            and self.phase.separation(held.theory.state, state) <= _CURVES_HOLD
        )

    def save_notes(self) -> None:
        self.equipment.folder.write(NOTES, self.notes.model_dump())

    def save_models(self) -> None:
        if self.surrogate.is_trained and self.surrogate.can_be_saved:
            self.surrogate.save(self.equipment.folder.path / MODEL)

    def first_state(self, state: np.ndarray) -> np.ndarray:
        """The one that this folder began with; `state`, if it has not begun."""
        if not self.notes.computed:
            self.notes.computed.append(state.tolist())
            self.save_notes()
        return np.array(self.notes.computed[0])

    def labeller(self) -> Labeller:
        return Labeller(self.equipment.oracle, self.equipment.folder.store)

    def _results(self, sites: list[Site]) -> list[Result]:
        with self.labeller() as labeller:
            return labeller.label(sites, self.equipment.progress)

    def _take(self, results: Sequence[Result]) -> None:
        labels = [one for one in results if isinstance(one, Label)]
        self.labels = {name: [one for one in labels if one.site.absorber == name] for name in self.absorbers}
        for absorber, own in self.labels.items():
            curves = [found for label in own if (found := label.exafs_curves)]
            if len(curves) == len(own):  # else those that were taken before stay
                self.exafs_inputs[absorber] = [exafs_inputs(one) for one in curves]

    def _read_notes(self) -> Notes:
        folder = self.equipment.folder
        notes = folder.read_as(Notes, NOTES)
        if notes.alxas_refinement > _VERSION:
            raise AlxasError(f"{folder.path} holds a refinement by a newer alxas. Upgrade alxas to open it.")
        if any(np.shape(state) != self.phase.geometry.start.shape for state in notes.computed):
            raise damaged(folder.path / NOTES)
        return notes
