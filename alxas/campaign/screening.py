"""A spectrum for each of a user's structures, within a tolerance, with FEFF only where it is needed."""

import numpy as np
import pandas as pd

from alxas.campaign.context import Context, Outcome
from alxas.campaign.pool import StructurePool
from alxas.campaign.schema import Campaign
from alxas.campaign.sections import ENERGY, MU, add_costs
from alxas.errors import AlxasError
from alxas.loop.history import STOP_REASONS
from alxas.loop.proposers import Pool
from alxas.models.prediction_files import prediction_file
from alxas.progress import Progress
from alxas.report.content import Curve, Figure, Report, Section, Table

_EXAMPLES = 8


class ScreeningExperiment:
    edge = None

    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.screening
        self.pool = StructurePool(campaign.screening.structures, campaign, progress)
        self.like = self.pool.like
        self.fixed: dict[str, str] = {}  # the pool checks itself, since it may grow

    def run(self, context: Context) -> Outcome:
        loop = context.loop(context.starting_model(), Pool(self.pool))
        tolerance = context.campaign.loop.threshold
        rows, examples = [], []
        with (
            prediction_file(context.folder.path / "spectra.csv", per_site=False) as averages,
            prediction_file(context.folder.path / "sites.extxyz", per_site=True) as singles,
        ):
            for sites, prediction, computed in self.pool.answers(context, loop):
                source = _source(computed)
                averages.write(sites, prediction, source=[source])
                singles.write(sites, prediction, source=np.where(computed, "computed", "predicted").tolist())
                worst = float(prediction.uncertainty.max())
                rows.append((sites[0].name, len(sites), source, worst, worst <= tolerance))
                if len(rows) <= _EXAMPLES:
                    mu, sigma = prediction.average()
                    title = f"{len(rows)}. {sites[0].name[:28]} ({source})"
                    examples.append(
                        pd.DataFrame({"example": title, "energy_eV": prediction.energy, "mu": mu, "sigma": sigma})
                    )
        if not rows:
            raise AlxasError(next(reversed(self.pool.skipped)))
        table = pd.DataFrame(rows, columns=["name", "sites", "source", "largest_sigma", "within_tolerance"])
        over = int((~table["within_tolerance"]).sum())
        predicted = int((table["source"] == "predicted").sum())
        cause = "FEFF failed on them" if loop.history.stop == "trusted" else STOP_REASONS[loop.history.stop or "budget"]
        verdict = f"{over:,} are still over it, because {cause}." if over else "All are within it."
        report = Report(
            title=f"{len(table):,} spectra at the {context.campaign.absorber} {context.feff.template.edge} edge",
            answer=(
                f"There are spectra of {len(table):,} structures, {predicted:,} of them predicted without FEFF. The "
                f"tolerance is a mean σ of {tolerance:g} at every site. {verdict} The spectra are in spectra.csv, and "
                "each site's in sites.extxyz."
            ),
            warning=bool(over),
            headlines={"structures": f"{len(table):,}", "over the tolerance": f"{over:,}"},
            files={"spectra.csv": "each structure's μ(E) with its σ", "sites.extxyz": "each site's"},
        )
        summary = {"structures": len(table), "predicted": predicted, "over_tolerance": over}
        outcome = Outcome(report, {"structures": table, "examples": pd.concat(examples)}, summary)
        figure = Figure(
            kind="waterfall",
            table="examples",
            x="energy_eV",
            x_label=ENERGY,
            y_label=f"{MU}, offset",
            by="example",
            curves=[Curve(column="mu", label="μ", band="sigma")],
            caption="The first structures' site-averaged spectra, with 2σ.",
        )
        listing = Table(table="structures", caption="A computed site has σ = 0.")
        report.sections.append(Section(title="Spectra", figures=[figure], tables=[listing]))
        self.pool.add_skipped(outcome)
        add_costs(outcome, context, loop.history, int(table["sites"].sum()))
        return outcome


def _source(is_computed: np.ndarray) -> str:
    """Of a structure's spectrum, from that of each of its sites."""
    if is_computed.all():
        return "computed"
    return "partly computed" if is_computed.any() else "predicted"
