"""A series as a campaign: scans from files, and what changed along them to a table and plots."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from alxas.analysis.series import Series, merged_in_runs
from alxas.campaign.context import Context, Outcome
from alxas.campaign.fit_report import name_of_start
from alxas.campaign.refinement import digest_of_starts, read_starts, split_group
from alxas.campaign.schema import Campaign
from alxas.errors import AlxasError
from alxas.progress import Progress
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.spectra.measured import Spectrum, read_spectra

_PLOTS = {"distance": "distance (Å)", "sigma2": "σ² (Å²)", "count": "neighbours"}


class SeriesExperiment:
    like = None

    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.series
        self.campaign = campaign
        self.settings = settings = campaign.series
        self.starts = read_starts(settings.structure, campaign.as_is)
        self.fixed = digest_of_starts(self.starts)
        self.sources = [split_group(source) for source in settings.spectra]
        if missing := [file for file, _ in self.sources if not Path(file).exists()]:
            raise AlxasError(f"{missing[0]}: no such spectrum file or folder.")

    def run(self, context: Context) -> Outcome:
        settings = self.settings
        with context.laboratory() as laboratory:
            series = Series(
                self.starts, self.campaign.absorber, laboratory, settings,
                self.campaign.feff.stated_edge, settings.use, settings.temperature, settings.window,
            )  # fmt: skip
            total = sum(1 for _ in self._spectra())
            table = series.run(merged_in_runs(self._spectra(), settings.merge), -(-total // settings.merge))
            runs = laboratory.feff_runs()
        if "r_factor" not in table:
            raise AlxasError(f"No scan of the series can be fitted. {table['name'][0]}: {table['remark'][0]}")
        return self._outcome(table, runs)

    def _spectra(self) -> Iterator[Spectrum | AlxasError]:
        for file, group in self.sources:
            yield from read_spectra(file, group or self.settings.column)

    def _outcome(self, table: pd.DataFrame, runs: int) -> Outcome:
        names = [name_of_start(start) for start in self.starts]
        good = table[table["fit_ok"]]
        answer = f"{len(good)} of {len(table)} scans are fitted by {' and '.join(names)}."
        if len(good) > 1:
            answer += f" From {good['name'].iloc[0]} to {good['name'].iloc[-1]}, {_change(good, names)}."
        if len(good) < len(table):
            answer += " The others are not findings; tables/series.csv gives each one's reason."
        report = Report(title=f"A series of {len(table)} scans", answer=answer, warning=good.empty)
        report.headlines = {"scans that fit": f"{len(good)} of {len(table)}", "FEFF runs": f"{runs:,}"}
        summary = {"fit_ok": len(good) == len(table), "scans": len(table), "scans_fitted": len(good), "feff_runs": runs}
        axis, label = _axis(good)
        plotted = good.assign(position=axis).sort_values("position", kind="stable")
        overview = [
            column
            for column in table
            if not column.endswith(("_2", "_3", "_2_sigma", "_3_sigma")) or "fraction" in column
        ]
        tables = {"series": table, "series_fitted": plotted, "series_overview": table[overview].round(5)}
        text = (
            "Each scan started from the last that fitted, and all share the amplitude and broadening of the first. "
            "The error bars are of each value. Much of them is the theory's and the same in every scan, so changes "
            "along the series are known better than they suggest."
        )
        shown = Table(table="series_overview", caption="Each scan's verdict; tables/series.csv has further shells.")
        figures = list(_figures(plotted, names, label)) if len(good) else []
        report.sections.append(Section(title="Along the series", text=[text], figures=figures, tables=[shown]))
        return Outcome(report, tables, summary)


def _axis(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """The temperature where each scan has its own, else the names where they are numbers, else the order."""
    if len(table) > 1 and table["temperature"].is_unique:
        return table["temperature"], "temperature (K)"
    named = pd.to_numeric(table["name"], errors="coerce")
    return (named, "the scan's name") if named.notna().all() else (table["number"], "scan")


def _change(good: pd.DataFrame, names: list[str]) -> str:
    first, last = good.iloc[0], good.iloc[-1]
    if len(names) > 1:
        columns = {name: f"fraction_{number}" for number, name in enumerate(names, 1)}
        return "; ".join(f"{name} goes from {first[one]:.2f} to {last[one]:.2f}" for name, one in columns.items())
    return f"the nearest {first['neighbour']} goes from {first['distance']:.4f} to {last['distance']:.4f} Å"


def _figures(table: pd.DataFrame, names: list[str], x_label: str) -> Iterator[Figure]:
    def figure(columns: dict[str, str], y_label: str, caption: str) -> Figure:
        curves = [Curve(column=column, label=label, band=f"{column}_sigma") for column, label in columns.items()]
        return Figure(
            table="series_fitted", x="position", x_label=x_label, y_label=y_label, curves=curves, caption=caption
        )

    if len(names) > 1:
        shares = {f"fraction_{number}": name for number, name in enumerate(names, 1)}
        yield figure(shares, "share of the absorbing atoms", "The fractions.")
    for quantity, y_label in _PLOTS.items():
        for column in table.columns[table.columns.str.fullmatch(rf"(phase\d+_)?{quantity}")]:
            prefix = column.removesuffix(quantity)
            whose = f" of structure {prefix.strip('phase_') or 1}" * (len(names) > 1)
            neighbour = table[f"{prefix}neighbour"].iloc[0]
            yield figure({column: neighbour}, y_label, f"The nearest shell{whose}, of {neighbour}.")
