"""Free atoms, and the spherical averages of their overlapped densities and Coulomb potentials (Mattheiss 1964).

The tables in `shipped/free_atoms.safetensors` are FEFF10's output: see NOTICE. Throughout, a density is n = 4πρ,
lengths are in bohr and energies in Hartree.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from safetensors.numpy import load_file
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.files import SHIPPED

GRID_START, GRID_STEP, _GRID_POINTS = -8.8, 0.05, 251
"""FEFF's radial grid is even in ln r."""
LIGHTEST_ABSORBERS = {"K": 3, "L1": 11, "L2": 11, "L3": 11}
"""The edges whose core levels are tabulated, and from which atomic number on."""
_LOG_RADII = GRID_START + GRID_STEP * np.arange(_GRID_POINTS)
_STEP, _POINTS = 0.02, 800  # of the tables that are even in r
_REFINEMENT = 8  # points of the tables that are even in ln r, per point of FEFF's grid


@cache
@torch.inference_mode(False)
def table(name: str, device: torch.device | str = "cpu") -> Tensor:
    """One of those that `scripts/free_atoms.py` makes. An element's row is its atomic number."""
    return torch.from_numpy(load_file(SHIPPED / "free_atoms.safetensors")[name]).to(device)


@dataclass(frozen=True)
class CoreLevel:
    edge: str
    orbital: Tensor  # (points,) the large component P, on FEFF's grid
    energy: float  # of the free atom's edge
    width: float  # in full

    @classmethod
    def of(cls, number: int, edge: str) -> CoreLevel:
        place = number, list(LIGHTEST_ABSORBERS).index(edge)
        orbital, energy, width = (table(name)[place] for name in ("core_orbitals", "edges", "widths"))
        return cls(edge, orbital, float(energy), float(width))


def free_atom(numbers: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """The density and the Coulomb potential at `radii` from the nucleus, for shapes that broadcast."""
    position = (radii.log() - GRID_START) * (_REFINEMENT / GRID_STEP)
    density, r_times_coulomb = _interpolated(_logarithmic_tables(radii.device), numbers, position)
    return density, r_times_coulomb / radii


def on_radii(rows: Tensor, radii: Tensor) -> Tensor:
    """From FEFF's grid (..., points) to `radii` (..., R), by the cubic through the nearest four points."""
    position = ((radii.log() - GRID_START) / GRID_STEP).clamp(1, _GRID_POINTS - 2.001)
    x = position.frac()
    a, b, c, d = (rows.gather(-1, position.long() + shift) for shift in (-1, 0, 1, 2))
    return torch.lerp(b, c, x) - x * (1 - x) * ((2 - x) * (a - 2 * b + c) + (1 + x) * (b - 2 * c + d)) / 6


def coarse_free_atom(numbers: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """The same from tables that do not resolve the inner shells."""
    density, coulomb = _even(_even_tables(radii.device)[4:], numbers, radii) / radii
    return density, coulomb


def averaged_over_sphere(numbers: Tensor, distances: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """The density and Coulomb potential of N atoms, summed and averaged over R spheres about one centre: (..., R).

    numbers, distances: (..., N). radii: (..., R). The average of f is ∫ f s ds / 2dr, over |d − r| < s < d + r.
    """
    moments = _even_tables(radii.device)[:2]
    d = distances[..., None, :]
    r = radii[..., None]
    outer = _even(moments, numbers[..., None, :], d + r)
    inner = _even(moments, numbers[..., None, :], (d - r).abs())
    density, coulomb = ((outer - inner) / (2 * d * r)).sum(dim=-1)
    return density, coulomb


def electrons_within(radius: Tensor, own: Tensor, numbers: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
    """The electrons in a sphere about an atom, its neighbours' included, and their derivative by its radius.

    radius, own (the atom's number): (...). numbers, distances: (..., N). Of a neighbour's shell of radius s, the
    share (r² − (d − s)²) / 4ds lies inside the sphere where it cuts the surface, and all of it where s < r − d.
    """
    tables = _even_tables(radius.device)
    r = radius[..., None]
    d = distances
    outer = _even(tables[:4], numbers, d + r)
    inner = _even(tables[:4], numbers, (d - r).abs())
    first, _, second, third = outer - inner
    cut_shells = ((r**2 - d**2) * first + 2 * d * second - third) / (4 * d)
    whole_shells = inner[2] * (r > d)
    own_electrons, _, r_times_density = _even(tables[2:5], own, radius)
    slope = radius * (r_times_density + (first / (2 * d)).sum(dim=-1))
    return own_electrons + (cut_shells + whole_shells).sum(dim=-1), slope


def _even(tables: Tensor, numbers: Tensor, radii: Tensor) -> Tensor:
    return _interpolated(tables, numbers, radii / _STEP)


def _interpolated(tables: Tensor, numbers: Tensor, position: Tensor) -> Tensor:
    """(T, elements, points) tables to (T, ...) values, linearly between the points."""
    points = tables.shape[-1]
    position = position.clamp(0, points - 1.001)
    index = numbers * points + position.detach().long()
    flat = tables.flatten(1)
    return torch.lerp(flat[:, index], flat[:, index + 1], position.frac())


@cache
@torch.inference_mode(False)  # the tables are kept, and may later be differentiated through
def _even_tables(device: torch.device) -> Tensor:
    """(6, elements, points), with V the Coulomb potential: ∫n r, ∫V r, ∫n r², ∫n r³, n r and V r."""
    r = np.exp(_LOG_RADII)
    density, coulomb = _on_feffs_grid()
    electrons = _tail(density * r**2)
    columns = [
        _tail(density * r),
        _tail(coulomb * r),
        electrons - electrons[:, :1],
        _tail(density * r**3),
        density * r,
        coulomb * r,
    ]
    return _resampled(columns, np.log(np.maximum(_STEP * np.arange(_POINTS), 1e-3)), device)


@cache
@torch.inference_mode(False)
def _logarithmic_tables(device: torch.device) -> Tensor:
    """(2, elements, points): n and V r."""
    density, coulomb = _on_feffs_grid()
    finer = np.linspace(_LOG_RADII[0], _LOG_RADII[-1], _REFINEMENT * (_GRID_POINTS - 1) + 1)
    return _resampled([density, coulomb * np.exp(_LOG_RADII)], finer, device)


def _resampled(columns: list[np.ndarray], log_radii: np.ndarray, device: torch.device) -> Tensor:
    values = CubicSpline(_LOG_RADII, np.stack(columns), axis=2)(log_radii)
    return torch.tensor(values, dtype=torch.float32, device=device).contiguous()


@cache
def _on_feffs_grid() -> tuple[np.ndarray, np.ndarray]:
    """(elements, points) densities, and the neutral atoms' potentials V(r) = ∫ n (s − s²/r) ds over s > r."""
    density = load_file(SHIPPED / "free_atoms.safetensors")["densities"].astype(float)
    r = np.exp(_LOG_RADII)
    return density, _tail(density * r**2) / r - _tail(density * r)


def _tail(values: np.ndarray) -> np.ndarray:
    """The integral up to r, less the whole: small where it is looked up, which suits single precision."""
    integral = CubicSpline(_LOG_RADII, values * np.exp(_LOG_RADII), axis=1).antiderivative()(_LOG_RADII)
    return np.asarray(integral - integral[:, -1:])
