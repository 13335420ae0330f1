"""A series as a campaign: scans from files, and what changed along them to a table and plots."""

import math
from collections.abc import Iterator

import pandas as pd
from ase import Atoms

from alxas.analysis.series import Series, merged_in_runs, phase_prefix
from alxas.campaign.context import Context, Outcome
from alxas.campaign.fit_report import name_of_start
from alxas.campaign.refinement import digest_of_starts, read_starts
from alxas.campaign.schema import Campaign
from alxas.errors import AlxasError
from alxas.progress import Progress
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.spectra.measured import Spectrum, read_spectra

_PLOTS = {"distance": "distance (Å)", "sigma2": "σ² (Å²)", "count": "count"}
_OVERVIEW = r"^(number|name|fit_ok|r_factor|remark|(fraction_\d|distance|sigma2)(_sigma)?)$"
_BY_NAME = "the scan's name"
_HOW = (
    "Each scan started from the last that fitted, and all share the amplitude and broadening of the first. The bands "
    "are 2σ of each value. Much of that is the theory's error and the same in every scan, so changes along the series "
    "are known better than the bands suggest."
)


class SeriesExperiment:
    like = None

    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.series
        self.campaign = campaign
        self.settings = settings = campaign.series
        self.starts = read_starts(settings.structure, campaign.as_is)
        self.names = [name_of_start(start) for start in self.starts]
        self.fixed = digest_of_starts(self.starts)
        self.total = math.ceil(sum(1 for _ in self._spectra()) / settings.merge)
        progress.note(f"A series of {self.total:,} scans.")

    def run(self, context: Context) -> Outcome:
        settings = self.settings
        with context.laboratory() as laboratory:
            series = Series(
                self.starts, self.campaign.absorber, laboratory, settings,
                self.campaign.feff.stated_edge, settings.use, settings.temperature, settings.window,
            )  # fmt: skip
            table = series.run(merged_in_runs(self._spectra(), settings.merge), self.total)
            runs = laboratory.feff_runs()
        if "r_factor" not in table:
            raise AlxasError(f"No scan of the series can be fitted. {table['name'][0]}: {table['remark'][0]}")
        return self._outcome(table, runs)

    def _spectra(self) -> Iterator[Spectrum | AlxasError]:
        for source in self.settings.spectra:
            yield from read_spectra(source, self.settings.column)

    def _outcome(self, table: pd.DataFrame, runs: int) -> Outcome:
        good = table[table["fit_ok"]]
        report = Report(title=f"A series of {len(table):,} scans", answer=self._answer(table), warning=good.empty)
        report.headlines = {"scans that fit": f"{len(good):,} of {len(table):,}", "FEFF runs": f"{runs:,}"}
        summary = {"fit_ok": len(good) == len(table), "scans": len(table), "scans_fitted": len(good), "feff_runs": runs}
        tables = {"series": table, "series_overview": table.filter(regex=_OVERVIEW).round(4)}
        shown = Table(table="series_overview", caption="Each scan's verdict. tables/series.csv has all the shells.")
        section = Section(title="Along the series", text=[_HOW], tables=[shown])
        if not good.empty:
            position, label = _axis(good)
            tables["series_fitted"] = good.assign(position=position).sort_values("position", kind="stable")
            section.figures = list(self._figures(good, position, label))
        report.sections.append(section)
        return Outcome(report, tables, summary)

    def _answer(self, table: pd.DataFrame) -> str:
        good = table[table["fit_ok"]]
        answer = f"{len(good):,} of {len(table):,} scans are fitted by {' + '.join(self.names)}."
        if len(good) > 1:
            first, last = good.iloc[0], good.iloc[-1]
            answer += f" From {first['name']} to {last['name']}, {self._change(first, last)}."
        if len(good) < len(table):
            answer += " The others are not findings; tables/series.csv gives each one's reason."
        return answer

    def _change(self, first: pd.Series, last: pd.Series) -> str:
        if shares := self._share_columns():
            return "; ".join(f"{name} goes from {first[one]:.2f} to {last[one]:.2f}" for one, name in shares.items())
        return f"the nearest {first['neighbour']} goes from {first['distance']:.4f} to {last['distance']:.4f} Å"

    def _share_columns(self) -> dict[str, str]:
        """Each with its component's name; none for a lone structure."""
        return {f"fraction_{number}": name for number, name in enumerate(self.names, 1) if len(self.names) > 1}

    def _figures(self, good: pd.DataFrame, position: pd.Series, x_label: str) -> Iterator[Figure]:
        def figure(columns: dict[str, str], y_label: str, caption: str) -> Figure:
            curves = [Curve(column=column, label=label, band=f"{column}_sigma") for column, label in columns.items()]
            return Figure(
                table="series_fitted", x="position", x_label=x_label, y_label=y_label, curves=curves, caption=caption,
                log_x=x_label == _BY_NAME and 0 < 100 * position.min() < position.max(),
            )  # fmt: skip

        if shares := self._share_columns():
            yield figure(shares, "share of the absorbing atoms", "The fractions.")
        structures = [name for name, start in zip(self.names, self.starts, strict=True) if isinstance(start, Atoms)]
        for phase, name in enumerate(structures):
            prefix = phase_prefix(phase)
            neighbour = good[f"{prefix}neighbour"].iloc[0]
            for quantity, y_label in _PLOTS.items():
                if (good[f"{prefix}{quantity}_sigma"] > 0).any():
                    caption = f"The {y_label.split()[0]} of the nearest {neighbour} in {name}."
                    yield figure({prefix + quantity: neighbour}, y_label, caption)


def _axis(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """The temperature where each scan has its own, else the names where they are numbers, else the order."""
    if len(table) > 1 and table["temperature"].is_unique:
        return table["temperature"], "temperature (K)"
    named = pd.to_numeric(table["name"], errors="coerce")
    return (named, _BY_NAME) if named.notna().all() else (table["number"], "scan")
