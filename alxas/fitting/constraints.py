"""What the user holds: whether it makes sense, and how much of the start's symmetry it leaves."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from alxas.errors import AlxasError
from alxas.fitting.geometry import Geometry
from alxas.fitting.settings import Coordinates, Freedom
from alxas.structures.symmetry import Symmetry

MOST_ATOMS = 200


def check_constraints(geometry: Geometry, freedom: Freedom) -> None:
    count = len(geometry.atoms)
    if count > MOST_ATOMS:
        raise AlxasError(
            f"The structure has {count} atoms, and refinement takes at most {MOST_ATOMS}. Cut out a cluster."
        )
    only = freedom.only or Coordinates()
    windows = [window.atoms for window in freedom.distances]
    for atoms in (freedom.fixed, *freedom.rigid, *only.bonds, *only.angles, *only.torsions, *windows):
        if max(atoms, default=0) >= count or len(set(atoms)) < len(atoms):
            raise AlxasError(f"{list(atoms)} must be different atoms from 0 to {count - 1}.")
    grouped = [atom for group in freedom.rigid for atom in group]
    if len(grouped) > len(set(grouped)):
        raise AlxasError("rigid: an atom is in two groups. Join them into one.")
    if any(geometry.between(list(combinations(group, 2))).images.any() for group in freedom.rigid):
        raise AlxasError("rigid: a group crosses the cell's boundary. Give its atoms side by side.")
    if only.cell and not geometry.periodic:
        raise AlxasError("only.cell: the structure has no periodic cell.")
    if geometry.periodic and (only.bonds or only.angles or only.torsions):
        raise AlxasError("In a crystal, `only` takes just `cell`. Use `fixed` to hold atoms.")
    for angle in only.angles:
        if not 1 < geometry.atoms.get_angle(*angle) < 179:
            raise AlxasError(
                f"The angle {list(angle)} is straight, so it has no plane to bend in. Bend the start a little."
            )


def held_atoms(freedom: Freedom) -> set[int]:
    """Those that cannot move by themselves."""
    return set(freedom.fixed).union(*freedom.rigid)


def kept_symmetry(geometry: Geometry, freedom: Freedom) -> Symmetry:
    """The operations of the start that take the user's constraints to themselves. Every move keeps these."""
    check_constraints(geometry, freedom)
    if not freedom.keep_symmetry:
        return Symmetry.none(len(geometry.atoms))
    symmetry = geometry.symmetry
    only = freedom.only or Coordinates()
    kept = _keeping(symmetry, [freedom.fixed]) & _keeping(symmetry, freedom.rigid) & _keeping(symmetry, only.bonds)
    for limits in {window.between for window in freedom.distances}:
        kept &= _keeping(symmetry, [window.atoms for window in freedom.distances if window.between == limits])

    # These coordinates move one of their ends only, so they cannot be tied to others.
    ring_bonds = [bond for bond in only.bonds if len(set(geometry.fragments(without=bond)[list(bond)])) == 1]
    for atom in set[int]().union(*only.angles, *only.torsions, *ring_bonds):
        kept &= symmetry.permutations[:, atom] == atom
    if only.torsions:  # a twist has a handedness
        kept &= np.linalg.det(symmetry.rotations) > 0
    return symmetry[kept]


def _keeping(symmetry: Symmetry, groups: Iterable[Sequence[int]]) -> np.ndarray:
    """(G,) which operations take each of the groups of atoms to one of the groups."""
    wanted = {frozenset(group) for group in groups}
    kept = np.ones(len(symmetry), bool)
    for group in filter(None, wanted):
        kept &= [frozenset(image) in wanted for image in symmetry.permutations[:, list(group)].tolist()]
    return kept
