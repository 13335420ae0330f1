"""Drawing a `Figure` from its table."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from string import ascii_lowercase
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Circle
from matplotlib.ticker import LogLocator

from alxas.report.content import Curve, Figure

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
SIGMA_BINS = [-np.inf, -3.5, -2.5, -1.5, -0.5, np.inf]  # of the paper's figure 6
_BONDED = 1.25  # times the sum of two radii
_STYLE = {
    "font.size": 10, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False,
    "legend.fontsize": "small", "legend.columnspacing": 1.2, "legend.handlelength": 1.6, "lines.linewidth": 1.4,
    "text.parse_math": False, "pdf.fonttype": 42, "svg.fonttype": "none",
}  # fmt: skip
_WIDTH, _HEIGHT = 5.0, 3.3  # inches; narrow enough for the letters to be read on a phone
_JOURNAL_PAGE = 7.0, 2.3  # inches, across two columns
_LEGEND_LETTERS = 72  # in one row
_LONGEST_LABEL = 48
_MOST_MARKED = 25
_MOST_TICKS = 20
_WIDE_NUMBER = 1000  # from which the ticks of an energy axis would touch


@contextmanager
def drawn(figure: Figure, table: pd.DataFrame) -> Iterator[Canvas]:
    with _styled():
        rows = table[figure.by].nunique() if figure.kind == "waterfall" else 0
        canvas = Canvas((_WIDTH, max(_HEIGHT, 0.55 * rows + 0.9)), layout="constrained")
        axes = canvas.subplots()
        _draw(axes, figure, table)
        if len(entries := _legend_entries(axes)) > 1:
            columns = np.clip(_LEGEND_LETTERS // (max(map(len, entries)) + 4), 1, 4)
            canvas.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)
        yield canvas


@contextmanager
def drawn_in_a_row(panels: Sequence[tuple[Figure, pd.DataFrame]]) -> Iterator[Canvas]:
    """As a journal prints them: lettered, and with one legend."""
    with _styled({"font.size": 8, "legend.fontsize": "medium"}):
        width, height = _JOURNAL_PAGE
        canvas = Canvas((width if len(panels) > 1 else width / 2, height), layout="constrained")
        row = canvas.subplots(1, len(panels), squeeze=False)[0]
        for letter, axes, (figure, table) in zip(ascii_lowercase, row, panels, strict=False):
            _draw(axes, figure, table)
            if len(panels) > 1:
                axes.set_title(f"({letter})", loc="left", fontsize="medium", fontweight="bold")
        entries = _legend_entries(row[-1])
        row[-1].legend(entries.values(), entries.keys())
        yield canvas


@contextmanager
def _styled(changes: dict[str, Any] | None = None) -> Iterator[None]:
    with mpl.rc_context(_STYLE | (changes or {})), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing"
        )  # in a user's name, which the browser sets in its own font
        yield


def _draw(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    _KINDS[figure.kind](axes, figure, table)
    axes.set(xlabel=figure.x_label, ylabel=figure.y_label)
    if not figure.log_x and table[figure.x].max() > _WIDE_NUMBER:
        axes.locator_params(axis="x", nbins=4, min_n_ticks=3)
    if figure.log_x:
        axes.set_xscale("log")
        decades = np.ptp(np.log10(table[figure.x]))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    if figure.x_names:
        ticks = table.iloc[:: math.ceil(len(table) / _MOST_TICKS)]
        names = [_shortened(name, 20) for name in ticks[figure.x_names]]
        axes.set_xticks(ticks[figure.x], names, rotation=45, ha="right", rotation_mode="anchor", fontsize="small")


def _legend_entries(axes: Axes) -> dict[str, Any]:
    handles, labels = axes.get_legend_handles_labels()
    return {_shortened(label): handle for label, handle in zip(labels, handles, strict=True)}


def _shortened(name: object, most: int = _LONGEST_LABEL) -> str:
    """Without its middle, since like names differ at their start or at their end."""
    text = str(name)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def _curves(axes: Axes, figure: Figure, table: pd.DataFrame, offset: float = 0.0) -> None:
    is_sparse = len(table) <= _MOST_MARKED
    for number, curve in enumerate(figure.curves):
        colour = _colour(curve, number)
        x = table[figure.x]
        y = table[curve.column] + offset
        marker = "o" if is_sparse or curve.style == "points" else ""
        line = {"dashed": "--", "points": ""}.get(curve.style, "-")
        size = 4 if is_sparse else 2
        width = 2.6 if curve.style == "reference" and not curve.band else 1.1
        axes.plot(x, y, color=colour, marker=marker, ms=size, linestyle=line, linewidth=width, label=curve.label)
        if curve.band is None:
            continue
        band = 2 * table[curve.band]
        if curve.style == "error bars" and is_sparse:
            axes.errorbar(x, y, band, color=colour, linestyle="", linewidth=1, capsize=2)
        else:
            axes.fill_between(x, y - band, y + band, color=colour, alpha=0.25, linewidth=0)


def _colour(curve: Curve, number: int) -> str:
    if curve.style in ("reference", "points") and curve.colour is None:
        return "#222222" if curve.style == "points" else "#a3a9b0"
    return COLOURS[(number if curve.colour is None else curve.colour) % len(COLOURS)]


def _waterfall(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    groups = table.groupby(figure.by, sort=False)
    step = 0.75 * groups[figure.curves[0].column].max().median()
    for number, (name, rows) in enumerate(groups):
        _curves(axes, figure, rows, -number * step)
        under_the_name = rows[figure.curves[0].column].tail(len(rows) * 2 // 5)
        end = rows[figure.x].iloc[-1], under_the_name.max() - number * step
        axes.annotate(_shortened(name), end, (0, 3), textcoords="offset points", ha="right", fontsize=8)
    # The curves set the limits: one very wide band must not squeeze them.
    top = max(line.get_ydata().max() for line in axes.lines)
    axes.set(yticks=[], ylim=(-(len(groups) - 0.7) * step, top + 0.3 * step))


def _overlay(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    """One curve for each group, from dark to light."""
    groups = table.groupby(figure.by, sort=False)
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.9, len(groups)))
    for colour, (name, rows) in zip(colours, groups, strict=True):
        axes.plot(rows[figure.x], rows[figure.curves[0].column], color=colour, linewidth=1.1, label=name)


def _scatter(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    colour = table[figure.by] if figure.by else COLOURS[0]
    points = axes.scatter(
        table[figure.x], table[figure.curves[0].column], 9, colour, linewidths=0, rasterized=len(table) > 2000
    )
    if figure.by:
        axes.figure.colorbar(points, label=figure.curves[0].label)


def _density(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    """The first curve as a density, and the others as guide lines."""
    cells = axes.hexbin(
        table[figure.x], table[figure.curves[0].column], gridsize=45, mincnt=1, linewidths=0.1, rasterized=True
    )
    axes.figure.colorbar(cells, label="points")
    ends = table.loc[[table[figure.x].idxmin(), table[figure.x].idxmax()]]
    for curve in figure.curves[1:]:
        axes.plot(
            ends[figure.x],
            ends[curve.column],
            "--" if curve.style == "dashed" else "-",
            color=COLOURS[1],
            label=curve.label,
        )


def _violins(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    groups = table.groupby(pd.cut(table[figure.x], SIGMA_BINS), observed=True)[figure.curves[0].column]
    filled = {f"{span.left:g} to\n{span.right:g}": values for span, values in groups if values.nunique() > 5}
    axes.violinplot(list(filled.values()), showmedians=True, showextrema=False)
    axes.set_xticks(range(1, len(filled) + 1), [name.replace("inf", "∞").replace("-", "−") for name in filled])


def _histogram(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    bins = np.histogram_bin_edges(table[[curve.column for curve in figure.curves]].dropna(), 24)
    for number, curve in enumerate(figure.curves):
        axes.hist(table[curve.column].dropna(), bins, color=_colour(curve, number), alpha=0.55, label=curve.label)


def _atoms(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    """Balls and sticks, with an arrow on each atom. The first row is the absorber."""
    places = table[["x", "y", "depth"]].to_numpy()
    radii = table["radius"].to_numpy()
    bonded = np.linalg.norm(places[:, None] - places, axis=2) < _BONDED * (radii[:, None] + radii)
    bonded[1:, 1:] &= table["element"].to_numpy()[1:, None] != table["element"].iloc[0]  # else a metal is all sticks
    for ends in places[np.argwhere(np.triu(bonded & bonded.T, 1))]:
        axes.plot(ends[:, 0], ends[:, 1], color="#b4b9bf", linewidth=2, zorder=1)
    for row, atom in enumerate(table.itertuples()):
        style = {"facecolor": atom.colour, "edgecolor": "#222222", "linewidth": 0.5 if row else 2.5}
        layer = 20 + atom.depth
        axes.add_patch(Circle((atom.x, atom.y), 0.15 + 0.15 * atom.radius, zorder=layer, label=atom.element, **style))
        if np.hypot(atom.dx, atom.dy) > 0.05:
            axes.arrow(atom.x, atom.y, atom.dx, atom.dy, width=0.02, head_width=0.12, color="#222222", zorder=40)
    axes.set_aspect("equal")
    axes.autoscale_view()


_KINDS = {
    "lines": _curves, "waterfall": _waterfall, "overlay": _overlay, "scatter": _scatter, "density": _density,
    "violins": _violins, "histogram": _histogram, "atoms": _atoms,
}  # fmt: skip
