from pathlib import Path
from typing import Annotated, Any

import typer

from alxas.cli import options
from alxas.cli.campaign import run_and_tell


def refine(
    start: Annotated[str, typer.Argument(help="The starting structure.", show_default=False)],
    target: Annotated[Path, typer.Option(help="The measured spectrum: XDI, Athena, columns, CSV or xmu.dat.")],
    absorber: options.Absorber,
    out: options.OutFolder,
    column: Annotated[
        str | None, typer.Option(help="A name, a number from 1, A/B or ln(A/B); or an Athena group.")
    ] = None,
    window: Annotated[
        tuple[float, float] | None, typer.Option(help="The energies to fit between, in the file's eV.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(help="The start's own measured spectrum: fit the difference from it.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Further settings, as in `alxas campaign init refine`.")] = None,
    overrides: options.Overrides = None,
    as_is: options.AsIs = False,
    device: options.Device = None,
) -> None:
    """Find the geometry that explains a measured spectrum. The same command again resumes."""
    first: dict[str, Any] = {"spectrum": str(target), "absorber": absorber, "column": column, "window": window}
    first["reference"] = reference and {"spectrum": str(reference)}
    given: dict[str, Any] = {"experiment": "refine", "absorber": absorber, "as_is": as_is or None, "device": device}
    given = _without_none(given) | {"refine": {"structure": start, "targets": {"0": _without_none(first)}}}
    run_and_tell(str(config) if config else None, overrides, given, out)


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
