"""Multiple scattering by iteration, in a time that grows as the square of the atoms.

With the parities s, τ² = s t and y = τ ψ, the equation of `waves` becomes (1 − τ G s τ) y = τ G e, whose matrix is
complex symmetric. So conjugate gradients apply, and a residual r leaves an error of only second order in eᵀ ψ, once
rᵀ y is added to it.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from alxas.physics.propagator import Propagator
from alxas.physics.waves import Waves, at_absorber, parities, sources, squared_norm

_MOST_STEPS = 200
_ATTEMPTS = 3
_LARGE = 30  # atoms; with fewer, the preconditioner costs next to nothing, and s and p waves are enough for it
_STEPS_PER_LOOK = 4  # on a GPU, where asking whether all have converged stalls the queue
_SHARE_WORTH_COPYING = 0.5  # systems that have converged are dropped when no more than this share is left
_WEAKEST = 0.1  # |t| of a channel that is worth factorising


class Iteration:
    """Solves one set of clusters, a chunk of energies at a time, from the highest energy to the lowest.

    Well-damped systems converge in a few plain steps. Towards the edge resonances slow that down, and it pays to
    precondition. Plain steps are tried for as long as they cost less than that would; once they have failed for most
    of a chunk, they are not tried again.
    """

    def __init__(self, l_max: Tensor, states: Tensor, tolerance: float) -> None:
        """l_max: (B, N). states: (R,). `tolerance` bounds the squared residual per wave."""
        atoms = l_max.shape[1]
        self._states = states
        self._limit = tolerance * len(states)
        self._large = atoms >= _LARGE
        # Room for s and p on each atom, or in a large cluster for a metal's d too. The lightest atoms get one channel.
        heavy = l_max >= l_max.max().clamp(max=3)
        self._most_strong = int(torch.where(heavy, 5 if self._large else 4, 1).sum(dim=1).max())
        # Factorising takes as long as about N / 7 steps, and about 8 steps follow it.
        self._plain_steps = atoms // 7 + 8 if self._large else 0

    def solve(self, propagator: Propagator, t: Tensor) -> Waves:
        """t: (S, K, 1, N), or of the wedge's atoms where the propagator has one."""
        states, limit = self._states, self._limit
        parity = parities(t.shape[1], t.device)
        root = _root(parity[:, None, None] * t)
        # An atom of a wedge stands for several, and this scale makes it count as many in every product.
        scale = 1 if propagator.wedge is None else propagator.wedge.counts.to(root.real.dtype).sqrt()
        equation = _Equation(propagator, root * scale, parity[:, None, None] * root / scale)

        residual = equation.root * propagator.from_absorber(states)
        solution = torch.zeros_like(residual)
        if self._plain_steps and propagator.wedge is None:
            solution, residual = _conjugate_gradients(equation, residual, limit, self._plain_steps)
            if 2 * (squared_norm(residual) > limit).sum() > len(t):
                self._plain_steps = 0
        for _ in range(_ATTEMPTS):
            (rest,) = torch.where(squared_norm(residual) > limit)
            if len(rest):
                unsolved = equation if len(rest) == len(t) else equation[rest]
                if propagator.wedge is None:  # symmetry leaves few resonances, and steps are cheap
                    unsolved = unsolved.preconditioned(self._most_strong, t.shape[1] if self._large else 4, len(states))
                solution[rest] += _conjugate_gradients(unsolved, residual[rest], limit, _MOST_STEPS)[0]
            leaving = torch.addcmul(sources(solution, states), equation.signed_root, solution)
            arriving = propagator(leaving)
            residual = equation.root * arriving - solution  # the true one, from which the recurrence's may drift
            converged = squared_norm(residual) <= 2 * limit
            if converged.all():
                break
        correction = parity[states] * (residual * solution).sum(dim=(1, 3))
        return Waves(arriving, leaving, at_absorber(arriving, states) + correction, converged)


@dataclass(frozen=True)
class _Equation:
    """The matrix 1 − τ G s τ of S systems, and perhaps the LU factors of its part among n strong channels."""

    propagator: Propagator
    root: Tensor  # (S, K, 1, N) τ
    signed_root: Tensor  # (S, K, 1, N) s τ
    factors: tuple[Tensor, ...] = ()  # L and U, their pivots, and the channels' places (S, R n) in flattened waves

    def __call__(self, waves: Tensor) -> Tensor:
        return torch.addcmul(waves, self.root, self.propagator(self.signed_root * waves), value=-1)

    def __getitem__(self, systems: Tensor) -> _Equation:
        root, signed_root, *factors = (part[systems] for part in (self.root, self.signed_root, *self.factors))
        return _Equation(self.propagator[systems], root, signed_root, tuple(factors))

    def preconditioned(self, most: int, harmonics: int, waves: int) -> _Equation:
        """With up to `most` of each system's channels: those of the largest |t| among the first `harmonics`."""
        atoms = self.root.shape[-1]
        root, signed_root = self.root.flatten(1), self.signed_root.flatten(1)
        strength = squared_norm(root[:, : harmonics * atoms], dims=0)
        size = int((strength > _WEAKEST).sum(dim=1).max().clamp(1, most))
        strong = strength.topk(size, sorted=False).indices  # (S, n)
        harmonic, atom = strong // atoms, strong % atoms

        count = int(harmonic.max()) + 1
        rows = (harmonic * count * atoms + atom) * atoms
        columns = harmonic * atoms**2 + atom
        among = self.propagator.among_lowest(count).flatten(1)
        transposed = among.gather(1, (rows[:, :, None] + columns[:, None]).flatten(1)).view(-1, size, size)
        transposed *= -root.gather(1, strong)[:, None]
        transposed *= signed_root.gather(1, strong)[:, :, None]
        transposed.diagonal(dim1=1, dim2=2).add_(1)
        lower_and_upper, pivots, _ = torch.linalg.lu_factor_ex(transposed.mT)  # a failure shows in the residual

        wave = torch.arange(waves, device=root.device)[:, None]
        places = (harmonic[:, None] * waves + wave) * atoms + atom[:, None]
        return replace(self, factors=(lower_and_upper, pivots, places.flatten(1)))

    def roughly_solved(self, waves: Tensor) -> Tensor:
        """The solution if only the strong channels scattered."""
        if not self.factors:
            return waves
        lower_and_upper, pivots, places = self.factors
        flat = waves.flatten(1)
        sides = flat.gather(1, places).unflatten(1, (waves.shape[2], -1))
        solved = torch.linalg.lu_solve(lower_and_upper, pivots, sides.mT).mT
        return flat.scatter(1, places, solved.flatten(1)).view_as(waves)


def _conjugate_gradients(equation: _Equation, side: Tensor, limit: float, steps: int) -> tuple[Tensor, Tensor]:
    """The solution and its residual, by COCG (van der Vorst and Melissen, IEEE Trans. Magn. 26, 706).

    A system stands still once it has converged, so its result does not depend on which others are solved with it.
    """
    solutions, residuals = torch.empty_like(side), torch.empty_like(side)
    systems = torch.arange(len(side), device=side.device)
    solution, residual = torch.zeros_like(side), side.clone()
    direction = torch.zeros_like(side)
    product = torch.ones_like(side[:, :1, :1, :1])
    for step in range(steps):
        active = squared_norm(residual) > limit
        if side.is_cpu or step % _STEPS_PER_LOOK == 0:
            (left,) = torch.where(active)
            if len(left) == 0:
                break
            if len(left) <= len(systems) * _SHARE_WORTH_COPYING:
                solutions[systems], residuals[systems] = solution, residual
                equation = equation[left]
                state = systems, active, solution, residual, direction, product
                systems, active, solution, residual, direction, product = (part[left] for part in state)
        active = active.view_as(product)
        estimate = equation.roughly_solved(residual)
        product, previous = _dot(residual, estimate), product
        direction = torch.addcmul(estimate, direction, torch.where(active, product / previous, 0))
        image = equation(direction)
        length = torch.where(active, product / _dot(direction, image), 0)
        solution.addcmul_(direction, length)
        residual.addcmul_(image, length, value=-1)
    solutions[systems], residuals[systems] = solution, residual
    return solutions, residuals


def _root(values: Tensor) -> Tensor:
    """Either square root serves, and this one takes a fifth of the time of `torch.sqrt`."""
    real, imaginary = values.real.contiguous(), values.imag.contiguous()
    size, angle = torch.hypot(real, imaginary).sqrt(), torch.atan2(imaginary, real) / 2
    return torch.complex(size * angle.cos(), size * angle.sin())


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """(S, 1, 1, 1), with no complex conjugate."""
    return (first * second).sum(dim=(1, 2, 3), keepdim=True)
