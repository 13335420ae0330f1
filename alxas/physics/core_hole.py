"""The core hole's potential, screened in the random-phase approximation. Must agree with FEFF's `screen`: see NOTICE.

Only the spherical response about the absorber counts. Hartree and bohr, for B sites.
"""

from dataclasses import replace

import torch
from torch import Tensor

from alxas.physics.edge import HARTREE
from alxas.physics.fermi_level import ScfClusters
from alxas.physics.free_atoms import CoreLevel, on_radii
from alxas.physics.green import Contour, Green, Sphere, from_nodes
from alxas.physics.radial import SAMPLES, waves_in
from alxas.physics.self_consistent import SettledWells, mean_returning
from alxas.physics.valence import semicore_levels

_DEGREES = 4
_CLUSTER_RADIUS = 4.0  # Å
_REACH, _CLUSTERS_REACH = 1.38, 1.025  # of the response and of the cluster's part in it, in Norman radii
_DEPTH = 40 / HARTREE  # of the states that respond
_CLEARANCE, _FEFFS_STEP = 4 / HARTREE, 0.1 / HARTREE


def screened_hole(state: SettledWells, level: CoreLevel, positions: Tensor, as_feff_might: bool = False) -> Tensor:
    """(B, samples) what the hole adds to the absorber's well. positions: (B, N, 3), with the hydrogens unmoved.

    FEFF's integral is erratic where a sharp level lies at either of its ends. Ours starts clear of any such level,
    unless `as_feff_might`: it then has FEFF's ends but for one of its steps, and so tells how far FEFF may be off.
    """
    potentials = replace(state.potentials, positions=positions)
    well, norman = potentials.well, potentials.norman[:, :1]
    end = state.fermi_level + _FEFFS_STEP * as_feff_might
    contour = Contour.between(end - _DEPTH if as_feff_might else _clear_of_levels(end - _DEPTH, state), end)
    kinetic = (contour.energies - state.interstitial[:, None])[:, None]
    degrees = torch.arange(_DEGREES, device=well.device)

    scattered = waves_in(state.wells, well, kinetic, degrees[:-1])
    is_absorber = torch.arange(well.shape[1], device=well.device).expand_as(well) == 0
    clusters = ScfClusters(torch.full_like(end, _CLUSTER_RADIUS), only_one=False)
    returning = mean_returning(potentials, scattered, is_absorber, clusters)[:, :1]
    returning = torch.nn.functional.pad(returning, (0, 0, 0, 1))  # no f wave returns

    sphere = Sphere.of(well[:, :1], _REACH * norman, 6)
    waves = waves_in(state.wells[:, :1], well[:, :1], kinetic, degrees)
    alone, embedded = (Green.of(sphere, waves, part).response(contour.steps) for part in (0 * returning, returning))
    inside = ((_CLUSTERS_REACH * norman[..., None] - sphere.radii) / sphere.spacing + 0.5).clamp(0, 1)
    response = torch.lerp(alone, embedded, inside[..., None].minimum(inside[:, :, None]))

    density = on_radii(level.orbital.to(well).expand(len(well), 1, -1), sphere.radii).square()[..., None]
    bare = -sphere.coulomb @ density / (sphere.weights[:, :, None] @ density)
    dielectric = torch.eye(bare.shape[2], device=well.device) - sphere.coulomb @ response
    return from_nodes(torch.linalg.solve(dielectric, bare)[:, 0, :, 0], SAMPLES)


def _clear_of_levels(energy: Tensor, state: SettledWells) -> Tensor:
    """(B,) the energy, moved away from the absorber's nearest level if that is too near."""
    apart = energy[:, None] - semicore_levels(state.potentials, state.wells, state.interstitial)[:, 0]
    nearest = apart.gather(1, apart.abs().argmin(dim=1, keepdim=True))[:, 0]
    return energy + (_CLEARANCE - nearest.abs()).clamp(min=0).copysign(nearest)
