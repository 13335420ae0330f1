"""A user's own structures, as the screening and trajectory experiments read and answer them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from alxas.campaign.context import Context, Outcome
from alxas.campaign.schema import Campaign
from alxas.dataset.labels import Failure, Label, Result
from alxas.errors import AlxasError
from alxas.loop.engine import Loop
from alxas.models.model import Model
from alxas.models.protocol import Prediction
from alxas.progress import Progress
from alxas.report.content import Section, Table
from alxas.spectra.grids import grid_for
from alxas.structures.read import read_sites
from alxas.structures.sites import Site, by_structure, in_batches


class StructurePool:
    """Read anew for each pass, so that memory stays bounded. A bad frame is noted once and skipped."""

    def __init__(self, sources: list[str], campaign: Campaign, progress: Progress) -> None:
        self.sources = sources
        self.campaign = campaign
        self.progress = progress
        self.skipped: dict[str, None] = {}
        self.unanswered = 0
        faults: list[str] = []  # told only once there is a structure to go on with
        first = next(self._sites(faults.append), None)
        if first is None:
            raise AlxasError(faults[0])
        self.like = first

    def __call__(self) -> Iterator[Site]:
        return self._sites(self.skip)

    def _sites(self, on_bad: Callable[[str], None]) -> Iterator[Site]:
        return read_sites(*self.sources, absorber=self.campaign.absorber, as_is=self.campaign.as_is, on_bad=on_bad)

    def skip(self, message: str) -> None:
        if message not in self.skipped and len(self.skipped) < 10:
            self.progress.note(f"Skipped {message}")
        self.skipped[message] = None

    def answers(self, context: Context, loop: Loop) -> Iterator[tuple[list[Site], Prediction, np.ndarray]]:
        """Each structure's spectra, and which of them are FEFF's. Those have σ = 0; the rest are the model's."""
        model, theory = loop.surrogate, context.feff.theory
        assert isinstance(model, Model)
        if not (model.trained_on or loop.labels):
            raise AlxasError("There is neither a model for these structures nor a label of them. Raise loop.budget.")
        energy = model.energy if model.trained_on else grid_for(model.absorber, [label.energy for label in loop.labels])
        known = {label.site.key: label for label in context.known}
        with context.progress.bar("final spectra", self._sites(lambda _: None)) as advance:
            for batch in in_batches(self(), 256, first=8):
                labels = [known.get(site.key) or context.folder.store.find(site, theory) for site in batch]
                computed = np.array([isinstance(label, Label) for label in labels])
                mu = np.full((len(batch), len(energy)), np.nan)
                sigma = np.zeros((len(batch), len(energy)))
                if rows := [row for row, site in enumerate(batch) if not computed[row] and model.refusal(site) is None]:
                    predicted = loop.predict([batch[row] for row in rows])
                    mu[rows], sigma[rows] = predicted.mu, predicted.sigma
                for row, label in enumerate(labels):
                    if isinstance(label, Label):
                        mu[row] = label.on(energy)
                prediction = replace(Prediction(energy, mu, sigma), correlation=model.calibration.correlation)
                end = 0
                for sites in by_structure(batch):
                    part = slice(end, end + len(sites))
                    end = part.stop
                    if np.isfinite(mu[part]).all():
                        yield sites, prediction[part], computed[part]
                    else:
                        self.unanswered += 1
                        self.skip(f"{sites[0].atoms.info['origin']}: {_why_unanswered(labels[part])}")
                advance(len(batch))

    def add_skipped(self, outcome: Outcome) -> None:
        outcome.summary["skipped"] = len(self.skipped)
        outcome.report.warning |= bool(self.unanswered)
        if self.skipped:
            outcome.tables["skipped"] = pd.DataFrame({"reason": list(self.skipped)})
            outcome.report.answer += f" Structures skipped: {len(self.skipped):,}; the report gives the reasons."
            outcome.report.sections.append(
                Section(title="Skipped structures", tables=[Table(table="skipped", caption="Frames count from 0.")])
            )


def _why_unanswered(results: list[Result | None]) -> str:
    if failure := next((one for one in results if isinstance(one, Failure)), None):
        return f"the model cannot predict it, and FEFF failed ({failure.reason.rstrip('.')})."
    return "the model cannot predict it, and the loop stopped before FEFF got to it. Raise loop.budget or loop.rounds."
