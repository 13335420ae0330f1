"""From the absorption at complex energies to a spectrum: the Fermi cut-off, the lifetime, and the final grid."""

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

HARTREE = 27.21138602  # eV
BOHR = 0.52917721  # Å


def contour(mesh: np.ndarray, points: int, fermi: int) -> np.ndarray:
    """The energies that the spectrum depends on, in order: up the leg from the Fermi level, then along the mesh."""
    leg = points + np.flatnonzero(mesh[points:].imag < mesh[0].imag)
    return np.concatenate([leg, np.arange(fermi, points)])


def cutoff_matrix(mesh: np.ndarray, points: int, fermi: int) -> np.ndarray:
    """W (points, E) such that μ = Im(W F), for F on `mesh`, whose first `points` energies lie at height Γ.

    μ(ω) is F above the Fermi level, convolved with a Lorentzian of half-width Γ. F is analytic, so the integral may
    run up from the Fermi level to height Γ and then along the mesh. With F(ω) taken out, which integrates to an
    arctangent, the rest vanishes at the Lorentzian's pole, and is integrated exactly between mesh points.
    """
    omega, gamma = mesh[:points].real[:, None], mesh[0].imag
    path = contour(mesh, points, fermi)
    start, end = mesh[path[:-1]], mesh[path[1:]]
    weights = np.zeros((points, len(mesh)), complex)
    for sign in (1, -1):
        before = start - (omega + sign * 1j * gamma)
        after = end - (omega + sign * 1j * gamma)
        clear = (abs(before) > 1e-4) & (abs(after) > 1e-4) | (sign < 0)
        logarithm = sign * np.log(np.where(clear, after, 1) / np.where(clear, before, 1)) / (end - start) / (2j * np.pi)
        weights[:, path[:-1]] += logarithm * after
        weights[:, path[1:]] -= logarithm * before
    foot = mesh[path[0]]
    weights[:, path[:1]] += foot * gamma / np.pi / (gamma**2 + (foot - omega) ** 2)
    step = 0.5 + np.arctan(omega[:, 0] / gamma) / np.pi
    weights[np.arange(points), np.maximum(np.arange(points), fermi)] += step - weights.sum(axis=1)
    return weights


def on_grid(mu: Tensor, offsets: Tensor, mesh: Tensor, slopes: Tensor) -> Tensor:
    """`spectra.grids.resample`, differentiable in the edge's position.

    mu: (..., points) on `mesh`. offsets: (..., G), the grid relative to the edge. slopes: `slope_matrix(mesh)`.
    """
    inside = offsets.clamp(mesh[0], mesh[-1])
    left = (torch.searchsorted(mesh, inside.detach().contiguous()) - 1).clamp(0, len(mesh) - 2)
    width = mesh[left + 1] - mesh[left]
    derivative = mu @ slopes
    x = (inside - mesh[left]) / width
    y0, rise = mu.gather(-1, left), mu.diff().gather(-1, left)
    d0 = derivative.gather(-1, left) * width - rise
    d1 = derivative.gather(-1, left + 1) * width - rise
    values = y0 + x * rise + x * (1 - x) * ((1 - x) * d0 - x * d1)
    tail = (1 - mu[..., :1] / mu[..., 1:2]).clamp(0, 1).nan_to_num() / (mesh[1] - mesh[0])
    return values / (1 + tail * (inside - offsets).clamp(min=0))


def slope_matrix(mesh: np.ndarray) -> np.ndarray:
    """Maps values on the mesh to their cubic spline's slopes there."""
    return np.asarray(CubicSpline(mesh, np.eye(len(mesh)))(mesh, 1).T)
