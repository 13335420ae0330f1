"""A table of numbers under any header, as beamlines, Athena and spreadsheets write them."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from alxas.errors import AlxasError

Rows = list[tuple[int, list[float]]]
"""Line numbers, and the numbers on those lines."""

_WORD = -np.inf  # stands for a cell of text
_COMMENT = "#*!%"
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "-"}
_UNITS = re.compile(r"[(\[].*[)\]]|k?ev|a\.?u\.?|arb\.?|units?", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    header: list[str]
    """The lines above the numbers."""
    names: list[str] | None
    values: np.ndarray  # (rows, columns), not finite for an empty cell or text


def parse_columns(text: str, source: str) -> Columns:
    """The longest run of rows with one number of columns, by the separator that makes it longest."""
    lines = [
        (number, line)
        for number, line in enumerate(unicodedata.normalize("NFKC", text).splitlines(), 1)
        if line.strip(" \t,;\"'|")
    ]
    tables = {separator: _runs(lines, separator) for separator in (None, "\t", ";", ",", "|")}
    separator = max(tables, key=lambda one: max(map(_quality, tables[one]), default=0))
    if len(rows := max(tables[separator], key=len, default=[])) < 8:
        raise AlxasError(f"{source}: no table of at least 8 rows of numbers was found.")
    first, width = rows[0][0], len(rows[0][1])
    # Rows of the same table beyond a broken line must not be dropped in silence.
    pieces = [run for run in tables[separator] if len(run[0][1]) == width and _belongs(run, rows)]
    if len(pieces) > 1:
        number, line = next(
            (number, line) for number, line in lines if number > pieces[0][-1][0] and not _is_comment(line)
        )
        raise AlxasError(f"{source}: line {number} breaks the table: {line.strip()[:60]!r}. Mend it, or keep one scan.")
    values = _values(rows)
    for row in np.flatnonzero(np.diff([number for number, _ in rows]) > 1):
        if row > 0 and np.diff(values[row - 1 : row + 2, 0]).prod() < 0:
            raise AlxasError(f"{source}: a second scan starts at line {rows[row + 1][0]}. Keep one scan.")
    # Empty columns at the end come from a trailing separator. Those before keep their place, so numbers stay true.
    used = 1 + np.flatnonzero(np.isfinite(values).any(axis=0))[-1]
    header = [line for number, line in lines if number < first]
    names = _names(header, separator, width) or _names(header, separator, used)
    return Columns(header, names and names[:used], values[:, :used])


def _quality(rows: Rows) -> float:
    """The number of rows, less a little for cells that are no numbers: a wrong separator leaves more of those."""
    return len(rows) - float((~np.isfinite(_values(rows))).mean())


def _values(rows: Rows) -> np.ndarray:
    return np.array([row for _, row in rows])


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"')[:1] in _COMMENT and not line.lstrip().lower().startswith("#n/a")


def _runs(lines: list[tuple[int, str]], separator: str | None) -> list[Rows]:
    parsed = ((number, _numbers(line, separator) or []) for number, line in lines if not _is_comment(line))
    return [
        list(run) for words, run in groupby(parsed, lambda row: [cell == _WORD for cell in row[1]]) if len(words) > 1
    ]


def _belongs(run: Rows, table: Rows) -> bool:
    """Whether these rows are data too, and not a few numbers in the header."""
    return run[0][0] >= table[0][0] or len(run) >= 8 or bool(np.isclose(run[-1][1][0], table[0][1][0], rtol=0.02))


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
    values = [_number(cell) for cell in cells]
    numbers = sum(value is not None and not np.isnan(value) for value in values)
    words = values.count(None)
    # A row may carry a word or two, such as the sample's name, but a sentence with numbers in it is no row.
    is_row = numbers > 0 and (not words or numbers >= max(2, words))
    return [_WORD if value is None else value for value in values] if is_row else None


def _number(cell: str) -> float | None:
    try:
        return np.nan if cell.lower() in _MISSING else float(_plain(cell))
    except ValueError:
        return None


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
