"""The learner for large sets of light molecules at a K edge: Gaussian processes from features to the curves.

The curves are learned as blocks of real numbers: each potential's phase shifts; the kinetic energy; the background
with the amplitude, from which the absorber's own phase is taken out; and the edge.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.labels import Label
from alxas.dataset.splits import molecule_ids
from alxas.models.scattering.features import Features, features_of
from alxas.models.scattering.layout import DEGREES, Estimate, Layout, as_complex, curves_of, flattened
from alxas.models.scattering.members import SITE_BLOCKS, Members
from alxas.models.threads import across_cores, shares
from alxas.physics.absorption import Changes
from alxas.physics.batch import Batch
from alxas.physics.choices import Choices
from alxas.physics.inputs import ScatteringInputs
from alxas.physics.potentials import potentials_of

_RETRAINING_SHARE = 8  # a kernel that has been tuned takes an eighth of the steps


class Regression:
    name, version, sites_at_once = "regression", 1, 32

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.members = Members(layout.elements)
        self.branches = torch.full((layout.elements[-1] + 1, DEGREES, 1), torch.nan, device=layout.device)
        """By atomic number, the phase shifts at the highest energy in the first label that had the element."""
        self.most_widening = 2.0
        """Far from all labels, errors grow faster than the deviations. The largest then multiplies all, up to this."""
        self._elements = torch.tensor(layout.elements, device=layout.device)
        self._keys: list[str] = []
        """Of the sites whose features the members hold, where they are known."""
        self._targets: dict[str, tuple[Tensor, list[Tensor]]] = {}

    @property
    def scatterers(self) -> set[int]:
        return self.members.scatterers

    def fit(self, labels: Sequence[Label], members: int, steps: int, rng: np.random.Generator) -> None:
        features, targets = self._examples_of(labels)
        groups = torch.from_numpy(molecule_ids(labels)).to(self.layout.device)
        if self.members.processes:
            steps //= _RETRAINING_SHARE
        self._left_out, self._deviations = self.members.fit(features, targets, groups, members, steps, rng)

    def estimate(self, batch: Batch, choices: Choices, with_errors: bool = False) -> Estimate:
        kinds, features = self._described(batch, choices)
        blocks, deviations = self.members.posterior(features, with_errors)
        inputs = self._inputs(blocks)
        if not with_errors:
            return Estimate(inputs, kinds)
        return Estimate(inputs, kinds, self._errors(inputs, deviations), features.of_absorber)

    def left_out(self, batch: Batch, rows: Tensor) -> Estimate:
        inputs = self._inputs([block[rows] for block in self._left_out])
        kinds = potentials_of(batch, self._elements).kinds
        hints = self.members.examples[rows].of_absorber
        return Estimate(inputs, kinds, self._errors(inputs, self._deviations[rows]), hints)

    def covariance(self, batches: Sequence[Batch]) -> Tensor:
        described = across_cores(lambda batch: self._described(batch, Choices())[1], batches, self.layout.device)
        return self.members.covariance(Features.joined(described))

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        values = {"most_widening": self.most_widening, "sites": self._keys}
        return self.members.state() | {"branches": self.branches}, values

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        self.branches = tensors.pop("branches")
        self.most_widening = values.get("most_widening", 1.0)
        self._keys = values.get("sites", [])
        self.members.restore(tensors)

    def _described(self, batch: Batch, choices: Choices) -> tuple[Tensor, Features]:
        potentials = potentials_of(batch, self._elements, choices)
        return potentials.kinds, features_of(potentials, self.layout.scatters(batch), choices)

    def _inputs(self, blocks: list[Tensor]) -> ScatteringInputs:
        curves = _curves(blocks)
        assert curves.phase_shifts is not None and curves.amplitudes is not None
        amplitudes = curves.amplitudes * _central_phase(curves.phase_shifts)
        parts = {name: part for name, part in vars(curves).items() if part is not None} | {"amplitudes": amplitudes}
        return ScatteringInputs(self.layout.mesh, self.layout.final_l, **parts)

    def _errors(self, inputs: ScatteringInputs, deviations: Tensor) -> Changes:
        """deviations: (B, blocks)."""
        blocks = range(self.members.blocks)
        deviations = deviations * deviations.amax(dim=1, keepdim=True).clamp(1, self.most_widening)
        errors = _curves([deviations[:, block, None, None] * self.members.errors(block) for block in blocks])
        assert errors.phase_shifts is not None and errors.amplitudes is not None
        own = errors.amplitudes * _central_phase(inputs.phase_shifts)[:, None]
        from_phase = 2j * errors.phase_shifts[:, :, 0, 1:2].real * inputs.amplitudes[:, None]
        return replace(errors, amplitudes=own + from_phase)

    def _examples_of(self, labels: Sequence[Label]) -> tuple[Features, list[Tensor]]:
        """The labels' features and blocks. Those of the last fit are kept, so retraining computes only the new."""
        keys = [label.site.key for label in labels]
        self._targets = {
            key: self._targets.get(key) or self._blocks(label) for key, label in zip(keys, labels, strict=True)
        }
        known = set(self._keys)
        new = [label.site for label in labels if label.site.key not in known]
        new.sort(key=lambda site: (len(site.atoms), site.atoms.numbers.sum()))  # like clusters are solved together

        def described(share: slice) -> Features:
            _, features = self._described(self.layout.batch(new[share]), Choices())
            present = torch.stack([self._targets[site.key][0] for site in new[share]])
            return replace(features, numbers=features.numbers * present)

        device = self.layout.device
        parts = [self.members.examples] if known else []
        parts += across_cores(described, shares(len(new), self.sites_at_once, device), device)
        row_of = {key: row for row, key in enumerate([*self._keys, *(site.key for site in new)])}
        features = Features.joined(parts)[torch.tensor([row_of[key] for key in keys])]
        self._keys = keys
        return features, [torch.cat(block) for block in zip(*(self._targets[key][1] for key in keys), strict=True)]

    def _blocks(self, label: Label) -> tuple[Tensor, list[Tensor]]:
        """Which potentials (P,) the label has, and its blocks (1, ·)."""
        layout = self.layout
        curves = curves_of(label)
        solved = layout.mesh.solved
        layout.note_l_max(curves)
        shifts = np.zeros((1 + len(layout.elements), DEGREES, len(solved)), complex)
        for index, (number, by_l) in enumerate(zip(curves.numbers, curves.phase_shifts, strict=True)):
            potential = 0 if index == 0 else 1 + layout.elements.index(number)
            continuous = self._on_branch(number, by_l[:DEGREES, : curves.points])
            shifts[potential, : len(continuous)] = continuous[:, solved]
        amplitude = curves.amplitude[solved] * np.exp(-2j * shifts[0, 1].real)
        edge = label.energy[curves.fermi_index, None] - layout.origin
        arrays = [*shifts, curves.kinetic[solved], np.stack([curves.background[solved], amplitude]), edge]
        blocks = [flattened(torch.from_numpy(array[None])).to(self.branches) for array in arrays]
        return torch.tensor(shifts.any(axis=(1, 2)), device=layout.device), blocks

    def _on_branch(self, number: int, shifts: np.ndarray) -> np.ndarray:
        """A phase shift (l, E) is defined modulo π. At the highest energy it varies least, so it is matched there."""
        shifts = np.unwrap(shifts.real, period=np.pi) + 1j * shifts.imag
        branches = self.branches[number, : len(shifts)]
        if branches.isnan().all():
            branches[:] = torch.tensor(shifts[:, -1:].real)
        return np.asarray(shifts - np.pi * np.rint((shifts[:, -1:].real - branches.cpu().numpy()) / np.pi))


def _curves(blocks: list[Tensor]) -> Changes:
    """Blocks (..., ·) as the complex curves, or the changes of them, that they stand for."""
    kinetic, absorption, edge = blocks[-SITE_BLOCKS:]
    background, amplitude = as_complex(absorption, 2).unbind(dim=-2)
    return Changes(
        phase_shifts=as_complex(torch.stack(blocks[:-SITE_BLOCKS], dim=-2), DEGREES),
        kinetic=as_complex(kinetic, 1)[..., 0, :],
        background=background,
        amplitudes=amplitude[..., None, :],
        edge=edge[..., 0],
    )


def _central_phase(phase_shifts: Tensor) -> Tensor:
    """(B, 1, E) exp(2i Re δ) of the absorber's p wave."""
    return torch.exp(2j * phase_shifts[:, 0, 1:2].real)
