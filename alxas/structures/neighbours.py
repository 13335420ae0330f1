"""Which atoms are close, measured in sums of covalent radii."""

from dataclasses import dataclass

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.spatial import KDTree

from alxas.structures.clusters import translations
from alxas.structures.sites import is_periodic

BONDED = 1.25
"""Atoms closer than this many times the sum of their covalent radii count as bonded."""


@dataclass(frozen=True)
class Pairs:
    """P ordered pairs of atoms; each appears in both directions."""

    first: np.ndarray  # (P,)
    second: np.ndarray  # (P,)
    vectors: np.ndarray  # (P, 3) from first to second, Å
    ratios: np.ndarray  # (P,) distance over the sum of covalent radii


def close_pairs(atoms: Atoms, ratio: float = BONDED) -> Pairs:
    """All pairs within `ratio` times the sum of their covalent radii, across cell boundaries too."""
    radii = covalent_radii[atoms.numbers]
    reach = 2 * ratio * radii.max()
    positions = images = atoms.positions
    if is_periodic(atoms):
        positions = atoms.get_positions(wrap=True)
        shifts = translations(atoms, reach, apart=1.0)
        images = ((shifts @ atoms.cell.array)[:, None] + positions).reshape(-1, 3)
    found = KDTree(positions).sparse_distance_matrix(KDTree(images), reach, output_type="ndarray")
    first = found["i"]
    image = found["j"]
    second = found["j"] % len(atoms)
    ratios = found["v"] / (radii[first] + radii[second])
    keep = (ratios < ratio) & ((first != second) | (found["v"] > 1e-6))
    return Pairs(first[keep], second[keep], images[image[keep]] - positions[first[keep]], ratios[keep])
