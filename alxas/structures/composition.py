"""What FEFF is told about a site: which atoms are listed, which potentials exist, and each potential's share.

FEFF solves for one model atom per potential, the one nearest to the absorber. It then finds the Fermi level and the
interstitial potential from sums over the model atoms, weighted by their shares (`xnatph` in its routines `rdinp`,
`istprm` and `scmt`). Left alone it takes for the shares the counts of all listed atoms, however far away they are.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from ase.data import covalent_radii
from scipy.spatial.distance import cdist

from alxas.structures.bodies import bodies_in, is_condensed, molecules_in
from alxas.structures.clusters import Cluster, cluster_around
from alxas.structures.sites import Site

MOST_ATOMS = 1000
MOST_SCATTERERS = 400  # one FEFF run then takes hours
MOLECULE_RADIUS = 12.0
"""Å within which the absorber's molecule counts in full. It holds any molecule of nine heavy atoms."""
FADING_START = 0.7
"""Of the radius within which elements get potentials: from there on another molecule counts less and less."""
SHELL_WIDTH = 2e-3
"""Å by which rounded coordinates spread one shell's distances."""
DILUTE = 0.01
"""The share of an absorber among others of its element, as FEFF's manual advises for a solid."""
LEAST_SHARE = 0.011
"""FEFF takes 0.01 or less for a mistake, except on the absorber."""


@dataclass(frozen=True)
class Radii:
    """A template's radii in Å; 0 for a card that it lacks."""

    scf: float
    fms: float
    one_scf_cluster: bool = False
    """Whether all potentials are solved for in the cluster around the absorber, not each in a cluster of its own."""
    paths: float = 0.0

    @classmethod
    def of_cards(cls, cards: Iterable[str]) -> Radii:
        """From FEFF's cards in upper case. Raises ValueError where a radius is no number."""
        values = {card.split()[0][:4]: card.split()[1:] for card in cards}
        values.setdefault("RPAT", values.get("RMAX", []))
        scf, fms, paths = (max(float((values.get(name) or ["0"])[0]), 0.0) for name in ("SCF", "FMS", "RPAT"))
        one_scf_cluster = any(float(flag) for flag in values.get("SCF", [])[1:2])
        return cls(scf, fms, one_scf_cluster, paths)

    @property
    def reach(self) -> float:
        """Of the atoms that scatter. FEFF screens the core hole in a cluster of 4 Å."""
        return max(self.fms, self.paths, 4.0)

    @property
    def potential_reach(self) -> float:
        """Within which an element of a molecule gets a potential."""
        return min(self.reach, self.scf) if self.one_scf_cluster else self.reach

    @property
    def margin(self) -> float:
        """Of the surroundings that a model atom needs."""
        return max(self.scf, 3.0)


@dataclass(frozen=True)
class Composition:
    """N listed atoms and P potentials. Potential 0 is the absorber's; the others follow by atomic number."""

    cluster: Cluster
    potentials: np.ndarray  # (N,) each atom's potential
    elements: np.ndarray  # (P,) atomic numbers
    shares: np.ndarray  # (P,) only their ratios matter
    radii: Radii  # as asked, unless that would split a shell or leave out a model atom

    @property
    def scatterers(self) -> int:
        """The first so many atoms scatter, the absorber among them."""
        return int((self.cluster.distances <= self.radii.fms).sum())


def composition_of(site: Site, radii: Radii) -> Composition:
    """The site as FEFF gets it: a solid or a liquid with its cell's stoichiometry, anything else by what is near."""
    condensed = is_condensed(site)
    listed_radius = radii.reach + radii.margin
    cluster = cluster_around(site, listed_radius)
    fms = _between_shells(radii.fms, cluster.distances[None])
    reach = max(radii.reach, fms)

    # A potential with no atom in the cluster in which FEFF solves for it is fatal.
    if radii.one_scf_cluster:
        scf = _between_shells(_holding_model_atoms(cluster, radii.scf, reach, condensed), cluster.distances[None])
        others = _nearest_of_each_element(cluster, min(reach, scf))
    else:
        others = _crystal_model_atoms(cluster, radii, reach) if condensed else _nearest_of_each_element(cluster, reach)
        if (farthest := cluster.distances[others].max(initial=0.0)) > reach:
            centres = cluster.vectors[[0, *others]]
            wider = cluster_around(site, farthest + radii.margin)
            is_needed = (wider.distances <= listed_radius) | (cdist(centres, wider.vectors) <= radii.margin).any(axis=0)
            cluster = _part(wider, is_needed)
        scf = _between_shells(radii.scf, cdist(cluster.vectors[[0, *others]], cluster.vectors))

    elements = cluster.numbers[[0, *others]]
    has_potential = np.isin(cluster.numbers, elements[1:])
    has_potential[0] = True
    rows = np.flatnonzero(has_potential)[:MOST_ATOMS]
    potentials = np.searchsorted(elements[1:], cluster.numbers[rows]) + 1
    potentials[0] = 0
    if condensed:
        shares = _stoichiometry(site, elements)
    else:
        shares = np.bincount(potentials, _weights(cluster, radii.potential_reach)[rows], len(elements))
        shares = np.maximum(shares, LEAST_SHARE)
    moved = Radii(scf, fms, radii.one_scf_cluster, radii.paths)
    return Composition(_part(cluster, rows), potentials, elements, shares, moved)


def _nearest_of_each_element(cluster: Cluster, radius: float) -> np.ndarray:
    """The rows of the nearest atom of each element within the radius, the absorber aside, by atomic number."""
    inside = cluster.numbers[1:][cluster.distances[1:] <= radius]
    return np.unique(inside, return_index=True)[1] + 1


def _holding_model_atoms(cluster: Cluster, scf: float, reach: float, condensed: bool) -> float:
    """The radius of the one SCF cluster, widened where a whole shell of scatterers would else lack a potential.

    In a solid that is any element. Around a molecule it is the absorber's element in other molecules, such as images.
    """
    rows = _nearest_of_each_element(cluster, reach)
    rows = rows[cluster.distances[rows] > scf]
    if len(rows) and not condensed:
        molecules = molecules_in(cluster)
        rows = rows[(cluster.numbers[rows] == cluster.numbers[0]) & (molecules[rows] != molecules[0])]
    return round(float(cluster.distances[rows].max()) + 2 * SHELL_WIDTH, 3) if len(rows) else scf


def _crystal_model_atoms(cluster: Cluster, radii: Radii, reach: float) -> np.ndarray:
    """Every element has one. The absorber stands for its own where no other such atom scatters or is in an SCF."""
    rows = _nearest_of_each_element(cluster, np.inf)
    rows = rows[rows < MOST_ATOMS]
    is_twin = cluster.numbers == cluster.numbers[0]
    is_twin[0] = False
    foreign = rows[~is_twin[rows]]
    scatters = (cluster.distances[is_twin] <= reach).any()
    in_scf = (cdist(cluster.vectors[foreign], cluster.vectors[is_twin]) <= radii.margin).any()
    return rows if scatters or in_scf else foreign


def _stoichiometry(site: Site, elements: np.ndarray) -> np.ndarray:
    """(P,) the elements' counts in the absorber's solid or liquid, the rarest being 1."""
    bodies, _ = bodies_in(site.atoms)
    numbers = site.atoms.numbers[bodies == bodies[site.index]]
    counts = (numbers == elements[:, None]).sum(axis=1)
    shares = np.maximum(counts / counts[counts > 0].min(), LEAST_SHARE)
    if elements[0] in elements[1:]:
        shares[0] = DILUTE
    return np.asarray(shares)


def _weights(cluster: Cluster, potential_radius: float) -> np.ndarray:
    """(N,) how much each atom counts: 1 in the absorber's molecule, while another molecule fades out as a whole.

    That molecule's weight reaches 0 where the first of its elements could lose its potential, so no share jumps.
    """
    molecules = molecules_in(cluster)
    distances = cluster.distances
    _, firsts = np.unique(molecules * len(covalent_radii) + cluster.numbers, return_index=True)
    remoteness = np.zeros(molecules.max() + 1)
    np.maximum.at(remoteness, molecules[firsts], distances[firsts])
    by_molecule = _fading(remoteness, FADING_START * potential_radius, potential_radius)
    by_molecule[molecules[0]] = 1.0
    return np.asarray(by_molecule[molecules] * _fading(distances, MOLECULE_RADIUS, MOLECULE_RADIUS + 1))


def _fading(distances: np.ndarray, start: float, end: float) -> np.ndarray:
    """1 up to `start`, 0 from `end` on, and half a cosine between."""
    return np.asarray(0.5 + 0.5 * np.cos(np.pi * np.interp(distances, [start, end], [0, 1])))


def _between_shells(radius: float, distances: np.ndarray) -> float:
    """The radius, moved outwards until it splits no shell. `distances` is (centres, N), in Å."""
    while radius and ((np.abs(distances - radius) < SHELL_WIDTH).sum(axis=1) > 1).any():
        radius = round(radius + SHELL_WIDTH, 6)
    return radius


def _part(cluster: Cluster, rows: np.ndarray) -> Cluster:
    return Cluster(cluster.indices[rows], cluster.images[rows], cluster.numbers[rows], cluster.vectors[rows])
