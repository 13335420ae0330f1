from pathlib import Path
from typing import Annotated, Any

import typer

from alxas.cli import options
from alxas.cli.campaign import run_and_tell
from alxas.errors import AlxasError


def refine(
    starts: Annotated[
        list[str],
        typer.Argument(
            metavar="START...",
            help="The starting structure. Several make a mixture, and may be measured standards or PROJECT:GROUP.",
            show_default=False,
        ),
    ],
    targets: Annotated[
        list[str],
        typer.Option(
            "--target",
            help="The measured scan: XDI, Athena, columns, CSV or xmu.dat. Several, a folder, or a project of several "
            "groups make a series.",
        ),
    ],
    absorber: options.Absorber,
    out: options.OutFolder,
    column: options.Column = None,
    use: options.Use = None,
    edge: options.Edge = None,
    temperature: options.Temperature = None,
    window: options.Window = None,
    merge: Annotated[bool, typer.Option("--merge", help="The scans are repeats: align and merge them.")] = False,
    reference: Annotated[
        Path | None, typer.Option(help="The start's own measured spectrum: fit the difference from it.")
    ] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    as_is: options.AsIs = False,
    device: options.Device = None,
) -> None:
    """Fit a structure or a mixture to a scan, or to a series.

    The same command again resumes.
    """
    section: dict[str, Any] = {"structure": starts[0] if len(starts) == 1 else starts}
    section |= {"use": use, "temperature": temperature}
    taken = {"column": column, "window": window}
    if merge or not _is_series(targets, column):
        experiment = "refine"
        first = {"spectrum": targets[0], "absorber": absorber, "repeats": targets[1:] if merge else None}
        section["targets"] = {"0": first | taken | {"reference": reference and {"spectrum": str(reference)}}}
    elif reference:
        raise AlxasError("--reference takes one scan, and these are a series. Give one --target, or --merge.")
    else:
        experiment = "series"
        section |= {"spectra": targets} | taken
    run_and_tell(config, overrides, options.fit_settings(experiment, section, absorber, edge, as_is, device), out)


def with_targets_repeated(arguments: list[str]) -> list[str]:
    """Lets `refine START --target *.xdi` take every file as a scan. The parser would take all but the first for
    further starts, and fit a mixture."""
    if arguments[:1] != ["refine"] or "".join(arguments[1:2]).startswith("-"):
        return arguments
    repeated: list[str] = []
    for word in arguments:
        if repeated[-2:-1] == ["--target"] and not word.startswith("-"):
            repeated.append("--target")
        repeated.append(word)
    return repeated


def _is_series(targets: list[str], column: str | None) -> bool:
    from itertools import islice

    from alxas.spectra.measured import read_spectra

    first = Path(targets[0])
    if len(targets) > 1 or first.is_dir():
        return True
    return first.is_file() and len(list(islice(read_spectra(first, column), 2))) > 1
