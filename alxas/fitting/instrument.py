"""From a computed near-edge spectrum to what a beamline would record. In eV; widths are full, at half height."""

from dataclasses import dataclass

import numpy as np
import torch

_ONSET_REACH = 8.0  # eV above the edge
_FWHM_PER_SIGMA = 2.3548


@dataclass(frozen=True)
class Instrument:
    e0: float
    """Where the theory's Fermi level lies in the scan."""
    gaussian: float = 0.0
    lorentzian: float = 0.0
    """Beyond the lifetime that the theory has. It may be a little negative, since tabulated lifetimes err both ways."""
    onset: float = 0.0
    """A further shift of the edge alone. FEFF's Fermi level can be a few eV off against the peaks above it."""
    damping: float = 0.0
    """A Gaussian width that grows with energy, for losses that the theory lacks: its value 50 eV above the edge."""

    def matrix(self, grid: np.ndarray, energy: np.ndarray) -> np.ndarray:
        """(energies, grid), for an even `grid` that counts from the Fermi level. Beyond its ends μ is flat."""
        borders = (grid[1:] + grid[:-1]) / 2
        above = np.maximum(borders, 0)
        near_edge = np.exp(-np.square(above / _ONSET_REACH))
        offsets = self.e0 + borders + self.onset * near_edge - energy[:, None]
        resolution = np.hypot(self.gaussian, 1.2 * (grid[1] - grid[0]))
        gaussian = np.hypot(resolution, self.damping * above / 50)
        # The pseudo-Voigt of Thompson, Cox and Hastings, J. Appl. Cryst. 20, 79 (1987), integrated.
        lorentzian = max(self.lorentzian, -0.3 * resolution)
        width = 0.5346 * lorentzian + np.sqrt(0.2166 * lorentzian**2 + gaussian**2)
        ratio = lorentzian / width
        share = ratio * (1.36603 - ratio * (0.47719 - 0.11116 * ratio))
        in_gaussian = torch.from_numpy(offsets * (_FWHM_PER_SIGMA / np.sqrt(2) / width))
        below = torch.erf(in_gaussian).numpy() * ((1 - share) / 2)  # SciPy's erf takes five times as long
        below += np.arctan(offsets * (2 / width)) * (share / np.pi)
        return np.asarray(np.diff(below, prepend=-0.5, append=0.5))
