"""The photoelectron in one spherical well: its phase shifts, and what the embedded atom absorbs. Hartree and bohr.

With P = r R, the scalar-relativistic equation (Koelling and Harmon 1977, J. Phys. C 10, 3107) is
    P' = −κP/r + 2M Q,    Q' = ((l(l+1) − κ(κ+1)) / 2Mr² + V − E) P + κQ/r,    M = 1 + (E − V) / 2c²,
with κ = −1. With κ = l or −l − 1 it is Dirac's, for j = l ∓ ½.
It is integrated by the fourth-order Magnus method (Blanes et al. 2009, Phys. Rep. 470, 151), on a mesh that scales
with the well, so that every result is smooth in the well's radius.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import lambertw
from torch import Tensor

LIGHT_SPEED = 137.036
_STEPS = 36
_INNERMOST, _EVENNESS = 2e-4, 6.0  # the mesh is even in ln x + 6x, for the fraction x of the well's radius
_ENDS = np.log(_INNERMOST) + _EVENNESS * _INNERMOST, _EVENNESS
_STEP = (_ENDS[1] - _ENDS[0]) / _STEPS


def _fractions(steps: np.ndarray) -> tuple[float, ...]:
    return tuple((lambertw(_EVENNESS * np.exp(_ENDS[0] + _STEP * steps)).real / _EVENNESS).tolist())


NODES = _fractions(np.arange(_STEPS + 1))
"""Where the waves are given, as fractions of the well's radius."""
SAMPLES = _fractions((np.arange(_STEPS)[:, None] + 0.5 + np.array([-1, 1]) / 12**0.5).ravel())
"""Where the well is needed: two Gauss points in each step."""
WEIGHTS = tuple(_STEP * x / (1 + _EVENNESS * x) / (2 if x == NODES[-1] else 1) for x in NODES)
"""Of the nodes, in a well of radius 1: the trapezoid rule in the mesh's own variable."""


@dataclass(frozen=True)
class Waves:
    """The solutions in wells of any shape (...), for L angular momenta and E energies, on R = len(NODES) radii."""

    degrees: Tensor  # (L,) l
    momentum: Tensor  # (..., 1, E) k, outside
    phase_factors: Tensor  # (..., L, E) exp(2iδ)
    radii: Tensor  # (R, ..., 1, 1)
    regular: Tensor  # (R, ..., L, E) the P that joins r (j + i t h) outside, where t = exp(iδ) sin δ
    steps: Tensor  # (R − 1, 2, 2, ..., L, E) each carries (P, Q) one node outwards
    kappa: Tensor | int = -1  # (L, 1)

    @cached_property
    def outgoing(self) -> Tensor:
        """(R, ..., L, E) the solution H that joins r h outside."""
        p, q = _free_wave(1, self.momentum, self.radii[-1], self.degrees, self.kappa)
        inward = [p]
        for (a, b), (c, d) in self.steps.flip(0):  # a step's determinant is 1
            p, q = d * p - b * q, a * q - c * p
            inward.append(p)
        return torch.stack(inward[::-1])

    @property
    def bound_states(self) -> Tensor:
        """(..., L, E) how many levels lie below each energy, which must be nearly real: the nodes of P."""
        positive = (self.regular / self.regular[:1]).real > 0
        return (positive[1:] != positive[:-1]).sum(dim=0)

    def phase_change(self, potential: Tensor) -> Tensor:
        """(..., L, E) the change of exp(2iδ), to first order in a `potential` (R, ...) added to the well."""
        return -4j * self.momentum * self._integral(self.regular.square() * potential[..., None, None])

    def absorption(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """`dipole_integrals` over the well. source: (R, ..., 1, 1)."""
        return dipole_integrals(source * self._weights, self.regular, self.outgoing, self.momentum)

    def green_within(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        """The trace of the Green's function over a sphere of `radius` (...) near the well's own, for each m.

        It is the first result plus the second times the waves that return: −2ik ∫ P H and −2k ∫ P², each (..., L, E).
        """
        alone = self._integral(self.regular * self.outgoing)
        returning = self._integral(self.regular.square())
        half_width = (radius[..., None, None] - self.radii[-1]) / 2
        for gauss_point in (1 - 3**-0.5, 1 + 3**-0.5):
            regular, outgoing = self.outside(self.radii[-1] + half_width * gauss_point)
            alone = alone + half_width * regular * outgoing
            returning = returning + half_width * regular.square()
        return -2j * self.momentum * alone, -2 * self.momentum * returning

    def outside(self, radii: Tensor) -> tuple[Tensor, Tensor]:
        """P and H (..., L, E) at radii (..., 1, 1) beyond the well."""
        outgoing = _free_wave(1, self.momentum, radii, self.degrees)[0]
        incoming = _free_wave(-1, self.momentum, radii, self.degrees)[0]
        return (incoming + self.phase_factors * outgoing) / 2, outgoing

    def _integral(self, values: Tensor) -> Tensor:
        return (values * self._weights).sum(dim=0)

    @cached_property
    def _weights(self) -> Tensor:
        return self.radii[-1] * self.radii.new_tensor(WEIGHTS).view(-1, *[1] * (self.radii.ndim - 1))


def waves_in(
    well: Tensor,
    radius: Tensor,
    kinetic: Tensor,
    degrees: Tensor,
    kappas: Tensor | None = None,
    self_energy: Tensor | None = None,
) -> Waves:
    """well: (..., len(SAMPLES)) above the level outside. radius: (...). kinetic: (..., E) complex. degrees: (L,) l.

    kappas: (L,), for spin–orbit coupling. self_energy: (..., len(SAMPLES), E), added to the well.
    """
    degree = degrees[:, None]
    kappa = -1 if kappas is None else kappas[:, None]
    energy = kinetic[..., None, :]
    radius = radius[..., None, None]
    well = well[..., None] if self_energy is None else well[..., None] + self_energy
    steps = _magnus_steps(well.movedim(-2, 0)[..., None, :], radius, energy, degree, kappa)

    # Any start will do, since the irregular solution dies away outwards.
    ones = torch.ones_like(steps[0, 0, 0])
    innermost = _INNERMOST ** (degree + 1).to(radius.dtype)
    outward = [innermost * torch.stack([ones, ones * (degree + 1 + kappa) / (2 * _INNERMOST * radius)])]
    for step in steps:
        outward.append((step * outward[-1]).sum(dim=1))

    momentum = torch.sqrt(2 * energy + (energy / LIGHT_SPEED).square())
    outgoing = _free_wave(1, momentum, radius, degrees, kappa)
    incoming = _free_wave(-1, momentum, radius, degrees, kappa)
    # Outside, the solution is a multiple of (incoming + exp(2iδ) outgoing) / 2.
    with_outgoing = _wronskian(outward[-1], outgoing)
    phase_factors = -_wronskian(outward[-1], incoming) / with_outgoing
    regular = torch.stack([p for p, _ in outward]) * (_wronskian(incoming, outgoing) / (2 * with_outgoing))
    radii = radius * radius.new_tensor(NODES).view(-1, *[1] * radius.ndim)
    return Waves(degrees, momentum, phase_factors, radii, regular, steps, kappa)


def dipole_integrals(source: Tensor, regular: Tensor, outgoing: Tensor, momentum: Tensor) -> tuple[Tensor, Tensor]:
    """The embedded atom's complex absorption, and what multiplies the waves that return to it: each (..., L, E).

    source: (R, ..., 1, 1) r times the core orbital's P, times the weight of each radius. The integrals are
    ik ∬ source P(r<) H(r>) source and k (∫ source P)² (Rehr and Albers 2000, Rev. Mod. Phys. 72, 621).
    """
    terms = source * regular
    from_within = terms.cumsum(dim=0) - terms / 2
    return 2j * momentum * (source * outgoing * from_within).sum(dim=0), momentum * terms.sum(dim=0).square()


def core_orbital(edge: str, number: int, radii: Tensor) -> Tensor:
    """A hydrogen-like P of the K, L1, L2 or L3 shell, with Slater's screening, and on no particular scale."""
    if edge == "K":
        rho = (number - 0.3) * radii
        return rho * torch.exp(-rho)
    rho = max(number - 4.15, 1.0) * radii / 2
    return rho * (1 - rho if edge == "L1" else rho) * torch.exp(-rho)


def _magnus_steps(well: Tensor, radius: Tensor, energy: Tensor, degree: Tensor, kappa: Tensor | int) -> Tensor:
    """(steps, 2, 2, ..., L, E) exp Ω. The equation's matrix has no trace, so it is (a, b; c, −a), and so is Ω."""
    x = radius.new_tensor(SAMPLES).view(-1, *[1] * radius.ndim)
    r = radius * x
    dr = _STEP * r / (1 + _EVENNESS * x)
    mass = 1 + (energy - well) / (2 * LIGHT_SPEED**2)
    a = -kappa * dr / r
    b = 2 * mass * dr
    c = (degree * (degree + 1) - kappa * (kappa + 1)) * ((dr / r).square() / b) + (well - energy) * dr
    (a1, a2), (b1, b2), (c1, c2) = ((entry[::2], entry[1::2]) for entry in (a, b, c))
    commutator = 3**0.5 / 12
    a = (a1 + a2) / 2 + commutator * (b2 * c1 - b1 * c2)
    b = (b1 + b2) / 2 + 2 * commutator * (a2 * b1 - a1 * b2)
    c = (c1 + c2) / 2 + 2 * commutator * (a1 * c2 - a2 * c1)

    # Ω² is a number, so exp Ω = cosh s + Ω sinh(s) / s, with s² = Ω². Their series need no square root.
    square = a * a + b * c
    cosh = sinh = one = square.new_ones(())
    for order in range(10, 0, -2):
        cosh = torch.addcmul(one, cosh, square, value=1 / (order * (order - 1)))
        sinh = torch.addcmul(one, sinh, square, value=1 / (order * (order + 1)))
    return torch.stack([cosh + sinh * a, sinh * b, sinh * c, cosh - sinh * a], dim=1).unflatten(1, (2, 2))


def _free_wave(sign: int, momentum: Tensor, radius: Tensor, degrees: Tensor, kappa: Tensor | int = -1) -> Tensor:
    """(2, ..., L, E) the (P, Q) of r (j ± i n), for the `sign` given."""
    rho = momentum * radius
    hankel = [torch.exp(sign * 1j * rho) / rho]  # from l = −1 on
    hankel.append(-sign * 1j * hankel[0])
    for degree in range(int(degrees.max()) + 1):
        hankel.append((2 * degree + 1) / rho * hankel[-1] - hankel[-2])
    table = torch.cat(hankel, dim=-2)
    value = table[..., degrees + 1, :]
    slope = degrees[:, None] / rho * value - table[..., degrees + 2, :]
    return torch.stack([radius * value, (rho * slope + (kappa + 1) * value) / 2])


def _wronskian(one: Tensor, other: Tensor) -> Tensor:
    return one[0] * other[1] - one[1] * other[0]
