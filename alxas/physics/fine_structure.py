"""The fine structure χ of full multiple scattering and its derivatives, for a batch of clusters. In Hartree and bohr.

χ of a final l is the mean over m of the absorber's diagonal elements of (1 − G t)⁻¹ G (Ankudinov, Ravel, Rehr and
Conradson, Phys. Rev. B 58, 7565). Since G s is symmetric, for s = (−1)^l, the waves that give χ also give every first
derivative. With ψ the wave that arrives at each atom and w the one that leaves it,

    δχ = s_e (s ψ)ᵀ δt ψ + s_e (s w)ᵀ δG w.

Shapes: B sites, N atoms, L values of l, C final states, E energies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import torch
from torch import Tensor

from alxas.physics.harmonics import degrees
from alxas.physics.propagator import Group, Pairs, Propagator
from alxas.physics.solvers import Waves, final_states, parities, solve_densely, solve_iteratively

Solver = Literal["auto", "dense", "iterative"]

_LARGEST_DENSE = 300  # rows of G; beyond, iteration is faster
_TOLERANCE = 3e-5  # of the squared residual, which is about χ's error
_DERIVATIVE_TOLERANCE = 1e-7  # derivatives have an error of first order in the residual
_CPU_ELEMENTS, _GPU_ELEMENTS = 2_500_000, 120_000_000  # of the propagators that are held at once


@dataclass(frozen=True)
class FineStructure:
    chi: Tensor  # (B, E, C)
    by_t: Tensor  # (B, E, C, N, L)
    by_vectors: Tensor | None  # (B, E, C, N, 3)
    by_sigma2: Tensor | None  # (B, E, C, N, N), of [i, j] alone: changing a pair's variance changes [j, i] too


@dataclass(frozen=True)
class _Clusters:
    """Clusters of one shape, with the absorber first."""

    vectors: Tensor  # (B, N, 3)
    l_max: Tensor  # (B, N)
    sigma2: Tensor | None  # (B, N, N)
    groups: list[Group]


@torch.no_grad()
def fine_structure(
    vectors: Tensor,
    l_max: Tensor,
    momentum: Tensor,
    t: Tensor,
    final_l: tuple[int, ...],
    sigma2: Tensor | None = None,
    derivatives: bool = False,
    solver: Solver = "auto",
) -> FineStructure:
    """χ and ∂χ/∂t; with `derivatives`, also those in the positions and in σ². Nothing here is traced by autograd.

    vectors: (B, N, 3), the absorber first. l_max: (B, N), −1 for atoms that do not scatter. momentum: (B, E) complex.
    t: (B, E, N, L) complex. sigma2: (B, N, N), symmetric.
    """
    sites, energies, atoms, _ = t.shape
    shape = (sites, energies, len(final_l))
    scatters = torch.arange(t.shape[-1], device=t.device) <= l_max[:, None, :, None]
    t = t * scatters
    l_max = l_max.clamp(max=t.shape[-1] - 1)
    l_max[:, 0].clamp_(min=max(final_l))
    whole = FineStructure(
        chi=t.new_zeros(shape),
        by_t=t.new_zeros(*shape, atoms, t.shape[-1]),
        by_vectors=t.new_zeros(*shape, atoms, 3) if derivatives else None,
        by_sigma2=t.new_zeros(*shape, atoms, atoms) if derivatives and sigma2 is not None else None,
    )
    for rows, order, groups in by_shape(l_max, energies):
        atom_index = rows[:, None], order
        pair_index = rows[:, None, None], order[:, :, None], order[:, None]
        clusters = _Clusters(
            vectors[atom_index], l_max[atom_index], None if sigma2 is None else sigma2[pair_index], groups
        )
        t_atoms = t[rows].take_along_dim(order[:, None, :, None], dim=2)
        for chunk, part in _in_chunks(clusters, momentum[rows], t_atoms, final_l, derivatives, solver):
            whole.chi[rows, chunk] = part.chi
            whole.by_t[:, chunk].movedim(3, 1)[atom_index] = part.by_t.movedim(3, 1)
            if whole.by_vectors is not None and part.by_vectors is not None:
                whole.by_vectors[:, chunk].movedim(3, 1)[atom_index] = part.by_vectors.movedim(3, 1)
            if whole.by_sigma2 is not None and part.by_sigma2 is not None:
                whole.by_sigma2[:, chunk].movedim((3, 4), (1, 2))[pair_index] = part.by_sigma2.movedim((3, 4), (1, 2))
    whole.by_t.mul_(scatters[:, :, None])
    return whole


def by_shape(l_max: Tensor, energies: int = 40) -> Iterator[tuple[Tensor, Tensor, list[Group]]]:
    """Sorts sites into sets whose matrices have one shape. l_max: (B, N), and −1 for atoms that do not scatter.

    Yields the sites' rows (R,), the order of their atoms (R, n) with the absorber first, and the runs in that order.
    A set is small enough for its matrices at that many `energies` to be held at once, or else has one site.
    """
    rank = l_max.clone()
    rank[:, 0] = l_max.max() + 1
    order = rank.argsort(dim=1, descending=True, stable=True)
    shapes, which = l_max.gather(1, order).unique(dim=0, return_inverse=True)
    for number, shape in enumerate(shapes.tolist()):
        groups = [(len(list(run)), top) for top, run in groupby(shape) if top >= 0]
        at_once = max(1, _most_elements(l_max) // (energies * _rows_of(groups) ** 2))
        for rows in torch.where(which == number)[0].split(at_once):
            yield rows, order[rows, : sum(atoms for atoms, _ in groups)], groups


def _in_chunks(
    clusters: _Clusters, momentum: Tensor, t: Tensor, final_l: tuple[int, ...], derivatives: bool, solver: Solver
) -> Iterator[tuple[slice, FineStructure]]:
    """The fine structure, a few energies at a time: as many as fit the processor's cache, or a GPU's memory."""
    top = max(l_max for _, l_max in clusters.groups)
    size = _rows_of(clusters.groups)
    dense = solver == "dense" or (solver == "auto" and size <= _LARGEST_DENSE)
    pairs = None
    if derivatives or not dense:
        pairs = Pairs.of(clusters.vectors, clusters.l_max, top, clusters.sigma2, derivatives)
    elements = size**2 if dense else ((2 * top + 1 + derivatives) * t.shape[2]) ** 2
    at_once = max(1, _most_elements(t) // (len(t) * elements))

    states = final_states(final_l, t.device)
    degree = torch.tensor(degrees(top), device=t.device)
    padded = torch.nn.functional.pad(t, (0, max(0, top + 1 - t.shape[-1])))
    tolerance = _DERIVATIVE_TOLERANCE if derivatives else _TOLERANCE
    for start in range(0, momentum.shape[1], at_once):
        chunk = slice(start, start + at_once)
        momenta = momentum[:, chunk]
        t_waves = padded[:, chunk].flatten(0, 1).mT[:, degree, None]  # (S, K, 1, N)
        propagator = None if pairs is None else pairs.propagator(momenta)
        if dense or propagator is None:
            waves = solve_densely(clusters.vectors, momenta, t_waves, clusters.groups, states, clusters.sigma2)
        else:
            waves, converged = solve_iteratively(propagator, t_waves.to(propagator.translations), states, tolerance)
            _solve_the_rest(waves, converged, clusters, momenta, t_waves, states)
        with_sigma2 = clusters.sigma2 is not None
        parts = _from_waves(waves, propagator if derivatives else None, momenta, final_l, t.shape[-1], with_sigma2)
        fields: list[Any] = [None if x is None else x.unflatten(0, momenta.shape).to(t.dtype) for x in parts]
        yield chunk, FineStructure(*fields)


def _solve_the_rest(
    waves: Waves, converged: Tensor, clusters: _Clusters, momentum: Tensor, t: Tensor, states: Tensor
) -> None:
    """Puts dense solutions in the place of those that the iteration did not reach."""
    for system in torch.where(~converged)[0].tolist():
        site, energy = divmod(system, momentum.shape[1])
        sigma2 = None if clusters.sigma2 is None else clusters.sigma2[[site]]
        momenta = momentum[site, energy].view(1, 1)
        exact = solve_densely(clusters.vectors[[site]], momenta, t[[system]], clusters.groups, states, sigma2)
        waves.arriving[system] = exact.arriving[0]
        waves.leaving[system] = exact.leaving[0]
        waves.returned[system] = exact.returned[0]


def _from_waves(
    waves: Waves,
    propagator: Propagator | None,
    momentum: Tensor,
    final_l: tuple[int, ...],
    degrees_kept: int,
    with_sigma2: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The fields of `FineStructure`, with the S = B E systems along the first axis."""
    device = momentum.device
    top = round(waves.arriving.shape[1] ** 0.5) - 1
    parity = parities(top, device)
    counts = [2 * degree + 1 for degree in final_l]

    def mean_over_m(values: Tensor) -> Tensor:
        """(S, R, ...) to (S, C, ...)."""
        return torch.stack([part.mean(dim=1) for part in values.split(counts, dim=1)], dim=1)

    signs = parity[:, None, None] * parity[final_states(final_l, device), None]  # (K, R, 1): s s_e
    squares = signs * waves.arriving**2
    by_l = [squares[:, degree**2 : (degree + 1) ** 2].sum(dim=1) for degree in range(degrees_kept)]
    chi, by_t = mean_over_m(waves.returned), mean_over_m(torch.stack(by_l, dim=-1))
    if propagator is None:
        return chi, by_t, None, None

    # Moving an atom by δr multiplies a wave along q by exp(i p q·δr). What arrives and what leaves count alike.
    leaving = waves.leaving.to(propagator.translations)
    outgoing = propagator.in_directions(leaving)
    adjoint = propagator.in_directions(signs * leaving)
    flux = adjoint * (outgoing @ propagator.translations)
    momenta = momentum.reshape(-1, 1, 1, 1)
    by_vectors = 2j * momenta * mean_over_m(flux.movedim(1, -1) @ propagator.directions.to(flux))
    if not with_sigma2:
        return chi, by_t, by_vectors, None

    by_pair = [
        (sent.mT @ received).mul_(propagator.translations).sum(dim=1) / count
        for sent, received, count in zip(outgoing.split(counts, 2), adjoint.split(counts, 2), counts, strict=True)
    ]
    return chi, by_t, by_vectors, -(momenta**2) * torch.stack(by_pair, dim=1)


def _rows_of(groups: Sequence[Group]) -> int:
    return sum(atoms * (l_max + 1) ** 2 for atoms, l_max in groups)


def _most_elements(like: Tensor) -> int:
    return _CPU_ELEMENTS if like.is_cpu else _GPU_ELEMENTS
