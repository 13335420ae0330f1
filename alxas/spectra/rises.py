"""Whether and where a curve steps up, judged against its own noise. Nothing here knows of elements."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

SEARCH = 25.0  # eV either side of where an edge is expected: a chemical shift and a poor calibration
_SIGNIFICANT = 6.0  # standard deviations, which noise does not reach anywhere in a scan
_SURROUNDINGS = 100.0  # eV either side of the search, which show the background's slope and roughness
_FINEST, _MOST_POINTS = 0.1, 30_000  # the even grid's step in eV, and its length


@dataclass(frozen=True)
class Rise:
    position: float
    """In eV."""
    height: float
    """The range of μ around the position; negative for a fall."""
    clarity: float
    """The height over the noise of one point."""


def noise_level(mu: np.ndarray) -> float:
    """The standard deviation of white noise, from the median fourth difference, in which smooth structure vanishes."""
    return float(max(np.median(np.abs(np.diff(mu, 4))) * 1.4826 / np.sqrt(70), 1e-5))


def edge_width(energy: float) -> float:
    """About the width in eV that the core hole and a monochromator give to an edge at this energy."""
    return max(0.6, energy / 4000)


def rise_between(energy: np.ndarray, mu: np.ndarray, low: float, high: float) -> Rise | None:
    """The first strong rise or fall from `low` to `high` eV, or None if nothing there stands out.

    `energy` (points,) rises. The first is taken, since a later resonance may be steeper than the edge.
    """
    inside = (energy >= low) & (energy <= high)
    near = (energy > low - _SURROUNDINGS) & (energy < high + _SURROUNDINGS)
    if inside.sum() < 5 or not (scale := np.ptp(mu[near])):
        return None
    noise = scale * noise_level(mu[inside] / scale)
    spacing = np.median(np.diff(energy[inside]))
    without_glitches = median_filter(mu, 3, mode="nearest")[near]
    # A noisy edge shows only under wider smoothing.
    for width in edge_width((low + high) / 2) * np.array([1, 2, 4, 8]):
        grid, change = _changes(energy[near], without_glitches, width)
        searched = (grid >= low) & (grid <= high)
        if not searched.any():
            return None
        background = np.median(change)
        scatter = max(noise * np.sqrt(2 / max(1, width / spacing)), _roughness(change[grid < low]))
        rise, fall = change - max(background, 0), min(background, 0) - change
        strongest = max(rise[searched].max(), fall[searched].max())
        if strongest > _SIGNIFICANT * scatter:
            break
    else:
        return None
    if rise[(grid > high) & (grid < high + SEARCH)].max(initial=0) > 2 * strongest:
        return None  # only the foot of a later edge
    strong = max(0.5 * strongest, (_SIGNIFICANT - 1) * scatter)
    first = int(np.argmax(searched & (np.maximum(rise, fall) > strong)))
    # The far side of a pre-edge peak falls too, but only after a rise.
    falls = fall[first] > strong and rise[:first][searched[:first]].max(initial=0) < strong / 2
    steepness = fall if falls else rise
    first = int(np.argmax(searched & (steepness > min(strong, 0.99 * steepness[searched].max()))))
    position = float(grid[first + np.argmax(np.diff(steepness[first:], append=-np.inf) <= 0)])
    height = np.ptp(np.interp(position + np.linspace(-SEARCH, SEARCH, 51), energy[near], without_glitches))
    return Rise(position, float(-height if falls else height), float(height / noise))


def main_rise(energy: np.ndarray, mu: np.ndarray) -> Rise | None:
    """The rise or fall around the steepest part of the whole scan, if it stands out."""
    without_glitches = median_filter(mu, 3, mode="nearest")
    for width in edge_width(energy[0]) * np.array([8, 2]):
        grid, change = _changes(energy, without_glitches, min(width, np.ptp(energy) / 8))
        if not len(grid):
            break
        steepest = grid[np.argmax(np.abs(change - np.median(change)))]
        if rise := rise_between(energy, mu, steepest - SEARCH, steepest + SEARCH):
            return rise
    return None


def _changes(energy: np.ndarray, mu: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Even energies, and at each the mean of μ over `width` eV above it less the mean over as much below it."""
    step = max(_FINEST, np.ptp(energy) / _MOST_POINTS)
    grid = np.arange(energy[0], energy[-1], step)
    span = max(1, round(width / step))
    sums = np.concatenate([[0], np.cumsum(np.interp(grid, energy, mu - mu[0]))])
    means = (sums[span:] - sums[:-span]) / span
    change = means[span:] - means[:-span]
    return grid[span : span + len(change)] - step / 2, change


def _roughness(change: np.ndarray) -> float:
    """The spread below the edge, from noise or from another edge's fine structure, as a standard deviation."""
    return float(np.quantile(np.abs(change - np.median(change)), 0.75) / 1.15) if len(change) else 0.0
