"""Ways to change a geometry. Each kind has several members, and a move by −a undoes a move by a."""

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
        """The states (C, N + 3, 3), each moved by its member and amount in Å; and the log of the move's Jacobian."""


@dataclass(frozen=True)
class Shift:
    """Straight displacements: of an atom, of a rigid group, of all atoms that symmetry ties together, or a strain."""

    directions: np.ndarray  # (members, N + 3, 3)

    def __len__(self) -> int:
        return len(self.directions)

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        return states + self.directions[members] * amounts[:, None, None], 0.0


@dataclass(frozen=True)
class Hinged:
    atoms: np.ndarray  # (members, 2 or 3) the atoms that define each member
    moving: np.ndarray  # (members, N + 3) which rows it moves

    def __len__(self) -> int:
        return len(self.moving)

    def _points(self, states: np.ndarray, members: np.ndarray) -> np.ndarray:
        return np.asarray(states[np.arange(len(states)), self.atoms[members].T])

    def _turned(
        self, states: np.ndarray, members: np.ndarray, pivots: np.ndarray, axes: np.ndarray, amounts: np.ndarray
    ) -> np.ndarray:
        rotations = Rotation.from_rotvec(axes * (amounts / LEVER / np.linalg.norm(axes, axis=1))[:, None]).as_matrix()
        turned = (states - pivots[:, None]) @ rotations.mT + pivots[:, None]
        return np.where(self.moving[members][..., None], turned, states)


class Stretch(Hinged):
    """Lengthens a bond, carrying along what hangs on its second atom."""

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        anchor, end = self._points(states, members)
        share = amounts / np.linalg.norm(end - anchor, axis=1)
        moved = states + self.moving[members][..., None] * ((end - anchor) * share[:, None])[:, None]
        return moved, 2 * np.log(np.maximum(1 + share, 1e-300))  # a shell's volume grows as r²


class Torsion(Hinged):
    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        anchor, end = self._points(states, members)
        return self._turned(states, members, end, end - anchor, amounts), 0.0


class Bend(Hinged):
    """Opens the angle of three atoms. It serves only named coordinates, in which the prior is flat."""

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        anchor, apex, end = self._points(states, members)
        return self._turned(states, members, apex, np.cross(anchor - apex, end - apex), amounts), 0.0


class Spin(Hinged):
    """Turns a rigid group about its centre. In place of atoms, each member has the axis to turn about."""

    def apply(self, states: np.ndarray, members: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, float]:
        moving = self.moving[members][..., None]
        centres = (states * moving).sum(axis=1) / moving.sum(axis=1)
        return self._turned(states, members, centres, self.atoms[members], amounts), 0.0
