"""The command line: one thin module per verb. Each imports what it needs only when it runs."""

import atexit
import errno
import gc
import io
import os
import signal
import sys

import typer

from alxas.cli import campaign, data, distil, doctor, evaluate, identify, label, predict, refine, train, tune
from alxas.cli.options import group
from alxas.errors import AlxasError

app = group(
    "Structure refinement and active learning for X-ray absorption spectra. Units are eV and Å.\n\n"
    "\b\nTo begin: alxas refine crystal.cif --target scan.xdi --absorber Fe -o runs/first"
)
app.add_typer(campaign.app, name="campaign")
app.add_typer(data.app, name="data")
for command in (
    refine.refine,
    identify.identify,
    predict.predict,
    label.label,
    train.train,
    evaluate.evaluate,
    tune.tune,
    distil.distil,
    doctor.doctor,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib.metadata import version as version_of

        print(f"alxas {version_of('alxas')}")
        raise typer.Exit


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is as orderly as Ctrl-C
    # Searching PyTorch's objects for garbage, as they are imported and again at the exit, costs tenths of a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # NumPy's idle threads would spin for 2²⁸ cycles, a tenth of a second, on the cores that PyTorch needs next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: a file's name may be in any encoding
    try:
        app(refine.with_targets_repeated(tune.with_lists_joined(sys.argv[1:])), prog_name="alxas")
    except AlxasError as error:
        sys.exit(f"alxas: {error}")
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = " Make room, then run the command again; what was saved is intact." if full else ""
        sys.exit(f"alxas: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.{cure}")
