"""Sites as padded tensors: what every model computes from, and differentiates by."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alxas.structures.clusters import cluster_around
from alxas.structures.sites import Site, is_periodic

FAR = 1e3
"""Where padding sits, in Å."""
_SMALL_MOLECULE = 64


@dataclass(frozen=True)
class Batch:
    """B sites of up to N atoms in order of distance: the absorber first, then its neighbours, then padding."""

    numbers: Tensor  # (B, N), 0 for padding
    vectors: Tensor  # (B, N, 3) from the absorber, Å

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        numbers = self.numbers[rows]
        width = max(2, int((numbers > 0).sum(dim=1).max()))
        return Batch(numbers[:, :width], self.vectors[rows][:, :width])

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.numbers.to(device), self.vectors.to(device))


def batch_of(sites: Sequence[Site], radius: float) -> Batch:
    clusters = {
        row: cluster_around(site, radius)
        for row, site in enumerate(sites)
        if len(site.atoms.arrays["numbers"]) > _SMALL_MOLECULE or is_periodic(site.atoms)
    }
    parts = [
        (clusters[row].numbers, clusters[row].vectors, 0) if row in clusters
        else (site.atoms.arrays["numbers"], site.atoms.arrays["positions"], site.index)
        for row, site in enumerate(sites)
    ]  # fmt: skip
    all_numbers, all_positions, absorbers = zip(*parts, strict=True)
    counts = np.fromiter(map(len, all_numbers), int)
    filled = np.arange(max(2, counts.max())) < counts[:, None]
    numbers = np.zeros(filled.shape, int)
    positions = np.zeros((*filled.shape, 3))
    numbers[filled] = np.concatenate(all_numbers)
    positions[filled] = np.concatenate(all_positions)
    vectors = positions - positions[np.arange(len(sites)), absorbers][:, None]
    return within(torch.from_numpy(numbers), torch.from_numpy(vectors).float(), radius)


def within(numbers: Tensor, vectors: Tensor, radius: float) -> Batch:
    """Sorts atoms by their distance from the origin, where the absorber is, and drops those beyond `radius`."""
    distances = torch.linalg.vector_norm(vectors.detach(), dim=-1)
    inside = (numbers > 0) & (distances <= radius)
    order = distances.masked_fill(~inside, FAR).argsort(dim=1, stable=True)
    order = order[:, : max(2, int(inside.sum(dim=1).max()))]
    vectors = pick(vectors.masked_fill(~inside[..., None], FAR), order)
    return Batch((numbers * inside).gather(1, order), vectors)


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """For each site, the rows of `values` (B, N, K) at `indices` (B, M)."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))


def joined(batches: Sequence[Batch]) -> Batch:
    width = max(batch.numbers.shape[1] for batch in batches)
    pad = torch.nn.functional.pad
    return Batch(
        torch.cat([pad(batch.numbers, (0, width - batch.numbers.shape[1])) for batch in batches]),
        torch.cat([pad(batch.vectors, (0, 0, 0, width - batch.numbers.shape[1]), value=FAR) for batch in batches]),
    )
