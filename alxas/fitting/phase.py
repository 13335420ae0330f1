"""One structure in a fit: how it may move, and what is believed of it before any scan is seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from scipy.spatial.distance import pdist

from alxas.errors import AlxasError
from alxas.fitting.constraints import kept_symmetry
from alxas.fitting.freedom import Moves, moves_for
from alxas.fitting.geometry import Geometry
from alxas.fitting.restraints import EnergyPrior, Restraints
from alxas.fitting.settings import Freedom
from alxas.structures.symmetry import symmetrised

_PROBE = 0.005  # Å
_WIDEST = 0.4  # Å, the width given to directions that nothing restrains, such as a torsion
_DRAW_SPREAD = 0.6  # of the prior's width
_WIDEST_DRAW = 0.1  # Å


@dataclass(frozen=True)
class Phase:
    geometry: Geometry
    moves: Moves
    restraints: Restraints
    energy: EnergyPrior | None = None

    @classmethod
    def of(cls, start: Atoms, freedom: Freedom, energy: EnergyPrior | None = None) -> Phase:
        geometry = Geometry(symmetrised(start, kept_symmetry(Geometry(start), freedom)))
        if energy and not np.isfinite(energy.evaluate(geometry, geometry.start[None])[0]).all():
            raise AlxasError("The energy calculator fails on the starting structure. Does it know these elements?")
        return cls(geometry, moves_for(geometry, freedom), Restraints(geometry, freedom), energy)

    def cost(self, states: np.ndarray) -> np.ndarray:
        """(C,) minus the logarithm of the prior, for states (C, N + 3, 3)."""
        costs = np.square(self.restraints.residuals(states)).sum(axis=1) / 2
        return np.asarray(costs + self.energy.evaluate(self.geometry, states)[0] if self.energy else costs)

    def expansion(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cost's gradient (M,) and a positive curvature (M, M), along the coordinates."""
        count = self.moves.count
        states = self.moves.displaced(state, _PROBE * np.vstack([np.eye(count), -np.eye(count), np.zeros(count)]))
        ahead, behind, here = slice(count), slice(count, -1), -1
        residuals = self.restraints.residuals(states)
        slopes = (residuals[ahead] - residuals[behind]) / (2 * _PROBE)
        gradient = slopes @ residuals[here]
        curvature = slopes @ slopes.T + np.eye(count) / _WIDEST**2
        if self.energy is None:
            return gradient, curvature

        energies, gradients = self.energy.evaluate(self.geometry, states)
        if not np.isfinite(energies).all():
            return gradient, curvature
        tangents = (states[ahead, :-3] - states[behind, :-3]).reshape(count, -1)
        changes = (gradients[ahead] - gradients[behind]).reshape(count, -1)
        stiffness = tangents @ changes.T / (2 * _PROBE) ** 2
        np.fill_diagonal(stiffness, (energies[ahead] + energies[behind] - 2 * energies[here]) / _PROBE**2)
        values, vectors = np.linalg.eigh((stiffness + stiffness.T) / 2)
        gradient += (energies[ahead] - energies[behind]) / (2 * _PROBE)
        return gradient, curvature + vectors * np.abs(values) @ vectors.T

    def draws_near(self, state: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, N + 3, 3) states around this one, as a structure may be off before any scan is seen."""
        axes = deviations(self.expansion(state)[1] + np.eye(self.moves.count) / _WIDEST_DRAW**2)
        return self.moves.displaced(state, _DRAW_SPREAD * rng.normal(size=(count, len(axes))) @ axes)

    @cached_property
    def dilation(self) -> np.ndarray:
        """(M,) the amounts of the coordinates that come closest to scaling the structure by 1 + ε, per unit of ε."""
        bonds, count = self.restraints.springs, self.moves.count
        lengths = self.geometry.start_lengths(bonds)
        probed = self.geometry.lengths(self.moves.displaced(self.geometry.start, _PROBE * np.eye(count)), bonds)
        return np.asarray(np.linalg.lstsq((probed - lengths).T / _PROBE, lengths, rcond=0.01)[0])

    def separation(self, one: np.ndarray, other: np.ndarray) -> float:
        """How far two states are apart: the largest change of a bond, an angle's span or a contact, as a share.

        A turn about a bond changes none of these, so in a molecule all distances between heavy atoms count too.
        """
        states = np.array([one, other])
        lengths = self.geometry.lengths(states, self.restraints.springs)
        if not self.geometry.periodic:
            heavy = states[:, :-3][:, self.geometry.atoms.numbers > 1]
            lengths = np.hstack([lengths, [pdist(positions) for positions in heavy]])
        before, after = lengths
        return float(np.abs(after / before - 1).max(initial=0))


def deviations(curvature: np.ndarray) -> np.ndarray:
    """Rows that are the axes of the Gaussian with this curvature, each one standard deviation long."""
    values, vectors = np.linalg.eigh(curvature)
    return np.asarray((vectors / np.sqrt(values)).T)
