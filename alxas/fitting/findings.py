"""Distances and angles with their error bars, and whether the spectrum determines them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from alxas.fitting.constraints import kept_symmetry
from alxas.fitting.geometry import Geometry
from alxas.fitting.optimiser import Fit
from alxas.fitting.settings import Coordinates, Freedom
from alxas.structures.neighbours import Links

DETERMINED = 0.5
"""A quantity is determined when the spectrum has narrowed it to this share of its prior width."""
_HELD = 1e-4  # Å or degrees of prior width


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str
    atoms: tuple[int, ...]
    of: Callable[[np.ndarray], np.ndarray]
    """From states (C, N + 3, 3) to values (C,)."""


def quantities(geometry: Geometry, freedom: Freedom) -> list[Quantity]:
    """The lattice's lengths and each kind of bond of a crystal; the bonds and heavy-atom angles of a molecule;
    and whatever else the user named."""
    usual = _of_crystal(geometry, freedom) if geometry.periodic else _of_molecule(geometry)
    found = [*usual, *_named(geometry, freedom)]
    if geometry.periodic:
        return list({one.name: one for one in found}.values())
    return list({min(one.atoms, one.atoms[::-1]): one for one in found}.values())


def _of_crystal(geometry: Geometry, freedom: Freedom) -> Iterator[Quantity]:
    origin = np.zeros(1, int)
    for axis in np.flatnonzero(geometry.atoms.pbc):
        edge = _distance(geometry, Links(origin, origin, np.eye(3)[[axis]]))
        yield replace(edge, name=f"lattice {'abc'[axis]}", atoms=())
    bonds = geometry.bonds
    names = set()
    for row in np.unique(kept_symmetry(geometry, freedom).pair_orbits(bonds)):
        bond = _distance(geometry, bonds[np.array([row])])
        if bond.name in names:
            bond = replace(bond, name="{} in cell {} {} {}".format(bond.name, *bonds.images[row]))
        names.add(bond.name)
        yield bond


def _of_molecule(geometry: Geometry) -> Iterator[Quantity]:
    for row in range(len(geometry.bonds)):
        yield _distance(geometry, geometry.bonds[np.array([row])])
    for apex in range(len(geometry.atoms)):
        ends = _bonded_to(geometry, apex)
        if len(ends) > 2:
            ends = [end for end in ends if geometry.atoms.numbers[end] > 1]
        for first, last in combinations(ends, 2):
            yield _angle(geometry, first, apex, last)


def _named(geometry: Geometry, freedom: Freedom) -> Iterator[Quantity]:
    only = freedom.only or Coordinates()
    for pair in (*only.bonds, *(window.atoms for window in freedom.distances)):
        yield _distance(geometry, geometry.between([pair]))
    for angle in only.angles:
        yield _angle(geometry, *angle)
    for one, other in only.torsions:
        before = [atom for atom in _bonded_to(geometry, one) if atom != other]
        after = [atom for atom in _bonded_to(geometry, other) if atom != one]
        if before and after:
            yield _torsion(geometry, before[0], one, other, after[0])


def _bonded_to(geometry: Geometry, atom: int) -> list[int]:
    bonds = geometry.bonds
    return sorted([*bonds.first[bonds.second == atom].tolist(), *bonds.second[bonds.first == atom].tolist()])


def _name(geometry: Geometry, atoms: tuple[int, ...]) -> str:
    return "–".join(f"{geometry.atoms.symbols[atom]}{atom}" for atom in atoms)


def _distance(geometry: Geometry, link: Links) -> Quantity:
    atoms = int(link.first[0]), int(link.second[0])
    return Quantity(_name(geometry, atoms), "Å", atoms, lambda states: geometry.lengths(states, link)[:, 0])


def _angle(geometry: Geometry, first: int, apex: int, last: int) -> Quantity:
    arms = geometry.between([(apex, first), (apex, last)])

    def degrees(states: np.ndarray) -> np.ndarray:
        one, other = geometry.vectors(states, arms).swapaxes(0, 1)
        sine = np.linalg.norm(np.cross(one, other), axis=1)
        cosine = (one * other).sum(axis=1)
        return np.degrees(np.arctan2(sine, cosine))

    return Quantity(_name(geometry, (first, apex, last)), "°", (first, apex, last), degrees)


def _torsion(geometry: Geometry, *atoms: int) -> Quantity:
    start = geometry.atoms.get_dihedral(*atoms)

    def degrees(states: np.ndarray) -> np.ndarray:
        angles = np.array([geometry.structure(state).get_dihedral(*atoms) for state in states])
        return np.asarray(start + (angles - start + 180) % 360 - 180)

    return Quantity(_name(geometry, atoms), "°", atoms, degrees)


def findings(fit: Fit, phase: int, wanted: list[Quantity], samples: np.ndarray) -> pd.DataFrame:
    """A row for each quantity of one phase. samples: (S, N + 3, 3) of its posterior."""

    def values(states: np.ndarray) -> np.ndarray:
        return np.column_stack([quantity.of(states) for quantity in wanted])

    refined, sigma = with_sigma(fit, phase, values, samples)
    before = np.linalg.norm(fit.scatter(lambda batch: values(batch.states[phase]), before=True)[1], axis=0)
    status = np.select([before < _HELD, sigma < DETERMINED * before], ["held", "determined"], "not determined")
    return pd.DataFrame(
        {
            "quantity": [quantity.name for quantity in wanted],
            "unit": [quantity.unit for quantity in wanted],
            "start": values(fit.posterior.phases[phase].geometry.start[None])[0],
            "refined": refined,
            "sigma": sigma,
            "status": status,
        }
    )


def with_sigma(
    fit: Fit, phase: int, values: Callable[[np.ndarray], np.ndarray], samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a function from a phase's states to (C, Q): its value at the peak, and σ. That is the wider of two
    estimates: the curvature's, and the scatter of the samples, if there are any."""
    refined, sigma = fit.measured(lambda batch: values(batch.states[phase]))
    if len(samples):
        sigma = np.maximum(sigma, np.sqrt(np.square(values(samples) - refined).mean(axis=0)))
    return refined, sigma
