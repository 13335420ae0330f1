"""Sites as padded tensors: what every model computes from, and differentiates by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from alxas.structures.clusters import cluster_around
from alxas.structures.composition import Composition
from alxas.structures.sites import Site, by_structure, is_periodic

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

    def __getitem__(self, rows: slice | Tensor) -> Batch:
        width = max(2, int((self.numbers[rows] > 0).sum(dim=1).max()))
        return self._mapped(lambda values: values[rows][:, :width])

    def to(self, device: torch.device) -> Batch:
        return self._mapped(lambda values: values.to(device))

    def moved(self, vectors: Tensor) -> Batch:
        """The atoms of a batch of one site, at each of B sets of `vectors` (B, N, 3)."""
        return replace(self._mapped(lambda values: values.expand(len(vectors), *values.shape[1:])), vectors=vectors)

    def padded(self, sites: int, atoms: int) -> Batch:
        """With padding up to so many sites and atoms."""
        more = (0, atoms - self.numbers.shape[1], 0, sites - len(self))
        return self._mapped(
            lambda values: pad(values, (0, 0, *more), value=FAR) if values is self.vectors else pad(values, more)
        )

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Batch:
        return Batch(**{name: function(values) for name, values in vars(self).items() if values is not None})


def batch_of(sites: Sequence[Site], radius: float, device: torch.device | str = "cpu") -> Batch:
    """The atoms within `radius` Å of each site. A small molecule is sent to the device once, for all its sites."""
    all_numbers: list[np.ndarray] = []
    all_positions: list[np.ndarray] = []
    sizes: list[int] = []  # how many sites share each of those
    absorbers: list[int] = []
    for group in by_structure(sites):
        atoms = group[0].atoms
        if len(atoms.numbers) > _SMALL_MOLECULE or is_periodic(atoms):
            clusters = [cluster_around(site, radius) for site in group]
            all_numbers += [cluster.numbers for cluster in clusters]
            all_positions += [cluster.vectors for cluster in clusters]
            sizes += [1] * len(group)
            absorbers += [0] * len(group)
        else:
            all_numbers.append(atoms.numbers)
            all_positions.append(atoms.positions)
            sizes.append(len(group))
            absorbers += [site.index for site in group]
    counts = np.fromiter(map(len, all_numbers), int)
    filled = np.arange(max(2, counts.max())) < counts[:, None]
    padded_numbers = np.zeros(filled.shape, int)
    padded_positions = np.zeros((*filled.shape, 3))
    padded_numbers[filled] = np.concatenate(all_numbers)
    padded_positions[filled] = np.concatenate(all_positions)
    owners = np.arange(len(sizes)).repeat(sizes)
    arrays = padded_numbers, padded_positions, owners, padded_positions[owners, absorbers]
    numbers, positions, rows, origins = (torch.from_numpy(array).to(device) for array in arrays)
    vectors = positions.index_select(0, rows) - origins[:, None]
    return within(numbers.index_select(0, rows), vectors.float(), radius)


def batch_as_listed(compositions: Sequence[Composition]) -> Batch:
    """The atoms that FEFF is given for each site, with the shares that it is given."""
    shape = len(compositions), max(2, *(len(composition.potentials) for composition in compositions))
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
        scatters[row, : composition.scatterers] = True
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
    parts = [vars(batch.padded(len(batch), width)) for batch in batches]
    names = [name for name, values in parts[0].items() if values is not None]
    return Batch(**{name: torch.cat([part[name] for part in parts]) for name in names})
