"""A given curve laid over a scan. Only what belongs to the measurement is fitted, and nothing of the structure."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares

from alxas.fitting.components import DECAY
from alxas.fitting.instrument import Instrument
from alxas.fitting.noise import Noise, Part, rough, scaled
from alxas.fitting.ranges import BACKGROUND, THEORY, Exafs
from alxas.fitting.scan import BELOW_EDGE, Scan
from alxas.spectra.exafs import wave_number
from alxas.spectra.grids import resample

E0_REACH = 15.0
"""eV from the scan's edge within which the theory's is sought. A further shift would pass for another distance."""
_E0_STEP = 0.05  # eV
_GRID_STEP = 0.2  # eV
_WIDEST = 5.0  # eV; no monochromator is worse
_ROUNDS = 3


@dataclass(frozen=True)
class ExafsOverlay:
    k: np.ndarray  # (P,) 1/Å, from the fitted E0
    measured: np.ndarray  # (P,) χ
    computed: np.ndarray  # (P,) χ, times S0²
    e0: float  # eV
    s02: float

    def up_to(self, k_max: float) -> ExafsOverlay:
        kept = self.k <= k_max
        return replace(self, k=self.k[kept], measured=self.measured[kept], computed=self.computed[kept])

    @property
    def r_factor(self) -> float:
        """Σ(data − theory)² / Σ data², of k²χ."""
        return _r_factor(self.k**2 * self.measured, self.k**2 * self.computed)


@dataclass(frozen=True)
class NearEdgeOverlay:
    energy: np.ndarray  # (P,) eV, the scan's
    measured: np.ndarray  # (P,) with a unit edge step, and less the fitted slope
    computed: np.ndarray  # (P,)
    shift: float  # eV, added to the theory's energies
    broadening: float  # eV, a Gaussian's full width
    scale: float

    @property
    def r_factor(self) -> float:
        return _r_factor(self.measured, self.computed)


def exafs_overlay(scan: Scan, k: np.ndarray, chi: np.ndarray) -> ExafsOverlay | None:
    """Fits E0, S0² and the background that a refinement has. None where the scan has no EXAFS."""
    points = scan.exafs()
    if points is None:
        return None
    measured = Exafs(points, scan.position)
    parts = measured.own_parts()
    # A simulation may be off at any distance. With that error falling as 1/k², the fit is one of k²χ.
    parts[THEORY] = Part(scaled(rough(measured.k, 0.15), (5 / measured.k) ** 2), 0.005, 1)
    noise = Noise(points.noise, parts)

    decay = (scan.position / points.energy) ** DECAY
    e0s = scan.position + np.arange(-E0_REACH, E0_REACH + _E0_STEP / 2, _E0_STEP)
    trials = decay * CubicSpline(k, chi)(wave_number(points.energy - e0s[:, None]).clip(max=k[-1]))
    for _ in range(_ROUNDS):
        whitened = trials @ noise.whitener.T
        lengths = np.linalg.norm(whitened, axis=1)
        projections = whitened @ noise.whitener @ (points.mu - 1) / lengths
        best = projections.argmax()
        s02 = max(float(projections[best] / lengths[best]), 0.0)
        residual = points.mu - 1 - s02 * trials[best]
        noise = noise.fitted(residual, np.zeros((1, len(residual))))
    fine_structure = points.mu - 1 - noise.share(residual, BACKGROUND)
    e0 = float(e0s[best])
    return ExafsOverlay(wave_number(points.energy - e0), fine_structure / decay, s02 * trials[best] / decay, e0, s02)


def near_edge_overlay(scan: Scan, energy: np.ndarray, mu: np.ndarray) -> NearEdgeOverlay:
    """Fits a shift, a broadening and a scale to μ at these energies in eV, and the scan's slope above its edge."""
    grid = np.arange(energy[0], energy[-1], _GRID_STEP)
    mu = resample(energy, mu, grid)
    edge = grid[np.argmax(mu > mu[len(mu) // 2 :].mean() / 2)]
    points = scan.near_edge(scan.position - BELOW_EDGE, scan.position + grid[-1] - edge - BELOW_EDGE)

    above_edge = (points.energy - scan.position).clip(0)

    def overlay(offset: float, width: float) -> NearEdgeOverlay:
        e0 = scan.position + offset
        curve = Instrument(e0, width).matrix(grid - edge, points.energy) @ mu
        scale, slope = np.linalg.lstsq(np.c_[curve, above_edge], points.mu)[0]
        flattened = points.mu - slope * above_edge
        return NearEdgeOverlay(points.energy, flattened, scale * curve, float(e0 - edge), float(width), float(scale))

    def residual(values: np.ndarray) -> np.ndarray:
        trial = overlay(*values)
        return np.asarray(trial.measured - trial.computed)

    starts = [np.array([offset, 1.0]) for offset in np.arange(1 - E0_REACH, E0_REACH)]
    start = min(starts, key=lambda values: np.square(residual(values)).sum())
    return overlay(*least_squares(residual, start, bounds=([-E0_REACH, 0], [E0_REACH, _WIDEST])).x)


def _r_factor(measured: np.ndarray, computed: np.ndarray) -> float:
    return float(np.square(measured - computed).sum() / np.square(measured).sum())
