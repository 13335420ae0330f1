"""One self-contained page, with each figure also as PDF and its numbers as CSV."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from pydantic import ValidationError

from alxas.errors import AlxasError
from alxas.files import replacing, spreadsheet_text, write_text
from alxas.report.content import Figure, Report
from alxas.report.figures import drawn

PAGE, _CONTENT = "report.html", "report.json"
_MOST_ROWS = 40


def write_report(folder: Path, report: Report, tables: Mapping[str, pd.DataFrame]) -> Path:
    for name, table in tables.items():
        words = table.select_dtypes(exclude=["number", "bool"]).columns
        safe = table.assign(
            **{column: table[column].map(lambda cell: spreadsheet_text(str(cell)), "ignore") for column in words}
        )
        write_text(folder / "tables" / f"{name}.csv", safe.to_csv(index=False, float_format="%.7g"))
    write_text(folder / _CONTENT, report.model_dump_json(indent=1))
    return render(folder)


def render(folder: Path) -> Path:
    """Makes the page and the PDF figures from what `write_report` left in the folder."""
    try:
        report = Report.model_validate_json((folder / _CONTENT).read_bytes())
    except (FileNotFoundError, ValidationError):
        raise AlxasError(f"{folder} holds no report. Only a campaign has one, once it has run to its end.") from None

    def table(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / "tables" / f"{Path(name).name}.csv", keep_default_na=False, na_values=[""])

    def image(figure: Figure, number: int) -> str:
        svg = io.BytesIO()
        pdf = folder / "figures" / f"{number:02}-{Path(figure.table).name}.pdf"
        with drawn(figure, table(figure.table)) as canvas, replacing(pdf) as draft:
            canvas.savefig(draft, dpi=200)
            canvas.savefig(svg, format="svg", dpi=150)
        return base64.b64encode(svg.getvalue()).decode()

    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("page.html")
    write_text(
        folder / PAGE, page.render(report=report, image=image, table=table, as_text=_as_text, most_rows=_MOST_ROWS)
    )
    return folder / PAGE


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    table = table.dropna(axis=1, how="all")
    headings = table.columns.str.replace(r"_A$", " (Å)", regex=True).str.replace("_", " ")
    headings = headings.str.replace("sigma2", "σ²").str.replace("sigma", "σ").str.replace("delta", "δ")
    is_error_bar = table.columns == table.columns.insert(0, "")[:-1] + "_sigma"  # of the column before it
    return table.apply(_column_as_text).set_axis(headings.where(~is_error_bar, "± 1σ"), axis=1)


def _column_as_text(column: pd.Series) -> pd.Series:
    """Numbers get the decimals that show the smallest to four digits, less those that are zero throughout."""
    if column.dtype != float:
        return column.map(lambda cell: {"True": "yes", "False": "no", "nan": ""}.get(str(cell), str(cell)))
    numbers = column.dropna()
    smallest = numbers.abs()[numbers != 0].min() if numbers.any() else 1.0
    most = int(np.clip(3 - np.floor(np.log10(smallest)), 0, 5))
    decimals = next(count for count in range(most + 1) if numbers.round(count).equals(numbers.round(most)))
    return column.map(lambda cell: "" if pd.isna(cell) else f"{cell:.{decimals}f}".replace("-", "−"))
