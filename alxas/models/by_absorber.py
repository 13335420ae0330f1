"""One model for each absorbing element, together as one model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.models.model import Model
from alxas.models.protocol import KnowsCovariance, Prediction
from alxas.progress import SILENT, Progress
from alxas.structures.sites import Site


class ByAbsorber[Part: Model[Any]]:
    """The edges lie on different energies, so each call to `predict` is for the sites of one absorber."""

    def __init__(self, models: Sequence[Part]) -> None:
        self.models = {model.absorber: model for model in models}
        if not models or len(self.models) < len(models):
            raise AlxasError("Give exactly one model for each absorber.")
        if all(isinstance(model, KnowsCovariance) for model in models):
            self.covariance = self._covariance

    def refusal(self, site: Site) -> str | None:
        if site.absorber not in self.models:
            return f"atom {site.index} is {site.absorber}, and the model is for {', '.join(self.models)}."
        return self.models[site.absorber].refusal(site)

    def predict(self, sites: Sequence[Site]) -> Prediction:
        absorber = sites[0].absorber if sites else ""
        first = next(iter(self.models.values()))  # which refuses, in the usual words, what no model here is for
        return self.models.get(absorber, first).predict(sites)

    def can_fit(self, labels: Sequence[Label]) -> bool:
        return any(model.can_fit(labels) for model in self.models.values())

    def fit(self, labels: Sequence[Label], rng: np.random.Generator, progress: Progress = SILENT) -> None:
        """Fits each model that has enough labels. Where none has, the first says what it needs."""
        models = list(self.models.values())
        ready = [model for model in models if model.can_fit(labels)]
        for model in ready or models:
            model.fit(labels, rng, progress)

    @property
    def is_trained(self) -> bool:
        return all(model.is_trained for model in self.models.values())

    @property
    def can_be_saved(self) -> bool:
        return all(model.can_be_saved for model in self.models.values())

    def save(self, folder: Path) -> None:
        """Saves the trained models, each where `load_model(folder, absorber)` finds it."""
        models = list(self.models.values())
        trained = [model for model in models if model.is_trained]
        for model in trained or models:
            model.save(self._home(model, folder))

    def resume(self, folder: Path) -> bool:
        resumed = [model.resume(self._home(model, folder)) for model in self.models.values()]
        return any(resumed)

    def _home(self, model: Part, folder: Path) -> Path:
        return folder / model.absorber if len(self.models) > 1 else folder

    def _covariance(self, sites: Sequence[Site]) -> np.ndarray:
        """(sites, sites). Different absorbers' models err independently."""
        covariance = np.zeros((len(sites), len(sites)))
        for absorber, model in self.models.items():
            if rows := [row for row, site in enumerate(sites) if site.absorber == absorber]:
                own = [sites[row] for row in rows]
                covariance[np.ix_(rows, rows)] = cast(KnowsCovariance, model).covariance(own)
        return covariance
