"""One call that solves the multiple scattering of a batch of clusters, each by the solver that suits it.

Small clusters are solved densely. Larger ones are iterated: on a wedge if they are symmetric, or else on all their
atoms. Energies at which one solver does not converge go to the next, and the dense one raises `SolveFailed`.
Only a few energies are held at a time, so memory grows as the square of the atoms. In Hartree and bohr.

Shapes: B sites, N atoms, P potentials, L values of l, C final states, E energies.
"""

from collections.abc import Iterator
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
from alxas.physics.wedge import Wedge, has_few_shells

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
    problem = _Problem(vectors, l_max, sigma2, momentum, t_atoms, final_l, derivatives, response, unsolved)
    with torch.inference_mode():  # it spares each of many small operations some bookkeeping
        if solver == "auto":
            problem.solve_on_wedges(kinds)
            problem.solve_iteratively(grouping.matrix_size(l_max) > _LARGEST_DENSE)
        elif solver == "iterative":
            problem.solve_iteratively(True)
        problem.solve_densely()
    response.by_t.mul_(scatters[:, :, None])
    return response


@dataclass(frozen=True)
class _Set:
    """R of the batch's sites that are solved together, each with n of its atoms."""

    rows: Tensor  # (R,)
    order: Tensor  # (R, n)
    vectors: Tensor  # (R, n, 3)
    l_max: Tensor  # (R, n)
    sigma2: Tensor | None  # (R, n, n)
    t: Tensor  # (R, E, K, 1, n), by harmonic
    top: int  # the highest l of the K harmonics

    def pairs(self, wedge: Wedge | None, derivatives: bool) -> Pairs:
        return Pairs.of(self.vectors, self.l_max, self.top, self.sigma2, wedge, derivatives)


@dataclass(frozen=True)
class _Problem:
    """A batch, its response so far, and what is left. Each solver takes what it can of that."""

    vectors: Tensor  # (B, N, 3)
    l_max: Tensor  # (B, N)
    sigma2: Tensor | None  # (B, N, N)
    momentum: Tensor  # (B, E)
    t: Tensor  # (B, E, N, L)
    final_l: tuple[int, ...]
    derivatives: bool
    response: Response
    unsolved: Tensor  # (B, E)

    @property
    def states(self) -> Tensor:
        return final_states(self.final_l, self.t.device)

    def solve_on_wedges(self, kinds: Tensor) -> None:
        """The sites that are symmetric. kinds: (B, N), equal for atoms that scatter alike."""
        counts = (self.l_max >= 0).sum(dim=1)
        for row in torch.nonzero((counts >= _FEWEST_ATOMS_FOR_WEDGE) & has_few_shells(self.vectors, self.l_max >= 0)):
            site = self._set(row, grouping.atom_order(self.l_max[row])[:, : int(counts[row])])
            sigma2 = None if site.sigma2 is None else site.sigma2[0]
            if wedge := Wedge.of(site.vectors[0], kinds[row, site.order[0]], sigma2, site.top, self.states):
                self._iterate(site, wedge)

    def solve_iteratively(self, sites: Tensor | bool) -> None:
        (left,) = torch.where(self.unsolved.any(dim=1) & sites)
        if len(left):
            for rows, order in grouping.by_size(self.l_max[left], self.momentum.shape[1]):
                self._iterate(self._set(left[rows], order), wedge=None)

    def solve_densely(self) -> None:
        (left,) = torch.where(self.unsolved.any(dim=1))
        if len(left):
            for rows, order, groups in grouping.by_shape(self.l_max[left], self.momentum.shape[1]):
                self._factorise(self._set(left[rows], order), groups)

    def _iterate(self, sites: _Set, wedge: Wedge | None) -> None:
        pairs = sites.pairs(wedge, self.derivatives)
        iteration = Iteration(sites.l_max, self.states, _DERIVATIVE_TOLERANCE if self.derivatives else _TOLERANCE)
        propagator = None
        for energies, momentum, t in self._chunks(sites, pairs.elements):
            propagator = pairs.propagator(momentum, spent=propagator)
            t_solved = t if wedge is None else t[..., wedge.atoms]
            waves = iteration.solve(propagator, t_solved.to(propagator.translations))
            if self.derivatives:
                part = full_response_of(waves, self.final_l, propagator, momentum.flatten(), self.sigma2 is not None)
            else:
                part = response_of(waves, self.final_l, wedge)
            self._record(sites, energies, part, waves.converged)

    def _factorise(self, sites: _Set, groups: list[grouping.Group]) -> None:
        pairs = sites.pairs(None, derivatives=True) if self.derivatives else None
        elements = len(sites.rows) * int(grouping.matrix_size(sites.l_max[0])) ** 2
        for energies, momentum, t in self._chunks(sites, elements):
            waves = solve_densely(sites.vectors, momentum, t, groups, self.states, sites.sigma2)
            if pairs is None:
                part = response_of(waves, self.final_l, wedge=None)
            else:
                propagator = pairs.propagator(momentum)
                part = full_response_of(waves, self.final_l, propagator, momentum.flatten(), self.sigma2 is not None)
            self._record(sites, energies, part, waves.converged)

    def _set(self, rows: Tensor, order: Tensor) -> _Set:
        atoms = rows[:, None], order
        pairs = rows[:, None, None], order[:, :, None], order[:, None]
        top = max(1, int(self.l_max[atoms].max()))  # the preconditioner takes p waves
        t = self.t[rows].take_along_dim(order[:, None, :, None], dim=2)
        t = torch.nn.functional.pad(t, (0, top + 1 - t.shape[-1]))
        t_by_harmonic = t.mT[:, :, torch.tensor(degrees(top), device=t.device), None]
        sigma2 = None if self.sigma2 is None else self.sigma2[pairs]
        return _Set(rows, order, self.vectors[atoms], self.l_max[atoms], sigma2, t_by_harmonic, top)

    def _chunks(self, sites: _Set, elements: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The unsolved energies from the highest down, e at a time: indices (e,), momenta (R, e), t (R e, K, 1, n).

        `elements` is the size of the sites' propagators at one energy.
        """
        (left,) = torch.where(self.unsolved[sites.rows].any(dim=0))
        for energies in left.flip(0).split(grouping.at_once(elements, left.device)):
            yield energies, self.momentum[sites.rows[:, None], energies], sites.t[:, energies].flatten(0, 1)

    def _record(self, sites: _Set, energies: Tensor, part: Response, converged: Tensor) -> None:
        """Puts the response of the sites at these energies in its place, with the atoms in the caller's order."""
        whole = self.response
        systems = sites.rows.repeat_interleave(len(energies)), energies.repeat(len(sites.rows))
        atoms = sites.order.repeat_interleave(len(energies), dim=0)
        site, energy = systems[0][:, None], systems[1][:, None]
        self.unsolved[systems] = ~converged
        whole.chi[systems] = part.chi.to(whole.chi)
        by_t = torch.nn.functional.pad(part.by_t, (0, whole.by_t.shape[-1] - part.by_t.shape[-1]))
        whole.by_t[site, energy, :, atoms] = by_t.transpose(1, 2).to(whole.chi)
        if whole.by_vectors is not None and part.by_vectors is not None:
            whole.by_vectors[site, energy, :, atoms] = part.by_vectors.transpose(1, 2).to(whole.chi)
        if whole.by_sigma2 is not None and part.by_sigma2 is not None:
            pairs = site[..., None], energy[..., None], slice(None), atoms[:, :, None], atoms[:, None]
            whole.by_sigma2[pairs] = part.by_sigma2.movedim(1, -1).to(whole.chi)
