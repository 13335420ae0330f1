"""What a series' report says: which scans fit, and what changed along them."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.analysis.series import phase_prefix
from alxas.campaign import chi_figures
from alxas.campaign.context import Outcome
from alxas.campaign.fit_report import name_of_start
from alxas.campaign.sections import ENERGY, MU
from alxas.fitting.scan import K_SHORTEST, K_SPLIT, Scan
from alxas.refine.refinement import Start
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.spectra.exafs import wave_number

_PLOTS = {"distance": "distance (Å)", "sigma2": "σ² (Å²)", "count": "count"}
_OVERVIEW = r"^(name|fit_ok|r_factor|remark|(fraction_\d|distance|sigma2)(_sigma)?)$"
_NUMBER = re.compile(r"((?:^[-+])?\d+(?:\.\d+)?)")
_LEAST_TEMPERATURE_SPAN = 5.0  # K; a room and a thermometer wander by less
_FEWEST_IN_A_FAMILY = 3
_MOST_DRAWN = 9
_NEAR_EDGE = -15.0, 60.0  # eV from the edge
_K_WEIGHT, _LAST_K = 2, 14.0
_HOW = (
    "Each scan started from the last that fitted, and all share the amplitude and broadening of the first. The error "
    "bars are 2σ of each value. Much of that is the theory's error and the same in every scan, so changes along the "
    "series are known better than they suggest."
)


def followed(table: pd.DataFrame, holds_standards: bool) -> pd.DataFrame:
    """The rows of the series proper. Where its file also holds the standards, that is the family of numbered scans."""
    patterns = _patterns(table)
    family = table[patterns == patterns.mode()[0]]
    return family if holds_standards and len(family) >= _FEWEST_IN_A_FAMILY else table


def rows_to_draw(rows: pd.DataFrame) -> pd.DataFrame:
    """A few, evenly spread from the first to the last."""
    return rows.iloc[np.unique(np.linspace(0, len(rows) - 1, _MOST_DRAWN).round().astype(int))]


def series_outcome(
    table: pd.DataFrame, rows: pd.DataFrame, starts: Sequence[Start], scans: Mapping[str, Scan], runs: int
) -> Outcome:
    """`rows` are those of the table that the plots follow, and `scans` some of theirs, by name."""
    names = [name_of_start(start) for start in starts]
    shares = {f"fraction_{number}": name for number, name in enumerate(names, 1)} if len(names) > 1 else {}
    fitted = int(table["fit_ok"].sum())
    report = Report(
        title=f"A series of {len(table):,} scans",
        answer=_answer(table, rows, names, shares),
        warning=not fitted,
        headlines={"scans that fit": f"{fitted:,} of {len(table):,}", "FEFF runs": f"{runs:,}"},
        files={"tables/series.csv": "a row for each scan, with its fractions and its three nearest shells"},
    )
    summary = {"fit_ok": fitted == len(table), "scans": len(table), "scans_fitted": fitted, "feff_runs": runs}
    outcome = Outcome(report, {"series": table, "series_overview": _overview(table)}, summary)
    if len(good := rows[rows["fit_ok"]]):
        structures = [name for name, start in zip(names, starts, strict=True) if isinstance(start, Atoms)]
        figures = list(_changes(outcome, good, shares, structures))
        report.sections.append(Section(title="What changed", text=[_HOW], figures=figures))
    if scans:
        report.sections.append(Section(title="The scans", figures=_overlays(outcome, scans)))
    caption = "Each scan's verdict, with 1σ." + (
        " The distance and σ² are the nearest shell's." if "distance" in table else ""
    )
    shown = Table(table="series_overview", caption=caption, headings=shares | _PLOTS)
    report.sections.append(Section(title="Each scan", tables=[shown]))
    return outcome


def _answer(table: pd.DataFrame, rows: pd.DataFrame, names: list[str], shares: dict[str, str]) -> str:
    fitted = table["fit_ok"].sum()
    sentences = [f"{fitted:,} of {len(table):,} scans are fitted by {' + '.join(names)}."]
    if len(good := rows[rows["fit_ok"]]) > 1:
        first, last = good.iloc[0], good.iloc[-1]
        sentences.append(f"From {first['name']} to {last['name']}, {_change(first, last, shares)}.")
    if len(rows) < len(table):
        sentences.append(f"The plots follow the {len(rows):,} numbered scans, and leave out the file's others.")
    if fitted < len(table):
        sentences.append("A scan that does not fit gives no finding; tables/series.csv has its reason.")
    return " ".join(sentences)


def _change(first: pd.Series, last: pd.Series, shares: dict[str, str]) -> str:
    if shares:
        return "; ".join(f"{name} goes from {first[one]:.2f} to {last[one]:.2f}" for one, name in shares.items())
    return (
        f"the nearest {first['neighbour']} goes from {first['distance']:.4f} to {last['distance']:.4f} Å, "
        f"and its σ² from {first['sigma2']:.4f} to {last['sigma2']:.4f} Å²"
    )


def _overview(table: pd.DataFrame) -> pd.DataFrame:
    """With findings only."""
    overview = table.filter(regex=_OVERVIEW).round(5).round({"r_factor": 3})
    overview.loc[~table["fit_ok"], overview.columns.str.startswith("fraction")] = np.nan
    return overview


def _changes(outcome: Outcome, good: pd.DataFrame, shares: dict[str, str], structures: list[str]) -> Iterator[Figure]:
    position, x_label = position_along(good)
    is_by_name = position is None
    position = good["number"] if position is None else position
    outcome.tables["series_fitted"] = good.assign(position=position)
    spans_decades = not is_by_name and 0 < 100 * position.min() < position.max() and len(good) < position.max() / 10

    def figure(columns: dict[str, str], y_label: str, caption: str) -> Figure:
        curves = [
            Curve(column=one, label=name, band=f"{one}_sigma", style="error bars") for one, name in columns.items()
        ]
        return Figure(
            table="series_fitted", x="position", x_label=x_label, y_label=y_label, curves=curves, caption=caption,
            log_x=bool(spans_decades), x_names="name" if is_by_name else None,
        )  # fmt: skip

    if shares:
        yield figure(shares, "share of the absorbing atoms", "The fractions.")
    for phase, name in enumerate(structures):
        prefix = phase_prefix(phase)
        neighbour = good[f"{prefix}neighbour"].iloc[0]
        for quantity, y_label in _PLOTS.items():
            if (good[f"{prefix}{quantity}_sigma"] > 0).any():
                caption = f"The {y_label.split()[0]} of the nearest {neighbour} in {name}."
                yield figure({prefix + quantity: neighbour}, y_label, caption)


def position_along(rows: pd.DataFrame) -> tuple[pd.Series | None, str]:
    """What rises or falls from scan to scan, and its label: the temperature, or else the one number in which the names
    differ. Without either there is only their order."""
    temperature = rows["temperature"]
    if _is_monotonic(temperature) and np.ptp(temperature) >= _LEAST_TEMPERATURE_SPAN:
        return temperature, "temperature (K)"
    if _patterns(rows).nunique() > 1:
        return None, "scan"
    parts = pd.DataFrame(rows["name"].map(_NUMBER.split).tolist(), rows.index)  # words and numbers in turn
    differing = parts.columns[parts.nunique() > 1]
    if len(differing) == 1 and _is_monotonic(numbers := parts[differing[0]].astype(float)):
        place = differing[0]
        before, after = "".join(parts.iloc[0, :place]), "".join(parts.iloc[0, place + 1 :])
        return numbers, f"# in “{before[-20:]}#{after[:20]}”" if before or after else "the scan's name"
    return None, "scan"


def _patterns(rows: pd.DataFrame) -> pd.Series:
    """The scans' names with a 0 for each number."""
    return rows["name"].map(lambda name: _NUMBER.sub("0", name))


def _is_monotonic(values: pd.Series) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _overlays(outcome: Outcome, scans: Mapping[str, Scan]) -> list[Figure]:
    """The measurements themselves: their near edges, and their EXAFS where they have any."""
    near_edges, exafs = [], []
    for name, scan in scans.items():
        energy = scan.spectrum.energy
        above, k = energy - scan.position, wave_number(energy - scan.position)
        is_near = (above > _NEAR_EDGE[0]) & (above < _NEAR_EDGE[1])
        near_edges.append(pd.DataFrame({"name": name, "energy_eV": energy, "mu": scan.spectrum.mu})[is_near])
        if scan.k_max > K_SHORTEST:
            is_far = (k > K_SPLIT) & (k < min(scan.k_max, _LAST_K))
            exafs.append(pd.DataFrame({"name": name, "k": k, "chi": scan.fine_structure * k**_K_WEIGHT})[is_far])
    outcome.tables["scans_mu"] = pd.concat(near_edges)
    figures = [
        Figure(
            table="scans_mu", x="energy_eV", x_label=ENERGY, y_label=MU, curves=[Curve(column="mu", label="μ")],
            caption="The near edge as measured, along the series.",
        )
    ]  # fmt: skip
    if exafs:
        outcome.tables["scans_chi"] = pd.concat(exafs)
        caption = "The EXAFS as measured, less a stiff spline."
        figures.append(chi_figures.in_k("scans_chi", [Curve(column="chi", label="χ")], _K_WEIGHT, caption))
    return [figure.model_copy(update={"kind": "overlay", "by": "name"}) for figure in figures]
