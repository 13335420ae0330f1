"""When the loop asks the oracle, and when it stops."""

from typing import Literal

from pydantic import Field

from alxas.settings import Settings


class LoopSettings(Settings):
    threshold: float = Field(0.02, ge=0)
    """A site whose mean σ is larger is uncertain. In units of μ; the error to expect is about two thirds of σ."""
    budget: int = Field(100, ge=0)
    """The most FEFF runs that the loop may start."""
    rounds: int = Field(50, ge=0)
    batch: int = Field(16, ge=1, le=4000)
    """Sites sent in one round."""
    audit: float = Field(0.1, ge=0, lt=1)
    """The share of each batch that is drawn at random from the trusted sites, to measure their true error."""
    selector: Literal["diverse", "random", "largest_sigma"] = "diverse"
    overlap: bool = True
    """Retrain and score while FEFF still works on the last batch. Without it, a run is repeatable from its seed."""
