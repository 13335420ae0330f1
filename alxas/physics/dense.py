"""Multiple scattering by LU factorisation of 1 − G t, in a time that grows as the cube of the atoms.

It serves small clusters, and whatever the iterative solver fails on. In Hartree and bohr.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from alxas.errors import AlxasError
from alxas.physics.grouping import Group
from alxas.physics.propagator import channels, transposed_matrix
from alxas.physics.waves import Waves, at_absorber, sources, squared_norm

_LARGEST_RESIDUAL = 1e-2  # relative; rounding leaves about 1e-6


class SolveFailed(AlxasError):
    """The multiple-scattering equation has no solution that can be trusted."""


def solve_densely(
    vectors: Tensor, momentum: Tensor, t: Tensor, groups: Sequence[Group], states: Tensor, sigma2: Tensor | None
) -> Waves:
    """vectors: (B, N, 3). momentum: (B, E). t: (B E, K, 1, N). states: (R,). sigma2: (B, N, N)."""
    atom, harmonic, _ = channels(tuple(groups), vectors.device)
    transposed = transposed_matrix(vectors, momentum, groups, sigma2).flatten(0, 1)
    columns = _solve(transposed, t[:, harmonic, 0, atom], transposed[:, states])
    arriving = t.new_zeros(*t.shape[:2], len(states), t.shape[-1])
    arriving.transpose(1, 2)[:, :, harmonic, atom] = columns
    leaving = sources(arriving, states) + t * arriving
    return Waves(arriving, leaving, at_absorber(arriving, states), t.new_ones(len(t), dtype=torch.bool))


def site_traces(vectors: Tensor, momentum: Tensor, t: Tensor, groups: Sequence[Group], centres: Tensor) -> Tensor:
    """(B, E, C, L): the sum over m of the diagonal of (1 − G t)⁻¹ G, on each of the atoms `centres` (B, C).

    vectors: (B, N, 3). momentum: (B, E). t: (B, E, N, L). Autograd goes through it.
    """
    atom, _, degree = channels(tuple(groups), vectors.device)
    transposed = transposed_matrix(vectors, momentum, groups)
    on_centre = (atom == centres[..., None]).any(dim=1)  # (B, n)
    wanted = on_centre.long().argsort(dim=1, descending=True, stable=True)[:, : int(on_centre.sum(dim=1).max())]
    index = wanted[:, None, :, None]  # the W rows that lie on a centre, and some others where a site has fewer
    columns = _solve(transposed, t[:, :, atom, degree], transposed.take_along_dim(index, dim=2))
    diagonal = columns.take_along_dim(index, dim=3)[..., 0]  # (B, E, W)
    of_centre = atom[wanted][..., None] == centres[:, None]
    of_degree = degree[wanted][..., None] == torch.arange(t.shape[-1], device=t.device)
    belongs = of_centre[..., None] & of_degree[:, :, None]  # (B, W, C, L)
    return (diagonal @ belongs.flatten(2).to(diagonal)).unflatten(2, belongs.shape[2:])


def _solve(transposed: Tensor, t: Tensor, sides: Tensor) -> Tensor:
    """x (..., R, n) in (1 − G t) x = sides (..., R, n), from Gᵀ (..., n, n) and t (..., n). Raises SolveFailed."""
    system = transposed * -t[..., None]
    system.diagonal(dim1=-2, dim2=-1).add_(1)
    solution: Tensor = torch.linalg.solve_ex(system.mT, sides.mT).result.mT
    with torch.no_grad():
        residual = solution[..., :1, :] @ system - sides[..., :1, :]  # the first side shows if the factors are sound
        limit = _LARGEST_RESIDUAL**2 * squared_norm(sides[..., :1, :], dims=2)
        if not (squared_norm(residual, dims=2) <= limit).all():
            raise SolveFailed(
                "The multiple-scattering equation has no reliable solution for this structure. "
                "Check that no two atoms nearly coincide."
            )
    return solution
