"""From a crystal's asymmetric unit to its whole cell."""

from collections.abc import Sequence

import gemmi
import numpy as np
from ase import Atoms

from alxas.structures.checks import MOST_ATOMS
from alxas.structures.neighbours import connected_pieces, pairs_within

_SPECIAL_POSITION = 0.4  # Å. A site this close to its own image lies on a symmetry element, as gemmi also takes it.
_SAME_SITE = 0.05  # Å between two listed sites of one element that are the same atom
_CELL_TOLERANCE = 0.02  # of the squared lengths that the group makes equal


def filled_cell(unit: Atoms, operations: Sequence[gemmi.Op], shared_occupancy: bool = False) -> Atoms:
    """All images of the sites of `unit`, site by site. Both have an array `occupancy`.

    Images that coincide become one atom at their mean, so rounded special positions come out exact. With
    `shared_occupancy`, as in the PDB, such images each carry a share of the atom.
    """
    if len(unit) * len(operations) > 10 * MOST_ATOMS:
        raise ValueError(f"its space group makes more than {MOST_ATOMS:,} atoms of it. Cut out a cluster.")
    rotations = np.array([operation.rot for operation in operations]) / gemmi.Op.DEN
    translations = np.array([operation.tran for operation in operations]) / gemmi.Op.DEN
    metric = unit.cell.array @ unit.cell.array.T
    misfit = (rotations.mT @ metric @ rotations - metric) / np.outer(*[unit.cell.lengths()] * 2)
    if np.abs(misfit).max() > _CELL_TOLERANCE:
        raise ValueError("its cell does not have the symmetry of its space group. Check both, and the setting.")

    fractions = np.einsum("gxy,sy->sgx", rotations, unit.get_scaled_positions(wrap=False)) + translations
    sites = np.arange(len(unit)).repeat(len(operations))
    images = Atoms(unit.numbers[sites], scaled_positions=fractions.reshape(-1, 3), cell=unit.cell, pbc=True)
    atom_of, firsts = _coinciding(images, sites)

    offsets = images.get_scaled_positions(wrap=False)
    offsets -= offsets[firsts][atom_of]
    totals = np.zeros((len(firsts), 3))
    np.add.at(totals, atom_of, offsets - offsets.round())
    means = fractions.reshape(-1, 3)[firsts] + totals / np.bincount(atom_of)[:, None]
    cell = Atoms(images.numbers[firsts], scaled_positions=means.round(12) % 1, cell=unit.cell, pbc=True)

    counted = slice(None) if shared_occupancy else np.unique(atom_of * len(unit) + sites, return_index=True)[1]
    cell.new_array("occupancy", np.bincount(atom_of[counted], unit.arrays["occupancy"][sites[counted]]))
    return cell


def _coinciding(images: Atoms, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which atom each image is (images,), and the first image of each atom (atoms,)."""
    pairs = pairs_within(images, _SPECIAL_POSITION)
    same_element = images.numbers[pairs.first] == images.numbers[pairs.second]
    listed_twice = same_element & (np.linalg.norm(pairs.vectors, axis=1) < _SAME_SITE)
    pairs = pairs[listed_twice | (sites[pairs.first] == sites[pairs.second])]
    atom_of = connected_pieces(len(images), pairs.first, pairs.second)
    return atom_of, np.unique(atom_of, return_index=True)[1]
