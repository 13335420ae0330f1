"""Typed settings. An unknown key or a wrong value is refused with its place and the nearest valid one."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from alxas.errors import AlxasError

Paths = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given), Field(min_length=1)
]
"""One path, or a list of them."""


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        given = {as_key(key): value for key, value in given.items()}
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


def as_key(text: object) -> str:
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
