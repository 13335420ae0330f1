"""The photoelectron's self-energy in an electron gas (Hedin and Lundqvist 1969), counted from its Fermi-level value.

The table is FEFF10's output: see NOTICE. Hartree and bohr.
"""

import numpy as np
import torch
from torch import Tensor

from alxas.physics.edge import BOHR
from alxas.physics.free_atoms import table

RADII = np.geomspace(0.15, 9.0, 96)
"""Those of the sphere that holds one electron, r_s."""
WAVE_NUMBERS = np.linspace(0, 20, 201)
"""In 1/Å, from the Fermi level."""


def self_energy(density: Tensor, energies: Tensor) -> Tensor:
    """(..., E) complex, for densities 4πρ (...) and energies (E,) above the Fermi level."""
    log_radius = torch.log(3 / density.clamp(min=1e-6)) / 3
    row = (log_radius - np.log(RADII[0])) / np.log(RADII[1] / RADII[0])
    column = torch.sqrt(2 * energies.clamp(min=0)) / BOHR / WAVE_NUMBERS[1]
    by_energy = _between_rows(torch.view_as_complex(table("self_energy", density.device)).T, column)
    return _between_rows(by_energy.T, row)


def _between_rows(values: Tensor, position: Tensor) -> Tensor:
    """From (N, M) to (..., M), linearly, at positions (...) that count the rows."""
    position = position.clamp(0, len(values) - 1.001)
    share = position.frac()[..., None]
    return values[position.long()] * (1 - share) + values[position.long() + 1] * share
