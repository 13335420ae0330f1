"""What a model was trained on, and so what it can be asked."""

from dataclasses import dataclass

import numpy as np

from alxas.dataset.labels import Theory


@dataclass(frozen=True)
class Domain:
    """What a model was trained on."""

    theory: Theory
    energy: np.ndarray
    elements: frozenset[int]
    periodic: frozenset[bool]
    labels: int
    charges: frozenset[float] = frozenset({0.0})
