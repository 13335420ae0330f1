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
    """Rank candidate structures against a measured scan."""
    section: dict[str, Any] = {"structures": candidates, "spectrum": str(target), "column": column, "window": window}
    section |= {"use": use, "temperature": temperature}
    run_and_tell(config, overrides, options.fit_settings("identify", section, absorber, edge, as_is, device), out)
