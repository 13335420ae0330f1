"""Wave numbers, and the Fourier transform that turns χ(k) into peaks at the neighbours' distances."""

import numpy as np

EV_PER_K2 = 3.80998
"""ħ² / 2m, in eV Å²."""
K_STEP = 0.05
"""1/Å, which Athena expects of χ(k)."""
_SILL = 1.0  # 1/Å over which the window rises


def wave_number[Values: (float, np.ndarray)](above_edge: Values) -> Values:
    """k in 1/Å, for energies in eV above the edge; 0 below it."""
    return np.sqrt(np.maximum(above_edge, 0) / EV_PER_K2)


def energy_at[Values: (float, np.ndarray)](k: Values) -> Values:
    """In eV above the edge."""
    return EV_PER_K2 * k**2


def fourier_matrix(k: np.ndarray, r: np.ndarray, k_weight: int) -> np.ndarray:
    """(R, K) gives χ(R) = π^(−½) ∫ kⁿ χ(k) W(k) exp(2ikR) dk from χ on any rising `k`, as Larch defines it.

    W is a Hanning window over the whole of `k`. No phase is corrected, so peaks lie 0.2 to 0.5 Å short.
    """
    from_ends = np.minimum(k - k[0], k[-1] - k)
    window = np.sin(np.pi / 2 * np.minimum(from_ends / _SILL, 1)) ** 2
    return np.asarray(np.exp(2j * r[:, None] * k) * k**k_weight * window * np.gradient(k) / np.sqrt(np.pi))
