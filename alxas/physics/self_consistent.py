"""Self-consistent wells and their Fermi level, for any element. Must agree with FEFF's `scmt` and `coulom`.

The valence electrons in each Norman sphere follow from the Green's function of a small cluster. What they differ by
from the overlapped free atoms' changes that sphere's potential, and no other's: the sphere is taken to grow or shrink
until it is neutral again. The method is the FEFF Project's: see NOTICE.

Hartree and bohr, for one site of P potentials. Its many small steps suit a CPU, and it has no gradient.
"""

from dataclasses import dataclass, replace
from math import exp, pi

import torch
from torch import Tensor

from alxas.physics.choices import Choices
from alxas.physics.edge import HARTREE
from alxas.physics.feff_rules import exchange_correlation, lens_volume
from alxas.physics.fermi_level import returning_to_model_atoms
from alxas.physics.free_atoms import GRID_STEP, free_atom, on_radii
from alxas.physics.green import LEG_POINTS, Contour, Green, Sphere, from_nodes
from alxas.physics.potentials import Potentials
from alxas.physics.radial import SAMPLES, Waves, waves_in
from alxas.physics.valence import valence_of
from alxas.physics.wells import SHELL_FRACTIONS, Overlap
from alxas.structures.composition import Radii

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
    interstitial: float  # the flat level
    interstitial_density: Tensor  # () 4πρ
    fermi_level: float
    wells: Tensor  # (P, len(SAMPLES)) above the flat level
    densities: Tensor  # (P, len(SAMPLES)) 4πρ
    charges: Tensor  # (P,) the electrons that each Norman sphere has gained
    unsettled: float  # how far another round would still move a level


@torch.no_grad()
def self_consistent(potentials: Potentials, radii: Radii) -> SettledWells:
    """Newton's method with each atom's own response, and Anderson's mixing for the rest (1965, J. ACM 12, 547).

    It mostly takes under ten rounds. Where it does not settle, the best round is returned, and says by how much.
    """
    problem = _Problem(replace(potentials, well=potentials.well * _FELT_RADIUS), radii)
    states = [problem.start]
    best, step = problem.round(problem.start, _LONGEST_STEP)
    latest, steps = best, [step]
    while best.unsettled > _TOLERANCE and len(states) < _MOST_ROUNDS:
        d_states, d_steps = (torch.stack(past[-_REMEMBERED:]).diff(dim=0) for past in (states, steps))
        levels = problem.levels(d_steps)
        normal = levels @ levels.T
        normal += 1e-3 * torch.diag(normal.diagonal()) + 1e-12 * torch.eye(len(normal))
        step = step - torch.linalg.solve(normal, levels @ problem.levels(step)) @ (d_states + d_steps)
        longest = min(_LONGEST_STEP, 4 * latest.unsettled)
        states.append(states[-1] + step * (longest / problem.levels(step).abs().max()).clamp(max=1))
        latest, step = problem.round(states[-1], best.unsettled)
        steps.append(step)
        best = min(best, latest, key=lambda result: result.unsettled)
    return best


def counted_l(numbers: Tensor) -> Tensor:
    """The highest l in FEFF's self-consistency. Its spectra take one more."""
    return torch.where(numbers > 5, 2, 1)


def mean_returning(potentials: Potentials, waves: Waves, wanted: Tensor, radii: Radii, choices: Choices) -> Tensor:
    """(P, L, E) the mean over m of the waves that return to the `wanted` (1, P) model atoms."""
    t = (waves.phase_factors[None] - 1) / 2j * _is_counted(potentials, waves)
    traces = returning_to_model_atoms(potentials, waves.momentum[0], t, wanted, radii, choices)[0]
    return traces / (2 * waves.degrees[:, None] + 1)


def _is_counted(potentials: Potentials, waves: Waves) -> Tensor:
    """(P, L, 1)"""
    return (waves.degrees <= counted_l(potentials.numbers[0])[:, None])[..., None]


class _Problem:
    """A state is the change of all P radial densities on R radii, and then the Fermi level."""

    def __init__(self, potentials: Potentials, radii: Radii) -> None:
        self.potentials = potentials
        self.radii = radii
        self.choices = Choices()
        self.overlap = Overlap(potentials)
        numbers, norman = potentials.numbers[0], potentials.norman[0]
        self.sphere = sphere = Sphere.of(potentials.well[0], norman, 2)
        wells = self.overlap.wells()
        self.valence = valence_of(wells)

        from_neighbours = potentials.from_neighbours(sphere.radii[None])[0][0]
        self.free_density = free_atom(numbers[:, None], sphere.radii)[0] + from_neighbours
        self.free_valence = (on_radii(self.valence.density, sphere.radii) + from_neighbours) * sphere.radii.square()
        self.coulomb = sphere.coulomb - (sphere.weights / norman[:, None])[:, None]  # 0 at the surface
        self.mean_over_valence = torch.nn.functional.normalize(self.free_valence * sphere.weights, p=1, dim=1)

        electron_gas = (3 * pi / 4 * wells.interstitial_density) ** (2 / 3) / 2
        self.start = torch.cat([torch.zeros(sphere.radii.numel()), wells.interstitial + 0.7 * electron_gas])

    def levels(self, steps: Tensor) -> Tensor:
        """(..., P + 1) by how much steps (..., P R + 1) move each atom's valence levels, and the Fermi level."""
        densities = steps[..., :-1].unflatten(-1, self.sphere.radii.shape)
        moved = torch.einsum("pr,prs,...ps->...p", self.mean_over_valence, self.coulomb, densities)
        return torch.cat([moved, steps[..., -1:]], dim=-1)

    def round(self, state: Tensor, unsettled: float) -> tuple[SettledWells, Tensor]:
        """What the state gives, and Newton's step from it. Levels are blurred by about what they have yet to move."""
        potentials = self.potentials
        change, fermi_level = state[:-1].view_as(self.sphere.radii), float(state[-1])
        charges = (change * self.sphere.weights).sum(dim=1)
        from_regrowth = -charges.square() / (2 * self.free_density[:, -1] * potentials.norman[0] ** 4)
        coulomb = (self.coulomb @ change[..., None])[..., 0] + from_regrowth[:, None]

        more_density = _at_shells(change) / self.overlap.radii.square()
        wells = self.overlap.wells(more_density, _at_shells(coulomb), fermi_level)
        densities, without_exchange = (part[0] for part in wells.parts_at(SAMPLES))
        radii = potentials.well[0, :, None] * torch.tensor(SAMPLES)
        densities = densities + from_nodes(change, SAMPLES) / radii.square()
        samples = without_exchange + from_nodes(coulomb, SAMPLES) + exchange_correlation(densities)

        contour = Contour.from_gap(self.valence.floor, fermi_level)
        green = self._green(samples, contour.energies - wells.interstitial)
        step = self._newton_step(green, contour, change, min(max(unsettled / 2, _LEAST_BLUR), _MOST_BLUR))
        result = SettledWells(
            potentials,
            interstitial=float(wells.interstitial),
            interstitial_density=self._density_between(change, more_density),
            fermi_level=fermi_level,
            wells=samples,
            densities=densities,
            charges=charges,
            unsettled=float(self.levels(step).abs().max()),
        )
        return result, step

    def _green(self, wells: Tensor, kinetic: Tensor) -> Green:
        potentials = self.potentials
        waves = waves_in(wells, potentials.well[0], kinetic[None], torch.arange(_DEGREES))
        every = torch.ones_like(potentials.counts, dtype=torch.bool)
        returning = mean_returning(potentials, waves, every, self.radii, self.choices)
        return Green.of(self.sphere, waves, returning[:, None], _is_counted(potentials, waves)[:, None])

    def _newton_step(self, green: Green, contour: Contour, change: Tensor, blur: float) -> Tensor:
        heights = contour.energies.imag[:LEG_POINTS]
        nearness = torch.softmax(-2 * torch.log(heights / blur).square(), dim=0)
        states = green.diagonal[..., :LEG_POINTS].imag.clamp(min=0) @ nearness
        dielectric = torch.eye(change.shape[1]) - green.response(contour.blurred_steps(blur)) @ self.coulomb
        sides = torch.stack([green.density(contour.steps) - self.free_valence - change, states], dim=-1)
        at_this_level, per_level = torch.linalg.solve(dielectric, sides).unbind(dim=-1)

        shares = self.potentials.shares[0]
        weights = shares[:, None] * self.sphere.weights
        missing = shares @ self.valence.electrons - (weights * (self.free_valence + change + at_this_level)).sum()
        shift = missing / (weights * per_level).sum().clamp(min=_FEWEST_STATES)
        return torch.cat([(at_this_level + per_level * shift).flatten(), shift[None]])

    def _density_between(self, change: Tensor, more_density: Tensor) -> Tensor:
        """() what the Norman spheres hold beyond the muffin tins, over the volume there. Must agree with `istprm`."""
        potentials = self.potentials
        radii = self.sphere.radii
        radial = self.free_density * radii.square() + change
        inner, before, well, norman = potentials.muffin_tin[0], radii[:, -4], radii[:, -3], radii[:, -1]
        at_inner = torch.lerp(radial[:, -3], radial[:, -4], (well - inner) / (well - before))
        electrons = (norman - well) / 6 * (radial[:, -3] + 4 * radial[:, -2] + radial[:, -1])
        electrons += (well - inner) / 2 * (radial[:, -3] + at_inner) + self.overlap.counted_twice(more_density)[0]
        near = potentials.neighbours
        lenses = lens_volume(inner[:, None], near.of(potentials.muffin_tin)[0], near.distances[0]).sum(dim=-1)
        shares = potentials.shares[0]
        return shares @ electrons / (shares @ ((norman**3 - inner**3) / 3 + lenses / (8 * pi)))


def _at_shells(values: Tensor) -> Tensor:
    """From a sphere's radii to those of `Overlap`."""
    return torch.cat([from_nodes(values, SHELL_FRACTIONS), values[..., -1:]], dim=-1)
