"""The Fermi level of any system: the energy up to which its Norman spheres hold their electrons.

The electrons are counted as FEFF's `scmt` counts them (see NOTICE): in the s, p and d channels, from the Green's
function of a small cluster, along a contour in the complex plane. Hartree and bohr.
"""

from dataclasses import dataclass
from functools import cache
from math import pi

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from alxas.physics.batch import pick
from alxas.physics.by_site import BySite
from alxas.physics.choices import Choices
from alxas.physics.dense import site_traces
from alxas.physics.edge import BOHR, HARTREE
from alxas.physics.grouping import by_shape
from alxas.physics.potentials import Potentials
from alxas.physics.radial import SAMPLES, Waves, waves_in
from alxas.physics.wells import Wells, gauss_legendre
from alxas.structures.composition import SHELL_WIDTH, Radii

_ARC_POINTS = 9
_BROADENING = 0.55 / HARTREE  # the height of the line on which the Fermi level is sought, and the spacing on it
_LINE = np.arange(-4, 5)
_REFINEMENT = 8
_FEWEST_STATES = 0.01 * HARTREE  # per atom and Hartree; keeps the count rising through a gap
_FLOORS = -np.arange(28.0, 81.0) / HARTREE
_CLEARANCE = 8  # steps among the floors


@dataclass(frozen=True)
class ScfClusters(BySite):
    """Those whose Green's function counts."""

    radius: Tensor  # (B,) Å
    only_one: bool  # about the absorber, and not one about each model atom


@dataclass(frozen=True)
class ElectronCount:
    """The electrons per atom that B sites lack for neutrality, when filled up to each of K energies."""

    energies: Tensor  # (B, K) evenly spaced, on the scale of the potentials
    deficits: Tensor  # (B, K) falling

    @property
    def central_deficit(self) -> Tensor:
        return self.deficits[:, self.deficits.shape[1] // 2]

    def level_at(self, deficit: Tensor) -> Tensor:
        """(B,) the energy at which the count has this deficit (B,), within the energies' range."""
        step = (self.deficits[:, 1:-1] > deficit[:, None]).sum(dim=1, keepdim=True)
        ends = torch.cat([step, step + 1], dim=1)
        before, after = self.deficits.gather(1, ends).unbind(dim=1)
        lower, upper = self.energies.gather(1, ends).unbind(dim=1)
        return torch.lerp(lower, upper, ((before - deficit) / (before - after)).clamp(-0.01, 1.01))


def count_electrons(wells: Wells, near: Tensor, floor: float, radii: Radii, choices: Choices) -> ElectronCount:
    """Within 2.2 eV of the energies `near` (B,). States below `floor` are the core's, counted by their nodes."""
    potentials = wells.potentials
    end = near[:, None] + 1j * _BROADENING
    arc, steps = _arc(floor, end)
    line = end + _BROADENING * near.new_tensor(_LINE)
    waves = _waves(wells, torch.cat([torch.full_like(end, floor), arc, line], dim=1), 3)

    degeneracy = 2 * waves.degrees + 1
    core = choices("core electrons", 2 * (waves.bound_states[..., 0] * degeneracy).sum(dim=-1))
    counted = waves.degrees <= highest_l(potentials.numbers)[..., None]
    alone, per_wave = (part[..., 1:] for part in waves.green_within(potentials.norman))
    t = (waves.phase_factors[..., 1:] - 1) / 2j
    weights = potentials.shares
    if not radii.one_scf_cluster:  # a dilute absorber's count is not worth a cluster of its own
        weights = torch.cat([weights[:, :1] * ~potentials.is_dilute[:, None], weights[:, 1:]], dim=1)
        weights = weights / weights.sum(dim=1, keepdim=True)
    clusters = ScfClusters(torch.full_like(near, radii.scf), radii.one_scf_cluster)
    returning = returning_to_model_atoms(potentials, waves.momentum[:, 0, 0, 1:], t, weights > 0, clusters, choices)
    green = (degeneracy[:, None] * alone + per_wave * returning) * (weights[..., None] * counted)[..., None]
    green = green.sum(dim=(1, 2))

    valence = (weights * (potentials.numbers - core)).sum(dim=1)
    deficit = valence - electrons_along(green[:, :_ARC_POINTS], steps)
    states = (-2 / pi * green[:, _ARC_POINTS:].imag) @ _between_line_points(near.device)
    step = _BROADENING / _REFINEMENT
    filled = torch.nn.functional.pad((states.clamp(min=0) + _FEWEST_STATES).cumsum(dim=1) * step, (1, 0))
    centre = filled.shape[1] // 2
    offsets = step * torch.arange(-centre, centre + 1, device=near.device)
    return ElectronCount(near[:, None] + offsets, deficit[:, None] - (filled - filled[:, centre, None]))


def floor_for(wells: list[Wells]) -> float:
    """An energy between the core and the valence states: the highest below −36 eV that is far from all levels."""
    has_level = np.zeros(len(_FLOORS) - 1, bool)
    for one in wells:
        energies = one.interstitial.new_tensor(_FLOORS)[None] + 0j
        has_level |= (_waves(one, energies, 3).bound_states.diff() != 0).flatten(0, 2).any(dim=0).cpu().numpy()
    candidates = np.arange(_CLEARANCE, len(_FLOORS) - _CLEARANCE)
    gaps = np.abs(candidates[:, None] - 0.5 - np.flatnonzero(has_level)).min(axis=1, initial=_CLEARANCE)
    return float(_FLOORS[candidates[gaps.argmax()]])


def highest_l(numbers: Tensor) -> Tensor:
    """Of the channels that are counted. Lithium to boron have one more than in FEFF, and stored models rely on that."""
    return torch.where(numbers > 2, 2, 1)


def electrons_along(green: Tensor, steps: Tensor) -> Tensor:
    """−(2/π) Im ∫ G dE, for both spins. The energies are the second axis."""
    return -2 / pi * (green * steps).sum(dim=1).imag


def returning_waves(
    positions: Tensor, kinds: Tensor, l_max: Tensor, momentum: Tensor, t: Tensor, centres: Tensor
) -> Tensor:
    """(B, E, C, L) the trace over m of the waves that return to each of the atoms `centres` (B, C).

    positions: (B, N, 3). kinds, l_max: (B, N), with −1 for an atom left out. momentum: (B, E). t: (B, E, P, L).
    """
    traces = t.new_zeros(*momentum.shape, centres.shape[1], t.shape[-1])
    for rows, order, groups in by_shape(l_max):
        places = (order[:, None] == centres[rows, :, None]).long().argmax(dim=-1)
        t_atoms = t[rows].take_along_dim(kinds[rows].gather(1, order)[:, None, :, None], dim=2)
        traces[rows] = site_traces(pick(positions[rows], order), momentum[rows], t_atoms, groups, places)
    return traces


def returning_to_model_atoms(
    potentials: Potentials, momentum: Tensor, t: Tensor, wanted: Tensor, clusters: ScfClusters, choices: Choices
) -> Tensor:
    """(B, P, L, E) like t: from one cluster about the absorber, or from one about each `wanted` (B, P) model atom."""
    positions = potentials.positions
    centres = choices("sampled", potentials.nearest_of_each_kind) if clusters.only_one else potentials.centres
    t = t.permute(0, 3, 1, 2)

    def in_cluster_about(kind: int, atoms: Tensor) -> Tensor:
        distances = torch.linalg.vector_norm(positions - pick(positions, centres[:, kind, None]), dim=-1)
        inside = (distances * BOHR < clusters.radius[:, None] + SHELL_WIDTH) & (potentials.atom_numbers > 0)
        l_max = highest_l(potentials.atom_numbers).masked_fill(~choices(f"cluster {kind}", inside), -1)
        order = choices(f"order {kind}", distances.argsort(dim=1))
        places = (order[:, None] == atoms[..., None]).long().argmax(dim=-1)
        kinds = potentials.kinds.gather(1, order)
        return returning_waves(pick(positions, order), kinds, l_max.gather(1, order), momentum, t, places)

    if clusters.only_one:
        return in_cluster_about(0, centres).permute(0, 2, 3, 1)
    traces = torch.zeros_like(t)
    for kind in torch.where(wanted.any(dim=0))[0].tolist():
        traces[:, :, kind] = in_cluster_about(kind, centres[:, kind, None])[:, :, 0]
    return traces.permute(0, 2, 3, 1)


def _waves(wells: Wells, energies: Tensor, degrees: int) -> Waves:
    """At complex energies (B, E) on the scale of the potentials."""
    kinetic = (energies - wells.interstitial[:, None])[:, None]
    return waves_in(wells.at(SAMPLES), wells.potentials.well, kinetic, torch.arange(degrees, device=energies.device))


def _arc(floor: float, end: Tensor) -> tuple[Tensor, Tensor]:
    """Points and steps (B, K) on a half circle from the floor to `end` (B, 1), crowded where it nears the end."""
    x, weights = gauss_legendre(_ARC_POINTS, end.device)
    radius = (end - floor) / 2
    turn = torch.exp(1j * pi * x**2)
    return floor + radius * (1 + turn), -2j * pi * radius * turn * x * weights


@cache
@torch.inference_mode(False)  # the tensor is kept, and may later be differentiated through
def _between_line_points(device: torch.device) -> Tensor:
    """From values on the line to those at the midpoints of its finer steps."""
    midpoints = _LINE[0] + (np.arange((len(_LINE) - 1) * _REFINEMENT) + 0.5) / _REFINEMENT
    return torch.tensor(CubicSpline(_LINE, np.eye(len(_LINE)))(midpoints).T, device=device).float()
