"""What FEFF's potentials start from, computed from the geometry alone.

FEFF gives all atoms of an element the potential of the one nearest the absorber. It overlaps free atoms around that
atom, finds the Norman radius that holds Z electrons, and divides the bonds into muffin tins. Following those rules
leaves the members mostly charge transfer to learn. Lengths are in bohr and energies in Hartree.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import pi

import numpy as np
import torch
from safetensors.numpy import load_file
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.files import SHIPPED
from alxas.physics.batch import Batch, pick
from alxas.physics.edge import BOHR

_STEP, _POINTS = 0.02, 800  # of the radial tables
_OVERLAP_RANGE = 12.0


@dataclass(frozen=True)
class Potentials:
    """B sites with P potentials each: the absorber's, then one per element of the model, present or not."""

    kinds: Tensor  # (B, N) the potential of each atom
    members: Tensor  # (B, N, P) the same, one-hot, and zero for padding
    centres: Tensor  # (B, P) the atom that each potential is built around
    positions: Tensor  # (B, N, 3) with the hydrogens moved out
    distances: Tensor  # (B, P, N) from each centre; far for the centre itself and for padding
    numbers: Tensor  # (B, N)
    norman: Tensor  # (B, P)
    muffin_tin: Tensor  # (B, P)

    @cached_property
    def well(self) -> Tensor:
        """(B, P) where each well really ends: FEFF carries it on to the next point of its logarithmic grid."""
        return torch.exp(0.05 * torch.ceil((self.muffin_tin.detach().log() + 8.8) / 0.05) - 8.8)

    @cached_property
    def sampled(self) -> Tensor:
        """(B, P) the atom whose electrons are counted: the nearest of its kind, once the hydrogens have moved."""
        distances = torch.linalg.vector_norm(self.positions - self.positions[:, :1], dim=-1, keepdim=True)
        return distances.masked_fill(self.members == 0, torch.inf).argmin(dim=1)

    def overlapped(self, radii: Tensor) -> tuple[Tensor, Tensor]:
        """The spherical averages of 4πρ and of the Coulomb potential at `radii` (B, P, R) from each centre."""
        table = _tables(radii.device)
        distances = self.distances[:, :, None]
        numbers = self.numbers[:, None, None]
        r = radii[..., None]
        outer = _lookup(table[:2], numbers, distances + r)
        inner = _lookup(table[:2], numbers, (distances - r).abs())
        neighbours = ((outer - inner) / (2 * distances * r)).sum(dim=-1)
        own = _lookup(table[4:], self.numbers.gather(1, self.centres)[..., None], radii) / radii
        density, coulomb = neighbours + own
        return density, coulomb


def potentials_of(batch: Batch, elements: Tensor) -> Potentials:
    numbers = batch.numbers
    kinds = 1 + (numbers[..., None] == elements).long().argmax(dim=-1)
    kinds[:, 0] = 0
    members = torch.nn.functional.one_hot(kinds, 1 + len(elements)).float() * (numbers > 0)[..., None]
    centres = members.argmax(dim=1)
    positions = _with_long_hydrogen_bonds(batch.vectors / BOHR, numbers)
    distances = pick(_distances(positions, numbers), centres)
    distances = distances.masked_fill(distances > _OVERLAP_RANGE, 1e2)
    norman = _norman_radii(numbers.gather(1, centres), numbers[:, None], distances)
    muffin_tin = _muffin_tin_radii(norman, norman.gather(1, kinds), distances)
    return Potentials(kinds, members, centres, positions, distances, numbers, norman, muffin_tin)


def _distances(these: Tensor, numbers: Tensor, those: Tensor | None = None) -> Tensor:
    those = these if those is None else those
    ignored = torch.eye(numbers.shape[1], dtype=torch.bool, device=numbers.device) | (numbers == 0)[:, None]
    return (these[:, :, None] - those[:, None]).square().sum(dim=-1).masked_fill(ignored, 1e4).clamp(1e-2, 1e4).sqrt()


def _with_long_hydrogen_bonds(positions: Tensor, numbers: Tensor) -> Tensor:
    """For its potentials FEFF stretches each X–H bond: at most to X's shortest other bond, and X stays nearest."""
    distances = _distances(positions, numbers)
    bond, host = distances.min(dim=-1)
    shortest = distances.masked_fill((numbers == 1)[:, None], 1e2).min(dim=-1).values.gather(1, host)
    wanted = bond + 4 / bond**2
    length = torch.where(shortest < wanted, 0.95 * shortest + 0.05 * bond, wanted)
    moves = (numbers == 1) & (numbers.gather(1, host) > 1) & (length >= bond)
    anchor = pick(positions, host)
    # FEFF moves them one after another, so each meets the earlier ones moved and the later ones in place.
    earlier = torch.ones_like(distances[0], dtype=torch.bool).tril(-1)

    def placed(length: Tensor) -> Tensor:
        return torch.where(moves[..., None], anchor + (positions - anchor) * (length / bond)[..., None], positions)

    for _ in range(3):
        moved = placed(length)
        around = torch.where(earlier, _distances(moved, numbers), _distances(moved, numbers, positions))
        gap, nearest = around.min(dim=-1)
        crowded = moves & (nearest != host)
        if not crowded.any():
            break
        was_earlier = nearest < torch.arange(numbers.shape[1], device=numbers.device)
        other = torch.where(was_earlier[..., None], pick(moved, nearest), pick(positions, nearest))
        span = (other - anchor).square().sum(dim=-1)
        halfway = length * span / (length**2 + span - gap**2).clamp(min=1e-2)
        length = torch.where(crowded, 0.95 * halfway + 0.05 * bond, length)
    return placed(length)


def _norman_radii(own: Tensor, neighbours: Tensor, distances: Tensor) -> Tensor:
    """Newton's method on the overlapped charge within a sphere. Only the last step needs a gradient."""
    table = _tables(own.device)

    def improved(radius: Tensor) -> Tensor:
        r, d = radius[..., None], distances
        outer = _lookup(table[:4], neighbours, d + r)
        inner = _lookup(table[:4], neighbours, (d - r).abs())
        first, _, second, third = outer - inner
        charge = (((r**2 - d**2) * first + 2 * d * second - third) / (4 * d) + inner[2] * (r > d)).sum(dim=-1)
        own_charge, _, own_density = _lookup(table[2:5], own, radius)
        slope = radius * (own_density + (first / (2 * d)).sum(dim=-1))
        return (radius - ((own_charge + charge - own) / slope.clamp(min=1e-2)).clamp(-0.5, 0.5)).clamp(0.5, 6.0)

    with torch.no_grad():
        radius = (0.75 * distances.min(dim=-1).values).clamp(max=4.0)
        for _ in range(3):
            radius = improved(radius)
    return improved(radius)


def _muffin_tin_radii(norman: Tensor, neighbours: Tensor, distances: Tensor) -> Tensor:
    """Each bond is divided in the ratio of the Norman radii, weighted by their overlap; then up to 15% is added."""
    own, other = norman[..., None], neighbours[:, None]
    weights = lens(own, other, distances) + 1e-9 * (distances == distances.min(dim=-1, keepdim=True).values)
    touching = torch.minimum(
        (weights * distances * own / (own + other)).sum(dim=-1) / weights.sum(dim=-1), 1.2 * norman
    )
    limit = torch.minimum(0.3 * touching + 0.7 * norman, distances.min(dim=-1).values / 1.06)
    return torch.minimum(1.15 * touching, limit)


def lens(one: Tensor, other: Tensor, distance: Tensor) -> Tensor:
    """The volume that two spheres share."""
    depth = (one + other - distance).clamp(min=0)
    return pi * depth**2 * (distance**2 + 2 * distance * (one + other) - 3 * (one - other) ** 2) / (12 * distance)


def _lookup(table: Tensor, numbers: Tensor, radii: Tensor) -> Tensor:
    position = (radii / _STEP).clamp(max=_POINTS - 1.001)
    index = numbers * _POINTS + position.detach().long()
    return torch.lerp(table[:, index], table[:, index + 1], position.frac())


@cache
def _tables(device: torch.device) -> Tensor:
    """For each free atom, with n = 4πρ and V its Coulomb potential: ∫n r, ∫V r, ∫n r², ∫n r³, n r and V r."""
    density = load_file(SHIPPED / "free_atoms.safetensors")["densities"].astype(float)
    x = 0.05 * np.arange(251) - 8.8
    r = np.exp(x)
    at = np.log(np.maximum(_STEP * np.arange(_POINTS), 1e-3))

    def tail(values: np.ndarray) -> np.ndarray:
        """The integral up to r, less the whole: small where it is looked up, which suits single precision."""
        integral = CubicSpline(x, values * r, axis=1).antiderivative()(x)
        return np.asarray(integral - integral[:, -1:])

    first, second, third = (tail(density * r**power) for power in (1, 2, 3))
    coulomb = second / r - first
    columns = [first, tail(coulomb * r), second - second[:, :1], third, density * r, coulomb * r]
    return torch.tensor(
        CubicSpline(x, np.stack(columns), axis=2)(at).reshape(6, -1), dtype=torch.float32, device=device
    )
