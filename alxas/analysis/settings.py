"""Identification and series, as a campaign file gives them."""

from pydantic import PositiveInt

from alxas.refine.settings import Fitting, Starts
from alxas.settings import Paths


class Scans(Fitting):
    column: str | None = None
    window: tuple[float, float] | None = None


class IdentifySettings(Scans):
    structures: Paths
    """The candidates: files, or folders of them."""
    spectrum: str


class SeriesSettings(Scans):
    structure: Starts
    spectra: Paths
    """Files, folders or Athena projects, in order. `PROJECT:GROUP` is one group."""
    merge: PositiveInt = 1
    """So many scans in a row are repeats, to be aligned and merged."""
