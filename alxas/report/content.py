"""What a report says: plain data, kept in `report.json` beside the tables that it points to."""

from typing import Literal

from pydantic import BaseModel


class Curve(BaseModel):
    column: str
    label: str
    band: str | None = None
    """A column of σ; the band or the error bar drawn is 2σ."""
    style: Literal["line", "reference", "dashed", "points", "error bars"] = "line"
    colour: int | None = None


class Figure(BaseModel):
    kind: Literal["lines", "waterfall", "overlay", "scatter", "density", "violins", "histogram", "atoms"] = "lines"
    table: str
    caption: str
    x: str
    x_label: str
    y_label: str
    curves: list[Curve]
    by: str | None = None
    """The column that tells the rows of a waterfall or an overlay apart, or that colours a scatter plot."""
    log_x: bool = False
    x_names: str | None = None
    """A column of words that the x axis shows in place of its numbers."""


class Table(BaseModel):
    table: str
    caption: str
    headings: dict[str, str] = {}
    """By column, where its name will not do."""
    hidden: list[str] = []
    """Columns that only the CSV file has."""


class Section(BaseModel):
    title: str
    text: list[str] = []
    figures: list[Figure] = []
    tables: list[Table] = []


class Report(BaseModel):
    title: str
    answer: str
    warning: bool = False
    """Whether the answer is that the result cannot be relied on."""
    headlines: dict[str, str] = {}
    files: dict[str, str] = {}
    """The results to take away, by their paths in the run's folder, each with what it is."""
    sections: list[Section] = []
    panels: list[Figure] = []
    """Those of the figure for a paper, from left to right."""
    text_columns: dict[str, list[str]] = {}
    """For every table that was written, its columns of words. A name such as 001 is no number."""

    @property
    def figures(self) -> list[Figure]:
        return [figure for section in self.sections for figure in section.figures]
