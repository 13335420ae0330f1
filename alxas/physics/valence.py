"""Which electrons rearrange in a compound, and where the energies of the others end. Must agree with FEFF's `corval`.

A shell that lies 25 to 70 eV deep in the free atom stays frozen only if a gap parts it from all the valence states.
The rule and its constants are the FEFF Project's: see NOTICE. Hartree and bohr, for B sites of P potentials.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alxas.physics.by_site import BySite
from alxas.physics.edge import HARTREE
from alxas.physics.free_atoms import table
from alxas.physics.potentials import Potentials
from alxas.physics.radial import SAMPLES, waves_in
from alxas.physics.wells import Wells

_SEARCHED = (np.arange(-80, -14, 1.5) + 1.5j) / HARTREE
_USUAL_BORDER, _CLEARANCE = -40 / HARTREE, 5 / HARTREE
_DEEPEST_FLOOR = 14 / HARTREE  # below the lowest valence state


@dataclass(frozen=True)
class Valence(BySite):
    """Of the free atoms."""

    density: Tensor  # (B, P, points) 4πρ on FEFF's grid
    electrons: Tensor  # (B, P)
    floor: Tensor  # (B,) an energy in the gap below them


def valence_of(wells: Wells) -> Valence:
    numbers = wells.potentials.numbers
    roles, density, semicore, electrons = (
        table(name, numbers.device)[numbers] for name in ("semicore_roles", "valence", "semicore", "valence_electrons")
    )
    levels = semicore_levels(wells.potentials, wells.at(SAMPLES), wells.interstitial)
    gaps = map(_gap, levels.cpu().numpy(), roles.cpu().numpy(), wells.interstitial.tolist(), strict=True)
    lowest, floor = levels.new_tensor(list(gaps)).unbind(dim=1)
    thawed = ((roles < 0) & (levels >= lowest[:, None, None])).float()
    density = density + (thawed[..., None] * semicore).sum(dim=2)
    return Valence(density, electrons + thawed @ thawed.new_tensor([2, 6, 10]), floor)


def _gap(levels: np.ndarray, roles: np.ndarray, interstitial: float) -> tuple[float, float]:
    """The lowest of one site's levels (P, 3) that is not frozen, and an energy in the gap below."""
    lowest = min(levels[roles > 0].tolist(), default=np.inf)
    frozen = sorted(level for level in levels[roles < 0].tolist() if level < lowest)

    def is_clear(border: float) -> bool:
        return lowest - border >= _CLEARANCE and not (frozen and border - frozen[-1] <= _CLEARANCE)

    if not is_clear(min(_USUAL_BORDER, interstitial - _CLEARANCE)):
        while frozen and min(interstitial, lowest) - frozen[-1] <= 2 * _CLEARANCE:
            lowest = min(lowest, frozen.pop())
    bottom = min(interstitial - _CLEARANCE, lowest)
    return lowest, max((bottom + max(frozen, default=-np.inf)) / 2, bottom - _DEEPEST_FLOOR)


def semicore_levels(potentials: Potentials, wells: Tensor, interstitial: Tensor) -> Tensor:
    """(B, P, 3) where each of the wells (B, P, samples) alone has most s, p and d states, within the searched range."""
    energies = torch.tensor(_SEARCHED, dtype=torch.complex64, device=wells.device)
    degrees = torch.arange(3, device=wells.device)
    waves = waves_in(wells, potentials.well, energies - interstitial[:, None, None], degrees)
    states = -waves.green_within(potentials.norman)[0].imag
    below, peak, above = states[..., :-2], states[..., 1:-1], states[..., 2:]
    index = (peak * ((peak > below) & (peak >= above))).argmax(dim=-1, keepdim=True)
    # The inverse of a Lorentzian is a parabola.
    below, peak, above = (1 / part.gather(-1, index)[..., 0] for part in (below, peak, above))
    shift = ((below - above) / (2 * (below - 2 * peak + above))).clamp(-0.5, 0.5)
    is_peak = (peak < below) & (peak <= above)
    levels = energies.real[1:-1][index[..., 0]] + shift * (energies[1] - energies[0]).real
    return torch.where(is_peak, levels, energies.real[-1])
