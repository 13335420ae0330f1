"""The free propagator G, which carries an outgoing wave from one atom to the others. In Hartree and bohr.

    G[iL, jL'] = 4π Σ_L'' C(L, L', L'') Y_L''(r_i − r_j) h_l''(p r_ij) exp(−σ²_ij p²),    and 0 for i = j

L = (l, m) numbers the real harmonics Y, C is their Gaunt integral and h an outgoing Hankel function (Rehr and Albers,
Phys. Rev. B 41, 8139). The last factor is the damping by disorder that FEFF applies under a DEBYE card.
With the parities s = (−1)^l, the matrix G s is symmetric.

G comes in two forms: `transposed_matrix` writes it out, and `Propagator` only applies it, in a fifth of the work.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, product
from math import pi

import numpy as np
import torch
from torch import Tensor

from alxas.physics.grouping import Group, at_once
from alxas.physics.harmonics import degrees, gaunt, harmonics, interpolation_points
from alxas.physics.wedge import Wedge

_MANY_ENERGIES = 8
_LARGEST_IN_SINGLE = 1e4  # `Propagator` adds all l'' together, so a larger h would drown the low ones in rounding


def hankel(rho: Tensor, l_max: int, dim: int = -2, decay: Tensor | None = None) -> Tensor:
    """h_l(ρ) = exp(iρ)/ρ × Σ (l+n)! / (n! (l−n)!) (i/2ρ)ⁿ for l ≤ l_max, along a new axis `dim`, times exp(−decay)."""
    exponent = 1j * rho if decay is None else 1j * rho - decay
    size, angle = exponent.real.contiguous().exp(), exponent.imag.contiguous()
    wave = torch.complex(size * angle.cos(), size * angle.sin())  # several times as fast as a complex exp
    inverse = 1 / rho
    values = [wave * inverse]
    values.append(values[0] * (1 + 1j * inverse))
    for degree in range(1, l_max):
        values.append(torch.addcmul(values[-2], values[-1], inverse, value=(2 * degree + 1) * 1j))
    return torch.stack(values[: l_max + 1], dim=dim)


def transposed_matrix(
    vectors: Tensor, momentum: Tensor, groups: Sequence[Group], sigma2: Tensor | None = None
) -> Tensor:
    """Gᵀ as (B, E, n, n), which is G in the layout that LAPACK works in. `channels` says what the n rows are.

    vectors: (B, N, 3). momentum: (B, E) complex. sigma2: (B, N, N).
    """
    top = max(l_max for _, l_max in groups)
    others = ~torch.eye(vectors.shape[1], dtype=torch.bool, device=vectors.device)
    distances, angular = _distances_and_harmonics(vectors, vectors, others, 2 * top)
    momenta = momentum[:, None, None]
    decay = None if sigma2 is None else sigma2[..., None] * momenta**2
    radial = torch.view_as_real(hankel(distances[..., None] * momenta, 2 * top, decay=decay)).flatten(-2)

    atom_ends = list(accumulate((atoms for atoms, _ in groups), initial=0))
    ends = list(accumulate((atoms * (l_max + 1) ** 2 for atoms, l_max in groups), initial=0))
    matrix = momentum.new_empty(*momentum.shape, ends[-1], ends[-1])
    for (a, (rows, row_l)), (b, (columns, column_l)) in product(enumerate(groups), repeat=2):
        pairs = slice(None), slice(*atom_ends[a : a + 2]), slice(*atom_ends[b : b + 2])
        terms = row_l + column_l + 1
        coupling, members = _coupling(row_l, column_l, vectors.dtype, vectors.device)
        weights = (angular[pairs][..., None, : terms**2] * members) @ coupling  # (B, i, j, l'', L L')
        block = torch.view_as_complex((weights.mT @ radial[pairs][..., :terms, :]).unflatten(-1, (-1, 2)))
        block = block.unflatten(3, ((row_l + 1) ** 2, -1))  # (B, i, j, L, L', E)
        target = matrix[:, :, ends[a] : ends[a + 1], ends[b] : ends[b + 1]]
        target.unflatten(2, (rows, -1)).unflatten(4, (columns, -1)).copy_(block.permute(0, 5, 1, 3, 2, 4))
    return matrix


@cache
@torch.inference_mode(False)  # the tensors are kept, and may later index what is differentiated
def channels(groups: tuple[Group, ...], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The atom, the harmonic L and its l, of each of the n rows of `transposed_matrix`."""
    per_atom = [degrees(l_max) for atoms, l_max in groups for _ in range(atoms)]
    atom = np.concatenate([np.full_like(degree, index) for index, degree in enumerate(per_atom)])
    harmonic = np.concatenate([np.arange(len(degree)) for degree in per_atom])
    degree = np.concatenate(per_atom)
    return torch.tensor(atom, device=device), torch.tensor(harmonic, device=device), torch.tensor(degree, device=device)


@dataclass(frozen=True)
class Propagator:
    """G for S systems, each a cluster at one energy, as Q small matrices that have only the atoms for indices.

    A product Y_L Y_L' is a sum of the Q = (2 l_max + 1)² harmonics L'', so its values in Q directions q fix it, and

        G[iL, jL'] = Σ_q Y_L(q) T_q[i, j] Y_L'(q).

    This is the diagonal form of the fast multipole method (Rokhlin, Appl. Comput. Harmon. Anal. 1, 82), with
    interpolation for its quadrature. It is exact, and with f waves a pair has 49 numbers where G has 256.

    Waves are (S, K, R, U), as in `waves`, on all the N atoms or else on the U of a wedge.
    """

    translations: Tensor  # (S, Q, N, U): T_q[i, j] at [j, i]
    directions: Tensor  # (Q, 3)
    harmonics: Tensor  # (Q, K)
    wedge: Wedge | None

    def __call__(self, leaving: Tensor) -> Tensor:
        """G times the waves that leave the atoms: the waves that arrive."""
        return _mixed(self.harmonics.T, self.sent(leaving) @ self.translations)

    def __getitem__(self, systems: Tensor) -> Propagator:
        return replace(self, translations=self.translations.index_select(0, systems))

    def from_absorber(self, states: Tensor) -> Tensor:
        """G times unit waves that leave the first atom in the harmonics `states` (R,)."""
        return _mixed(self.harmonics.T, self.harmonics[:, states, None] * self.translations[:, :, :1])

    def among_lowest(self, count: int) -> Tensor:
        """G[iL, jL'] among the first `count` harmonics, at (S, L' L, j, i)."""
        lowest = self.harmonics[:, :count]
        return _mixed((lowest[:, :, None] * lowest[:, None]).flatten(1).T, self.translations)

    def in_directions(self, waves: Tensor) -> Tensor:
        """(S, K, R, ·) to (S, Q, R, ·)."""
        return _mixed(self.harmonics, waves)

    def sent(self, leaving: Tensor) -> Tensor:
        """(S, Q, R, N): what each of all the atoms sends in each direction."""
        return self.in_directions(leaving if self.wedge is None else self.wedge.all_waves(leaving))


@dataclass(frozen=True)
class Pairs:
    """The part of a `Propagator` that the geometry of B clusters fixes, and that all energies share."""

    distances: Tensor  # (B, N, U)
    harmonics: Tensor  # (B, Q, 2 N U): each value twice, to multiply a real and an imaginary part
    needed: Tensor  # (B, l'', 2 N U): 1 where the pair's two atoms couple through l'', else 0
    sigma2: Tensor | None  # (B, N, U)
    l_max: int
    wedge: Wedge | None

    @classmethod
    def of(
        cls, vectors: Tensor, l_max: Tensor, top: int, sigma2: Tensor | None, wedge: Wedge | None, derivatives: bool
    ) -> Pairs:
        """vectors: (B, N, 3). l_max: (B, N), from −1 to `top`. Derivatives in position need one l'' more."""
        highest = 2 * top + derivatives
        atoms = torch.arange(vectors.shape[1], device=vectors.device)
        targets = atoms if wedge is None else wedge.atoms
        source_l, target_l = l_max[:, :, None], l_max[:, None, targets]
        coupled = (atoms[:, None] != targets) & (source_l >= 0) & (target_l >= 0)
        distances, angular = _distances_and_harmonics(vectors, vectors[:, targets], coupled, highest)
        reach = (source_l + target_l + derivatives).flatten(1)
        needed = torch.arange(highest + 1, device=vectors.device)[:, None] <= reach[:, None]
        variances = None if sigma2 is None else sigma2[:, :, targets]
        return cls(distances, _twice(angular.flatten(1, 2).mT), _twice(needed.to(vectors.dtype)), variances, top, wedge)

    @property
    def elements(self) -> int:
        """The complex numbers in the propagator at one energy."""
        return self.harmonics.numel() // 2

    def propagator(self, momentum: Tensor, spent: Propagator | None = None) -> Propagator:
        """For momenta (B, E), so that S = B E. It is in double precision where single would not do.

        It overwrites a `spent` one of the same kind: for a large cluster, fresh memory costs as much as filling it.
        """
        highest = self.needed.shape[1] - 1
        momenta = momentum[..., None, None]
        decay = None if self.sigma2 is None else self.sigma2[:, None] * momenta**2
        radial = hankel(self.distances[:, None] * momenta, highest, dim=2, decay=decay)
        radial = torch.view_as_real(radial).flatten(3).mul_(self.needed[:, None])  # (B, E, l'', 2 N U)
        least, most = radial.aminmax()
        if torch.maximum(-least, most) > _LARGEST_IN_SINGLE:
            radial = radial.double()

        directions, values, weights = _directions(highest, radial.dtype, radial.device)
        shape = (momentum.numel(), len(directions), *self.distances.shape[1:])
        if spent is not None and spent.translations.shape == shape and spent.directions is directions:
            translations = spent.translations
        else:
            translations = radial.new_empty(shape, dtype=radial.dtype.to_complex())

        columns = radial.shape[-1]
        if radial.is_cpu:
            columns = 2 * at_once(shape[0] * shape[1], radial.device)  # a block of pairs that stays in the cache
        parts = (self.harmonics, radial, torch.view_as_real(translations).flatten(2).unflatten(0, momentum.shape))
        for angular, hankels, target in zip(*(part.split(columns, dim=-1) for part in parts), strict=True):
            _sum_into(target, weights, angular, hankels)
        return Propagator(translations, directions, values[:, : (self.l_max + 1) ** 2].contiguous(), self.wedge)


def _sum_into(target: Tensor, weights: Tensor, angular: Tensor, hankels: Tensor) -> None:
    """T (B, E, Q, n) = Σ_L'' weights (Q, L'') Y (B, L'', n) h (B, E, l'', n), in the order that is cheaper."""
    by_degree = [slice(degree**2, (degree + 1) ** 2) for degree in range(hankels.shape[2])]
    if target.is_cpu and hankels.shape[1] >= _MANY_ENERGIES:  # they share the sums over m
        target.zero_()
        for degree, orders in enumerate(by_degree):
            over_m = weights[:, orders].expand(len(angular), -1, -1) @ angular[:, orders].to(weights)
            target.addcmul_(over_m[:, None], hankels[:, :, degree, None])
        return
    products = hankels.new_empty(*hankels.shape[:2], *angular.shape[1:])
    for degree, orders in enumerate(by_degree):
        torch.mul(angular[:, None, orders], hankels[:, :, degree, None], out=products[:, :, orders])
    torch.bmm(weights.expand(target.shape[:2].numel(), -1, -1), products.flatten(0, 1), out=target.flatten(0, 1))


def _mixed(matrix: Tensor, values: Tensor) -> Tensor:
    """A real matrix times the second axis of complex values (S, ·, ·, ·)."""
    parts = torch.view_as_real(values).flatten(2)
    mixed = torch.bmm(matrix.expand(len(values), -1, -1), parts)
    return torch.view_as_complex(mixed.unflatten(2, (*values.shape[2:], 2)))


def _twice(values: Tensor) -> Tensor:
    """(..., n) to (..., 2 n)."""
    values = values.contiguous()
    return torch.view_as_real(torch.complex(values, values)).flatten(-2)


def _distances_and_harmonics(sources: Tensor, targets: Tensor, coupled: Tensor, l_max: int) -> tuple[Tensor, Tensor]:
    """From sources (B, N, 3) to targets (B, U, 3): the distances (B, N, U), and the harmonics, 0 unless `coupled`."""
    coupled = coupled[..., None]
    separations = torch.where(coupled, targets[:, None] - sources[:, :, None], 10.0)  # any length that keeps h small
    distances = torch.linalg.vector_norm(separations, dim=-1)
    return distances, harmonics(separations / distances[..., None], l_max) * coupled


@cache
def _directions(highest: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    """The directions (Q, 3), the harmonics there (Q, L''), and the weights (Q, L'') that make T_q of Y_L'' h_l''."""
    directions, values = interpolation_points(highest)
    weights = 4 * pi * np.linalg.inv(values).T
    return tuple(
        torch.tensor(array, dtype=dtype, device=device).contiguous() for array in (directions, values, weights)
    )


@cache
@torch.inference_mode(False)  # the tensors are kept, and may later be differentiated through
def _coupling(row_l: int, column_l: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """4π C as (L'', L L'), and which L'' belong to each l''."""
    top = row_l + column_l
    integrals = gaunt(max(row_l, column_l))[: (row_l + 1) ** 2, : (column_l + 1) ** 2, : (top + 1) ** 2]
    coupling = 4 * pi * integrals.reshape(-1, (top + 1) ** 2).T
    members = np.arange(top + 1)[:, None] == degrees(top)
    return torch.tensor(coupling, dtype=dtype, device=device), torch.tensor(members, dtype=dtype, device=device)
