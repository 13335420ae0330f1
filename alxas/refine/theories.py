"""A model and FEFF's labels, as the near-edge theory that a fit asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from alxas.dataset.labels import Label
from alxas.fitting.absorbers import Absorbers
from alxas.fitting.near_edge import NearEdgeTheory
from alxas.models.held import HeldSite
from alxas.models.model import DifferentiableModel
from alxas.models.scattering.held import HeldScattering
from alxas.structures.neighbours import Links

_GRID_POINTS = 650
_BELOW_FERMI = 14.0  # eV
_MOST_QUICK_SCATTERERS = 32


@dataclass(frozen=True)
class ModelSite:
    """A held site, on arrays."""

    held: HeldSite
    energy: np.ndarray  # (G,) on FEFF's scale

    @property
    def cluster(self) -> Links:
        return self.held.cluster.links

    @property
    def is_quick(self) -> bool:
        return not isinstance(self.held, HeldScattering) or self.held.scatterers <= _MOST_QUICK_SCATTERERS

    @torch.no_grad()
    def spectra(self, vectors: np.ndarray, sigma2: np.ndarray | None) -> np.ndarray:
        variances = None if sigma2 is None else torch.from_numpy(sigma2)
        return self.held.spectra(torch.from_numpy(vectors), self.energy, variances).double().cpu().numpy()

    def slopes(
        self, vectors: np.ndarray, sigma2: np.ndarray, d_vectors: np.ndarray, d_sigma2: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.held, HeldScattering):
            here, variances, moves, changes = map(torch.from_numpy, (vectors, sigma2, d_vectors, d_sigma2))
            spectrum, slopes = self.held.slopes(here, self.energy, moves, variances, changes)
            return spectrum.double().cpu().numpy(), slopes.double().cpu().numpy()
        step = 2e-3  # Å. The other recipes know no disorder.
        spectra = self.spectra(vectors + step * np.concatenate([np.zeros_like(vectors)[None], d_vectors]), None)
        return spectra[0], (spectra[1:] - spectra[0]) / step


def fermi_energy(labels: Sequence[Label]) -> float:
    """In eV on FEFF's scale, as a mean over the sites. Without a label's curves, it is where its edge begins."""

    def of(label: Label) -> float:
        curves = label.curves
        return float(label.energy[curves.fermi_index if curves else np.argmax(label.mu > 0.3 * np.median(label.mu))])

    return float(np.mean([of(label) for label in labels]))


def energy_grid(labels: Sequence[Label]) -> tuple[float, np.ndarray]:
    """The Fermi energy, and an even grid that counts from it and ends with FEFF's spectrum."""
    fermi = fermi_energy(labels)
    return fermi, np.linspace(-_BELOW_FERMI, min(label.energy[-1] for label in labels) - fermi, _GRID_POINTS)


def near_edge_theory(
    model: DifferentiableModel[Any],
    absorbers: Absorbers,
    state: np.ndarray,
    labels: Sequence[Label] | None,
    fermi: float,
    grid: np.ndarray,
) -> NearEdgeTheory:
    """Held at `state`. With FEFF's `labels` of that very state it gives FEFF's own spectrum there, and has no σ."""
    sites, zero = _held_sites(model, absorbers, state, fermi + grid), np.zeros(len(grid))
    theory = NearEdgeTheory(fermi, grid, sites, state, state, zero, zero, all(site.is_quick for site in sites))
    if labels is None:
        prediction = model.predict(absorbers.sites(state))
        return replace(theory, sigma=np.interp(fermi + grid, prediction.energy, absorbers.weights @ prediction.sigma))
    by_feff = absorbers.weights @ [label.on(fermi + grid) for label in labels]
    return replace(theory, correction=by_feff - theory.at_rest(absorbers, state))


def with_choices_at(
    theory: NearEdgeTheory, model: DifferentiableModel[Any], absorbers: Absorbers, state: np.ndarray
) -> NearEdgeTheory:
    """With the discrete choices that FEFF would make at another state. What is known of the model's error stays."""
    if np.array_equal(theory.choices_at, state):
        return theory
    return replace(theory, sites=_held_sites(model, absorbers, state, theory.fermi + theory.grid), choices_at=state)


def _held_sites(
    model: DifferentiableModel[Any], absorbers: Absorbers, state: np.ndarray, energy: np.ndarray
) -> list[ModelSite]:
    return [ModelSite(model.hold(site), energy) for site in absorbers.sites(state)]
