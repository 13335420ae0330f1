"""Raw absorption to a unit edge step."""

from dataclasses import replace

import numpy as np
from numpy.polynomial import Polynomial

from alxas.errors import AlxasError
from alxas.spectra.measured import Spectrum


def normalised(spectrum: Spectrum, edge: float, end: float = np.inf) -> Spectrum:
    pre_edge, step = edge_step(spectrum, edge, end)
    return replace(spectrum, mu=(spectrum.mu - pre_edge) / step)


def edge_step(spectrum: Spectrum, edge: float, end: float = np.inf) -> tuple[np.ndarray, float]:
    """A line through the pre-edge, and the step from it to a line through the post-edge, up to `end`."""
    energy, mu = spectrum.energy, spectrum.mu
    before = (energy > edge - 200) & (energy < edge - min(30, 0.5 * (edge - energy[0])))
    end = min(end, energy[-1])
    after = (energy > edge + min(50, 0.5 * (end - edge))) & (energy <= min(edge + 300, end))
    pre_edge = _line(energy[before], mu[before]) if before.sum() > 2 else Polynomial(mu[0])
    step = _line(energy[after], mu[after] - pre_edge(energy[after]))(edge) if after.sum() > 2 else 0.0
    if step <= 0:
        raise AlxasError(f"it shows no edge step near {edge:.0f} eV. Check --column and the absorber.")
    return pre_edge(energy), float(step)


def _line(energy: np.ndarray, mu: np.ndarray) -> Polynomial:
    """A stretch under 40 eV says too little about a slope to carry it far."""
    return Polynomial.fit(energy, mu, 1 if np.ptp(energy) > 40 else 0)
