"""Ways to change a geometry. Each kind has M members, and a move by −a undoes a move by a."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

LEVER = 1.5
"""Rotations and strains are measured by how many Å they move a point at this distance."""


class Move(Protocol):
    def __len__(self) -> int: ...

    def apply(
        self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """The states (C, N + 3, 3), each moved by its member (C,) and amount (C,) in Å; and the log of the Jacobian."""


@dataclass(frozen=True)
class Shift:
    """Straight displacements: of an atom, of a rigid group, of all atoms that symmetry ties together, or a strain."""

    directions: np.ndarray  # (M, N + 3, 3)

    def __len__(self) -> int:
        return len(self.directions)

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        return states + self.directions[members] * amounts[:, None, None], 0.0


@dataclass(frozen=True)
class Hinged:
    """Moves one side of a bond or an angle, and leaves the other."""

    atoms: np.ndarray  # (M, 2 or 3) the atoms that define each member, the last of which moves
    moving: np.ndarray  # (M, N + 3) which rows it moves

    def __len__(self) -> int:
        return len(self.moving)

    def _points(self, states: np.ndarray, members: np.ndarray) -> np.ndarray:
        """(2 or 3, C, 3) where the defining atoms are."""
        return np.asarray(states[np.arange(len(states)), self.atoms[members].T])


class Stretch(Hinged):
    """Lengthens a bond, carrying along what hangs on its second atom."""

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        anchor, end = self._points(states, members)
        bond = end - anchor
        share = amounts / np.linalg.norm(bond, axis=1)
        displacement = bond * share[:, None]
        moved = states + self.moving[members][..., None] * displacement[:, None]
        return moved, 2 * np.log(np.maximum(1 + share, 1e-300))  # a shell's volume grows as r²


class Torsion(Hinged):
    """Turns what hangs on a bond's second atom about the bond."""

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        anchor, end = self._points(states, members)
        return _turned(states, self.moving[members], end, end - anchor, amounts), 0.0


class Bend(Hinged):
    """Opens the angle of three atoms. It serves only named coordinates, in which the prior is flat."""

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        anchor, apex, end = self._points(states, members)
        normal = np.cross(anchor - apex, end - apex)
        return _turned(states, self.moving[members], apex, normal, amounts), 0.0


@dataclass(frozen=True)
class Spin:
    """Turns a rigid group about its centre."""

    axes: np.ndarray  # (M, 3)
    moving: np.ndarray  # (M, N + 3) the group's rows

    def __len__(self) -> int:
        return len(self.moving)

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        moving = self.moving[members]
        centres = states.mean(axis=1, where=moving[..., None])
        return _turned(states, moving, centres, self.axes[members], amounts), 0.0


@dataclass(frozen=True)
class Tied:
    """Members of another move that symmetry makes equal, and that go by the same amount."""

    move: Move
    sets: list[list[int]]

    def __len__(self) -> int:
        return len(self.sets)

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states = states.copy()
        log_jacobian = np.zeros(len(states))
        for member in np.unique(members):
            chains = members == member
            for part in self.sets[member]:
                parts = np.full(chains.sum(), part)
                # A set is one coordinate, so it has the Jacobian of one of its parts.
                states[chains], log_jacobian[chains] = self.move.apply(states[chains], parts, amounts[chains])
        return states, log_jacobian


def _turned(
    states: np.ndarray, moving: np.ndarray, pivots: np.ndarray, axes: np.ndarray, amounts: np.ndarray
) -> np.ndarray:
    """The states with their rows `moving` (C, N + 3) turned about `axes` (C, 3) through `pivots` (C, 3)."""
    angles = amounts / LEVER
    unit_axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    rotations = Rotation.from_rotvec(unit_axes * angles[:, None]).as_matrix()
    turned = (states - pivots[:, None]) @ rotations.mT + pivots[:, None]
    return np.where(moving[..., None], turned, states)
