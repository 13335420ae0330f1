"""What FEFF's curves have beyond the physics of overlapped atoms, and how the two make the curves together.

`SelfConsistency` is all that the `correction` learner learns. It is measured on each label, and predicted for any
other site. Hartree and bohr; B sites, P potentials, L values of l, C final states, E energies.
"""

from dataclasses import dataclass, replace
from math import pi

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.labels import Label
from alxas.models.scattering.layout import DEGREES, Layout, as_complex, curves_of, flattened
from alxas.models.scattering.matching import phase_factors_of
from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.embedding import Embedding, embedding_of
from alxas.physics.fermi_level import count_electrons
from alxas.physics.inputs import ScatteringInputs
from alxas.physics.wells import SHAPES, Wells

# An electron gas's self-energy is about ρ^(1/3) f(E / ρ^(1/2)): its size goes as exchange, its onset as the plasmon.
_SIZE_POWER, _ONSET_POWER = 1 / 3, 1 / 2


@dataclass(frozen=True)
class SelfConsistency:
    amounts: Tensor  # (B, P, SHAPES) of `Wells.corrected`
    fermi_level: Tensor  # (B,) on the scale of the overlapped potential; the count of electrons starts from it
    deficit: Tensor  # (B,) the electrons per atom that this count misses at the true Fermi level
    edge: Tensor  # (B,) eV from the layout's origin, without the shift by the neighbours' potential
    self_energy: Tensor  # (B, E) complex, at the reference density
    remainder: Embedding  # FEFF's curves less ours

    def rows(self) -> tuple[Tensor, Tensor]:
        """As real numbers: (B, P, ·) for the potentials, and (B, ·) for the site as a whole."""
        remainder = self.remainder
        local = flattened(self.amounts.flatten(0, 1), remainder.phase_factors.flatten(0, 1) / HARTREE)
        levels = torch.stack([self.fermi_level, self.deficit, self.edge / HARTREE], dim=1)
        curves = self.self_energy, remainder.background / HARTREE, remainder.amplitudes / HARTREE
        return local.unflatten(0, self.amounts.shape[:2]), flattened(levels, *curves)

    @classmethod
    def from_rows(cls, local: Tensor, whole: Tensor) -> "SelfConsistency":
        phase_factors = as_complex(local[..., SHAPES:], DEGREES) * HARTREE
        fermi_level, deficit, edge = whole[:, :3].unbind(dim=1)
        curves = as_complex(whole[:, 3:], (whole.shape[1] - 3) // (2 * phase_factors.shape[-1]))
        remainder = Embedding(phase_factors, curves[:, 1] * HARTREE, curves[:, 2:] * HARTREE)
        return cls(local[..., :SHAPES], fermi_level, deficit, edge * HARTREE, curves[:, 0], remainder)


@dataclass(frozen=True)
class Physics:
    """Turns wells and what self-consistency adds to them into curves, and a label back into the latter."""

    layout: Layout
    floor: float  # between core and valence states
    density: float  # the reference for the self-energy: a typical interstitial 4πρ
    self_energy_slope: Tensor  # (E,) complex, by the logarithm of that density

    @classmethod
    def of(cls, layout: Layout, label: Label, wells: Wells, floor: float) -> "Physics":
        """From a typical label and its wells."""
        self_energy = _self_energy_of(label, layout)
        mesh = layout.mesh
        slope = _SIZE_POWER * self_energy - _ONSET_POWER * mesh.energies * mesh.slope(self_energy)
        return cls(layout, floor, float(wells.interstitial_density), slope)

    def measured(self, label: Label, wells: Wells, amounts: Tensor) -> SelfConsistency:
        """Of one label, so that `inputs` gives back its curves. `amounts` are those that match its phase shifts."""
        layout = self.layout
        curves = curves_of(label)
        solved = layout.mesh.solved
        wells = wells.corrected(amounts)
        fermi_level = wells.interstitial + curves.kinetic[curves.fermi_index].real
        deficit = count_electrons(wells, fermi_level, self.floor, layout.radii, Choices()).central_deficit
        edge = float(label.energy[curves.fermi_index] - layout.origin) + HARTREE * wells.potentials.at_nuclei[:, 0]
        self_energy = _self_energy_of(label, layout)[None] - self._self_energy_change(wells)
        ours, _ = self._embedding(wells, fermi_level, self_energy)
        amplitudes = np.array([curves.amplitudes[final_l][solved] for final_l in layout.final_l])
        remainder = Embedding(
            phase_factors_of(curves, solved, layout.device) - ours.phase_factors,
            ours.background.new_tensor(curves.background[solved]) - ours.background,
            ours.amplitudes.new_tensor(amplitudes) - ours.amplitudes,
        )
        return SelfConsistency(amounts, fermi_level, deficit, edge, self_energy, remainder)

    def with_counted_level(self, wells: Wells, effects: SelfConsistency, choices: Choices) -> SelfConsistency:
        """The Fermi level moves to where the corrected wells hold their electrons."""
        corrected = wells.corrected(effects.amounts)
        count = count_electrons(corrected, effects.fermi_level, self.floor, self.layout.radii, choices)
        return replace(effects, fermi_level=count.level_at(effects.deficit))

    def inputs(self, wells: Wells, effects: SelfConsistency) -> ScatteringInputs:
        ours, kinetic = self._embedding(wells.corrected(effects.amounts), effects.fermi_level, effects.self_energy)
        remainder = effects.remainder
        return ScatteringInputs(
            self.layout.mesh,
            self.layout.final_l,
            edge=effects.edge - HARTREE * wells.potentials.at_nuclei[:, 0],
            kinetic=kinetic,
            phase_shifts=_phase_shifts(ours.phase_factors + remainder.phase_factors),
            background=ours.background + remainder.background,
            amplitudes=ours.amplitudes + remainder.amplitudes,
        )

    def _embedding(self, corrected: Wells, fermi_level: Tensor, self_energy: Tensor) -> tuple[Embedding, Tensor]:
        """Our own curves, and the kinetic energy (B, E)."""
        mesh = self.layout.mesh
        bare = (fermi_level - corrected.interstitial)[:, None] + torch.complex(mesh.energies, mesh.heights)
        kinetic = bare - self_energy - self._self_energy_change(corrected)
        return embedding_of(corrected, self.layout.edge, DEGREES, bare, kinetic), kinetic

    def _self_energy_change(self, wells: Wells) -> Tensor:
        """(B, E) from the reference density to the site's. Bounded, since it is linear."""
        return torch.tanh(torch.log(wells.interstitial_density / self.density))[:, None] * self.self_energy_slope


def _self_energy_of(label: Label, layout: Layout) -> Tensor:
    """(E,) between the wells, counted from its value at the Fermi level."""
    curves = curves_of(label)
    shift = (curves.mesh - curves.kinetic)[layout.mesh.solved]
    return torch.tensor(shift - shift[0].real, dtype=torch.complex64, device=layout.device)


def _phase_shifts(phase_factors: Tensor) -> Tensor:
    """δ from exp(2iδ), without jumps of π along the energies."""
    shifts = torch.log(phase_factors) / 2j
    jumps = torch.round(shifts.detach().real.diff(prepend=shifts.detach().real[..., :1]) / pi)
    return shifts - pi * jumps.cumsum(dim=-1)
