"""The atoms around an absorber, periodic images included."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from scipy.spatial.distance import cdist

from alxas.structures.sites import Site, is_periodic, sites_of

SYMMETRY_TOLERANCE = 1e-3  # Å; moves a spectrum by about 0.002


@dataclass(frozen=True)
class Cluster:
    """N atoms in order of distance, the absorber first."""

    indices: np.ndarray  # (N,) into the structure
    images: np.ndarray  # (N, 3) lattice translations
    numbers: np.ndarray  # (N,)
    vectors: np.ndarray  # (N, 3) from the absorber, Å

    @property
    def distances(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.vectors, axis=1))


def translations(atoms: Atoms, radius: float, apart: float = 0.5) -> np.ndarray:
    """The lattice translations that can bring two points, at most `apart` cells apart, within `radius`."""
    spacings = 1 / np.linalg.norm(np.linalg.inv(atoms.cell.complete().array), axis=0)
    reach = np.floor(radius / spacings + apart).astype(int) * atoms.pbc
    return np.indices(2 * reach + 1).reshape(3, -1).T - reach


def cluster_around(site: Site, radius: float) -> Cluster:
    atoms = site.atoms
    vectors = atoms.positions - atoms.positions[site.index]
    indices = np.arange(len(atoms))
    images = np.zeros((len(atoms), 3))
    if is_periodic(atoms):
        nearest = -np.rint(atoms.cell.scaled_positions(vectors)) * atoms.pbc
        shifts = translations(atoms, radius)
        indices = np.tile(indices, len(shifts))
        images = (shifts[:, None] + nearest).reshape(-1, 3)
        vectors = vectors[indices] + images @ atoms.cell.array
    distances = np.linalg.norm(vectors, axis=1)
    inside = np.flatnonzero(distances <= radius)
    order = inside[np.argsort(distances[inside], kind="stable")]
    return Cluster(indices[order], images[order], atoms.numbers[indices[order]], vectors[order])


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


def equivalents_of(site: Site) -> list[Site]:
    """The site, then those that are the same by symmetry. Of a large cell only the first atoms are compared."""
    others = [other for other in sites_of(site.atoms, site.absorber) if other.index != site.index]
    return equivalent_groups([site, *others[:200]])[0]


def _shape(cluster: Cluster) -> np.ndarray:
    """Per element, the sorted distances to the absorber and, to tell angles apart, to the cluster as a whole."""
    spread = cdist(cluster.vectors, cluster.vectors).mean(axis=1)
    offsets = 1000.0 * cluster.numbers
    return np.concatenate([offsets[:1], np.sort(offsets + cluster.distances), np.sort(offsets + spread)])
