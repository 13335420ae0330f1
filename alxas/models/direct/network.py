"""One member: learned two- and three-body features of the absorber's neighbours, then a small trunk."""

from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from alxas.models.geometry import Geometry, element_properties
from alxas.physics.batch import Batch
from alxas.settings import Settings

SHELLS, L_MAX = 24, 3
_KINDS, _HIDDEN, _MOMENTS, _PARTNERS = 12, 64, 16, 8
_BOND_SHELLS, _BOND_KINDS = 3, 8
_NEAREST_WITHIN = 0.02  # Å


class DirectSettings(Settings):
    members: int = Field(4, ge=1, le=256)
    width: int = Field(256, ge=8, le=8192)
    radius: float = Field(6.0, ge=2, le=10)
    """Atoms beyond this many Å are not seen."""
    steps: int | None = Field(None, ge=1)
    """Gradient steps per member. By default they follow from the number of labels."""
    batch_size: int = Field(64, ge=1)
    learning_rate: float = Field(0.02, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    derivative_weight: float = Field(0.3, ge=0, le=1)
    """The share of the loss that goes to the spectrum's slope."""


@dataclass(frozen=True)
class Inputs:
    """What all members share."""

    geometry: Geometry
    bonds: Tensor  # (B, N × _BOND_SHELLS, N) how near each neighbour is to each other one
    shares: Tensor  # (B, 1, N) each element's share of the neighbours, placed on its nearest atoms

    @classmethod
    def of(cls, batch: Batch, radius: float) -> Inputs:
        geometry = Geometry.of(batch, radius, SHELLS, L_MAX)
        vectors = batch.vectors[:, 1:].clamp(max=2 * radius)
        lengths = vectors.square().sum(dim=-1, keepdim=True)
        squared = torch.baddbmm(lengths + lengths.mT, vectors, vectors.mT, alpha=-2)
        fade = (2 * geometry.weights * (geometry.distances / 2) ** 1.5).clamp(max=1)[:, None]
        near = (1 - squared / 3.4**2).clamp(min=0).square()
        steep = near.square()
        bonds = (torch.stack([near, steep, steep.square()], dim=2) * fade[:, None]).flatten(1, 2)
        # FEFF builds each element's potential around its nearest atom, so that atom matters more than the others.
        alike = geometry.numbers[:, None] == geometry.numbers[..., None]
        distances = geometry.distances
        rivals = (((distances[..., None] - distances[:, None]) / _NEAREST_WITHIN).clamp(-20, 20).exp() * alike).sum(
            dim=-1
        )
        shares = (alike * fade).sum(dim=-1) / rivals * fade[:, 0] / (fade.sum(dim=-1) + 1)
        return cls(geometry, bonds, shares[:, None])


class Network(nn.Module):
    properties: Tensor
    mean: Tensor
    scale: Tensor
    whitening: Tensor
    centre: Tensor

    def __init__(self, points: int, width: int) -> None:
        super().__init__()
        self.register_buffer("properties", element_properties().clone())
        self.register_buffer("mean", torch.zeros(points))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("centre", torch.zeros(width))
        self.kinds = nn.Linear(self.properties.shape[1], _KINDS, bias=False)
        self.element_offsets = nn.Parameter(torch.zeros(len(self.properties), _KINDS))
        self.neighbour = nn.Linear(SHELLS + _KINDS + _BOND_SHELLS * _BOND_KINDS, _HIDDEN)
        self.moments = nn.Linear(_HIDDEN, _MOMENTS)
        features = SHELLS * _KINDS + 2 * _HIDDEN + L_MAX * _MOMENTS * _PARTNERS
        self.entry = nn.Linear(features, width)
        self.trunk = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.exit = nn.Linear(width, points + 1)
        self.expected_error = nn.Sequential(nn.Linear(width, 32), nn.SiLU(), nn.Linear(32, points))
        nn.init.zeros_(self.exit.weight)
        nn.init.zeros_(self.exit.bias)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """μ; the error that the member has learned to expect on its training set; and its last hidden layer."""
        geometry = inputs.geometry
        weights = geometry.weights[..., None]
        kinds = nn.functional.embedding(geometry.numbers, self.kinds(self.properties) + self.element_offsets)
        surroundings = (inputs.bonds @ kinds[..., :_BOND_KINDS]).view(*kinds.shape[:2], -1)
        neighbours = silu(self.neighbour(torch.cat([geometry.radial, kinds, surroundings], dim=-1)))
        moments = (self.moments(neighbours) * weights).mT @ geometry.angular[..., 1:]
        features = [geometry.radial.mT @ (kinds * weights), weights.mT @ neighbours / 2, 4 * inputs.shares @ neighbours]
        features += [4 * part @ part[:, :_PARTNERS].mT for part in moments.split([3, 5, 7], dim=-1)]
        x = silu(self.entry(torch.cat([part.flatten(1) for part in features], dim=1)))
        for layer in self.trunk:
            x = x + silu(layer(x))
        out = self.exit(x)
        curve = torch.addcmul(self.mean, self.scale, out[:, 1:])
        expected_error = self.scale * softplus(self.expected_error(x.detach()) - 1)
        return _shifted(curve, 3 * out[:, :1]), expected_error, x

    def spread(self, expected_error: Tensor, hidden: Tensor) -> Tensor:
        """The expected error tells where in a spectrum errors lie; their size follows from how unusual the site is."""
        distance = torch.linalg.vector_norm((hidden - self.centre) @ self.whitening, dim=1, keepdim=True)
        return expected_error * (distance / expected_error.mean(dim=1, keepdim=True))

    @torch.no_grad()
    def survey(self, batch: Batch, radius: float) -> None:
        """Sets what is usual, from training sites. Their mean distance is made equal to their expected error."""
        parts = [self(Inputs.of(batch[row : row + 256], radius))[1:] for row in range(0, len(batch), 256)]
        expected_error, hidden = (torch.cat(column) for column in zip(*parts, strict=True))
        variances, directions = torch.linalg.eigh(torch.cov(hidden.T.double(), correction=0))
        whitening = (directions / (variances.clamp(min=0) + 0.01 * variances.mean() + 1e-12).sqrt()).float()
        self.centre = hidden.mean(dim=0)
        mean_distance = ((hidden - self.centre) @ whitening).norm(dim=1).mean()
        self.whitening = whitening * expected_error.mean() / (mean_distance + 1e-6)


def _shifted(curve: Tensor, shift: Tensor) -> Tensor:
    """The curve moved by `shift` grid points. The edge's position is thus learned apart from the spectrum's shape."""
    whole = shift.detach().floor()
    index = (torch.arange(curve.shape[1] + 1, device=curve.device) + whole.long()).clamp(0, curve.shape[1] - 1)
    moved = curve.gather(1, index)
    return torch.lerp(moved[:, :-1], moved[:, 1:], shift - whole)
