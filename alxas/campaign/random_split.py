"""The paper's section IV.1: train and test on a random split."""

from typing import Any

import numpy as np
import pandas as pd

from alxas.campaign.context import Context, Outcome
from alxas.campaign.qm9_data import LabelledData
from alxas.campaign.schema import Campaign
from alxas.campaign.sections import add_costs, add_parity, add_quantile_examples
from alxas.dataset.labels import Label, spectra_on
from alxas.dataset.splits import split
from alxas.errors import AlxasError
from alxas.models.descriptors import PAPER_ELEMENTS, Acsf, Environment
from alxas.models.model import Model
from alxas.models.protocol import enough_to_fit
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.training.metrics import Comparison, scores

_ENSEMBLE = "log₁₀ error of the ensemble (eq. 10a)"
PAPER = {
    _ENSEMBLE: {"C": -1.45, "N": -1.40, "O": -1.55},
    "log₁₀ error of single members (eq. 10b)": {"C": -1.36, "N": -1.32, "O": -1.46},
    "variance in the features' first component": {"C": 0.61, "N": 0.74, "O": 0.77},
    "variance in the features' second component": {"C": 0.16, "N": 0.09, "O": 0.11},
    "variance in the spectra's first component": {"C": 0.34, "N": 0.41, "O": 0.60},
    "variance in the spectra's second component": {"C": 0.29, "N": 0.26, "O": 0.22},
}
_MOST_IN_PCA = 20_000


class RandomExperiment:
    edge = None

    def __init__(self, campaign: Campaign, *_: object) -> None:
        assert campaign.random
        self.settings = campaign.random
        self.data = LabelledData(campaign.random, campaign.absorber)
        self.like, self.fixed = self.data.like, self.data.fixed

    def run(self, context: Context) -> Outcome:
        absorber = context.campaign.absorber
        train, test = split(self.data.gathered(context), self.settings.test_share, context.rng("split"))
        model = context.trained("all", train)
        if not (test := [label for label in test if model.refusal(label.site) is None]):
            raise AlxasError(
                f"No {absorber} label was left to test on. Raise random.test_share, in a new output folder."
            )
        comparison = Comparison.of(model, test)
        summary: dict[str, Any] = scores(comparison)
        answer = (
            f"Trained on {len(self.data.own(train)):,} sites, the {context.recipe} model has a mean log₁₀ error of "
            f"{summary['log_error']:.2f} on {len(test):,} sites of other molecules."
        )
        if paper := PAPER[_ENSEMBLE].get(absorber):
            answer += f" The paper has {paper:.2f}, trained on nine tenths of QM9."
        headlines = {"mean absolute error": f"{summary['mae']:.4f}", "points within 2σ": f"{summary['coverage']:.1%}"}
        report = Report(title=f"A random split at the {absorber} K edge", answer=answer, headlines=headlines)
        outcome = Outcome(report, {}, summary)
        errors = self._errors(outcome, model, comparison, test)
        components, variances = self._components(outcome, self.data.own(train)[:_MOST_IN_PCA], model.energy)
        ours = [summary["log_error"], summary.get("member_log_error"), *variances]
        outcome.tables["against_paper"] = pd.DataFrame(
            {"figure": list(PAPER), "this_run": ours, "the_paper": [row.get(absorber) for row in PAPER.values()]}
        )
        caption = "The worst site of each tenth of the test set, from the best tenth down (the paper's figure 5)."
        deciles = add_quantile_examples(
            outcome, comparison, [label.site.name for label in test], np.linspace(0.1, 1, 10), caption
        )
        table = Table(table="against_paper", caption="The variances are the paper's table 1.")
        report.sections = [
            Section(title="Beside the paper", text=[self.data.how_it_differs(train)], tables=[table]),
            errors,
            Section(title="Example spectra", figures=[deciles]),
            add_parity(outcome, comparison, context.rng("parity"), "figures 6 and 13"),
            self._proportions(outcome, context, train, test),
            components,
        ]
        add_costs(outcome, context, None, theory=train[0].theory)
        return outcome

    def _errors(self, outcome: Outcome, model: Model[Any], comparison: Comparison, test: list[Label]) -> Section:
        table = outcome.tables["errors"] = pd.DataFrame({"ensemble": np.log10(comparison.errors)})
        curves = [Curve(column="ensemble", label="ensemble")]
        text = []
        parts = [
            model.member_spectra([label.site for label in test[row : row + 512]]) for row in range(0, len(test), 512)
        ]
        if members := [part.cpu().numpy() for part in parts if part is not None]:
            table["members"] = np.log10(
                np.abs(np.concatenate(members, axis=1) - comparison.truth).mean(axis=(0, 2))
            )  # eq. 9
            outcome.summary["member_log_error"] = float(table["members"].mean())
            curves.append(Curve(column="members", label="single members"))
        else:
            text.append("This recipe has no members: its σ comes from a posterior.")
        figure = Figure(
            kind="histogram",
            table="errors",
            x="ensemble",
            x_label="log₁₀ error of a site",
            y_label="sites",
            curves=curves,
            caption="The errors of the test sites (the paper's figure 11).",
        )
        return Section(title="The ensemble and its members", text=text, figures=[figure])

    def _proportions(self, outcome: Outcome, context: Context, train: list[Label], test: list[Label]) -> Section:
        """In the paper's recipe each member draws its own share p; the others all learn from one draw."""
        own_share = context.campaign.model.paper.proportion if context.recipe == "paper" else 1.0
        rows = [{"p": own_share, "log_error": outcome.summary["log_error"], "log_sigma": outcome.summary["log_sigma"]}]
        for share in self.settings.proportions:
            some, changes = (
                (train, {"proportion": share})
                if context.recipe == "paper"
                else (split(train, share, context.rng("proportion"))[1], {})
            )
            if enough_to_fit(some, self.data.absorber):
                model = context.trained(f"p{share:g}", some, None, **changes)
                if usable := [label for label in test if model.refusal(label.site) is None]:
                    rows.append({"p": share} | scores(Comparison.of(model, usable), ["log_error", "log_sigma"]))
        outcome.tables["proportions"] = pd.DataFrame(rows).sort_values("p")
        figure = Figure(
            table="proportions",
            x="p",
            x_label="proportion p of the training set",
            y_label="mean log₁₀ of error or σ",
            curves=[Curve(column="log_error", label="error"), Curve(column="log_sigma", label="σ", style="dashed")],
            caption="Test error against the share of the training set that is used (the paper's figure 10a).",
        )
        return Section(title="How much data is needed?", figures=[figure])

    def _components(self, outcome: Outcome, labels: list[Label], energy: np.ndarray) -> tuple[Section, list[float]]:
        elements = set().union(*(label.site.atoms.numbers.tolist() for label in labels))
        descriptor = Acsf() if elements <= PAPER_ELEMENTS else Environment(elements)
        columns, variances = [], []
        for values in (descriptor([label.site for label in labels]), spectra_on(labels, energy)):
            left, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
            columns.append(left[:, :2] * sizes[:2])
            variances += (sizes[:2] ** 2 / np.square(sizes).sum()).tolist()
        outcome.tables["components"] = pd.DataFrame(
            np.hstack(columns), columns=["feature_1", "feature_2", "spectrum_1", "spectrum_2"]
        )
        figure = Figure(
            kind="scatter",
            table="components",
            x="feature_1",
            x_label="first component of the features",
            by="spectrum_1",
            y_label="second component of the features",
            curves=[Curve(column="feature_2", label="first component of the spectra")],
            caption=f"Principal components of the {type(descriptor).__name__.upper()} features, coloured by the "
            "spectra's (the paper's figure 3).",
        )
        return Section(title="Structure and spectrum", figures=[figure]), variances
