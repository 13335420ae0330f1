"""A run's tables: as CSV files that are safe in a spreadsheet, and as a page shows them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from alxas.files import spreadsheet_text, write_text

_MOST_DECIMALS = 5
_WORDS = {"True": "yes", "False": "no", "nan": "", "None": ""}
_HEADINGS = {"fit_ok": "fits", "r_factor": "R‑factor", "mae": "MAE"}
_SYMBOLS = {"_A$": " (Å)", "_": " ", "sigma2": "σ²", "sigma": "σ", "delta": "δ"}


def table_file(folder: Path, name: str) -> Path:
    return folder / "tables" / f"{Path(name).name}.csv"


def text_columns_of(table: pd.DataFrame) -> list[str]:
    return table.select_dtypes(exclude=["number", "bool"]).columns.tolist()


def write_table(path: Path, table: pd.DataFrame) -> None:
    safe = {
        column: table[column].map(lambda cell: spreadsheet_text(str(cell)), na_action="ignore")
        for column in text_columns_of(table)
    }
    write_text(path, table.assign(**safe).to_csv(index=False, float_format="%.7g"))


def read_table(path: Path, text_columns: Sequence[str]) -> pd.DataFrame:
    """With its words as they were before `write_table` guarded them."""
    as_written = dict.fromkeys(text_columns, _unguarded)
    return pd.read_csv(path, keep_default_na=False, na_values=[""], converters=as_written)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell and spreadsheet_text(cell[1:]) == cell else cell


def as_text(table: pd.DataFrame, headings: Mapping[str, str]) -> pd.DataFrame:
    """Without its empty columns. A column X is joined to a following `sigma` or `X_sigma`, as 2.026 ± 0.005."""
    table = table.loc[:, (table.notna() & (table != "")).any()]
    texts = table.apply(_column_as_text)
    for column, following in zip(table.columns, table.columns[1:], strict=False):
        if following in ("sigma", f"{column}_sigma"):
            texts[column] = _with_error_bars(table[column], table[following])
            del texts[following]
    return texts.rename(columns=lambda column: headings.get(column) or _heading(column))


def _heading(column: str) -> str:
    heading = _HEADINGS.get(column, column)
    for pattern, symbol in _SYMBOLS.items():
        heading = re.sub(pattern, symbol, heading)
    return heading


def _column_as_text(column: pd.Series) -> pd.Series:
    if column.dtype != float:
        return column.map(lambda cell: _WORDS.get(str(cell), str(cell)))
    decimals = _decimals(column)
    return column.map(lambda cell: _number(cell, decimals))


def _with_error_bars(values: pd.Series, sigmas: pd.Series) -> list[str]:
    """Each σ to two digits, as far as the table holds them, and its value to the same place."""
    texts = _column_as_text(values).tolist()
    held = _decimals(sigmas)
    for row, (value, sigma) in enumerate(zip(values, sigmas, strict=True)):
        if sigma > 0 and np.isfinite([value, sigma]).all():
            decimals = int(np.clip(1 - np.floor(np.log10(sigma)), 0, held))
            texts[row] = f"{_number(value, decimals)} ± {_number(sigma, decimals)}"
    return texts


def _decimals(column: pd.Series) -> int:
    """Those that show the smallest number to four digits, less those that are zero throughout."""
    numbers = column.dropna()
    smallest = numbers.abs()[numbers != 0].min() if numbers.any() else 1.0
    most = int(np.clip(3 - np.floor(np.log10(smallest)), 0, _MOST_DECIMALS))
    return next(count for count in range(most + 1) if numbers.round(count).equals(numbers.round(most)))


def _number(value: float, decimals: int) -> str:
    return "" if pd.isna(value) else f"{value:z.{decimals}f}".replace("-", "−")
