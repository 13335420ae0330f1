"""Scoring trained models on a dataset."""

from collections.abc import Sequence
from typing import Any

from alxas.dataset.labels import UNSTATED, Label, spectra_on
from alxas.errors import AlxasError
from alxas.models.model import Model
from alxas.models.protocol import Prediction
from alxas.progress import SILENT, Progress
from alxas.training.metrics import Comparison, scores, scores_by_species


def evaluate(models: Sequence[Model[Any]], labels: Sequence[Label], progress: Progress = SILENT) -> dict[str, float]:
    """Every metric on the sites that the models accept, and the main ones on molecular spectra too."""
    comparisons, molecular, refused = {}, list[Comparison](), 0
    for model in models:
        own = [label for label in labels if label.site.absorber == model.absorber]
        theories = {model.domain.theory, *(label.theory for label in own[:1])} - {UNSTATED}
        if len(theories) > 1:
            progress.note(
                "These labels are by another recipe or engine than the model's, so the errors include that difference."
            )
        reasons = [model.refusal(label.site) for label in own]
        if not (usable := [label for label, reason in zip(own, reasons, strict=True) if reason is None]):
            raise AlxasError(f"{own[0].site.name}: {reasons[0]}" if own else f"There are no {model.absorber} labels.")
        refused += len(own) - len(usable)
        parts = []
        with progress.bar("sites", len(usable)) as advance:
            for start in range(0, len(usable), 4 * model.sites_at_once):
                parts.append(
                    model.predict(
                        [label.site for label in usable[start : start + 4 * model.sites_at_once]], checked=True
                    )
                )
                advance(len(parts[-1].mu))
        comparisons[model.absorber] = Comparison(Prediction.joined(parts), spectra_on(usable, model.energy))
        molecular += filter(None, [comparisons[model.absorber].molecular(usable)])
    table: dict[str, float] = {
        "sites": sum(len(one.truth) for one in comparisons.values()),
        "refused": refused,
    } | scores_by_species(comparisons)
    if molecules := sum(len(one.truth) for one in molecular):
        table["molecules"] = molecules
        for name in ("mae", "log_error", "coverage"):
            table[f"molecular_{name}"] = (
                sum(scores(one, [name])[name] * len(one.truth) for one in molecular) / molecules
            )
    return table
