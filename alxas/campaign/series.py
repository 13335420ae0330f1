"""A series as a campaign: scans from files, fitted one after another."""

import math
from collections.abc import Iterator

import pandas as pd
from ase import Atoms

from alxas.analysis.series import Series, merged_in_runs
from alxas.campaign.context import Context, Outcome
from alxas.campaign.refinement import digest_of_starts, read_starts
from alxas.campaign.schema import Campaign
from alxas.campaign.series_report import followed, rows_to_draw, series_outcome
from alxas.errors import AlxasError
from alxas.fitting.scan import Scan
from alxas.progress import Progress
from alxas.spectra.measured import Spectrum, read_spectra


class SeriesExperiment:
    like = edge = None

    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.series
        self.campaign = campaign
        self.settings = settings = campaign.series
        self.starts = read_starts(settings.structure, campaign.as_is)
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
        rows = followed(table, self._holds_standards())
        return series_outcome(table, rows, self.starts, self._scans_of(rows_to_draw(rows), series.edge), runs)

    def _spectra(self) -> Iterator[Spectrum | AlxasError]:
        for source in self.settings.spectra:
            yield from read_spectra(source, self.settings.column)

    def _holds_standards(self) -> bool:
        """Whether a component of the mixture is a group of a project that is also the series."""
        structure = self.settings.structure
        groups = [] if isinstance(structure, str) else structure
        return any(group.startswith(f"{source}:") for group in groups for source in self.settings.spectra)

    def _scans_of(self, rows: pd.DataFrame, edge: str | None) -> dict[str, Scan]:
        """By name, for the rows' scans that could be read."""
        names = dict(rows.dropna(subset="r_factor")[["number", "name"]].to_numpy())
        elements = {symbol for start in self.starts if isinstance(start, Atoms) for symbol in start.symbols}
        return {
            names[number]: Scan.of(spectrum, self.campaign.absorber, edge, elements)
            for number, spectrum in enumerate(merged_in_runs(self._spectra(), self.settings.merge), 1)
            if number in names and isinstance(spectrum, Spectrum)
        }
