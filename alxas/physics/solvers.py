"""One call that solves the multiple scattering of a batch of clusters, each by the solver that suits it.

Small clusters are solved densely. Larger ones are iterated: on a wedge if they are symmetric, or else on all their
atoms. Energies at which one solver does not converge go to the next, and the dense one raises `SolveFailed`.
Only a few energies are held at a time, so memory grows as the square of the atoms. In Hartree and bohr.

Shapes: B sites, N atoms, P potentials, L values of l, C final states, E energies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from alxas.physics import grouping
from alxas.physics.dense import solve_densely
from alxas.physics.harmonics import degrees
from alxas.physics.iterative import Iteration
from alxas.physics.propagator import Pairs
from alxas.physics.response import Response, full_response_of, response_of
from alxas.physics.waves import final_states
from alxas.physics.wedge import Wedge

Solver = Literal["auto", "dense", "iterative"]
"""`iterative` makes no use of symmetry."""

_LARGEST_DENSE = 100  # rows of G; beyond, iteration is faster
_FEWEST_ATOMS_FOR_WEDGE = 30  # smaller clusters are solved before their symmetry is found
_TOLERANCE = 2e-4  # of the squared residual, which bounds χ's error but for sharp resonances
_DERIVATIVE_TOLERANCE = 3e-7  # derivatives have an error of first order in the residual


@torch.no_grad()
def solve(
    vectors: Tensor,
    potentials: Tensor,
    l_max: Tensor,
    sigma2: Tensor | None,
    momentum: Tensor,
    t: Tensor,
    final_l: tuple[int, ...],
    derivatives: bool = False,
    solver: Solver = "auto",
) -> Response:
    """χ and ∂χ/∂t, as (B, E, ...); with `derivatives`, also those in the positions and in σ².

    vectors: (B, N, 3), the absorber first. potentials, l_max: (B, N), as in `inputs.Cluster`.
    sigma2: (B, N, N), symmetric. momentum: (B, E) complex. t: (B, E, P, L) complex.
    """
    scatters = torch.arange(t.shape[-1], device=t.device) <= l_max[:, None, :, None]
    t_atoms = t.take_along_dim(potentials[:, None, :, None], dim=2) * scatters
    l_max = l_max.clamp(max=t.shape[-1] - 1)
    kinds = potentials * t.shape[-1] + l_max
    l_max[:, 0].clamp_(min=max(final_l))  # the final states are needed even where the absorber does not scatter them

    shape = (*momentum.shape, len(final_l))
    atoms = vectors.shape[1]
    response = Response(
        chi=t.new_zeros(shape),
        by_t=t.new_zeros(*shape, atoms, t.shape[-1]),
        by_vectors=t.new_zeros(*shape, atoms, 3) if derivatives else None,
        by_sigma2=t.new_zeros(*shape, atoms, atoms) if derivatives and sigma2 is not None else None,
    )
    unsolved = torch.ones_like(momentum, dtype=torch.bool)
    problem = _Problem(vectors, kinds, l_max, sigma2, momentum, t_atoms, final_l, response, unsolved)
    if solver == "auto":
        large = grouping.matrix_size(l_max) > _LARGEST_DENSE
        problem.on_wedges(large)
        problem.iteratively(large)
    elif solver == "iterative":
        problem.iteratively(unsolved.any(dim=1))
    problem.densely()
    response.by_t.mul_(scatters[:, :, None])
    return response


@dataclass(frozen=True)
class _Problem:
    """A batch, its response so far, and what is left. Each solver takes what it can of that."""

    vectors: Tensor  # (B, N, 3)
    kinds: Tensor  # (B, N), equal for atoms that scatter alike
    l_max: Tensor  # (B, N)
    sigma2: Tensor | None  # (B, N, N)
    momentum: Tensor  # (B, E)
    t: Tensor  # (B, E, N, L)
    final_l: tuple[int, ...]
    response: Response
    unsolved: Tensor  # (B, E)

    def on_wedges(self, sites: Tensor) -> None:
        """Those of the chosen sites (B,) that are symmetric."""
        counts = (self.l_max >= 0).sum(dim=1)
        states = final_states(self.final_l, self.t.device)
        for row in torch.nonzero(sites & (counts >= _FEWEST_ATOMS_FOR_WEDGE)):
            order = grouping.atom_order(self.l_max[row])[:, : int(counts[row])]
            atoms = row, order[0]
            sigma2 = self._variances(row, order)
            top = self._top(row)
            wedge = Wedge.of(self.vectors[atoms], self.kinds[atoms], None if sigma2 is None else sigma2[0], top, states)
            if wedge is not None:
                self._solve_set(row, order, wedge=wedge)

    def iteratively(self, sites: Tensor) -> None:
        self._in_sets(sites & self.unsolved.any(dim=1), dense=False)

    def densely(self) -> None:
        self._in_sets(self.unsolved.any(dim=1), dense=True)

    def _in_sets(self, sites: Tensor, dense: bool) -> None:
        (chosen,) = torch.where(sites)
        if len(chosen):
            sets: Callable = grouping.by_shape if dense else grouping.by_size
            for rows, order, *_ in sets(self.l_max[chosen], self.momentum.shape[1]):
                self._solve_set(chosen[rows], order, dense)

    def _solve_set(self, rows: Tensor, order: Tensor, dense: bool = False, wedge: Wedge | None = None) -> None:
        """The sites `rows` (R,) with their atoms in `order` (R, n), a chunk of energies at a time."""
        device = self.t.device
        vectors, l_max = self.vectors[rows[:, None], order], self.l_max[rows[:, None], order]
        sigma2 = self._variances(rows, order)
        top = self._top(rows)
        states = final_states(self.final_l, device)
        derivatives = self.response.by_vectors is not None
        t = self._t_by_harmonic(rows, order if wedge is None else order[:, wedge.atoms], top)

        pairs = Pairs.of(vectors, l_max, top, sigma2, wedge, derivatives) if derivatives or not dense else None
        iteration = None if dense else Iteration(l_max, states, _DERIVATIVE_TOLERANCE if derivatives else _TOLERANCE)
        elements = len(rows) * int(grouping.matrix_size(l_max[0])) ** 2 if pairs is None or dense else pairs.elements
        (energies,) = torch.where(self.unsolved[rows].any(dim=0))
        for chunk in energies.flip(0).split(grouping.at_once(elements, device)):
            momentum, t_chunk = self.momentum[rows[:, None], chunk], t[:, chunk].flatten(0, 1)
            propagator = None if pairs is None else pairs.propagator(momentum)
            if iteration is None or propagator is None:
                waves = solve_densely(vectors, momentum, t_chunk, grouping.groups_of(l_max[0]), states, sigma2)
            else:
                waves = iteration.solve(propagator, t_chunk.to(propagator.translations))
            if derivatives and propagator is not None:
                part = full_response_of(waves, self.final_l, propagator, momentum.flatten(), sigma2 is not None)
            else:
                part = response_of(waves, self.final_l, wedge)
            self._record(part, rows, chunk, order)
            self.unsolved[rows[:, None], chunk] = ~waves.converged.view_as(momentum)

    def _record(self, part: Response, rows: Tensor, energies: Tensor, order: Tensor) -> None:
        """Puts the response of the systems rows × energies in its place, with the atoms in the caller's order."""
        whole = self.response
        systems = rows.repeat_interleave(len(energies)), energies.repeat(len(rows))
        atoms = order.repeat_interleave(len(energies), dim=0)
        site, energy = systems[0][:, None], systems[1][:, None]
        whole.chi[systems] = part.chi.to(whole.chi)
        by_t = torch.nn.functional.pad(part.by_t, (0, whole.by_t.shape[-1] - part.by_t.shape[-1]))
        whole.by_t[site, energy, :, atoms] = by_t.transpose(1, 2).to(whole.chi)
        if whole.by_vectors is not None and part.by_vectors is not None:
            whole.by_vectors[site, energy, :, atoms] = part.by_vectors.transpose(1, 2).to(whole.chi)
        if whole.by_sigma2 is not None and part.by_sigma2 is not None:
            pairs = site[..., None], energy[..., None], slice(None), atoms[:, :, None], atoms[:, None]
            whole.by_sigma2[pairs] = part.by_sigma2.movedim(1, -1).to(whole.chi)

    def _top(self, rows: Tensor) -> int:
        """The highest l of these sites, and at least the p that the preconditioner takes."""
        return max(1, int(self.l_max[rows].max()))

    def _variances(self, rows: Tensor, order: Tensor) -> Tensor | None:
        """(R, n, n)."""
        return None if self.sigma2 is None else self.sigma2[rows[:, None, None], order[:, :, None], order[:, None]]

    def _t_by_harmonic(self, rows: Tensor, atoms: Tensor, top: int) -> Tensor:
        """(R, E, K, 1, n) for the atoms (R, n)."""
        t = self.t[rows].take_along_dim(atoms[:, None, :, None], dim=2)
        t = torch.nn.functional.pad(t, (0, top + 1 - t.shape[-1]))
        return t.mT[:, :, torch.tensor(degrees(top), device=t.device), None]
