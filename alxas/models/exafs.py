"""χ(k) from a label's own scattering curves."""

import numpy as np
import torch
from scipy.interpolate import CubicSpline

from alxas.dataset.curves import Curves
from alxas.physics.edge import BOHR
from alxas.physics.exafs import ExafsInputs

_WAVE_NUMBERS = np.concatenate([np.arange(0.5, 5, 0.25), np.arange(5, 20.1, 0.5)])  # 1/Å


def exafs_inputs(curves: Curves) -> ExafsInputs:
    """FEFF's mesh is too coarse above 10/Å for the paths' amplitudes, though not for the phases that make them."""
    nodes = np.sqrt(2 * curves.mesh.real.clip(0)) / BOHR
    k = _WAVE_NUMBERS[nodes[-1] + 0.01 > _WAVE_NUMBERS]

    def finer(values: np.ndarray) -> np.ndarray:
        return np.asarray(CubicSpline(nodes, values, axis=-1)(k))

    degrees = max(max(curves.l_max), *curves.amplitudes) + 1
    t = np.zeros((len(curves.numbers), degrees, len(k)), complex)
    for rows, shifts in zip(t, curves.phase_shifts, strict=True):
        unwrapped = np.unwrap(shifts.real, period=np.pi) + 1j * shifts.imag
        rows[: len(shifts)] = (np.exp(2j * finer(unwrapped)) - 1) / 2j
    weights = np.zeros((degrees, len(k)), complex)
    for l_final, amplitude in curves.amplitudes.items():
        share = amplitude / curves.cross_section
        weights[l_final] = finer(np.abs(share)) * np.exp(1j * finer(np.unwrap(np.angle(share))))
    momentum = np.sqrt(2 * (k**2 * BOHR**2 / 2 + finer(curves.kinetic - curves.mesh.real))) / BOHR
    return ExafsInputs(
        torch.tensor(k), torch.tensor(momentum), torch.tensor(t).mT, torch.tensor(weights).T, curves.numbers
    )
