"""Drawing a `Figure` from its table."""

from collections.abc import Iterator
from contextlib import contextmanager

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
    "text.parse_math": False, "pdf.fonttype": 42, "lines.linewidth": 1.4,
}  # fmt: skip


@contextmanager
def drawn(figure: Figure, table: pd.DataFrame) -> Iterator[Canvas]:
    with mpl.rc_context(_STYLE):
        rows = table[figure.by].nunique() if figure.kind == "waterfall" else 0
        canvas = Canvas((6.6, max(3.7, 0.62 * rows + 1)), layout="constrained")
        axes = canvas.subplots()
        _KINDS[figure.kind](axes, figure, table)
        axes.set(xlabel=figure.x_label, ylabel=figure.y_label)
        if figure.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        handles, labels = axes.get_legend_handles_labels()
        if len(unique := dict(zip(labels, handles, strict=True))) > 1:
            canvas.legend(
                unique.values(), unique.keys(), loc="outside upper center", ncols=2 if len(unique) == 4 else 3
            )
        yield canvas


def _curves(axes: Axes, figure: Figure, table: pd.DataFrame, offset: float = 0.0) -> None:
    for number, curve in enumerate(figure.curves):
        colour = _colour(curve, number)
        x = table[figure.x]
        y = table[curve.column] + offset
        marker = "o" if len(table) <= 25 or curve.style == "points" else ""
        line = {"dashed": "--", "points": ""}.get(curve.style, "-")
        size = 4 if len(table) <= 25 else 2
        width = 3.0 if curve.style == "reference" and not curve.band else 1.2
        axes.plot(x, y, color=colour, marker=marker, ms=size, linestyle=line, linewidth=width, label=curve.label)
        if curve.band:
            band = 2 * table[curve.band]
            axes.fill_between(x, y - band, y + band, color=colour, alpha=0.25, linewidth=0)


def _colour(curve: Curve, number: int) -> str:
    if curve.style in ("reference", "points") and curve.colour is None:
        return "#222222" if curve.style == "points" else "#b4b9bf"
    return COLOURS[(number if curve.colour is None else curve.colour) % len(COLOURS)]


def _waterfall(axes: Axes, figure: Figure, table: pd.DataFrame) -> None:
    groups = table.groupby(figure.by, sort=False)
    step = 0.75 * groups[figure.curves[0].column].max().median()
    for number, (name, rows) in enumerate(groups):
        _curves(axes, figure, rows, -number * step)
        end = rows[figure.x].iloc[-1], rows[figure.curves[0].column].iloc[-1] - number * step
        axes.annotate(str(name)[:48], end, (0, 5), textcoords="offset points", ha="right", fontsize=8)
    # The curves set the limits: one very wide band must not squeeze them.
    top = max(line.get_ydata().max() for line in axes.lines)
    axes.set(yticks=[], ylim=(-(len(groups) - 0.7) * step, top + 0.3 * step))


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
    filled = {f"{span.left:g} to {span.right:g}": values for span, values in groups if values.nunique() > 5}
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
    "lines": _curves, "waterfall": _waterfall, "scatter": _scatter, "density": _density, "violins": _violins,
    "histogram": _histogram, "atoms": _atoms,
}  # fmt: skip
