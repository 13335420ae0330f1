"""What the labels fix about FEFF's calculation, and what a learner makes of a batch of sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.curves import Curves
from alxas.dataset.labels import Label, Theory
from alxas.models.scattering.from_curves import mesh_of
from alxas.physics.absorption import Changes
from alxas.physics.batch import Batch, batch_as_listed
from alxas.physics.choices import Choices
from alxas.physics.embedding import FINAL_STATES
from alxas.physics.inputs import Cluster, EnergyMesh, ScatteringInputs
from alxas.structures.composition import Radii, composition_of
from alxas.structures.sites import Site

DEGREES = 4  # phase shifts up to l = 3


@dataclass(frozen=True)
class Layout:
    edge: str
    origin: float  # eV: edges and grids are counted from here, which single precision needs
    radii: Radii
    mesh: EnergyMesh
    elements: list[int]
    l_max: list[int]  # by atomic number; −1 for padding and for elements that no label has had a potential for

    @classmethod
    def of(cls, label: Label, elements: list[int], origin: float, resolution: float, device: torch.device) -> Layout:
        mesh = mesh_of(label, resolution, device)
        return cls(curves_of(label).edge, origin, radii_of(label.theory), mesh, elements, [-1] * (elements[-1] + 1))

    @property
    def device(self) -> torch.device:
        return self.mesh.energies.device

    @property
    def final_l(self) -> tuple[int, ...]:
        return tuple(FINAL_STATES[self.edge])

    def note_l_max(self, curves: Curves) -> None:
        for number, l_max in zip(curves.numbers, curves.l_max, strict=True):
            if self.l_max[number] < 0:
                self.l_max[number] = min(l_max, DEGREES - 1)

    def batch(self, sites: Sequence[Site]) -> Batch:
        return batch_as_listed([composition_of(site, self.radii) for site in sites]).to(self.device)

    def scatters(self, batch: Batch) -> Tensor:
        """(B, N) the atoms within the FMS radius."""
        if batch.scatters is not None:
            return batch.scatters
        return torch.linalg.vector_norm(batch.vectors.detach(), dim=-1) <= self.radii.fms

    def cluster(self, batch: Batch, kinds: Tensor, sigma2: Tensor | None = None) -> Cluster:
        """Those that scatter. kinds: (B, N) potentials. sigma2: Å², of the first atoms, these among them."""
        l_max = batch.numbers.new_tensor(self.l_max)[batch.numbers].masked_fill(~self.scatters(batch), -1)
        count = int(torch.where(l_max >= 0)[1].max()) + 1
        if sigma2 is not None:
            sigma2 = sigma2[..., :count, :count].expand(len(batch), -1, -1)
        return Cluster(batch.vectors[:, :count], kinds[:, :count], l_max[:, :count], sigma2)


@dataclass(frozen=True)
class Estimate:
    """A learner's curves for B sites of N atoms."""

    inputs: ScatteringInputs
    kinds: Tensor  # (B, N) each atom's potential among the inputs'
    errors: Changes | None = None  # one for each member; their root mean square is the raw spread
    hints: Tensor | None = None  # (B, K) for the calibration


class Learner(Protocol):
    name: str
    version: int
    """Of the features and the physics that its stored numbers belong to."""
    sites_at_once: int
    layout: Layout

    @property
    def scatterers(self) -> set[int]:
        """The elements whose phase shifts as a neighbour have been learned."""

    def fit(self, labels: Sequence[Label], members: int, steps: int, rng: np.random.Generator) -> None: ...

    def estimate(self, batch: Batch, choices: Choices, with_errors: bool = False) -> Estimate: ...

    def left_out(self, batch: Batch, rows: Tensor) -> Estimate:
        """For these rows of the labels last fitted, as if each one's molecule had not been among them."""

    def covariance(self, batches: Sequence[Batch]) -> Tensor:
        """(sites, sites) of its errors, on a scale where a typical variance is near 1."""

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]: ...

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None: ...


def radii_of(theory: Theory) -> Radii:
    return Radii.of_cards(cards_of(theory))


def cards_of(theory: Theory) -> list[str]:
    """FEFF's cards, without any remark that a migration has added."""
    return theory.recipe.partition(" | ")[0].split("; ")


def curves_of(label: Label) -> Curves:
    curves = label.curves
    assert curves is not None
    return curves


def flattened(*arrays: Tensor) -> Tensor:
    """Real and complex arrays (B, ...) as one row of real numbers each."""
    parts = (torch.view_as_real(array) if array.is_complex() else array for array in arrays)
    return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)


def as_complex(flat: Tensor, rows: int) -> Tensor:
    """(..., 2 × rows × E) to (..., rows, E): the inverse of `flattened`."""
    return torch.complex(*flat.unflatten(-1, (rows, -1, 2)).unbind(dim=-1))
