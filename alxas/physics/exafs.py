"""The extended fine structure χ(k), as a sum over the paths that matter."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.physics.edge import BOHR
from alxas.physics.path_amplitudes import PLANE_WAVE, SECOND_ORDER, Terms, exact_terms, highest_final_l, path_amplitudes
from alxas.physics.paths import MOST_LEGS, distinct_paths, find_paths, legs_of

WAVE_NUMBERS = np.concatenate([np.arange(0.5, 5, 0.25), np.arange(5, 20.1, 0.5)])
"""In 1/Å: close enough for the paths' amplitudes."""
PATH_RADIUS = 6.0
"""Å, the longest half length. Twice that is about the photoelectron's mean free path at its longest."""
MOST_PATHS = 1000
_NEGLECTED = 0.01  # the most that the paths left out may add up to, with random phases, as a share of all
_PATHS_DRAWN = 200  # the noise of so many is well below the differences between a warm crystal's sites
_PATHS_SUMMED = 256  # at once
_TYPICAL_VARIANCE = 0.003  # Å², by which paths are damped when their strengths are compared


@dataclass(frozen=True)
class ExafsInputs:
    """The scattering curves of one site on E wave numbers, for P potentials and L angular momenta."""

    k: Tensor  # (E,) 1/Å, from the Fermi level
    momentum: Tensor  # (E,) the complex p in 1/Å
    t: Tensor  # (P, E, L) scattering amplitudes, sin δ exp(iδ)
    weights: Tensor  # (E, L) each final state's share of the absorption, times the absorber's exp(2iδ)
    numbers: list[int]  # (P,) atomic numbers, the absorber's first

    def __getitem__(self, rows: slice | Tensor) -> ExafsInputs:
        return ExafsInputs(self.k[rows], self.momentum[rows], self.t[:, rows], self.weights[rows], self.numbers)

    def potentials_of(self, numbers: np.ndarray) -> Tensor:
        """(N,) for a cluster's atoms, the absorber first; −1 for an element whose phase shifts are not known."""
        known = {number: index for index, number in enumerate(self.numbers[1:], 1)}
        return torch.tensor([0, *(known.get(number, -1) for number in numbers[1:].tolist())], device=self.k.device)

    def spline_to(self, k: np.ndarray) -> Tensor:
        """(E, K): carries a smooth curve from these wave numbers to others."""
        nodes = self.k.cpu().numpy()
        return torch.from_numpy(CubicSpline(nodes, np.eye(len(nodes)))(k).T).to(self.momentum)


@dataclass(frozen=True)
class Paths:
    """P kinds of path. Those with fewer legs are filled up with the absorber, which adds legs of no length."""

    atoms: Tensor  # (P, MOST_LEGS)
    counts: Tensor  # (P,) how many congruent paths each stands for

    @property
    def legs(self) -> Tensor:
        return (self.atoms.roll(-1, dims=1) != self.atoms).sum(dim=1)

    def half_lengths(self, vectors: Tensor) -> Tensor:
        """(..., P) for atoms at `vectors` (..., N, 3)."""
        return torch.linalg.vector_norm(legs_of(vectors, self.atoms), dim=-1).sum(dim=-1) / 2


def all_paths(
    vectors: Tensor, potentials: Tensor, radius: float = PATH_RADIUS, rescatters: Tensor | None = None
) -> Paths:
    """Those around the first of `vectors` (N, 3) in Å, among the atoms whose phase shifts are known.

    rescatters: (N,) the atoms that may be in a path with more than two legs; by default all.
    """
    atoms, counts = [], []
    for found in find_paths(vectors, radius, potentials >= 0 if rescatters is None else rescatters):
        kinds, sizes = distinct_paths(vectors, found[(potentials[found] >= 0).all(dim=1)], potentials)
        atoms.append(torch.nn.functional.pad(kinds, (0, MOST_LEGS - kinds.shape[1])))
        counts.append(sizes)
    return Paths(torch.cat(atoms), torch.cat(counts))


def strong_paths(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, radius: float = PATH_RADIUS) -> Paths:
    """All single scattering, and the multiple scattering that matters most, shortest first.

    Hydrogen only scatters singly: its muffin tin is a poor likeness, and it swings too far to keep a path's phase.
    """
    heavy = torch.tensor([number > 1 for number in inputs.numbers], device=potentials.device)
    paths = all_paths(vectors, potentials, radius, heavy[potentials])
    power = _strengths(inputs, vectors, potentials, paths).square()
    weakest_first = power.masked_fill(paths.legs == 2, torch.inf).argsort()
    needed = (power[weakest_first].cumsum(0) > _NEGLECTED**2 * power.sum()) | (paths.legs[weakest_first] == 2)
    kept = weakest_first[needed][-MOST_PATHS:]
    kept = kept[paths.half_lengths(vectors)[kept].argsort()]
    return Paths(paths.atoms[kept], paths.counts[kept])


def drawn_paths(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, rng: np.random.Generator) -> Paths:
    """For an average over many sites: all single scattering, and a random sample of the rest.

    A path is drawn with a chance that follows its strength, and then counts for those that were not. So the sum has no
    bias. Dropping the weak paths would have one, since in a warm crystal hundreds of them are nearly in phase.
    """
    paths = all_paths(vectors, potentials)
    is_single = paths.legs == 2
    if (~is_single).sum() <= _PATHS_DRAWN:
        return paths
    strengths = _strengths(inputs, vectors, potentials, paths)
    chances = (_PATHS_DRAWN * strengths / strengths[~is_single].sum()).clamp(max=1).masked_fill(is_single, 1)
    drawn = torch.from_numpy(rng.random(len(chances))).to(chances) < chances
    return Paths(paths.atoms[drawn], (paths.counts / chances)[drawn])


def amplitudes(
    inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, paths: Paths, terms: Terms | None = None
) -> Tensor:
    """(P, E) smooth amplitudes, each path's count included. vectors: (N, 3) in Å. potentials: (N,).

    By default single scattering is exact, and the rest of second order.
    """
    exact = exact_terms(highest_final_l(inputs.weights))
    result = inputs.momentum.new_zeros(len(paths.counts), len(inputs.k))
    for legs in paths.legs.unique().tolist():
        rows = paths.legs == legs
        result[rows] = path_amplitudes(
            vectors / BOHR,
            paths.atoms[rows, :legs],
            inputs.momentum * BOHR,
            inputs.t[potentials],
            inputs.weights,
            terms or (exact if legs == 2 else SECOND_ORDER),
        )
    return result * paths.counts[:, None]


def chi(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, k: np.ndarray, paths: Paths) -> Tensor:
    """(K,) χ(k) of atoms at rest at `vectors` (N, 3) in Å, with S0² = 1; differentiable in the vectors."""
    spline = inputs.spline_to(k)
    momentum = inputs.momentum @ spline
    smooth = amplitudes(inputs, vectors, potentials, paths).split(_PATHS_SUMMED)
    lengths = 2 * paths.half_lengths(vectors)[:, None]
    total = vectors.new_zeros(len(k))
    for amplitude, length in zip(smooth, lengths.split(_PATHS_SUMMED), strict=True):
        phase = momentum.real * length
        waves = (amplitude.real @ spline.real) * phase.sin() + (amplitude.imag @ spline.real) * phase.cos()
        total = total + (waves * torch.exp(-momentum.imag * length)).sum(dim=0)
    return total


def _strengths(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, paths: Paths) -> Tensor:
    """(P,) the size of each path's k²χ, its count included, in the plane-wave approximation."""
    sparse = inputs[torch.searchsorted(inputs.k, inputs.k.new_tensor([3.0, 4, 5, 6, 8, 10, 12]))]
    rough = amplitudes(sparse, vectors, potentials, paths, PLANE_WAVE)
    variances = _TYPICAL_VARIANCE * (paths.legs[:, None] - 1).to(sparse.k)
    damping = torch.exp(-2 * sparse.momentum.imag * paths.half_lengths(vectors)[:, None] - 2 * variances * sparse.k**2)
    return torch.linalg.vector_norm(rough * damping * sparse.k**2, dim=-1)
