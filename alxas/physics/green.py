"""The Green's function about each model atom, and the electrons that it holds up to the Fermi level.

    G_l(r, r') = −2k P(r<) [i H(r>) + g_l P(r>)],

where g_l is the mean over m of the waves that return from the cluster (Ankudinov et al. 1998, Phys. Rev. B 58, 7565).
A radial density is r² times 4πρ. Hartree and bohr, for one site of P potentials, R radii, L values of l and E energies.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import log1p, pi

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.physics.edge import HARTREE
from alxas.physics.radial import NODES, WEIGHTS, Waves
from alxas.physics.wells import gauss_legendre

LEG_POINTS, _ARC_POINTS, _TOP_POINTS = 7, 7, 5
_FINEST = 0.15 / HARTREE  # a leg's points are even in the logarithm of their height plus this
_HEIGHT = 0.3  # of a leg, as a share of the contour's width
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Sphere:
    """The wells' nodes, and further radii out to the sphere's own."""

    radii: Tensor  # (P, R)
    weights: Tensor  # (P, R)

    @classmethod
    def of(cls, well: Tensor, radius: Tensor, further: int) -> "Sphere":
        """well, radius: (P,). Simpson's rule serves the `further` radii, so they are even in number."""
        step = ((radius - well) / further)[:, None]
        beyond = well[:, None] + step * torch.arange(1, further + 1)
        radii = torch.cat([well[:, None] * well.new_tensor(NODES), beyond], dim=1)
        weights = torch.nn.functional.pad(well[:, None] * well.new_tensor(WEIGHTS), (0, further))
        weights[:, -further - 1 :] += step / 3 * well.new_tensor([1, *[4, 2] * (further // 2 - 1), 4, 1])
        return cls(radii, weights)

    def waves(self, waves: Waves) -> tuple[Tensor, Tensor]:
        """P and H (R, P, L, E) at all the radii."""
        regular, outgoing = waves.outside(self.radii.T[len(NODES) :, :, None, None])
        return torch.cat([waves.regular, regular]), torch.cat([waves.outgoing, outgoing])

    @cached_property
    def spacing(self) -> Tensor:
        """(P, R)"""
        return torch.gradient(self.radii, dim=1)[0].abs()

    @cached_property
    def coulomb(self) -> Tensor:
        """(P, R, R) from a radial density to its potential."""
        kernel = self.weights[:, None] / torch.maximum(self.radii[..., None], self.radii[:, None])
        # Where the kernel has its kink, the trapezoid rule is off by h² / 12 times the jump in slope.
        return kernel - torch.diag_embed((self.spacing / self.radii).square() / 12)


@dataclass(frozen=True)
class Contour:
    """A way through the complex plane, which ends with a leg down to the Fermi level."""

    energies: Tensor  # (E,) that leg's come first, from the real axis up
    steps: Tensor  # (E,)

    @classmethod
    def from_gap(cls, floor: float, fermi_level: float) -> "Contour":
        """It starts far from any level, and so with an arc."""
        width = fermi_level - floor
        leg, leg_steps = _leg(fermi_level, _HEIGHT * width)
        x, weights = gauss_legendre(_ARC_POINTS, _CPU)
        along = x**1.5
        chord, bulge = width * (1 + 1j * _HEIGHT), width * (1.5j - 0.8)
        arc = floor + chord * along + bulge * along * (1 - along)
        arc_steps = (chord + bulge * (1 - 2 * along)) * 1.5 * x**0.5 * weights
        return cls(torch.cat([leg, arc]), torch.cat([leg_steps, arc_steps]))

    @classmethod
    def between(cls, start: float, fermi_level: float) -> "Contour":
        """It may start close to a level, and so with another leg."""
        width = fermi_level - start
        first, first_steps = _leg(start, _HEIGHT * width)
        last, last_steps = _leg(fermi_level, _HEIGHT * width)
        x, weights = gauss_legendre(_TOP_POINTS, _CPU)
        top = start + width * (x + 1j * (_HEIGHT + x * (1 - x)))
        top_steps = width * (1 + 1j * (1 - 2 * x)) * weights
        return cls(torch.cat([last, top, first]), torch.cat([last_steps, top_steps, -first_steps]))

    def blurred_steps(self, blur: float) -> Tensor:
        """Steps that end about `blur` above the Fermi level, and so blur the sharp levels there."""
        is_on_leg = torch.arange(len(self.steps)) < LEG_POINTS
        return self.steps / (1 + (blur * is_on_leg / self.energies.imag).square())


@dataclass(frozen=True)
class Green:
    """G_l(r, r') is `inner`(r<) times `outer`(r>)."""

    sphere: Sphere
    inner: Tensor  # (P, R, L, E)
    outer: Tensor  # (P, R, L, E)

    @classmethod
    def of(cls, sphere: Sphere, waves: Waves, returning: Tensor, counted: Tensor | float = 1.0) -> "Green":
        """returning: g, and counted: which l count at all. Both broadcast to (P, R, L, E)."""
        regular, outgoing = (wave.transpose(0, 1) for wave in sphere.waves(waves))
        return cls(sphere, counted * regular, -2 * waves.momentum[:, None] * (1j * outgoing + returning * regular))

    @cached_property
    def diagonal(self) -> Tensor:
        """(P, R, E) −(2/π) G(r, r), summed over l and m. Its imaginary part is the radial density of states."""
        return (self._degeneracy * self.inner * self.outer).sum(dim=2)

    def density(self, steps: Tensor) -> Tensor:
        """(P, R) radial, from a contour's steps."""
        return (self.diagonal @ steps).imag

    def response(self, steps: Tensor) -> Tensor:
        """(P, R, R) from a potential about one atom to the change of its radial density: −(2/π) Im ∫ G² dE."""
        inner = (self._degeneracy * self.inner.square() * steps).flatten(2)
        ordered = (inner @ self.outer.square().flatten(2).mT).imag.triu()
        response = (ordered + ordered.triu(1).mT) * self.sphere.weights[:, None]
        # G's slope jumps by 2 where r = r', which the trapezoid rule must be told.
        return response + torch.diag_embed(self.sphere.spacing.square() / 3 * self.density(steps))

    @property
    def _degeneracy(self) -> Tensor:
        """(L, 1)"""
        return -2 / pi * (2 * torch.arange(self.inner.shape[2])[:, None] + 1)


def from_nodes(values: Tensor, fractions: tuple[float, ...]) -> Tensor:
    """From a sphere's radii (..., R) to these fractions of its well's radius."""
    return values[..., : len(NODES)] @ _spline(fractions)


def _leg(foot: float, height: float) -> tuple[Tensor, Tensor]:
    """Points from the real axis up, and the steps of the way down."""
    x, weights = gauss_legendre(LEG_POINTS, _CPU)
    span = log1p(height / _FINEST)
    heights = _FINEST * torch.expm1(span * x)
    return foot + 1j * heights, -1j * (heights + _FINEST) * span * weights


@cache
def _spline(fractions: tuple[float, ...]) -> Tensor:
    return torch.tensor(CubicSpline(NODES, np.eye(len(NODES)))(fractions).T).float()
