"""The absorber's neighbours in shells, with their number, mean distance and σ²."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from ase.data import chemical_symbols

from alxas.fitting.components import Computed
from alxas.fitting.findings import with_sigma
from alxas.fitting.optimiser import Fit
from alxas.fitting.parameters import Estimate
from alxas.fitting.vibrations import runs_within
from alxas.structures.neighbours import Links

COLUMNS = ["absorber", "neighbour", "count", "distance", "distance_sigma", "sigma2", "sigma2_sigma"]
RESOLUTION = np.pi / 11
"""Å. Neighbours closer together make one peak in the transform of a usual scan, from k = 3 to 14/Å."""
_FARTHEST = 5.0  # Å


@dataclass(frozen=True)
class Shell:
    """n neighbours of one element, gathered from all of the absorber's sites."""

    neighbour: str
    links: Links  # (n,)
    weights: np.ndarray  # (n,) that of each one's site
    places: np.ndarray  # (n, 2) the site, and the row in its cluster
    kinds: np.ndarray  # (n,) among the vibrations' kinds of pair

    def distance(self, component: Computed, states: np.ndarray) -> np.ndarray:
        """(B,) the mean in Å, between mean positions."""
        return np.asarray(np.average(component.phase.geometry.lengths(states, self.links), 1, self.weights))

    def variance(self, component: Computed, batch: Estimate) -> np.ndarray:
        """(B,) σ² in Å²: that of the pairs' motion, and the spread of their distances."""
        states = batch.states[component.index]
        spread = component.phase.geometry.lengths(states, self.links) - self.distance(component, states)[:, None]
        motion = component.vibrations.cumulants(batch.parameters).along[:, self.kinds]
        return np.asarray(np.average(motion + spread**2, 1, self.weights))


def shells_of(component: Computed) -> list[Shell]:
    """Nearest first. They are grouped in the start, so that they stay the same in every fit from it."""
    absorbers, geometry = component.absorbers, component.phase.geometry
    columns = []
    for site, cluster in enumerate(absorbers.clusters):
        kinds = component.vibrations.kinds_of(absorbers.numbers(cluster), absorbers.vectors(geometry.start, cluster))
        places = np.c_[np.full(len(cluster), site), np.arange(len(cluster))]
        columns.append([one[1:] for one in (cluster.first, cluster.second, cluster.images, places, kinds[0])])
    first, second, images, places, kinds = map(np.concatenate, zip(*columns, strict=True))
    links = Links(first, second, images)
    distances = geometry.start_lengths(links)
    numbers = geometry.atoms.numbers[second]
    groups = []
    for number in np.unique(numbers):
        own = np.flatnonzero(numbers == number)
        groups += [own[rows] for rows in runs_within(distances[own], RESOLUTION)]
    groups.sort(key=lambda rows: distances[rows].mean())
    return [
        Shell(
            chemical_symbols[numbers[rows[0]]],
            links[rows],
            absorbers.weights[places[rows, 0]],
            places[rows],
            kinds[rows],
        )
        for number, rows in enumerate(groups)
        if not number or distances[rows].mean() < _FARTHEST
    ]


def shell_table(fit: Fit, component: Computed, samples: np.ndarray) -> pd.DataFrame:
    """`distance` is between mean positions, as diffraction gives it. `sigma2` holds the spread of a split shell too,
    and is NaN without EXAFS. The counts of small particles come with a `count_sigma`."""
    shells = shells_of(component)

    def distances(states: np.ndarray) -> np.ndarray:
        return np.column_stack([shell.distance(component, states) for shell in shells])

    def variances(batch: Estimate) -> np.ndarray:
        return np.column_stack([shell.variance(component, batch) for shell in shells])

    distance, distance_sigma = with_sigma(fit, component.index, distances, samples)
    sigma2 = fit.measured(variances) if component.paths else (np.nan, np.nan)
    bulk = np.array([shell.weights.sum() for shell in shells])
    count, count_sigma = fit.measured(lambda batch: bulk * component.present(batch, distance))
    columns = component.scan.absorber, [one.neighbour for one in shells], count, distance, distance_sigma, *sigma2
    table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
    return table.assign(count_sigma=count_sigma) if component.is_finite else table


def shell_waves(component: Computed, estimate: Estimate, energy: np.ndarray) -> np.ndarray:
    """(shells, P) what single scattering off each shell adds to the fine structure."""
    assert component.paths
    waves = component.path_waves(estimate, energy).imag
    places = [(site, row) for site, paths in enumerate(component.paths.sites) for row in paths.scatterers.tolist()]
    members = [{tuple(place) for place in shell.places.tolist()} for shell in shells_of(component)]
    return np.asarray(np.array([[place in own for place in places] for own in members]) @ waves)
