"""What a refinement fits, and what it may move."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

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
    """In the file's eV. By default from 8 eV below the edge to near the end of FEFF's range."""
    reference: Reference | None = None


class Window(Settings):
    """A distance that has to stay within limits, in Å."""

    atoms: tuple[NonNegativeInt, NonNegativeInt]
    between: tuple[float, float]


class Coordinates(Settings):
    """The only things that move. The atoms beyond a bond move with it."""

    bonds: list[tuple[NonNegativeInt, NonNegativeInt]] = []
    angles: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]] = []
    torsions: list[tuple[NonNegativeInt, NonNegativeInt]] = []
    """Each is the bond to turn about."""
    cell: bool = False


class Freedom(Settings):
    fixed: list[NonNegativeInt] = []
    """Atoms that stay where they are."""
    rigid: list[list[NonNegativeInt]] = []
    """Groups of atoms that move as one."""
    only: Coordinates | None = None
    distances: list[Window] = []
    bond_sigma: float = Field(0.1, gt=0)
    """How far, in Å, the bonds of the start may be expected to be off."""
    keep_symmetry: bool = True
    """A crystal keeps its space group and a molecule its point group, as far as the other constraints allow."""


class Sampling(Settings):
    chains: int = Field(12, ge=2, le=8192)
    steps: int = Field(50, ge=1)
    """Monte Carlo steps of each chain in a round."""
    final_steps: int = Field(200, ge=10)
    """Steps of each chain for the error bars."""
    hottest: float = Field(10.0, ge=1)
    """The temperature from which each round anneals to 1, where the chains sample the posterior."""


class RefineSettings(Freedom, Sampling):
    structure: str
    targets: list[Target] = Field(min_length=1)
    energy: Literal["xtb", "emt"] | None = None
    """A calculator whose Boltzmann factor joins the prior. The library takes any ASE calculator."""
    temperature: float = Field(300.0, gt=0)
    """Of that Boltzmann factor, in kelvin."""

    @model_validator(mode="after")
    def _something_moves(self) -> Self:
        if self.only and not (self.only.bonds or self.only.angles or self.only.torsions or self.only.cell):
            raise ValueError("`only` names nothing. Give bonds, angles, torsions or cell, or remove it.")
        return self
