"""`--recipe scattering`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from alxas.dataset.labels import Label
from alxas.dataset.splits import molecule_ids
from alxas.errors import AlxasError
from alxas.models.model import DifferentiableModel, HeldOut
from alxas.models.scattering.features import features_of
from alxas.models.scattering.layout import Layout, unpacked
from alxas.models.scattering.members import Inputs, Members
from alxas.models.threads import across_cores, shares
from alxas.physics import edge
from alxas.physics.batch import Batch, pick
from alxas.physics.layer import by_shape, fine_structure
from alxas.physics.potentials import Potentials, potentials_of
from alxas.progress import Progress
from alxas.settings import Settings
from alxas.structures.clusters import cluster_around
from alxas.structures.sites import Site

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


class Scattering(DifferentiableModel[ScatteringSettings]):
    recipe = "scattering"
    settings_type = ScatteringSettings
    learns_from_all_absorbers = True
    sites_at_once, sites_worth_sharing = 32, 0

    members: Members
    layout: Layout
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
            return self._solve(part, potentials, self.members.mean(inputs), grid)[0]

        return torch.cat(list(across_cores(solved, self._shares(len(batch)), self.device)))

    def _shares(self, count: int) -> list[slice]:
        return shares(count, self.sites_at_once, self.device)

    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, ...]:
        mu, members, hints = self._members(sites)
        return mu, _spread(mu, members), hints

    def member_spectra(self, sites: Sequence[Site]) -> Tensor:
        with torch.no_grad():
            parts = across_cores(lambda rows: self._members(sites[rows])[1], self._shares(len(sites)), self.device)
            return torch.cat(list(parts)).transpose(0, 1)

    def covariance(self, sites: Sequence[Site]) -> np.ndarray:
        def described(rows: slice) -> Inputs:
            return self._describe(self.batch(sites[rows]))[1]

        with torch.no_grad():
            inputs = Inputs.joined(across_cores(described, self._shares(len(sites)), self.device))
            return self.members.covariance(inputs).cpu().numpy()

    def _members(self, sites: Sequence[Site]) -> tuple[Tensor, ...]:
        batch = self.batch(sites)
        potentials, inputs = self._describe(batch)
        curves = self.members.mean(inputs)
        deviations = self.members.deviations(inputs)
        return *self._solve(batch, potentials, curves, self.energy, deviations), inputs.of_absorber

    def _describe(self, batch: Batch) -> tuple[Potentials, Inputs]:
        potentials = potentials_of(batch, self.layout.elements)
        numbers = batch.numbers.gather(1, potentials.centres) * potentials.members.any(dim=1)
        return potentials, Inputs(*features_of(potentials, self.layout.l_max_of(batch) >= 0), numbers)

    def _solve(
        self,
        batch: Batch,
        potentials: Potentials,
        curves: list[Tensor],
        grid: np.ndarray,
        deviations: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """μ at the members' mean and, to first order in their departures from it, theirs (B, members, G)."""
        shifts, kinetic, background, amplitude, edge_energy = unpacked(curves)
        momentum = torch.sqrt(2 * kinetic)
        t = (torch.exp(2j * shifts) - 1) / 2j
        chi, by_t = torch.zeros_like(momentum), torch.zeros_like(t)
        for rows, order, groups in by_shape(self.layout.l_max_of(batch)):
            kinds = potentials.kinds[rows].gather(1, order)
            t_atoms = t[rows].take_along_dim(kinds[..., None, None], dim=1).permute(0, 3, 1, 2)
            chi[rows], by_atom = fine_structure(
                pick(batch.vectors[rows], order) / edge.BOHR, momentum[rows], t_atoms, groups
            )
            by_t[rows] = torch.einsum("benl,bnp->bple", by_atom, pick(potentials.members[rows], order).to(t))
        offsets = torch.from_numpy(grid - self.energy[0]).to(edge_energy) - edge_energy
        phase = torch.exp(2j * shifts[:, 0, 1].real)
        absorption = self.layout.filled_in(background + amplitude * phase * chi)
        mu = self.layout.spectrum(absorption, offsets)
        if deviations is None:
            return mu, mu[:, None]

        errors = [deviations[:, block, None, None] * self.members.errors(block) for block in range(self.members.blocks)]
        d_shifts, d_kinetic, d_background, d_amplitude, d_edge = unpacked(errors)
        by_shifts = by_t * (1 + 2j * t)
        slope = self.layout.tables["slope"].to(t)
        # χ's slope along the mesh, less what the phase shifts cause, is its slope with the kinetic energy.
        by_kinetic = (chi @ slope - (by_shifts * (shifts @ slope)).sum(dim=(1, 2))) / (kinetic @ slope)
        d_chi = torch.einsum("bmple,bple->bme", d_shifts, by_shifts) + d_kinetic * by_kinetic[:, None]
        d_chi = d_chi + 2j * d_shifts[:, :, 0, 1].real * chi[:, None]
        change = d_background + phase[:, None] * (d_amplitude * chi[:, None] + amplitude[:, None] * d_chi)
        return mu, self.layout.spectrum(absorption[:, None] + self.layout.splined(change), offsets[:, None] - d_edge)

    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> HeldOut:
        labels = self._usable(labels, rng)
        if not warm:
            self._lay_out(labels)
        with torch.no_grad(), progress.bar("training", 3) as advance:
            columns = [torch.stack(column) for column in zip(*self._examples(labels), strict=True)]
            advance(1)
            inputs = Inputs(*columns[:3])
            groups = torch.from_numpy(molecule_ids(labels)).to(self.device)
            steps = self.settings.tuning_steps // (8 if warm else 1)
            left_out, deviations = self.members.fit(inputs, columns[3:], groups, self.settings.members, steps, rng)
            advance(1)
            own = [row for row, label in enumerate(labels) if label.site.absorber == self.absorber]
            chosen = rng.permutation(own)[: self.settings.calibration_sites]

            def solved(share: slice) -> tuple[Tensor, Tensor]:
                rows = torch.from_numpy(chosen[share])
                batch = self.batch([labels[row].site for row in rows])
                curves = [curve[rows] for curve in left_out]
                potentials = potentials_of(batch, self.layout.elements)
                mu, members = self._solve(batch, potentials, curves, self.energy, deviations[rows])
                return mu, _spread(mu, members)

            parts = list(across_cores(solved, self._shares(len(chosen)), self.device))
        mu, spread = (torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))
        return HeldOut([labels[row] for row in chosen], mu, spread, inputs.of_absorber.cpu().numpy()[chosen])

    def _usable(self, labels: Sequence[Label], rng: np.random.Generator) -> list[Label]:
        """Beyond MOST_LABELS the regression's cubic cost buys little: the newest half and a sample of the rest stay."""
        usable = [label for label in labels if label.packed_curves]
        if sum(label.site.absorber == self.absorber for label in usable) < 2:
            raise AlxasError(
                "The scattering recipe learns from FEFF's phase shifts at a K edge, and these labels hold none. "
                "Use the direct recipe, or make labels with `alxas label`."
            )
        if len(usable) > MOST_LABELS:
            older = np.sort(rng.permutation(len(usable) - MOST_LABELS // 2)[: MOST_LABELS // 2])
            usable = [usable[row] for row in older] + usable[-MOST_LABELS // 2 :]
        return usable

    def _lay_out(self, labels: Sequence[Label]) -> None:
        label = next(label for label in labels if label.site.absorber == self.absorber)
        elements = sorted(self.domain.elements)
        self.layout = Layout.of(label, elements, self.settings.resolution, self.device)
        self.members, self._known = Members(elements), {}
        if reason := _too_large(len(cluster_around(label.site, self.layout.fms_radius).numbers)):
            raise AlxasError(f"{label.site.name}: {reason}")

    def _examples(self, labels: Sequence[Label]) -> list[tuple[Tensor, ...]]:
        """Each label's inputs and targets. Those of the last fit are kept, so that retraining computes only the new."""
        new = [label for label in labels if label.site.key not in self._known]
        targets = [self.layout.targets(label, self.energy[0]) for label in new]

        def describe(share: slice) -> None:
            _, inputs = self._describe(self.batch([label.site for label in new[share]]))
            for row, (label, (present, blocks)) in enumerate(zip(new[share], targets[share], strict=True)):
                own = inputs[row]
                self._known[label.site.key] = own.local, own.whole, own.numbers * present, *blocks

        list(across_cores(describe, self._shares(len(new)), self.device))
        self._known = {label.site.key: self._known[label.site.key] for label in labels}
        return [self._known[label.site.key] for label in labels]

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = self.members.state() | {f"layer.{name}": table for name, table in self.layout.tables.items()}
        return tensors, {"fms_radius": self.layout.fms_radius, "l_max": self.layout.l_max}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        tables = {name.removeprefix("layer."): tensors.pop(name) for name in list(tensors) if name.startswith("layer.")}
        self.layout = Layout(**values, tables=tables)
        self._known = {}
        self.members = Members(self.layout.elements.tolist())
        self.members.restore(tensors)


def _spread(mu: Tensor, members: Tensor) -> Tensor:
    return (members - mu[:, None]).square().mean(dim=1).sqrt()


def _too_large(scatterers: int) -> str | None:
    if scatterers <= MOST_SCATTERERS:
        return None
    return (
        f"{scatterers} atoms scatter around the absorber, and the scattering model takes at most {MOST_SCATTERERS}. "
        "Use the direct model."
    )
