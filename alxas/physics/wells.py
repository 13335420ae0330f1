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
from alxas.physics.by_site import BySite
from alxas.physics.feff_rules import exchange_correlation
from alxas.physics.free_atoms import coarse_free_atom, free_atom
from alxas.physics.potentials import Potentials

SHELLS = 14
"""Each well is solved for at this many Gauss–Legendre points of its radius."""
SHELL_FRACTIONS = tuple((np.polynomial.legendre.leggauss(SHELLS)[0] + 1) / 2)
SHAPES = 3
_BELOW_FERMI_LEVEL = 0.05  # where `istprm` puts a flat level that would lie above it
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
        density, rest = self.parts_at(fractions)
        return rest + exchange_correlation(density)

    def parts_at(self, fractions: tuple[float, ...]) -> tuple[Tensor, Tensor]:
        """The same in two parts: the free atoms' 4πρ, and the wells without exchange and correlation."""
        spline = _spline(fractions, self.profile.device)
        radii = self.potentials.well[..., None] * spline.new_tensor(fractions)
        density, coulomb = free_atom(self.potentials.numbers[..., None], radii)
        return density + self.neighbours_density @ spline, coulomb + self.surroundings @ spline

    def shapes(self, fractions: Tensor) -> Tensor:
        """(B, P, R, SHAPES) the smooth functions by which self-consistency and the core hole change a well.

        They are 1, y and y³, where y falls from 1 at the nucleus to 0 at the Norman radius. fractions: (R,).
        """
        depth = 1 - fractions * (self.potentials.well / self.potentials.norman)[..., None]
        return torch.stack([torch.ones_like(depth), depth, depth**3], dim=-1)

    def corrected(self, amounts: Tensor) -> Wells:
        """With these amounts (B, P, SHAPES) of the shapes added, in Hartree."""
        fractions, _ = gauss_legendre(SHELLS, amounts.device)
        change = (self.shapes(fractions) * amounts[:, :, None]).sum(dim=-1)
        return replace(self, profile=self.profile + change, surroundings=self.surroundings + change)


class Overlap(BySite):
    """The overlapped free atoms at `radii` (B, P, SHELLS + 1): each well's shells, and then the Norman radius."""

    def __init__(self, potentials: Potentials) -> None:
        self.potentials = potentials
        fractions, _ = gauss_legendre(SHELLS, potentials.well.device)
        self.radii = torch.cat([potentials.well[..., None] * fractions, potentials.norman[..., None]], dim=-1)
        self._neighbours_density, self._neighbours_coulomb = potentials.from_neighbours(self.radii)
        self._own_density, self._own_coulomb = coarse_free_atom(potentials.numbers[..., None], self.radii)
        self._shares_in_wells = _overlap(potentials, self.radii)

    def wells(
        self,
        more_density: Tensor | float = 0.0,
        more_coulomb: Tensor | float = 0.0,
        fermi_level: Tensor | float = np.inf,
    ) -> Wells:
        """With so much more 4πρ and Coulomb potential at `radii`, and with the flat level below the Fermi level."""
        potentials = self.potentials
        density = self._own_density + self._neighbours_density + more_density
        local = self._own_coulomb + more_coulomb + exchange_correlation(density)
        total = local + self._neighbours_coulomb

        # (1 + overlap) wells = total − level. Both terms are solved for; the mean at the Norman radii gives the level.
        overlap = self._shares_in_wells
        inside = overlap[:, :, :-1].flatten(1, 2)
        terms = torch.stack([total[..., :-1].flatten(1), torch.ones_like(inside[..., 0])], dim=-1)
        solved = torch.linalg.solve(inside + torch.eye(inside.shape[1], device=inside.device), terms)
        shares = potentials.shares
        tail_of_total, tail_of_level = (shares[:, None] @ overlap[:, :, -1] @ solved)[:, 0].unbind(dim=-1)
        level = ((shares * total[..., -1]).sum(dim=1) - tail_of_total) / (1 - tail_of_level)
        level = torch.where(level < fermi_level, level, fermi_level - _BELOW_FERMI_LEVEL)
        profile = (solved[..., 0] - level[:, None] * solved[..., 1]).view_as(total[..., :-1])
        mean_density = (shares * density[..., -1]).sum(dim=1)
        surroundings = profile - local[..., :-1]
        return Wells(potentials, level, mean_density, profile, self._neighbours_density[..., :-1], surroundings)

    def counted_twice(self, more_density: Tensor) -> Tensor:
        """(B, P) the electrons in each muffin tin that belong to the neighbours' muffin tins which reach into it."""
        density = (self._own_density + self._neighbours_density + more_density)[..., :-1]
        inside = self._shares_in_wells[:, :, :-1].flatten(1, 2)
        own = torch.linalg.solve(inside + torch.eye(inside.shape[1], device=inside.device), density.flatten(1))
        volumes = _borders(self.potentials).pow(3).diff() / 3
        return ((density - own.view_as(density)) * volumes).sum(dim=-1)


def wells_of(potentials: Potentials) -> Wells:
    return Overlap(potentials).wells()


def _borders(potentials: Potentials) -> Tensor:
    """(B, P, SHELLS + 1) of the shells, as far as they lie within the muffin tin."""
    _, widths = gauss_legendre(SHELLS, potentials.well.device)
    borders = potentials.well[..., None] * torch.cat([widths.new_zeros(1), widths.cumsum(0)])
    return torch.minimum(borders, potentials.muffin_tin[..., None])


def _overlap(potentials: Potentials, radii: Tensor) -> Tensor:
    """(B, P, R, P × SHELLS) the share of each sphere of `radii` (B, P, R) that lies in each shell of each well.

    Of a sphere of radius r, the share (s² − (d − r)²) / 4rd is within s of a point d from its centre.
    """
    near = potentials.neighbours.nearest(_TOUCHING)
    borders = pick(_borders(potentials), near.kinds.flatten(1)).unflatten(1, near.kinds.shape[1:])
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
