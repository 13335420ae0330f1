"""Self-consistent wells and their Fermi level, for any element. Must agree with FEFF's `scmt` and `coulom`.

The valence electrons in each Norman sphere follow from the Green's function of a small cluster. What they differ by
from the overlapped free atoms' changes that sphere's potential, and no other's: the sphere is taken to grow or shrink
until it is neutral again. The method is the FEFF Project's: see NOTICE.

Hartree and bohr, for B sites of P potentials. It has no gradient.
"""

from dataclasses import dataclass, replace
from math import exp, pi

import torch
from torch import Tensor

from alxas.physics.by_site import BySite
from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.feff_rules import exchange_correlation, lens_volume
from alxas.physics.fermi_level import ScfClusters, returning_to_model_atoms
from alxas.physics.free_atoms import GRID_STEP, free_atom, on_radii
from alxas.physics.green import LEG_POINTS, Contour, Green, Sphere, from_nodes
from alxas.physics.potentials import Potentials
from alxas.physics.radial import SAMPLES, Waves, waves_in
from alxas.physics.valence import valence_of
from alxas.physics.wells import SHELL_FRACTIONS, Overlap

_FELT_RADIUS = exp(-0.28 * GRID_STEP)
"""FEFF's integration rounds off the step at a well's end. Its phase shifts are those of a well this much smaller."""
_TOLERANCE, _LONGEST_STEP = 0.02 / HARTREE, 3 / HARTREE  # for the levels
_LEAST_BLUR, _MOST_BLUR = 0.05 / HARTREE, 1 / HARTREE
_FEWEST_STATES = 0.05  # per atom and Hartree; keeps the Fermi level's step finite in a gap
_MOST_ROUNDS, _REMEMBERED = 30, 4
_DEGREES = 3


@dataclass(frozen=True)
class SettledWells:
    potentials: Potentials
    interstitial: Tensor  # (B,) the flat level
    interstitial_density: Tensor  # (B,) 4πρ
    fermi_level: Tensor  # (B,)
    wells: Tensor  # (B, P, len(SAMPLES)) above the flat level
    densities: Tensor  # (B, P, len(SAMPLES)) 4πρ
    charges: Tensor  # (B, P) the electrons that each Norman sphere has gained
    unsettled: Tensor  # (B,) how far another round would still move a level

    def improved_by(self, later: SettledWells, rows: Tensor) -> SettledWells:
        """With a later round of the sites at `rows`, for those that it leaves less unsettled."""
        (better,) = torch.where(later.unsettled < self.unsettled[rows])
        tensors = {name: part for name, part in vars(later).items() if isinstance(part, Tensor)}
        mixed = {name: vars(self)[name].index_copy(0, rows[better], part[better]) for name, part in tensors.items()}
        return SettledWells(self.potentials, **mixed)


@torch.no_grad()
def self_consistent(potentials: Potentials, clusters: ScfClusters) -> SettledWells:
    """Newton's method with each atom's own response, and Anderson's mixing for the rest (1965, J. ACM 12, 547).

    A site mostly takes under ten rounds, and leaves the batch once it has settled. One that does not settle gets its
    best round, which says by how much.
    """
    problem = _Problem(replace(potentials, well=potentials.well * _FELT_RADIUS), clusters)
    best, step = problem.round(problem.start, torch.full_like(clusters.radius, _LONGEST_STEP))
    states, steps, unsettled = problem.start[:, None], step[:, None], best.unsettled
    rows = torch.arange(len(states), device=states.device)
    for _ in range(_MOST_ROUNDS - 1):
        (left,) = torch.where(best.unsettled[rows] > _TOLERANCE)
        if len(left) == 0:
            break
        if len(left) < len(rows):
            problem = problem[left]
            rows, states, steps, unsettled = (part[left] for part in (rows, states, steps, unsettled))
        state = problem.mixed(states, steps, (4 * unsettled).clamp(max=_LONGEST_STEP))
        latest, step = problem.round(state, best.unsettled[rows])
        states = torch.cat([states, state[:, None]], dim=1)[:, -_REMEMBERED:]
        steps = torch.cat([steps, step[:, None]], dim=1)[:, -_REMEMBERED:]
        best, unsettled = best.improved_by(latest, rows), latest.unsettled
    return best


def counted_l(numbers: Tensor) -> Tensor:
    """The highest l in FEFF's self-consistency. Its spectra take one more."""
    return torch.where(numbers > 5, 2, 1)


def mean_returning(potentials: Potentials, waves: Waves, wanted: Tensor, clusters: ScfClusters) -> Tensor:
    """(B, P, L, E) the mean over m of the waves that return to the `wanted` (B, P) model atoms."""
    t = (waves.phase_factors - 1) / 2j * _is_counted(potentials, waves)
    traces = returning_to_model_atoms(potentials, waves.momentum[:, 0, 0], t, wanted, clusters, Choices())
    return traces / (2 * waves.degrees[:, None] + 1)


def _is_counted(potentials: Potentials, waves: Waves) -> Tensor:
    """(B, P, L, 1)"""
    return (waves.degrees <= counted_l(potentials.numbers)[..., None])[..., None]


class _Problem(BySite):
    """A site's state is X numbers: the change of all P radial densities on R radii, and then the Fermi level."""

    def __init__(self, potentials: Potentials, clusters: ScfClusters) -> None:
        self.potentials = potentials
        self.clusters = clusters
        self.overlap = Overlap(potentials)
        self.sphere = sphere = Sphere.of(potentials.well, potentials.norman, 2)
        wells = self.overlap.wells()
        self.valence = valence_of(wells)

        from_neighbours = potentials.from_neighbours(sphere.radii)[0]
        self.free_density = free_atom(potentials.numbers[..., None], sphere.radii)[0] + from_neighbours
        self.free_valence = (on_radii(self.valence.density, sphere.radii) + from_neighbours) * sphere.radii.square()
        self.coulomb = sphere.coulomb - (sphere.weights / potentials.norman[..., None])[:, :, None]  # 0 at the surface
        mean_over_valence = torch.nn.functional.normalize(self.free_valence * sphere.weights, p=1, dim=-1)
        self.to_level = (mean_over_valence[:, :, None] @ self.coulomb)[:, :, 0]

        electron_gas = (3 * pi / 4 * wells.interstitial_density) ** (2 / 3) / 2
        fermi_level = wells.interstitial + 0.7 * electron_gas
        self.start = torch.cat([torch.zeros_like(sphere.radii).flatten(1), fermi_level[:, None]], dim=1)

    def levels(self, steps: Tensor) -> Tensor:
        """(B, K, P + 1) by how much K steps (B, K, X) move each atom's valence levels, and the Fermi level."""
        densities = steps[..., :-1].unflatten(-1, self.to_level.shape[1:])
        return torch.cat([(self.to_level[:, None] * densities).sum(dim=-1), steps[..., -1:]], dim=-1)

    def mixed(self, states: Tensor, steps: Tensor, longest: Tensor) -> Tensor:
        """(B, X) the next state after the last K, and Newton's steps from them. No level moves by over `longest`.

        Mixing seeks the shortest Newton's step, and would stay where that is only shorter than nearby, as at the top of
        a full d band. So it may not lead against that step.
        """
        d_states, d_steps, newtons = states.diff(dim=1), steps.diff(dim=1), steps[:, -1:]
        levels, wanted = self.levels(d_steps), self.levels(newtons).mT
        normal = levels @ levels.mT
        normal.diagonal(dim1=1, dim2=2).mul_(1.001).add_(1e-12)
        step = newtons - torch.linalg.solve(normal, levels @ wanted).mT @ (d_states + d_steps)
        step = torch.where(self.levels(step) @ wanted > 0, step, newtons)[:, 0]
        return states[:, -1] + step * (longest / self._length(step)).clamp(max=1)[:, None]

    def round(self, state: Tensor, unsettled: Tensor) -> tuple[SettledWells, Tensor]:
        """What the state gives, and Newton's step from it. Levels are blurred by about what they have yet to move."""
        potentials = self.potentials
        change, fermi_level = state[:, :-1].view_as(self.sphere.radii), state[:, -1]
        charges = (change * self.sphere.weights).sum(dim=-1)
        from_regrowth = -charges.square() / (2 * self.free_density[..., -1] * potentials.norman**4)
        coulomb = (self.coulomb @ change[..., None])[..., 0] + from_regrowth[..., None]

        more_density = _at_shells(change) / self.overlap.radii.square()
        wells = self.overlap.wells(more_density, _at_shells(coulomb), fermi_level)
        densities, without_exchange = wells.parts_at(SAMPLES)
        radii = potentials.well[..., None] * state.new_tensor(SAMPLES)
        densities = densities + from_nodes(change, SAMPLES) / radii.square()
        samples = without_exchange + from_nodes(coulomb, SAMPLES) + exchange_correlation(densities)

        contour = Contour.from_gap(self.valence.floor, fermi_level)
        green = self._green(samples, contour.energies - wells.interstitial[:, None])
        step = self._newton_step(green, contour, change, (unsettled / 2).clamp(_LEAST_BLUR, _MOST_BLUR))
        result = SettledWells(
            potentials,
            interstitial=wells.interstitial,
            interstitial_density=self._density_between(change, more_density),
            fermi_level=fermi_level,
            wells=samples,
            densities=densities,
            charges=charges,
            unsettled=self._length(step),
        )
        return result, step

    def _length(self, step: Tensor) -> Tensor:
        """(B,) the most that a step (B, X) moves any level."""
        return self.levels(step[:, None]).abs().amax(dim=(1, 2))

    def _green(self, wells: Tensor, kinetic: Tensor) -> Green:
        potentials = self.potentials
        waves = waves_in(wells, potentials.well, kinetic[:, None], torch.arange(_DEGREES, device=wells.device))
        every = torch.ones_like(potentials.counts, dtype=torch.bool)
        returning = mean_returning(potentials, waves, every, self.clusters)
        return Green.of(self.sphere, waves, returning, _is_counted(potentials, waves))

    def _newton_step(self, green: Green, contour: Contour, change: Tensor, blur: Tensor) -> Tensor:
        heights = contour.energies.imag[:, :LEG_POINTS]
        nearness = torch.softmax(-2 * torch.log(heights / blur[:, None]).square(), dim=1)
        states = (green.diagonal[..., :LEG_POINTS].imag.clamp(min=0) * nearness[:, None, None]).sum(dim=-1)
        response = green.response(contour.blurred_steps(blur))
        dielectric = torch.eye(change.shape[-1], device=change.device) - response @ self.coulomb
        sides = torch.stack([green.density(contour.steps) - self.free_valence - change, states], dim=-1)
        at_this_level, per_level = torch.linalg.solve(dielectric, sides).unbind(dim=-1)

        weights = self.potentials.shares[..., None] * self.sphere.weights
        held = (weights * (self.free_valence + change + at_this_level)).sum(dim=(1, 2))
        missing = (self.potentials.shares * self.valence.electrons).sum(dim=1) - held
        shift = (missing / (weights * per_level).sum(dim=(1, 2)).clamp(min=_FEWEST_STATES))[:, None]
        return torch.cat([at_this_level.flatten(1) + per_level.flatten(1) * shift, shift], dim=1)

    def _density_between(self, change: Tensor, more_density: Tensor) -> Tensor:
        """(B,) what the Norman spheres hold beyond the muffin tins, over the volume there. Must agree with `istprm`."""
        potentials = self.potentials
        radii, inner = self.sphere.radii, potentials.muffin_tin
        before, well, _, norman = radii[..., -4:].unbind(dim=-1)
        at_before, at_well, halfway, at_norman = (self.free_density * radii.square() + change)[..., -4:].unbind(dim=-1)
        at_inner = torch.lerp(at_well, at_before, (well - inner) / (well - before))
        electrons = (norman - well) / 6 * (at_well + 4 * halfway + at_norman)
        electrons += (well - inner) / 2 * (at_well + at_inner) + self.overlap.counted_twice(more_density)
        near = potentials.neighbours
        lenses = lens_volume(inner[..., None], near.of(inner), near.distances).sum(dim=-1)
        volumes = (norman**3 - inner**3) / 3 + lenses / (8 * pi)
        return (potentials.shares * electrons).sum(dim=1) / (potentials.shares * volumes).sum(dim=1)


def _at_shells(values: Tensor) -> Tensor:
    """From a sphere's radii to those of `Overlap`."""
    return torch.cat([from_nodes(values, SHELL_FRACTIONS), values[..., -1:]], dim=-1)
