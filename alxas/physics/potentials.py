"""What FEFF's potentials start from, computed from the geometry alone.

FEFF gives all atoms of an element the potential of the one nearest the absorber, its model atom. It overlaps free
atoms around that atom, and divides space by the rules in `feff_rules`. Lengths are in bohr and energies in Hartree.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from alxas.physics import feff_rules
from alxas.physics.batch import Batch, pick
from alxas.physics.by_site import BySite
from alxas.physics.choices import Choices
from alxas.physics.edge import BOHR
from alxas.physics.free_atoms import averaged_over_sphere, coarse_free_atom, free_atom
from alxas.structures.composition import DILUTE

_OVERLAP_RANGE = 12.0  # as in FEFF's `ovrlp`


@dataclass(frozen=True)
class Neighbours(BySite):
    """The K atoms that overlap each model atom, nearest first. All are (B, P, K); padding is far away."""

    numbers: Tensor
    kinds: Tensor
    distances: Tensor

    def of(self, per_potential: Tensor) -> Tensor:
        """(B, P) values, as those of each neighbour's potential."""
        return per_potential.gather(1, self.kinds.flatten(1)).view_as(self.kinds)

    def nearest(self, count: int) -> Neighbours:
        return Neighbours(self.numbers[..., :count], self.kinds[..., :count], self.distances[..., :count])


@dataclass(frozen=True)
class Potentials(BySite):
    """B sites of N atoms, with P potentials each: the absorber's, then one per element asked for, present or not."""

    kinds: Tensor  # (B, N) each atom's potential
    positions: Tensor  # (B, N, 3) with the hydrogens moved out
    atom_numbers: Tensor  # (B, N), 0 for padding
    centres: Tensor  # (B, P) the model atoms
    numbers: Tensor  # (B, P) of the model atoms; the absorber stands in for an absent element
    counts: Tensor  # (B, P) each potential's weight in FEFF's sums over atoms; 0 for an absent element
    neighbours: Neighbours
    norman: Tensor  # (B, P) radii
    muffin_tin: Tensor  # (B, P) radii
    well: Tensor  # (B, P) the radius at which each well really ends
    last_point: Tensor  # (B, P) which point of FEFF's radial grid that is

    @property
    def shares(self) -> Tensor:
        """(B, P) the counts, adding up to 1."""
        return self.counts / self.counts.sum(dim=1, keepdim=True)

    @property
    def is_dilute(self) -> Tensor:
        """(B,) whether the absorber is one among many of its element, as in a solid, and counts for next to nothing."""
        return self.counts[:, 0] <= 1.001 * DILUTE

    @property
    def at_nuclei(self) -> Tensor:
        """(B, P) the neighbours' Coulomb potential at each model atom. FEFF lowers the edge by the absorber's."""
        return free_atom(self.neighbours.numbers, self.neighbours.distances)[1].sum(dim=-1)

    @property
    def nearest_of_each_kind(self) -> Tensor:
        """(B, P) the nearest atoms once the hydrogens have moved. In a single cluster, FEFF counts their electrons."""
        distances = torch.linalg.vector_norm(self.positions - self.positions[:, :1], dim=-1, keepdim=True)
        belongs = _belongs(self.kinds, self.atom_numbers, self.numbers.shape[1])
        return distances.masked_fill(belongs == 0, torch.inf).argmin(dim=1)

    def from_neighbours(self, radii: Tensor) -> tuple[Tensor, Tensor]:
        """The neighbours' 4πρ and Coulomb potential, averaged over spheres of `radii` (B, P, R) on the model atoms."""
        return averaged_over_sphere(self.neighbours.numbers, self.neighbours.distances, radii)

    def overlapped(self, radii: Tensor) -> tuple[Tensor, Tensor]:
        """The same with the model atom's own, outside its inner shells."""
        density, coulomb = self.from_neighbours(radii)
        own_density, own_coulomb = coarse_free_atom(self.numbers[..., None], radii)
        return density + own_density, coulomb + own_coulomb


def potentials_of(batch: Batch, elements: Tensor, choices: Choices | None = None) -> Potentials:
    """elements: (P − 1,) or (B, P − 1) atomic numbers, among them those of all the absorber's neighbours."""
    choices = choices or Choices()
    kinds = 1 + (batch.numbers[..., None] == elements[..., None, :]).long().argmax(dim=-1)
    kinds[:, 0] = 0
    belongs = _belongs(kinds, batch.numbers, 1 + elements.shape[-1])
    centres = belongs.argmax(dim=1)  # the first of its kind, since a batch is in order of distance
    counts = (belongs * batch.weights[..., None]).sum(dim=1)
    numbers = batch.numbers.gather(1, centres)

    positions = feff_rules.with_long_hydrogen_bonds(batch.vectors / BOHR, batch.numbers, choices)
    neighbours = _neighbours(positions, batch.numbers, kinds, centres, choices)
    norman = feff_rules.norman_radii(numbers, neighbours.numbers, neighbours.distances)
    muffin_tin = feff_rules.muffin_tin_radii(norman, neighbours.of(norman), neighbours.distances)
    well, last_point = feff_rules.well_radii(muffin_tin, choices)
    return Potentials(
        kinds, positions, batch.numbers, centres, numbers, counts, neighbours, norman, muffin_tin, well, last_point
    )


def _belongs(kinds: Tensor, numbers: Tensor, count: int) -> Tensor:
    """(B, N, P) 1 at each atom's potential, and 0 throughout for padding."""
    return torch.nn.functional.one_hot(kinds, count) * (numbers > 0)[..., None]


def _neighbours(positions: Tensor, numbers: Tensor, kinds: Tensor, centres: Tensor, choices: Choices) -> Neighbours:
    is_centre = torch.arange(numbers.shape[1], device=numbers.device) == centres[..., None]
    squares = (positions[:, None] - pick(positions, centres)[:, :, None]).square().sum(dim=-1)
    counted = choices("overlapping", (numbers > 0)[:, None] & ~is_centre & (squares <= _OVERLAP_RANGE**2))
    distances = squares.masked_fill(~counted, feff_rules.FAR**2).clamp(min=1e-2).sqrt()
    distances, atoms = distances.topk(max(1, int(counted.sum(dim=-1).max())), largest=False)

    def theirs(values: Tensor) -> Tensor:
        return values.gather(1, atoms.flatten(1)).view_as(atoms)

    return Neighbours(theirs(numbers), theirs(kinds), distances)
