"""Repeated scans of one sample as one spectrum."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.interpolate import Akima1DInterpolator
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize_scalar

from alxas.errors import AlxasError
from alxas.spectra.measured import Spectrum
from alxas.spectra.rises import SEARCH, Rise, edge_width, main_rise, noise_level

_LARGEST_DRIFT = 10.0  # eV
_CLEAR = 100.0  # the edge's height over the noise at which its derivative needs no further smoothing
_LEAST_LIKENESS = 0.9  # the correlation between the slopes of two edges, below which they are not of one sample
_SAME_TEMPERATURE = 0.05  # relative


def merge_spectra(spectra: Iterable[Spectrum | AlxasError]) -> Spectrum:
    """The mean of repeated scans, each weighted by the inverse of its variance.

    The scan of the widest range (the first, among like ones) gives the energies, and the others are shifted and
    scaled onto it. A scan that was cut short counts as far as it goes. An error from `read_spectra` is raised.
    """
    scans = []
    for spectrum in spectra:
        if isinstance(spectrum, AlxasError):
            raise spectrum
        scans.append(spectrum)
    if not scans:
        raise AlxasError("There are no scans to merge.")
    if len(scans) == 1:
        return scans[0]
    widest = max(np.ptp(scan.energy) for scan in scans)
    standard = next(scan for scan in scans if np.ptp(scan.energy) > 0.98 * widest)
    shifts = [0.0 if scan is standard else energy_shift(scan, standard) for scan in scans]
    total, weights = np.zeros((2, len(standard.mu)))
    for scan, shift in zip(scans, shifts, strict=True):
        mu, gain = _matched(_resampled(scan.energy + shift, scan.mu, standard.energy), standard)
        weight = 1 / (gain * _noise(scan)) ** 2
        total += weight * np.nan_to_num(mu)
        weights += weight * np.isfinite(mu)
    taken = f"the mean of {len(scans)} scans, shifted by {min(shifts):+.2f} to {max(shifts):+.2f} eV"
    return Spectrum(standard.energy, total / weights, taken, f"merge of {standard.name}".strip(), _temperature(scans))


def energy_shift(scan: Spectrum, standard: Spectrum) -> float:
    """The eV to add to the scan's energies, so that the derivative of its edge lies on the standard's."""
    edge, own_edge = _edge(standard), _edge(scan)
    unlike = AlxasError(
        f"{scan.name or 'A scan'} is no repeat of {standard.name or 'the first'}: their edges, at "
        f"{own_edge.position:.0f} and {edge.position:.0f} eV, differ in place or shape. Merge only scans of one sample."
    )
    low = max(edge.position - SEARCH, scan.energy[0], standard.energy[0])
    high = min(edge.position + 2 * SEARCH, scan.energy[-1], standard.energy[-1])
    if not low < edge.position < high:
        raise unlike
    # The noise of a derivative falls as the smoothing to the power 3/2.
    spacing = np.diff(standard.energy)[np.searchsorted(standard.energy, edge.position) - 1]
    noisiness = max(1, _CLEAR / min(edge.clarity, own_edge.clarity))
    smoothing = max(edge_width(edge.position) / 2, spacing) * noisiness ** (2 / 3)
    grid = np.arange(low, high, smoothing / 8)
    wanted, measured = _slope(standard, smoothing)(grid), _slope(scan, smoothing)

    def mismatch(shift: float) -> float:
        return -float(np.corrcoef(wanted, measured(grid - shift))[0, 1])

    rough = min(np.arange(-_LARGEST_DRIFT, _LARGEST_DRIFT + smoothing / 2, smoothing / 2), key=mismatch)
    best = minimize_scalar(mismatch, bounds=(rough - smoothing, rough + smoothing), options={"xatol": 1e-4})
    if not -best.fun > _LEAST_LIKENESS or abs(best.x) > _LARGEST_DRIFT:
        raise unlike
    return float(best.x)


def _edge(scan: Spectrum) -> Rise:
    edge = main_rise(scan.energy, scan.mu)
    if edge is None or edge.height < 0:
        raise AlxasError(f"{scan.name or 'A scan'} shows no edge to align it by. Leave it out of the merge.")
    return edge


def _noise(scan: Spectrum) -> float:
    scale = np.ptp(scan.mu)
    return float(scale * noise_level(scan.mu / scale))


def _matched(mu: np.ndarray, standard: Spectrum) -> tuple[np.ndarray, float]:
    """μ (NaN where not measured) with the standard's edge step and smooth background, and the factor that took.

    Unlike backgrounds would leave a step in the mean where one scan ends.
    """
    covered = np.isfinite(mu)
    curves = np.column_stack([mu, standard.mu])[covered]
    energy = standard.energy[covered]
    powers = np.vander((energy - energy.mean()) / np.ptp(energy), 3)
    own, wanted = (curves - powers @ np.linalg.lstsq(powers, curves)[0]).T
    # Neighbouring points share the signal but not the noise, which would otherwise bias the factor.
    gain = np.sqrt((wanted[3:] @ wanted[:-3]) / (own[3:] @ own[:-3]))
    matched = np.full(len(mu), np.nan)
    matched[covered] = standard.mu[covered] - wanted + gain * own
    return matched, float(gain)


def _slope(spectrum: Spectrum, smoothing: float) -> Callable[[np.ndarray], np.ndarray]:
    """dμ/dE as a function of the energy, smoothed by a Gaussian of `smoothing` eV."""
    grid = np.arange(spectrum.energy[0], spectrum.energy[-1], step := smoothing / 8)
    even = _resampled(spectrum.energy, spectrum.mu, grid)
    slope = gaussian_filter1d(even, smoothing / step, order=1, mode="nearest") / step
    return lambda energy: np.interp(energy, grid, slope)


def _resampled(energy: np.ndarray, mu: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """NaN outside the scan. Akima's cubic neither flattens a peak, as a line would, nor rings at a glitch."""
    return np.asarray(Akima1DInterpolator(energy, mu, method="makima")(grid))


def _temperature(scans: list[Spectrum]) -> float | None:
    stated = [scan.temperature for scan in scans if scan.temperature is not None]
    if stated and np.ptp(stated) > max(5, _SAME_TEMPERATURE * max(stated)):
        raise AlxasError(f"These scans are from {min(stated):g} to {max(stated):g} K. Merge only scans of one state.")
    return float(np.mean(stated)) if stated else None
