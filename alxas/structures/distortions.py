"""Random distortions, as in the paper's section IV.3."""

import numpy as np
from ase import Atoms


def distort(atoms: Atoms, delta: float, rng: np.random.Generator) -> Atoms:
    """A copy with each atom moved by exactly `delta` Å in a random direction. It keeps its name."""
    directions = rng.normal(size=(len(atoms), 3))
    moved: Atoms = atoms.copy()
    moved.positions += delta * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    moved.info["delta"] = float(delta)
    return moved
