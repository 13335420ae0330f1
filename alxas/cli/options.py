"""Arguments and habits that several verbs share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from alxas.errors import AlxasError

if TYPE_CHECKING:
    from alxas.progress import Progress
    from alxas.settings import Settings
    from alxas.structures.sites import Site

Structures = Annotated[
    list[str], typer.Argument(help="Structure files, folders of them, or smiles:CCO.", show_default=False)
]
Dataset = Annotated[Path, typer.Argument(help="A store, or a labelled extended XYZ file.", show_default=False)]
Store = Annotated[Path, typer.Option("--dataset", help="The SQLite store to add to; made if it is new.")]
Absorber = Annotated[str, typer.Option(help="The absorbing element, such as Fe.")]
Absorbers = Annotated[str, typer.Option("--absorber", help="The absorbing element, or several as C,N,O.")]
Recipe = Annotated[str, typer.Option(help="scattering, direct, ridge or paper.")]
ModelSource = Annotated[str, typer.Option(help="scattering, pretrained, direct, or a model's folder.")]
OutFolder = Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default a GPU, where there is one and it pays.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
Theory = Annotated[str | None, typer.Option(help="Which theory's labels, where there are several; see `data info`.")]
Seed = Annotated[int, typer.Option(min=0, help="Of everything random.")]
AsIs = Annotated[
    bool, typer.Option("--as-is", help="Accept structures that seem to lack hydrogens or to be in other units.")
]
ResourcesFile = Annotated[
    Path | None, typer.Option("--resources", help="A YAML file with a `resources` section, and perhaps a `feff` one.")
]
FeffCommand = Annotated[
    str | None, typer.Option("--feff-command", help="Your own FEFF, in place of the built-in FEFF10.")
]
Column = Annotated[
    str | None, typer.Option(help="A name, a number from 1, A/B, (A+B)/C or ln(A/B); an Athena group; or `scan 2`.")
]
Use = Annotated[str | None, typer.Option(help="Which ranges to fit: both (the default), exafs or xanes.")]
Edge = Annotated[str | None, typer.Option(help="K, L1, L2 or L3. By default the one that the scan shows.")]
Temperature = Annotated[
    float | None, typer.Option(help="The sample's, in kelvin. By default what the file says, else room temperature.")
]
Window = Annotated[tuple[float, float] | None, typer.Option(help="The energies to fit between, in the file's eV.")]
Config = Annotated[Path | None, typer.Option(help="Further settings, as `alxas campaign init` writes them.")]

_MOST_TOLD = 20


def group(description: str) -> typer.Typer:
    """Plain help, since loading Rich's would double the time that `--help` takes."""
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


class Skips:
    """Tells of each bad frame. The first is held back, since it becomes the error if the input has nothing else."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.count, self.first = progress, 0, ""

    def __call__(self, message: str) -> None:
        self.count += 1
        if self.count == 1:
            self.first = message
            return
        if self.count == 2:
            self.progress.note(f"Skipped {self.first}")
        if self.count <= _MOST_TOLD:
            self.progress.note(f"Skipped {message}")

    def close(self, anything_left: bool) -> None:
        if not anything_left:
            raise AlxasError(self.first if self.count == 1 else "Nothing usable was found.")
        if self.count:
            self.progress.note(f"Skipped {self.first}" if self.count == 1 else f"{self.count:,} were skipped in all.")


def to_count(sources: list[str], absorber: str, as_is: bool) -> Iterator[Site]:
    """A second reading of the sites, for a progress bar's total. A pipe can be read only once, and is left out."""
    from alxas.structures.read import read_sites

    files = [source for source in sources if source.startswith("smiles:") or not Path(source).is_fifo()]
    with suppress(AlxasError):  # the first reading tells of it
        yield from read_sites(*files, absorber=absorber, as_is=as_is, on_bad=lambda _: None)


def fit_settings(
    experiment: str, section: dict[str, Any], absorber: str, edge: str | None, as_is: bool, device: str | None
) -> dict[str, Any]:
    """The options of `refine` or `identify` that were given, as a campaign's settings."""
    given = {"experiment": experiment, "absorber": absorber, "as_is": as_is or None, "device": device}
    return _without_none(given | {"feff": {"edge": edge and edge.upper()}, experiment: section})


def _without_none(given: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were not given, at any depth."""
    inner = {key: _without_none(value) or None if isinstance(value, dict) else value for key, value in given.items()}
    return {key: value for key, value in inner.items() if value is not None}


def section_of[Section: Settings](kind: type[Section], name: str, file: Path | None, **given: Any) -> Section:
    """The file's section of that name, with the options that were given on top."""
    from alxas.settings_text import merged, read_yaml

    content = read_yaml(file) if file else {}
    if file and not content.keys() & {"resources", "feff"}:
        raise AlxasError(f"{file} has no `resources:` section. docs/feff.md shows one.")
    chosen = {key: value for key, value in given.items() if value is not None}
    section = merged(content.get(name), chosen) if chosen else content.get(name)
    return kind.checked(section, str(file or "options"), [name] if file else [])


@contextmanager
def dispatch_from(file: Path | None) -> Iterator[Any]:
    """What sends training to the file's resources; None without a file."""
    from alxas.oracle.resources import Resources
    from alxas.oracle.workers import Workers

    with Workers(section_of(Resources, "resources", file)) as workers:
        yield workers.train if file else None
