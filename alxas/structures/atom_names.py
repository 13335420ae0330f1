"""From what a file calls an atom to its element. CA may be calcium or an α-carbon, and Wat1 is no tungsten."""

import re
from collections.abc import Sequence, Set

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from alxas.structures.neighbours import pairs_within

NUMERIC_TYPES = "its atoms have numeric types, which name no element. Save it with an element symbol for each atom."
_NUMBERS = {symbol: number for number, symbol in enumerate(chemical_symbols[:100])} | {"D": 1, "T": 1}
_ORGANIC = set("HCNOPS")
_NEVER_ORGANIC = {"Cl", "Cr", "Cu", "Ni", "Se", "Si"}
_CHARMM_IONS = {"SOD": 11, "POT": 19, "CLA": 17, "CAL": 20, "LIT": 3, "RUB": 37, "CES": 55, "BAR": 56}
_ORGANIC_BOND = 1.6  # Å. An H, C, N, O or P atom of a molecule has a neighbour this close, and a metal has none.


def letters_of(name: str) -> str:
    """The first run of letters: Fe of Fe2+, and HB of 1HB."""
    match = re.match(r"\d*([A-Za-z]*)", name.strip())
    return match[1] if match else ""


def number_of_symbol(symbol: str) -> int | None:
    """In any letter case. Deuterium and tritium are hydrogen."""
    return _NUMBERS.get(symbol.title())


def numbers_of_sites(labels: Sequence[str], types: Sequence[str], formula: Set[str]) -> list[int]:
    """Atomic numbers for a crystal's sites: from each type symbol, or from the label where that is none or empty.

    `formula` has the symbols that the crystal should hold, if it says.
    """
    names = [kind or label for kind, label in zip(types, labels, strict=True)]
    letters = [letters_of(name) for name in names if not name.upper().startswith("H2O")]
    one_case = all(run.isupper() or run.islower() for run in letters)
    water = ("WAT",) if "H" in letters else ("WAT", "H2O")

    def number_of(name: str, kind: str) -> int:
        if name.upper().startswith(water):
            return _NUMBERS["O"]
        return number_of_symbol(letters_of(kind)) or _of_label(name, formula, one_case)

    return list(map(number_of, names, types, strict=True))


def _of_label(label: str, formula: Set[str], one_case: bool) -> int:
    """In a file that writes Fe so, the second capital of SB or OS names the site."""
    letters = letters_of(label)
    readings = [letters[:2].title(), letters[:1].upper()]
    if could_be_organic(label) and not one_case:
        readings.reverse()
    symbols = [symbol for symbol in readings if symbol in _NUMBERS.keys() - {"T", "X"}]  # these name kinds of site
    if not symbols:
        raise ValueError(f"the site {label[:20]!r} names no element. Give its symbol in _atom_site_type_symbol.")
    expected = [symbol for symbol in symbols if symbol in formula]
    return _NUMBERS[(expected or symbols)[0]]


def numbers_of_names(names: Sequence[str], atoms: Atoms, residues: Sequence[str] | None = None) -> np.ndarray:
    """(N,) atomic numbers for the atom names of a simulation or a protein. `atoms` gives the positions and the cell."""
    pairs = pairs_within(Atoms(positions=atoms.positions, cell=atoms.cell, pbc=atoms.pbc), _ORGANIC_BOND)
    organic = np.isin(np.arange(len(atoms)), pairs.first)
    if residues is not None:
        biological = {residue for residue in set(residues) if _is_biological(residue)}
        organic |= [residue in biological for residue in residues]
    kinds = list(zip(names, organic.tolist(), strict=True))
    numbers = {kind: _number_of_name(*kind) for kind in dict.fromkeys(kinds)}
    return np.array([numbers[kind] for kind in kinds])


def is_virtual(name: str) -> bool:
    """Whether it names a force field's massless charge, as in four-point and five-point water."""
    return letters_of(name).upper() in {"MW", "OM", "LP", "EP", "EPW"}


def could_be_organic(name: str) -> bool:
    """Whether a name in capitals may be an H, C, N, O, P or S atom with a suffix, such as CA or OW."""
    letters = letters_of(name)
    return (
        letters.isupper() and letters[0] in _ORGANIC and len(letters) > 1 and letters[:2].title() not in _NEVER_ORGANIC
    )


def _number_of_name(name: str, organic: bool) -> int:
    letters = letters_of(name)
    if not letters and name.strip().isdecimal():
        raise ValueError(NUMERIC_TYPES)
    if not organic and letters in _CHARMM_IONS:
        return _CHARMM_IONS[letters]
    number = None if organic and could_be_organic(name) else number_of_symbol(letters[:2])
    if number is None and letters[:1].upper() in _ORGANIC | {"F"}:
        number = number_of_symbol(letters[0])
    if number is None:
        raise ValueError(f"the atom name {name[:20]!r} is not an element.")
    return number


def _is_biological(residue: str) -> bool:
    import gemmi

    known = gemmi.find_tabulated_residue(residue)
    return bool(known and (known.is_amino_acid() or known.is_nucleic_acid()))
