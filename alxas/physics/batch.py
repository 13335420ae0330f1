"""Sites as padded tensors: what every model computes from, and differentiates by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from alxas.structures.clusters import cluster_around
from alxas.structures.composition import Radii, composition_of
from alxas.structures.sites import Site, is_periodic

FAR = 1e3
"""Where padding sits, in Å."""
_SMALL_MOLECULE = 64


@dataclass(frozen=True)
class Batch:
    """B sites of up to N atoms in order of distance: the absorber first, then its neighbours, then padding."""

    numbers: Tensor  # (B, N), 0 for padding
    vectors: Tensor  # (B, N, 3) from the absorber, Å
    shares: Tensor | None = None  # (B, N) what each atom counts for in the composition, where that is not 1
    scatters: Tensor | None = None  # (B, N) which atoms scatter, where that is not left to the model's radius

    @property
    def weights(self) -> Tensor:
        """(B, N) the shares, and 0 for padding."""
        return (self.numbers > 0).to(self.vectors) if self.shares is None else self.shares

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        width = max(2, int((self.numbers[rows] > 0).sum(dim=1).max()))
        return self._mapped(lambda values: values[rows][:, :width])

    def to(self, device: torch.device) -> "Batch":
        return self._mapped(lambda values: values.to(device))

    def moved(self, vectors: Tensor) -> "Batch":
        """The atoms of a batch of one site, at each of B sets of `vectors` (B, N, 3)."""
        return replace(self._mapped(lambda values: values.expand(len(vectors), *values.shape[1:])), vectors=vectors)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(**{name: function(values) for name, values in vars(self).items() if values is not None})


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


def batch_as_listed(sites: Sequence[Site], radii: Radii) -> Batch:
    """The atoms that FEFF is given for each site, with the shares that it is given."""
    compositions = [composition_of(site, radii) for site in sites]
    shape = len(sites), max(2, *(len(composition.potentials) for composition in compositions))
    numbers = np.zeros(shape, int)
    vectors = np.full((*shape, 3), FAR, np.float32)
    shares = np.zeros(shape, np.float32)
    scatters = np.zeros(shape, bool)
    for row, composition in enumerate(compositions):
        cluster = composition.cluster
        atoms = row, slice(len(cluster.numbers))
        numbers[atoms] = cluster.numbers
        vectors[atoms] = cluster.vectors
        shares[atoms] = (composition.shares / np.bincount(composition.potentials))[composition.potentials]
        scatters[atoms] = cluster.distances <= composition.radii.fms
    return Batch(*map(torch.from_numpy, (numbers, vectors, shares, scatters)))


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
