"""Plausible but wrong structures for each measured standard: other lattices, other neighbours, other compounds."""

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, covalent_radii
from ase.spacegroup import crystal

from alxas.structures.clusters import cluster_around
from alxas.structures.sites import Site

_CUBE = [90, 90, 90]


def _radius(symbol: str) -> float:
    return covalent_radii[atomic_numbers[symbol]]


def _binary(formula: str, kind: str, bond: float) -> Atoms:
    edge = bond * {"rocksalt": 2, "cesiumchloride": 2 / 3**0.5, "wurtzite": (8 / 3) ** 0.5}.get(kind, 4 / 3**0.5)
    return bulk(formula, kind, a=edge)


def _rutile(metal: str, other: str, bond: float) -> Atoms:
    cell = np.array([2.345, 2.345, 1.51]) * bond
    return crystal([metal, other], [(0, 0, 0), (0.305, 0.305, 0)], spacegroup=136, cellpar=[*cell, *_CUBE])


def _anatase(metal: str, bond: float) -> Atoms:
    cell = np.array([1.942, 1.942, 4.881]) * bond
    return crystal([metal, "O"], [(0, 0, 0), (0, 0, 0.2081)], spacegroup=141, cellpar=[*cell, *_CUBE])


def _lattice(metal: str, kind: str, volume: float) -> Atoms:
    atoms = bulk(metal, kind, a=3.0, c=3.0 * (8 / 3) ** 0.5 if kind == "hcp" else None)
    atoms.set_cell(atoms.cell * (volume * len(atoms) / atoms.get_volume()) ** (1 / 3), scale_atoms=True)
    return atoms


def _with_neighbour(atoms: Atoms, absorber: str, old: str, new: str, bond: float) -> Atoms:
    """The same structure with another neighbour, at the distance that this would have."""
    swapped = atoms.copy()
    swapped.symbols[swapped.symbols == old] = new
    scale = 1 + (_radius(new) - _radius(old)) / bond
    swapped.set_cell(swapped.cell * scale)
    swapped.positions *= scale
    return swapped


def rivals(truth: Atoms, absorber: str, neighbour: str, bond: float, count: int) -> dict[str, Atoms]:
    """Five for a crystal, of which at least two are polymorphs. `count` neighbours lie `bond` Å from the absorber."""
    if neighbour == absorber:
        volume = truth.get_volume() / len(truth)
        close_packed = "hcp" if truth.cell.get_bravais_lattice().name == "HEX" else "fcc"
        own = {4: "diamond", 8: "bcc", 12: close_packed}[count]
        kinds = [kind for kind in ("fcc", "bcc", "hcp", "sc") if kind != own][:3]
        found = {kind: _lattice(absorber, kind, volume) for kind in kinds}
        found["oxide"] = _binary(f"{absorber}O", "rocksalt", _radius(absorber) + 0.75)
        found["aluminide"] = _binary(f"{absorber}Al", "cesiumchloride", (bond + 2.6) / 2)
        return found
    pair = absorber + neighbour
    by_count = {4: _binary(pair, "zincblende", bond), 6: _binary(pair, "rocksalt", bond)}
    found = {
        "zincblende" if count != 4 else "rocksalt": by_count[6 if count == 4 else 4],
        "caesium chloride": _binary(pair, "cesiumchloride", bond * 1.04),
    }
    if truth.symbols.count(absorber) == 2 and len(truth) == 6 and count == 6:
        found["anatase"] = _anatase(absorber, bond)
    elif count == 4 and truth.cell.get_bravais_lattice().name != "HEX":
        found["wurtzite"] = _binary(pair, "wurtzite", bond)
    else:
        found["rutile"] = _rutile(absorber, neighbour, bond)
    other = "O" if neighbour == "S" else "S"
    found[f"with {other}"] = _with_neighbour(truth, absorber, neighbour, other, bond)
    found["metal"] = bulk(absorber)
    return found


def first_shell_alone(truth: Atoms, absorber: str, count: int) -> Atoms:
    """A start that lacks every shell but the first."""
    cluster = cluster_around(Site(truth, truth.symbols.search(absorber)[0]), 4.0)
    return Atoms(cluster.numbers[: count + 1], cluster.vectors[: count + 1])
