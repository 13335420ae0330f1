"""The photoelectron's paths: from the absorber, by way of a few neighbours, and back.

A path is the list of the atoms that it leaves from, the absorber (0) first: (0, 4) is single scattering off atom 4,
and (0, 4, 7) a triangle.
"""

import torch
from torch import Tensor

MOST_LEGS = 4
"""Longer paths are weak within 6 Å, unless they are straight, and no straight one is that short."""


def find_paths(vectors: Tensor, radius: float, rescatters: Tensor) -> list[Tensor]:
    """All paths up to half a length of `radius`, as one array (P, legs) for each number of legs from 2 on.

    vectors: (N, 3) from the absorber, in the unit of `radius`. rescatters: (N,) the atoms that may be in a path with
    more than two legs.
    """
    distances = torch.cdist(vectors, vectors)
    home = distances[0]
    other_atom = ~torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
    walks = torch.zeros(1, 1, dtype=torch.long, device=vectors.device)
    walked = vectors.new_zeros(1)
    paths = []
    for _ in range(1, MOST_LEGS):
        last = walks[:, -1]
        onward = walked[:, None] + distances[last]
        walk, atom = torch.where((onward + home <= 2 * radius) & other_atom[last])
        walks = torch.cat([walks[walk], atom[:, None]], dim=1)
        walked = onward[walk, atom]
        multiple = rescatters[walks].all(dim=1)
        paths.append(walks[(atom != 0) & (multiple | (walks.shape[1] == 2))])
        walks = walks[multiple]
        walked = walked[multiple]
    return paths


def legs_of(vectors: Tensor, paths: Tensor) -> Tensor:
    """(..., P, legs, 3) the steps of paths (P, legs) among the atoms at `vectors` (..., N, 3)."""
    return vectors[..., paths.roll(-1, dims=1), :] - vectors[..., paths, :]


def distinct_paths(vectors: Tensor, paths: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
    """One path (D, legs) of each set that is congruent, forwards or backwards, and the size (D,) of that set.

    Paths are congruent when their atoms are of the same `kinds` (N,), and the same distances apart, to 10⁻⁴.
    """
    first, second = torch.triu_indices(paths.shape[1], paths.shape[1], 1)
    distances = (torch.cdist(vectors, vectors) * 1e4).round()
    mixture = torch.rand(len(first) + paths.shape[1], generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    def fingerprint(atoms: Tensor) -> Tensor:
        shape = torch.cat([distances[atoms[:, first], atoms[:, second]], kinds[atoms]], dim=1)
        return (shape.double() * mixture.to(shape.device)).sum(dim=1)

    backwards = paths.flip(1).roll(1, dims=1)
    prints = torch.minimum(fingerprint(paths), fingerprint(backwards))
    _, which, counts = prints.unique(return_inverse=True, return_counts=True)
    rows = torch.arange(len(paths), device=paths.device)
    return paths[torch.zeros_like(counts).scatter_reduce(0, which, rows, "amin", include_self=False)], counts
