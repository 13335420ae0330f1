"""The rotations and reflections that take a molecule to itself.

Where two atoms go fixes an operation, but for its handedness. So each possible destination of two well-separated atoms
is tried, and the rotation is then fitted to all atoms.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

_ELEMENTS_APART = 100.0  # Å in a fourth coordinate, so that the nearest atom to a point is of the same element


def point_group(numbers: np.ndarray, positions: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Rotations (G, 3, 3) and permutations (G, N) that take every atom to within `tolerance` Å of another.

    The rotations form a group exactly, even where the positions are a little off.
    """
    centred = positions - positions.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
    off_axis = np.linalg.norm(centred @ axes[1:].T, axis=1)
    if 2 * off_axis.max() < tolerance:
        return _linear_group(numbers, centred, axes, tolerance)

    tree = KDTree(np.c_[centred, _ELEMENTS_APART * numbers])
    found = {(tuple(range(len(numbers))), 1): -1.0}
    for guess in _guesses(numbers, centred, tolerance):
        permutation = _nearest(tree, centred @ guess.T)
        handedness = round(np.linalg.det(guess))
        rotation = _best_rotations(centred, permutation[None], np.array([handedness]))[0]
        miss = np.linalg.norm(centred @ rotation.T - centred[permutation], axis=1).max()
        if miss < tolerance and len(set(permutation)) == len(numbers):
            found.setdefault((tuple(permutation.tolist()), handedness), miss)

    # Near the tolerance, an operation may pass while its square does not. The worst go until the rest are a group.
    operations = sorted(found, key=found.__getitem__)
    while not _is_group(operations):
        operations.pop()
    permutations = np.array([permutation for permutation, _ in operations])
    signs = np.array([handedness for _, handedness in operations])
    for _ in range(6):
        rotations = _best_rotations(centred, permutations, signs)
        centred = (centred[permutations] @ rotations).mean(axis=0)
    return rotations, permutations


def _linear_group(
    numbers: np.ndarray, centred: np.ndarray, axes: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """C4v about `axes[0]`, and D4h if there is a centre of inversion."""
    turns = Rotation.from_rotvec(np.outer(np.arange(4) * np.pi / 2, axes[0])).as_matrix()
    mirror = np.eye(3) - 2 * np.outer(axes[1], axes[1])
    rotations = np.concatenate([turns, turns @ mirror])
    permutations = np.tile(np.arange(len(numbers)), (8, 1))
    inverted = _nearest(KDTree(np.c_[centred, _ELEMENTS_APART * numbers]), -centred)
    if np.linalg.norm(centred + centred[inverted], axis=1).max() < tolerance:
        return np.concatenate([rotations, -rotations]), np.concatenate([permutations, inverted[permutations]])
    return rotations, permutations


def _nearest(tree: KDTree, moved: np.ndarray) -> np.ndarray:
    """(N,) for each moved atom, the nearest atom of its element."""
    return np.asarray(tree.query(np.c_[moved, tree.data[:, 3]])[1])


def _guesses(numbers: np.ndarray, centred: np.ndarray, tolerance: float) -> Iterator[np.ndarray]:
    """Rough rotations (3, 3), among which are all of the molecule's."""
    radii = np.linalg.norm(centred, axis=1)
    outermost = radii.argmax()
    sideways = np.linalg.norm(np.cross(centred, centred[outermost]), axis=1).argmax()
    span = np.linalg.norm(centred[outermost] - centred[sideways])
    source = _triad(centred[outermost], centred[sideways])

    def like(atom: np.intp) -> np.ndarray:
        return np.flatnonzero((numbers == numbers[atom]) & (np.abs(radii - radii[atom]) < tolerance))

    for one in like(outermost):
        others = like(sideways)
        spans = np.linalg.norm(centred[others] - centred[one], axis=1)
        for other in others[np.abs(spans - span) < 2 * tolerance]:
            if np.cross(centred[one], centred[other]).any():
                target = _triad(centred[one], centred[other])
                yield target.T @ source
                yield target.T @ np.diag([1, 1, -1]) @ source


def _triad(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(3, 3) orthonormal rows: along `one`, in the plane of both, and normal to it."""
    normal = np.cross(one, other)
    rows = np.array([one, np.cross(normal, one), normal])
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _best_rotations(centred: np.ndarray, permutations: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """(G, 3, 3) least-squares rotations with determinants `signs` (Kabsch, Acta Cryst. A32, 922, 1976)."""
    left, _, right = np.linalg.svd(centred[permutations].mT @ centred)
    left[:, :, 2] *= (signs * np.sign(np.linalg.det(left @ right)))[:, None]
    return np.asarray(left @ right)


def _is_group(operations: list[tuple[tuple[int, ...], int]]) -> bool:
    known = set(operations)
    permutations = np.array([permutation for permutation, _ in operations])
    signs = np.array([sign for _, sign in operations])
    return all(
        known.issuperset(zip(map(tuple, permutation[permutations].tolist()), (sign * signs).tolist(), strict=True))
        for permutation, sign in zip(permutations, signs, strict=True)
    )
