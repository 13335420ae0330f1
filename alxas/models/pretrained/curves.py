"""Sites' scattering curves, computed as FEFF computes them for a template, and how they may be off."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.template import Template
from alxas.models.scattering.layout import DEGREES
from alxas.physics.absorption import Changes
from alxas.physics.batch import batch_as_listed
from alxas.physics.core_hole import screened_hole
from alxas.physics.edge import BOHR, HARTREE
from alxas.physics.exafs import WAVE_NUMBERS, ExafsInputs
from alxas.physics.fermi_level import ScfClusters
from alxas.physics.free_atoms import CoreLevel
from alxas.physics.inputs import Cluster, EnergyMesh, ScatteringInputs, phase_shifts_of
from alxas.physics.photoelectron import TRANSITIONS, Photoelectron
from alxas.physics.potentials import potentials_of
from alxas.physics.self_consistent import counted_l, self_consistent
from alxas.physics.self_energy import self_energy
from alxas.structures.composition import Composition

_MOST_EXAFS_DEGREES = 25
_NEGLIGIBLE = 1e-7
_FERMI_ERROR, _WELL_ERROR = 0.06 / HARTREE, 0.15 / HARTREE  # how far FEFF's usually are from ours
_BACKGROUND_ERROR = 0.02  # relative, per Hartree and bohr of the step at the well's end times its radius
_BELOW_FERMI, _LEG_RATIO, _LOWEST_HEIGHT = 10, np.exp(0.4), 0.01 / HARTREE
_TYPICAL_FERMI_LEVEL, _TYPICAL_DENSITY = 0.3, 0.4


class ComputedSites:
    """B sites of one absorber, which `likeness` finds alike."""

    def __init__(self, compositions: Sequence[Composition], template: Template, device: torch.device) -> None:
        self.template = template
        self.level = CoreLevel.of(int(compositions[0].elements[0]), template.edge)
        self.batch = batch_as_listed(compositions).to(device)
        self._scatterers = _scatterers_for_mesh(compositions[0])
        elements = self.batch.numbers.new_tensor(np.array([one.elements[1:] for one in compositions]))
        radii = self.batch.vectors.new_tensor([one.radii.scf for one in compositions])
        clusters = ScfClusters(radii, template.radii.one_scf_cluster)
        self.state = self_consistent(potentials_of(self.batch, elements), clusters)

    @property
    def cluster(self) -> Cluster:
        batch = self.batch
        assert batch.scatters is not None
        near = slice(int(batch.scatters.sum(dim=1).max()))
        l_max = (counted_l(batch.numbers) + 1).masked_fill(~batch.scatters, -1)
        return Cluster(batch.vectors[:, near], self.state.potentials.kinds[:, near], l_max[:, near])

    def near_edge(self, reach: float) -> tuple[ScatteringInputs, Changes]:
        """To a wave number of `reach` / Å, with the independent errors of one standard deviation that they have."""
        state = self.state
        mesh = _mesh(self.level.width, reach, *xanes_card(self.template)[1:], self._scatterers, state.wells.device)
        energies = torch.complex(mesh.energies, mesh.heights)
        variants = self._variants()
        factors = variants.phase_factors(energies, DEGREES)
        kinetic = variants.kinetic(energies)
        background, amplitudes, _ = variants.transitions(energies)
        edge = HARTREE * (self.level.energy - state.potentials.at_nuclei[:, 0].double())
        final_l = tuple(TRANSITIONS[self.level.edge])
        shifts = phase_shifts_of(factors[:, 0])
        inputs = ScatteringInputs(mesh, final_l, edge, kinetic[:, 0], shifts, background[:, 0], amplitudes[:, 0])

        # FEFF's integration errs where the well ends in a step. That takes the place of the first variant's no change.
        step = state.wells[:, 0, -1:] * state.potentials.well[:, :1]
        d_background = _from_first(background)
        d_background[:, 0] = _BACKGROUND_ERROR * step * 1j * inputs.background.imag
        d_shifts = _from_first(factors) / (2j * factors[:, :1])
        return inputs, Changes(d_shifts, _from_first(kinetic), d_background, _from_first(amplitudes))

    def exafs(self) -> ExafsInputs:
        """Of a lone site, on the CPU."""
        k = torch.tensor(WAVE_NUMBERS)
        energies = (k * BOHR).square() / 2 + 0.5j * self.level.width
        own = self._photoelectron()
        potentials = self.state.potentials
        (numbers,) = potentials.numbers.tolist()
        degrees = min(int(k[-1] * BOHR * potentials.well.max()) + 2, _MOST_EXAFS_DEGREES)
        t = (own.phase_factors(energies, degrees)[0, 0] - 1) / 2j
        t = t * (t.abs() > _NEGLIGIBLE)  # at a high l and a low k, the propagator would magnify mere rounding
        _, amplitudes, cross_section = (part[0, 0] for part in own.transitions(energies))
        weights = torch.zeros_like(t[0])
        weights[list(TRANSITIONS[self.level.edge])] = amplitudes / cross_section
        momentum = torch.sqrt(2 * own.kinetic(energies)[0, 0]) / BOHR
        return ExafsInputs(k, momentum, t.mT, weights.T, numbers)

    def _photoelectron(self, as_feff_might: bool = False) -> Photoelectron:
        state = self.state
        wells = state.wells.clone()
        if self.template.values("COREHOLE") != ["NONE"]:
            wells[:, 0] += screened_hole(state, self.level, self.batch.vectors / BOHR, as_feff_might)
        return Photoelectron(state, self.level, wells[:, None], (state.fermi_level - state.interstitial)[:, None])

    def _variants(self) -> Photoelectron:
        """As computed; with another Fermi level; with another screening; with each well deeper."""
        own = self._photoelectron()
        well_error, fermi_error = ((self.state.unsettled**2 + usual**2).sqrt() for usual in (_WELL_ERROR, _FERMI_ERROR))
        each_well = torch.eye(own.wells.shape[2], device=own.wells.device)[..., None]
        deeper = own.wells - well_error[:, None, None, None] * each_well
        wells = torch.cat([own.wells, own.wells, self._photoelectron(as_feff_might=True).wells, deeper], dim=1)
        fermi_levels = own.fermi_level.repeat(1, wells.shape[1])
        fermi_levels[:, 1] += fermi_error
        return replace(own, wells=wells, fermi_level=fermi_levels)


def likeness(composition: Composition) -> tuple[int, int]:
    """Equal for the sites of one template that can be computed together, whichever their neighbours' elements are."""
    return len(composition.elements), _scatterers_for_mesh(composition)


def xanes_card(template: Template) -> tuple[float, float, float]:
    """The highest wave number and its step in 1/Å, and the step in eV near the edge."""
    reach, k_step, energy_step = map(float, (template.values("XANES") or [])[:3])
    return reach, k_step, energy_step


def _scatterers_for_mesh(composition: Composition) -> int:
    """Rounded up, so that a few meshes serve all sites."""
    return 1 << composition.scatterers.bit_length()


def _from_first(values: Tensor) -> Tensor:
    """From variants (B, M, ...) to changes."""
    return values - values[:, :1]


@cache
def _mesh(
    width: float, reach: float, k_step: float, energy_step: float, scatterers: int, device: torch.device
) -> EnergyMesh:
    """Much as FEFF's: even in energy near the edge and in k further off, and then a leg up from the Fermi level."""

    def outwards(k_step: float, count: int) -> np.ndarray:
        energies = [0.0]
        while len(energies) <= count and energies[-1] < (reach * BOHR) ** 2 / 2:
            next_k = np.sqrt(2 * energies[-1]) + k_step * BOHR
            energies.append(max(next_k**2 / 2, energies[-1] + energy_step / HARTREE))
        return np.array(energies)

    along = np.concatenate([-outwards(2 * k_step, _BELOW_FERMI)[:0:-1], outwards(k_step, 1000)])
    rungs = np.arange(int(np.log(width / 2 / _LOWEST_HEIGHT) / np.log(_LEG_RATIO)))[::-1]
    leg = [_LOWEST_HEIGHT / 2, *(width / (1 + _LEG_RATIO) / _LEG_RATIO**rungs)]
    mesh = np.concatenate([along + 0.5j * width, 1j * np.array(leg)])
    losses = self_energy(torch.tensor(_TYPICAL_DENSITY), torch.tensor(mesh.real)).numpy()
    return EnergyMesh.of(mesh, _TYPICAL_FERMI_LEVEL + mesh - losses, _BELOW_FERMI, device=device, scatterers=scatterers)
