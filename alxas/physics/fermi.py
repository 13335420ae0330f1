"""The Fermi level and the atoms' charges in the starting potentials: the first step of FEFF's self-consistency.

The Fermi level shifts the whole spectrum against the edge, and it depends on the molecule's orbitals in a way that no
sum over neighbours captures. So it is computed, coarsely: electrons are counted by a contour integral of the Green's
function within the Norman spheres. The members then learn only what self-consistency changes. Hartree and bohr.
"""

from dataclasses import dataclass
from functools import cache
from math import pi

import numpy as np
import torch
from scipy.interpolate import BarycentricInterpolator
from torch import Tensor

from alxas.physics.batch import pick
from alxas.physics.edge import HARTREE
from alxas.physics.layer import by_shape, hankel, site_traces
from alxas.physics.potentials import Potentials

_MESH_POINTS = 14
_DEGREES = 3  # s, p and d
_FIRST_GUESS, _APEX = -9.0 / HARTREE, 5.0 / HARTREE
_FLOORS = tuple(-energy / HARTREE for energy in (46.0, 54.0, 62.0, 70.0))  # candidates between core and valence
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


def ground_state(potentials: Potentials, scatters: Tensor) -> GroundState:
    """scatters: (B, N), which atoms are inside the cluster."""
    counts = potentials.members.sum(dim=1)
    profile, interstitial = _muffin_tin_potential(potentials, counts)
    spheres = _diagonalised(profile, interstitial, potentials.well)
    floors = profile.new_tensor(_FLOORS)
    gaps = (spheres.levels.detach()[..., None] - floors).abs().masked_fill(counts[..., None, None, None] == 0, 1)
    floor = floors[gaps.amin(dim=(1, 2, 3)).clamp(max=6 / HARTREE).argmax(dim=1)]
    degeneracy = 2 * torch.arange(1, 2 * _DEGREES, 2, device=floor.device)
    core = ((spheres.levels < floor[:, None, None, None]).sum(dim=-1) * degeneracy).sum(dim=-1)
    valence = potentials.numbers.gather(1, potentials.centres) - core

    # A parabola from the floor to an apex above the first guess; then straight down to the Fermi level.
    x, weights = _gauss(_ARC_POINTS, floor.device)
    span = (_FIRST_GUESS - floor)[:, None]
    apex = _FIRST_GUESS + 1j * _APEX
    bulge = 60 / HARTREE
    s = 1 - (1 - x) ** 1.5
    arc = floor[:, None] + (span + 1j * _APEX) * s + 1j * bulge * s * (1 - s)
    steps = (span + 1j * _APEX + 1j * bulge * (1 - 2 * s)) * 1.5 * (1 - x) ** 0.5 * weights
    fermi, below = torch.full_like(floor, _FIRST_GUESS), None
    for points in _LEG_POINTS:
        x, weights = _gauss(points, floor.device)
        drop = (apex - fermi)[:, None]
        leg = fermi[:, None] + drop * x**1.5
        leg_steps = -drop * 1.5 * x**0.5 * weights
        green = _green(potentials, spheres, scatters, leg if below is not None else torch.cat([leg, arc], dim=1))
        below = _electrons(green[:, points:], steps) if below is None else below
        electrons = below + _electrons(green[:, :points], leg_steps)
        states = green[:, points // 4]
        density = -2 / pi * states.imag
        missing = (counts * (valence - electrons.sum(dim=-1))).sum(dim=1)
        shift = missing / (counts * density.sum(dim=-1)).sum(dim=1).clamp(min=1.0)
        shift = 0.15 * torch.tanh(shift / 0.15)
        fermi = fermi + shift
        electrons = electrons + density * shift[:, None, None]
    return GroundState(
        interstitial, fermi, electrons, valence - electrons.sum(dim=-1), states, profile[..., [4, 7, 10, 13]]
    )


def _electrons(green: Tensor, steps: Tensor) -> Tensor:
    return -2 / pi * (green * steps[..., None, None]).sum(dim=1).imag


def _muffin_tin_potential(potentials: Potentials, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The wells (B, P, K) and the flat level (B,) whose overlapped sum has the true potential's spherical averages.

    The averages must agree inside each sphere, and on the whole at the Norman radii.
    """
    x, weights = _gauss(_MESH_POINTS, counts.device)
    radii = torch.cat([potentials.well[..., None] * x, potentials.norman[..., None]], dim=-1)
    density, coulomb = potentials.overlapped(radii)
    inverse_rs = (density.clamp(min=1e-6) / 3) ** (1 / 3)
    total = coulomb - 0.61089 * inverse_rs - 0.0252 * torch.log1p(30 * inverse_rs)  # von Barth and Hedin

    # The share of a sphere of radius r that lies in each shell of a neighbour at distance d.
    near = potentials.distances.topk(min(8, potentials.distances.shape[-1]), largest=False)
    kinds = potentials.kinds[:, None].expand_as(potentials.distances).gather(2, near.indices)
    borders = potentials.well[..., None] * torch.cat([weights.new_zeros(1), weights.cumsum(0)])
    borders = pick(torch.minimum(borders, potentials.muffin_tin[..., None]), kinds.flatten(1)).unflatten(
        1, kinds.shape[1:]
    )
    r = radii[..., None, None]
    d = near.values[:, :, None, :, None]
    shares = torch.maximum(borders[:, :, None], (d - r).abs()).square().diff() / (4 * r * d)
    overlap = torch.einsum(
        "bprnk,bpnq->bprqk", shares, torch.nn.functional.one_hot(kinds, counts.shape[1]).float()
    ).flatten(3)

    inside = overlap[:, :, :-1].flatten(1, 2)
    at_norman = overlap[:, :, -1]
    sides = torch.stack([total[..., :-1].flatten(1), torch.ones_like(inside[..., 0])], dim=-1)
    wells = torch.linalg.solve_ex(inside + torch.eye(inside.shape[1], device=x.device), sides).result
    tails = (counts[:, None] @ at_norman @ wells)[:, 0]
    interstitial = ((counts * total[..., -1]).sum(dim=1) - tails[:, 0]) / (counts.sum(dim=1) - tails[:, 1])
    return (wells[..., 0] - interstitial[:, None] * wells[..., 1]).view_as(total[..., :-1]), interstitial


def _diagonalised(profile: Tensor, interstitial: Tensor, radius: Tensor) -> _Spheres:
    kinetic, at_surface = _lagrange_mesh(profile.device)
    a = radius[..., None, None]
    hamiltonian = kinetic / a[..., None] ** 2 + torch.diag_embed(profile)[:, :, None]
    levels, states = torch.linalg.eigh(hamiltonian.double())
    surface = (at_surface @ states.float()) ** 2 / (2 * a)
    return _Spheres(interstitial, levels.float() + interstitial[:, None, None, None], surface)


def _green(potentials: Potentials, spheres: _Spheres, scatters: Tensor, energies: Tensor) -> Tensor:
    """The Green's function's trace over each Norman sphere and each l, (B, E, P, L), at energies (B, E)."""
    momentum = torch.sqrt(2 * (energies - spheres.interstitial[:, None]))
    poles = 1 / (spheres.levels[:, None] - energies[..., None, None, None])
    r_matrix = (spheres.surface[:, None] * poles).sum(dim=-1)
    r_slope = (spheres.surface[:, None] * poles**2).sum(dim=-1)

    # Free waves u = r R at the muffin-tin radius, and at two Gauss points between it and the Norman radius.
    x, weights = _gauss(2, energies.device)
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

    t = (r_matrix * d_regular - regular[..., 0]) / (outgoing[..., 0] - r_matrix * d_out)
    wave = regular[..., 1:] + t[..., None] * outgoing[..., 1:]
    log_slope = d_out / outgoing[..., 0]
    between = (shell * weights)[:, None, :, None]
    norm = (d_regular + t * d_out) ** 2 * r_slope / 2 + (between * wave**2).sum(dim=-1)
    alone = -poles.sum(dim=-1) - log_slope * r_slope / (1 - log_slope * r_matrix)
    alone = alone - 2 * k * (between * wave * outgoing[..., 1:]).sum(dim=-1)

    traces = torch.zeros_like(alone)
    l_max = torch.where(scatters, torch.where(potentials.numbers > 2, 2, 1), -1)
    for rows, order, groups in by_shape(l_max):
        place = (order[:, None] == potentials.sampled[rows, :, None]).long().argmax(dim=-1)
        t_atoms = t[rows].take_along_dim(potentials.kinds[rows].gather(1, order)[:, None, :, None], dim=2)
        traces[rows] = site_traces(pick(potentials.positions[rows], order), momentum[rows], t_atoms, groups, place)
    counted = (
        degree[:-1, 0] <= torch.where(potentials.numbers.gather(1, potentials.centres) > 2, 2, 1)[:, None, :, None]
    )
    return ((2 * degree[:-1, 0] + 1) * alone - 2 * k * norm * traces) * counted


@cache
def _gauss(points: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Gauss–Legendre nodes and weights on (0, 1)."""
    x, weights = np.polynomial.legendre.leggauss(points)
    return torch.tensor((x + 1) / 2, device=device).float(), torch.tensor(weights / 2, device=device).float()


@cache
def _lagrange_mesh(device: torch.device) -> tuple[Tensor, Tensor]:
    """The kinetic energy (L, K, K) and surface values (K,) of the functions x ℓ_i(x), on a sphere of radius 1."""
    x, weights = (values.double().numpy() for values in _gauss(_MESH_POINTS, torch.device("cpu")))
    basis = BarycentricInterpolator(x, np.diag(1 / (x * np.sqrt(weights))), rng=0)
    slopes = basis(x) + x[:, None] * basis.derivative(x)
    centrifugal = np.stack([np.diag(degree * (degree + 1) / x**2) for degree in range(_DEGREES)])
    kinetic = (slopes.T @ (weights[:, None] * slopes) + centrifugal) / 2
    return torch.tensor(kinetic, device=device).float(), torch.tensor(basis(1.0), device=device).float()
