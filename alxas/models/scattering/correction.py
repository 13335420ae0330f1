"""The learner for any system: physics moves the curves with the geometry, and only self-consistency is learned.

One label gives `SelfConsistency` at its own geometry, and that is kept for all others. Further labels teach how it
varies, through one Gaussian process for the absorber's potential, one for each element's, and one for the site as a
whole. Their features have fixed physical scales, so the error bar has a meaning before any error has been seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import pi
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.labels import Label
from alxas.dataset.splits import molecule_ids
from alxas.models.gaussian_process import GaussianProcess, Start
from alxas.models.scattering.layout import Estimate, Layout, curves_of
from alxas.models.scattering.matching import matched_amounts
from alxas.models.scattering.self_consistency import Physics, SelfConsistency, parity_of, step_of
from alxas.models.threads import across_cores
from alxas.physics.absorption import Changes
from alxas.physics.batch import Batch
from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.fermi_level import floor_for
from alxas.physics.inputs import ScatteringInputs
from alxas.physics.potentials import potentials_of
from alxas.physics.wells import Wells, wells_of

_ABSORBER, _SITE = "absorber", "site"
_KERNEL = Start(relevance=-2.6, slope=-2.2, smooth=-0.3, rough=-2.0, noise=-3.0)
_FEWEST_TO_TUNE = 16
_FEWEST_GROUPS = 4
_FLOOR_SAMPLE = 64
_PROBE = 0.05 / HARTREE  # by which a level is moved, to find what that does to the curves
# Errors per unit of a process's deviation: the most likely on 48 strained and rattled geometries of 16 metals, oxides,
# complexes and molecules, each predicted from one label. The background's is relative.
_FERMI_ERROR, _WELL_ERROR, _BACKGROUND_ERROR = 0.4 / HARTREE, 1.3 / HARTREE, 0.005
_ALTERNATION_ERROR = 0.001 * HARTREE  # of the background, per Hartree of the step, until a label has shown it
_IN_A_SOLID = 0.5  # where the absorber, whose core hole hides its ground state, has no say in the Fermi level
_COUNTING_RANGE = 5 / HARTREE  # a count that moves the Fermi level by s errs by s² over this


@dataclass(frozen=True)
class _Example:
    """A label's P potentials, in FEFF's order."""

    numbers: list[int]
    parity: Tensor  # (1,) see `parity_of`
    features: Tensor  # (P, F)
    local: Tensor  # (P, ·) and
    whole: Tensor  # (·,) the rows of its `SelfConsistency`


class Correction:
    name, version, sites_at_once = "correction", 1, 4

    physics: Physics

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.processes: dict[str, GaussianProcess] = {}
        self.tables: dict[str, Tensor] = {}
        """Each process's mean features and mean target, and the parities that the labels had."""
        self.members = 0
        self._examples: dict[str, _Example] = {}
        self._left_out: list[dict[str, tuple[Tensor, Tensor]]] = []

    @property
    def scatterers(self) -> set[int]:
        return {int(name) for name in self.processes if name.isdigit()}

    def fit(self, labels: Sequence[Label], members: int, steps: int, rng: np.random.Generator) -> None:
        self.members = members
        examples = self._examples_of(labels)
        self.tables["parities"] = torch.cat([example.parity for example in examples]).unique()
        groups = molecule_ids(labels)
        if groups.max() + 1 < _FEWEST_GROUPS:  # such as many sites of one cell
            groups = np.arange(len(labels))
        by_process: dict[str, list[tuple[int, Tensor, Tensor]]] = {}
        for row, example in enumerate(examples):
            by_process.setdefault(_SITE, []).append((row, example.features[0], example.whole))
            for name, features, target in zip(_names(example.numbers), example.features, example.local, strict=True):
                by_process.setdefault(name, []).append((row, features, target))

        self._left_out = [{} for _ in labels]
        for name, entries in by_process.items():
            rows = [row for row, _, _ in entries]
            features = torch.stack([features for _, features, _ in entries])
            targets = torch.stack([target for _, _, target in entries])
            self.tables[f"{name}.features"] = centre = features.mean(dim=0)
            self.tables[f"{name}.target"] = mean = targets.mean(dim=0)
            self.processes[name] = process = GaussianProcess(len(centre), _KERNEL).to(centre.device)
            process.fit(features - centre, targets - mean, steps * (len(rows) >= _FEWEST_TO_TUNE), 0.05, rng)
            residuals, deviations = process.left_out(torch.from_numpy(groups[rows]).to(centre.device))
            for row, predicted, deviation in zip(rows, targets - residuals, deviations, strict=True):
                self._left_out[row][name] = predicted, deviation

    def estimate(self, batch: Batch, choices: Choices, with_errors: bool = False) -> Estimate:
        wells, names = self._wells(batch, choices)
        predictions = {}
        for name, features in self._features(wells, names).items():
            process = self.processes[name]
            mean, deviation = process.posterior(features, with_errors)
            predictions[name] = self.tables[f"{name}.target"] + mean, deviation
        return self._estimate(wells, names, predictions, choices)

    def left_out(self, batch: Batch, rows: Tensor) -> Estimate:
        choices = Choices()
        wells, names = self._wells(batch, choices)
        predictions: dict[str, tuple[Tensor, Tensor | None]] = {}
        for name in (_SITE, *names):
            mean = self.tables[f"{name}.target"]
            pairs = [self._left_out[row].get(name, (mean, mean.new_zeros(()))) for row in rows.tolist()]
            predictions[name] = torch.stack([pair[0] for pair in pairs]), torch.stack([pair[1] for pair in pairs])
        return self._estimate(wells, names, predictions, choices)

    def covariance(self, batches: Sequence[Batch]) -> Tensor:
        features = [self._features(*self._wells(batch, Choices()))[_SITE] for batch in batches]
        covariance = self.processes[_SITE].covariance(torch.cat(features))
        return covariance / covariance.diagonal().median()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        physics = self.physics
        tensors = {"self_energy_slope": torch.view_as_real(physics.self_energy_slope)} | self.tables
        for name, process in self.processes.items():
            tensors |= process.state_dict(prefix=f"processes.{name}.")
        constants = {"floor": physics.floor, "density": physics.density}
        return tensors, {"physics": constants, "processes": list(self.processes), "members": self.members}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        slope = torch.view_as_complex(tensors["self_energy_slope"])
        self.physics = Physics(self.layout, **values["physics"], self_energy_slope=slope)
        self.members = values["members"]
        self.tables["parities"] = tensors["parities"]
        for name in values["processes"]:
            self.processes[name] = GaussianProcess.restored(tensors, f"processes.{name}.")
            self.tables |= {key: tensors[key] for key in (f"{name}.features", f"{name}.target")}

    def _wells(self, batch: Batch, choices: Choices) -> tuple[Wells, list[str]]:
        """For the elements in the batch, and the process that each potential belongs to."""
        elements = batch.numbers[:, 1:].unique()
        elements = elements[elements > 0]
        return wells_of(potentials_of(batch, elements, choices)), _names([0, *elements.tolist()])

    def _features(self, wells: Wells, names: list[str]) -> dict[str, Tensor]:
        """(B, F) for each process, centred on its labels'."""
        features = _features_of(wells, self.layout.elements).unbind(dim=1)
        by_name = {_SITE: features[0]} | dict(zip(names, features, strict=True))
        return {name: values - self.tables[f"{name}.features"] for name, values in by_name.items()}

    def _estimate(
        self, wells: Wells, names: list[str], predictions: dict[str, tuple[Tensor, Tensor | None]], choices: Choices
    ) -> Estimate:
        local = torch.stack([predictions[name][0] for name in names], dim=1)
        whole, site_deviation = predictions[_SITE]
        learned = SelfConsistency.from_rows(local, whole)
        effects = self.physics.with_counted_level(wells, learned, choices)
        inputs = self.physics.inputs(wells, effects)
        if site_deviation is None:
            return Estimate(inputs, wells.potentials.kinds)
        counted_shift = effects.fermi_level - learned.fermi_level
        fermi_error = _FERMI_ERROR * site_deviation * torch.where(wells.potentials.is_dilute, _IN_A_SOLID, 1.0)
        fermi_error = torch.hypot(fermi_error, counted_shift.square() / _COUNTING_RANGE)
        well_errors = [_WELL_ERROR * deviation for name in names if (deviation := predictions[name][1]) is not None]
        step = step_of(wells.corrected(effects.amounts))
        is_unseen = ~torch.isin(parity_of(wells), self.tables["parities"])
        background_error = torch.hypot(_BACKGROUND_ERROR * site_deviation, _ALTERNATION_ERROR * step * is_unseen)
        sizes = torch.stack([fermi_error, *well_errors, background_error], dim=1)
        return Estimate(inputs, wells.potentials.kinds, self._errors(wells, effects, inputs, sizes))

    def _errors(self, wells: Wells, effects: SelfConsistency, inputs: ScatteringInputs, sizes: Tensor) -> Changes:
        """The members, for independent errors (B, P + 2) of the Fermi level, each well's depth and the background."""
        probes = [replace(effects, fermi_level=effects.fermi_level + _PROBE)]
        for potential in range(effects.amounts.shape[1]):
            amounts = effects.amounts.clone()
            amounts[:, potential, 1] += _PROBE
            probes.append(replace(effects, amounts=amounts))
        moved = [self.physics.inputs(wells, probe) for probe in probes]
        moved.append(replace(inputs, background=inputs.background * (1 + _PROBE)))
        # Rows of cosines are orthogonal, so the members' mean square is the sum of the errors' squares.
        members = torch.arange(max(self.members, len(moved) + 1), device=sizes.device)
        draws = 2**0.5 * torch.cos(pi / len(members) * (members[:, None] + 0.5) * (1 + members[: len(moved)]))
        weights = (draws * sizes[:, None] / _PROBE).to(inputs.kinetic)

        def mixed(differences: list[Tensor]) -> Tensor:
            return torch.einsum("bmk,kb...->bm...", weights, torch.stack(differences))

        return Changes(
            phase_shifts=mixed([(one.t - inputs.t) / (1 + 2j * inputs.t) for one in moved]),
            kinetic=mixed([one.kinetic - inputs.kinetic for one in moved]),
            background=mixed([one.background - inputs.background for one in moved]),
            amplitudes=mixed([one.amplitudes - inputs.amplitudes for one in moved]),
        )

    def _examples_of(self, labels: Sequence[Label]) -> list[_Example]:
        """Those of the last fit are kept, so that retraining computes only the new."""
        layout = self.layout

        def matched(label: Label) -> tuple[Wells, Tensor]:
            curves = curves_of(label)
            layout.note_l_max(curves)
            wells, _ = self._wells(layout.batch([label.site]), Choices())
            return wells, matched_amounts(wells, curves)

        def measured(row: int) -> _Example:
            wells, amounts = matches[row]
            local, whole = self.physics.measured(new[row], wells, amounts).rows()
            features = _features_of(wells, layout.elements)
            return _Example(wells.potentials.numbers[0].tolist(), parity_of(wells), features[0], local[0], whole[0])

        new = [label for label in labels if label.site.key not in self._examples]
        matches = list(across_cores(matched, new, layout.device))
        if not self.processes:
            floor = floor_for([wells.corrected(amounts) for wells, amounts in matches[:_FLOOR_SAMPLE]])
            self.physics = Physics.of(layout, new[0], matches[0][0], floor)
        for label, example in zip(new, across_cores(measured, range(len(new)), layout.device), strict=True):
            self._examples[label.site.key] = example
        self._examples = {label.site.key: self._examples[label.site.key] for label in labels}
        return [self._examples[label.site.key] for label in labels]


def _names(numbers: list[int]) -> list[str]:
    return [_ABSORBER, *map(str, numbers[1:])]


def _features_of(wells: Wells, elements: list[int]) -> Tensor:
    """(B, P, F). A strain of 1%, or a bond that is 0.02 Å longer, changes each by about 1."""
    potentials = wells.potentials
    shares = potentials.shares
    neighbours = potentials.neighbours
    own = torch.stack(
        [
            potentials.norman.log() / 0.01,
            (potentials.muffin_tin / potentials.norman).log() / 0.02,
            torch.log(1e-3 - potentials.at_nuclei) / 0.1,
            torch.exp(-neighbours.distances / 2).sum(dim=-1).add(1e-3).log() / 0.04,
        ],
        dim=-1,
    )
    mean = (shares[..., None] * own).sum(dim=1)
    is_element = potentials.numbers[..., None] == potentials.numbers.new_tensor(elements)
    composition = (shares[..., None] * is_element).sum(dim=1) / 0.02
    alternation = (parity_of(wells) * step_of(wells))[:, None] * HARTREE / 3
    level = wells.interstitial[:, None] * HARTREE / 0.5
    whole = torch.cat([mean, own[:, 0] / 2, alternation, level, composition], dim=1)
    return torch.cat([own, whole[:, None].expand(-1, own.shape[1], -1) / 2], dim=-1)
