"""What a refinement found, and whether it is to be believed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.loop.history import History
from alxas.refine.edges import Measurement
from alxas.refine.fit import Fit

WORST_R_FACTOR, WORST_DIFFERENCE_R_FACTOR = 0.01, 0.25
"""Beyond what the noise accounts for. Good XANES fits reach a few thousandths."""


@dataclass(frozen=True)
class EdgeResult:
    """FEFF's own spectra against the data."""

    measurement: Measurement
    fit: Fit
    before: np.ndarray
    after: np.ndarray
    r_before: float
    r_after: float
    scale: float

    @property
    def residual_over_noise(self) -> float:
        return float(np.sqrt(np.square(self.fit.mu - self.after).mean()) / self.fit.noise)

    @property
    def objection(self) -> str | None:
        limit = WORST_DIFFERENCE_R_FACTOR if self.fit.difference else WORST_R_FACTOR
        if self.r_after * (1 - self.residual_over_noise**-2) > limit or not self.scale > 0:
            return (
                f"at the {self.measurement.absorber} edge FEFF's best fit has an R-factor of {self.r_after:.3f}, over "
                f"the limit of {limit:g}, and its residual is {self.residual_over_noise:.0f} times the noise"
            )
        return None


@dataclass(frozen=True)
class Refinement:
    structure: Atoms
    samples: list[Atoms]
    states: np.ndarray
    """The samples as arrays."""
    findings: pd.DataFrame
    edges: list[EdgeResult]
    objections: list[str]
    """Why the fit is not to be believed."""
    history: History

    @property
    def fit_ok(self) -> bool:
        return not self.objections
