"""Raw absorption to a unit edge step, and the noise on it."""

from dataclasses import replace

import numpy as np
from numpy.polynomial import Polynomial

from alxas.errors import AlxasError
from alxas.spectra.measured import Spectrum

EDGE_SEARCH = 25.0  # eV either side of the tabulated edge


def find_edge(spectrum: Spectrum, tabulated: float) -> float:
    """Where μ rises fastest, near the tabulated edge. Raises if the spectrum has no edge there."""
    energy, mu = spectrum.energy, spectrum.mu
    if energy[0] * 1000 - EDGE_SEARCH < tabulated < energy[-1] * 1000 + EDGE_SEARCH and energy[-1] < tabulated / 100:
        raise AlxasError("its energies seem to be in keV. Convert them to eV, or name the column `energy (keV)`.")
    grid = np.arange(max(energy[0], tabulated - EDGE_SEARCH), min(energy[-1], tabulated + EDGE_SEARCH), 0.1)
    span = max(6, round(tabulated / 400))
    if len(grid) < span + 60 or (np.abs(energy - tabulated) < 2 * EDGE_SEARCH).sum() < 15:
        raise AlxasError(
            f"it runs from {energy[0]:.1f} to {energy[-1]:.1f} eV and misses the edge at {tabulated:.0f} eV. "
            "Check the absorber, the edge and the energy's units."
        )
    smooth = np.convolve(np.interp(grid, energy, mu), np.ones(span) / span, "valid")
    rise = smooth[span:] - smooth[:-span]
    if rise.max() < 0.5 * -rise.min() or rise.max() <= 0:
        raise AlxasError("it falls at the edge. Is it a transmitted intensity? Give --column 'ln(I0/It)'.")
    # The first strong rise, since a later resonance may be steeper than the edge.
    first = int(np.argmax(rise > 0.5 * rise.max()))
    return float(grid[first + int(np.argmax(np.diff(rise[first:], append=-np.inf) <= 0)) + span])


def normalised(spectrum: Spectrum, edge: float) -> Spectrum:
    pre_edge, step = edge_step(spectrum, edge)
    return replace(spectrum, mu=(spectrum.mu - pre_edge) / step)


def edge_step(spectrum: Spectrum, edge: float) -> tuple[np.ndarray, float]:
    """A line through the pre-edge, and the step from it to a line through the post-edge."""
    energy, mu = spectrum.energy, spectrum.mu
    before = (energy > edge - 200) & (energy < edge - min(30, 0.5 * (edge - energy[0])))
    after = (energy > edge + min(50, 0.5 * (energy[-1] - edge))) & (energy < edge + 300)
    pre_edge = _line(energy[before], mu[before]) if before.sum() > 2 else Polynomial(mu[0])
    step = _line(energy[after], mu[after] - pre_edge(energy[after]))(edge) if after.sum() > 2 else 0.0
    if step <= 0:
        raise AlxasError(f"it shows no edge step near {edge:.0f} eV. Check --column and the absorber.")
    return pre_edge(energy), float(step)


def noise_level(mu: np.ndarray) -> float:
    """The standard deviation of white noise, from the median fourth difference, in which smooth structure vanishes."""
    return float(max(np.median(np.abs(np.diff(mu, 4))) * 1.4826 / np.sqrt(70), 1e-5))


def _line(energy: np.ndarray, mu: np.ndarray) -> Polynomial:
    """A stretch under 40 eV says too little about a slope to carry it far."""
    return Polynomial.fit(energy, mu, 1 if np.ptp(energy) > 40 else 0)
