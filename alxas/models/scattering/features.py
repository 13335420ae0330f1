"""What the `regression` learner regresses on: each potential's starting state, and the whole cluster's.

Models store these features of their labels. A change to them, or to the physics under them, needs a new
`Regression.version`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from alxas.physics.by_site import BySite
from alxas.physics.choices import Choices
from alxas.physics.feff_rules import lens_volume
from alxas.physics.ground_state import GroundState, ground_state
from alxas.physics.potentials import Potentials


@dataclass(frozen=True)
class Features(BySite):
    """Of B sites with P potentials."""

    local: Tensor  # (B, P, F); those of absent elements mean nothing
    whole: Tensor  # (B, W), ending with the P potentials' shares
    numbers: Tensor  # (B, P) each potential's element; 0 where the cluster has none

    @property
    def of_absorber(self) -> Tensor:
        return torch.cat([self.local[:, 0], self.whole], dim=1)

    @property
    def shares(self) -> Tensor:
        return self.whole[:, -self.numbers.shape[1] :]

    @staticmethod
    def joined(parts: Iterable[Features]) -> Features:
        return Features(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


def features_of(potentials: Potentials, scatters: Tensor, choices: Choices) -> Features:
    """scatters: (B, N), which atoms are inside the cluster."""
    state = ground_state(potentials, scatters, choices)
    numbers = potentials.numbers * (potentials.counts > 0)
    return Features(_local(potentials, state), _whole(potentials, state), numbers)


def _local(potentials: Potentials, state: GroundState) -> Tensor:
    radius = potentials.muffin_tin
    neighbours = potentials.neighbours
    overhang = potentials.well - radius
    overlap = lens_volume(radius[..., None], neighbours.of(radius), neighbours.distances).sum(dim=-1)
    nearness = torch.exp(-1.2 * (neighbours.distances - 2.7)).clamp(max=5)
    is_heavy = neighbours.numbers > 1
    scalars = [
        potentials.norman,
        radius,
        overhang,
        overhang * state.profile[..., -1],
        state.charges,
        overlap,
        (nearness * is_heavy).sum(dim=-1),
        (nearness * ~is_heavy).sum(dim=-1),
        (nearness * (neighbours.numbers - 6) * is_heavy).sum(dim=-1),  # how electronegative they are
    ]
    radii = torch.stack([torch.full_like(radius, 0.3), radius, potentials.norman], dim=-1)
    density, coulomb = potentials.overlapped(radii)
    vectors = [
        coulomb,
        density[..., 1:].clamp(min=1e-6) ** (1 / 3),
        state.profile,
        state.electrons,
        state.states.real[..., :2],
        state.states.imag,
    ]
    return torch.cat([torch.stack(scalars, dim=-1), *vectors], dim=-1)


def _whole(potentials: Potentials, state: GroundState) -> Tensor:
    shares = potentials.shares
    volume = (shares * potentials.norman**3).sum(dim=1)
    electrons = (shares * potentials.numbers).sum(dim=1)
    states_at_fermi = -(shares * state.states.imag.sum(dim=-1)).sum(dim=1)
    scalars = [
        state.fermi - state.interstitial,
        state.interstitial,
        state.fermi,
        1 / states_at_fermi.clamp(min=0.3),
        volume,
        (shares * potentials.muffin_tin**3).sum(dim=1),
        (electrons / volume) ** (2 / 3),
    ]
    return torch.cat([torch.stack(scalars, dim=-1), shares], dim=-1)
