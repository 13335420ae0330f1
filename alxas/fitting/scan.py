"""A measured scan made ready to fit: its edge found, its step scaled to 1, and its usable range cut into two."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.interpolate import BSpline

from alxas.errors import AlxasError
from alxas.fitting.noise import white_noise
from alxas.spectra.edges import edge_of, next_edge
from alxas.spectra.exafs import energy_at, wave_number
from alxas.spectra.measured import Spectrum
from alxas.spectra.normalise import normalised

Use = Literal["both", "exafs", "xanes"]

K_SPLIT = 3.0
"""1/Å. Below it only full multiple scattering will do. Above it a few paths suffice, and they are the better theory:
full multiple scattering stops at l = 3, which puts distances off by up to 0.1 Å between heavy atoms."""
K_FEWEST_FOR_PATHS = 1.8
"""1/Å. Over less, less than a period of the nearest shell is seen, and full multiple scattering carries on."""
K_XANES = 6.0
"""1/Å, or 137 eV. A XANES scan ends about there."""
K_SHORTEST = 7.0
"""1/Å. A scan that ends sooner has no EXAFS to speak of."""
K_LONGEST = 18.0
BELOW_EDGE = 8.0  # eV that the near-edge range starts below the edge
_K_STEP = 0.05  # 1/Å, the width of a bin
_KNOT_SPACING = np.pi  # 1/Å, for a background up to 0.5 Å (Newville and others, Phys. Rev. B 47, 14126, 1993)
_BEFORE_NEXT_EDGE = 30.0  # eV, for its lifetime's tail, its pre-edge peaks and its chemical shift
_MOST_NEAR_EDGE_POINTS = 300
FEWEST_POINTS = 15
_STRETCH, _MEMORY = 0.6, 3.0  # 1/Å, in the search for a foreign edge
_FOREIGN_STEP = 4.0  # times the largest step before it


@dataclass(frozen=True)
class Points:
    """The data of one range."""

    energy: np.ndarray  # (P,) eV
    mu: np.ndarray  # (P,)
    noise: np.ndarray  # (P,) standard deviations


@dataclass(frozen=True)
class Scan:
    spectrum: Spectrum
    """With a unit edge step. The fit refines both the step and the background."""
    absorber: str
    edge: str
    position: float  # eV, where the edge rises
    end: float  # eV, where the usable range ends

    @classmethod
    def of(cls, spectrum: Spectrum, absorber: str, edge: str | None = None, elements: Iterable[str] = ()) -> Scan:
        """`elements` are those of the sample, whose edges end the range."""
        edge, position = edge_of(spectrum, absorber, edge)
        end = min(next_edge(absorber, edge, elements) - _BEFORE_NEXT_EDGE, position + energy_at(K_LONGEST))
        end = min(max(end, position), float(spectrum.energy[-1]))
        spectrum = normalised(spectrum, position, end)
        return cls(spectrum, absorber, edge, position, min(end, _foreign_edge(spectrum, position, end)))

    @property
    def k_max(self) -> float:
        return float(wave_number(self.end - self.position))

    @cached_property
    def fine_structure(self) -> np.ndarray:
        """At the spectrum's energies, μ less a spline that is too stiff to follow a neighbour; 0 well below K_SPLIT."""
        k = wave_number(self.spectrum.energy - self.position)
        inside = (k > K_SPLIT - 0.3) & (self.spectrum.energy <= self.end)
        first, last = k[inside][[0, -1]]
        count = max(round((last - first) / _KNOT_SPACING), 2)
        knots = np.pad(np.linspace(first, last, count), 3, mode="edge")
        basis = BSpline.design_matrix(k[inside], knots, 3).toarray()
        mu, weights = self.spectrum.mu[inside], k[inside] ** 2
        chi = np.zeros(len(k))
        chi[inside] = mu - basis @ np.linalg.lstsq(basis * weights[:, None], mu * weights)[0]
        return chi

    def exafs(self, window: tuple[float, float] | None = None) -> Points | None:
        """The points for the paths, averaged in even bins of k; None where too few lie in the window."""
        first, last = sorted(window or (0, np.inf))
        first = max(first, self.position + energy_at(K_SPLIT))
        last = min(last, self.end)
        inside = (self.spectrum.energy >= first) & (self.spectrum.energy <= last)
        k = wave_number(self.spectrum.energy[inside] - self.position)
        filled, bins = np.unique(np.floor(k / _K_STEP), return_inverse=True)
        if len(filled) < FEWEST_POINTS or np.ptp(k) < K_FEWEST_FOR_PATHS:
            return None
        energy, mu = self._binned(inside, bins)
        return Points(energy, mu, white_noise(wave_number(energy - self.position), mu))

    def count(self, first: float, last: float) -> int:
        """Of the points between two energies."""
        return int(((self.spectrum.energy >= first) & (self.spectrum.energy <= last)).sum())

    def near_edge(self, first: float, last: float) -> Points:
        inside = (self.spectrum.energy >= first) & (self.spectrum.energy <= min(last, self.end))
        count = int(inside.sum())
        if count < FEWEST_POINTS:
            raise AlxasError(f"only {count} points lie between {first:g} and {min(last, self.end):g} eV.")
        energy, mu = self._binned(inside, np.arange(count) // -(-count // _MOST_NEAR_EDGE_POINTS))
        return Points(energy, mu, white_noise(energy, mu))

    def _binned(self, inside: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(bins)
        energy = np.bincount(bins, self.spectrum.energy[inside]) / counts
        return energy, np.bincount(bins, self.spectrum.mu[inside]) / counts


def _foreign_edge(spectrum: Spectrum, position: float, end: float) -> float:
    """Where the range must end for the edge of an element that nobody named, or a jump of the monochromator.

    Fine structure dies away with k. So a step between the medians of neighbouring stretches, several times any that
    the 3/Å before it held and any that noise can make, is no fine structure.
    """
    k = np.arange(K_SPLIT, wave_number(end - position), _K_STEP)
    stretch, memory = round(_STRETCH / _K_STEP), round(_MEMORY / _K_STEP)
    if len(k) < 3 * stretch + memory:
        return np.inf
    mu = np.interp(position + energy_at(k), spectrum.energy, spectrum.mu)
    medians = np.median(np.lib.stride_tricks.sliding_window_view(mu, stretch), axis=1)
    steps = medians[stretch:] - medians[:-stretch]  # the one at i lies at k[i + stretch]
    noise = white_noise(k, mu)[stretch:]
    for index in range(stretch + memory // 2, len(steps)):
        earlier = steps[max(index - stretch - memory, 0) : index - stretch]
        trend = np.median(earlier)
        if abs(steps[index] - trend) > _FOREIGN_STEP * max(np.abs(earlier - trend).max(), noise[index], 1e-3):
            return position + float(energy_at(k[index + stretch])) - _BEFORE_NEXT_EDGE
    return np.inf
