"""One self-contained page, with each figure also as PDF and its numbers as CSV."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import jinja2
import pandas as pd
from pydantic import ValidationError

from alxas.errors import AlxasError
from alxas.files import replacing, write_text
from alxas.report.content import Figure, Report
from alxas.report.figures import drawn, drawn_in_a_row
from alxas.report.tables import as_text, read_table, table_file, text_columns_of, write_table

PAGE, _CONTENT = "report.html", "report.json"
FOR_A_PAPER = "figures/fit.pdf", "figures/fit.png"
_MOST_ROWS = 40


def write_report(folder: Path, report: Report, tables: Mapping[str, pd.DataFrame]) -> Path:
    report.text_columns = {name: text_columns_of(table) for name, table in tables.items()}
    write_text(folder / _CONTENT, report.model_dump_json(indent=1))
    for name, table in tables.items():
        write_table(table_file(folder, name), table)
    return render(folder)


def remove_report(folder: Path) -> None:
    """Removes what `write_report` wrote, and nothing that a user has put beside it."""
    try:
        report = _read_report(folder)
    except AlxasError:
        report = Report(title="", answer="")
    shown = [one.table for section in report.sections for one in section.tables]
    shown += [figure.table for figure in report.figures]  # all that a report of release 0.1 names
    files = [table_file(folder, name) for name in (*report.text_columns, *shown)]
    files += [folder / _pdf_of(figure, number) for number, figure in enumerate(report.figures, 1)]
    for file in (*files, *(folder / name for name in (*FOR_A_PAPER, PAGE, _CONTENT))):
        file.unlink(missing_ok=True)


def render(folder: Path) -> Path:
    """Makes the page and the figures' files from what `write_report` left in the folder."""
    report = _read_report(folder)

    def table(name: str) -> pd.DataFrame:
        return read_table(table_file(folder, name), report.text_columns.get(name, ()))

    def image(figure: Figure, number: int) -> str:
        svg = io.BytesIO()
        with drawn(figure, table(figure.table)) as canvas, replacing(folder / _pdf_of(figure, number)) as draft:
            canvas.savefig(draft, dpi=200)
            canvas.set_layout_engine("none")  # the same layout serves, and finding it is half the time
            canvas.savefig(svg, format="svg", dpi=150)
        return base64.b64encode(svg.getvalue()).decode()

    if report.panels:
        with drawn_in_a_row([(panel, table(panel.table)) for panel in report.panels]) as canvas:
            for name in FOR_A_PAPER:
                with replacing(folder / name) as draft:
                    canvas.savefig(draft, dpi=300)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("page.html").render(
        report=report, image=image, pdf_of=_pdf_of, table=table, as_text=as_text, most_rows=_MOST_ROWS
    )
    write_text(folder / PAGE, page)
    return folder / PAGE


def _read_report(folder: Path) -> Report:
    try:
        return Report.model_validate_json((folder / _CONTENT).read_bytes())
    except FileNotFoundError, ValidationError:
        raise AlxasError(f"{folder} holds no report. Only a campaign has one, once it has run to its end.") from None


def _pdf_of(figure: Figure, number: int) -> str:
    return f"figures/{number:02}-{Path(figure.table).name}.pdf"
