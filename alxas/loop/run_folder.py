"""A run's folder: held by one process at a time, and always in a state to resume from."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from alxas.dataset.labels import Theory
from alxas.dataset.store import Store
from alxas.errors import AlxasError
from alxas.files import claim_folder, write_text

FORMAT_VERSION = 1
DATASET = "dataset.sqlite"
HISTORY = "loop.json"
MODEL = "model"
SUMMARY = "summary.json"
MARKER, _LOCK = "run.json", ".lock"


class RunFolder:
    """`fixed` holds what may not change when the run resumes."""

    def __init__(self, path: str | Path, fixed: dict[str, Any] | None = None) -> None:
        self.path = Path(path)
        claim_folder(self.path, MARKER, "an alxas run")
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.path / _LOCK, timeout=1))
            except Timeout:
                raise AlxasError(
                    f"Another run is using {path}. Wait for it, or choose another folder. In a notebook it may be an "
                    "earlier cell's: open a RunFolder in a `with` block."
                ) from None
            self._marker: dict[str, Any] = (
                read_marker(self.path) if (self.path / MARKER).exists() else {"alxas_run": FORMAT_VERSION, "fixed": {}}
            )
            self.fix(fixed or {})
            self.store = stack.enter_context(Store(self.path / DATASET))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def fix(self, values: dict[str, Any]) -> None:
        """Records the values; or, when the run resumes, refuses any that have changed."""
        fixed = self._marker["fixed"]
        values = json.loads(json.dumps(values))  # as they would be read back
        for key, value in values.items():
            if fixed.get(key, value) != value:
                raise AlxasError(
                    f"{self.path} {_difference(key, fixed[key], value)}. "
                    "Change it back, or choose another output folder (-o)."
                )
        fixed.update(values)
        self.write(MARKER, self._marker)

    def fix_theory(self, theory: Theory) -> None:
        self.fix({"FEFF recipe": theory.recipe, "FEFF engine": theory.engine})

    def read(self, name: str) -> Any:
        return read_json(self.path / name)

    def read_as[Record: BaseModel](self, kind: type[Record], name: str) -> Record:
        """With its defaults where there is no such file."""
        try:
            return kind.model_validate(self.read(name) or {})
        except ValidationError:
            raise damaged(self.path / name) from None

    def write(self, name: str, content: Any) -> None:
        write_text(self.path / name, json.dumps(content, indent=1) + "\n")


def _difference(key: str, then: object, now: object) -> str:
    """A digest's value would tell a reader nothing."""
    if "digest" in key:
        return f"was started on other inputs ({key})"
    return f"was started with {key} = {then}, and cannot go on with {now}"


def read_json(path: Path) -> Any:
    """The file's content, or None where there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except ValueError:
        raise damaged(path) from None


def damaged(path: Path) -> AlxasError:
    return AlxasError(f"{path} is damaged. It was left untouched.")


def read_marker(folder: Path) -> dict[str, Any]:
    marker = read_json(folder / MARKER)
    if not isinstance(marker, dict) or not isinstance(marker.get("alxas_run"), int):
        raise AlxasError(f"{folder} is not the folder of an alxas run, or not yet.")
    if marker["alxas_run"] > FORMAT_VERSION:
        raise AlxasError(
            f"{folder} has run format {marker['alxas_run']}, from a newer alxas. Upgrade alxas to open it."
        )
    if not isinstance(marker.get("fixed"), dict):
        raise damaged(folder / MARKER)
    return marker


def is_running(folder: Path) -> bool:
    try:
        with FileLock(folder / _LOCK, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that we may only read
        return False
