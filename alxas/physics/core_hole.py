"""The core hole's potential, screened in the random-phase approximation. Must agree with FEFF's `screen`: see NOTICE.

Only the spherical response about the absorber counts. Hartree and bohr, for one site.
"""

from dataclasses import replace

import torch
from torch import Tensor

from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.fermi_level import returning_to_model_atoms
from alxas.physics.free_atoms import CoreLevel, on_radii
from alxas.physics.green import Contour, Green, Sphere, from_nodes
from alxas.physics.radial import SAMPLES, waves_in
from alxas.physics.self_consistent import SelfConsistent, counted_l
from alxas.structures.composition import Radii

_DEGREES = 4
_CLUSTER = Radii(scf=4.0, fms=0.0)
_REACH, _CLUSTERS_REACH = 1.38, 1.025  # of the response and of the cluster's part in it, in Norman radii
_DEPTH = 40 / HARTREE  # of the states that respond


def screened_hole(state: SelfConsistent, level: CoreLevel, positions: Tensor, shift: float = 0.0) -> Tensor:
    """(len(SAMPLES),) what the hole adds to the absorber's well, with the Fermi level moved by `shift`.

    positions: (1, N, 3), with the hydrogens where they really are.
    A small shift changes much where a sharp level lies at either end of the states that respond. FEFF's result is then
    erratic too.
    """
    potentials = replace(state.potentials, positions=positions)
    well, norman = potentials.well[0], potentials.norman[0, :1]
    contour = Contour.between(state.fermi_level + shift - _DEPTH, state.fermi_level + shift)
    kinetic = contour.energies[None] - state.interstitial
    degrees = torch.arange(_DEGREES)

    scattered = waves_in(state.wells, well, kinetic, degrees[:-1])
    counted = degrees[:-1] <= counted_l(potentials.numbers[0])[:, None]
    t = (scattered.phase_factors[None] - 1) / 2j * counted[..., None]
    is_absorber = torch.arange(len(well))[None] == 0
    traces = returning_to_model_atoms(potentials, scattered.momentum[0], t, is_absorber, _CLUSTER, Choices())[0, 0]
    returning = torch.nn.functional.pad(traces, (0, 0, 0, 1)) / (2 * degrees[:, None] + 1)

    sphere = Sphere.of(well[:1], _REACH * norman, 6)
    waves = waves_in(state.wells[:1], well[:1], kinetic, degrees)
    alone, embedded = (Green.of(sphere, waves, part).response(contour.steps)[0] for part in (0 * returning, returning))
    inside = ((_CLUSTERS_REACH * norman - sphere.radii[0]) / sphere.spacing[0] + 0.5).clamp(0, 1)
    response = torch.lerp(alone, embedded, inside.minimum(inside[:, None]))

    density = on_radii(level.orbital, sphere.radii[0]).square()
    bare = -sphere.coulomb[0] @ density / (sphere.weights[0] @ density)
    return from_nodes(torch.linalg.solve(torch.eye(len(bare)) - sphere.coulomb[0] @ response, bare), SAMPLES)
