"""Which atoms hang together: as molecules, by their bonds, and as solids or liquids, by their contacts."""

from functools import lru_cache

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.spatial.distance import cdist

from alxas.structures.clusters import Cluster
from alxas.structures.neighbours import Pairs, connected_pieces, pairs_within
from alxas.structures.sites import Site, is_periodic

BOND_GAP = 0.7
"""Å beyond the sum of two covalent radii: a bond, however distorted, is within it, and a usual hydrogen bond is not."""
CONTACT_GAP = 2.5
"""Å beyond the sum of two covalent radii: the van der Waals contacts of solids and liquids are within it."""
_MOST_COMPARED = 64  # atoms; up to here, a table of all pairs is ten times as quick as a search


def is_condensed(site: Site) -> bool:
    """Whether the absorber is part of a solid or a liquid: whether contacts lead from it to its own periodic image."""
    if not is_periodic(site.atoms):
        return False
    _, is_endless = bodies_in(site.atoms)
    return bool(is_endless[site.index])


def molecules_in(cluster: Cluster) -> np.ndarray:
    """(N,) a number for each atom that the atoms bonded to it share."""
    radii = covalent_radii[cluster.numbers]
    if len(radii) > _MOST_COMPARED:
        bonds = _pairs_within_gap(Atoms(cluster.numbers, cluster.vectors), BOND_GAP)
        return connected_pieces(len(cluster.numbers), bonds.first, bonds.second)
    joined = (cdist(cluster.vectors, cluster.vectors) <= radii[:, None] + radii + BOND_GAP).astype(np.float32)
    for _ in range(len(radii).bit_length()):  # each product joins the atoms that are twice as many bonds apart
        joined = np.sign(joined @ joined)
    return np.asarray(joined.argmax(axis=1))


def bodies_in(atoms: Atoms) -> tuple[np.ndarray, np.ndarray]:
    """For each atom of a cell, a number that the atoms in contact with it share, and whether that body is endless."""
    geometry = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    return _bodies_of(*(part.tobytes() for part in geometry))


@lru_cache(maxsize=8)
def _bodies_of(numbers: bytes, positions: bytes, cell: bytes, pbc: bytes) -> tuple[np.ndarray, np.ndarray]:
    atoms = Atoms(
        np.frombuffer(numbers, int),
        np.frombuffer(positions).reshape(-1, 3),
        cell=np.frombuffer(cell).reshape(3, 3),
        pbc=np.frombuffer(pbc, bool),
    )
    count = len(atoms)
    contacts = _pairs_within_gap(atoms, CONTACT_GAP)
    first, second = contacts.first, contacts.second
    # In a cell doubled along an axis, an atom is joined to its copy only if its body runs on along that axis.
    is_endless = np.zeros(count, bool)
    for crosses in contacts.images.T % 2:
        starts = np.concatenate([first, first + count])
        ends = np.concatenate([second + count * crosses, second + count * (1 - crosses)])
        doubled = connected_pieces(2 * count, starts, ends)
        is_endless |= doubled[:count] == doubled[count:]
    return connected_pieces(count, first, second), is_endless


def _pairs_within_gap(atoms: Atoms, gap: float) -> Pairs:
    """The pairs that are at most `gap` Å further apart than the sum of their covalent radii."""
    radii = covalent_radii[atoms.numbers]
    pairs = pairs_within(atoms, 2 * radii.max() + gap)
    return pairs[np.linalg.norm(pairs.vectors, axis=1) <= radii[pairs.first] + radii[pairs.second] + gap]
