"""One site's scattering curves, computed as FEFF computes them for a template, and how they may be off."""

from dataclasses import replace
from functools import cache
from math import hypot

import numpy as np
import torch
from ase.data import atomic_numbers
from torch import Tensor

from alxas.dataset.template import Template
from alxas.models.scattering.layout import DEGREES
from alxas.physics.absorption import Changes
from alxas.physics.batch import batch_as_listed
from alxas.physics.core_hole import screened_hole
from alxas.physics.edge import BOHR, HARTREE
from alxas.physics.exafs import WAVE_NUMBERS, ExafsInputs
from alxas.physics.free_atoms import CoreLevel
from alxas.physics.inputs import Cluster, EnergyMesh, ScatteringInputs, phase_shifts_of
from alxas.physics.photoelectron import TRANSITIONS, Photoelectron
from alxas.physics.potentials import potentials_of
from alxas.physics.self_consistent import counted_l, self_consistent
from alxas.physics.self_energy import self_energy
from alxas.structures.composition import composition_of
from alxas.structures.sites import Site

_MOST_EXAFS_DEGREES = 25
_NEGLIGIBLE = 1e-7
_FERMI_ERROR, _WELL_ERROR = 0.06 / HARTREE, 0.15 / HARTREE  # how far FEFF's usually are from ours
_BACKGROUND_ERROR = 0.02  # relative, per Hartree and bohr of the step at the well's end times its radius
_BELOW_FERMI, _LEG_RATIO, _LOWEST_HEIGHT = 10, np.exp(0.4), 0.01 / HARTREE
_TYPICAL_FERMI_LEVEL, _TYPICAL_DENSITY = 0.3, 0.4


class ComputedSite:
    def __init__(self, site: Site, template: Template) -> None:
        self.template = template
        self.level = CoreLevel.of(atomic_numbers[site.absorber], template.edge)
        self.batch = batch_as_listed([site], template.radii)
        potentials = potentials_of(self.batch, self.batch.numbers[0, 1:].unique())
        self.state = self_consistent(potentials, composition_of(site, template.radii).radii)

    @property
    def cluster(self) -> Cluster:
        batch = self.batch
        assert batch.scatters is not None
        count = int(batch.scatters.sum())
        kinds = self.state.potentials.kinds
        return Cluster(batch.vectors[:, :count], kinds[:, :count], counted_l(batch.numbers[:, :count]) + 1)

    def near_edge(self, reach: float) -> tuple[ScatteringInputs, Changes]:
        """To a wave number of `reach` / Å, with the independent errors of one standard deviation that they have."""
        scatterers = 2 ** self.cluster.vectors.shape[1].bit_length()
        mesh = _mesh(self.level.width, reach, *xanes_card(self.template)[1:], scatterers)
        energies = torch.complex(mesh.energies, mesh.heights)
        variants = self._variants()
        factors = variants.phase_factors(energies, DEGREES)
        kinetic = variants.kinetic(energies)
        background, amplitudes, _ = variants.transitions(energies)
        edge = HARTREE * (self.level.energy - self.state.potentials.at_nuclei[:, 0].double())
        final_l = tuple(TRANSITIONS[self.level.edge])
        inputs = ScatteringInputs(
            mesh, final_l, edge, kinetic[:1], phase_shifts_of(factors[:1]), background[:1], amplitudes[:1]
        )

        # FEFF's integration errs where the well ends in a step. That takes the place of the first variant's no change.
        step = self.state.wells[0, -1] * self.state.potentials.well[0, 0]
        d_background = _from_first(background)
        d_background[0, 0] = _BACKGROUND_ERROR * step * 1j * background[0].imag
        d_shifts = _from_first(factors) / (2j * factors[0])
        return inputs, Changes(d_shifts, _from_first(kinetic), d_background, _from_first(amplitudes))

    def exafs(self) -> ExafsInputs:
        k = torch.tensor(WAVE_NUMBERS)
        energies = (k * BOHR).square() / 2 + 0.5j * self.level.width
        own = self._photoelectron()
        potentials = self.state.potentials
        degrees = min(int(k[-1] * BOHR * potentials.well.max()) + 2, _MOST_EXAFS_DEGREES)
        t = (own.phase_factors(energies, degrees)[0] - 1) / 2j
        t = t * (t.abs() > _NEGLIGIBLE)  # at a high l and a low k, the propagator would magnify mere rounding
        _, amplitudes, cross_section = own.transitions(energies)
        weights = torch.zeros_like(t[0])
        weights[list(TRANSITIONS[self.level.edge])] = amplitudes[0] / cross_section
        momentum = torch.sqrt(2 * own.kinetic(energies)[0]) / BOHR
        return ExafsInputs(k, momentum, t.mT, weights.T, potentials.numbers[0].tolist())

    def _photoelectron(self, as_feff_might: bool = False) -> Photoelectron:
        state = self.state
        wells = state.wells.clone()
        if self.template.values("COREHOLE") != ["NONE"]:
            wells[0] += screened_hole(state, self.level, self.batch.vectors / BOHR, as_feff_might)
        return Photoelectron(state, self.level, wells[None], torch.tensor([state.fermi_level - state.interstitial]))

    def _variants(self) -> Photoelectron:
        """As computed; with another Fermi level; with another screening; with each well deeper."""
        own = self._photoelectron()
        count = own.wells.shape[1]
        deeper = own.wells - hypot(_WELL_ERROR, self.state.unsettled) * torch.eye(count)[..., None]
        wells = torch.cat([own.wells, own.wells, self._photoelectron(as_feff_might=True).wells, deeper])
        fermi_levels = own.fermi_level.repeat(len(wells))
        fermi_levels[1] += hypot(_FERMI_ERROR, self.state.unsettled)
        return replace(own, wells=wells, fermi_level=fermi_levels)


def xanes_card(template: Template) -> tuple[float, float, float]:
    """The highest wave number and its step in 1/Å, and the step in eV near the edge."""
    reach, k_step, energy_step = map(float, (template.values("XANES") or [])[:3])
    return reach, k_step, energy_step


def _from_first(values: Tensor) -> Tensor:
    """From variants (M, ...) to changes (1, M, ...)."""
    return (values - values[:1])[None]


@cache
def _mesh(width: float, reach: float, k_step: float, energy_step: float, scatterers: int) -> EnergyMesh:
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
    return EnergyMesh.of(mesh, _TYPICAL_FERMI_LEVEL + mesh - losses, _BELOW_FERMI, scatterers=scatterers)
