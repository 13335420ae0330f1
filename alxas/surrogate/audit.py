"""The paper's appendix E: labels that a confident model, not trained on them, disagrees with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from alxas.dataset.labels import Label
from alxas.dataset.splits import molecule_ids
from alxas.progress import SILENT, Progress
from alxas.surrogate.metrics import Comparison
from alxas.surrogate.model import Model


@dataclass(frozen=True)
class Suspect:
    label: Label
    error: float
    sigma: float


def suspects(
    labels: Sequence[Label],
    untrained: Callable[[], Model[Any]],
    rng: np.random.Generator,
    folds: int = 4,
    factor: float = 4.0,
    progress: Progress = SILENT,
) -> list[Suspect]:
    """Labels whose error is `factor` times both their σ and the typical error, the worst first."""
    molecules = molecule_ids(labels)
    fold_of = rng.permutation(molecules.max() + 1)[molecules] % folds
    judged: list[Suspect] = []
    with progress.bar("folds", folds) as advance:
        for fold in range(folds):
            model = untrained()
            model.fit(list(compress(labels, fold_of != fold)), rng, progress)
            if left_out := [label for label in compress(labels, fold_of == fold) if not model.refusal(label.site)]:
                comparison = Comparison.of(model, left_out)
                judged += map(Suspect, left_out, comparison.errors.tolist(), comparison.prediction.uncertainty.tolist())
            advance(1)
    typical = np.median([one.error for one in judged])
    flagged = [one for one in judged if one.error > factor * max(one.sigma, typical)]
    return sorted(flagged, key=lambda one: -one.error / one.sigma)
