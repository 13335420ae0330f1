"""What self-consistency and the core hole did to a label's wells, as told by its phase shifts."""

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.curves import Curves
from alxas.models.scattering.layout import DEGREES
from alxas.physics.edge import HARTREE
from alxas.physics.radial import NODES, SAMPLES, Waves, waves_in
from alxas.physics.wells import SHAPES, Wells

_HIGHEST = 22 / HARTREE  # above the Fermi level; higher up, the self-energy differs from place to place
_LOWEST = 0.05  # Hartree of kinetic energy
_TRIALS = np.linspace(-14, 14, 15) / HARTREE
_STEPS = 7
_LONGEST_STEP = 0.15  # Hartree
_PENALTY = 0.3  # per Hartree², against a misfit summed over eV


def matched_amounts(wells: Wells, curves: Curves) -> Tensor:
    """(1, P, SHAPES) the `Wells.corrected` amounts that best give the label's exp(2iδ) about the Fermi level.

    That puts each d or f resonance in its place. The wells are of one site, in the order of the label's potentials.
    """
    energy = curves.mesh[: curves.points].real
    used = np.flatnonzero((energy < _HIGHEST) & (curves.kinetic[: curves.points].real > _LOWEST))
    device = wells.profile.device
    kinetic = torch.tensor(curves.kinetic[used], dtype=torch.complex64, device=device)
    wanted = phase_factors_of(curves, used, device)
    degrees = torch.arange(DEGREES, device=device)
    is_known = degrees <= degrees.new_tensor(curves.l_max)[:, None]
    weights = is_known[..., None] * wells.profile.new_tensor(np.sqrt(np.gradient(energy[used]) * HARTREE))
    uncorrected = wells.at(SAMPLES)[0]
    at_samples = wells.shapes(uncorrected.new_tensor(SAMPLES))[0]
    at_nodes = wells.shapes(uncorrected.new_tensor(NODES))[0].permute(2, 1, 0)

    def waves(amounts: Tensor) -> Waves:
        """For amounts (..., P, SHAPES)."""
        well = uncorrected + (at_samples * amounts[..., None, :]).sum(dim=-1)
        return waves_in(well, wells.potentials.well[0].expand(amounts.shape[:-1]), kinetic, degrees)

    def misfit(waves: Waves) -> Tensor:
        return ((wanted - waves.phase_factors) * weights).flatten(-2)

    # A narrow resonance gives no hint of its place from afar, so the search starts from the best of a row of depths.
    trials = uncorrected.new_zeros(len(_TRIALS), len(wanted), SHAPES)
    trials[..., 1] = uncorrected.new_tensor(_TRIALS)[:, None]
    best = misfit(waves(trials)).abs().square().sum(dim=-1).argmin(dim=0)
    amounts = trials[best, torch.arange(len(wanted))]
    for _ in range(_STEPS):  # Gauss–Newton
        present = waves(amounts)
        jacobian = torch.stack([(present.phase_change(shape) * weights).flatten(1) for shape in at_nodes], dim=-1)
        curvature = (jacobian.mH @ jacobian).real + _PENALTY * torch.eye(SHAPES, device=device)
        descent = (jacobian.mH @ misfit(present)[..., None]).real[..., 0] - _PENALTY * amounts
        step = torch.linalg.solve(curvature, descent)
        amounts = amounts + step * (_LONGEST_STEP / step.norm(dim=1, keepdim=True)).clamp(max=1)
    return amounts[None]


def phase_factors_of(curves: Curves, energies: np.ndarray, device: torch.device) -> Tensor:
    """(P, DEGREES, E) the label's exp(2iδ) at these of its energies; 1 above a potential's highest l."""
    shifts = np.zeros((len(curves.numbers), DEGREES, len(energies)), complex)
    for potential, by_l in zip(shifts, curves.phase_shifts, strict=True):
        potential[: len(by_l)] = by_l[:DEGREES, energies]
    return torch.tensor(np.exp(2j * shifts), dtype=torch.complex64, device=device)
