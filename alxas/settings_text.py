"""Settings as users write them: a YAML file, and `--set` assignments on top."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from alxas.errors import AlxasError
from alxas.settings import as_key

MOST_YAML_BYTES = 1 << 20


class _Loader(yaml.BaseLoader):
    """Leaves every value as text for its setting to interpret, so `NO` and `12:00:00` stay what was typed."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="write the value out, not an alias", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value.lower() in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := as_key(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is set twice", problem_mark=key.start_mark)
            seen.add(name)
        return {as_key(key): value for key, value in super().construct_mapping(node, deep).items()}


def _parse(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        cure = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise AlxasError(f"{source}: line {line}: {error.problem}.{cure}") from None
    except yaml.YAMLError:
        raise AlxasError(f"{source} is not YAML text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MOST_YAML_BYTES:
        raise AlxasError(f"{path} is over 1 MB, too large for a settings file.")
    content = _parse(path.read_bytes(), str(path)) or {}
    if not isinstance(content, dict):
        raise AlxasError(f"{path}: expected lines of the form `key: value`.")
    return content


def with_overrides(content: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Applies `section.key=value` assignments, whose values are YAML."""
    for override in overrides:
        path, equals, text = override.partition("=")
        if not equals:
            raise AlxasError(f"--set {override}: expected KEY=VALUE, such as loop.budget=50.")
        value = _parse(text, f"--set {path}")
        for key in reversed(as_key(path).split(".")):
            value = {key: value}
        content = merged(content, value)
    return content


def merged(base: Any, changes: Any) -> Any:
    """Sections merge key by key. A section whose keys are numbers changes, or appends, those entries of a list."""
    if not isinstance(changes, dict) or not changes:
        return base if changes == {} and isinstance(base, dict) else changes
    if all(key.isdecimal() for key in changes) and not isinstance(base, dict):
        entries = dict(enumerate(base if isinstance(base, list) else []))
        for key, value in changes.items():
            entries[int(key)] = merged(entries.get(int(key)), value)
        return list(entries.values())
    base = base if isinstance(base, dict) else {}
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}
