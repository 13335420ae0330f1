"""Why FEFF gave no spectrum, from what it printed. This module needs only the standard library."""

import re
import textwrap
from itertools import pairwise

_OWN_STOP = re.compile(r"\b[A-Z]{4,}-\d\b|bad counts")
_RUNTIME_ERROR = re.compile(r"forrtl:|Fortran runtime error|Program received signal")
_STAGE_FAILED = re.compile(r"stage '(\w+)' failed.*?: (?:worker |exited )(.*)")
_STAGE_STARTED = re.compile(r"Starting FEFF\d* module (\w+)")
_NOISE = re.compile(r"\d*$|Image +PC|#\d+ +0x|\S+ +[0-9A-F]{16} |Launching FEFF|Error termination|Backtrace for")


def crash_reason(status: int, terminal: str, marker: str) -> str:
    """Which stage died and why. `marker` is the text of `.feff.error`, which a stage wipes when it ends well."""
    printed = terminal.partition(".feff.error:")[0]
    failed = _STAGE_FAILED.search(printed)
    lines = [line.strip() for line in printed[: failed.start() if failed else None].splitlines()]
    lines = [line for line in lines if not _NOISE.match(line)]
    stops = [_with_explanation(line, before) for before, line in pairwise(["", *lines]) if _OWN_STOP.search(line)]
    errors = [line for line in lines if _RUNTIME_ERROR.search(line)]
    signals = [failed[2]] if failed and "signal" in failed[2] else []
    why = " ".join(stops[-1:] or errors[-1:] or signals or lines[-2:] or ["it printed nothing"])
    why = re.sub(r"\S*/alxas-feff-[^/\s]*/", "", why)  # the job's own folder would make every reason differ
    stage = failed or _STAGE_STARTED.search(marker)
    what = f"FEFF's stage {stage[1]} stopped" if stage else f"FEFF stopped with status {status} and no spectrum"
    return f"{what}: {textwrap.shorten(why, 300, placeholder=' …')}"


def _with_explanation(stop: str, line_before: str) -> str:
    """A line with numbers in it is left out: it would keep failures of one kind from being counted together."""
    return stop if re.search(r"\d", line_before) else f"{line_before} {stop}"


def would_recur(reason: str) -> bool:
    """FEFF's stop codes, such as CORVAL-1, recur for the same input. Other deaths may be the machine's."""
    return _OWN_STOP.search(reason) is not None
