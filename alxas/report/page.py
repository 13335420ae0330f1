"""One self-contained page, with each figure also as PDF and its numbers as CSV."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import jinja2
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
        raise AlxasError(f"{folder} holds no finished run to report on. Run its command again to finish it.") from None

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
    write_text(folder / PAGE, page.render(report=report, image=image, table=table, cell=_cell, most_rows=_MOST_ROWS))
    return folder / PAGE


def _cell(value: object) -> str:
    if isinstance(value, float):
        text = "" if pd.isna(value) else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return text.replace("-", "−")
    return {"True": "yes", "False": "no"}.get(str(value), str(value))
