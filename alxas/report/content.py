"""What a report says: plain data, kept in `report.json` beside the tables that it points to."""

from typing import Literal

from pydantic import BaseModel


class Curve(BaseModel):
    column: str
    label: str
    band: str | None = None
    """A column of σ; the band drawn is 2σ."""
    style: Literal["line", "reference", "dashed", "points"] = "line"
    colour: int | None = None


class Figure(BaseModel):
    kind: Literal["lines", "waterfall", "scatter", "density", "violins", "histogram", "atoms"] = "lines"
    table: str
    caption: str
    x: str
    x_label: str
    y_label: str
    curves: list[Curve]
    by: str | None = None
    """The column that tells a waterfall's rows apart, or that colours a scatter plot."""
    log_x: bool = False


class Table(BaseModel):
    table: str
    caption: str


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
    sections: list[Section] = []
