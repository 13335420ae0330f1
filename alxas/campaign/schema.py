"""A campaign file: every setting, typed."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from alxas.analysis.settings import IdentifySettings, SeriesSettings
from alxas.errors import AlxasError
from alxas.files import presets
from alxas.loop.settings import LoopSettings
from alxas.models.direct.network import DirectSettings
from alxas.models.paper.training import PaperSettings
from alxas.models.registry import Recipe
from alxas.models.ridge import RidgeSettings
from alxas.models.scattering.model import ScatteringSettings
from alxas.oracle.feff import FeffSettings
from alxas.oracle.resources import Resources
from alxas.refine.settings import RefineSettings
from alxas.settings import Paths, Settings, suggest
from alxas.settings_text import merged, read_yaml, with_overrides
from alxas.structures.sites import element

_JUDGED_BY_CONTENT = {
    "refine.structure",
    "refine.targets",
    "refine.temperature",
    "identify.structures",
    "identify.spectrum",
    "identify.temperature",
    "series.structure",
    "series.spectra",
    "series.temperature",
    "screening.structures",
    "trajectory.structures",
    "random.dataset",
    "generalization.dataset",
}
_ONLY_REPORTED = {"trajectory.chi", "trajectory.spectrum", "trajectory.column"}
_NAMED_BY_THEIR_FILES = {"structures", "structure", "spectrum", "spectra", "repeats"}
"""A link among these keeps its own name and ending."""
_PATH_KEYS = {
    "structures",
    "structure",
    "spectrum",
    "spectra",
    "repeats",
    "template",
    "dataset",
    "start",
    "command",
    "scratch",
    "shared_folder",
}


def _element(text: str) -> str:
    try:
        return element(text)
    except AlxasError as error:
        raise ValueError(str(error)) from None


class Models(Settings):
    """Settings for each recipe; only those of the campaign's recipe are used."""

    scattering: ScatteringSettings = ScatteringSettings()
    direct: DirectSettings = DirectSettings()
    ridge: RidgeSettings = RidgeSettings()
    paper: PaperSettings = PaperSettings()


class Distortion(Settings):
    deltas: list[Annotated[float, Field(gt=0, le=0.3)]] = Field([step / 100 for step in range(1, 11)], min_length=1)
    """How far each atom is moved, in Å."""
    samples: PositiveInt = 1
    """Test distortions for each molecule and δ. The paper has 50."""
    candidates: PositiveInt = 100
    """New distortions that each round scores."""


class Data(Settings):
    dataset: str | None = None
    """Your own labels, in place of the shipped ones."""
    theory: str | None = None
    """Which theory's labels, where the dataset has several."""
    qm9_molecules: Annotated[int, Field(ge=0)] = 0
    """Label every site of so many more QM9 molecules first. The paper has about 130000."""


class Random(Data):
    test_share: float = Field(0.1, gt=0, lt=1)
    proportions: list[Annotated[float, Field(gt=0, le=1)]] = [0.1, 0.3, 0.6]
    """Shares of the training set at which the model is trained again."""


class Generalization(Data):
    train_sizes: list[PositiveInt] = Field([5, 6, 7, 8], min_length=1)
    """The most heavy atoms in a training molecule."""
    test_size: PositiveInt = 9


class Screening(Settings):
    structures: Paths


class Trajectory(Screening):
    candidates: PositiveInt = 200
    """Sites that each round draws from the trajectory and scores."""
    chi: bool | None = None
    """Whether to average χ(k). By default wherever a label has its phase shifts; `true` runs FEFF once if none has."""
    spectrum: str | None = None
    """A measured scan to lay the averages over."""
    column: str | None = None
    """A name, a number from 1, `A/B` or `ln(A/B)`; or an Athena group. By default the header decides."""


class Campaign(Settings):
    experiment: Literal[
        "distortion", "random", "generalization", "screening", "trajectory", "refine", "identify", "series"
    ]
    absorber: Annotated[str, AfterValidator(_element)]
    recipe: Recipe | None = None
    """By default `scattering`; `ridge` with your own FEFF, or a template that the scattering model cannot follow."""
    start: str = "shipped"
    """The labels to start from: `shipped` (where they apply), `nothing`, or a dataset's path."""
    seed: int = Field(0, ge=0)
    device: str | None = None
    as_is: bool = False
    """Accept structures that seem to lack hydrogens or to be in other units."""
    model: Models = Models()
    loop: LoopSettings = LoopSettings()
    feff: FeffSettings = FeffSettings()
    resources: Resources = Resources()
    distortion: Distortion | None = None
    random: Random | None = None
    generalization: Generalization | None = None
    screening: Screening | None = None
    trajectory: Trajectory | None = None
    refine: RefineSettings | None = None
    identify: IdentifySettings | None = None
    series: SeriesSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _own_section(cls, given: Any) -> Any:
        name = str(given.get("experiment")).lower() if isinstance(given, dict) else None
        return given | {name: {}} if name in EXPERIMENTS and not given.get(name) else given

    @model_validator(mode="after")
    def _no_other_section(self) -> Self:
        if stray := [name for name in EXPERIMENTS if name != self.experiment and getattr(self, name)]:
            raise ValueError(
                f"the section `{stray[0]}` has no effect in the experiment `{self.experiment}`. Remove it."
            )
        if self.is_a_fit and self.recipe == "paper":
            raise ValueError("recipe: refinement needs `scattering`, `direct` or `ridge`.")
        return self

    @property
    def is_a_fit(self) -> bool:
        return bool(self.refine or self.identify or self.series)

    def fixed(self) -> dict[str, Any]:
        """What a run cannot change when it resumes, by dotted key."""
        content = self.model_dump(mode="json", exclude={"loop", "resources", "device", "feff", "model", "as_is"})
        content |= {f"model.{name}": one for name, one in self.model.model_dump(mode="json").items()}
        content = _with_file_names(content)
        flat = {key: value for key, value in content.items() if not isinstance(value, dict)}
        sections = {key: value for key, value in content.items() if isinstance(value, dict)}
        flat |= {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
        return {key: value for key, value in flat.items() if key not in _JUDGED_BY_CONTENT | _ONLY_REPORTED}


EXPERIMENTS = get_args(Campaign.model_fields["experiment"].annotation)


def load_campaign(
    source: str | Path | None, overrides: list[str] | None = None, given: dict[str, Any] | None = None
) -> Campaign:
    """From a file or a preset's name, with `given` values and `KEY=VALUE` overrides on top.

    Paths in the file are relative to it; the others, to the working folder.
    """
    content: dict[str, Any] = {}
    if source is not None:
        path = Path(source) if Path(source).is_file() else presets().get(str(source).lower())
        if path is None:
            raise AlxasError(f"{source} is neither a file nor a preset. {suggest(Path(source).stem, presets())}")
        content = anchored(read_yaml(path), path.parent)
    content = with_overrides(merged(content, given or {}), overrides or [])
    return Campaign.checked(anchored(content, Path()), str(source or "settings"))


def _with_file_names(content: Any, key: str = "") -> Any:
    """With each path cut to its last part, so that a project can move."""
    if isinstance(content, dict):
        return {name: _with_file_names(value, name) for name, value in content.items()}
    if isinstance(content, list):
        return [_with_file_names(value, key) for value in content]
    return Path(content).name if key in _PATH_KEYS and isinstance(content, str) and content[:1] == "/" else content


def anchored(content: Any, folder: Path, key: str = "") -> Any:
    """With the paths of files that exist in the folder made absolute."""
    if isinstance(content, dict):
        return {name: anchored(value, folder, name) for name, value in content.items()}
    if isinstance(content, list):
        return [anchored(value, folder, key) for value in content]
    if key in _PATH_KEYS and isinstance(content, str) and content not in ("shipped", "nothing") and len(content) < 250:
        path = folder / Path(content).expanduser()
        if path.is_file() or (
            path.is_dir() and key in ("structures", "spectra", "spectrum", "repeats", "scratch", "shared_folder")
        ):
            return str(path.absolute() if key in _NAMED_BY_THEIR_FILES else path.resolve())
        file, _, group = content.partition(":")
        if key in ("structure", "spectrum", "spectra", "repeats") and group and (folder / file).is_file():
            return f"{(folder / file).absolute()}:{group}"
        if key == "command" and not set(content) & set("'\"\\"):
            return shlex.join(anchored(word, folder, "template") for word in content.split())
    return content
