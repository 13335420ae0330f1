"""Which QM9 sites the shipped labels are. The choice is seeded, and a longer one starts with the shorter."""

from collections import Counter

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from alxas.structures.distortions import distort
from alxas.structures.qm9 import is_reserved, qm9_molecules
from alxas.structures.sites import Site, sites_of

ABSORBERS = ("C", "N", "O")
MOST_PER_ABSORBER = 2000


def training_sites(per_absorber: int) -> list[Site]:
    """All sites of the smallest unreserved molecules, then diverse ones, a third distorted by up to 0.15 Å."""
    molecules = list(qm9_molecules(lambda qm9_id: not is_reserved(qm9_id)))
    columns = [_diverse(molecules, absorber, np.random.default_rng([1, i])) for i, absorber in enumerate(ABSORBERS)]
    smallest = [atoms for atoms in molecules if (atoms.numbers > 1).sum() <= 4]
    whole = [site for atoms in smallest for absorber in ABSORBERS for site in sites_of(atoms, absorber)]
    return whole + [column[row] for row in range(per_absorber) for column in columns]


def reserved_sites() -> list[Site]:
    """Per absorber, 100 relaxed and 30 distorted sites; 40 carbons at 0.1 Å; every site of 12 molecules."""
    rng = np.random.default_rng(2)
    molecules = list(qm9_molecules(lambda qm9_id: qm9_id % 10 == 0))
    rng.shuffle(molecules)
    chosen = [site for atoms in molecules[:12] for absorber in ABSORBERS for site in sites_of(atoms, absorber)]
    for absorber in ABSORBERS:
        deltas = [0.0] * 100 + list(rng.uniform(0.02, 0.1, 30)) + [0.1] * 40 * (absorber == "C")
        pool = [site for atoms in molecules[12:] for site in sites_of(atoms, absorber)]
        picks = rng.choice(len(pool), len(deltas), replace=False)
        chosen += [_distorted(pool[pick], delta, rng) for pick, delta in zip(picks, deltas, strict=True)]
    return chosen


def _diverse(molecules: list[Atoms], absorber: str, rng: np.random.Generator) -> list[Site]:
    """One site a molecule, drawn so that a kind of environment counts as the square root of its frequency."""
    candidates = [sites[rng.integers(len(sites))] for atoms in molecules if (sites := sites_of(atoms, absorber))]
    kinds = [_environment(site) for site in candidates]
    counts = Counter(kinds)
    arrival = rng.exponential(size=len(kinds)) * np.sqrt([counts[kind] for kind in kinds])
    return [
        _distorted(candidates[pick], rng.uniform(0.01, 0.15) if rank % 3 == 2 else 0.0, rng)
        for rank, pick in enumerate(np.argsort(arrival)[:MOST_PER_ABSORBER])
    ]


def _environment(site: Site) -> tuple[object, ...]:
    numbers = site.atoms.numbers
    distances = np.linalg.norm(site.atoms.positions - site.atoms.positions[site.index], axis=1)
    bonded = distances < 1.2 * (covalent_radii[numbers] + covalent_radii[numbers[site.index]])
    return tuple(sorted(numbers[bonded])), frozenset(numbers), min(int((numbers > 1).sum()), 7)


def _distorted(site: Site, delta: float, rng: np.random.Generator) -> Site:
    return Site(distort(site.atoms, delta, rng), site.index) if delta else site
