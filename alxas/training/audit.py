"""The paper's appendix E: labels that a confident model, not trained on them, disagrees with."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from alxas.dataset.labels import Label
from alxas.dataset.splits import molecule_ids
from alxas.errors import AlxasError
from alxas.models.registry import new_model
from alxas.progress import SILENT, Progress
from alxas.training.metrics import Comparison

_FOLDS = 4


@dataclass(frozen=True)
class Suspect:
    label: Label
    error: float
    sigma: float


def suspects(
    labels: Sequence[Label],
    recipe: str,
    rng: np.random.Generator,
    factor: float = 4.0,
    device: str | None = None,
    progress: Progress = SILENT,
) -> list[Suspect]:
    """Of one absorber's labels, those off by `factor` times both their σ and the typical error, the worst first."""
    molecules = molecule_ids(labels)
    fold_of = rng.permutation(molecules.max() + 1)[molecules] % _FOLDS
    judged: list[Suspect] = []
    with progress.bar("folds", _FOLDS) as advance:
        for fold in range(_FOLDS):
            model = new_model(recipe, labels[0].site.absorber, device=device)
            model.fit(list(compress(labels, fold_of != fold)), rng, progress)
            if left_out := [label for label in compress(labels, fold_of == fold) if not model.refusal(label.site)]:
                comparison = Comparison.of(model, left_out)
                errors, sigmas = comparison.errors.tolist(), comparison.prediction.uncertainty.tolist()
                judged += map(Suspect, left_out, errors, sigmas, strict=True)
            advance(1)
    if not judged:
        raise AlxasError("No label could be judged: a model of the others refused each. Audit more labels at once.")
    typical = np.median([one.error for one in judged])
    flagged = [one for one in judged if one.error > factor * max(one.sigma, typical)]
    return sorted(flagged, key=lambda one: -one.error / one.sigma)
