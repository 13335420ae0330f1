"""The core hole's potential, screened in the random-phase approximation. Must agree with FEFF's `screen`: see NOTICE.

Only the spherical response about the absorber counts. Hartree and bohr, for one site.
"""

from dataclasses import replace
from math import copysign

import torch
from torch import Tensor

from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.free_atoms import CoreLevel, on_radii
from alxas.physics.green import Contour, Green, Sphere, from_nodes
from alxas.physics.radial import SAMPLES, waves_in
from alxas.physics.self_consistent import SettledWells, mean_returning
from alxas.physics.valence import semicore_levels
from alxas.structures.composition import Radii

_DEGREES = 4
_CLUSTER = Radii(scf=4.0, fms=0.0)
_REACH, _CLUSTERS_REACH = 1.38, 1.025  # of the response and of the cluster's part in it, in Norman radii
_DEPTH = 40 / HARTREE  # of the states that respond
_CLEARANCE, _FEFFS_STEP = 4 / HARTREE, 0.1 / HARTREE


def screened_hole(state: SettledWells, level: CoreLevel, positions: Tensor, as_feff_might: bool = False) -> Tensor:
    """(len(SAMPLES),) what the hole adds to the absorber's well. positions: (1, N, 3), with the hydrogens unmoved.

    FEFF's integral is erratic where a sharp level lies at either of its ends. Ours starts clear of any such level,
    unless `as_feff_might`: it then has FEFF's ends but for one of its steps, and so tells how far FEFF may be off.
    """
    potentials = replace(state.potentials, positions=positions)
    well, norman = potentials.well[0], potentials.norman[0, :1]
    end = state.fermi_level + _FEFFS_STEP * as_feff_might
    contour = Contour.between(end - _DEPTH if as_feff_might else _clear_of_levels(end - _DEPTH, state), end)
    kinetic = contour.energies[None] - state.interstitial
    degrees = torch.arange(_DEGREES)

    scattered = waves_in(state.wells, well, kinetic, degrees[:-1])
    is_absorber = torch.arange(len(well))[None] == 0
    returning = mean_returning(potentials, scattered, is_absorber, _CLUSTER, Choices())[0]
    returning = torch.nn.functional.pad(returning, (0, 0, 0, 1))  # no f wave returns

    sphere = Sphere.of(well[:1], _REACH * norman, 6)
    waves = waves_in(state.wells[:1], well[:1], kinetic, degrees)
    alone, embedded = (Green.of(sphere, waves, part).response(contour.steps)[0] for part in (0 * returning, returning))
    inside = ((_CLUSTERS_REACH * norman - sphere.radii[0]) / sphere.spacing[0] + 0.5).clamp(0, 1)
    response = torch.lerp(alone, embedded, inside.minimum(inside[:, None]))

    density = on_radii(level.orbital, sphere.radii[0]).square()
    bare = -sphere.coulomb[0] @ density / (sphere.weights[0] @ density)
    return from_nodes(torch.linalg.solve(torch.eye(len(bare)) - sphere.coulomb[0] @ response, bare), SAMPLES)


def _clear_of_levels(energy: float, state: SettledWells) -> float:
    """The energy, moved away from the absorber's nearest level if that is too near."""
    apart = energy - semicore_levels(state.potentials, state.wells, state.interstitial)[0]
    nearest = float(apart[apart.abs().argmin()])
    return energy + copysign(max(_CLEARANCE - abs(nearest), 0), nearest)
