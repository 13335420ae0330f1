"""What one path adds to the fine structure, with curved waves at any angular momentum.

Rehr and Albers, Phys. Rev. B 41, 8139 (1990). In a frame whose z axis lies along a leg, the free propagator is a short
sum of products, G[lμ, l'μ] = exp(iρ)/ρ Σ_ν γ̃[l, μν] γ[l', μν], with ρ the momentum times the leg's length. A path
is then the trace of a product of small matrices in λ = (μ, ν), one for each atom on it. Hartree and bohr.
"""

from functools import cache
from math import comb, factorial

import torch
from torch import Tensor

from alxas.physics.paths import legs_of

Terms = tuple[tuple[int, int], ...]
"""The pairs (μ, ν) that are kept."""

PLANE_WAVE: Terms = ((0, 0),)
"""Good enough to tell strong paths from weak ones."""
SECOND_ORDER: Terms = ((0, 0), (1, 0), (-1, 0), (0, 1), (2, 0), (-2, 0))
"""All terms up to 1/ρ², which is what FEFF keeps for multiple scattering."""

_ELEMENTS_AT_ONCE = 2_000_000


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
    at_once = max(1, _ELEMENTS_AT_ONCE // (t[0].numel() * len(terms) * paths.shape[1]))
    return torch.cat([_traces(vectors, part, momentum, t, weights, terms) for part in paths.split(at_once)])


def _traces(vectors: Tensor, paths: Tensor, momentum: Tensor, t: Tensor, weights: Tensor, terms: Terms) -> Tensor:
    degrees = t.shape[-1]
    legs = legs_of(vectors, paths)
    lengths = torch.linalg.vector_norm(legs, dim=-1)
    rho = lengths[..., None] * momentum
    leaving, arriving = _wave_factors(rho, degrees, terms)
    turns = _turns(legs / lengths[..., None], degrees, terms)

    # The absorber closes the path as if it scattered, with the mean over the final state's 2l + 1 orientations.
    closing = weights / (2 * torch.arange(degrees, device=t.device) + 1)
    scattering = torch.cat([closing.expand(len(paths), 1, -1, -1), t[paths[:, 1:]]], dim=1)
    outgoing = leaving * scattering[..., None]
    incoming = arriving.roll(1, dims=1)
    matrices = sum(
        outgoing[..., degree, :, None] * turns[:, :, None, degree] * incoming[..., degree, None, :]
        for degree in range(degrees)
    )
    assert isinstance(matrices, Tensor)
    product = matrices[:, 0]
    for atom in range(1, paths.shape[1]):
        product = matrices[:, atom] @ product
    return product.diagonal(dim1=-2, dim2=-1).sum(dim=-1) / rho.prod(dim=1)


def _wave_factors(rho: Tensor, degrees: int, terms: Terms) -> tuple[Tensor, Tensor]:
    """γ and γ̃, each (..., L, terms), for ρ (...).

    Both are made of c[l, n] = zⁿ C⁽ⁿ⁾_l(z) / n!, where z = 1 / iρ and C_l is the Hankel function's polynomial.
    """
    z = (1 / (1j * rho))[..., None]
    orders = max(abs(mu) + nu for mu, nu in terms) + 1
    one = torch.eye(orders, dtype=z.dtype, device=z.device)[0].expand(*rho.shape, -1)
    c = [one, one]  # C_−1 and C_0
    for degree in range(degrees - 1):
        one_order_lower = torch.nn.functional.pad(c[-1][..., :-1], (1, 0))
        c.append(c[-2] - (2 * degree + 1) * z * (c[-1] + one_order_lower))
    table = torch.stack(c[1:], dim=-2)
    for_leaving, for_arriving = (part.to(rho.real) for part in _norms(degrees, terms))
    leaving = table[..., [abs(mu) + nu for mu, nu in terms]] * for_leaving
    return leaving, table[..., [nu for _, nu in terms]] * for_arriving


@cache
def _norms(degrees: int, terms: Terms) -> tuple[Tensor, Tensor]:
    """(−1)^μ N and (2l + 1) / N as (L, terms), where N² = (2l + 1) (l − |μ|)! / (l + |μ|)!; zero for |μ| > l."""
    norms = torch.zeros(2, degrees, len(terms), dtype=torch.float64)
    for column, (mu, _) in enumerate(terms):
        for degree in range(abs(mu), degrees):
            norm = ((2 * degree + 1) * factorial(degree - abs(mu)) / factorial(degree + abs(mu))) ** 0.5
            norms[0, degree, column] = (-1) ** abs(mu) * norm
            norms[1, degree, column] = (2 * degree + 1) / norm
    return norms[0], norms[1]


def _turns(directions: Tensor, degrees: int, terms: Terms) -> Tensor:
    """Wigner's D (P, legs, L, terms, terms), from the frame of the leg before to that of each leg (P, legs, 3).

    Each frame is a spinor, and D a polynomial in the Cayley–Klein parameters a and b of the turn. Euler's angles would
    have no gradient on straight paths, which are the strongest.
    """
    x, y, z = directions.unbind(dim=-1)
    north = z > 0
    norm = torch.sqrt(2 + 2 * z.abs())
    up = torch.where(north, 1 + z + 0j, x - 1j * y) / norm
    down = torch.where(north, x + 1j * y, 1 - z + 0j) / norm
    up_before = up.roll(1, dims=1)
    down_before = down.roll(1, dims=1)
    a = up.conj() * up_before + down.conj() * down_before
    b = (down * up_before - up * down_before).conj()
    cosine = (directions * directions.roll(1, dims=1)).sum(dim=-1)

    def column(m: int, n: int) -> Tensor:
        """D^l[m, n] for all l, by its three-term recurrence from the lowest l that has it."""
        lowest = max(abs(m), abs(n))
        factors = [a if m + n > 0 else a.conj()] * abs(m + n) + [b if m > n else -b.conj()] * abs(m - n)
        first = comb(2 * lowest, abs(m - n)) ** 0.5 * torch.stack([torch.ones_like(a), *factors]).prod(dim=0)
        values = [torch.zeros_like(cosine), torch.ones_like(cosine)]
        for l in range(lowest, degrees - 1):  # noqa: E741
            ahead = (((l + 1) ** 2 - m**2) * ((l + 1) ** 2 - n**2)) ** 0.5 / ((l + 1) * (2 * l + 1))
            behind = ((l**2 - m**2) * (l**2 - n**2)) ** 0.5 / max(l * (2 * l + 1), 1)
            values.append(((cosine - m * n / max(l * (l + 1), 1)) * values[-1] - behind * values[-2]) / ahead)
        return first[..., None] * torch.stack([values[0]] * lowest + values[1:], dim=-1)[..., :degrees]

    orders = sorted({mu for mu, _ in terms})
    table = torch.stack([torch.stack([column(m, n) for n in orders], dim=-1) for m in orders], dim=-2)
    index = torch.tensor([orders.index(mu) for mu, _ in terms], device=a.device)
    return table[..., index[:, None], index]
