"""At which of FEFF's energies to solve the scattering, and how to fill in the others. In Hartree and bohr.

χ is a sum over paths of waves exp(2i p R), with complex momentum p and half-length R > 0. Taking their amplitudes as
random gives χ a covariance between energies, and with it the best linear interpolation and its error (kriging;
Rasmussen and Williams, Gaussian Processes for Machine Learning, section 2.2). Unlike a spline, this knows that the
waves turn only one way, that damping smooths them, and how they continue off the real axis.
"""

import numpy as np

_LENGTHS = (1.0, 4.0, 16.0, 64.0)  # bohr; the power of paths falls off as a mixture of exponentials with these ranges
_ATOMIC_POWER, _ATOMIC_LENGTH = 0.5, 0.6  # the atom's own absorption and phase, which may turn the other way
_LEG_IMPORTANCE = 16.0  # towards the real axis resonances sharpen faster than the damping alone says
_FINEST, _COARSEST = 0.0015, 0.006  # the error allowed, against fine structure of size 1
_ERROR_TIMES_ATOMS = 0.12
_FEWEST = 32  # energies
_MORE_PER_LEG_ENERGY = 3  # a broad core hole seems to need few, but the cut-off then magnifies the errors near the edge


def sampled(
    kinetic: np.ndarray, weights: np.ndarray, on_leg: np.ndarray, scatterers: int | None, resolution: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which E of M energies to solve at, and the matrix (E, M) that fills in all M from them.

    kinetic: (M,) complex. weights: (M,), how much each energy counts in the spectrum. on_leg: (M,) boolean.
    `resolution` scales the spacing.
    """
    error = _allowed_error(scatterers) * resolution**3
    covariance = _covariance(np.sqrt(2 * kinetic)) + (error / 10) ** 2 * np.eye(len(kinetic))
    importance = np.minimum(np.where(on_leg, _LEG_IMPORTANCE, 1) * weights, 1)
    # The ends of the spectrum come first. Then each step takes the energy that is known worst: a pivoted Cholesky.
    chosen: list[int] = []
    waiting = [int(on_leg.sum()), len(kinetic) - 1]
    unexplained = covariance.copy()
    while waiting:
        pivot = waiting.pop()
        chosen.append(pivot)
        unexplained -= np.outer(unexplained[:, pivot], unexplained[pivot]) / unexplained[pivot, pivot]
        errors = importance * np.sqrt(unexplained.diagonal().real.clip(min=0))
        errors[chosen] = -1
        fewest = min((_FEWEST + _MORE_PER_LEG_ENERGY * on_leg[chosen].sum()) / resolution, len(kinetic))
        if not waiting and (errors.max() > error or len(chosen) < fewest):
            waiting.append(int(errors.argmax()))
    solved = np.sort(chosen)
    filling = np.linalg.solve(covariance[np.ix_(solved, solved)].T, covariance[:, solved].T)
    filling[-1] += 1 - filling.sum(axis=0)  # a constant is to stay constant
    return solved, filling


def _allowed_error(scatterers: int | None) -> float:
    """A larger cluster has more long paths than the covariance supposes, so it is held to a smaller error."""
    return _FINEST if scatterers is None else float(np.clip(_ERROR_TIMES_ATOMS / scatterers, _FINEST, _COARSEST))


def _covariance(momentum: np.ndarray) -> np.ndarray:
    """(M, M): ∫ power(R) exp(2i R (p − p'*)) dR."""
    apart = momentum[:, None] - momentum.conj()
    paths = sum(length**-2 / (1 - 2j * length * apart) for length in _LENGTHS)
    return np.asarray(paths + _ATOMIC_POWER / (1 + 2j * _ATOMIC_LENGTH * apart.real))
