"""Faults in a structure that would otherwise give a wrong spectrum without a word."""

import math
from functools import lru_cache

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from scipy.spatial.distance import cdist

from alxas.structures.neighbours import close_pairs
from alxas.structures.sites import is_periodic

MOST_ATOMS = 200_000
HEAVIEST = 96
OVERLAP = 0.45  # of the sum of covalent radii; a triple bond distorted by 0.15 Å at both ends is at 0.58
FULLY_OCCUPIED = 0.99
STRETCHED = 1.4  # a triple bond in bohr, read as Å, is at 1.49
NOBLE_GASES = [2, 10, 18, 36, 54, 86]
NON_METALS = [6, 7, 8, 9, 15, 16, 17, 35, 53]
_MOST_MEASURED = 300  # atoms; up to here, measuring all pairs is quicker than a tree
_SINGLE_BOND_TO_CARBON, _SINGLE_BOND_TO_OTHERS = 0.86, 0.92  # of the sum of covalent radii; multiple bonds are shorter
_AS_IS = "If the structure is meant so, pass --as-is (`as_is: true` in a campaign)."


def fault_in(atoms: Atoms, as_is: bool = False) -> str | None:
    """Why the structure cannot be used, or None. `as_is` waives the guesses at units and missing hydrogens."""
    numbers = atoms.numbers
    if not 0 < len(numbers) <= MOST_ATOMS:
        return f"it has {len(numbers):,} atoms; alxas takes 1 to {MOST_ATOMS:,}."
    if not math.isfinite(atoms.positions.sum()):
        return f"atom {np.isfinite(atoms.positions).all(axis=1).argmin()} has a coordinate that is NaN."
    lightest, heaviest = _lightest_and_heaviest(numbers.tobytes())
    if lightest < 1 or heaviest > HEAVIEST:
        odd = numbers.tolist().index(lightest if lightest < 1 else heaviest)
        return f"atom {odd} ({chemical_symbols[numbers[odd]]}) is a dummy or heavier than curium. Remove it."
    if fault := cell_fault(atoms) or _partial_occupancy(atoms):
        return fault
    closest = _closest_ratio(atoms)
    if closest < OVERLAP:
        return _overlap(atoms)
    if as_is or len(numbers) == 1:
        return None
    if closest > STRETCHED and not np.isin(numbers, NOBLE_GASES).any():
        return f"no two atoms are close enough to bond. Add any that are missing, or convert bohr to Å. {_AS_IS}"
    if lightest == 1 or (is_periodic(atoms) and not np.isin(numbers, NON_METALS).all()):
        return None  # X-ray diffraction seldom locates the hydrogens of a mineral or a salt
    return _missing_hydrogens(atoms)


@lru_cache(maxsize=16)
def _lightest_and_heaviest(numbers: bytes) -> tuple[int, int]:
    """A trajectory's frames share them."""
    listed = np.frombuffer(numbers, int).tolist()
    return min(listed), max(listed)


def cell_fault(atoms: Atoms) -> str | None:
    if not is_periodic(atoms):
        return None
    if not np.isfinite(atoms.cell.array).all() or (atoms.cell.lengths()[atoms.pbc] == 0).any():
        return "it is marked periodic but has no cell. Give its Lattice, or set pbc to F F F."
    if abs(np.linalg.det(atoms.cell.complete().array)) < len(atoms) * atoms.pbc.all() + 1e-6:
        return "its cell holds under 1 Å³ per atom. Is it in nm? Convert it to Å."
    return None


def _partial_occupancy(atoms: Atoms) -> str | None:
    shares = []
    if isinstance(by_site := atoms.info.get("occupancy"), dict):  # as ASE keeps a CIF's
        shares = [item for site in by_site.values() if isinstance(site, dict) for item in site.items()]
    if "occupancy" in atoms.arrays:
        shares += zip(atoms.get_chemical_symbols(), atoms.arrays["occupancy"].tolist(), strict=True)
    for symbol, share in shares:
        if isinstance(share, float | int) and 0 < share < FULLY_OCCUPIED:
            return (
                f"it has partly occupied sites ({symbol} has the occupancy {share:.3g}), and a spectrum needs one "
                "definite arrangement. Where one element nearly fills a site, set its occupancy to 1 in the file and "
                "delete the others there. Else make an ordered model."
            )
    return None


def _closest_ratio(atoms: Atoms) -> float:
    if len(atoms) > _MOST_MEASURED or is_periodic(atoms):
        return float(close_pairs(atoms, STRETCHED).ratios.min(initial=np.inf))
    pairs, radius_sums = _pairs(atoms.numbers.tobytes())
    positions = atoms.positions
    ratios = cdist(positions, positions).take(pairs) / radius_sums
    return float(ratios[ratios.argmin()]) if len(ratios) else np.inf


@lru_cache(maxsize=64)
def _pairs(numbers: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's place in a flat distance matrix, and the sum of its radii. A trajectory's frames share them."""
    radii = covalent_radii[np.frombuffer(numbers, int)]
    pairs = _below_diagonal(len(radii))
    return pairs, (radii[:, None] + radii).take(pairs)


@lru_cache(maxsize=64)
def _below_diagonal(size: int) -> np.ndarray:
    return np.flatnonzero(np.tri(size, k=-1, dtype=bool))


def _overlap(atoms: Atoms) -> str:
    pairs = close_pairs(atoms, OVERLAP)
    worst = pairs.ratios.argmin()
    first, second = sorted((pairs.first[worst], pairs.second[worst]))
    crowded = len(np.unique(pairs.first)) == len(atoms) and 0.05 < pairs.ratios[worst] < 0.15
    cure = "Are the coordinates in nm? Convert them to Å." if crowded else "Move or remove one."
    return f"atoms {first} and {second} overlap, {np.linalg.norm(pairs.vectors[worst]):.3f} Å apart. {cure}"


def _missing_hydrogens(atoms: Atoms) -> str | None:
    """Without any hydrogen: a carbon at the end of a single bond or in a bend, or a lone oxygen, lacks some."""
    pairs = close_pairs(atoms)
    counts = np.bincount(pairs.first, minlength=len(atoms))
    for index in np.flatnonzero(((atoms.numbers == 6) & (counts < 3)) | ((atoms.numbers == 8) & (counts == 0))):
        own = pairs.first == index
        if counts[index] == 0:
            bare = bool(np.isin(atoms.numbers, NON_METALS).all())
        elif not np.isin(atoms.numbers[pairs.second[own]], NON_METALS).all():
            bare = False
        elif counts[index] == 1:
            is_to_carbon = atoms.numbers[pairs.second[own][0]] == 6
            bare = pairs.ratios[own][0] > (_SINGLE_BOND_TO_CARBON if is_to_carbon else _SINGLE_BOND_TO_OTHERS)
        else:
            one, other = pairs.vectors[own]
            bare = one @ other > np.cos(np.radians(140)) * np.linalg.norm(one) * np.linalg.norm(other)
        if bare:
            symbol = chemical_symbols[atoms.numbers[index]]
            return f"its hydrogens seem to be missing: atom {index} ({symbol}) has too few bonds. Add them. {_AS_IS}"
    return None
