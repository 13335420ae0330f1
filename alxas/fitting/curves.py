"""A fit laid over its data, range by range, and the scores that spectroscopists quote."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d

from alxas.fitting.noise import Noise
from alxas.fitting.optimiser import Fit
from alxas.fitting.parameters import Estimate
from alxas.fitting.ranges import BACKGROUND, DRIFT, THEORY, Difference, Exafs, Range, Xanes
from alxas.fitting.shells import shell_waves
from alxas.physics.exafs import PATH_RADIUS
from alxas.spectra.exafs import fourier_matrix, wave_number

K_WEIGHT = 3
"""The power of k by which χ is weighted to be shown and scored. It is the nearest to the weights of the fit itself."""
DISTANCES = np.arange(0, 7.01, 0.025)
"""Å, on which χ(R) is given."""
_PHASE_SHIFT = 0.6  # Å, the most by which a peak of χ(R) lies short of its path


@dataclass(frozen=True)
class Curves:
    """Each is (P,), as μ with a unit edge step."""

    energy: np.ndarray
    measured: np.ndarray
    """With the fit in place of any glitch."""
    refined: np.ndarray
    start: np.ndarray
    """Of the starting structure, with all else as refined."""
    background: np.ndarray
    noise: np.ndarray
    glitches: int
    theory_error: float

    @property
    def residual(self) -> np.ndarray:
        return np.asarray(self.measured - self.refined)

    @property
    def residual_over_noise(self) -> float:
        return float(np.sqrt(np.square(self.residual).sum() / np.square(self.noise).sum()))


@dataclass(frozen=True)
class NearEdgeCurves(Curves):
    is_difference: bool

    def r_factor(self, curve: np.ndarray) -> float:
        """Σ(data − fit)² / Σ data²."""
        return float(np.square(self.measured - curve).sum() / np.square(self.measured).sum())

    @property
    def missed(self) -> float:
        """The share of the fine structure that the fit misses: its squared residual over that of a bare edge step,
        both less the noise. An R-factor cannot tell, since a high and nearly flat spectrum makes it small for any fit.
        """
        noise = np.square(self.noise).mean()
        bare = np.square(self.measured).mean() if self.is_difference else self._left_by_a_step()
        return float(max(np.square(self.residual).mean() - noise, 0) / max(bare - noise, noise))

    def _left_by_a_step(self) -> float:
        line = np.c_[np.ones_like(self.energy), self.energy - self.energy.mean()]
        centres = self.energy[0] + np.arange(0, 30.1, 0.5)
        steps = (np.arctan((self.energy - centre) / width) for centre in centres for width in (0.25, 0.5, 1, 2, 4, 8))
        designs = (np.c_[step, line] for step in steps)
        return min(np.square(self.measured - one @ np.linalg.lstsq(one, self.measured)[0]).mean() for one in designs)


@dataclass(frozen=True)
class ExafsCurves(Curves):
    k: np.ndarray  # (P,) 1/Å, from the fitted E0
    informative: int
    """So many points come before the fine structure sinks into the noise. Transforms end there."""
    shells: list[np.ndarray]  # for each computed component (shells, P), their single scattering as χ
    s02: float | None  # None where only measured standards are fitted

    def chi(self, curve: np.ndarray) -> np.ndarray:
        return np.asarray(curve - self.background)

    def transform(self, chi: np.ndarray) -> np.ndarray:
        """(..., R) complex, of the weighted χ (..., P)."""
        return np.asarray(chi[..., : self.informative] @ self._fourier.T)

    def r_factor(self, curve: np.ndarray) -> float:
        """Σ|data − fit|² / Σ|data|² over χ(R), from 1 Å to `farthest_scored`."""
        return self._power(self.measured - curve) / self._power(self.chi(self.measured))

    @property
    def missed(self) -> float:
        """The R-factor, with the noise taken from both of its sums."""
        noise = self._noise_power
        return max(self._power(self.residual) - noise, 0) / max(
            self._power(self.chi(self.measured)) - noise, 10 * noise
        )

    @property
    def gain(self) -> float:
        """The factor on the fit that would bring it nearest to the data. It tends to 1 as the fit sinks into noise."""
        fit, residual = (self.transform(one)[self._scored] for one in (self.chi(self.refined), self.residual))
        return float(1 + np.vdot(fit, residual).real / (np.vdot(fit, fit).real + self._noise_power))

    def worst_peak(self, near_peaks: float, anywhere: float) -> tuple[float, float]:
        """Where in Å the residual's transform is farthest over what is allowed, and by what factor.

        Allowed are the share `near_peaks` of the fit within half an Å, the share `anywhere` of the highest peak, and
        three times the noise.
        """
        nearby = maximum_filter1d(np.abs(self.transform(self.chi(self.refined))), round(1 / DISTANCES[1]) + 1)
        highest = np.abs(self.transform(self.chi(self.measured))).max()
        allowed = np.sqrt((near_peaks * nearby) ** 2 + (anywhere * highest) ** 2 + (3 * self._noise_in_r) ** 2)
        excess = (np.abs(self.transform(self.residual)) / allowed)[self._scored]
        return float(DISTANCES[self._scored][excess.argmax()]), float(excess.max())

    @property
    def farthest_scored(self) -> float:
        """Å, a peak's width below the paths that are left out."""
        return float(min(5.0, PATH_RADIUS - _PHASE_SHIFT - np.pi / (self.k[self.informative - 1] - self.k[0])))

    @cached_property
    def _fourier(self) -> np.ndarray:
        return fourier_matrix(self.k[: self.informative], DISTANCES, K_WEIGHT)

    @cached_property
    def _noise_in_r(self) -> np.ndarray:
        """(R,) the standard deviation that the noise gives a transform."""
        return np.asarray(np.linalg.norm(self._fourier * self.noise[: self.informative], axis=1))

    @property
    def _noise_power(self) -> float:
        return float(np.square(self._noise_in_r[self._scored]).sum())

    @property
    def _scored(self) -> np.ndarray:
        """(R,) from above the background."""
        return np.asarray(DISTANCES.clip(1.0, self.farthest_scored) == DISTANCES)

    def _power(self, chi: np.ndarray) -> float:
        return float(np.square(np.abs(self.transform(chi))[..., self._scored]).sum())


def curves_of(fit: Fit, target: int) -> tuple[NearEdgeCurves | None, ExafsCurves | None]:
    """Of one scan. Where a difference was fitted, its curves stand for the near edge."""
    own = fit.posterior.targets[target]
    at_start = Estimate(fit.posterior.start().states, fit.estimate.parameters)
    near_edge = exafs = None
    for one, noise in zip(own.ranges, own.noises, strict=True):
        refined, start = (one.curves(own.sample, estimate[None])[0] for estimate in (fit.estimate, at_start))
        shared = _shared(one, noise, refined, start)
        if isinstance(one, Xanes):
            near_edge = NearEdgeCurves(**shared, is_difference=isinstance(one, Difference))
        elif isinstance(one, Exafs):
            computed = own.sample.computed
            e0 = float(computed[0].exafs_e0(fit.estimate[None])[0, 0]) if computed else one.position
            shares = own.sample.fractions(fit.estimate[None])[0, own.sample.computed_places]
            shells = [
                share * shell_waves(component, fit.estimate, one.points.energy)
                for component, share in zip(computed, shares, strict=True)
            ]
            k = wave_number(one.points.energy - e0)
            s02 = float(np.exp(fit.estimate.value(f"{computed[0].scan_name}.log_s02"))) if computed else None
            exafs = ExafsCurves(**shared, k=k, informative=_informative(k, refined - 1, noise), shells=shells, s02=s02)
    return near_edge, exafs


def _shared(one: Range, noise: Noise, refined: np.ndarray, start: np.ndarray) -> dict[str, Any]:
    points = one.points
    background = noise.share(points.mu - refined, BACKGROUND)
    start = start + noise.share(points.mu - start, BACKGROUND)
    refined = refined + background
    is_glitch = np.broadcast_to(noise.glitches, len(refined)) > 0
    bridged = refined + np.interp(points.energy, points.energy[~is_glitch], (points.mu - refined)[~is_glitch])
    return {
        "energy": points.energy,
        "measured": bridged,
        "refined": refined,
        "start": start,
        "background": background + isinstance(one, Exafs),
        "noise": points.noise,
        "glitches": int(is_glitch.sum()),
        "theory_error": noise.size(THEORY) if THEORY in noise.parts else 0.0,
    }


def _informative(k: np.ndarray, chi: np.ndarray, noise: Noise) -> int:
    """Up to the last point after which the fit is nowhere twice the scan's own errors; at least those
    within 4/Å of the first, since a transform needs some width."""
    above = np.flatnonzero(np.abs(chi - chi.mean()) > 2 * np.hypot(noise.white, noise.size(DRIFT)))
    return int(max(above.max(initial=0) + 1, np.searchsorted(k, k[0] + 4)))
