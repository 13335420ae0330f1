"""What FEFF's curves have beyond the physics of overlapped atoms, and how the two make the curves together.

`SelfConsistency` is all that the `correction` learner learns. It is measured on each label, and predicted for any
other site. Hartree and bohr; B sites, P potentials, L values of l, C final states, E energies.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.curves import Curves
from alxas.dataset.labels import Label
from alxas.models.scattering.layout import DEGREES, Layout, as_complex, curves_of, flattened
from alxas.models.scattering.matching import phase_factors_of
from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.embedding import Embedding, embedding_of
from alxas.physics.fermi_level import count_electrons
from alxas.physics.inputs import ScatteringInputs, phase_shifts_of
from alxas.physics.wells import SHAPES, Wells

# An electron gas's self-energy is about ρ^(1/3) f(E / ρ^(1/2)): its size goes as exchange, its onset as the plasmon.
_SIZE_POWER, _ONSET_POWER = 1 / 3, 1 / 2
_MOST_ERROR = 0.004 * HARTREE  # of FEFF's background, per Hartree of the step at the well's end
_RESONANT = 0.15  # the share by which the lifetime changes the absorption near a resonance


@dataclass(frozen=True)
class SelfConsistency:
    amounts: Tensor  # (B, P, SHAPES) of `Wells.corrected`
    fermi_level: Tensor  # (B,) on the scale of the overlapped potential; the count of electrons starts from it
    deficit: Tensor  # (B,) the electrons per atom that this count misses at the true Fermi level
    edge: Tensor  # (B,) eV from the layout's origin, without the shift by the neighbours' potential
    self_energy: Tensor  # (B, E) complex, at the reference density
    alternation: Tensor  # (B, E) complex: what FEFF's background gains at an even radial point, and loses at an odd
    # What remains of FEFF's curves when ours are taken away:
    phase_factors: Tensor  # (B, P, L, E)
    background: Tensor  # (B, E)
    amplitudes: Tensor  # (B, C, E)

    def rows(self) -> tuple[Tensor, Tensor]:
        """As real numbers: (B, P, ·) for the potentials, and (B, ·) for the site as a whole.

        A change of 1 in a curve without units counts like one of 1 eV in an energy.
        """
        local = flattened(self.amounts.flatten(0, 1), self.phase_factors.flatten(0, 1) / HARTREE)
        levels = torch.stack([self.fermi_level, self.deficit, self.edge / HARTREE], dim=1)
        absorption = torch.cat([self.alternation[:, None], self.background[:, None], self.amplitudes], dim=1)
        return local.unflatten(0, self.amounts.shape[:2]), flattened(levels, self.self_energy, absorption / HARTREE)

    @classmethod
    def from_rows(cls, local: Tensor, whole: Tensor) -> SelfConsistency:
        phase_factors = as_complex(local[..., SHAPES:], DEGREES) * HARTREE
        fermi_level, deficit, edge = whole[:, :3].unbind(dim=1)
        curves = as_complex(whole[:, 3:], (whole.shape[1] - 3) // (2 * phase_factors.shape[-1]))
        absorption = curves[:, 1:] * HARTREE
        return cls(
            amounts=local[..., :SHAPES],
            fermi_level=fermi_level,
            deficit=deficit,
            edge=edge * HARTREE,
            self_energy=curves[:, 0],
            alternation=absorption[:, 0],
            phase_factors=phase_factors,
            background=absorption[:, 1],
            amplitudes=absorption[:, 2:],
        )


@dataclass(frozen=True)
class Physics:
    """Turns wells and what self-consistency adds to them into curves, and a label back into the latter."""

    layout: Layout
    floor: float  # between core and valence states
    density: float  # the reference for the self-energy: a typical interstitial 4πρ
    self_energy_slope: Tensor  # (E,) complex, by the logarithm of that density

    @classmethod
    def of(cls, layout: Layout, label: Label, wells: Wells, floor: float) -> Physics:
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
        error = _integration_error(curves, solved, ours, step_of(wells))
        return SelfConsistency(
            amounts,
            fermi_level,
            deficit,
            edge,
            self_energy,
            alternation=parity_of(wells)[:, None] * error,
            phase_factors=phase_factors_of(curves, solved, layout.device) - ours.phase_factors,
            background=ours.background.new_tensor(curves.background[solved]) - ours.background - error,
            amplitudes=ours.amplitudes.new_tensor(amplitudes) - ours.amplitudes,
        )

    def with_counted_level(self, wells: Wells, effects: SelfConsistency, choices: Choices) -> SelfConsistency:
        """The Fermi level moves to where the corrected wells hold their electrons."""
        corrected = wells.corrected(effects.amounts)
        count = count_electrons(corrected, effects.fermi_level, self.floor, self.layout.radii, choices)
        return replace(effects, fermi_level=count.level_at(effects.deficit))

    def inputs(self, wells: Wells, effects: SelfConsistency) -> ScatteringInputs:
        ours, kinetic = self._embedding(wells.corrected(effects.amounts), effects.fermi_level, effects.self_energy)
        return ScatteringInputs(
            self.layout.mesh,
            self.layout.final_l,
            edge=effects.edge - HARTREE * wells.potentials.at_nuclei[:, 0],
            kinetic=kinetic,
            phase_shifts=phase_shifts_of(ours.phase_factors + effects.phase_factors),
            background=ours.background + effects.background + parity_of(wells)[:, None] * effects.alternation,
            amplitudes=ours.amplitudes + effects.amplitudes,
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


def parity_of(wells: Wells) -> Tensor:
    """(B,) 1 where the absorber's well ends at an even point of FEFF's radial grid, and −1 at an odd one."""
    return 1 - 2 * (wells.potentials.last_point[:, 0] % 2)


def step_of(wells: Wells) -> Tensor:
    """(B,) in the potential, where the absorber's well ends."""
    return wells.profile[:, 0, -1].abs()


def _integration_error(curves: Curves, solved: np.ndarray, ours: Embedding, step: Tensor) -> Tensor:
    """(1, E) the error of FEFF's background, of a few per cent where the absorber's well ends in a high step.

    Its sign alternates from one radial point to the next. It shows in one label, since the background then departs
    from the cross-section by more than the lifetime explains. At a resonance the lifetime does far more, and hides it.
    """
    if curves.cross_section is None:
        return torch.zeros_like(ours.background)
    explained = ours.background.imag / ours.cross_section
    background = explained.new_tensor(curves.background[solved].imag)
    cross_section = explained.new_tensor(curves.cross_section[solved])
    error = (background - explained * cross_section) / (1 + ((explained - 1) / _RESONANT).square())
    return 1j * error.clamp(-_MOST_ERROR * step, _MOST_ERROR * step)


def _self_energy_of(label: Label, layout: Layout) -> Tensor:
    """(E,) between the wells, counted from its value at the Fermi level."""
    curves = curves_of(label)
    shift = (curves.mesh - curves.kinetic)[layout.mesh.solved]
    return torch.tensor(shift - shift[0].real, dtype=torch.complex64, device=layout.device)
