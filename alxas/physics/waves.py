"""The unknowns of the multiple-scattering equation ψ = G (e + t ψ), which the dense and iterative solvers share.

e is a wave that leaves the absorber, one for each final (l, m). ψ is what then arrives at each atom, and e + t ψ what
leaves it. Waves are (S, K, R, N): S systems (a cluster at one energy), K harmonics, R waves e, and N atoms.
"""

from dataclasses import dataclass
from functools import cache
from math import isqrt

import torch
from torch import Tensor

from alxas.physics.harmonics import degrees


@dataclass(frozen=True)
class Waves:
    arriving: Tensor  # (S, K, R, N) ψ
    leaving: Tensor  # (S, K, R, N) e + t ψ
    returned: Tensor  # (S, R) eᵀ ψ: what comes back to the absorber in the state that left it
    converged: Tensor  # (S,) whether the residual is small; the other systems' waves mean nothing


@cache
def final_states(final_l: tuple[int, ...], device: torch.device) -> Tensor:
    """(R,) the harmonic of each wave e."""
    return torch.cat([torch.arange(degree**2, (degree + 1) ** 2, device=device) for degree in final_l])


@cache
def parities(harmonics: int, device: torch.device) -> Tensor:
    """(K,) s = (−1)^l."""
    return torch.tensor(1.0 - 2 * (degrees(isqrt(harmonics) - 1) % 2), dtype=torch.float32, device=device)


def sources(like: Tensor, states: Tensor) -> Tensor:
    """The waves e, shaped like `like`."""
    waves = torch.zeros_like(like)
    waves[:, states, torch.arange(len(states), device=states.device), 0] = 1
    return waves


def at_absorber(waves: Tensor, states: Tensor) -> Tensor:
    """(S, R): eᵀ times the waves."""
    return waves[:, states, torch.arange(len(states), device=states.device), 0]


def squared_norm(values: Tensor, dims: int = 3) -> Tensor:
    """Of complex values, over their last `dims` axes."""
    return torch.linalg.vector_norm(torch.view_as_real(values), dim=tuple(range(-dims - 1, 0))).square()
