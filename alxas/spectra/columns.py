"""The tables of numbers in a text, under any header, as beamlines, Athena and spreadsheets write them."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from alxas.errors import AlxasError
from alxas.spectra.cells import is_missing, is_number, split_cells, to_numbers

FEWEST_ROWS = 8
_LONGEST_HEADER_TABLE = 20  # rows. A header may tabulate the regions of its scan.
_SAMPLED_LINES = 3000
_SEPARATORS = ("\t", ";", "|", None, ",")  # the first wins a tie: spaces may group digits, and commas mark decimals
_COMMENT = re.compile(r'[\s"]*(?:#(?!n/a|[\w/]+!)|[*!%]|//)', re.I)
_SCAN_START = re.compile(r"#S\s|#\s*XDI/")  # in SPEC and XDI files


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    cells: list[str]
    shape: tuple[bool, ...] | None
    """For a row of a table, which of its cells are words."""
    is_comment: bool = False


@dataclass
class Table:
    """The lines of one table, not yet turned into numbers."""

    header: list[str]
    separator: str | None
    rows: list[Line] = field(default_factory=list)
    broken_by: Line | None = None

    def values(self) -> np.ndarray:
        """(rows, columns), NaN for text and empty cells. Empty columns keep their place, so that numbers stay true."""
        if line := self.broken_by:
            raise AlxasError(f"line {line.number} breaks the table: {line.text.strip()[:60]!r}. Mend or delete it.")
        if len(self.rows) < FEWEST_ROWS:
            raise AlxasError(f"it has only {len(self.rows)} rows.")
        values = to_numbers([row.cells for row in self.rows])
        return values[:, : 1 + np.flatnonzero(np.isfinite(values).any(axis=0))[-1]]


def find_tables(text: str) -> list[Table]:
    """One for each header. No row of a table is dropped in silence: what interrupts it is a comment, or breaks it."""
    texts = unicodedata.normalize("NFKC", text).replace("−", "-").splitlines()
    filled = [(number, line) for number, line in enumerate(texts, 1) if line.strip(" \t,;\"'|\x1a")]
    sample = filled[:: 1 + len(filled) // _SAMPLED_LINES]
    used = [mark for mark in _SEPARATORS if mark is None or any(mark in line for _, line in sample)]
    separator = max(used, key=lambda mark: _quality([_line(*line, mark) for line in sample]))
    lines = [_line(*line, separator) for line in filled]
    shapes = Counter(line.shape for line in lines if line.shape)
    if max(shapes.values(), default=0) < FEWEST_ROWS:
        raise AlxasError(f"no table of at least {FEWEST_ROWS} rows of numbers was found.")
    runs = [list(run) for _, run in groupby(lines, lambda line: line.shape)]
    return _assembled(runs, shapes.most_common(1)[0][0], separator)


def _line(number: int, text: str, separator: str | None) -> Line:
    if _COMMENT.match(text) or (separator != ";" and text.lstrip().startswith(";")):
        return Line(number, text, [], None, is_comment=True)
    cells = split_cells(text.partition(" # ")[0], separator)
    numbers = [is_number(cell) for cell in cells]
    words = tuple(not (numeric or is_missing(cell)) for numeric, cell in zip(numbers, cells, strict=True))
    # A row may carry a word or two, such as the sample's name, but a sentence with numbers in it is no row.
    is_row = len(cells) > 1 and sum(numbers) >= (max(2, sum(words)) if any(words) else 1)
    return Line(number, text, cells, words if is_row else None)


def _quality(lines: list[Line]) -> float:
    """The number of rows of one shape, less a little for cells that are no numbers: a wrong separator leaves more."""
    for shape, count in Counter(line.shape for line in lines if line.shape).most_common(1):
        row = next(line for line in lines if line.shape == shape)
        numbers = np.trim_zeros([is_number(cell) for cell in row.cells], "b")
        return count - (numbers.count(False) + sum(shape)) / (2 * len(shape))
    return 0


def _assembled(runs: list[list[Line]], usual_shape: tuple[bool, ...], separator: str | None) -> list[Table]:
    """`runs` are stretches of like lines. What is not data gathers in `between`, to be a header or an interruption."""
    tables: list[Table] = []
    between: list[Line] = []
    first_rows = next((run for run in runs if run[0].shape == usual_shape and len(run) >= FEWEST_ROWS), None)
    for run in runs:
        if run[0].shape != usual_shape:
            is_data = run[0].shape is not None and len(run) > _LONGEST_HEADER_TABLE
        elif tables:
            is_data = len(run) >= FEWEST_ROWS or not _jumps(tables[-1].rows, run[0]) or _starts_scan(between)
        else:
            is_data = first_rows is None or len(run) >= FEWEST_ROWS or _leads_to(run[-1], first_rows)
        if not is_data:
            between += run
            continue
        if not tables or _starts_scan(between) or _jumps(tables[-1].rows, run[0]):
            header = [line.text for line in between]
            # A scan under a mere title, such as `# second scan`, has the columns of the first.
            tables.append(Table(tables[0].header + header if tables and len(header) < 2 else header, separator))
        elif not tables[-1].broken_by:
            strays = (line for line in between if not line.is_comment and line.text not in tables[-1].header)
            tables[-1].broken_by = next(strays, None)
        tables[-1].rows += run
        between = []
    return tables


def _starts_scan(header: list[Line]) -> bool:
    return any(_SCAN_START.match(line.text) for line in header)


def _jumps(rows: list[Line], following: Line) -> bool:
    """Whether the row after an interruption cannot be of the same scan: its first steady column leaps, or goes back."""
    if following.shape != rows[0].shape:
        return True
    if len(rows) < FEWEST_ROWS:
        return False
    spread = [rows[place] for place in np.linspace(0, len(rows) - 1, FEWEST_ROWS).astype(int)]
    *before, after = to_numbers([row.cells for row in [*spread, following]])
    for column in np.flatnonzero(steady_columns(np.array(before)))[:1]:
        progress = (after[column] - before[-1][column]) / (before[-1][column] - before[0][column])
        return bool(progress < -0.25 or progress > 1)
    return False


def _leads_to(row: Line, rows: list[Line]) -> bool:
    """Whether a row above the table is its start, and not a header's row of gains or offsets."""
    above, *below = to_numbers([line.cells for line in [row, *rows[:FEWEST_ROWS]]])
    steady = steady_columns(np.array(below))
    close = np.abs(above - below[0]) <= 0.02 * np.abs(below[0])
    return bool(close[steady][:1].any())


def steady_columns(values: np.ndarray) -> np.ndarray:
    """For each column of (rows, columns), whether it runs one way nearly throughout, as an energy does."""
    steps = np.diff(values, axis=0)
    up, down = (steps > 0).mean(axis=0), (steps < 0).mean(axis=0)
    return np.asarray((np.minimum(up, down) <= 0.05) & (np.maximum(up, down) > 0.3))
