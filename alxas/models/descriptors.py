"""Fixed descriptors of a site: the paper's ACSF, SOAP, and our own."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alxas.models.geometry import Geometry, element_properties
from alxas.physics.batch import Batch, batch_of
from alxas.structures.sites import Site, by_structure, is_periodic

RADIUS = 6.0
PAPER_ELEMENTS = frozenset({1, 6, 7, 8, 9})


class _DScribe:
    molecular: Any
    periodic: Any

    def __call__(self, sites: Sequence[Site]) -> np.ndarray:
        blocks = []
        for group in by_structure(sites):
            descriptor = self.periodic if is_periodic(group[0].atoms) else self.molecular
            blocks.append(descriptor.create(group[0].atoms, [site.index for site in group]))
        return np.concatenate(blocks, dtype=np.float32)


class Acsf(_DScribe):
    """The paper's appendix A.1: 155 features for H, C, N, O and F."""

    def __init__(self, elements: Iterable[int] = PAPER_ELEMENTS) -> None:
        from dscribe.descriptors import ACSF

        g2 = [[1.0, 0], [0.1, 0], [0.01, 0]]
        g4 = [[eta, zeta, -1.0] for eta in (0.001, 0.01, 0.1) for zeta in (1.0, 2.0, 3.0 if eta == 0.1 else 4.0)]
        self.molecular, self.periodic = (
            ACSF(RADIUS, g2_params=g2, g4_params=g4, species=sorted(elements), periodic=flag) for flag in (False, True)
        )


class Soap(_DScribe):
    def __init__(self, elements: Iterable[int]) -> None:
        from dscribe.descriptors import SOAP

        weighting = {"function": "pow", "r0": 2.0, "c": 1, "d": 1, "m": 4}
        self.molecular, self.periodic = (
            SOAP(RADIUS, 8, 3, 0.3, weighting=weighting, species=sorted(elements), periodic=flag)
            for flag in (False, True)
        )


class Environment:
    """Distances and angles around the absorber, falling with distance, for any elements. Differentiable.

    A few elements get a channel each; many share smooth channels that follow the periodic table.
    """

    def __init__(self, elements: Iterable[int]) -> None:
        elements = sorted(elements)
        self.channels = element_properties()[:, :8].clone()
        if len(elements) <= 8:
            self.channels = torch.eye(len(self.channels))[:, elements]

    def __call__(self, sites: Sequence[Site]) -> np.ndarray:
        chunks = (batch_of(sites[start : start + 512], RADIUS) for start in range(0, len(sites), 512))
        return torch.cat([self.of_batch(batch) for batch in chunks]).numpy()

    def of_batch(self, batch: Batch) -> Tensor:
        geometry = Geometry.of(batch, RADIUS, shells=32, l_max=3)
        channels = self.channels.to(batch.vectors)[geometry.numbers] * geometry.weights[..., None]
        two_body = geometry.radial.mT @ channels
        coarse = torch.exp(
            -((geometry.distances[..., None].log() - channels.new_tensor([1.2, 1.9, 2.9, 4.4]).log()) ** 2) / 0.08
        )
        by_element = channels.mT @ geometry.angular
        by_shell = (coarse * geometry.weights[..., None]).mT @ geometry.angular
        moments = torch.cat([by_element, by_shell], dim=1)
        upper = torch.triu_indices(moments.shape[1], moments.shape[1])
        three_body = [(part @ part.mT)[:, upper[0], upper[1]] / 2 for part in moments.split([1, 3, 5, 7], dim=-1)]
        return torch.cat([two_body.flatten(1), *three_body], dim=1)
