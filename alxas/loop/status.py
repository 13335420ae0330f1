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
    finished = summary if "experiment" in fixed else history.stop
    state = "running" if is_running(folder) else "finished" if finished else "stopped; the same command resumes it"
    lines: dict[str, object] = {"state": state}
    lines |= {key: fixed[key] for key in ("experiment", "absorber", "recipe") if key in fixed}
    last = max(path.stat().st_mtime for path in (folder / MARKER, folder / HISTORY, folder / DATASET) if path.exists())
    lines["last progress"] = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(last))
    if (folder / DATASET).exists() and (folder / DATASET).stat().st_size:
        with Store(folder / DATASET, read_only=True) as store:
            rows = store.contents()
        lines |= {
            name: sum(row[key] for row in rows)
            for name, key in (("FEFF runs", "runs"), ("labels", "labels"), ("failures", "failures"))
        }
    if history.rounds:
        latest = history.rounds[-1]
        lines["round"] = f"{latest.round}: {latest.uncertain} of {latest.proposed} sites uncertain, {latest.sent} sent"
    return lines | ({"answer": summary["answer"]} if summary else {})
