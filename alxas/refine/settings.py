"""What a refinement fits, as a campaign file gives it."""

from typing import Annotated, Literal

from pydantic import Field

from alxas.fitting.scan import Use
from alxas.fitting.settings import Freedom, Sampling
from alxas.settings import Settings


class Reference(Settings):
    """A known state. The difference from it is fitted, which cancels much of the theory's error."""

    spectrum: str
    column: str | None = None
    """By default, the target's."""
    structure: str | None = None
    """By default, the starting structure."""
    fraction: float | None = Field(1.0, gt=0, le=1)
    """The share of the sample that is in the unknown state. `null` fits it."""
    is_difference: bool = False
    """The target file already holds the difference, in the units of the reference's file."""


class Target(Settings):
    spectrum: str
    absorber: str | None = None
    """By default, the campaign's."""
    column: str | None = None
    """A name, a number from 1, `A/B` or `ln(A/B)`; or an Athena group. By default the header decides."""
    window: tuple[float, float] | None = None
    """In the file's eV. By default all of the scan that theory can fit."""
    reference: Reference | None = None
    repeats: list[str] | None = None
    """Further files. With a list, even an empty one, all scans in them and in `spectrum` are aligned and merged."""


class Fitting(Freedom):
    """What refining, identifying and following a series share."""

    use: Use = "both"
    """Which ranges of a scan are fitted."""
    temperature: float | None = Field(None, ge=0, le=5000)
    """Of the sample, in kelvin. By default what the scan's header says, else room temperature."""


Starts = str | Annotated[list[str], Field(min_length=1)]
"""A structure's file; or, for a mixture, a list of such files and of measured standards."""


class RefineSettings(Fitting, Sampling):
    structure: Starts
    targets: list[Target] = Field(min_length=1)
    energy: Literal["xtb", "emt"] | None = None
    """A calculator whose Boltzmann factor joins the prior. The library takes any ASE calculator."""
