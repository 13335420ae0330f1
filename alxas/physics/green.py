"""The Green's function about each model atom, and the electrons that it holds up to the Fermi level.

    G_l(r, r') = −2k P(r<) [i H(r>) + g_l P(r>)],

where g_l is the mean over m of the waves that return from the cluster (Ankudinov et al. 1998, Phys. Rev. B 58, 7565).
A radial density is r² times 4πρ. Hartree and bohr, for B sites, P potentials, R radii, L values of l and E energies.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import pi

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.physics.by_site import BySite
from alxas.physics.edge import HARTREE
from alxas.physics.radial import NODES, WEIGHTS, Waves
from alxas.physics.wells import gauss_legendre

LEG_POINTS, _ARC_POINTS, _TOP_POINTS = 7, 7, 5
_FINEST = 0.15 / HARTREE  # a leg's points are even in the logarithm of their height plus this
_HEIGHT = 0.3  # of a leg, as a share of the contour's width


@dataclass(frozen=True)
class Sphere(BySite):
    """The wells' nodes, and further radii out to the sphere's own."""

    radii: Tensor  # (B, P, R)
    weights: Tensor  # (B, P, R)

    @classmethod
    def of(cls, well: Tensor, radius: Tensor, further: int) -> Sphere:
        """well, radius: (B, P). Simpson's rule serves the `further` radii, so they are even in number."""
        well = well[..., None]
        step = (radius[..., None] - well) / further
        beyond = well + step * torch.arange(1, further + 1, device=well.device)
        radii = torch.cat([well * well.new_tensor(NODES), beyond], dim=-1)
        weights = torch.nn.functional.pad(well * well.new_tensor(WEIGHTS), (0, further))
        weights[..., -further - 1 :] += step / 3 * well.new_tensor([1, *[4, 2] * (further // 2 - 1), 4, 1])
        return cls(radii, weights)

    def waves(self, waves: Waves) -> tuple[Tensor, Tensor]:
        """P and H (R, B, P, L, E) at all the radii."""
        regular, outgoing = waves.outside(self.radii.movedim(-1, 0)[len(NODES) :, ..., None, None])
        return torch.cat([waves.regular, regular]), torch.cat([waves.outgoing, outgoing])

    @cached_property
    def spacing(self) -> Tensor:
        """(B, P, R)"""
        return torch.gradient(self.radii, dim=-1)[0].abs()

    @cached_property
    def coulomb(self) -> Tensor:
        """(B, P, R, R) from a radial density to its potential."""
        kernel = self.weights[..., None, :] / torch.maximum(self.radii[..., None], self.radii[..., None, :])
        # Where the kernel has its kink, the trapezoid rule is off by h² / 12 times the jump in slope.
        return kernel - torch.diag_embed((self.spacing / self.radii).square() / 12)


@dataclass(frozen=True)
class Contour:
    """A way through the complex plane between two real energies (B,), which ends with a leg down to the Fermi level."""

    energies: Tensor  # (B, E) that leg's come first, from the real axis up
    steps: Tensor  # (B, E)

    @classmethod
    def from_gap(cls, floor: Tensor, fermi_level: Tensor) -> Contour:
        """It starts far from any level, and so with an arc."""
        width = (fermi_level - floor)[:, None]
        leg, leg_steps = _leg(fermi_level, _HEIGHT * width)
        x, weights = gauss_legendre(_ARC_POINTS, floor.device)
        along = x**1.5
        chord, bulge = width * (1 + 1j * _HEIGHT), width * (1.5j - 0.8)
        arc = floor[:, None] + chord * along + bulge * along * (1 - along)
        arc_steps = (chord + bulge * (1 - 2 * along)) * 1.5 * x**0.5 * weights
        return cls(torch.cat([leg, arc], dim=1), torch.cat([leg_steps, arc_steps], dim=1))

    @classmethod
    def between(cls, start: Tensor, fermi_level: Tensor) -> Contour:
        """It may start close to a level, and so with another leg."""
        width = (fermi_level - start)[:, None]
        first, first_steps = _leg(start, _HEIGHT * width)
        last, last_steps = _leg(fermi_level, _HEIGHT * width)
        x, weights = gauss_legendre(_TOP_POINTS, start.device)
        top = start[:, None] + width * (x + 1j * (_HEIGHT + x * (1 - x)))
        top_steps = width * (1 + 1j * (1 - 2 * x)) * weights
        return cls(torch.cat([last, top, first], dim=1), torch.cat([last_steps, top_steps, -first_steps], dim=1))

    def blurred_steps(self, blur: Tensor) -> Tensor:
        """Steps that end about `blur` (B,) above the Fermi level, and so blur the sharp levels there."""
        is_on_leg = torch.arange(self.steps.shape[1], device=blur.device) < LEG_POINTS
        return self.steps / (1 + (blur[:, None] * is_on_leg / self.energies.imag).square())


@dataclass(frozen=True)
class Green:
    """G_l(r, r') is `inner`(r<) times `outer`(r>)."""

    sphere: Sphere
    inner: Tensor  # (B, P, R, L, E)
    outer: Tensor  # (B, P, R, L, E)

    @classmethod
    def of(cls, sphere: Sphere, waves: Waves, returning: Tensor, counted: Tensor | float = 1.0) -> Green:
        """returning: g, and counted: which l count at all. Both broadcast to (B, P, L, E)."""
        regular, outgoing = sphere.waves(waves)
        outer = -2 * waves.momentum * (1j * outgoing + returning * regular)
        return cls(sphere, (counted * regular).movedim(0, 2), outer.movedim(0, 2))

    @cached_property
    def diagonal(self) -> Tensor:
        """(B, P, R, E) −(2/π) G(r, r), summed over l and m. Its imaginary part is the radial density of states."""
        return (self._degeneracy * self.inner * self.outer).sum(dim=3)

    def density(self, steps: Tensor) -> Tensor:
        """(B, P, R) radial, from a contour's steps."""
        return (self.diagonal * steps[:, None, None]).sum(dim=-1).imag

    def response(self, steps: Tensor) -> Tensor:
        """(B, P, R, R) from a potential about one atom to the change of its radial density: −(2/π) Im ∫ G² dE."""
        inner = (self._degeneracy * steps[:, None, None, None] * self.inner.square()).flatten(3)
        ordered = (inner @ self.outer.square().flatten(3).mT).imag.triu()
        response = (ordered + ordered.triu(1).mT) * self.sphere.weights[:, :, None]
        # G's slope jumps by 2 where r = r', which the trapezoid rule must be told.
        return response + torch.diag_embed(self.sphere.spacing.square() / 3 * self.density(steps))

    @property
    def _degeneracy(self) -> Tensor:
        """(L, 1)"""
        return -2 / pi * (2 * torch.arange(self.inner.shape[3], device=self.inner.device)[:, None] + 1)


def from_nodes(values: Tensor, fractions: tuple[float, ...]) -> Tensor:
    """From a sphere's radii (..., R) to these fractions of its well's radius."""
    return values[..., : len(NODES)] @ _spline(fractions, values.device)


def _leg(foot: Tensor, height: Tensor) -> tuple[Tensor, Tensor]:
    """Points from the real axis up, and the steps of the way down. foot: (B,). height: (B, 1)."""
    x, weights = gauss_legendre(LEG_POINTS, foot.device)
    span = torch.log1p(height / _FINEST)
    heights = _FINEST * torch.expm1(span * x)
    return foot[:, None] + 1j * heights, -1j * (heights + _FINEST) * span * weights


@cache
def _spline(fractions: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(CubicSpline(NODES, np.eye(len(NODES)))(fractions).T, device=device).float()
