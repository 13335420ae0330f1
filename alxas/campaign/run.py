"""Running a campaign."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import orjson
import yaml

from alxas.campaign import fit_files
from alxas.campaign.context import Context, Outcome
from alxas.campaign.distortion import DistortionExperiment
from alxas.campaign.generalization import GeneralizationExperiment
from alxas.campaign.identification import IdentifyExperiment
from alxas.campaign.random_split import RandomExperiment
from alxas.campaign.refinement import RefineExperiment
from alxas.campaign.same_pool import fix_pool
from alxas.campaign.schema import Campaign
from alxas.campaign.screening import ScreeningExperiment
from alxas.campaign.series import SeriesExperiment
from alxas.campaign.trajectory import TrajectoryExperiment
from alxas.files import write_text
from alxas.loop.history import read_history
from alxas.loop.run_folder import MARKER, SUMMARY, RunFolder, read_marker
from alxas.models.model import choose_device
from alxas.models.registry import RECIPES
from alxas.oracle.feff import Feff
from alxas.oracle.workers import Workers
from alxas.progress import SILENT, Progress
from alxas.report.page import remove_report, write_report
from alxas.structures.sites import Site

if TYPE_CHECKING:
    from parsl import Config


class Experiment(Protocol):
    """Reads and checks its inputs when it is made."""

    @property
    def like(self) -> Site | None:
        """A typical site, which chooses FEFF's template."""

    @property
    def edge(self) -> str | None:
        """The edge that its scan shows, if it has read one."""

    @property
    def fixed(self) -> Mapping[str, Any]:
        """Digests of the inputs that must not change when the run resumes."""

    def run(self, context: Context) -> Outcome: ...


_RESULTS = (
    SUMMARY, "spectra.csv", "sites.extxyz", "average.csv", "average.chi", "curves/measured.xmu", "curves/measured.chi",
    *fit_files.PATTERNS,
)  # fmt: skip
_EXPERIMENTS: dict[str, Callable[[Campaign, Progress], Experiment]] = {
    "distortion": DistortionExperiment, "random": RandomExperiment, "generalization": GeneralizationExperiment,
    "screening": ScreeningExperiment, "trajectory": TrajectoryExperiment, "refine": RefineExperiment,
    "identify": IdentifyExperiment, "series": SeriesExperiment,
}  # fmt: skip


def run_campaign(
    campaign: Campaign,
    out: str | Path,
    progress: Progress = SILENT,
    parsl: "Config | None" = None,  # noqa: UP037  # inspect.signature would look the name up
) -> dict[str, Any]:
    """Runs or resumes the campaign in the folder `out`, and returns its summary. `parsl` replaces its resources."""
    start = time.perf_counter()
    choose_device(campaign.device)
    experiment = _EXPERIMENTS[campaign.experiment](campaign, progress)
    workers = Workers(parsl or campaign.resources)
    edge = experiment.edge or campaign.feff.edge
    feff = Feff(workers, campaign.feff.model_copy(update={"edge": edge}), experiment.like)
    context = Context(_with_its_first_recipe(campaign, Path(out)), feff, progress)
    fixed = campaign.fixed() | context.fixed(experiment.like is not None) | dict(experiment.fixed)
    with RunFolder(out, fixed) as folder, workers:
        context.folder, path = folder, folder.path
        history = read_history(path)
        if isinstance(experiment, ScreeningExperiment | TrajectoryExperiment):
            fix_pool(experiment.pool.sources, campaign, path, history)
        _remove_results(path)
        write_text(path / "settings.yaml", _as_yaml(campaign))
        outcome = experiment.run(context)
        with progress.bar("drawing the report"):
            write_report(path, outcome.report, outcome.tables)
        about = {"experiment": campaign.experiment, "absorber": campaign.absorber, "recipe": context.recipe}
        summary = about | {"answer": outcome.report.answer, "seconds": time.perf_counter() - start} | outcome.summary
        write_text(
            path / SUMMARY, orjson.dumps(summary, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode()
        )
    return summary


def _remove_results(folder: Path) -> None:
    """An earlier result must not pass for this one's, should this run stop short."""
    remove_report(folder)
    for pattern in _RESULTS:
        for old in folder.glob(pattern):
            old.unlink()


def _with_its_first_recipe(campaign: Campaign, folder: Path) -> Campaign:
    """Where no recipe is set, a run keeps the one that was chosen for it, whatever would be chosen today."""
    if campaign.recipe or not (folder / MARKER).is_file():
        return campaign
    recipe = read_marker(folder)["fixed"].get("recipe")
    return campaign.model_copy(update={"recipe": recipe}) if recipe in RECIPES else campaign


def _as_yaml(campaign: Campaign) -> str:
    """Every setting in force, in a file that runs again as it is."""
    content = campaign.model_dump(mode="json")
    # Which of these were given matters: the rest follow the shipped model, or a refinement's number of sites.
    content["model"] = campaign.model.model_dump(mode="json", exclude_unset=True)
    if campaign.is_a_fit:
        content["loop"] = campaign.loop.model_dump(mode="json", exclude_unset=True)
    return yaml.safe_dump(
        {key: value for key, value in content.items() if value is not None}, sort_keys=False, allow_unicode=True
    )
