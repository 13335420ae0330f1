"""Thermal motion: how much the distance between two atoms varies, and what that does to a path. Å, eV, u and kelvin."""

import torch
from ase import units
from torch import Tensor

_HBAR = units._hbar * units.J * units.s  # in ASE's units of energy and time


def einstein_variance(stiffness: Tensor, mass: Tensor, temperature: float) -> Tensor:
    """σ² in Å² of an oscillator with this stiffness in eV/Å² and reduced mass: ħω coth(ħω / 2kT) / 2κ.

    Sevillano, Meuth and Rehr, Phys. Rev. B 20, 4908 (1979).
    """
    zero_point = _HBAR * torch.sqrt(stiffness / mass) / 2
    occupied = torch.tanh(zero_point / (units.kB * temperature)) if temperature else 1.0
    return zero_point / stiffness / occupied


def third_cumulant(variance: Tensor, variance_at_rest: Tensor, anharmonicity: Tensor) -> Tensor:
    """C₃ in Å³ of a slightly anharmonic oscillator, from its σ² now and at 0 K: (2κ₃ / κ) (3σ⁴ − 2σ₀⁴).

    `anharmonicity` is 2κ₃ / κ in 1/Å, for the potential κx²/2 − κ₃x³. Frenkel and Rehr, Phys. Rev. B 48, 585 (1993).
    """
    return anharmonicity * (3 * variance**2 - 2 * variance_at_rest**2)


def variance_weights(vectors: Tensor, paths: Tensor) -> Tensor:
    """(P, legs, legs) w such that a path's σ² is Σ w[i, j] σ²[i, j], over the pairs of its atoms.

    To first order a path's half length changes by Σ bᵢ·uᵢ, where uᵢ is an atom's displacement and bᵢ is half the
    difference of the directions in which the path arrives and leaves. The bᵢ add up to zero. So where displacements
    correlate alike in all directions, the variance is −½ Σ bᵢ·bⱼ σ²[i, j]. vectors: (N, 3). paths: (P, legs).
    """
    directions = torch.nn.functional.normalize(vectors[paths.roll(-1, dims=1)] - vectors[paths], dim=-1)
    pulls = (directions.roll(1, dims=1) - directions) / 2
    return -(pulls @ pulls.mT) / 2


def thermal_terms(momentum: Tensor, length: Tensor, variance: Tensor, third: Tensor) -> tuple[Tensor, Tensor]:
    """Real factors (..., P, 3) and complex functions (3, K), whose product is the logarithm of ⟨exp(2ipr) R² / r²⟩.

    The half length r has the mean R and these cumulants, each (..., P). momentum: (K,) the complex p in 1/Å.
    Bunker, Nucl. Instrum. Methods 207, 437 (1983).
    """
    cumulants = torch.stack([length - 2 * variance / length, variance / 2, third / 6], dim=-1)
    return cumulants, (2j * momentum) ** torch.arange(1, 4, device=momentum.device)[:, None]
