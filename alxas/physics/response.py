"""The fine structure χ and its first derivatives, from the solved waves. In Hartree and bohr.

χ of a final l is the mean over m of the absorber's diagonal elements of (1 − G t)⁻¹ G (Ankudinov, Ravel, Rehr and
Conradson, Phys. Rev. B 58, 7565). Since G s is symmetric, for s = (−1)^l, the waves that give χ also give every first
derivative, with no further solve. With ψ the wave that arrives at each atom and w the one that leaves it,

    δχ = s_e (s ψ)ᵀ δt ψ + s_e (s w)ᵀ δG w.
"""

from dataclasses import dataclass
from math import isqrt

import torch
from torch import Tensor

from alxas.physics.propagator import Propagator
from alxas.physics.waves import Waves, final_states, parities
from alxas.physics.wedge import Wedge


@dataclass(frozen=True)
class Response:
    """For C final states, N atoms and L values of l. The leading axes are systems, or sites and energies."""

    chi: Tensor  # (..., C)
    by_t: Tensor  # (..., C, N, L)
    by_vectors: Tensor | None = None  # (..., C, N, 3)
    by_sigma2: Tensor | None = None  # (..., C, N, N), of [i, j] alone: a pair's variance stands at [j, i] too


def response_of(waves: Waves, final_l: tuple[int, ...], wedge: Wedge | None) -> Response:
    """χ and ∂χ/∂t."""
    squares = _signs(waves, final_l) * (waves.arriving * waves.arriving)
    top = isqrt(squares.shape[1]) - 1
    by_l = [part.sum(dim=1) for part in squares.split([2 * degree + 1 for degree in range(top + 1)], dim=1)]
    by_t = _mean_over_m(torch.stack(by_l, dim=-1), final_l)
    return Response(_mean_over_m(waves.returned, final_l), by_t if wedge is None else by_t[:, :, wedge.orbits])


def full_response_of(
    waves: Waves, final_l: tuple[int, ...], propagator: Propagator, momentum: Tensor, with_sigma2: bool
) -> Response:
    """Also the derivatives in the positions and perhaps in σ², with a propagator made for them. momentum: (S,)."""
    wedge, translations = propagator.wedge, propagator.translations
    basic = response_of(waves, final_l, wedge)
    momentum = momentum[:, None, None, None]
    leaving = waves.leaving.to(translations)
    sent = propagator.sent(leaving)
    received = propagator.in_directions(_signs(waves, final_l) * leaving)

    # Moving an atom by δr multiplies a wave along q by exp(i p q·δr). What arrives and what leaves count alike.
    flux = received * (sent @ translations)  # (S, Q, R, U)
    by_vectors = 2j * momentum * _mean_over_m(flux.movedim(1, -1) @ propagator.directions.to(flux), final_l)
    if wedge is not None:
        by_vectors = wedge.all_vectors(by_vectors)
    if not with_sigma2:
        return Response(basic.chi, basic.by_t, by_vectors)

    counts = [2 * degree + 1 for degree in final_l]
    per_state = zip(sent.split(counts, dim=2), received.split(counts, dim=2), counts, strict=True)
    by_pair = [(out.mT @ back).mul_(translations).sum(dim=1) / count for out, back, count in per_state]
    by_sigma2 = -(momentum**2) * torch.stack(by_pair, dim=1)
    return Response(basic.chi, basic.by_t, by_vectors, by_sigma2 if wedge is None else wedge.all_pairs(by_sigma2))


def _signs(waves: Waves, final_l: tuple[int, ...]) -> Tensor:
    """(K, R, 1) s s_e."""
    device = waves.arriving.device
    parity = parities(waves.arriving.shape[1], device)
    return parity[:, None, None] * parity[final_states(final_l, device), None]


def _mean_over_m(values: Tensor, final_l: tuple[int, ...]) -> Tensor:
    """(S, R, ...) to (S, C, ...)."""
    parts = values.split([2 * degree + 1 for degree in final_l], dim=1)
    return torch.stack([part.mean(dim=1) for part in parts], dim=1)
