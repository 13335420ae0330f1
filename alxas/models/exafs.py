"""χ(k) from a label's own scattering curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols
from scipy.interpolate import CubicSpline

from alxas.dataset.curves import Curves
from alxas.dataset.labels import Theory
from alxas.errors import AlxasError
from alxas.models.model import Model
from alxas.models.pretrained.model import Pretrained
from alxas.models.scattering.layout import radii_of
from alxas.models.scattering.model import Scattering
from alxas.physics import exafs
from alxas.physics.edge import BOHR
from alxas.physics.exafs import PATH_RADIUS, WAVE_NUMBERS, ExafsInputs
from alxas.spectra.exafs import K_STEP
from alxas.spectra.grids import edge_energies
from alxas.structures.checks import fault_in
from alxas.structures.clusters import Cluster, cluster_around, distinct_sites
from alxas.structures.composition import composition_of
from alxas.structures.sites import Site, by_structure

_NEAR_AN_EDGE = 60.0  # eV


class ChiModel:
    """χ(k) of any site, from the phase shifts of labels that all have the same elements. S0² is 1; nothing moves."""

    def __init__(self, curves: Sequence[Curves], theory: Theory) -> None:
        self.numbers = curves[0].numbers
        self.absorber = chemical_symbols[self.numbers[0]]
        self.edge = curves[0].edge
        self.theory = theory
        self.inputs = [exafs_inputs(one) for one in curves]
        self.k = K_STEP * np.arange(round(float(self.inputs[0].k[-1]) / K_STEP) + 1)
        self.left_out: set[str] = set()
        """The elements without curves that were met so far, too far out for FEFF to have given them any."""

    @classmethod
    def of(cls, model: Model[Any]) -> ChiModel:
        """From the phase shifts of the model's labels, where it holds any, and else from each site's own."""
        if isinstance(model, Pretrained):
            return _ComputedChi(model)
        curves = model.exafs_curves if isinstance(model, Scattering) else None
        if curves is not None:
            return cls([curves], model.domain.theory)
        edges = {name: abs(energy - model.energy[0]) for name, energy in edge_energies(model.absorber).items()}
        edge = min(edges, key=edges.__getitem__)
        if edges[edge] > _NEAR_AN_EDGE:
            raise AlxasError("This model's energies lie at no edge, and so it gives no χ(k). Use --model pretrained.")
        return _ComputedChi(Pretrained(model.absorber, edge=edge))

    def refusal(self, site: Site) -> str | None:
        near = set(cluster_around(site, PATH_RADIUS).numbers[1:].tolist())
        if not near:
            return f"atom {site.index} has no neighbour within {PATH_RADIUS:g} Å, and so no χ(k)."
        if lacking := near - set(self.numbers[1:]):
            lacking &= set(composition_of(site, radii_of(self.theory)).elements[1:].tolist())
        if lacking:
            return (
                f"χ(k) needs phase shifts of {', '.join(chemical_symbols[number] for number in sorted(lacking))} "
                "beside the others, and the label that it takes them from has none. Label this structure "
                "(`alxas label`), and train a model on that."
            )
        return None

    def of_cluster(self, cluster: Cluster, rng: np.random.Generator | None = None, turn: int = 0) -> np.ndarray:
        """(K,) from all paths; with `rng` from a random sample of them, which is right only on average.

        The labels take turns. Among light atoms FEFF's potentials differ much between frames, and none is typical.
        """
        inputs = self.inputs[turn % len(self.inputs)]
        vectors = torch.from_numpy(cluster.vectors)
        potentials = inputs.potentials_of(cluster.numbers)
        self.left_out |= {chemical_symbols[number] for number in cluster.numbers[potentials.numpy() < 0]}
        if rng is None:
            paths = exafs.all_paths(vectors, potentials)
        else:
            paths = exafs.drawn_paths(inputs, vectors, potentials, rng)
        return exafs.chi(inputs, vectors, potentials, self.k, paths).numpy()

    def of_sites(self, sites: Sequence[Site]) -> np.ndarray:
        """(sites, K), for sites that `refusal` has passed."""
        distinct, which = distinct_sites(sites, PATH_RADIUS)
        return np.array([self._of_site(site) for site in distinct])[which]

    def _of_site(self, site: Site) -> np.ndarray:
        return self.of_cluster(cluster_around(site, PATH_RADIUS))

    def notes(self) -> list[str]:
        """What a reader of the curves must know. In ASCII, for the programs that open them."""
        notes = [
            f"S02 = 1, and k counts from FEFF's Fermi level. Paths reach {PATH_RADIUS:g} Angstrom, and are a poor "
            "guide below k = 3/Angstrom."
        ]
        if self.left_out:
            elements = ", ".join(sorted(self.left_out))
            notes.append(f"Atoms of {elements} are left out: they lie beyond the radii of FEFF's template.")
        return notes


class _ComputedChi(ChiModel):
    """Each site has phase shifts of its own."""

    def __init__(self, model: Pretrained) -> None:
        self.model = model
        self.absorber = model.absorber
        self.edge = model.edge
        self.k = K_STEP * np.arange(round(WAVE_NUMBERS[-1] / K_STEP) + 1)
        self.left_out = set()

    def refusal(self, site: Site) -> str | None:
        return None

    def _of_site(self, site: Site) -> np.ndarray:
        self.inputs = [self.model.exafs_inputs(site)]
        return super()._of_site(site)


def chi_refusal(model: Model[Any], chi_model: ChiModel, sites: Sequence[Site]) -> str | None:
    """The first reason why a site is beyond the model, or beyond the curves that it holds."""
    return next(filter(None, (model.refusal(site) or chi_model.refusal(site) for site in sites)), None)


def predict_chi(model: Model[Any], sites: Sequence[Site]) -> tuple[np.ndarray, np.ndarray]:
    """k (K,) in 1/Å, and each site's χ (sites, K). The atoms are at rest, and S0² is 1."""
    chi_model = ChiModel.of(model)
    if not sites:
        raise AlxasError(f"There is no {model.absorber} site to predict.")
    for own in by_structure(sites):
        if reason := fault_in(own[0].atoms, as_is=True) or chi_refusal(model, chi_model, own):
            raise AlxasError(f"{own[0].name}: {reason}")
    return chi_model.k, chi_model.of_sites(sites)


def exafs_inputs(curves: Curves) -> ExafsInputs:
    """FEFF's mesh is too coarse above 10/Å for the paths' amplitudes, though not for the phases that make them."""
    nodes = np.sqrt(2 * curves.mesh.real.clip(0)) / BOHR
    k = WAVE_NUMBERS[nodes[-1] + 0.01 > WAVE_NUMBERS]

    def finer(values: np.ndarray) -> np.ndarray:
        return np.asarray(CubicSpline(nodes, values, axis=-1)(k))

    degrees = max(max(curves.l_max), *curves.amplitudes) + 1
    t = np.zeros((len(curves.numbers), degrees, len(k)), complex)
    for rows, shifts in zip(t, curves.phase_shifts, strict=True):
        unwrapped = np.unwrap(shifts.real, period=np.pi) + 1j * shifts.imag
        rows[: len(shifts)] = (np.exp(2j * finer(unwrapped)) - 1) / 2j
    weights = np.zeros((degrees, len(k)), complex)
    for l_final, amplitude in curves.amplitudes.items():
        share = amplitude / curves.cross_section
        weights[l_final] = finer(np.abs(share)) * np.exp(1j * finer(np.unwrap(np.angle(share))))
    momentum = np.sqrt(2 * (k**2 * BOHR**2 / 2 + finer(curves.kinetic - curves.mesh.real))) / BOHR
    return ExafsInputs(
        torch.tensor(k), torch.tensor(momentum), torch.tensor(t).mT, torch.tensor(weights).T, curves.numbers
    )
