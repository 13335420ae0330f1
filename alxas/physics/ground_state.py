"""The Fermi level and the atoms' charges in a small molecule of light atoms, before any self-consistency.

The Fermi level shifts the whole spectrum against the edge, and it depends on the molecule's orbitals in a way that no
sum over neighbours captures. So it is computed, coarsely: electrons are counted by a contour integral of the Green's
function within the Norman spheres, as in the first step of FEFF's `scmt` (see NOTICE). Each well is diagonalised once,
on a mesh that resolves light atoms only, and then costs next to nothing at any energy. `fermi_level` serves all other
systems. Hartree and bohr.
"""

from dataclasses import dataclass
from functools import cache
from math import pi

import numpy as np
import torch
from scipy.interpolate import BarycentricInterpolator
from torch import Tensor

from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.fermi_level import electrons_along, highest_l, returning_waves
from alxas.physics.potentials import Potentials
from alxas.physics.propagator import hankel
from alxas.physics.wells import SHELLS, gauss_legendre, wells_of

_DEGREES = 3  # s, p and d
_FIRST_GUESS = -9.0 / HARTREE
_APEX = _FIRST_GUESS + 5j / HARTREE
_BULGE = 60j / HARTREE
_LONGEST_STEP = 0.15
_FLOORS = tuple(-energy / HARTREE for energy in (46.0, 54.0, 62.0, 70.0))  # candidates between core and valence
_SITES_DIAGONALISED = 32  # at once: cuSOLVER asks for megabytes for each small matrix, and fails on 32,000 of them
_ARC_POINTS, _LEG_POINTS = 4, (2, 4)


@dataclass(frozen=True)
class GroundState:
    interstitial: Tensor  # (B,) the muffin-tin zero
    fermi: Tensor  # (B,)
    electrons: Tensor  # (B, P, 3) valence s, p and d electrons in each Norman sphere
    charges: Tensor  # (B, P)
    states: Tensor  # (B, P, 3) complex Green's function near the Fermi level
    profile: Tensor  # (B, P, 4) the muffin-tin potential at four radii, above its zero


@dataclass(frozen=True)
class _Spheres:
    """Each sphere's states with zero slope at its surface, from which the R matrix follows at any energy."""

    interstitial: Tensor  # (B,)
    levels: Tensor  # (B, P, L, K)
    surface: Tensor  # (B, P, L, K) half the square of each state at the surface


def ground_state(potentials: Potentials, scatters: Tensor, choices: Choices) -> GroundState:
    """scatters: (B, N), which atoms are inside the cluster."""
    counts = potentials.counts
    wells = wells_of(potentials)
    spheres = _diagonalised(wells.profile, wells.interstitial, potentials.well)
    floor = choices("floor", _floor(spheres, counts))
    degeneracy = 2 * torch.arange(1, 2 * _DEGREES, 2, device=floor.device)
    core_levels = choices("core levels", (spheres.levels < floor[:, None, None, None]).sum(dim=-1))
    valence = potentials.numbers - (core_levels * degeneracy).sum(dim=-1)
    l_max = highest_l(potentials.atom_numbers).masked_fill(~scatters, -1)
    sampled = choices("sampled", potentials.nearest_of_each_kind)

    # The arc is integrated once. Each leg then ends nearer to the Fermi level, by a step of Newton's method.
    arc, arc_steps = _arc(floor)
    fermi = torch.full_like(floor, _FIRST_GUESS)
    below_apex = None
    for points in _LEG_POINTS:
        leg, leg_steps = _leg(fermi, points)
        energies = torch.cat([leg, arc], dim=1) if below_apex is None else leg
        green = _green(potentials, spheres, l_max, sampled, energies)
        if below_apex is None:
            below_apex = electrons_along(green[:, points:], arc_steps[..., None, None])
        electrons = below_apex + electrons_along(green[:, :points], leg_steps[..., None, None])
        states = green[:, points // 4]
        density = -2 / pi * states.imag
        missing = (counts * (valence - electrons.sum(dim=-1))).sum(dim=1)
        shift = missing / (counts * density.sum(dim=-1)).sum(dim=1).clamp(min=1.0)
        shift = _LONGEST_STEP * torch.tanh(shift / _LONGEST_STEP)
        fermi = fermi + shift
        electrons = electrons + density * shift[:, None, None]
    charges = valence - electrons.sum(dim=-1)
    return GroundState(wells.interstitial, fermi, electrons, charges, states, wells.profile[..., [4, 7, 10, 13]])


def _arc(floor: Tensor) -> tuple[Tensor, Tensor]:
    """Points and steps (B, K) on a parabola from the floor to the apex, crowded towards the apex."""
    x, weights = gauss_legendre(_ARC_POINTS, floor.device)
    along = 1 - (1 - x) ** 1.5
    chord = (_APEX - floor)[:, None]
    points = floor[:, None] + chord * along + _BULGE * along * (1 - along)
    return points, (chord + _BULGE * (1 - 2 * along)) * 1.5 * (1 - x) ** 0.5 * weights


def _leg(fermi: Tensor, points: int) -> tuple[Tensor, Tensor]:
    """Points and steps (B, points) on the line from the apex down to the Fermi level, crowded towards that level."""
    x, weights = gauss_legendre(points, fermi.device)
    rise = (_APEX - fermi)[:, None]
    return fermi[:, None] + rise * x**1.5, -rise * 1.5 * x**0.5 * weights


def _floor(spheres: _Spheres, counts: Tensor) -> Tensor:
    """(B,) the highest candidate that is 6 eV clear of every level, or else the clearest."""
    floors = counts.new_tensor(_FLOORS)
    gaps = (spheres.levels.detach()[..., None] - floors).abs().masked_fill(counts[..., None, None, None] == 0, 1)
    return floors[gaps.amin(dim=(1, 2, 3)).clamp(max=6 / HARTREE).argmax(dim=1)]


def _diagonalised(profile: Tensor, interstitial: Tensor, radius: Tensor) -> _Spheres:
    kinetic, at_surface = _lagrange_mesh(profile.device)
    a = radius[..., None, None]
    hamiltonian = kinetic / a[..., None] ** 2 + torch.diag_embed(profile)[:, :, None]
    parts = [torch.linalg.eigh(part) for part in hamiltonian.double().split(_SITES_DIAGONALISED)]
    levels, states = map(torch.cat, zip(*parts, strict=True))
    surface = (at_surface @ states.float()) ** 2 / (2 * a)
    return _Spheres(interstitial, levels.float() + interstitial[:, None, None, None], surface)


def _green(potentials: Potentials, spheres: _Spheres, l_max: Tensor, sampled: Tensor, energies: Tensor) -> Tensor:
    """The Green's function's trace over each Norman sphere and each l, (B, E, P, L), at energies (B, E)."""
    momentum = torch.sqrt(2 * (energies - spheres.interstitial[:, None]))
    # R(E) = Σ u(a)² / 2(ε − E) is u / u' at the well's surface a (Lane and Thomas 1958, Rev. Mod. Phys. 30, 257).
    poles = 1 / (spheres.levels[:, None] - energies[..., None, None, None])
    r_matrix = (spheres.surface[:, None] * poles).sum(dim=-1)
    r_slope = (spheres.surface[:, None] * poles**2).sum(dim=-1)

    # Free waves u = r R at the muffin-tin radius, and at two Gauss points between it and the Norman radius.
    x, weights = gauss_legendre(2, energies.device)
    a = potentials.well[..., None]
    shell = (potentials.norman - potentials.well)[..., None]
    r = torch.cat([a, a + shell * x], dim=-1)[:, None]
    k = momentum[..., None, None]
    degree = torch.arange(_DEGREES + 1, device=r.device)[:, None]
    outgoing = hankel(k * r, _DEGREES) * (-1j) ** degree * r[..., None, :]
    regular = (outgoing + hankel(-k * r, _DEGREES) * 1j**degree * r[..., None, :]) / 2j
    d_out, d_regular = (
        u[..., :-1, 0] * (degree[:-1, 0] + 1) / a[:, None] - k * u[..., 1:, 0] for u in (outgoing, regular)
    )
    outgoing = outgoing[..., :-1, :]
    regular = regular[..., :-1, :]

    # Matching at the surface gives t. The integrals inside the well follow from R's slope with the energy.
    t = (r_matrix * d_regular - regular[..., 0]) / (outgoing[..., 0] - r_matrix * d_out)
    wave = regular[..., 1:] + t[..., None] * outgoing[..., 1:]
    log_slope = d_out / outgoing[..., 0]
    between = (shell * weights)[:, None, :, None]
    norm = (d_regular + t * d_out) ** 2 * r_slope / 2 + (between * wave**2).sum(dim=-1)
    alone = -poles.sum(dim=-1) - log_slope * r_slope / (1 - log_slope * r_matrix)
    alone = alone - 2 * k * (between * wave * outgoing[..., 1:]).sum(dim=-1)

    traces = returning_waves(potentials.positions, potentials.kinds, l_max, momentum, t, sampled)
    counted = degree[:-1, 0] <= highest_l(potentials.numbers)[:, None, :, None]
    return ((2 * degree[:-1, 0] + 1) * alone - 2 * k * norm * traces) * counted


@cache
@torch.inference_mode(False)  # the tensors are kept, and may later be differentiated through
def _lagrange_mesh(device: torch.device) -> tuple[Tensor, Tensor]:
    """The kinetic energy (L, K, K) and surface values (K,) of the functions x ℓ_i(x), on a sphere of radius 1."""
    x, weights = (values.double().numpy() for values in gauss_legendre(SHELLS, torch.device("cpu")))
    basis = BarycentricInterpolator(x, np.diag(1 / (x * np.sqrt(weights))), rng=0)
    slopes = basis(x) + x[:, None] * basis.derivative(x)
    centrifugal = np.stack([np.diag(degree * (degree + 1) / x**2) for degree in range(_DEGREES)])
    kinetic = (slopes.T @ (weights[:, None] * slopes) + centrifugal) / 2
    return torch.tensor(kinetic, device=device).float(), torch.tensor(basis(1.0), device=device).float()
