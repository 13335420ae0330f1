"""Typed settings. An unknown key or a wrong value is refused with its place and the nearest valid one."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from alxas.errors import AlxasError

MOST_YAML_BYTES = 1 << 20

Paths = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given), Field(min_length=1)
]
"""One path, or a list of them."""


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        given = {_as_key(key): value for key, value in given.items()}
        for key in given:
            if key not in cls.model_fields:
                homes = [f"{name}.{key}" for name, section in _sections(cls).items() if key in section.model_fields]
                hint = f"Did you mean {' or '.join(map(repr, homes))}?" if homes else suggest(key, cls.model_fields)
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", {"key": key, "hint": hint})
        return {key: _in_own_case(value, cls.model_fields[key].annotation) for key, value in given.items()}

    @classmethod
    def checked(cls, given: Any, source: str, prefix: Sequence[str] = ()) -> Self:
        """The settings, or an error that names `source` and the key."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise AlxasError(_explain(error.errors()[0], source, prefix)) from None


def _sections(kind: type[Settings]) -> dict[str, type[Settings]]:
    """Those of its settings that hold further ones."""
    return {
        name: part
        for name, field in kind.model_fields.items()
        for part in (field.annotation, *get_args(field.annotation))
        if isinstance(part, type) and get_origin(part) is None and issubclass(part, Settings)
    }


def _as_key(text: object) -> str:
    """`Time-Limit` is `time_limit`."""
    return str(text).strip().lower().replace("-", "_")


def _in_own_case(value: Any, annotation: Any) -> Any:
    """A choice such as `Scattering` or `l3`, spelled as its setting spells it; an empty section as one."""
    if value is None and isinstance(annotation, type) and issubclass(annotation, Settings):
        return {}
    choices = [
        choice
        for part in (annotation, *get_args(annotation))
        if get_origin(part) is Literal
        for choice in get_args(part)
    ]
    return next((choice for choice in choices if choice.lower() == str(value).strip().lower()), value)


def suggest(word: str, valid: Iterable[str]) -> str:
    valid = list(valid)
    nearest = difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(valid)}."


def _explain(error: ErrorDetails, source: str, prefix: Sequence[str]) -> str:
    place = [*prefix, *error["loc"]]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "unknown_key":
        place.append(error["ctx"]["key"])
    elif error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        message = f"{error['input']!r} is not valid. {suggest(str(error['input']), choices)}"
    elif error["type"] == "missing":
        message = "this setting is required."
    elif error["type"] != "value_error":
        message = f"{message}, not {error['input']!r:.60}."
    return ": ".join(filter(None, [source, ".".join(map(str, place)), message]))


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
            if (name := _as_key(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is set twice", problem_mark=key.start_mark)
            seen.add(name)
        return {_as_key(key): value for key, value in super().construct_mapping(node, deep).items()}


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
        for key in reversed(_as_key(path).split(".")):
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
