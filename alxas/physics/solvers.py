"""The multiple-scattering equation ψ = G (e + t ψ), solved by LU factorisation or by iteration.

e is a wave that leaves the absorber, one for each final (l, m). ψ is what then arrives at each atom, and e + t ψ what
leaves it. Waves are (S, K, R, N), as in `propagator.Propagator`. Every solution has its residual checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from alxas.errors import AlxasError
from alxas.physics.harmonics import degrees
from alxas.physics.propagator import Group, Propagator, channels, transposed_matrix

_MOST_STEPS = 300
_RESTARTS = 3
_STEPS_PER_LOOK = 4  # on a GPU, where asking whether all have converged stalls the queue
_DENSE_RESIDUAL = 1e-2  # relative; rounding leaves about 1e-6


class SolveFailed(AlxasError):
    """The equation has no solution that can be trusted."""


@dataclass(frozen=True)
class Waves:
    arriving: Tensor  # (S, K, R, N) ψ
    leaving: Tensor  # (S, K, R, N) e + t ψ
    returned: Tensor  # (S, R) eᵀ ψ: what comes back to the absorber in the state that left it


@cache
def final_states(final_l: tuple[int, ...], device: torch.device) -> Tensor:
    """(R,) the harmonic of each wave e."""
    return torch.cat([torch.arange(degree**2, (degree + 1) ** 2, device=device) for degree in final_l])


@cache
def parities(l_max: int, device: torch.device) -> Tensor:
    """(K,) s = (−1)^l."""
    return torch.tensor(1.0 - 2 * (degrees(l_max) % 2), dtype=torch.float32, device=device)


def solve_densely(
    vectors: Tensor, momentum: Tensor, t: Tensor, groups: Sequence[Group], states: Tensor, sigma2: Tensor | None
) -> Waves:
    """By LU, in a time that grows as N³. vectors: (B, N, 3). momentum: (B, E). t: (B E, K, 1, N). states: (R,)."""
    atom, harmonic, _ = channels(tuple(groups), vectors.device)
    transposed = transposed_matrix(vectors, momentum, groups, sigma2).flatten(0, 1)
    direct = transposed[:, states]  # (S, R, n): G e
    columns = solve_matrix(transposed, t[:, harmonic, 0, atom], direct)
    arriving = t.new_zeros(*t.shape[:2], len(states), t.shape[-1])
    arriving.permute(0, 2, 1, 3)[:, :, harmonic, atom] = columns
    return Waves(arriving, _sources(arriving, states) + t * arriving, _at_absorber(arriving, states))


def solve_matrix(transposed: Tensor, t: Tensor, sides: Tensor) -> Tensor:
    """x (..., R, n) in (1 − G t) x = sides (..., R, n), from Gᵀ (..., n, n), which is overwritten, and t (..., n)."""
    system = transposed.mul_(-t[..., None])
    system.diagonal(dim1=-2, dim2=-1).add_(1)
    solution = torch.linalg.solve_ex(system.mT, sides.mT).result.mT
    residual = _squared_norm(solution @ system - sides, dims=2)
    if not (residual <= _DENSE_RESIDUAL**2 * _squared_norm(sides, dims=2)).all():
        raise SolveFailed(
            "The multiple-scattering equation has no reliable solution for this structure. "
            "Check that no two atoms nearly coincide."
        )
    return solution


def solve_iteratively(propagator: Propagator, t: Tensor, states: Tensor, tolerance: float) -> tuple[Waves, Tensor]:
    """The waves, and which systems (S,) converged. t: (S, K, 1, N). states: (R,).

    With τ² = s t and y = τ ψ the equation is (1 − τ G s τ) y = τ G e, whose matrix is symmetric. So a residual r
    leaves an error in `returned` of only second order, once rᵀ y is added. `tolerance` bounds |r|² per wave.
    """
    parity = parities(round(t.shape[1] ** 0.5) - 1, t.device)
    root = torch.sqrt(parity[:, None, None] * t)
    signed_root = parity[:, None, None] * root
    limit = tolerance * len(states)

    sources = _sources(t.new_zeros(*t.shape[:2], len(states), t.shape[-1]), states)
    solution = torch.zeros_like(sources)
    residual = root * propagator(sources)
    for _ in range(_RESTARTS):
        solution += _conjugate_gradients(propagator, root, signed_root, residual, limit)
        leaving = torch.addcmul(sources, signed_root, solution)
        arriving = propagator(leaving)
        residual = root * arriving - solution  # the true one, from which the recurrence's may have drifted
        converged = _squared_norm(residual) <= 2 * limit
        if converged.all():
            break
    correction = parity[states] * (residual * solution).sum(dim=(1, 3))
    return Waves(arriving, leaving, _at_absorber(arriving, states) + correction), converged


def _conjugate_gradients(
    propagator: Propagator, root: Tensor, signed_root: Tensor, side: Tensor, limit: float
) -> Tensor:
    """y in (1 − root G signed_root) y = side, by COCG (van der Vorst and Melissen, IEEE Trans. Magn. 26, 706).

    A system stands still once it has converged, so its result does not depend on which others are solved with it.
    """
    solution = torch.zeros_like(side)
    residual = side.clone()
    direction = side.clone()
    square = _dot(residual, residual)
    for step in range(_MOST_STEPS):
        active = (_squared_norm(residual) > limit).view_as(square)
        if (side.is_cpu or step % _STEPS_PER_LOOK == 0) and not active.any():
            break
        image = torch.addcmul(direction, root, propagator(signed_root * direction), value=-1)
        length = torch.where(active, square / _dot(direction, image), 0)
        solution.addcmul_(direction, length)
        residual.addcmul_(image, length, value=-1)
        square, previous = _dot(residual, residual), square
        direction = torch.addcmul(residual, direction, torch.where(active, square / previous, 0))
    return solution


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """(S, 1, 1, 1), with no complex conjugate."""
    return (first * second).sum(dim=(1, 2, 3), keepdim=True)


def _squared_norm(values: Tensor, dims: int = 3) -> Tensor:
    """Over the last `dims` axes."""
    return torch.view_as_real(values).flatten(-dims - 1).square().sum(dim=-1)


def _sources(like: Tensor, states: Tensor) -> Tensor:
    """The waves e, shaped like `like`."""
    sources = torch.zeros_like(like)
    sources[:, states, torch.arange(len(states), device=states.device), 0] = 1
    return sources


def _at_absorber(waves: Tensor, states: Tensor) -> Tensor:
    """(S, R): eᵀ times the waves."""
    return waves[:, states, torch.arange(len(states), device=states.device), 0]
