"""The thermal average over a trajectory, with an error bar that allows for frames erring together."""

from pathlib import Path

import numpy as np
import pandas as pd

from alxas.campaign.context import Context, Outcome
from alxas.campaign.pool import StructurePool
from alxas.campaign.schema import Campaign
from alxas.campaign.sections import ENERGY, MU, add_costs
from alxas.campaign.trajectory_chi import ChiAverage
from alxas.campaign.trajectory_scan import add_scan, read_scan
from alxas.errors import AlxasError
from alxas.files import printable, write_text
from alxas.loop.proposers import Pool
from alxas.progress import Progress
from alxas.report.content import Curve, Figure, Report, Section

_BLOCKS = 8


class RunningAverage:
    """Sums over frames, and the means of 8 to 16 consecutive blocks, in constant memory."""

    def __init__(self) -> None:
        self.frames, self._block_length = 0, 1
        self._sums: np.ndarray | float = 0.0
        self._blocks: list[np.ndarray] = []

    def add(self, mu: np.ndarray, sigma: np.ndarray) -> None:
        self._sums = self._sums + np.array([mu, mu**2, sigma, sigma**2], float)
        if self.frames == 2 * _BLOCKS * self._block_length:
            self._blocks = [one + other for one, other in zip(self._blocks[::2], self._blocks[1::2], strict=True)]
            self._block_length *= 2
        if self.frames % self._block_length == 0:
            self._blocks.append(np.zeros(len(mu)))
        self._blocks[-1] += mu
        self.frames += 1

    def columns(self, correlation: float) -> dict[str, np.ndarray]:
        """The share `correlation` of the frames' variance is common to all, and does not average away."""
        mu, mu_squared, sigma, sigma_squared = np.asarray(self._sums) / self.frames
        blocks = np.array(self._blocks[: self.frames // self._block_length]) / self._block_length
        return {
            "mu": mu,
            "sigma": np.sqrt(correlation * sigma**2 + (1 - correlation) * sigma_squared / self.frames),
            "sampling_sigma": blocks.std(axis=0) / np.sqrt(max(len(blocks) - 1, 1)),
            "frame_spread": np.sqrt(np.maximum(mu_squared - mu**2, 0)),
        }


class TrajectoryExperiment:
    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.trajectory
        self.settings = campaign.trajectory
        self.pool = StructurePool(campaign.trajectory.structures, campaign, progress)
        self.like = self.pool.like
        self.fixed: dict[str, str] = {}  # the pool checks itself, since it may grow
        self.scan = read_scan(campaign, self.like, progress)
        self.edge = self.scan.edge if self.scan else None

    def run(self, context: Context) -> Outcome:
        loop = context.loop(context.starting_model(), Pool(self.pool, self.settings.candidates))
        average, sites = RunningAverage(), 0
        fine_structure = ChiAverage(context, loop, self.like)
        for group, prediction, _ in self.pool.answers(context, loop):
            average.add(*prediction.average())
            fine_structure.add(group)
            sites += len(group)
        if not average.frames:
            raise AlxasError(next(reversed(self.pool.skipped)))
        correlation = max(loop.history.correlation, prediction.correlation or 0.0)
        table = pd.DataFrame({"energy_eV": prediction.energy} | average.columns(correlation))
        write_text(context.folder.path / "average.csv", table.to_csv(index=False, float_format="%.7g"))
        outcome = self._outcome(context, table, average.frames, correlation, bool(loop.history.audits))
        chi = fine_structure.add_to(outcome)
        if self.scan:
            add_scan(outcome, context.folder.path, self.scan, table, chi)
        self.pool.add_skipped(outcome)
        add_costs(outcome, context, loop.history, sites)
        return outcome

    def _outcome(
        self, context: Context, table: pd.DataFrame, frames: int, correlation: float, is_audited: bool
    ) -> Outcome:
        sigma, sampling = table["sigma"].mean(), table["sampling_sigma"].mean()
        names = [printable(Path(source).name) for source in self.pool.sources]
        files = ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")
        answer = (
            f"average.csv has μ(E) over the {frames:,} frames of {files}. In edge steps, its mean σ is {sigma:.4f} "
            f"against FEFF on every frame, and {sampling:.4f} from the trajectory's finite length."
        )
        if not is_audited:
            answer += " No audit has checked that σ on these frames: raise loop.budget for one."
        report = Report(
            title=f"The average {context.campaign.absorber} {context.feff.template.edge}-edge spectrum of "
            f"{self.like.atoms.get_chemical_formula()}",
            answer=answer,
            headlines={"frames": f"{frames:,}", "σ of the average": f"{sigma:.4f}"},
            files={"average.csv": "μ(E) with its errors"},
            sections=[_average_section(correlation)],
        )
        summary = {"mean_sigma": sigma, "mean_sampling_sigma": sampling, "frame_correlation": correlation}
        return Outcome(report, {"average": table}, {"frames": frames} | summary)


def _average_section(correlation: float) -> Section:
    average = Figure(
        table="average",
        x="energy_eV",
        x_label=ENERGY,
        y_label=MU,
        curves=[Curve(column="mu", label="average", band="frame_spread")],
        caption="The thermal average. The band is twice the standard deviation of single frames; the average's own "
        "errors are in the next figure.",
    )
    errors = Figure(
        table="average",
        x="energy_eV",
        x_label=ENERGY,
        y_label="standard deviation of μ",
        curves=[Curve(column="sampling_sigma", label="sampling error"), Curve(column="sigma", label="model's σ")],
        caption="The two errors of the average. The sampling error is from block averages.",
    )
    text = (
        f"The model's errors on different frames are taken to correlate by {correlation:.2f}, so they do not all "
        "average away."
    )
    return Section(title="The average", text=[text], figures=[average, errors])
