"""The paper's section IV.2: train on small molecules, and test on the molecular spectra of larger ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from alxas.campaign.context import Context, Outcome
from alxas.campaign.qm9_data import LabelledData
from alxas.campaign.schema import Campaign
from alxas.campaign.sections import add_costs, add_parity, add_quantile_examples
from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.models.protocol import enough_to_fit
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.training.metrics import Comparison, scores, whole_structures

PAPER_CARBON = {5: (437, 0.09), 8: (102_253, 0.03)}
"""By the most heavy atoms in training: the paper's sites and molecular error."""
_MOST_TESTED = 20_000


def _heavy_atoms(label: Label) -> int:
    return int((label.site.atoms.numbers > 1).sum())


@dataclass(frozen=True)
class _Stage:
    """A model of the molecules with up to `size` heavy atoms, on the molecular spectra of the large ones."""

    size: int
    train: list[Label]
    comparison: Comparison
    names: list[str]


class GeneralizationExperiment:
    edge = None

    def __init__(self, campaign: Campaign, *_: object) -> None:
        assert campaign.generalization
        self.settings = campaign.generalization
        self.data = LabelledData(campaign.generalization, campaign.absorber)
        if max(self.settings.train_sizes) >= self.settings.test_size:
            raise AlxasError("generalization.train_sizes must all be smaller than test_size.")
        self.like, self.fixed = self.data.like, self.data.fixed

    def run(self, context: Context) -> Outcome:
        labels = self.data.gathered(context)
        large = [label for label in self.data.own(labels) if _heavy_atoms(label) == self.settings.test_size]
        test = [large[row] for molecule in whole_structures(large)[:_MOST_TESTED] for row in molecule]
        stages = [_stage(context, size, labels, test) for size in sorted(self.settings.train_sizes)]
        if not (done := [stage for stage in stages if stage]):
            raise AlxasError(
                "The labels hold too few small molecules, or no fully labelled large one. Raise qm9_molecules, in a "
                "new output folder."
            )
        outcome = self._outcome(context, done, labels)
        add_costs(outcome, context, None, theory=done[-1].train[0].theory)
        return outcome

    def _outcome(self, context: Context, stages: list[_Stage], labels: list[Label]) -> Outcome:
        absorber, largest = context.campaign.absorber, stages[-1]
        rows = [self._row(stage) for stage in stages]
        first, last = rows[0], rows[-1]
        report = Report(
            title=f"From small molecules to larger ones at the {absorber} K edge",
            answer=(
                f"On the spectra of {len(largest.names)} molecules with {self.settings.test_size} heavy atoms, the "
                f"{context.recipe} model's mean absolute error is {first['mae']:.4f} when trained on molecules with "
                f"up to {first['heavy_atoms']}, and {last['mae']:.4f} with up to {last['heavy_atoms']}. For carbon "
                "the paper has 0.09 with up to 5, and 0.03 with up to 8."
            ),
        )
        sizes = pd.Series({label.site.name: _heavy_atoms(label) for label in self.data.own(labels)})
        counts = sizes.value_counts().sort_index().rename_axis("heavy_atoms").reset_index(name="molecules")
        outcome = Outcome(report, {"by_size": pd.DataFrame(rows), "sizes": counts}, {"by_size": rows})
        caption = (
            f"The middle molecule of each fifth, after training on up to {largest.size} heavy atoms (the paper's "
            "figure 7)."
        )
        examples = add_quantile_examples(outcome, largest.comparison, largest.names, np.linspace(0.1, 0.9, 5), caption)
        report.sections = [
            _beside_the_paper(absorber, self.data.how_it_differs(largest.train)),
            Section(title="Example spectra", figures=[examples]),
            add_parity(outcome, largest.comparison, context.rng("parity"), "figure 12"),
        ]
        return outcome

    def _row(self, stage: _Stage) -> dict[str, Any]:
        paper = PAPER_CARBON if self.data.absorber == "C" else {}
        paper_sites, paper_mae = paper.get(stage.size, (None, None))
        return {
            "heavy_atoms": stage.size,
            "sites": len(self.data.own(stage.train)),
            **scores(stage.comparison, ["mae", "log_error", "coverage"]),
            "paper_sites": paper_sites,
            "paper_mae": paper_mae,
        }


def _stage(context: Context, size: int, labels: list[Label], test: list[Label]) -> _Stage | None:
    """None where there is too little to train on, or no whole molecule that the model accepts."""
    train = [label for label in labels if _heavy_atoms(label) <= size]
    if not enough_to_fit(train, context.campaign.absorber):
        return None
    model = context.trained(f"up-to-{size}", train)
    test = [label for label in test if model.refusal(label.site) is None]
    if not test or not (comparison := Comparison.of(model, test).molecular(test)):
        return None
    names = [test[molecule[0]].site.name for molecule in whole_structures(test)]
    return _Stage(size, train, comparison, names)


def _beside_the_paper(absorber: str, how_it_differs: str) -> Section:
    by_size = Figure(
        table="by_size",
        x="sites",
        x_label=f"{absorber} sites in training",
        y_label="molecular mean absolute error of μ",
        curves=[Curve(column="mae", label="this run")],
        log_x=True,
        caption="Each point admits molecules with one more heavy atom (the paper's figure 10b).",
    )
    census = Figure(
        table="sizes",
        x="heavy_atoms",
        x_label="heavy atoms",
        y_label="molecules",
        curves=[Curve(column="molecules", label="molecules")],
        caption=f"The labelled molecules that contain {absorber} (the paper's figure 4).",
    )
    table = Table(table="by_size", caption="Errors of the molecular spectra (eqs. 14 to 17).")
    return Section(title="Beside the paper", text=[how_it_differs], figures=[by_size, census], tables=[table])
