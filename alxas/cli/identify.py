from pathlib import Path
from typing import Annotated, Any

import typer

from alxas.cli import options
from alxas.cli.campaign import run_and_tell


def identify(
    candidates: Annotated[list[str], typer.Argument(help="Structure files, or folders of them.", show_default=False)],
    target: Annotated[Path, typer.Option(help="The measured scan: XDI, Athena, columns, CSV or xmu.dat.")],
    absorber: options.Absorber,
    out: options.OutFolder,
    column: options.Column = None,
    use: options.Use = None,
    edge: options.Edge = None,
    temperature: options.Temperature = None,
    window: options.Window = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    as_is: options.AsIs = False,
    device: options.Device = None,
) -> None:
    """Rank candidate structures against a measured scan, or say that none fits."""
    section = {"structures": candidates, "spectrum": str(target), "column": column, "window": window}
    given: dict[str, Any] = {"experiment": "identify", "absorber": absorber, "as_is": as_is or None, "device": device}
    given |= {"feff": {"edge": edge and edge.upper()}, "identify": section | {"use": use, "temperature": temperature}}
    run_and_tell(str(config) if config else None, overrides, options.without_none(given), out)
