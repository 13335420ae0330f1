"""The atoms around an absorber, periodic images included."""

import threading
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from alxas.structures.neighbours import Links, NeighbourSearch, translations
from alxas.structures.sites import Site, by_structure, is_periodic, sites_of

SYMMETRY_TOLERANCE = 1e-3  # Å; moves a spectrum by about 0.002
_MOST_MEASURED = 2000  # atoms; up to here, measuring them all is quicker than a tree
_MOST_COMPARED = 10_000  # atoms
_MOST_SITES_COMPARED = 200
_ROUNDING = 1e-9  # Å
_latest = threading.local()


@dataclass(frozen=True)
class Cluster:
    """N atoms in order of distance, the absorber first."""

    indices: np.ndarray  # (N,) into the structure
    images: np.ndarray  # (N, 3) lattice translations
    numbers: np.ndarray  # (N,)
    vectors: np.ndarray  # (N, 3) from the absorber, Å

    @property
    def links(self) -> Links:
        """From the absorber to each atom, itself first."""
        return Links(np.full(len(self.indices), self.indices[0]), self.indices, self.images)

    @property
    def distances(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.vectors, axis=1))


def cluster_around(site: Site, radius: float) -> Cluster:
    """The atoms within `radius` Å of a site. Over a structure's sites in order, time grows linearly with its atoms."""
    atoms = site.atoms
    positions = atoms.positions
    if len(positions) > _MOST_MEASURED and radius < np.inf:
        links = _search_for(site).around(np.array([site.index]), radius + _ROUNDING)
        links = links[np.argsort(links.second, kind="stable")]
        indices, images = links.second, links.images.astype(float)
        vectors = positions[indices] - positions[site.index] + images @ atoms.cell.array
    else:
        indices, images, vectors = _every_candidate(site, radius)
    distances = np.linalg.norm(vectors, axis=1)
    inside = np.flatnonzero(distances <= radius)
    order = inside[np.argsort(distances[inside], kind="stable")]
    return Cluster(indices[order], images[order], atoms.numbers[indices[order]], vectors[order])


def elements_with(site: Site) -> Set[int]:
    """The atomic numbers of the site's whole structure. Over its sites in order, this too takes linear time."""
    numbers = site.atoms.numbers
    return _search_for(site).elements if len(numbers) > _MOST_MEASURED else set(numbers.tolist())


def _every_candidate(site: Site, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices (M,), images (M, 3) and vectors (M, 3) of all atoms, in every cell that the sphere can reach."""
    atoms = site.atoms
    vectors = atoms.positions - atoms.positions[site.index]
    indices = np.arange(len(atoms))
    if not is_periodic(atoms):
        return indices, np.zeros((len(atoms), 3)), vectors
    nearest = -np.rint(atoms.cell.scaled_positions(vectors)) * atoms.pbc
    shifts = translations(atoms, radius)
    indices = np.tile(indices, len(shifts))
    images = (shifts[:, None] + nearest).reshape(-1, 3)
    return indices, images, vectors[indices] + images @ atoms.cell.array


def _search_for(site: Site) -> NeighbourSearch:
    """The search that served the previous site, if this one is of the same structure, unchanged."""
    search: NeighbourSearch | None = getattr(_latest, "search", None)
    if search is None or not _still_holds(_latest.site, search, site):
        search = _latest.search = NeighbourSearch(site.atoms)
    _latest.site = site
    return search


def _still_holds(previous: Site, search: NeighbourSearch, site: Site) -> bool:
    now, then = site.atoms, search.atoms
    if previous.atoms is not now or len(now) != len(then):
        return False
    # Comparing all atoms for each site would take quadratic time. So a large structure is compared whole at the
    # start of each pass over its sites, and within a pass only at the absorber.
    within_pass = len(now) > _MOST_COMPARED and site.index > previous.index
    rows = site.index if within_pass else slice(None)
    return (
        np.array_equal(now.positions[rows], then.positions[rows])
        and np.array_equal(now.numbers[rows], then.numbers[rows])
        and np.array_equal(now.cell.array, then.cell.array)
        and np.array_equal(now.pbc, then.pbc)
    )


def equivalent_groups(sites: Sequence[Site], radius: float = 9.0) -> list[list[Site]]:
    """Groups the sites of one structure whose surroundings are congruent, and whose spectra are thus equal."""
    if len(sites) == 1:
        return [list(sites)]
    groups: list[tuple[np.ndarray, list[Site]]] = []
    for site in sites:
        shape = _shape(cluster_around(site, radius))
        for other, members in groups:
            if other.shape == shape.shape and np.abs(other - shape).max() < SYMMETRY_TOLERANCE:
                members.append(site)
                break
        else:
            groups.append((shape, [site]))
    return [members for _, members in groups]


def distinct_sites(sites: Sequence[Site], radius: float = 9.0) -> tuple[list[Site], np.ndarray]:
    """One site of each set of equivalent ones, and for each site the row of the one that stands for it."""
    rows: dict[Site, int] = {}
    distinct: list[Site] = []
    for own in by_structure(sites):
        for start in range(0, len(own), _MOST_SITES_COMPARED):
            for equals in equivalent_groups(own[start : start + _MOST_SITES_COMPARED], radius):
                rows |= dict.fromkeys(equals, len(distinct))
                distinct.append(equals[0])
    return distinct, np.array([rows[site] for site in sites], int)


def equivalents_of(site: Site) -> list[Site]:
    """The site, then those that are the same by symmetry. Of a large cell only the first atoms are compared."""
    others = [other for other in sites_of(site.atoms, site.absorber) if other.index != site.index]
    return equivalent_groups([site, *others[:_MOST_SITES_COMPARED]])[0]


def _shape(cluster: Cluster) -> np.ndarray:
    """Per element, the sorted distances to the absorber and, to tell angles apart, to the cluster as a whole."""
    spread = cdist(cluster.vectors, cluster.vectors).mean(axis=1)
    offsets = 1000.0 * cluster.numbers
    return np.concatenate([offsets[:1], np.sort(offsets + cluster.distances), np.sort(offsets + spread)])
