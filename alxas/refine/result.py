"""What a refinement found, and whether it is to be believed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.fitting.fit import Fit
from alxas.loop.history import History
from alxas.refine.edges import Measurement

WORST_R_FACTOR, WORST_DIFFERENCE_R_FACTOR = 0.01, 0.25
"""Beyond what the noise accounts for. Good XANES fits reach a few thousandths."""
MOST_UNEXPLAINED = 0.4
"""Of the fine structure. Fits to copper and iron foils miss 0.2; iron in the wrong phase, 0.6."""


@dataclass(frozen=True)
class EdgeResult:
    """FEFF's own spectra against the data."""

    measurement: Measurement
    fit: Fit
    before: np.ndarray
    after: np.ndarray
    r_before: float
    r_after: float
    unexplained: float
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
        if self.unexplained > MOST_UNEXPLAINED and not self.fit.difference:
            return (
                f"at the {self.measurement.absorber} edge FEFF's best fit misses {min(self.unexplained, 1):.0%} of the "
                f"fine structure, over the limit of {MOST_UNEXPLAINED:.0%}; the start may be another phase or compound"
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
