"""The cells of a line of text, and the numbers in them."""

import csv
import re
from collections.abc import Sequence

import numpy as np

from alxas.errors import AlxasError

_MISSING = {"", "nan", "-nan", "inf", "-inf", "+inf", "na", "n/a", "#n/a", "null", "none", "-"}
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#num!", "#ref!"}
_NOTATIONS = {
    decimal: re.compile(
        rf"""[+-]?
        (?: (?: \d+ | [1-9]\d{{0,2}} (?:[{grouping} '’]\d{{3}})+ ) (?:[{decimal}]\d+ | {bare_point})?
          | [{decimal}]\d+ )
        (?: [eEdD][+-]?\d+ )?""",
        re.VERBOSE,
    )
    for decimal, grouping, bare_point in ((".", ",", r"\."), (",", ".", ""))
}
"""A number, by its decimal mark. The other mark may group thousands, and Fortran writes an exponent with D."""


def split_cells(line: str, separator: str | None) -> list[str]:
    """`None` separates at any white space."""
    if separator and '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip(" \t\"'") for cell in cells]


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or cell.lower() in _SPREADSHEET_ERRORS


def is_number(cell: str) -> bool:
    return bool(_NOTATIONS["."].fullmatch(cell) or _NOTATIONS[","].fullmatch(cell))


def to_numbers(rows: Sequence[Sequence[str]]) -> np.ndarray:
    """(rows, columns), NaN for text and empty cells.

    `1,003` is a thousand and three or just over one, so the decimal mark is never judged from one cell. It is the
    one that fits the whole column or, where both do, the rest of the table.
    """
    columns = [[cell if is_number(cell) else "" for cell in column] for column in zip(*rows, strict=True)]
    fitting = [_fitting_marks(column) for column in columns]
    proven = {marks[0] for marks in fitting if len(marks) == 1}
    numbers = []
    for column, marks in zip(columns, fitting, strict=True):
        possible = marks if len(marks) == 1 else list(proven)
        decimal = possible[0] if len(possible) == 1 else _only_mark(column)
        plain = str.maketrans({**dict.fromkeys(".,'’ "), decimal: ".", "d": "e", "D": "e"})
        numbers.append([float(cell.translate(plain) or "nan") for cell in column])
    return np.nan_to_num(np.array(numbers).T, nan=np.nan, posinf=np.nan, neginf=np.nan)


def _fitting_marks(column: list[str]) -> list[str]:
    misfits = {
        mark: next((cell for cell in column if cell and not notation.fullmatch(cell)), None)
        for mark, notation in _NOTATIONS.items()
    }
    if all(misfits.values()):
        raise AlxasError(f"a column holds both {misfits[',']!r} and {misfits['.']!r}. Use one decimal mark.")
    return [mark for mark, misfit in misfits.items() if misfit is None]


def _only_mark(column: list[str]) -> str:
    """Where every mark has three digits after it, it is a decimal mark unless the column also holds plain hundreds."""
    marked = next((cell for cell in column if "," in cell or "." in cell), "")
    if marked and any(len(cell) == 3 and cell.isdecimal() for cell in column):
        raise AlxasError(f"{marked!r} may hold a decimal mark or a thousands separator. Save it without separators.")
    return "," if "," in marked else "."
