"""From self-consistent wells to the photoelectron's curves, with a self-energy that follows the local density.

Hartree and bohr, for M variants of each of B sites, P potentials, L values of l, C final states and E energies.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from alxas.physics.embedding import NORMALISED_AT
from alxas.physics.free_atoms import CoreLevel, on_radii
from alxas.physics.green import Sphere
from alxas.physics.radial import dipole_integrals, waves_in
from alxas.physics.self_consistent import SettledWells
from alxas.physics.self_energy import self_energy

_FROM_S = {1: {1: 1 / 3, -2: 2 / 3}}
TRANSITIONS = {
    "K": _FROM_S,
    "L1": _FROM_S,
    "L2": {2: {2: 2 / 3}, 0: {-1: 1 / 3}},
    "L3": {2: {2: 1 / 15, -3: 3 / 5}, 0: {-1: 1 / 3}},
}
"""By edge and final l, the angular weight of each final κ."""
_ORBITAL_TAIL = 1.5  # beyond the well, which the 1s orbitals of the lightest atoms outreach


@dataclass(frozen=True)
class Photoelectron:
    """All energies (E,) are complex, and count from the Fermi level. The results are in their precision."""

    state: SettledWells
    level: CoreLevel
    wells: Tensor  # (B, M, P, samples) with the core hole, if there is one
    fermi_level: Tensor  # (B, M) above their flat level

    def kinetic(self, energies: Tensor) -> Tensor:
        """(B, M, E) between the wells."""
        return self.fermi_level[..., None] + energies - self._between_wells(energies)

    def phase_factors(self, energies: Tensor, degrees: int) -> Tensor:
        """(B, M, P, L, E) exp(2iδ), without spin–orbit coupling."""
        local = self_energy(self.state.densities, energies.real) - self._between_wells(energies)[:, None]
        radii = self.state.potentials.well[:, None].to(energies.real)
        kinetic = self.kinetic(energies)[:, :, None]
        every_l = torch.arange(degrees, device=radii.device)
        return waves_in(self.wells, radii, kinetic, every_l, self_energy=local[:, None]).phase_factors

    def transitions(self, energies: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The background (B, M, E), amplitudes (B, M, C, E) and cross-section (B, M, E), without the self-energy."""
        finals = TRANSITIONS[self.level.edge]
        channels = [(degree, kappa, weight) for degree, kappas in finals.items() for kappa, weight in kappas.items()]
        degrees, kappas, weights = (torch.tensor(one, device=energies.device) for one in zip(*channels, strict=True))
        energies = torch.cat([energies, NORMALISED_AT + 1j * energies.imag.amax(dim=0, keepdim=True)])
        well = self.state.potentials.well[:, :1].to(energies.real)
        waves = waves_in(self.wells[:, :, 0], well, self.fermi_level[..., None] + energies, degrees, kappas)
        sphere = Sphere.of(well, well + _ORBITAL_TAIL, 6)
        orbital = on_radii(self.level.orbital.to(well).expand(len(well), 1, -1), sphere.radii)
        source = (sphere.weights * sphere.radii * orbital).movedim(-1, 0)
        atomic, amplitudes = dipole_integrals(source[..., None, None], *sphere.waves(waves), waves.momentum)

        weights = weights[:, None] * (self.level.energy + energies.real)  # the absorption grows as the photon's energy
        cross_section = (weights * amplitudes / waves.phase_factors).abs().sum(dim=2)
        weights = weights / cross_section[..., None, -1:]
        by_kappa = (weights * amplitudes).split([len(kappas) for kappas in finals.values()], dim=2)
        by_degree = torch.stack([part.sum(dim=2) for part in by_kappa], dim=2)
        background = (weights * atomic).sum(dim=2)
        return background[..., :-1], by_degree[..., :-1], cross_section[..., :-1] / cross_section[..., -1:]

    def _between_wells(self, energies: Tensor) -> Tensor:
        """(B, 1, E) the self-energy there."""
        return self_energy(self.state.interstitial_density, energies.real)[:, None]
