"""One measured edge: its sites, its spectrum in any geometry, and the models that predict it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.fitting.fit import Difference, Fit
from alxas.fitting.geometry import Geometry
from alxas.models.model import DifferentiableModel
from alxas.physics.batch import within
from alxas.spectra.edges import edge_of
from alxas.spectra.measured import Spectrum
from alxas.spectra.normalise import edge_step, normalised
from alxas.structures.clusters import cluster_around, equivalent_groups
from alxas.structures.neighbours import Links
from alxas.structures.sites import Site, sites_of

MOST_SITES = 40
_BELOW, _MARGIN = 8.0, 14.0  # the default window starts this far below the edge, and ends this far before FEFF does
_GRID_POINTS = 650


@dataclass(frozen=True)
class Measurement:
    """A spectrum to fit. With a `reference` spectrum, the difference from it is fitted."""

    spectrum: Spectrum
    absorber: str
    window: tuple[float, float] | None = None
    reference: Spectrum | None = None
    reference_structure: Any = None
    """An `Atoms`; by default the start."""
    fraction: float | None = 1.0
    is_difference: bool = False
    source: str = "the target"

    def normalised(self, edge: str) -> tuple[Spectrum, Spectrum | None, float]:
        """The spectrum and the reference with a unit edge step, and the edge's energy."""
        try:
            _, position = edge_of(self.reference or self.spectrum, self.absorber, edge)
            reference = self.reference and normalised(self.reference, position)
            if self.reference and self.is_difference:
                return (
                    replace(self.spectrum, mu=self.spectrum.mu / edge_step(self.reference, position)[1]),
                    reference,
                    position,
                )
            return normalised(self.spectrum, position), reference, position
        except AlxasError as error:
            raise AlxasError(f"{self.source}: {error}") from None


class Edge:
    fit: Fit

    def __init__(self, measurement: Measurement, geometry: Geometry, symmetric: bool, edge: str) -> None:
        self.measurement = measurement
        self.geometry = geometry
        self.absorber = measurement.absorber
        self.spectrum, self.reference, self.position = measurement.normalised(edge)
        if not (sites := sites_of(geometry.atoms, self.absorber)):
            raise AlxasError(f"{geometry.atoms.get_chemical_formula()} has no {self.absorber} atom. Check --absorber.")
        if measurement.reference_structure and not sites_of(measurement.reference_structure, self.absorber):
            raise AlxasError(f"The reference structure has no {self.absorber} atom.")
        if measurement.reference and np.array_equal(measurement.reference.mu, measurement.spectrum.mu):
            raise AlxasError(
                f"{measurement.source}: the reference is the same spectrum. Give it its own file or column."
            )
        groups = equivalent_groups(sites) if symmetric else [[site] for site in sites]
        if len(groups) > MOST_SITES:
            raise AlxasError(f"There are {len(groups)} different {self.absorber} sites; refinement takes {MOST_SITES}.")
        self.indices = [group[0].index for group in groups]
        self.weights = np.array([len(group) for group in groups]) / len(sites)
        self._clusters: dict[float, list[Links]] = {}

    def sites(self, state: np.ndarray) -> list[Site]:
        atoms = self.geometry.structure(state)
        return [Site(atoms, index) for index in self.indices]

    def prepare(self, start: Sequence[Label], reference: Sequence[Label]) -> None:
        """Sets up the fit from FEFF's spectra of the start and of the reference state."""
        first = min(label.energy[0] for label in start)
        last = min(label.energy[-1] for label in start)
        grid = np.linspace(first - 4, last, _GRID_POINTS)
        computed = self.weights @ [label.on(grid) for label in start]
        edge = float(grid[np.argmax(computed > 0.3 * np.median(computed))])
        rough_shift = self.position - edge
        window = self.measurement.window or (self.position - _BELOW, last + rough_shift - _MARGIN)
        try:
            self.fit = Fit.of(self.spectrum, window, grid, edge, rough_shift)
        except AlxasError as error:
            raise AlxasError(f"{self.measurement.source}: {error}") from None
        if self.reference is None:
            self.fit = self.fit.aligned(computed)
        else:
            self._subtract(self.reference, window, np.mean([label.on(grid) for label in reference], axis=0))
        if self.fit.energy[-1] > last + self.fit.instrument.shift + 2 and self.measurement.window:
            end = last + self.fit.instrument.shift
            raise AlxasError(f"FEFF's spectrum ends at {end:.0f} eV. End the window there, or use a longer XANES card.")

    def _subtract(self, reference: Spectrum, window: tuple[float, float], computed: np.ndarray) -> None:
        """The reference, whose structure is known, fixes the shift, the broadening and the scale."""
        fit, fraction = self.fit, self.measurement.fraction
        known = Fit.of(reference, window, fit.grid, fit.edge, fit.instrument.shift).aligned(computed)
        known = replace(known, free_onset=True).tuned(computed).tuned(computed)
        measured = np.interp(fit.energy, known.energy, known.mu)
        mu = fit.mu if self.measurement.is_difference else fit.mu - measured
        scale = known.fitted(computed)[1]
        difference = Difference(
            measured, Spectrum(fit.grid, computed), ((fraction or 0) * scale, (fraction or 1) * scale)
        )
        noise = fit.noise if self.measurement.is_difference else float(np.hypot(fit.noise, known.noise))
        self.fit = replace(
            fit, mu=mu, noise=noise, instrument=known.instrument, difference=difference, theory_error=0.03
        )

    def computed(self, labels: Sequence[Label]) -> np.ndarray:
        return np.asarray(self.weights @ [label.on(self.fit.grid) for label in labels])

    def predicted(self, model: DifferentiableModel[Any], states: np.ndarray) -> np.ndarray:
        """(chains, grid), the sites' weighted mean."""
        if model.radius not in self._clusters:
            self._clusters[model.radius] = [self._cluster(index, 1.1 * model.radius + 1) for index in self.indices]
        total = np.zeros((len(states), len(self.fit.grid)))
        for links, weight in zip(self._clusters[model.radius], self.weights, strict=True):
            vectors = torch.from_numpy(self.geometry.vectors(states, links)).float()
            numbers = torch.from_numpy(self.geometry.atoms.numbers[links.second]).expand(len(states), -1)
            with torch.no_grad():
                spectra = model.spectra_on(within(numbers, vectors, model.radius).to(model.device), self.fit.grid)
            total += weight * spectra.cpu().numpy()
        return total

    def _cluster(self, index: int, radius: float) -> Links:
        cluster = cluster_around(Site(self.geometry.atoms, index), radius if self.geometry.periodic else np.inf)
        return Links(np.full(len(cluster.indices), index), cluster.indices, cluster.images)
