"""`--recipe scattering`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from alxas.dataset.labels import Label
from alxas.dataset.splits import molecule_ids
from alxas.errors import AlxasError
from alxas.progress import Progress
from alxas.settings import Settings
from alxas.structures.clusters import cluster_around
from alxas.structures.sites import Site
from alxas.surrogate.batch import Batch, pick
from alxas.surrogate.model import DifferentiableModel, HeldOut
from alxas.surrogate.scattering import edge
from alxas.surrogate.scattering.features import features_of
from alxas.surrogate.scattering.layer import by_shape, fine_structure
from alxas.surrogate.scattering.members import DEGREES, Inputs, Members
from alxas.surrogate.scattering.potentials import Potentials, potentials_of
from alxas.surrogate.threads import across_cores, shares

MOST_SCATTERERS = 64
MOST_LABELS = 4000
_BEYOND_FMS = 3.0  # Å; atoms out to here do not scatter, but count in the composition


class ScatteringSettings(Settings):
    members: int = Field(48, ge=2, le=1024)
    resolution: float = Field(1.0, gt=0, le=4)
    """The spacing of the energies at which the scattering is solved. Twice the spacing takes half the time."""
    tuning_steps: int = Field(60, ge=0)
    """Steps that tune each kernel. Retraining takes an eighth as many."""
    calibration_sites: int = Field(120, ge=1)
    """How many left-out labels σ is fitted to."""


@dataclass(frozen=True)
class Layout:
    """What the labels fix about FEFF's calculation."""

    fms_radius: float
    l_max: list[int]  # by atomic number; −1 for padding and for elements that never scattered


class Scattering(DifferentiableModel[ScatteringSettings]):
    recipe = "scattering"
    settings_type = ScatteringSettings
    learns_from_all_absorbers = True
    sites_at_once, sites_worth_sharing = 32, 0

    members: Members
    layout: Layout
    tables: dict[str, Tensor]
    _known: dict[str, tuple[Tensor, ...]]

    @property
    def radius(self) -> float:
        return self.layout.fms_radius + _BEYOND_FMS

    def refusal(self, site: Site) -> str | None:
        if reason := super().refusal(site):
            return reason
        numbers = cluster_around(site, self.layout.fms_radius).numbers
        if len(numbers) < 2 or not set(numbers[1:].tolist()) <= self.members.scatterers:
            return "no label shows how its neighbours scatter. Label such structures and train on them."
        return _too_large(len(numbers))

    def spectra(self, batch: Batch) -> Tensor:
        return self.spectra_on(batch, self.energy)

    def spectra_on(self, batch: Batch, grid: np.ndarray) -> Tensor:
        """Any grid is as good as the model's own, since the layer works on FEFF's mesh."""

        def solved(rows: slice) -> Tensor:
            potentials, inputs = self._describe(part := batch[rows])
            return self._solve(part, potentials, self.members.mean(inputs, self._blocks), grid)[0]

        return torch.cat(list(across_cores(solved, self._shares(len(batch)), self.device)))

    def _shares(self, count: int) -> list[slice]:
        return shares(count, self.sites_at_once, self.device)

    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, Tensor]:
        batch = self.batch(sites)
        potentials, inputs = self._describe(batch)
        curves, deviations = self.members.mean(inputs, self._blocks), self.members.deviations(inputs, self._blocks)
        return self._solve(batch, potentials, curves, self.energy, deviations)

    @property
    def _blocks(self) -> int:
        """Each potential's phase shifts, then the kinetic energy, the background with the amplitude, and the edge."""
        return self.members.potentials + 3

    def _describe(self, batch: Batch) -> tuple[Potentials, Inputs]:
        potentials = potentials_of(batch, self.tables["elements"])
        numbers = batch.numbers.gather(1, potentials.centres) * potentials.members.any(dim=1)
        return potentials, Inputs(*features_of(potentials, self._l_max(batch) >= 0), numbers)

    def _l_max(self, batch: Batch) -> Tensor:
        outside = torch.linalg.vector_norm(batch.vectors.detach(), dim=-1) > self.layout.fms_radius
        return batch.numbers.new_tensor(self.layout.l_max)[batch.numbers].masked_fill(outside, -1)

    def _solve(
        self,
        batch: Batch,
        potentials: Potentials,
        curves: list[Tensor],
        grid: np.ndarray,
        deviations: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """μ at the members' mean and, to first order in their departures from it, their spread."""
        shifts, kinetic, background, amplitude, edge_energy = _unpacked(curves)
        momentum, t = torch.sqrt(2 * kinetic), (torch.exp(2j * shifts) - 1) / 2j
        chi, by_t = torch.zeros_like(momentum), torch.zeros_like(t)
        for rows, order, groups in by_shape(self._l_max(batch)):
            kinds = potentials.kinds[rows].gather(1, order)
            t_atoms = t[rows].take_along_dim(kinds[..., None, None], dim=1).permute(0, 3, 1, 2)
            chi[rows], by_atom = fine_structure(
                pick(batch.vectors[rows], order) / edge.BOHR, momentum[rows], t_atoms, groups
            )
            by_t[rows] = torch.einsum("benl,bnp->bple", by_atom, pick(potentials.members[rows], order).to(t))
        offsets = torch.from_numpy(grid - self.energy[0]).to(edge_energy) - edge_energy
        phase = torch.exp(2j * shifts[:, 0, 1].real)
        absorption = background + amplitude * phase * chi
        mu = self._on_grid(absorption, offsets)
        if deviations is None:
            return mu, torch.zeros_like(mu)

        errors = [deviations[:, block, None, None] * self.members.errors(block) for block in range(self._blocks)]
        d_shifts, d_kinetic, d_background, d_amplitude, d_edge = _unpacked(errors)
        by_shifts, slope = by_t * (1 + 2j * t), self.tables["slope"].to(t)
        # χ's slope along the mesh, less what the phase shifts cause, is its slope with the kinetic energy.
        by_kinetic = (chi @ slope - (by_shifts * (shifts @ slope)).sum(dim=(1, 2))) / (kinetic @ slope)
        d_chi = torch.einsum("bmple,bple->bme", d_shifts, by_shifts) + d_kinetic * by_kinetic[:, None]
        d_chi = d_chi + 2j * d_shifts[:, :, 0, 1].real * chi[:, None]
        change = d_background + phase[:, None] * (d_amplitude * chi[:, None] + amplitude[:, None] * d_chi)
        members = self._on_grid(absorption[:, None] + change, offsets[:, None] - d_edge)
        return mu, (members - mu[:, None]).square().mean(dim=1).sqrt()

    def _on_grid(self, absorption: Tensor, offsets: Tensor) -> Tensor:
        mu = torch.view_as_real(absorption).flatten(-2) @ self.tables["cutoff"]
        return edge.on_grid(mu, offsets, self.tables["mesh"], self.tables["mesh_slope"])

    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> HeldOut:
        labels = self._usable(labels, rng)
        if not warm:
            self._lay_out(labels)
        with torch.no_grad(), progress.bar("training", 3) as advance:
            columns = [torch.stack(column) for column in zip(*self._examples(labels), strict=True)]
            advance(1)
            inputs, groups = Inputs(*columns[:3]), torch.from_numpy(molecule_ids(labels)).to(self.device)
            steps = self.settings.tuning_steps // (8 if warm else 1)
            left_out, deviations = self.members.fit(inputs, columns[3:], groups, self.settings.members, steps, rng)
            advance(1)
            own = [row for row, label in enumerate(labels) if label.site.absorber == self.absorber]
            chosen = rng.permutation(own)[: self.settings.calibration_sites]

            def solved(share: slice) -> tuple[Tensor, Tensor]:
                rows = torch.from_numpy(chosen[share])
                batch, curves = self.batch([labels[row].site for row in rows]), [curve[rows] for curve in left_out]
                return self._solve(
                    batch, potentials_of(batch, self.tables["elements"]), curves, self.energy, deviations[rows]
                )

            parts = list(across_cores(solved, self._shares(len(chosen)), self.device))
        mu, spread = (torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))
        return HeldOut([labels[row] for row in chosen], mu, spread)

    def _usable(self, labels: Sequence[Label], rng: np.random.Generator) -> list[Label]:
        """Beyond MOST_LABELS the regression's cubic cost buys little: the newest half and a sample of the rest stay."""
        usable = [label for label in labels if label.packed_curves]
        if sum(label.site.absorber == self.absorber for label in usable) < 2:
            raise AlxasError(
                "The scattering recipe learns from FEFF's phase shifts at a K edge, and these labels hold none. "
                "Use --recipe direct, or make labels with `alxas label`."
            )
        if len(usable) > MOST_LABELS:
            older = np.sort(rng.permutation(len(usable) - MOST_LABELS // 2)[: MOST_LABELS // 2])
            usable = [usable[row] for row in older] + usable[-MOST_LABELS // 2 :]
        return usable

    def _lay_out(self, labels: Sequence[Label]) -> None:
        label = next(label for label in labels if label.site.absorber == self.absorber)
        curves, points = label.curves, len(label.energy)
        assert curves is not None
        if reason := _too_large(len(cluster_around(label.site, curves.fms_radius).numbers)):
            raise AlxasError(f"{label.site.name}: {reason}")
        elements = sorted(self.domain.elements)
        solved = edge.solved_energies(
            curves.mesh, curves.kinetic.imag, curves.fermi_index, points, self.settings.resolution
        )
        cutoff = edge.cutoff_matrix(curves.mesh, points, curves.fermi_index) @ edge.interpolation_matrix(
            curves.mesh, solved
        )
        mesh, nodes = label.energy - label.energy[curves.fermi_index], curves.mesh[solved].real
        tables = {
            "cutoff": np.stack([cutoff.imag.T, cutoff.real.T], axis=1).reshape(-1, points),
            "mesh": mesh, "mesh_slope": edge.slope_matrix(mesh), "nodes": nodes, "slope": edge.slope_matrix(nodes),
            "branches": np.full((elements[-1] + 1, DEGREES, 1), np.nan),
        }  # fmt: skip
        self.tables = {
            name: torch.tensor(table, dtype=torch.float32, device=self.device) for name, table in tables.items()
        }
        self.tables["elements"] = torch.tensor(elements, device=self.device)
        self.layout = Layout(curves.fms_radius, [-1] * (elements[-1] + 1))
        self.members, self._known = Members(elements), {}

    def _examples(self, labels: Sequence[Label]) -> list[tuple[Tensor, ...]]:
        """Each label's inputs and targets. Those of the last fit are kept, so that retraining computes only the new."""
        new = [label for label in labels if label.site.key not in self._known]
        targets = [self._targets(label) for label in new]

        def describe(share: slice) -> None:
            _, inputs = self._describe(self.batch([label.site for label in new[share]]))
            for row, (label, (present, blocks)) in enumerate(zip(new[share], targets[share], strict=True)):
                self._known[label.site.key] = (
                    inputs.local[row],
                    inputs.whole[row],
                    inputs.numbers[row] * present,
                    *blocks,
                )

        list(across_cores(describe, self._shares(len(new)), self.device))
        self._known = {label.site.key: self._known[label.site.key] for label in labels}
        return [self._known[label.site.key] for label in labels]

    def _targets(self, label: Label) -> tuple[Tensor, list[Tensor]]:
        """Which potentials the label has, and its blocks of curves at the energies that are solved."""
        curves, elements = label.curves, self.tables["elements"].tolist()
        assert curves is not None
        mesh, branches = curves.mesh[: len(label.energy)].real, self.tables["branches"]
        at = np.abs(mesh[:, None] - self.tables["nodes"].cpu().numpy()).argmin(axis=0)
        shifts = np.zeros((1 + len(elements), DEGREES, len(at)), complex)
        for index, (number, rows) in enumerate(zip(curves.numbers, curves.phase_shifts, strict=True)):
            self.layout.l_max[number] = min(curves.l_max[index], DEGREES - 1)
            rows, degrees = rows[:DEGREES, : len(mesh)], slice(len(rows))
            rows = (np.unwrap(rows.real, period=np.pi) + 1j * rows.imag)[:, at]
            # A phase shift is defined modulo π. At the highest energy it varies least, so branches are matched there.
            if branches[number, 0].isnan():
                branches[number, degrees] = torch.tensor(rows[:, -1:].real)
            turns = np.rint((rows[:, -1:].real - branches[number, degrees].cpu().numpy()) / np.pi)
            shifts[index and 1 + elements.index(number), degrees] = rows - np.pi * turns
        amplitude = curves.amplitude[at] * np.exp(-2j * shifts[0, 1].real)
        blocks = [*shifts, curves.kinetic[at], np.stack([curves.background[at], amplitude])]
        flat = [np.ascontiguousarray(block).view(float).ravel() for block in blocks]
        flat.append(label.energy[curves.fermi_index, None] - self.energy[0])
        present = torch.tensor(shifts.any(axis=(1, 2)), device=self.device)
        return present, [torch.tensor(block, dtype=torch.float32, device=self.device) for block in flat]

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return self.members.state() | {f"layer.{name}": table for name, table in self.tables.items()}, asdict(
            self.layout
        )

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        self.tables = {name[6:]: tensors.pop(name) for name in list(tensors) if name.startswith("layer.")}
        self.layout, self.members, self._known = Layout(**values), Members(self.tables["elements"].tolist()), {}
        self.members.restore(tensors, self._blocks)


def _unpacked(blocks: list[Tensor]) -> tuple[Tensor, ...]:
    """Phase shifts (..., P, L, E); kinetic energy, background and amplitude (..., E); the edge (..., 1)."""

    def as_complex(block: Tensor, rows: int) -> Tensor:
        return torch.view_as_complex(block.unflatten(-1, (rows, -1, 2)).contiguous())

    shifts = as_complex(torch.stack(blocks[:-3], dim=-2), DEGREES)
    return shifts, as_complex(blocks[-3], 1)[..., 0, :], *as_complex(blocks[-2], 2).unbind(dim=-2), blocks[-1]


def _too_large(scatterers: int) -> str | None:
    if scatterers <= MOST_SCATTERERS:
        return None
    return (
        f"{scatterers} atoms scatter around the absorber, and the scattering model takes at most {MOST_SCATTERERS}. "
        "Use the direct model."
    )
