"""Energy grids, and how a spectrum moves from its own mesh onto one."""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
import scipy  # whose parts load when first used, which the verbs on data are spared

POINTS = 200
WIDTH = 54.0
_COARSEST = 0.4  # eV
PAPER_GRID_STARTS = {"C": 275.0, "N": 395.0, "O": 528.0}


def edge_energy(absorber: str, edge: str = "K") -> float | None:
    """The tabulated edge in eV, or None where the element has no such edge."""
    return edge_energies(absorber).get(edge.title())


def usual_edge(number: int) -> str:
    """The edge at which an element is mostly measured: K up to xenon, and L3 from caesium on."""
    return "K" if number <= 54 else "L3"


@cache
def edge_energies(symbol: str) -> dict[str, float]:
    """All of an element's tabulated edges, in eV by name."""
    with warnings.catch_warnings():  # importing it turns on every warning that Python hides from users
        import xraydb

    return {name: float(edge.energy) for name, edge in xraydb.xray_edges(symbol).items()}


def grid_for(absorber: str, meshes: Sequence[np.ndarray]) -> np.ndarray:
    """The mesh that all spectra share; else the paper's grid; else an even one over their range."""
    first = meshes[0]
    if len(meshes) > 1 and all(mesh is first or np.array_equal(mesh, first) for mesh in meshes):
        return first
    start, end = np.median([(mesh[0], mesh[-1]) for mesh in meshes], axis=0)
    paper_start = PAPER_GRID_STARTS.get(absorber, np.inf)
    if abs(start - paper_start) < 15 and 0 < end - paper_start - WIDTH < 25:
        return np.linspace(paper_start, paper_start + WIDTH, POINTS)
    return np.linspace(np.floor(start) - 1, np.floor(end) - 2, max(POINTS, round((end - start) / _COARSEST)))


def resample(energy: np.ndarray, mu: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """A cubic spline inside the mesh, as in the paper; the pre-edge tail below it; the last value above it."""
    if energy is grid or np.array_equal(energy, grid):
        return mu
    values = scipy.interpolate.CubicSpline(energy, mu)(np.clip(grid, energy[0], energy[-1]))
    return np.asarray(values / (1 + tail_slope(energy, mu) * np.maximum(energy[0] - grid, 0)))


def tail_slope(energy: np.ndarray, mu: np.ndarray) -> float:
    """Below the edge μ is a Lorentzian's tail, μ₀ / (1 + slope × distance). Two points fix the slope."""
    return float((1 - mu[0] / mu[1]) / (energy[1] - energy[0])) if 0 < mu[0] < mu[1] else 0.0
