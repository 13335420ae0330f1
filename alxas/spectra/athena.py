"""Athena projects. The older format is Perl source; it is parsed as text and never evaluated."""

import json
import re

import numpy as np

from alxas.errors import AlxasError

_VALUE = re.compile(r"'((?:[^'\\]|\\.)*)'|\"((?:[^\"\\]|\\.)*)\"|([^,\s'\"]+)")


def is_project(text: str) -> bool:
    return "Athena project file" in text[:300]


def parse_project(text: str, source: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Energy and μ of each group of μ(E) data, by label, with Athena's energy shift applied."""
    groups: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    try:
        for record in _json_records(text) if text.lstrip().startswith("{") else _perl_records(text):
            args = record["args"]
            if str(args.get("is_chi", 0)) != "1" and args.get("datatype") != "chi":
                label = str(args.get("label", len(groups) + 1))
                energy = np.array(record["x"], float) + float(args.get("bkg_eshift") or 0)
                groups[f"{label} ({len(groups) + 1})" if label in groups else label] = (
                    energy,
                    np.array(record["y"], float),
                )
    except (ValueError, KeyError, TypeError):
        raise AlxasError(
            f"{source}: this Athena project is damaged. Export the spectrum from Athena as columns."
        ) from None
    return groups


def _json_records(text: str) -> list[dict]:
    return [record for record in json.loads(text).values() if isinstance(record, dict) and "x" in record]


def _perl_records(text: str) -> list[dict]:
    records = []
    for block in text.split("\n$old_group")[1:]:
        lists = re.findall(r"^@(args|x|y) = \((.*?)\);\s*$", block, re.MULTILINE | re.DOTALL)
        record: dict = {
            name: ["".join(parts) for parts in _VALUE.findall(re.sub(r",\[[^\]]*\]", ",''", body))]
            for name, body in lists
        }
        record["args"] = dict(zip(record["args"][::2], record["args"][1::2], strict=False))
        records.append(record)
    return records
