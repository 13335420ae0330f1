"""The extended fine structure χ(k), as a sum over the paths that matter."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.physics.edge import BOHR
from alxas.physics.path_amplitudes import PLANE_WAVE, SECOND_ORDER, exact_terms, path_amplitudes
from alxas.physics.paths import MOST_LEGS, distinct_paths, find_paths, legs_of

PATH_RADIUS = 6.0
"""Å, the longest half length. Twice that is about the photoelectron's mean free path at its longest."""
MOST_PATHS = 600
_NEGLECTED = 0.01  # the most that the paths left out may add up to, with random phases, as a share of all
_TYPICAL_VARIANCE = 0.003  # Å², by which paths are damped when their strengths are compared


@dataclass(frozen=True)
class ExafsInputs:
    """The scattering curves of one site on E wave numbers, for P potentials and L angular momenta."""

    k: Tensor  # (E,) 1/Å, from the Fermi level
    momentum: Tensor  # (E,) the complex p in 1/Å
    t: Tensor  # (P, E, L) scattering amplitudes, sin δ exp(iδ)
    weights: Tensor  # (E, L) each final state's share of the absorption, times the absorber's exp(2iδ)
    numbers: list[int]  # (P,) atomic numbers, the absorber's first

    def __getitem__(self, rows: slice | Tensor) -> "ExafsInputs":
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


def strong_paths(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, radius: float = PATH_RADIUS) -> Paths:
    """All single scattering, and the multiple scattering that matters, around the first of `vectors` (N, 3) in Å.

    Hydrogen only scatters singly: its muffin tin is a poor likeness, and it swings too far to keep a path's phase.
    """
    heavy = torch.tensor([number > 1 for number in inputs.numbers], device=potentials.device)
    sparse = inputs[torch.searchsorted(inputs.k, inputs.k.new_tensor([3.0, 4, 5, 6, 8, 10, 12]))]
    atoms, counts, strengths = [], [], []
    for found in find_paths(vectors, radius, heavy[potentials]):
        found = found[(potentials[found] >= 0).all(dim=1)]
        if len(found):
            kinds, sizes = distinct_paths(vectors, found, potentials)
            strength = sizes * _strengths(sparse, vectors, potentials, kinds)
            atoms.append(torch.nn.functional.pad(kinds, (0, MOST_LEGS - kinds.shape[1])))
            counts.append(sizes)
            strengths.append(strength)
    paths = Paths(torch.cat(atoms), torch.cat(counts))
    power = torch.cat(strengths).square()
    weakest_first = power.masked_fill(paths.legs == 2, torch.inf).argsort()
    needed = (power[weakest_first].cumsum(0) > _NEGLECTED**2 * power.sum()) | (paths.legs[weakest_first] == 2)
    kept = weakest_first[needed][-MOST_PATHS:]
    kept = kept[paths.half_lengths(vectors)[kept].argsort()]
    return Paths(paths.atoms[kept], paths.counts[kept])


def amplitudes(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, paths: Paths) -> Tensor:
    """(P, E) smooth amplitudes, each path's count included. vectors: (N, 3) in Å. potentials: (N,)."""
    l_final = int(inputs.weights.abs().sum(dim=0).nonzero().max())
    result = inputs.momentum.new_zeros(len(paths.counts), len(inputs.k))
    for legs in paths.legs.unique().tolist():
        rows = paths.legs == legs
        terms = exact_terms(l_final) if legs == 2 else SECOND_ORDER
        result[rows] = path_amplitudes(
            vectors / BOHR,
            paths.atoms[rows, :legs],
            inputs.momentum * BOHR,
            inputs.t[potentials],
            inputs.weights,
            terms,
        )
    return result * paths.counts[:, None]


def chi(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, k: np.ndarray, radius: float = PATH_RADIUS) -> Tensor:
    """(K,) χ(k) of atoms at rest at `vectors` (N, 3) in Å, with S0² = 1; differentiable in the vectors."""
    paths = strong_paths(inputs, vectors.detach(), potentials, radius)
    spline = inputs.spline_to(k)
    smooth = amplitudes(inputs, vectors, potentials, paths) @ spline
    phases = 2j * (inputs.momentum @ spline) * paths.half_lengths(vectors)[:, None]
    return (smooth * torch.exp(phases)).sum(dim=0).imag


def _strengths(inputs: ExafsInputs, vectors: Tensor, potentials: Tensor, paths: Tensor) -> Tensor:
    """(P,) the size of each path's k²χ, in the plane-wave approximation."""
    scattering = inputs.t[potentials]
    rough = path_amplitudes(vectors / BOHR, paths, inputs.momentum * BOHR, scattering, inputs.weights, PLANE_WAVE)
    lengths = torch.linalg.vector_norm(legs_of(vectors, paths), dim=-1).sum(dim=-1) / 2
    variance = _TYPICAL_VARIANCE * (paths.shape[1] - 1)
    damping = torch.exp(-2 * inputs.momentum.imag * lengths[:, None] - 2 * variance * inputs.k**2)
    return torch.linalg.vector_norm(rough * damping * inputs.k**2, dim=-1)
