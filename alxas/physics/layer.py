"""Full multiple scattering, differentiable in the positions, the momentum and the phase shifts.

In Hartree and bohr, with G the free propagator between atoms and t their scattering amplitudes, the fine structure
is the mean of the absorber's three p diagonal elements of M = (1 − G t)⁻¹ G. With signs s = (−1)^l, s G and s M are
symmetric. So the three columns of M that we solve for also give the rows, and with them every first derivative.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby, product
from math import pi

import torch
from torch import Tensor

from alxas.physics.harmonics import degrees, gaunt, harmonics

Group = tuple[int, int]
"""A run of atoms with the same highest angular momentum: how many, and that l."""

_P_WAVE = slice(1, 4)
_CPU_ELEMENTS, _GPU_ELEMENTS = 60_000, 3_000_000  # matrix elements per energy in one solve


def fine_structure(vectors: Tensor, momentum: Tensor, t: Tensor, groups: Sequence[Group]) -> tuple[Tensor, Tensor]:
    """χ (B, E) and ∂χ/∂t (B, E, N, L), for B clusters of one shape whose first atom absorbs.

    vectors: (B, N, 3) in bohr. momentum: (B, E) complex. t: (B, E, N, L) complex, for l < L.
    """
    atom, degree = _channels(tuple(groups), vectors.device)
    propagator = _propagator(vectors, momentum, groups)
    t_channels = t[:, :, atom, degree, None]
    with torch.no_grad():
        columns = torch.linalg.solve_ex(_system(propagator, t_channels), propagator[:, :, _P_WAVE].mT).result
        rows = columns * (2 * (degree % 2) - 1)[:, None]
        chi = columns[:, :, _P_WAVE].diagonal(dim1=-2, dim2=-1).mean(dim=-1)
        by_t = t.new_zeros(t.shape).flatten(2).index_add_(2, atom * t.shape[-1] + degree, (rows * columns).mean(dim=-1))
        by_t = by_t.view(t.shape)
    if torch.is_grad_enabled():
        source = torch.eye(len(atom), 4, device=t.device)[:, _P_WAVE]
        left = source + t_channels.detach() * rows
        right = source + t_channels.detach() * columns
        first_order = (right * (propagator @ left)).sum(dim=-2).mean(dim=-1) + (by_t * t).sum(dim=(-1, -2))
        chi = chi + (first_order - first_order.detach())
    return chi, by_t


def site_traces(vectors: Tensor, momentum: Tensor, t: Tensor, groups: Sequence[Group], centres: Tensor) -> Tensor:
    """Σ_m M[iL, iL] for the atoms i in `centres` (B, P), as (B, E, P, L). Other arguments as for `fine_structure`."""
    atom, degree = _channels(tuple(groups), vectors.device)
    propagator = _propagator(vectors, momentum, groups)
    chosen = (atom == centres[..., None]).any(dim=1)
    wanted = chosen.long().argsort(dim=1, descending=True, stable=True)[:, : int(chosen.sum(dim=1).max())]
    index = wanted[:, None, :, None].expand(-1, momentum.shape[1], -1, len(atom))
    columns = torch.linalg.solve_ex(
        _system(propagator, t[:, :, atom, degree, None]), propagator.gather(2, index).mT
    ).result
    diagonal = columns.gather(2, wanted[:, None, None].expand(-1, momentum.shape[1], 1, -1))[:, :, 0]
    owner = (atom[wanted][..., None] == centres[:, None])[..., None] & (
        degree[wanted][..., None, None] == torch.arange(t.shape[-1], device=t.device)
    )
    return (diagonal @ owner.flatten(2).to(diagonal)).unflatten(2, owner.shape[2:])


def by_shape(l_max: Tensor) -> Iterator[tuple[Tensor, Tensor, list[Group]]]:
    """Sorts sites into sets whose matrices have one shape. l_max: (B, N), and −1 for atoms that do not scatter.

    Yields the sites' rows (R,), the order of their atoms (R, n) with the absorber first, and the runs in that order.
    """
    rank = l_max.clone()
    rank[:, 0] = l_max.max() + 1
    order = rank.argsort(dim=1, descending=True, stable=True)
    shapes, which = l_max.gather(1, order).unique(dim=0, return_inverse=True)
    for number, shape in enumerate(shapes.tolist()):
        groups = [(len(list(run)), top) for top, run in groupby(shape) if top >= 0]
        size = sum(atoms * (top + 1) ** 2 for atoms, top in groups)
        at_once = max(1, (_GPU_ELEMENTS if l_max.is_cuda else _CPU_ELEMENTS) // size**2)
        for rows in torch.where(which == number)[0].split(at_once):
            yield rows, order[rows, : sum(atoms for atoms, _ in groups)], groups


def _system(propagator: Tensor, t_channels: Tensor) -> Tensor:
    """1 − G t. The propagator is stored transposed, which is the layout that LAPACK works in."""
    system = (propagator * -t_channels).mT
    system.diagonal(dim1=-2, dim2=-1).add_(1)
    return system


def _propagator(vectors: Tensor, momentum: Tensor, groups: Sequence[Group]) -> Tensor:
    """Gᵀ as (B, E, n, n), from G[iL, jL'] = 4π Σ C(L, L', L'') Y_L''(r_i − r_j) h_l''(k |r_i − r_j|)."""
    sites = len(vectors)
    count = vectors.shape[1]
    top = max(l_max for _, l_max in groups)
    same = torch.eye(count, device=vectors.device)
    separations = vectors[:, None] - vectors[:, :, None] + same[..., None]
    distances = torch.linalg.vector_norm(separations, dim=-1)
    angular = harmonics(separations / distances[..., None], 2 * top) * (1 - same)[..., None]
    radial = torch.view_as_real(hankel(distances[..., None] * momentum[:, None, None], 2 * top)).flatten(-2)

    atom_ends = list(accumulate((atoms for atoms, _ in groups), initial=0))
    ends = list(accumulate((atoms * (l_max + 1) ** 2 for atoms, l_max in groups), initial=0))
    matrix = momentum.new_empty(sites, momentum.shape[1], ends[-1], ends[-1])
    for (a, (rows, row_l)), (b, (columns, column_l)) in product(enumerate(groups), repeat=2):
        pairs = slice(None), slice(*atom_ends[a : a + 2]), slice(*atom_ends[b : b + 2])
        terms = row_l + column_l + 1
        shape = ((row_l + 1) ** 2, (column_l + 1) ** 2)
        coupling, members = _coupling(row_l, column_l, vectors.device)
        weights = (angular[pairs][..., None, : terms**2] * members) @ coupling
        block = torch.view_as_complex((weights.mT @ radial[pairs][..., :terms, :]).unflatten(-1, (-1, 2)))
        target = matrix[:, :, ends[a] : ends[a + 1], ends[b] : ends[b + 1]]
        target.unflatten(2, (rows, -1)).unflatten(4, (columns, -1)).copy_(
            block.unflatten(3, shape).permute(0, 5, 1, 3, 2, 4)
        )
    return matrix


def hankel(rho: Tensor, l_max: int) -> Tensor:
    """(..., E) to (..., l_max + 1, E): exp(iρ)/ρ × Σ (l+n)! / (n! (l−n)!) (i/2ρ)ⁿ, by its upward recurrence."""
    inverse = 1 / rho
    values = [torch.exp(1j * rho) * inverse]
    values.append(values[0] * (1 + 1j * inverse))
    for degree in range(1, l_max):
        values.append(torch.addcmul(values[-2], values[-1], inverse, value=(2 * degree + 1) * 1j))
    return torch.stack(values, dim=-2)


@cache
def _coupling(row_l: int, column_l: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """4π C as (L'', L L'), and which L'' belong to each l''."""
    top = row_l + column_l
    integrals = gaunt(max(row_l, column_l))[: (row_l + 1) ** 2, : (column_l + 1) ** 2, : (top + 1) ** 2]
    members = torch.arange(top + 1)[:, None] == torch.tensor(degrees(top))
    return (4 * pi * torch.tensor(integrals).float().flatten(0, 1).T).to(device), members.float().to(device)


@cache
def _channels(groups: tuple[Group, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """The atom and the l of each row of the matrix."""
    per_atom = [torch.tensor(degrees(l_max)) for atoms, l_max in groups for _ in range(atoms)]
    atom = torch.cat([torch.full_like(degree, index) for index, degree in enumerate(per_atom)])
    return atom.to(device), torch.cat(per_atom).to(device)
