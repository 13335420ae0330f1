"""Protein Data Bank files and the models of mmCIF files, parsed by gemmi."""

from collections.abc import Iterator
from typing import TextIO

import gemmi
import numpy as np
from ase import Atoms

from alxas.structures.atom_names import is_virtual, number_of_symbol, numbers_of_names
from alxas.structures.checks import OVERLAP, cell_fault
from alxas.structures.neighbours import close_pairs
from alxas.structures.text import Frame, attempt
from alxas.structures.unit_cells import filled_cell

_ATOM_RECORDS = "ATOM", "HETATM"
_CELL_RECORDS = "CRYST1", "SCALE1", "SCALE2", "SCALE3"


def read_pdb(file: TextIO) -> Iterator[Frame]:
    """A frame for each model, in the last box that was given. gemmi alone keeps one box, and stops at the first END."""
    header: dict[str, str] = {}
    lines: list[str] = []
    for line in file:
        if line.startswith(_ATOM_RECORDS):
            lines.append(line)
        elif line.startswith(("END", "MODEL")) and lines:
            yield attempt(_frame, list(header.values()), lines)
            lines = []
        elif line.startswith(_CELL_RECORDS):
            header[line[:6]] = line
        elif line.startswith("MTRIX"):
            header[line[:10]] = line
    if lines:
        yield attempt(_frame, list(header.values()), lines)


def _frame(header: list[str], lines: list[str]) -> Atoms:
    # Serial numbers wrap around in large files. Fresh ones tell each atom's line, which gemmi sorts by residue.
    records = []
    for row, line in enumerate(lines):
        try:
            float(line[30:38]), float(line[38:46]), float(line[46:54])
        except ValueError:  # gemmi would take as much of a number as it can, or zero
            raise ValueError(f"atom {row} needs its coordinates in columns 31 to 54: {line.strip()[:60]!r}.") from None
        symbol = line[76:78].strip()
        element = symbol if number_of_symbol(symbol) else "X"  # so that gemmi does not guess it
        charge = line[78:80] if line[78:79].isdecimal() and line[79:80] in "+-" else ""
        records.append(f"HETATM{_serial(row)}{line.rstrip()[11:66]:55}{element:>12}{charge}\n")
    try:
        structure = gemmi.read_pdb_string("".join(header + records))
    except RuntimeError as error:
        raise ValueError(f"it breaks the PDB format ({str(error).splitlines()[0]:.100}).") from None
    structure.expand_ncs(gemmi.HowToNameCopiedChain.Dup)
    return _model(structure, structure[0])


def _serial(row: int) -> str:
    """Five characters of hybrid-36, in which A0000 follows 99999."""
    return f"{row:5d}" if row < 100_000 else np.base_repr(row - 100_000 + 10 * 36**4, 36)


def models_of(structure: gemmi.Structure) -> Iterator[Frame]:
    structure.expand_ncs(gemmi.HowToNameCopiedChain.Dup)
    return (attempt(_model, structure, model) for model in structure)


def _model(structure: gemmi.Structure, model: gemmi.Model) -> Atoms:
    listed = [(atom, residue.name) for chain in model for residue in chain for atom in residue]
    listed = [(atom, residue) for atom, residue in listed if atom.element.atomic_number or not is_virtual(atom.name)]
    listed.sort(key=lambda entry: entry[0].serial)
    numbers = np.array([atom.element.atomic_number for atom, _ in listed], int)
    atoms = Atoms(numbers, np.reshape([atom.pos.tolist() for atom, _ in listed], (-1, 3)))
    # Programs that know nothing of occupancies write zeros.
    atoms.new_array("occupancy", np.array([atom.occ or 1.0 for atom, _ in listed]))
    if structure.cell.is_crystal() and structure.cell.volume > 0:  # a molecule carries the placeholder cell 1 1 1
        atoms.cell = np.transpose(structure.cell.orth.mat.tolist())
        atoms.pbc = True
    if fault := cell_fault(atoms):
        raise ValueError(fault)
    if not numbers.all():
        unnamed = zip(numbers, listed, strict=True)
        names = ["H" if number else atom.name for number, (atom, _) in unnamed]
        atoms.numbers = np.where(numbers, numbers, numbers_of_names(names, atoms, [residue for _, residue in listed]))
    if atoms.pbc.any() and structure.spacegroup_hm.replace(" ", "") not in ("", "P1"):
        return _crystal(structure, atoms)
    if charge := sum(atom.charge for atom, _ in listed):
        atoms.info["charge"] = charge
    return atoms


def _crystal(structure: gemmi.Structure, unit: Atoms) -> Atoms:
    name = structure.spacegroup_hm
    if (group := structure.find_spacegroup()) is None:
        raise ValueError(f"its space group {name!r} is unknown. If it holds the whole cell, make that P 1.")
    unit.positions -= structure.cell.orth.vec.tolist()
    crystal = filled_cell(unit, list(group.operations()), shared_occupancy=True)
    if (
        len(close_pairs(crystal, OVERLAP))
        and not len(close_pairs(unit, OVERLAP))
        and (unit.arrays["occupancy"] == 1).all()
    ):
        raise ValueError(
            f"its space group {name!r} puts atoms on one another. If it holds the whole cell, make that P 1."
        )
    return crystal
