"""Distances and angles with their error bars, and whether the spectrum determines them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from alxas.fitting.freedom import Moves
from alxas.fitting.geometry import Geometry, Links
from alxas.fitting.posterior import Peak, deviations
from alxas.fitting.restraints import equal_links
from alxas.fitting.settings import Coordinates, Freedom

DETERMINED = 0.5
"""A quantity is determined when the spectrum has narrowed it to this share of its prior width."""


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str
    atoms: tuple[int, ...]
    of: Callable[[np.ndarray], np.ndarray]


def quantities(geometry: Geometry, freedom: Freedom) -> list[Quantity]:
    """The lattice's lengths and each kind of bond of a crystal; the bonds and heavy-atom angles of a molecule;
    and whatever else the user named."""
    symbols = geometry.atoms.get_chemical_symbols()
    bonds = geometry.bonds

    def name(*atoms: int) -> str:
        return "–".join(f"{symbols[atom]}{atom}" for atom in atoms)

    def length(links: Links) -> Callable[[np.ndarray], np.ndarray]:
        return lambda states: geometry.lengths(states, links)[:, 0]

    def angle(first: int, apex: int, last: int) -> Callable[[np.ndarray], np.ndarray]:
        def degrees(states: np.ndarray) -> np.ndarray:
            one, other = geometry.vectors(states, geometry.between([(apex, first), (apex, last)])).swapaxes(0, 1)
            return np.degrees(np.arctan2(np.linalg.norm(np.cross(one, other), axis=1), (one * other).sum(axis=1)))

        return degrees

    def torsion(*atoms: int) -> Callable[[np.ndarray], np.ndarray]:
        def degrees(states: np.ndarray) -> np.ndarray:
            angles = np.array([geometry.structure(state).get_dihedral(*atoms) for state in states])
            start = geometry.atoms.get_dihedral(*atoms)
            return np.asarray(start + (angles - start + 180) % 360 - 180)

        return degrees

    origin = np.zeros(1, int)
    found = [
        Quantity(f"lattice {'abc'[axis]}", "Å", (), length(Links(origin, origin, np.eye(3)[[axis]])))
        for axis in np.flatnonzero(geometry.atoms.pbc)
    ]
    pairs = list(zip(bonds.first.tolist(), bonds.second.tolist(), strict=True))
    rows = np.unique(equal_links(geometry, bonds), return_index=True)[1] if geometry.periodic else range(len(bonds))
    for row in rows:
        title = name(*pairs[row])
        if any(one.name == title for one in found):
            title += " in cell {} {} {}".format(*bonds.images[row])
        found.append(Quantity(title, "Å", pairs[row], length(bonds[np.array([row])])))
    for apex in () if geometry.periodic else range(len(symbols)):
        ends = sorted(sum(pair) - apex for pair in pairs if apex in pair)
        heavy = ends if len(ends) == 2 else [end for end in ends if symbols[end] != "H"]
        found += [Quantity(name(a, apex, b), "°", (a, apex, b), angle(a, apex, b)) for a, b in combinations(heavy, 2)]
    only = freedom.only or Coordinates()
    for pair in (*only.bonds, *(window.atoms for window in freedom.distances)):
        found.append(Quantity(name(*pair), "Å", pair, length(geometry.between([pair]))))
    found += [Quantity(name(*atoms), "°", atoms, angle(*atoms)) for atoms in only.angles]
    for bond in only.torsions:
        sides = [[sum(pair) - atom for pair in pairs if atom in pair and set(pair) != set(bond)] for atom in bond]
        if all(sides):
            chain = sides[0][0], *bond, sides[1][0]
            found.append(Quantity(name(*chain), "°", chain, torsion(*chain)))
    unique = {min(one.atoms, one.atoms[::-1]): one for one in found}
    return list(({one.name: one for one in found} if geometry.periodic else unique).values())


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
    """σ is the wider of two estimates: the samples' scatter about the result, and the curvature's.

    A distance's also holds the share `stretch` of its length.
    """
    small = 1e-3
    nudged, nudged_prior = (moves.displaced(peak.state, small * deviations(one.curvature)) for one in (peak, prior))
    rows = []
    for quantity in wanted:
        value = quantity.of(peak.state[None])[0]
        gaussian, before = (np.linalg.norm(quantity.of(states) - value) / small for states in (nudged, nudged_prior))
        sigma = max(gaussian, np.sqrt(np.square(quantity.of(samples) - value).mean()))
        sigma = min(np.hypot(widening * sigma, stretch * value * (quantity.unit == "Å")), max(sigma, before))
        status = "held" if before < 1e-4 else "determined" if sigma < DETERMINED * before else "not determined"
        rows.append((quantity.name, quantity.unit, quantity.of(geometry.start[None])[0], value, sigma, status))
    return pd.DataFrame(rows, columns=["quantity", "unit", "start", "refined", "sigma", "status"])
