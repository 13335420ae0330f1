"""The energy of each row of a table."""

import re

import numpy as np
from scipy import constants

from alxas.errors import AlxasError
from alxas.spectra.columns import steady_columns
from alxas.spectra.headers import Column

_HC = constants.h * constants.c / constants.e / constants.angstrom  # eV Å
_MEASURED = re.compile(r"achiev|actual|read|rbv|fbk|feedback|enc")
_NOT_THE_BEAM = re.compile(r"ring|undulator|^id|emis|kinetic|binding|edge|relative")
_SPACING = re.compile(r"(?:\bD\s*=|(?i:\bd[_ -]?spac(?:ing|e))\s*[:=])\s*(\d+\.\d+)")


def energy_of(columns: list[Column], header: list[str]) -> tuple[np.ndarray, Column, str]:
    """The energies in eV, the column that they come from, and that in words."""
    varying = [column for column in columns if len(np.unique(column.values[np.isfinite(column.values)])) > 1]
    if energies := [column for column in varying if column.is_energy and not _NOT_THE_BEAM.search(column.key)]:
        return _in_ev(max(energies, key=_preference))
    if angles := [column for column in varying if column.is_angle]:
        return _from_angle(angles[0], header)
    if any(column.key in ("k", "r", "q", "wavenumber") for column in varying[:1]):
        raise AlxasError(f"it holds χ({varying[0].key[0]}), not μ(E). Give the scan from which it was made.")
    candidates = [column for column in varying if len(varying) == 2 or not counts_rows(column)]
    if not candidates:
        raise AlxasError("no column runs like an energy.")
    first = candidates[0]
    if not steady_columns(first.values[:, None])[0] or re.fullmatch(r"\w*(time|clock|epoch)\w*|sec\w*", first.key):
        raise AlxasError(f"{first} does not run like an energy. Name the energy column `energy`.")
    return _in_ev(first)


def counts_rows(column: Column) -> bool:
    return bool(column.values[0] in (0, 1) and (np.diff(column.values) == 1).all())


def _preference(column: Column) -> tuple[bool, bool]:
    """The column plainly called energy; else the energy reached, before the one requested; else the first."""
    return column.key in ("energy", "e"), bool(_MEASURED.search(column.key))


def _in_ev(column: Column) -> tuple[np.ndarray, Column, str]:
    if column.unit in ("pixel", "step"):
        raise AlxasError(f"{column} is in {column.unit}s. Calibrate it in eV.")
    low, high = np.nanmin(column.values), np.nanmax(column.values)
    # No absorption scan lies below 150 eV and spans under 5 eV, and no K edge lies above 150 keV.
    only_kev_fits = column.is_energy and column.unit is None and high / 2 < low < 150 and high - low < 5
    if column.unit == "kev" or only_kev_fits:
        return 1000 * column.values, column, f"{column}, from keV"
    return column.values, column, str(column)


def _from_angle(column: Column, header: list[str]) -> tuple[np.ndarray, Column, str]:
    """By Bragg's law, E = hc / (2 d sin θ)."""
    if column.unit == "step":
        raise AlxasError(f"{column} is in motor steps. Convert it to eV.")
    if not (spacings := _SPACING.findall("\n".join(header))) or not float(spacings[-1]):
        raise AlxasError("it gives a monochromator angle but no d spacing. Convert the angle to eV.")
    if column.unit is None and np.nanmax(column.values) < np.pi / 2:
        raise AlxasError(f"{column} may be in degrees or radians. Name it `angle (degrees)` or `angle (radians)`.")
    angle = column.values if column.unit == "rad" else np.radians(column.values)
    with np.errstate(divide="ignore"):
        return _HC / (2 * float(spacings[-1]) * np.sin(angle)), column, f"the energy of the angle in {column}"
