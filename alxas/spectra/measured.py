"""Measured spectra from the files that the user has, each with a statement of what was taken."""

import gzip
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import charset_normalizer
import numpy as np

from alxas.errors import AlxasError, concerning, listed
from alxas.files import DAMAGED_COMPRESSION, files_in
from alxas.spectra.athena import Group, is_project, parse_project
from alxas.spectra.columns import FEWEST_ROWS
from alxas.spectra.sweeps import Sweep, sweeps_in
from alxas.spectra.temperature import stated_temperature

MOST_BYTES = 50_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "mac_roman"]
_SCAN_CHOICE = re.compile(r"\s*scan (?P<number>\d{1,6})\s*(?::(?P<formula>.+))?", re.I)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or an archive. Save the spectrum as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook. Save the spectrum as CSV",
    b"\x89HDF": "an HDF5 or NeXus file. Export the scan as XDI or as columns of text",
}


@dataclass(frozen=True)
class Spectrum:
    """Its points are put in order of energy. Incomplete ones are dropped, and those at one energy averaged."""

    energy: np.ndarray = field(repr=False)
    """In eV."""
    mu: np.ndarray = field(repr=False)
    taken: str = "as given"
    """Which columns or group, in words."""
    name: str = ""
    """The group's label or the file's name."""
    temperature: float | None = None
    """In kelvin, where the file states it."""

    def __post_init__(self) -> None:
        energy, mu = np.asarray(self.energy, float), np.asarray(self.mu, float)
        if energy.ndim != 1 or mu.shape != energy.shape:
            raise AlxasError(f"A spectrum needs one μ for each energy, not the shapes {energy.shape} and {mu.shape}.")
        is_complete = np.isfinite(energy) & np.isfinite(mu)
        rising, places = np.unique(energy[is_complete], return_inverse=True)
        object.__setattr__(self, "energy", rising)
        object.__setattr__(self, "mu", np.bincount(places, mu[is_complete]) / np.bincount(places))

    @property
    def content(self) -> tuple[bytes, bytes]:
        """What tells it from other scans. Single precision forgives the last digits of a logarithm."""
        return np.asarray(self.energy, np.float32).tobytes(), np.asarray(self.mu, np.float32).tobytes()


class UnreadableScan(AlxasError):
    """A scan of a series that could not be read."""

    name = ""
    """What its `Spectrum.name` would have been."""


@dataclass(frozen=True)
class _Scan:
    """One scan of a file, not yet read."""

    name: str
    listing: str
    """How a message offers it among the others."""
    read: Callable[[], Spectrum]

    def __str__(self) -> str:
        return self.listing


def read_spectrum(path: str | Path, column: str | None = None) -> Spectrum:
    """`column` is a name, a number from 1, `A/B`, `(A+B)/C` or `ln(A/B)`.

    In an Athena project it is a group, and in a file of several scans `scan 2` or `scan 2: ln(A/B)`. The path
    `PROJECT:GROUP` names a group too, and then counts in place of `column`.
    """
    file, group = split_group(path)
    with concerning(file):
        scans = _scans(file, group or column)
        if len(scans) > 1:
            raise AlxasError(f"it holds {len(scans)} scans. Choose one with --column: {listed(scans)}.")
        return scans[0].read()


def read_spectra(path: str | Path, column: str | None = None) -> Iterator[Spectrum | UnreadableScan]:
    """Every scan of a file, or of a folder's files with scan2 before scan10, read as it is asked for.

    A scan that cannot be read is yielded as an error, in its place. Reference channels and χ(k) are left out.
    """
    path, group = split_group(path)
    if not path.exists():
        raise AlxasError(f"{path}: no such spectrum file or folder.")
    files = files_in(path) if path.is_dir() else [path]
    if not files:
        raise AlxasError(f"{path}: this folder holds no files.")
    return (spectrum for file in files for spectrum in _spectra_in(file, group or column))


def split_group(source: str | Path) -> tuple[Path, str | None]:
    """`PROJECT:GROUP` in two, unless a file is called just that."""
    file, _, group = str(source).partition(":")
    if group and Path(file).is_file() and not Path(source).exists():
        return Path(file), group
    return Path(source), None


def _spectra_in(path: Path, column: str | None) -> Iterator[Spectrum | UnreadableScan]:
    try:
        scans = _scans(path, column)
    except AlxasError as error:
        yield _unreadable(path, path.name, error)
        return
    for scan in scans:
        try:
            yield scan.read()
        except AlxasError as error:
            yield _unreadable(path, scan.name, error)


def _unreadable(path: Path, name: str, cause: AlxasError) -> UnreadableScan:
    error = UnreadableScan(f"{path}: {cause}" if name == path.name else f"{path}, {name}: {cause}")
    error.name = name
    return error


def _scans(path: Path, column: str | None) -> list[_Scan]:
    """The one or more scans that `column` leaves to choose from."""
    text = _text(path)
    return _project_scans(text, column) if is_project(text) else _table_scans(text, path.name, column)


def _text(path: Path) -> str:
    if not path.is_file():
        raise AlxasError("it is a folder, not one scan." if path.is_dir() else "no such spectrum file.")
    try:
        with path.open("rb") as file:
            is_compressed = file.peek(2).startswith(b"\x1f\x8b")  # as Athena projects are, whatever their name
            data = (gzip.open(file) if is_compressed else file).read(MOST_BYTES + 1)  # noqa: SIM115
    except DAMAGED_COMPRESSION:
        raise AlxasError("its compression is damaged.") from None
    except OSError as error:
        raise AlxasError(f"it cannot be opened: {error.strerror}.") from None
    if kind := _NOT_TEXT.get(data[:4]):
        raise AlxasError(f"it is {kind}.")
    if len(data) > MOST_BYTES:
        raise AlxasError(f"it is over {MOST_BYTES // 10**6} MB, too large for a spectrum file. Export just the scan.")
    return str(charset_normalizer.from_bytes(data, threshold=1, cp_isolation=_ENCODINGS).best() or "")


def _project_scans(text: str, wanted: str | None) -> list[_Scan]:
    groups = parse_project(text)
    scans, samples = [], []
    earlier: dict[str, Group] = {}
    labels: Counter[str] = Counter()
    for number, group in enumerate((group for group in groups if group.is_absorption), 1):
        label = group.label.strip()
        scans.append(_group_scan(group, f"{label} ({number})" if labels[label] else label, number))
        if not group.is_reference(earlier):
            samples.append(scans[-1])
        earlier[group.key] = group
        labels[label] += 1
    if not scans:
        cause = "holds no μ(E), only χ(k) or detector signals" if groups else "is empty or damaged"
        raise AlxasError(f"this Athena project {cause}.")
    if wanted is None and samples:
        return samples
    # A label comes before a number, since the scans of a series are often labelled by a time or a temperature.
    wanted = (wanted or "").strip()
    chosen = (
        [scan for scan in scans if scan.name == wanted]
        or [scan for scan in scans if scan.name.casefold() == wanted.casefold()]
        or [scan for number, scan in enumerate(scans, 1) if str(number) == wanted]
    )
    if not chosen:
        cause = f"it has no group of μ(E) called {wanted!r}" if wanted else "it holds only reference channels"
        raise AlxasError(f"{cause}. Choose one with --column: {listed(scans)}.")
    return chosen


def _group_scan(group: Group, name: str, number: int) -> _Scan:
    def read() -> Spectrum:
        return _spectrum(*group.arrays(), f"group {name!r}", name, group.temperature)

    return _Scan(name, f"{number} {name!r}", read)


def _table_scans(text: str, name: str, column: str | None) -> list[_Scan]:
    choice = _SCAN_CHOICE.fullmatch(column or "")
    formula = choice["formula"] if choice else column
    found = sweeps_in(text)
    scans = []
    for number, sweep in enumerate(found, 1):
        title = name if len(found) == 1 else f"{name} scan {number}"
        scans.append(_sweep_scan(sweep, formula, title, number))
    if choice and not 1 <= int(choice["number"]) <= len(scans):
        raise AlxasError(f"it has no scan {choice['number']}. It has: {listed(scans)}.")
    return [scans[int(choice["number"]) - 1]] if choice else scans


def _sweep_scan(sweep: Sweep | AlxasError, formula: str | None, name: str, number: int) -> _Scan:
    def read() -> Spectrum:
        if isinstance(sweep, AlxasError):
            raise sweep
        return _spectrum(sweep.energy, *sweep.absorption(formula), name, stated_temperature(sweep.header))

    extent = "unreadable" if isinstance(sweep, AlxasError) else sweep.extent
    return _Scan(name, f"'scan {number}' ({extent})", read)


def _spectrum(energy: np.ndarray, mu: np.ndarray, taken: str, name: str, temperature: float | None) -> Spectrum:
    """Refuses mostly incomplete rows, and owns up to a few."""
    usable = np.isfinite(energy) & np.isfinite(mu)
    if usable.sum() < max(FEWEST_ROWS, 0.5 * len(mu)):
        raise AlxasError(f"{taken} is mostly empty or not finite. Choose another with --column.")
    if not usable.all():
        taken += f", without {(~usable).sum()} incomplete rows"
    return Spectrum(energy, mu, taken, name, temperature)
