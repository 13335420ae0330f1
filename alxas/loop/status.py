"""How far a run is, read without disturbing it."""

import time
from pathlib import Path

from alxas.dataset.store import Store
from alxas.loop.history import read_history
from alxas.loop.run_folder import DATASET, HISTORY, MARKER, SUMMARY, damaged, is_running, read_json, read_marker


def status(folder: Path) -> dict[str, object]:
    fixed = read_marker(folder)["fixed"]
    summary = read_json(folder / SUMMARY)
    if summary is not None and not (isinstance(summary, dict) and "answer" in summary):
        raise damaged(folder / SUMMARY)
    history = read_history(folder)
    is_campaign = "experiment" in fixed
    is_finished = bool(summary if is_campaign else history.stop)
    lines: dict[str, object] = {"state": _state(folder, is_finished)}
    lines |= {key: fixed[key] for key in ("experiment", "absorber", "recipe") if key in fixed}
    last = max(path.stat().st_mtime for path in (folder / MARKER, folder / HISTORY, folder / DATASET) if path.exists())
    lines["last progress"] = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(last))
    if (folder / DATASET).exists() and (folder / DATASET).stat().st_size:
        with Store(folder / DATASET, read_only=True) as store:
            rows = store.contents()
        for name, column in (("FEFF runs", "runs"), ("labels", "labels"), ("failures", "failures")):
            lines[name] = sum(row[column] for row in rows)
    if history.rounds:
        latest = history.rounds[-1]
        lines["round"] = f"{latest.round}: {latest.uncertain} of {latest.proposed} sites uncertain, {latest.sent} sent"
    return lines | ({"answer": summary["answer"]} if summary else {})


def _state(folder: Path, is_finished: bool) -> str:
    if is_running(folder):
        return "running"
    return "finished" if is_finished else "stopped; the same command resumes it"
