"""The probability of a geometry given the spectra, and the descent to its peak."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alxas.fitting.freedom import Moves
from alxas.fitting.restraints import EnergyPrior, Restraints

_PROBE = 0.012  # Å. Slopes are secants this wide, which bridge the small jumps in FEFF's muffin tins.
_WIDEST = 0.4  # Å. The curvature given to directions that nothing restrains, such as turning the whole molecule.
_AT_ONCE = 512
_DAMPINGS = np.array([0, 30, 100, 300, 1e3, 3e3, 1e4, 1e5])


@dataclass(frozen=True)
class Peak:
    state: np.ndarray
    cost: float
    curvature: np.ndarray  # (coordinates, coordinates)


@dataclass(frozen=True)
class Posterior:
    moves: Moves
    restraints: Restraints
    energy: EnergyPrior | None = None
    misfit: Callable[[np.ndarray], np.ndarray] | None = None
    """States to whitened residuals (chains, points). Without it, this is the prior."""

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """Minus the log probability of each state."""
        parts = (self._residuals(states[row : row + _AT_ONCE]) for row in range(0, len(states), _AT_ONCE))
        costs = np.concatenate([np.square(part).sum(axis=1) / 2 for part in parts])
        if self.energy:
            costs += self.energy.evaluate(self.restraints.geometry, states)[0]
        return np.asarray(np.nan_to_num(costs, nan=np.inf, posinf=np.inf))

    def polish(self, state: np.ndarray, iterations: int) -> Peak:
        """Levenberg–Marquardt, trying all its dampings in one batch."""
        cost = float(self(state[None])[0])
        for _ in range(max(iterations, 1)):
            gradient, curvature = self._expansion(state)
            if not iterations:
                break
            steps = -np.linalg.solve(curvature + _DAMPINGS[:, None, None] * np.eye(len(gradient)), gradient[:, None])[
                ..., 0
            ]
            trials = self.moves.displaced(state, np.vstack([steps, steps[:4] / 2]))
            costs = self(trials)
            gain = cost - costs.min()
            if gain > 0:
                state, cost = trials[costs.argmin()], float(costs.min())
            if gain < 0.2:
                break
        return Peak(state, cost, curvature)

    def _residuals(self, states: np.ndarray) -> np.ndarray:
        restraints = self.restraints.residuals(states)
        return np.hstack([restraints, self.misfit(states)]) if self.misfit else restraints

    def _expansion(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Gauss–Newton curvature along the coordinates."""
        count = self.moves.count
        states = self.moves.displaced(state, _PROBE * np.vstack([np.eye(count), -np.eye(count), np.zeros(count)]))
        residuals = np.nan_to_num(self._residuals(states))
        slopes = (residuals[:count] - residuals[count:-1]) / (2 * _PROBE)
        gradient = slopes @ residuals[-1]
        curvature = slopes @ slopes.T + np.eye(count) / _WIDEST**2
        energies, forces = (
            self.energy.evaluate(self.restraints.geometry, states) if self.energy else (np.array([np.nan]),) * 2
        )
        if np.isfinite(energies).all():
            tangents, changes = (
                (rows[:count] - rows[count:-1]).reshape(count, -1) for rows in (states[:, :-3], forces)
            )
            stiffness = tangents @ changes.T / (2 * _PROBE) ** 2
            np.fill_diagonal(stiffness, (energies[:count] + energies[count:-1] - 2 * energies[-1]) / _PROBE**2)
            values, vectors = np.linalg.eigh((stiffness + stiffness.T) / 2)
            gradient += (energies[:count] - energies[count:-1]) / (2 * _PROBE)
            curvature += vectors * np.abs(values) @ vectors.T
        return gradient, curvature


def deviations(curvature: np.ndarray) -> np.ndarray:
    """Rows that are the axes of the Gaussian with this curvature, each one standard deviation long."""
    values, vectors = np.linalg.eigh(curvature)
    return np.asarray((vectors / np.sqrt(values)).T)
