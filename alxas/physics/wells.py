"""The muffin-tin form of the overlapped potential: a flat level, and a well about each atom. Hartree and bohr.

The wells overlap. They are chosen so that their sum with the flat level has the true potential's spherical averages:
at every radius inside each well, and on the whole at the Norman radii (Ankudinov et al. 1998, Phys. Rev. B 58, 7565).
Must agree with FEFF's `movrlp` and `ovp2mt`.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.physics.batch import pick
from alxas.physics.feff_rules import exchange_correlation
from alxas.physics.free_atoms import coarse_free_atom, free_atom
from alxas.physics.potentials import Potentials

SHELLS = 14
"""Each well is solved for at this many Gauss–Legendre points of its radius."""
SHAPES = 3
_TOUCHING = 18  # neighbours whose wells can reach a Norman sphere: two shells of a close-packed metal


@dataclass(frozen=True)
class Wells:
    """B sites of P potentials."""

    potentials: Potentials
    interstitial: Tensor  # (B,) the flat level, or muffin-tin zero
    interstitial_density: Tensor  # (B,) the mean of 4πρ at the Norman radii
    profile: Tensor  # (B, P, SHELLS) each well, above the flat level
    neighbours_density: Tensor  # (B, P, SHELLS) their 4πρ
    surroundings: Tensor  # (B, P, SHELLS) the well, less the atom's own Coulomb potential and all exchange

    def at(self, fractions: tuple[float, ...]) -> Tensor:
        """(B, P, R) the wells at these fractions of their radii, with the atoms' inner shells resolved."""
        spline = _spline(fractions, self.profile.device)
        radii = self.potentials.well[..., None] * spline.new_tensor(fractions)
        density, coulomb = free_atom(self.potentials.numbers[..., None], radii)
        return coulomb + self.surroundings @ spline + exchange_correlation(density + self.neighbours_density @ spline)

    def shapes(self, fractions: Tensor) -> Tensor:
        """(B, P, R, SHAPES) the smooth functions by which self-consistency and the core hole change a well.

        They are 1, y and y³, where y falls from 1 at the nucleus to 0 at the Norman radius. fractions: (R,).
        """
        depth = 1 - fractions * (self.potentials.well / self.potentials.norman)[..., None]
        return torch.stack([torch.ones_like(depth), depth, depth**3], dim=-1)

    def corrected(self, amounts: Tensor) -> "Wells":
        """With these amounts (B, P, SHAPES) of the shapes added, in Hartree."""
        fractions, _ = gauss_legendre(SHELLS, amounts.device)
        change = (self.shapes(fractions) * amounts[:, :, None]).sum(dim=-1)
        return replace(self, profile=self.profile + change, surroundings=self.surroundings + change)


def wells_of(potentials: Potentials) -> Wells:
    fractions, _ = gauss_legendre(SHELLS, potentials.well.device)
    radii = torch.cat([potentials.well[..., None] * fractions, potentials.norman[..., None]], dim=-1)
    neighbours_density, neighbours_coulomb = potentials.from_neighbours(radii)
    own_density, own_coulomb = coarse_free_atom(potentials.numbers[..., None], radii)
    density = own_density + neighbours_density
    local = own_coulomb + exchange_correlation(density)
    total = local + neighbours_coulomb

    # (1 + overlap) wells = total − level. Both terms are solved for; the mean at the Norman radii then gives the level.
    overlap = _overlap(potentials, radii)
    inside = overlap[:, :, :-1].flatten(1, 2)
    terms = torch.stack([total[..., :-1].flatten(1), torch.ones_like(inside[..., 0])], dim=-1)
    solved = torch.linalg.solve(inside + torch.eye(inside.shape[1], device=radii.device), terms)
    shares = potentials.shares
    tail_of_total, tail_of_level = (shares[:, None] @ overlap[:, :, -1] @ solved)[:, 0].unbind(dim=-1)
    level = ((shares * total[..., -1]).sum(dim=1) - tail_of_total) / (1 - tail_of_level)
    profile = (solved[..., 0] - level[:, None] * solved[..., 1]).view_as(total[..., :-1])
    mean_density = (shares * density[..., -1]).sum(dim=1)
    return Wells(potentials, level, mean_density, profile, neighbours_density[..., :-1], profile - local[..., :-1])


def _overlap(potentials: Potentials, radii: Tensor) -> Tensor:
    """(B, P, R, P × SHELLS) the share of each sphere of `radii` (B, P, R) that lies in each shell of each well.

    Of a sphere of radius r, the share (s² − (d − r)²) / 4rd is within s of a point d from its centre.
    """
    near = potentials.neighbours.nearest(_TOUCHING)
    _, widths = gauss_legendre(SHELLS, radii.device)
    borders = potentials.well[..., None] * torch.cat([widths.new_zeros(1), widths.cumsum(0)])
    borders = torch.minimum(borders, potentials.muffin_tin[..., None])
    borders = pick(borders, near.kinds.flatten(1)).unflatten(1, near.kinds.shape[1:])
    r = radii[..., None, None]
    d = near.distances[:, :, None, :, None]
    in_shells = torch.maximum(borders[:, :, None], (d - r).abs()).square().diff() / (4 * r * d)
    belongs = torch.nn.functional.one_hot(near.kinds, radii.shape[1]).to(in_shells)
    return torch.einsum("bprks,bpkq->bprqs", in_shells, belongs).flatten(3)


@cache
@torch.inference_mode(False)  # the tensors are kept, and may later be differentiated through
def gauss_legendre(points: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return torch.tensor((nodes + 1) / 2, device=device).float(), torch.tensor(weights / 2, device=device).float()


@cache
@torch.inference_mode(False)
def _spline(fractions: tuple[float, ...], device: torch.device) -> Tensor:
    """(SHELLS, R) from values at the shells to values at the fractions."""
    nodes, _ = gauss_legendre(SHELLS, torch.device("cpu"))
    return torch.tensor(CubicSpline(nodes.numpy(), np.eye(SHELLS))(fractions).T, device=device).float()
