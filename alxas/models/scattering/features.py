"""What the members regress on: each potential's starting state, and the whole cluster's."""

import torch
from torch import Tensor

from alxas.physics.fermi import ground_state
from alxas.physics.potentials import Potentials, lens


def features_of(potentials: Potentials, scatters: Tensor) -> tuple[Tensor, Tensor]:
    """(B, P, F) for each potential, of which those of absent elements mean nothing; and (B, W) for the whole."""
    state = ground_state(potentials, scatters)
    counts = potentials.members.sum(dim=1)
    radius = potentials.muffin_tin
    distances = potentials.distances
    shares = counts / counts.sum(dim=1, keepdim=True)
    density, coulomb = potentials.overlapped(
        torch.stack([0.3 * torch.ones_like(radius), radius, potentials.norman], dim=-1)
    )
    overhang = potentials.well - radius
    nearness = torch.exp(-1.2 * (distances - 2.7)).clamp(max=5)
    heavy = (potentials.numbers > 1)[:, None]
    scalars = [
        potentials.norman, radius, overhang, overhang * state.profile[..., -1], state.charges,
        lens(radius[..., None], radius.gather(1, potentials.kinds)[:, None], distances).sum(dim=-1),
        (nearness * heavy).sum(dim=-1), (nearness * ~heavy).sum(dim=-1),
        (nearness * (potentials.numbers - 6)[:, None] * heavy).sum(dim=-1),
    ]  # fmt: skip
    vectors = [
        coulomb, density[..., 1:].clamp(min=1e-6) ** (1 / 3), state.profile, state.electrons,
        state.states.real[..., :2], state.states.imag,
    ]  # fmt: skip
    local = torch.cat([torch.stack(scalars, dim=-1), *vectors], dim=-1)

    volume = (shares * potentials.norman**3).sum(dim=1)
    electrons = (shares * potentials.numbers.gather(1, potentials.centres)).sum(dim=1)
    at_fermi = -(shares * state.states.imag.sum(dim=-1)).sum(dim=1)
    whole = [
        state.fermi - state.interstitial, state.interstitial, state.fermi, 1 / at_fermi.clamp(min=0.3), volume,
        (shares * radius**3).sum(dim=1), (electrons / volume) ** (2 / 3),
    ]  # fmt: skip
    return local, torch.cat([torch.stack(whole, dim=-1), shares], dim=-1)
