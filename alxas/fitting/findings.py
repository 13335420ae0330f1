"""Distances and angles with their error bars, and whether the spectrum determines them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from alxas.fitting.constraints import kept_symmetry
from alxas.fitting.freedom import Moves
from alxas.fitting.geometry import Geometry
from alxas.fitting.posterior import Peak, deviations
from alxas.fitting.settings import Coordinates, Freedom
from alxas.structures.neighbours import Links

DETERMINED = 0.5
"""A quantity is determined when the spectrum has narrowed it to this share of its prior width."""
_NUDGE = 1e-3  # standard deviations; small enough that every quantity follows linearly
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


def findings(
    geometry: Geometry,
    wanted: list[Quantity],
    moves: Moves,
    peak: Peak,
    prior: Peak,
    samples: np.ndarray,
    widening: float,
    stretch: float,
) -> pd.DataFrame:
    """σ is the wider of two estimates: the scatter of the samples (S, N + 3, 3) about the result, and the curvature's.

    It is multiplied by `widening`, and a distance's also holds the share `stretch` of its length.
    """
    along_posterior = moves.displaced(peak.state, _NUDGE * deviations(peak.curvature))
    along_prior = moves.displaced(peak.state, _NUDGE * deviations(prior.curvature))
    rows = []
    for quantity in wanted:
        start, value = quantity.of(np.array([geometry.start, peak.state]))
        prior_sigma = np.linalg.norm(quantity.of(along_prior) - value) / _NUDGE
        from_curvature = np.linalg.norm(quantity.of(along_posterior) - value) / _NUDGE
        from_samples = np.sqrt(np.square(quantity.of(samples) - value).mean())
        statistical = max(from_curvature, from_samples)
        systematic = stretch * value if quantity.unit == "Å" else 0.0
        sigma = min(np.hypot(widening * statistical, systematic), max(statistical, prior_sigma))
        if prior_sigma < _HELD:
            status = "held"
        else:
            status = "determined" if sigma < DETERMINED * prior_sigma else "not determined"
        rows.append((quantity.name, quantity.unit, start, value, sigma, status))
    return pd.DataFrame(rows, columns=["quantity", "unit", "start", "refined", "sigma", "status"])
