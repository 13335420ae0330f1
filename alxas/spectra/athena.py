"""Athena projects, as Demeter and Larch write them. The older format is Perl; it is parsed and never evaluated."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from alxas.errors import AlxasError
from alxas.spectra.temperature import stated_temperature

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"{_STRING}|[][(){{}},]", re.DOTALL)
_ESCAPE = re.compile(r"\\x\{([0-9a-fA-F]{1,5})\}|\\(.)")
_SAMPLE_TEMPERATURE = re.compile(
    r"""sample['"]\s*(?:=>|[:,])\s*\{[^{}]*?temperature['"]\s*(?:=>|:)\s*['"]([^'"]*)""", re.I
)


@dataclass(frozen=True)
class Group:
    """One entry of Athena's list of data."""

    key: str
    args: dict[str, Any]
    x: list[Any]
    y: list[Any]
    metadata: str
    """The text in which the XDI fields of the imported file may be found."""

    @property
    def label(self) -> str:
        return str(self.args.get("label") or self.args.get("name") or self.key)

    @property
    def is_absorption(self) -> bool:
        """False for χ(k), and for a lone detector's signal."""
        flagged = self._has("is_chi") or self._has("not_data")
        return not flagged and self.args.get("datatype") not in ("chi", "detector", "background")

    @property
    def temperature(self) -> float | None:
        fields = [f"Sample.temperature: {value}" for value in _SAMPLE_TEMPERATURE.findall(self.metadata)]
        return stated_temperature([*fields, self.label])

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The energy in eV, with the shift that Athena stores beside it, and μ."""
        try:
            energy, mu = np.array([self.x, self.y], float)
            return energy + float(self.args.get("bkg_eshift") or 0), mu
        except ValueError, TypeError:
            raise AlxasError("this group is damaged. Export the spectrum from Athena as columns.") from None

    def is_reference(self, earlier: dict[str, Group]) -> bool:
        """Athena reads a reference channel after its sample, from one file, ties the two and labels it `  Ref …`."""
        sample = earlier.get(str(self.args.get("referencegroup"))) or earlier.get(str(self.args.get("reference")))
        same_file = sample is not None and self._has("file") and sample.args.get("file") == self.args["file"]
        named = self.label.lstrip().startswith("Ref ") and (self.label[0] == " " or sample is not None)
        return self._has("is_ref") or same_file or named

    def _has(self, name: str) -> bool:
        return str(self.args.get(name) or 0) not in ("0", "0.0")


def is_project(text: str) -> bool:
    """The title is the first line of a Perl project, and one of the entries of a JSON one."""
    return bool(re.search(r"Athena\sproject\sfile", text if text.lstrip().startswith("{") else text[:500]))


def parse_project(text: str) -> list[Group]:
    """Every group, in the project's order."""
    text = text.replace("\r", "\n")
    if not text.lstrip().startswith("{"):
        return [_perl_group(record) for record in re.split(r"^[ \t]*\$old_group\b", text, flags=re.MULTILINE)[1:]]
    try:
        project = json.loads(text)
        records = {key: project[key] for key in project.get("_____order") or project if not key.startswith("_____")}
        return [
            Group(
                key,
                dict(record["args"]),
                record.get("x", []),
                record.get("y", []),
                json.dumps([record["args"], record.get("xdi")]),
            )
            for key, record in records.items()
            if isinstance(record, dict)
        ]
    except ValueError, KeyError, TypeError, RecursionError:
        raise AlxasError("this Athena project is damaged. Export the spectrum from Athena as columns.") from None


def _perl_group(record: str) -> Group:
    key = re.search(_STRING, record)
    args = _perl_list(record, "args")
    # Without its arguments a group has lost its energy shift, so it counts as damaged.
    x, y = (_perl_list(record, name) if args else [] for name in "xy")
    return Group(str(key and _scalar(key[0])), dict(zip(map(str, args[::2]), args[1::2], strict=False)), x, y, record)


def _perl_list(record: str, name: str) -> list[str | None]:
    """The items of `@name = (…);`. A nested list or hash stays one item. Empty if it is missing or cut short."""
    if not (opening := re.search(rf"^[ \t]*@{name}\s*=\s*\(", record, re.MULTILINE)):
        return []
    items, start, depth = [], opening.end(), 0
    for token in _TOKEN.finditer(record, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0 or (depth == 0 and token[0] == ","):
            items.append(record[start : token.start()].strip())
            start = token.end()
        if depth < 0:
            return [_scalar(item) for item in items if item]
    return []


def _scalar(item: str) -> str | None:
    if item[0] in "'\"":
        return _ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1], 16)), item[1:-1])
    return None if item in ("undef", "None") else item
