"""Splits that keep every site and distortion of one molecule on one side."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from alxas.dataset.labels import Label
from alxas.structures.sites import geometry_key

FEWEST_MOLECULES = 10


def molecule_ids(labels: Sequence[Label]) -> np.ndarray:
    """One integer per molecule. Labels of just a few molecules, such as a trajectory's, are told apart by geometry."""
    names = [label.site.name for label in labels]
    if len(set(names)) < FEWEST_MOLECULES:
        names = [geometry_key(label.site.atoms) for label in labels]
    return np.unique(names, return_inverse=True)[1]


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
