"""One FEFF calculation, as a worker runs it. This module needs only the standard library."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from alxas.oracle.crashes import crash_reason, would_recur

KEPT_FILES = ("xmu.dat", "log1.dat", "phase.bin", "xsect.dat", "fms.inp")
PHASE_FILES = ("phase.bin", "xsect.dat")
EXAFS_PREFIX = "exafs/"  # before the names of the second pass's files
BUILT_IN = (sys.executable, "-P", str(Path(__file__).with_name("feff10_stages.py")))
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)  # as Python and as a shell report it
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Job:
    text: str
    second_tries: Mapping[str, str]
    command: Sequence[str]
    time_limit: float
    scratch: str | None
    exafs_text: str | None = None  # the input of a second pass in the same folder


@dataclass
class Outcome:
    files: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    lasting: bool = True
    runs: int = 1
    seconds: float = 0.0


def run_job(job: Job) -> Outcome:
    start = time.perf_counter()
    outcome = _attempt(job, job.text)
    for pattern, text in job.second_tries.items():
        if re.search(pattern, outcome.reason or ""):
            outcome = _attempt(job, text)
            outcome.runs = 2
            break
    outcome.seconds = time.perf_counter() - start
    return outcome


def on_lifeline(command: Sequence[str], owner: int | str, remove: str = "") -> list[str]:
    """The command, made to die with all its children once the process `owner` is gone."""
    return [sys.executable, "-P", str(Path(__file__).with_name("lifeline.py")), str(owner), remove, *command]


def scf_fault(log: str) -> str | None:
    """FEFF exits normally from an unconverged SCF; only its log tells."""
    return "Convergence not reached in the SCF" if "convergence not reached" in log.lower() else None


def read_files(folder: Path) -> dict[str, str]:
    return {name: (folder / name).read_text(errors="replace") for name in KEPT_FILES if (folder / name).is_file()}


def _attempt(job: Job, text: str) -> Outcome:
    scratch = job.scratch or os.environ.get("ALXAS_TMPDIR") or None
    with tempfile.TemporaryDirectory(prefix="alxas-feff-", dir=scratch, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        status = _run(job, text, folder)
        if status is None:
            return Outcome(reason=f"no result within the time limit of {job.time_limit:g} s", lasting=False)
        files = read_files(folder)
        if status != 0 or "xmu.dat" not in files:
            return _crash(folder, status)
        if fault := scf_fault(files.get("log1.dat", "")):
            return Outcome(files, fault)
        return Outcome(files | _exafs_files(job, folder))


def _exafs_files(job: Job, folder: Path) -> dict[str, str]:
    """The phase files of the second pass. A label is whole without them, so a failure here only leaves them out."""
    if job.exafs_text is None or not all((folder / name).is_file() for name in PHASE_FILES):
        return {}
    for name in PHASE_FILES:
        (folder / name).unlink()
    if _run(job, job.exafs_text, folder) != 0:
        return {}
    return {EXAFS_PREFIX + name: text for name, text in read_files(folder).items() if name in PHASE_FILES}


def _run(job: Job, text: str, folder: Path) -> int | None:
    """FEFF's exit status on this input, or None at the time limit."""
    (folder / "feff.inp").write_text(text)
    with (folder / "terminal.txt").open("wb") as terminal:
        process = subprocess.Popen(
            on_lifeline(job.command, os.getpid(), str(folder)),
            cwd=folder,
            env=os.environ | _ONE_THREAD,
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
        )
        try:
            status = process.wait(job.time_limit)
        except subprocess.TimeoutExpired:
            process.terminate()
            process.wait()
            return None
    if status in _TERMINATED:
        raise InterruptedError("FEFF was stopped from outside")  # no fault of the site's: Parsl sends the job again
    return status


def _crash(folder: Path, status: int) -> Outcome:
    marker = folder / ".feff.error"
    terminal = (folder / "terminal.txt").read_text(errors="replace")
    reason = crash_reason(status, terminal, marker.read_text(errors="replace") if marker.is_file() else "")
    return Outcome(reason=reason, lasting=would_recur(reason))
