"""A table of numbers under any header, as beamlines, Athena and spreadsheets write them."""

import re
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from alxas.errors import AlxasError

_COMMENT = "#*!%"
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "-"}
_UNITS = re.compile(r"[(\[].*[)\]]|k?ev|a\.?u\.?|arb\.?|units?", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    header: list[str]
    """The lines above the numbers."""
    names: list[str] | None
    values: np.ndarray  # (rows, columns), NaN for an empty cell


def parse_columns(text: str, source: str) -> Columns:
    """The longest run of rows with one number of columns, by the separator that makes it longest."""
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;\"'|")]
    separator, rows = max(
        ((one, _longest_run(lines, one)) for one in (None, "\t", ";", ",", "|")), key=lambda found: _size(found[1])
    )
    if len(rows) < 8:
        raise AlxasError(f"{source}: no table of at least 8 rows of numbers was found.")
    width, (first, _), (last, _) = len(rows[0][1]), rows[0], rows[-1]
    # Rows of the same table beyond a broken line must not be dropped in silence.
    beyond = [
        number
        for number, line in lines
        if not first <= number <= last and len(_numbers(line, separator) or ()) == width
    ]
    if nearby := [number for number in beyond if number > last or number == _above(lines, first, 2)]:
        broken = (
            next(number for number, line in lines if number > last and not _is_comment(line))
            if nearby[-1] > last
            else _above(lines, first, 1)
        )
        if nearby[-1] > last or _starts_with_number(dict(lines)[broken]):
            raise AlxasError(
                f"{source}: line {broken} breaks the table: {dict(lines)[broken].strip()[:60]!r}. Mend it, or keep one scan."
            )
    values = np.array([row for _, row in rows])
    filled = np.isfinite(values).any(axis=0)
    header = [line for number, line in lines if number < first]
    names = _names(header, separator, width)
    return Columns(
        header, names and [name for name, keep in zip(names, filled, strict=True) if keep], values[:, filled]
    )


def _size(rows: list[tuple[int, list[float]]]) -> int:
    return len(rows)


def _above(lines: list[tuple[int, str]], number: int, steps: int) -> int:
    earlier = [0] * steps + [one for one, _ in lines if one < number]
    return earlier[-steps]


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"')[:1] in _COMMENT


def _starts_with_number(line: str) -> bool:
    return bool(re.match(r'[\s"]*[-+]?\.?\d', line))


def _longest_run(lines: list[tuple[int, str]], separator: str | None) -> list[tuple[int, list[float]]]:
    parsed = ((number, _numbers(line, separator) or []) for number, line in lines if not _is_comment(line))
    runs = (list(run) for width, run in groupby(parsed, lambda row: len(row[1])) if width > 1)
    return max(runs, key=len, default=[])


def _cells(line: str, separator: str | None) -> list[str]:
    """Splits outside double quotes."""
    if separator is None:
        return [cell.strip("\"'") for cell in line.split()]
    cells = (
        re.split(re.escape(separator) + r'(?=(?:[^"]*"[^"]*")*[^"]*$)', line) if '"' in line else line.split(separator)
    )
    return [cell.strip().strip("\"'").strip() for cell in cells]


def _numbers(line: str, separator: str | None) -> list[float] | None:
    cells = _cells(line, separator)
    if (
        separator is None
        and "." not in line
        and any(cell.count(",") for cell in cells)
        and line.count(",") < len(cells) - 1
    ):
        return None
    try:
        values = [np.nan if cell.lower() in _MISSING else float(_plain(cell)) for cell in cells]
    except ValueError:
        return None
    return values if np.isfinite(values).any() else None


def _plain(cell: str) -> str:
    """A number without grouping, with a decimal point, and with Python's signs and exponent."""
    cell = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", cell).replace("−", "-").lower().replace("d", "e")
    if cell.endswith(","):
        raise ValueError(cell)
    grouping = "," if cell.rfind(".") > cell.rfind(",") else "." if "," in cell else " "
    return cell.replace(grouping, "").replace(",", ".")


def _names(header: list[str], separator: str | None, width: int) -> list[str] | None:
    """From the last lines above the numbers, or else from XDI's Column fields."""
    for line in reversed(header[-3:]):
        line = re.sub(r"^\s*(#L\b|[#*!%]+)", "", line)
        for cells in (_cells(line, separator), re.split(r"\s{2,}|\t", line.strip()), _with_units(line.split())):
            if len(cells) == width and any(
                cell and not _UNITS.fullmatch(cell) and re.search("[A-Za-zµμ]", cell) for cell in cells
            ):
                return cells
    fields = dict(re.findall(r"#\s*column\.(\d+):\s*(.*\S)", "\n".join(header), re.IGNORECASE))
    return (
        [fields[str(number + 1)] for number in range(width)]
        if list(fields) == [str(n + 1) for n in range(width)]
        else None
    )


def _with_units(words: list[str]) -> list[str]:
    """Joins `Energy (eV)` into one name."""
    names: list[str] = []
    for word in words:
        if names and _UNITS.fullmatch(word):
            names[-1] += f" {word}"
        else:
            names.append(word)
    return names
