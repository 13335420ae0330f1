"""What a fit may move, and how it samples."""

from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from alxas.settings import Settings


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

    @property
    def names_atoms(self) -> bool:
        only = self.only or Coordinates()
        return bool(self.fixed or self.rigid or self.distances or only.bonds or only.angles or only.torsions)

    @model_validator(mode="after")
    def _something_moves(self) -> Self:
        if self.only and not (self.only.bonds or self.only.angles or self.only.torsions or self.only.cell):
            raise ValueError("`only` names nothing. Give bonds, angles, torsions or cell, or remove it.")
        return self


class Sampling(Settings):
    chains: int = Field(12, ge=2, le=8192)
    steps: int = Field(50, ge=1)
    """Monte Carlo steps of each chain in a round."""
    final_steps: int = Field(200, ge=10)
    """Steps of each chain for the error bars."""
    hottest: float = Field(10.0, ge=1)
    """The temperature from which each round anneals to 1, where the chains sample the posterior."""
