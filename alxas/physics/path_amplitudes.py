"""What one path adds to the fine structure, with curved waves at any angular momentum.

Rehr and Albers, Phys. Rev. B 41, 8139 (1990). In a frame whose z axis lies along a leg, the free propagator is a short
sum of products, G[lμ, l'μ] = exp(iρ)/ρ Σ_ν γ̃[l, μν] γ[l', μν], with ρ the momentum times the leg's length. A path
is then the trace of a product of small matrices in λ = (μ, ν), one for each corner: an atom, with the one
before and the one after it. Many paths share a corner. Hartree and bohr.
"""

import itertools
from functools import cache
from math import comb, factorial, perm

import numpy as np
import torch
from torch import Tensor

from alxas.physics.paths import legs_of

Terms = tuple[tuple[int, int], ...]
"""The pairs (μ, ν) that are kept."""

PLANE_WAVE: Terms = ((0, 0),)
"""Good enough to tell strong paths from weak ones."""
SECOND_ORDER: Terms = ((0, 0), (1, 0), (-1, 0), (0, 1), (2, 0), (-2, 0))
"""All terms up to 1/ρ², which is what FEFF keeps for multiple scattering."""

_PATH_ELEMENTS = 1_000_000  # of the matrices that are held at once
_CORNER_ELEMENTS = 100_000  # of the partial waves that are summed at once, which then stay in the cache


def exact_terms(l_final: int) -> Terms:
    """All terms that a wave of this l has: with them, single scattering is exact."""
    return tuple((mu, nu) for mu in range(-l_final, l_final + 1) for nu in range(l_final - abs(mu) + 1))


def path_amplitudes(
    vectors: Tensor, paths: Tensor, momentum: Tensor, t: Tensor, weights: Tensor, terms: Terms
) -> Tensor:
    """(P, E) amplitudes A, smooth in the energy, such that a path of half length R adds Im[A exp(2ipR)] to χ.

    vectors: (N, 3) in bohr. paths: (P, legs). momentum: (E,) the complex p. t: (N, E, L) each atom's scattering
    amplitudes. weights: (E, L) each final state's share of the absorption, times exp(2iδ) of the absorber.
    """
    # The absorber closes the path as if it scattered, with the mean over the final state's 2l + 1 orientations.
    final_degrees = highest_final_l(weights) + 1
    closing = weights[None, :, :final_degrees] / (2 * torch.arange(final_degrees, device=t.device) + 1)
    traces = []
    for part in paths.split(max(1, _PATH_ELEMENTS // (len(momentum) * len(terms) ** 2))):
        corners = torch.stack([part.roll(1, dims=1), part, part.roll(-1, dims=1)], dim=-1)
        product = _corner_matrices(vectors, corners[:, 0], momentum, closing, terms)
        distinct, which = _distinct_corners(corners[:, 1:], len(vectors))
        matrices = _corner_matrices(vectors, distinct, momentum, t, terms)
        for corner in which[:, :-1].T:
            product = _product(matrices[corner], product)
        traces.append((matrices[which[:, -1]] * product.transpose(1, 2)).sum(dim=(1, 2)))
    lengths = torch.linalg.vector_norm(legs_of(vectors, paths), dim=-1)
    return torch.cat(traces) / (lengths.prod(dim=1, keepdim=True) * momentum ** paths.shape[1])


def highest_final_l(weights: Tensor) -> int:
    """weights: (E, L)."""
    return int(weights.abs().sum(dim=0).nonzero().max())


def _distinct_corners(corners: Tensor, atoms: int) -> tuple[Tensor, Tensor]:
    """The distinct ones (C, 3) among corners (..., 3), and which (...) of those each is."""
    places = corners.new_tensor([atoms**2, atoms, 1])
    keys, which = (corners * places).sum(dim=-1).unique(return_inverse=True)
    return keys[:, None] // places % atoms, which


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Of matrices (P, terms, terms, E). They are too small for a library's matrix product to be quick."""
    product = left[:, :, 0, None] * right[:, None, 0]
    for inner in range(1, left.shape[1]):
        product.addcmul_(left[:, :, inner, None], right[:, None, inner])
    return product


def _corner_matrices(vectors: Tensor, corners: Tensor, momentum: Tensor, t: Tensor, terms: Terms) -> Tensor:
    """(C, terms, terms, E): Σ_l γ[l, λ] t_l D^l[μ, μ'] γ̃[l, λ'], from the wave λ' that arrives to the λ that leaves.

    corners: (C, 3) the atom before, the one that scatters, and the one after. But for their norms, γ is c[l, |μ| + ν]
    and γ̃ is c[l, ν]. So few products of two c's serve all pairs of terms.
    """
    degrees = t.shape[-1]
    legs = vectors[corners[:, 1:]] - vectors[corners[:, :-1]]
    lengths = torch.linalg.vector_norm(legs, dim=-1)
    turns = _turns(legs / lengths[..., None], degrees, terms) * _norms(degrees, terms).to(lengths)
    row_orders = corners.new_tensor([abs(mu) + nu for mu, nu in terms])
    column_orders = corners.new_tensor([nu for _, nu in terms])
    rows = [torch.where(row_orders == order)[0] for order in row_orders.unique()]
    columns = [torch.where(column_orders == order)[0] for order in column_orders.unique()]

    series = _hankel_series(momentum, degrees, len(rows))
    powers = lengths[..., None] ** -torch.arange(degrees, device=lengths.device)
    matrices = momentum.new_empty(len(corners), len(terms), len(terms), len(momentum))
    at_once = max(1, _CORNER_ELEMENTS // t[0].numel())
    for start in range(0, len(corners), at_once):
        part = slice(start, start + at_once)
        scattering = t.mT[corners[part, 1]]
        scattered = [scattering * _summed(powers[part, 0], series[order]) for order in range(len(columns))]
        for row, coefficients in zip(rows, series, strict=True):
            leaving = _summed(powers[part, 1], coefficients)
            for column, wave in zip(columns, scattered, strict=True):
                block = turns[part, row[:, None], column].flatten(1, 2) @ (leaving * wave)
                matrices[part, row[:, None], column] = block.unflatten(1, (len(row), len(column)))
    return matrices


def _hankel_series(momentum: Tensor, degrees: int, orders: int) -> Tensor:
    """(orders, L, L, E): at [n, j, l], the factor of 1 / rʲ in c[l, n] = zⁿ C⁽ⁿ⁾_l(z) / n!, for a leg of length r.

    There z = 1 / iρ, and C_l(z) = Σ_j (l + j)! / (j! (l − j)!) (−z / 2)ʲ is the Hankel function's polynomial.
    """
    powers = (0.5j / momentum) ** torch.arange(degrees, device=momentum.device)[:, None, None]
    return _hankel_coefficients(degrees, orders).to(momentum.real)[..., None] * powers


@cache
def _hankel_coefficients(degrees: int, orders: int) -> Tensor:
    each = range(degrees)
    table = [[[float(comb(j, n) * comb(l + j, j) * perm(l, j)) for l in each] for j in each] for n in range(orders)]  # noqa: E741
    return torch.tensor(table, dtype=torch.float64)


def _summed(powers: Tensor, coefficients: Tensor) -> Tensor:
    """(C, L, E) from real powers (C, L) and complex coefficients (L, L, E), by a product of real matrices."""
    return torch.view_as_complex(torch.tensordot(powers, torch.view_as_real(coefficients), dims=1))


@cache
def _norms(degrees: int, terms: Terms) -> Tensor:
    """(terms, terms, L): (−1)^μ N of γ times (2l + 1) / N of γ̃, where N² = (2l + 1) (l − |μ|)! / (l + |μ|)!."""
    leaving, arriving = torch.zeros(2, len(terms), degrees, dtype=torch.float64)
    for row, (mu, _) in enumerate(terms):
        for degree in range(abs(mu), degrees):
            norm = ((2 * degree + 1) * factorial(degree - abs(mu)) / factorial(degree + abs(mu))) ** 0.5
            leaving[row, degree] = (-1) ** abs(mu) * norm
            arriving[row, degree] = (2 * degree + 1) / norm
    return leaving[:, None] * arriving


def _turns(directions: Tensor, degrees: int, terms: Terms) -> Tensor:
    """Wigner's D (C, terms, terms, L), from the frame of the first of two legs (C, 2, 3) to that of the second.

    Each frame is a spinor, and D a polynomial in the Cayley–Klein parameters a and b of the turn. Euler's angles would
    have no gradient on straight paths, which are the strongest.
    """
    x, y, z = directions.unbind(dim=-1)
    north = z > 0
    norm = torch.sqrt(2 + 2 * z.abs())
    up_before, up = (torch.where(north, 1 + z + 0j, x - 1j * y) / norm).T
    down_before, down = (torch.where(north, x + 1j * y, 1 - z + 0j) / norm).T
    a = up.conj() * up_before + down.conj() * down_before
    b = (down * up_before - up * down_before).conj()
    cosine = directions.prod(dim=1).sum(dim=-1)

    orders = torch.tensor([mu for mu, _ in terms], device=a.device)
    most = 2 * max(abs(mu) for mu, _ in terms)
    lowest = _signed_powers(a, a.conj(), most)[:, most + orders[:, None] + orders]
    lowest = lowest * _signed_powers(b, -b.conj(), most)[:, most + orders[:, None] - orders]
    values = [cosine.new_zeros(len(cosine), len(terms), len(terms))] * 2
    for start, slope, offset, behind in _wigner_recurrence(degrees, terms).to(cosine):
        values.append(start + (slope * cosine[:, None, None] - offset) * values[-1] - behind * values[-2])
    return lowest[..., None] * torch.stack(values[2:], dim=-1)


def _signed_powers(positive: Tensor, negative: Tensor, most: int) -> Tensor:
    """(C, 2 most + 1): for n from −most to most, the power |n| of one factor (C,) or the other, by the sign of n."""
    powers = [torch.ones_like(positive)]
    for _ in range(most):
        powers = [powers[0] * negative, *powers, powers[-1] * positive]
    return torch.stack(powers, dim=-1)


@cache
def _wigner_recurrence(degrees: int, terms: Terms) -> Tensor:
    """(L, 4, terms, terms): what starts D^l[m, n] at the lowest l that has it, and makes it from the two before."""
    table = np.zeros((degrees, 4, len(terms), len(terms)))
    for (row, (m, _)), (column, (n, _)) in itertools.product(enumerate(terms), repeat=2):
        lowest = max(abs(m), abs(n))
        table[lowest : lowest + 1, 0, row, column] = comb(2 * lowest, abs(m - n)) ** 0.5
        for l in range(lowest, degrees - 1):  # noqa: E741
            ahead = (((l + 1) ** 2 - m**2) * ((l + 1) ** 2 - n**2)) ** 0.5 / ((l + 1) * (2 * l + 1))
            behind = ((l**2 - m**2) * (l**2 - n**2)) ** 0.5 / max(l * (2 * l + 1), 1)
            table[l + 1, 1:, row, column] = np.array([1, m * n / max(l * (l + 1), 1), behind]) / ahead
    return torch.from_numpy(table)
