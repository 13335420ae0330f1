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


def lasting_split(labels: Sequence[Label], share: float) -> tuple[list[Label], list[Label]]:
    """A split by a digest of each molecule's name, so that what one fit trained on, the next does not hold out."""
    draws = (
        np.array([int.from_bytes(blake2b(name.encode(), digest_size=4).digest()) for name in _molecules(labels)])
        / 2**32
    )
    ranked = np.unique(draws)
    mask = draws <= np.clip(share, ranked[0], ranked[(len(ranked) - 1) // 2])
    return list(compress(labels, ~mask)), list(compress(labels, mask))
