"""The space group of a crystal or the point group of a molecule, and the atoms and pairs that it makes equal."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from scipy.spatial import KDTree

from alxas.structures.neighbours import Links
from alxas.structures.point_groups import point_group
from alxas.structures.sites import is_periodic

CRYSTAL_TOLERANCE = 0.02
"""In Å. A coordinate given as 0.333 for 1/3 misses its images by 0.001 of a lattice vector, which may be 20 Å long."""
MOLECULE_TOLERANCE = 0.015
"""In Å. Coordinates rounded to 0.01 Å miss their images by less; atoms that were shaken by 0.03 Å miss by 0.04."""
STRICT_TOLERANCE = 0.002
"""In Å. A low symmetry of a few atoms sets so few conditions that shaken ones often meet the usual tolerance."""
_FEW_ATOMS = 6
_FEW_OPERATIONS = 4
_VACUUM = 20.0  # Å between the copies of a slab or a wire, which spglib has to see as a crystal


@dataclass(frozen=True)
class Symmetry:
    """G operations on N atoms. With some translation t, operation g takes atom i to another:

    rotations[g] @ positions[i] + t = positions[permutations[g, i]] + images[g, i] @ cell
    """

    rotations: np.ndarray  # (G, 3, 3) Cartesian, proper or improper
    lattice_rotations: np.ndarray  # (G, 3, 3) the same on fractional coordinates; the identity for a molecule
    permutations: np.ndarray  # (G, N)
    images: np.ndarray  # (G, N, 3)

    def __len__(self) -> int:
        return len(self.rotations)

    def __getitem__(self, operations: np.ndarray) -> Symmetry:
        """A subgroup, if the chosen operations form one."""
        return Symmetry(**{name: values[operations] for name, values in vars(self).items()})

    @classmethod
    def none(cls, atom_count: int) -> Symmetry:
        return cls._of_molecule(np.eye(3)[None], np.arange(atom_count)[None])

    @classmethod
    def _of_molecule(cls, rotations: np.ndarray, permutations: np.ndarray) -> Symmetry:
        unturned = np.broadcast_to(np.eye(3, dtype=int), rotations.shape)
        return cls(rotations, unturned, permutations, np.zeros((*permutations.shape, 3), int))

    def atom_orbits(self) -> np.ndarray:
        """(N,) for each atom, the first atom that is equal to it."""
        return np.asarray(self.permutations.min(axis=0))

    def pair_orbits(self, links: Links) -> np.ndarray:
        """(P,) for each link, the row of the first link that is equal to it. A link's direction does not count."""
        keys = self._keys(links)
        order = np.argsort(keys)
        orbits = np.full(len(links), -1)
        for row in range(len(links)):
            if orbits[row] < 0:
                copies = np.unique(self._keys(self.copies_of(links, row)))
                starts = np.searchsorted(keys, copies, "left", order)
                ends = np.searchsorted(keys, copies, "right", order)
                for start, end in zip(starts, ends, strict=True):
                    orbits[order[start:end]] = row
        return orbits

    def copies_of(self, links: Links, row: int) -> Links:
        """The G links that the operations make of one."""
        first, second = links.first[row], links.second[row]
        images = self.lattice_rotations @ links.images[row] + self.images[:, second] - self.images[:, first]
        return Links(self.permutations[:, first], self.permutations[:, second], images)

    def _keys(self, links: Links) -> np.ndarray:
        """(P,) a whole number that tells each link from all others but its reverse."""
        atom_count = self.permutations.shape[1]
        image = np.rint(links.images).astype(np.int64) @ [1 << 16, 1 << 8, 1]
        there = ((links.first * atom_count + links.second) << 24) + image
        back = ((links.second * atom_count + links.first) << 24) - image
        return np.asarray(np.minimum(there, back))

    def symmetric_displacements(self, displacements: np.ndarray) -> np.ndarray:
        """The part of displacements (..., N, 3) that keeps the symmetry: their mean over the operations."""
        atom_count = self.permutations.shape[1]
        projector = np.zeros((atom_count, atom_count, 3, 3))
        np.add.at(projector, (self.permutations, np.arange(atom_count)), self.rotations[:, None] / len(self))
        return np.asarray(np.einsum("ijxy,...jy->...ix", projector, displacements, optimize=True))

    def symmetric_strains(self, strains: np.ndarray) -> np.ndarray:
        """The part of strain tensors (..., 3, 3) that keeps the symmetry."""
        projector = np.einsum("gxa,gyb->xyab", self.rotations, self.rotations) / len(self)
        return np.asarray(np.einsum("xyab,...ab->...xy", projector, strains))


def symmetry_of(atoms: Atoms) -> Symmetry:
    """A linear molecule's infinite group is stood in for by C4v or D4h, which hold it to its axis just as well."""
    if is_periodic(atoms):
        return _space_group(atoms)
    rotations, permutations = point_group(atoms.numbers, atoms.positions, MOLECULE_TOLERANCE)
    coarsely_rounded = np.allclose(atoms.positions, atoms.positions.round(2), rtol=0, atol=1e-6)
    if len(atoms) <= _FEW_ATOMS and len(rotations) <= _FEW_OPERATIONS and not coarsely_rounded:
        rotations, permutations = point_group(atoms.numbers, atoms.positions, STRICT_TOLERANCE)
    return Symmetry._of_molecule(rotations, permutations)


def symmetrised(atoms: Atoms, symmetry: Symmetry | None = None) -> Atoms:
    """A copy that has its symmetry exactly. The atoms keep their order, and move by less than the tolerance."""
    symmetry = symmetry_of(atoms) if symmetry is None else symmetry
    exact: Atoms = atoms.copy()
    if is_periodic(atoms):
        cell = _full_cell(atoms)
        strain = np.linalg.solve(cell, _symmetric_cell(cell, symmetry.lattice_rotations))
        exact.positions = atoms.positions @ strain
        exact.cell = atoms.cell.array @ strain
    # Each operation, undone, says where each atom should be.
    partners = exact.positions[symmetry.permutations] + symmetry.images @ exact.cell.array
    estimates = (partners @ symmetry.rotations).mean(axis=0)
    exact.positions = estimates - estimates.mean(axis=0) + exact.positions.mean(axis=0)
    return exact


def space_group_dataset(atoms: Atoms) -> Any:
    """spglib's account of a periodic structure, or None where it has none."""
    import spglib

    cell = _full_cell(atoms)
    fractions = atoms.positions @ np.linalg.inv(cell)
    crystal: Any = cell, fractions, atoms.numbers
    with warnings.catch_warnings(action="ignore"):  # of a coming change in how it reports failure
        try:
            return spglib.get_symmetry_dataset(crystal, symprec=CRYSTAL_TOLERANCE)
        except getattr(spglib, "SpglibError", ()):
            return None


def _space_group(atoms: Atoms) -> Symmetry:
    if (dataset := space_group_dataset(atoms)) is None:
        return Symmetry.none(len(atoms))
    mixes_in_vacuum = dataset.rotations[:, atoms.pbc[:, None] != atoms.pbc].any(axis=1)
    lattice_rotations = dataset.rotations[~mixes_in_vacuum]
    cell = _full_cell(atoms)
    fractions = atoms.positions @ np.linalg.inv(cell)
    moved = fractions @ lattice_rotations.mT + dataset.translations[~mixes_in_vacuum, None]
    wrapped = fractions % 1 % 1  # the first takes a tiny negative number to 1
    permutations = KDTree(wrapped, boxsize=1).query(moved)[1]
    images = np.rint(moved - fractions[permutations]).astype(int) * atoms.pbc
    axes = _symmetric_cell(cell, lattice_rotations).T
    return Symmetry(axes @ lattice_rotations @ np.linalg.inv(axes), lattice_rotations, permutations, images)


def _full_cell(atoms: Atoms) -> np.ndarray:
    """(3, 3) the periodic lattice vectors; in place of the others, long ones at right angles."""
    periodic = atoms.cell.copy()
    periodic[~atoms.pbc] = 0
    extent = np.linalg.norm(np.ptp(atoms.positions, axis=0))
    return np.asarray(periodic.complete().array * np.where(atoms.pbc, 1, 2 * extent + _VACUUM)[:, None])


def _symmetric_cell(cell: np.ndarray, lattice_rotations: np.ndarray) -> np.ndarray:
    """(3, 3) the cell strained, but not turned, so that its metric is the mean over the rotations."""
    metric = (lattice_rotations.mT @ cell @ cell.T @ lattice_rotations).mean(axis=0)
    inverse = np.linalg.inv(cell)
    values, vectors = np.linalg.eigh(inverse @ metric @ inverse.T)
    return np.asarray(cell @ (vectors * np.sqrt(values)) @ vectors.T)
