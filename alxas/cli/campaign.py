import shutil
from pathlib import Path
from typing import Annotated

import typer

from alxas.cli import options
from alxas.errors import AlxasError

app = options.group("Run experiments from a YAML file or a preset.")
Folder = Annotated[Path, typer.Argument(help="A run's folder.", show_default=False)]
_PRESETS = "distortion, random, generalization, screening, trajectory, refine, mixture, identify or series"


@app.command()
def run(
    source: Annotated[str, typer.Argument(metavar="FILE|PRESET", help=f"A YAML file, or {_PRESETS}.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="By default runs/NAME.")] = None,
    overrides: options.Overrides = None,
    device: options.Device = None,
) -> None:
    """Run a campaign. The same command again resumes it."""
    run_and_tell(source, overrides, {"device": device} if device else {}, out or Path("runs", Path(source).stem))


def run_and_tell(source: str | Path | None, overrides: list[str] | None, given: dict, out: Path) -> None:
    from alxas.campaign.run import run_campaign
    from alxas.campaign.schema import load_campaign
    from alxas.progress import Progress

    campaign = load_campaign(source, overrides, given)
    with Progress.on_terminal() as progress:
        try:
            summary = run_campaign(campaign, out, progress)
        except KeyboardInterrupt:
            progress.note("Stopped. Every finished label is kept, and the same command resumes.")
            raise
    print(f"{summary['answer']}\nFEFF runs: {summary['feff_runs']:,}. Report: {out / 'report.html'}")


@app.command()
def init(preset: Annotated[str, typer.Argument(help=f"One of {_PRESETS}.")]) -> None:
    """Copy a preset and its example inputs into this folder, to edit."""
    from alxas.files import presets
    from alxas.settings import suggest

    if (source := presets().get(preset.lower())) is None:
        raise AlxasError(f"{preset!r} is no preset. {suggest(preset, presets())}")
    if (target := Path(source.name)).exists():
        raise AlxasError(f"{target} exists already. Move it away first.")
    for file in (path for path in source.parent.glob("inputs/**/*") if path.is_file()):
        copy = file.relative_to(source.parent)
        if f"inputs/{copy.parts[1]}" in source.read_text(encoding="utf-8") and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    shutil.copyfile(source, target)
    print(f"Wrote {target}. Edit it, then: alxas campaign run {target}")


@app.command()
def status(folder: Folder) -> None:
    """Say how far a run is. Works while it runs."""
    from alxas.loop.status import status as status_of

    print("\n".join(f"{name:14}{value}" for name, value in status_of(folder).items()))


@app.command()
def report(folder: Folder) -> None:
    """Make report.html and the figures again from a finished run's tables."""
    from alxas.loop.run_folder import read_marker
    from alxas.report.page import render

    read_marker(folder)
    print(f"Wrote {render(folder)}.")
