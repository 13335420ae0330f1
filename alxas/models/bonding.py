"""The kinds of bond that a model's absorbers have had. A site with another kind gets a wider error bar.

A kind is the absorber's numbers of bonds and of hydrogens, with its partner's element and number of bonds. So a
radical, or a pair of elements that no label had side by side, is new, however ordinary its distances are.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache

import torch
from ase.data import covalent_radii
from torch import Tensor

from alxas.physics.batch import Batch
from alxas.structures.neighbours import BONDED

UNFAMILIAR = 3.5
"""The factor on the spread. Small radicals, and bonds that QM9 lacks, erred by up to twice this many σ without it."""
_MOST_MISSED = 0.03
_PARTNERS = 8  # the nearest atoms, among which the absorber's bonds are sought
_BASE = 16  # a kind is one number, with the three counts as its last digits


class KnownBonds:
    def __init__(self, kinds: Iterable[int] = ()) -> None:
        """With no kinds, as in a model that did not record them, no site counts as unfamiliar."""
        self.kinds = sorted(kinds)
        self._is_new = torch.full((len(covalent_radii) * _BASE**3,), bool(self.kinds))
        self._is_new[[0, *self.kinds]] = False

    def with_those_of(self, batches: Iterable[Batch]) -> KnownBonds:
        """A first list is kept only if it is nearly complete: if few kinds occur just once (Good 1953)."""
        sites_with: Counter[int] = Counter()
        sites = 0
        for batch in batches:
            sites_with.update(kind for kinds in _bond_kinds(batch).tolist() for kind in set(kinds) - {0})
            sites += len(batch)
        singles = sum(count == 1 for count in sites_with.values())
        if not self.kinds and singles > _MOST_MISSED * sites:
            return self
        return KnownBonds({*self.kinds, *sites_with})

    def widening(self, batch: Batch) -> Tensor:
        """(B, 1) the factor for each site's spread."""
        self._is_new = self._is_new.to(batch.numbers.device)
        is_new = self._is_new[_bond_kinds(batch)]
        return torch.where(is_new.any(dim=1, keepdim=True), UNFAMILIAR, 1.0)


def _bond_kinds(batch: Batch) -> Tensor:
    """(B, K) for the absorber's nearest atoms; 0 for those that it is not bonded to."""
    near = slice(_PARTNERS + 1)
    reach = _reach(batch.numbers.device)[batch.numbers]
    distances = torch.cdist(batch.vectors[:, near], batch.vectors, compute_mode="use_mm_for_euclid_dist")
    bonded = distances < reach[:, near, None] + reach[:, None]
    bonds = (bonded.sum(dim=-1) - 1).clamp(0, _BASE - 1)
    partners = batch.numbers[:, near] * bonded[:, 0, near]
    hydrogens = (partners[:, 1:] == 1).sum(dim=1, keepdim=True)
    kinds = ((partners * _BASE + bonds) * _BASE + bonds[:, :1]) * _BASE + hydrogens
    return (kinds * bonded[:, 0, near])[:, 1:]


@cache
def _reach(device: torch.device) -> Tensor:
    """By atomic number, in Å; 0 for padding."""
    return torch.tensor([0, *(BONDED * covalent_radii[1:])], dtype=torch.float32, device=device)
