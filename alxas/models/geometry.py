"""The expansions of a site's neighbours that our descriptor and the direct model are built from."""

from dataclasses import dataclass
from functools import cache
from math import log

import numpy as np
import torch
from ase.data import covalent_radii
from torch import Tensor

from alxas.physics.batch import Batch
from alxas.physics.harmonics import harmonics
from alxas.structures.checks import HEAVIEST

_SHORTEST = 0.8  # Å
_PERIOD_ENDS = np.array([0, 2, 10, 18, 36, 54, 86, 118])


@dataclass(frozen=True)
class Geometry:
    """The N neighbours of B absorbers."""

    numbers: Tensor  # (B, N)
    distances: Tensor  # (B, N)
    weights: Tensor  # (B, N) falling with distance, and smoothly to zero at the radius
    radial: Tensor  # (B, N, shells) Gaussians, evenly spaced in log r: finest over bond lengths
    angular: Tensor  # (B, N, (l_max + 1)²)

    @classmethod
    def of(cls, batch: Batch, radius: float, shells: int, l_max: int) -> Geometry:
        vectors = batch.vectors[:, 1:]
        distances = torch.linalg.vector_norm(vectors, dim=-1)
        weights = (1 - (distances / radius).clamp(max=1) ** 4) ** 2 * (2 / distances) ** 1.5
        position = (distances / _SHORTEST).log() * ((shells - 1) / log(radius / _SHORTEST))
        offsets = position[..., None] - torch.arange(shells, device=vectors.device)
        radial = (offsets.square().clamp(max=40) * -0.5).exp()  # the clamp keeps clear of slow subnormal numbers
        return cls(batch.numbers[:, 1:], distances, weights, radial, harmonics(vectors / distances[..., None], l_max))


@cache
def element_properties() -> Tensor:
    """(elements, 16) smooth functions of the periodic table, most telling first. Padding has zeros."""
    z = np.arange(HEAVIEST + 1)
    period = np.searchsorted(_PERIOD_ENDS, z).clip(1)
    place = z - _PERIOD_ENDS[period - 1]
    length = np.diff(_PERIOD_ENDS)[period - 1]
    s = np.minimum(place, 2)
    p = np.where(period > 1, (place - (length - 6)).clip(0, 6), 0)
    f = np.where(period > 5, (place - 3).clip(0, 14), 0)
    d = place - s - p - f
    phase = 2.2 * np.cbrt(z)  # scattering phases grow roughly so
    columns = [
        np.ones_like(z), z == 1, np.sqrt(z) / 4, np.cos(phase), np.sin(phase), p / 3, np.sin(np.pi * d / 10),
        covalent_radii[z] - 1.2, np.cos(2 * phase), np.sin(2 * phase), d / 10, f / 14, s - 1, np.sin(np.pi * p / 6),
        period == 2, period / 4,
    ]  # fmt: skip
    return torch.tensor(np.stack(columns, axis=1) * (z > 0)[:, None], dtype=torch.float32)
