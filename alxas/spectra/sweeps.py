"""The scans in a file of columns: one for each sweep of the energy."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from alxas.errors import AlxasError
from alxas.spectra.abscissa import energy_of
from alxas.spectra.channels import asked_signal, identified_signal
from alxas.spectra.columns import FEWEST_ROWS, Table, find_tables
from alxas.spectra.headers import Column, named_columns

_LARGEST_STEP = 200.0  # eV. No scan steps so far; a leap like this leads to another edge.


@dataclass(frozen=True)
class Sweep:
    header: list[str]
    columns: list[Column]
    abscissa: Column
    energy: np.ndarray
    """In eV, row by row."""
    energy_taken: str
    contradiction: str | None
    """How the header contradicts itself about the columns, if it does."""

    @property
    def extent(self) -> str:
        return f"{np.nanmin(self.energy):.0f} to {np.nanmax(self.energy):.0f} eV"

    def absorption(self, formula: str | None) -> tuple[np.ndarray, str]:
        """μ row by row, and in words what was taken."""
        if formula:
            signal = asked_signal(self.columns, formula)
        elif self.contradiction:
            raise AlxasError(f"{self.contradiction}. Mend the header, or give --column by numbers, as in ln(2/3).")
        else:
            signal = identified_signal(self.columns, self.abscissa, self.energy)
        return signal.mu, f"{signal.words} against {self.energy_taken}"


def sweeps_in(text: str) -> list[Sweep | AlxasError]:
    """In the file's order, with an error in the place of a table that cannot be read."""
    found: list[Sweep | AlxasError] = []
    for table in find_tables(text):
        try:
            found += _sweeps_of(table)
        except AlxasError as error:
            found.append(error)
    # Beside its scans of the energy, a SPEC file logs those of other motors.
    return [sweep for sweep in found if not _is_of_other_motor(sweep)] or found


def _is_of_other_motor(sweep: Sweep | AlxasError) -> bool:
    if isinstance(sweep, AlxasError) or not any(line.startswith("#L") for line in sweep.header):
        return False
    return not (sweep.abscissa.is_energy or sweep.abscissa.is_angle)


def _sweeps_of(table: Table) -> list[Sweep]:
    columns, contradiction = named_columns(table)
    energy, abscissa, taken = energy_of(columns, table.header)
    return [
        Sweep(table.header, _cut(columns, rows), abscissa, energy[rows], taken, contradiction)
        for rows in _sweep_rows(energy)
    ]


def _cut(columns: list[Column], rows: slice) -> list[Column]:
    return [replace(column, values=column.values[rows]) for column in columns]


def _sweep_rows(energy: np.ndarray) -> list[slice]:
    """The rows of each scan, where several follow each other in one table. Rows in no order are one scan."""
    rows = np.flatnonzero(np.isfinite(energy))
    known = energy[rows]
    starts = [0]
    for first, end in pairwise([0, *(np.flatnonzero(np.abs(np.diff(known)) > _LARGEST_STEP) + 1), len(known)]):
        starts += [first + turn for turn in _turns(known[first:end])] + [end]
    pieces = [slice(rows[first], rows[end - 1] + 1) for first, end in pairwise(starts) if end - first >= FEWEST_ROWS]
    in_pieces = sum(piece.stop - piece.start for piece in pieces)
    if len(pieces) < 2 or in_pieces < 0.9 * len(known):
        return [slice(None)]
    return pieces


def _turns(energy: np.ndarray) -> list[int]:
    """The first row of each later sweep: where the energy flies or runs back by a quarter of its range."""
    far = np.ptp(energy) / 4
    turns, start, extreme, direction = [], 0, 0, 0.0
    for row, value in enumerate(energy):
        if not direction and abs(value - energy[start]) > far:
            direction, extreme = np.sign(value - energy[start]), row
        progress = direction * (value - energy[extreme])
        if progress > 0:
            extreme = row
        elif progress < -far:
            flew_back = abs(value - energy[row - 1]) > far
            start = row if flew_back else extreme + 1
            turns.append(start)
            direction = 0.0
    return turns
