"""What every experiment works with: the run's folder, its oracle, and the model that it starts from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from alxas.campaign.schema import Campaign
from alxas.dataset.exchange import stream_labels
from alxas.dataset.labels import Label
from alxas.dataset.shipped import shipped_labels, training_labels_by
from alxas.errors import AlxasError
from alxas.files import SHIPPED, digest
from alxas.loop.engine import Loop
from alxas.loop.proposers import Proposer
from alxas.loop.run_folder import RunFolder
from alxas.models.model import Model
from alxas.models.pretrained.model import Pretrained, reproduces
from alxas.models.registry import recipe_named
from alxas.models.scattering.model import Scattering
from alxas.models.scattering.scope import obstacle
from alxas.models.storage import SHIPPED_ABSORBERS, SHIPPED_RECIPES, load_model, save_model
from alxas.oracle.feff import Feff
from alxas.oracle.labeller import Labeller
from alxas.oracle.replay import Replay
from alxas.progress import Progress
from alxas.refine.laboratory import Laboratory
from alxas.report.content import Report
from alxas.structures.sites import Site

_STREAMS = {"training": 100, "parity": 101, "molecules": 102, "split": 103, "proportion": 104, "paths": 107}
"""Each purpose has random numbers of its own, so that none depends on what ran before it."""


@dataclass
class Outcome:
    report: Report
    tables: dict[str, pd.DataFrame]
    summary: dict[str, Any] = field(default_factory=dict)


def digests_of(labels: Sequence[Label], what: str) -> dict[str, str]:
    """Of the labels' sites, which is all that a run of release 0.1 recorded, and of everything that they teach."""
    return {
        f"{what} digest": digest(label.site.key.encode() for label in labels),
        f"{what} names and spectra, by their digest": digest(part for label in labels for part in _content(label)),
    }


def _content(label: Label) -> tuple[bytes, ...]:
    about = f"{label.site.name} {label.site.delta} {label.theory.id}"
    return about.encode(), label.energy.tobytes(), label.mu.tobytes(), label.packed_curves or b""


class Context:
    folder: RunFolder

    def __init__(self, campaign: Campaign, feff: Feff, progress: Progress) -> None:
        self.campaign = campaign
        self.feff = feff
        self.workers = feff.workers
        self.progress = progress
        # Whether another FEFF leaves its phase shifts is not known before it has run.
        solvable = obstacle(feff.theory) is None and not campaign.feff.command
        self.recipe = campaign.recipe or ("scattering" if solvable else "ridge")

    def fixed(self, has_typical_site: bool) -> dict[str, str]:
        """Without a typical site, each structure fixes its own FEFF recipe later; ours only shows the settings."""
        cards = "FEFF recipe" if has_typical_site else "default FEFF recipe"
        fixed = {"recipe": self.recipe, cards: self.feff.theory.recipe, "FEFF engine": self.feff.theory.engine}
        own_labels = self.campaign.start not in ("shipped", "nothing")
        return fixed | (digests_of(self.known, "the starting labels'") if own_labels else {})

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.campaign.seed, _STREAMS[purpose]])

    @cached_property
    def known(self) -> list[Label]:
        """The starting labels."""
        if (start := self.campaign.start) == "nothing":
            return []
        if start == "shipped":
            return list(training_labels_by(self.feff.theory))
        labels = [label for label in stream_labels(Path(start)) if label.theory == self.feff.theory]
        if not labels:
            raise AlxasError(
                f"start: {start} has no labels by this run's FEFF recipe and engine. See `alxas data info`."
            )
        return labels

    @cached_property
    def oracle(self) -> Replay:
        """FEFF, but for what the package or the starting labels already hold."""
        return Replay([*self.known, *shipped_labels("test"), *shipped_labels("distortion")], self.feff)

    def label(self, sites: Iterable[Site]) -> list[Label]:
        """The labels of those sites on which FEFF does not fail."""
        with Labeller(self.oracle, self.folder.store) as labeller:
            return [result for result in labeller.label(sites, self.progress) if isinstance(result, Label)]

    def new_model(self, absorber: str | None = None, **changes: Any) -> Model[Any]:
        settings = getattr(self.campaign.model, self.recipe).model_copy(update=changes)
        model = recipe_named(self.recipe)(absorber or self.campaign.absorber, settings, self.campaign.device)
        model.dispatch = self.workers.train if self.workers.can_train else None
        return model

    def trained(self, name: str, labels: Sequence[Label], absorber: str | None = None, **changes: Any) -> Model[Any]:
        """A model fitted to the labels, and kept under `name` so that a resumed run need not fit it again."""
        model = self.new_model(absorber, **changes)
        path = self.folder.path / "models" / name
        if (path / "model.json").exists():
            model, dispatch = load_model(path, absorber, self.campaign.device), model.dispatch
            model.dispatch = dispatch
        else:
            self.progress.note(f"Training the {self.recipe} model ({name}).")
            model.fit(labels, self.rng("training"), self.progress)
            save_model(model, path)
        return model

    def starting_model(self) -> Model[Any]:
        """For a loop: the one that the starting labels give, or else the pretrained one where that applies."""
        model = self._model_of_known_labels(self.campaign.absorber)
        is_wanted = self.campaign.start == "shipped" and not self.campaign.feff.command
        if isinstance(model, Scattering) and not model.is_trained and is_wanted and reproduces(self.feff.template):
            return Pretrained(model.absorber, model.settings, self.campaign.device, theory=self.feff.theory)
        return model

    def _model_of_known_labels(self, absorber: str) -> Model[Any]:
        """The shipped model where it applies; else one trained on the starting labels; else an untrained one."""
        model = self.new_model(absorber)
        from_shipped = self.campaign.start == "shipped"
        if (from_shipped and model.absorber not in SHIPPED_ABSORBERS) or not model.can_fit(self.known):
            return model
        if not from_shipped or self.recipe not in SHIPPED_RECIPES or model.settings.model_fields_set:
            return self.trained(f"start-{model.absorber}", self.known, absorber)
        model, dispatch = load_model(SHIPPED / self.recipe, model.absorber, self.campaign.device), model.dispatch
        model.dispatch = dispatch
        return model

    def laboratory(self) -> Laboratory:
        """For fits, with this campaign's settings for FEFF, the loop and the models."""

        def starter(oracle: Feff, folder: RunFolder, absorbers: Sequence[str]) -> tuple[list[Model[Any]], list[Label]]:
            own = self if oracle.theory == self.feff.theory else Context(self.campaign, oracle, self.progress)
            if own is not self:
                own.folder = folder
            models = [own._model_of_known_labels(absorber) for absorber in absorbers]
            return models, own.known if any(model.is_trained for model in models) else []

        campaign = self.campaign
        return Laboratory(
            self.folder, self.workers, campaign.feff, campaign.loop, campaign.seed, self.progress, starter
        )

    def loop(self, model: Model[Any], proposer: Proposer) -> Loop:
        """Runs the loop to its end."""
        campaign = self.campaign
        loop = Loop(
            model,
            self.oracle,
            proposer,
            self.folder,
            campaign.loop,
            known=self.known,
            seed=campaign.seed,
            progress=self.progress,
        )
        loop.run()
        return loop
