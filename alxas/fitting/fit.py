"""How well a computed spectrum matches a measured one, once shift, broadening, scale and background are fitted."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.optimize import minimize
from scipy.special import ndtr

from alxas.errors import AlxasError
from alxas.spectra.measured import Spectrum
from alxas.spectra.rises import noise_level

MOST_POINTS = 300
_SHIFT_SEARCH = 12.0  # eV either side of where the edges line up
_CORRELATION_LENGTH = 2.0  # eV over which the theory's errors persist
_ONSET_REACH = 8.0  # eV above the edge
_ONSET_PER_ERROR = 100.0  # eV: a theory that is off by 0.02 in μ may have its edge 2 eV off
_NUDGE = 0.02
_ERROR_SIZES = np.geomspace(1e-3, 3, 40)


@dataclass(frozen=True)
class Instrument:
    """In eV. The widths are full widths at half maximum."""

    shift: float
    gaussian: float = 0.6
    lorentzian: float = 0.2
    onset: float = 0.0
    """A further shift of the edge alone. FEFF's Fermi level can be a few eV off against the peaks above it."""
    damping: float = 0.0
    """A Gaussian width that grows with energy, as thermal motion makes it: its value 50 eV above the edge."""

    def matrix(self, grid: np.ndarray, energy: np.ndarray, edge: float) -> np.ndarray:
        """(energies, grid): shifts and broadens a spectrum, which is taken to be flat beyond the grid's ends."""
        borders = (grid[1:] + grid[:-1]) / 2
        above = np.maximum(borders - edge, 0)
        near_edge = np.exp(-np.square(above / _ONSET_REACH))
        offsets = borders + self.shift + np.clip(self.onset, -6, 6) * near_edge - energy[:, None]
        gaussian = np.hypot(np.hypot(self.gaussian, 1.2 * (grid[1] - grid[0])), self.damping * above / 50)
        lorentzian = abs(self.lorentzian)
        width = 0.5346 * lorentzian + np.sqrt(0.2166 * lorentzian**2 + gaussian**2)
        ratio = lorentzian / width
        share = ratio * (1.36603 - ratio * (0.47719 - 0.11116 * ratio))  # the pseudo-Voigt of Thompson et al. (1987)
        below = (1 - share) * ndtr(offsets * (2.3548 / width)) + share * (
            0.5 + np.arctan(offsets * (2 / width)) / np.pi
        )
        return np.asarray(np.diff(below, prepend=0, append=1))


@dataclass(frozen=True)
class Difference:
    """What turns the fit into one of differences from a reference state."""

    measured: np.ndarray  # (P,) the reference's spectrum
    computed: Spectrum
    scales: tuple[float, float]  # the reference fit's scale, times the least and the greatest fraction


@dataclass(frozen=True)
class Fit:
    """The data in the window, and the present estimate of everything but the structure.

    Errors are white noise plus a smooth error of the theory, whose size is estimated from the residual. So a residual
    far above the noise widens the error bars, and closely spaced points do not count as independent evidence.
    """

    energy: np.ndarray  # (P,)
    mu: np.ndarray  # (P,)
    noise: float
    grid: np.ndarray  # on which computed spectra come
    edge: float  # where their edge is
    instrument: Instrument
    theory_error: float = 0.1
    difference: Difference | None = None
    free_onset: bool = False

    @classmethod
    def of(cls, spectrum: Spectrum, window: tuple[float, float], grid: np.ndarray, edge: float, shift: float) -> "Fit":
        inside = (spectrum.energy >= min(window)) & (spectrum.energy <= max(window))
        if inside.sum() < 15:
            raise AlxasError(
                f"only {inside.sum()} points lie in the window from {min(window):g} to {max(window):g} eV."
            )
        bins = np.arange(inside.sum()) // -(-inside.sum() // MOST_POINTS)
        energy, mu = (
            np.bincount(bins, values[inside]) / np.bincount(bins) for values in (spectrum.energy, spectrum.mu)
        )
        return cls(energy, mu, noise_level(mu), grid, edge, Instrument(shift))

    def residuals(self, computed: np.ndarray) -> np.ndarray:
        """(chains, P) whitened, for spectra (chains, grid). Shift and widths follow each spectrum to first order."""
        columns = ((computed - self._origin).astype(np.float32) @ self._responses).reshape(
            len(computed), -1, len(self.mu)
        )
        if self.difference:
            return np.asarray(self._data - self._scales(columns[:, 0])[:, None] * columns[:, 0])
        # The onset's prior is one more point of data, in a row of its own.
        prior = np.zeros((*columns.shape[:2], 1))
        prior[:, -1] = _NUDGE / self._onset_sigma / np.maximum(np.abs(self._scales(columns[:, 0])), 1e-3)[:, None]
        columns = np.concatenate([columns, prior], axis=-1)
        data = np.append(self._data, -self.instrument.onset / self._onset_sigma)
        gram = columns @ columns.mT
        gram += 1e-9 * (1 + gram) * np.eye(columns.shape[1])
        return np.asarray(data - (np.linalg.solve(gram, (columns @ data)[..., None]).mT @ columns)[:, 0])

    def fitted(self, computed: np.ndarray) -> tuple[np.ndarray, float]:
        """The curve to lay over the data, and its scale. By plain least squares, as R-factors are usually given."""
        curve = self.instrument.matrix(self.grid, self.energy, self.edge) @ (computed - self._origin)
        scale = float(np.clip(np.linalg.lstsq(np.c_[curve, self._background], self.mu)[0][0], *self._scale_limits))
        rest = np.linalg.lstsq(self._background, self.mu - scale * curve)[0]
        return scale * curve + self._background @ rest, scale

    def r_factor(self, computed: np.ndarray) -> float:
        return float(np.square(self.mu - self.fitted(computed)[0]).sum() / np.square(self.mu).sum())

    def unexplained(self, computed: np.ndarray) -> float:
        """The share of the fine structure that is missed: the squared residual over a bare edge step's, less noise.

        The R-factor cannot tell, where a high and nearly flat spectrum makes it small for any fit.
        """
        centres = np.linspace(self.energy[0], self.energy[0] + 30, 61)
        steps = (np.arctan((self.energy - centre) / width) for centre in centres for width in (0.25, 0.5, 1, 2, 4, 8))
        designs = (np.c_[step, self._background] for step in steps)
        bare = min(np.square(self.mu - one @ np.linalg.lstsq(one, self.mu)[0]).mean() for one in designs)
        missed = np.square(self.mu - self.fitted(computed)[0]).mean()
        return float(max(missed - self.noise**2, 0) / max(bare - self.noise**2, self.noise**2))

    @property
    def estimates(self) -> dict[str, Any]:
        return {"instrument": vars(self.instrument), "theory_error": self.theory_error, "free_onset": self.free_onset}

    def with_estimates(self, estimates: dict[str, Any]) -> "Fit":
        return replace(replace(self, **estimates), instrument=Instrument(**estimates["instrument"]))

    def aligned(self, computed: np.ndarray) -> "Fit":
        """Finds the shift from afar, then tunes."""
        shifts = self.instrument.shift + np.arange(-_SHIFT_SEARCH, _SHIFT_SEARCH, 0.4)
        shift = min(shifts, key=lambda shift: self._misfit(Instrument(shift, 1.0, 0.5), computed))
        return replace(self, instrument=Instrument(float(shift), 1.0, 0.5)).tuned(computed)

    def tuned(self, computed: np.ndarray, least_error: float = 0.0) -> "Fit":
        """With the instrument and the theory's error fitted to this spectrum."""
        fit = self
        if self.difference is None:
            start = np.array(astuple(self.instrument))
            simplex = start + np.eye(6, 5) * [0.15, 0.15, 0.15, min(1.0, self._onset_sigma), 2.0]
            options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": np.inf, "maxfev": 160}
            best = minimize(
                lambda x: self._misfit(Instrument(*x), computed), start, method="Nelder-Mead", options=options
            )
            shift, gaussian, lorentzian, onset, damping = best.x.tolist()
            fit = replace(self, instrument=Instrument(shift, abs(gaussian), abs(lorentzian), onset, abs(damping)))
        variances, modes = self._error_modes
        squares = np.square(modes.T @ (fit.mu - fit.fitted(computed)[0]))
        totals = self.noise**2 + _ERROR_SIZES[:, None] ** 2 * variances
        likeliest = _ERROR_SIZES[(squares / totals + np.log(totals)).sum(axis=1).argmin()]
        return replace(fit, theory_error=float(np.hypot(likeliest, least_error)))

    def _scales(self, curves: np.ndarray) -> np.ndarray:
        best = curves @ self._data / (np.square(curves).sum(axis=1) + 1e-30)
        return np.asarray(best.clip(*self._scale_limits))

    @property
    def _scale_limits(self) -> tuple[float, float]:
        return self.difference.scales if self.difference else (0.0, np.inf)

    def _misfit(self, instrument: Instrument, computed: np.ndarray) -> float:
        curve = self._projector @ (instrument.matrix(self.grid, self.energy, self.edge) @ computed)
        explained = max(curve @ self._data, 0) ** 2 / (curve @ curve + 1e-30)
        return float(self._data @ self._data - explained + (instrument.onset / self._onset_sigma) ** 2)

    @property
    def _onset_sigma(self) -> float:
        return min(_ONSET_PER_ERROR * self.theory_error, 3.0) if self.free_onset else 0.01

    @cached_property
    def _origin(self) -> np.ndarray | float:
        return (
            np.interp(self.grid, self.difference.computed.energy, self.difference.computed.mu)
            if self.difference
            else 0.0
        )

    @cached_property
    def _background(self) -> np.ndarray:
        """A line. In a difference, also some of the reference, which makes up for unequal normalisation."""
        line = [np.ones_like(self.energy), (self.energy - self.energy.mean()) / np.ptp(self.energy)]
        return np.column_stack(line + ([self.difference.measured] if self.difference else []))

    @cached_property
    def _error_modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The theory errs most where the spectrum is high or steep."""
        apart = self.energy[:, None] - self.energy
        weights = np.exp(-0.5 * (apart / 0.5) ** 2)
        smooth = weights @ (self.difference.measured if self.difference else self.mu) / weights.sum(axis=1)
        size = 0.4 + 0.5 * np.abs(smooth) + np.abs(np.gradient(smooth, self.energy))
        r = np.abs(apart) * np.sqrt(3) / _CORRELATION_LENGTH
        variances, modes = np.linalg.eigh(size[:, None] * (1 + r) * np.exp(-r) * size)
        return variances.clip(0), modes

    @cached_property
    def _whitener(self) -> np.ndarray:
        variances, modes = self._error_modes
        return np.asarray(modes.T / np.sqrt(self.noise**2 + self.theory_error**2 * variances)[:, None])

    @cached_property
    def _projector(self) -> np.ndarray:
        """Whitens, and takes out whatever the background can fit."""
        basis = orth(self._whitener @ self._background)
        return np.asarray(self._whitener - basis @ (basis.T @ self._whitener))

    @cached_property
    def _data(self) -> np.ndarray:
        return np.asarray(self._projector @ self.mu)

    @cached_property
    def _responses(self) -> np.ndarray:
        """The instrument's matrix and, unless a reference has fixed them, its changes with shift and widths."""
        here = self.instrument
        matrices = [here.matrix(self.grid, self.energy, self.edge)]
        for name in () if self.difference else ("shift", "gaussian", "lorentzian", "damping", "onset"):
            matrices.append(
                replace(here, **{name: getattr(here, name) + _NUDGE}).matrix(self.grid, self.energy, self.edge)
                - matrices[0]
            )
        return np.vstack([self._projector @ matrix for matrix in matrices]).T.astype(np.float32)
