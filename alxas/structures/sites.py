"""An absorbing site: a structure and the index of the atom that absorbs."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from alxas.errors import AlxasError

_CHARGE = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)([-+]?)(?:[,;e].*)?")


@dataclass(frozen=True, eq=False)
class Site:
    """One absorbing atom. Sites of one structure share its `Atoms`, which nothing here changes."""

    atoms: Atoms
    index: int

    def __post_init__(self) -> None:
        count = len(self.atoms)
        if not -count <= self.index < count:
            raise AlxasError(f"{self.name} has no atom {self.index}. Its atoms count from 0 to {count - 1}.")

    @property
    def name(self) -> str:
        """The molecule's name. Splits keep everything with one name on one side."""
        return name_of(self.atoms)

    @property
    def origin(self) -> str:
        """The file and frame that it was read from, for a message; else its name."""
        return str(self.atoms.info.get("origin", self.name))

    @property
    def absorber(self) -> str:
        return str(chemical_symbols[self.atoms.numbers[self.index]])

    @cached_property
    def key(self) -> str:
        """A digest of the geometry, to 1e-5 Å, with the charge and the absorber's index."""
        return f"{structure_key(self.atoms)}:{self.index}"

    @property
    def charge(self) -> float:
        return charge_of(self.atoms)

    @property
    def delta(self) -> float:
        """By how many Å each atom was distorted; 0 for a structure as it came."""
        try:
            return float(self.atoms.info.get("delta", 0.0))
        except ValueError, TypeError:  # a user's own note, such as delta=0.5fs
            return 0.0

    def to_json(self) -> dict[str, Any]:
        atoms = self.atoms
        geometry = {"numbers": atoms.numbers, "positions": atoms.positions}
        if is_periodic(atoms):
            geometry |= {"cell": atoms.cell.array, "pbc": atoms.pbc}
        info = {"name": self.name, "delta": self.delta} | charge_info(atoms)
        return {
            "index": int(self.index),
            "atoms": {key: part.tolist() for key, part in geometry.items()} | {"info": info},
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Site:
        return cls(Atoms(**content["atoms"]), content["index"])


def name_of(atoms: Atoms) -> str:
    name = atoms.info.get("name")
    return str(atoms.get_chemical_formula() if name is None else name)


def charge_of(atoms: Atoms) -> float:
    """The net charge in e, from `info["charge"]`: a number, or text such as -1 or 2+. Else 0."""
    if "charge" not in atoms.info or not (match := _CHARGE.fullmatch(str(atoms.info["charge"]).replace("−", "-"))):
        return 0.0
    number, sign_behind = match.groups()
    return round(-float(number) if sign_behind == "-" else float(number), 3)


def charge_info(atoms: Atoms) -> dict[str, float]:
    """What a file must say of the structure's charge: nothing, if it is neutral."""
    charge = charge_of(atoms)
    return {"charge": int(charge) if charge.is_integer() else charge} if charge else {}


def is_periodic(atoms: Atoms) -> bool:
    return any(atoms.pbc.tolist())  # ten times as fast as numpy's, which counts over a million frames


def geometry_key(atoms: Atoms) -> str:
    lattice = atoms.cell.array * atoms.pbc[:, None]
    steps = np.rint(np.concatenate([atoms.positions, lattice]) * 1e5)
    content = atoms.numbers.astype("<i8").tobytes() + steps.astype("<i8").tobytes()
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def structure_key(atoms: Atoms) -> str:
    """The geometry's key, and the charge of an ion."""
    charge = charge_of(atoms)
    return f"{geometry_key(atoms)}{charge:+g}" if charge else geometry_key(atoms)


@lru_cache
def element(text: str) -> str:
    """The symbol of an element given in any letter case, or by its atomic number."""
    text = text.strip()
    symbol = chemical_symbols[int(text)] if text.isdecimal() and int(text) < len(chemical_symbols) else text.title()
    if not atomic_numbers.get(symbol):
        raise AlxasError(f"{text!r} is not an element. Give a symbol such as C or Fe.")
    return str(symbol)


def sites_of(atoms: Atoms, absorber: str) -> list[Site]:
    """Every site of the absorber, or only the one that the frame names in `absorber_index`."""
    number = atomic_numbers[element(absorber)]
    indices = (atoms.numbers == number).nonzero()[0].tolist()
    if "absorber_index" in atoms.info:
        indices = [index for index in indices if index == atoms.info["absorber_index"]]
    return [Site(atoms, index) for index in indices]


def by_structure(sites: Iterable[Site]) -> Iterator[list[Site]]:
    """The runs of consecutive sites that share one `Atoms`."""
    return (list(group) for _, group in groupby(sites, lambda site: id(site.atoms)))


def rows_by_structure(sites: Iterable[Site]) -> Iterator[tuple[slice, list[Site]]]:
    """The same runs, each after its rows among all the sites."""
    start = 0
    for group in by_structure(sites):
        yield slice(start, start + len(group)), group
        start += len(group)


def in_batches(sites: Iterable[Site], size: int, first: int | None = None) -> Iterator[list[Site]]:
    """Batches of about `size` sites that keep each structure whole. With `first` they double from that size, so that
    a slow job soon shows its pace."""
    batch: list[Site] = []
    wanted = first or size
    for group in by_structure(sites):
        batch += group
        if len(batch) >= wanted:
            yield batch
            batch, wanted = [], min(2 * wanted, size)
    if batch:
        yield batch
