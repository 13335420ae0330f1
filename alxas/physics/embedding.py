"""From the wells to the curves that a spectrum is made of: phase shifts, and the absorber's dipole transitions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from alxas.physics.edge import HARTREE
from alxas.physics.radial import SAMPLES, core_orbital, waves_in
from alxas.physics.wells import Wells

FINAL_STATES = {"K": {1: 1}, "L1": {1: 1}, "L2": {2: 2, 0: 1}, "L3": {2: 2, 0: 1}}
"""For each edge, the l that the dipole rule allows, and their weights: the greater of the initial and final l."""
NORMALISED_AT = 50 / HARTREE  # above the Fermi level, FEFF's atomic absorption is 1


@dataclass(frozen=True)
class Embedding:
    """Complex curves of B sites, for P potentials, L values of l, C final states and E energies."""

    phase_factors: Tensor  # (B, P, L, E) exp(2iδ)
    background: Tensor  # (B, E) the absorption of the embedded atom alone
    amplitudes: Tensor  # (B, C, E) what multiplies χ of each final state
    cross_section: Tensor  # (B, E) real: the squared dipole elements, which for a long lifetime are Im background


def embedding_of(wells: Wells, edge: str, degrees: int, bare: Tensor, kinetic: Tensor) -> Embedding:
    """bare, kinetic: (B, E) in Hartree from the Fermi level on, without and with the photoelectron's self-energy.

    The self-energy is taken to be the same inside the wells as between them. As in our FEFF templates, the transitions
    are those of the ground state's potential.
    """
    radii = wells.potentials.well
    samples = wells.at(SAMPLES)
    scattered = waves_in(samples, radii, kinetic[:, None], torch.arange(degrees, device=radii.device))

    final_l = torch.tensor(list(FINAL_STATES[edge]), device=radii.device)
    weights = radii.new_tensor(list(FINAL_STATES[edge].values()))[:, None]
    normalised_at = torch.complex(bare[:, :1].real + NORMALISED_AT, bare[:, -1:].imag)
    excited = waves_in(samples[:, 0], radii[:, 0], torch.cat([bare, normalised_at], dim=1), final_l)
    source = excited.radii * core_orbital(edge, int(wells.potentials.numbers[0, 0]), excited.radii)
    atomic, amplitudes = excited.absorption(source / source.detach().abs().amax(dim=0))
    background = (weights * atomic).sum(dim=1)
    norm = background[:, -1:].imag
    amplitudes = weights * amplitudes / norm[:, None]
    cross_section = (amplitudes / excited.phase_factors).abs().sum(dim=1)
    return Embedding(scattered.phase_factors, background[:, :-1] / norm, amplitudes[..., :-1], cross_section[:, :-1])
