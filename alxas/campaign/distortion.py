"""The paper's section IV.3: ten molecules, distorted, before and after the loop has learned from other distortions."""

from typing import Any

import numpy as np
import pandas as pd

from alxas.campaign.context import Context, Outcome
from alxas.campaign.schema import Campaign, Distortion
from alxas.campaign.sections import add_costs, add_parity, add_waterfall
from alxas.dataset.labels import Label, spectra_on
from alxas.errors import AlxasError
from alxas.files import SHIPPED
from alxas.loop.proposers import Distortions
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.structures.distortions import distort
from alxas.structures.qm9 import DISTORTION_SITES
from alxas.structures.read import read_structures
from alxas.structures.sites import Site, sites_of
from alxas.training.metrics import Comparison, scores

_TEST_STREAM = 1_000_003  # keeps the test distortions apart from the loop's, whatever its seed


def paper_sites(absorber: str) -> list[Site]:
    """The paper's carbon sites; for another absorber, its first atom in each molecule that has one."""
    molecules = list(read_structures(SHIPPED / "distortion_molecules.extxyz"))
    if absorber == "C":
        return [Site(atoms, DISTORTION_SITES[int(atoms.info["name"][4:])]) for atoms in molecules]
    if sites := [site for atoms in molecules for site in sites_of(atoms, absorber)[:1]]:
        return sites
    raise AlxasError(f"absorber: the paper's ten molecules have no {absorber}. Use C, N or O.")


def held_out_distortions(sites: list[Site], settings: Distortion) -> list[Site]:
    return [
        Site(
            distort(
                site.atoms, delta, np.random.default_rng([_TEST_STREAM, int(site.name[4:]), round(delta * 1e4), sample])
            ),
            site.index,
        )
        for delta in settings.deltas
        for site in sites
        for sample in range(settings.samples)
    ]


class DistortionExperiment:
    edge = None

    def __init__(self, campaign: Campaign, *_: object) -> None:
        assert campaign.distortion
        self.settings = campaign.distortion
        self.sites = paper_sites(campaign.absorber)
        self.like, self.fixed = self.sites[0], dict[str, str]()

    def run(self, context: Context) -> Outcome:
        test = context.label(held_out_distortions(self.sites, self.settings))
        model = context.starting_model()
        if not test:
            raise AlxasError("FEFF failed on every test distortion. `alxas doctor` tests the set-up.")
        context.progress.note(f"Scoring {len(test)} test distortions, then learning from others.")
        stages = {"before": Comparison.of(model, test)} if model.trained_on else {}
        loop = context.loop(model, Distortions(self.sites, self.settings.deltas, self.settings.candidates))
        prediction = loop.predict([label.site for label in test])
        stages["after"] = Comparison(prediction, spectra_on(test, prediction.energy))
        outcome = self._outcome(context, test, stages, len(loop.labels))
        add_costs(outcome, context, loop.history, sum(one.proposed for one in loop.history.rounds) + len(test))
        return outcome

    def _outcome(self, context: Context, test: list[Label], stages: dict[str, Comparison], learned: int) -> Outcome:
        deltas = np.array([label.site.delta for label in test])
        summary: dict[str, Any] = {stage: scores(comparison) for stage, comparison in stages.items()}
        after = summary["after"]
        change = f"went from {summary['before']['mae']:.4f} to" if "before" in stages else "is"
        report = Report(
            title=f"Distorted molecules at the {context.campaign.absorber} K edge",
            answer=(
                f"After learning from {learned} new labels, the mean absolute error on {len(test)} distortions that "
                f"the model never trained on {change} {after['mae']:.4f}. 2σ covers {after['coverage']:.0%} of the "
                "points."
            ),
            headlines={f"log₁₀ error {stage}": f"{one['log_error']:.2f}" for stage, one in summary.items()},
        )
        rows = [
            {"delta_A": delta}
            | {
                f"{name}_{stage}": value
                for stage, comparison in stages.items()
                for name, value in scores(comparison[deltas == delta], ["log_error", "log_sigma"]).items()
            }
            for delta in np.unique(deltas)
        ]
        outcome = Outcome(report, {"by_delta": pd.DataFrame(rows)}, summary)
        curves = [
            Curve(column=f"log_{name}_{stage}", label=f"{words}, {stage}", style=style, colour=int(stage == "before"))
            for stage in stages
            for name, words, style in (("error", "error", "line"), ("sigma", "σ", "dashed"))
        ]
        by_delta = Figure(
            table="by_delta",
            x="delta_A",
            x_label="distortion δ (Å)",
            y_label="mean log₁₀ of error or σ",
            curves=curves,
            caption="Error and σ against the distance that each atom is moved, before and after learning (the "
            "paper's figure 8).",
        )
        comparison = (
            "The paper's ensemble has a log₁₀ error of −1.45 on relaxed carbon sites, and its error and spread both "
            "rise by about half a decade up to δ = 0.1 Å. It was trained on about 700,000 relaxed sites from FEFF9, "
            "tested on 50 distortions per molecule and δ, and not retrained. Here the model started from "
            f"{len(context.known):,} labels, and is tested on {self.settings.samples} per molecule and δ."
        )
        shown = [Table(table="by_delta", caption="Means over the test sites at each δ.")]
        report.sections.append(
            Section(title="Error and σ against δ", text=[comparison], figures=[by_delta], tables=shown)
        )
        first = np.flatnonzero([label.site.name == test[0].site.name for label in test])
        examples = first[np.unique(deltas[first], return_index=True)[1]]
        caption = f"{test[0].site.name}, atom {test[0].site.index}, after learning (the paper's figures 9 and 16)."
        waterfall = add_waterfall(
            outcome, "examples", stages["after"][examples], [f"δ = {deltas[row]:g} Å" for row in examples], caption
        )
        report.sections += [
            Section(title="Example spectra", figures=[waterfall]),
            add_parity(outcome, stages["after"], context.rng("parity"), "figure 15"),
        ]
        return outcome
