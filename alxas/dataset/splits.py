"""Splits that keep every site and distortion of one molecule on one side."""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import compress

import numpy as np

from alxas.dataset.labels import Label
from alxas.structures.sites import geometry_key

FEWEST_MOLECULES = 10


def molecule_ids(labels: Sequence[Label]) -> np.ndarray:
    """One integer per molecule. Labels of just a few molecules, such as a trajectory's, are told apart by geometry."""
    return np.unique(_molecules(labels), return_inverse=True)[1]


def _molecules(labels: Sequence[Label]) -> list[str]:
    names = [label.site.name for label in labels]
    return names if len(set(names)) >= FEWEST_MOLECULES else [geometry_key(label.site.atoms) for label in labels]


def held_out(labels: Sequence[Label], share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask over about `share` of the molecules: at least one, and never all."""
    ids = molecule_ids(labels)
    molecules = ids.max() + 1
    count = min(max(1, round(share * molecules)), molecules - 1)
    return np.isin(ids, rng.permutation(molecules)[:count])


def split(labels: Sequence[Label], share: float, rng: np.random.Generator) -> tuple[list[Label], list[Label]]:
    """The labels to train on, and about `share` of the molecules to test on."""
    mask = held_out(labels, share, rng)
    return list(compress(labels, ~mask)), list(compress(labels, mask))


def lasting_split(labels: Sequence[Label], share: float, retraining: bool = False) -> tuple[list[Label], list[Label]]:
    """A split by a digest of each molecule's name, so that what one fit trained on, the next does not hold out.

    A loop must not spend its labels on a molecule that is never learned. So in `retraining`, each held-out molecule
    keeps only one of its geometries back.
    """
    molecules = _molecules(labels)
    draws = np.array([_draw(name) for name in molecules])
    ranked = np.unique(draws)
    mask = draws <= np.clip(share, ranked[0], ranked[(len(ranked) - 1) // 2])
    first: dict[str, str] = {}
    for row in np.flatnonzero(mask).tolist() if retraining else ():
        geometry = geometry_key(labels[row].site.atoms)
        mask[row] = first.setdefault(molecules[row], geometry) == geometry
    return list(compress(labels, ~mask)), list(compress(labels, mask))


def _draw(name: str) -> float:
    return int.from_bytes(blake2b(name.encode(), digest_size=4).digest()) / 2**32
