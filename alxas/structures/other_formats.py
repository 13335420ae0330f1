"""What ASE and RDKit read, with the gaps mended through which a wrong structure would pass."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
from ase import Atoms

from alxas.errors import AlxasError
from alxas.files import open_text
from alxas.structures.atom_names import NUMERIC_TYPES, is_virtual, numbers_of_names
from alxas.structures.checks import cell_fault
from alxas.structures.text import Frame, attempt


def read_with_ase(path: Path, kind: str) -> Iterator[Frame]:
    import ase.io

    frames = ase.io.iread(path, format=kind, do_not_split_by_at_sign=True)
    try:
        while True:
            with warnings.catch_warnings(action="ignore"):
                atoms = next(frames, None)
            if atoms is None:
                return
            types = atoms.arrays.get("type", ())
            if kind.startswith("lammps") and np.array_equal(atoms.numbers, types) and not _names_elements(path):
                yield ValueError(f"{NUMERIC_TYPES} In LAMMPS, dump `element` and set it with `dump_modify`.")
                return
            yield atoms
    except Exception as error:  # ASE's many readers raise whatever their parsing runs into
        yield unreadable(error)


def _names_elements(path: Path) -> bool:
    """Whether a LAMMPS file gives more than types, which ASE would take for atomic numbers."""
    with open_text(path) as file:
        return bool(re.search(r"^ITEM: ATOMS.* (element|mass)\b|^Masses", file.read(1 << 14), re.MULTILINE))


def unreadable(error: Exception) -> ValueError:
    return ValueError(f"it cannot be read as a structure ({type(error).__name__}: {error!s:.100}).")


def read_gro(file: TextIO) -> Iterator[Frame]:
    """GROMACS frames: a title, a count, the atoms and the box. ASE reads only one, and takes NA for nitrogen."""
    for title in file:
        count = next(file, "")
        if not count.strip():
            continue
        if not count.strip().isdecimal():
            raise ValueError(f"the line after its title must be the number of atoms, not {count.strip()[:40]!r}.")
        yield attempt(_gro_frame, [title, count, *islice(file, int(count) + 1)])


def _gro_frame(lines: list[str]) -> Atoms:
    from ase.io.gromacs import read_gromacs

    if len(lines) != int(lines[1]) + 3:
        raise ValueError(f"it ends before its {int(lines[1])} atoms and its box do.")
    try:
        listed = read_gromacs(io.StringIO("".join(lines)))
    except (ValueError, IndexError) as error:
        raise unreadable(error) from None
    listed = listed[[not is_virtual(name) for name in listed.arrays["atomtypes"]]]
    atoms = Atoms(positions=listed.positions, cell=listed.cell, pbc=listed.cell.lengths() > 0)
    if fault := cell_fault(atoms):
        raise ValueError(fault)
    atoms.numbers = numbers_of_names(listed.arrays["atomtypes"].tolist(), atoms, listed.arrays["residuenames"].tolist())
    return atoms


def read_sdf(file: TextIO) -> Iterator[Frame]:
    """ASE reads only the first record of an SDF file, and not its charge."""
    record: list[str] = []
    for line in file:
        if line.startswith("$$$$"):
            yield attempt(_molfile, record)
            record = []
        else:
            record.append(line)
    if "".join(record).strip():
        yield attempt(_molfile, record)


def _molfile(lines: list[str]) -> Atoms:
    from ase.io.mol import read_mol

    # Editors add and drop the three lines of the header, which are often blank.
    counts = next((row for row, line in enumerate(lines) if line.rstrip().endswith(("V2000", "V3000"))), 3)
    lines = (["\n"] * 3 + lines)[counts:]
    if "V3000" in "".join(lines[3:4]) or "".join(lines[1:2])[20:22] == "2D":
        raise ValueError("it is a 2D drawing or a V3000 record. Save it with 3D coordinates, as V2000 or XYZ.")
    try:
        atoms = read_mol(io.StringIO("".join(lines)))
        charge = _formal_charge(lines, len(atoms))
    except (ValueError, KeyError, IndexError) as error:
        raise unreadable(error) from None
    if charge:
        atoms.info["charge"] = charge
    return atoms


def _formal_charge(lines: list[str], atom_count: int) -> int:
    """`M  CHG` lines list atoms and charges. Without any, an atom's code c from 1 to 7 stands for the charge 4 − c."""
    if listed := [line.split()[4::2] for line in lines if line.startswith("M  CHG")]:
        return sum(int(charge) for charges in listed for charge in charges)
    codes = [int(code) for line in lines[4 : 4 + atom_count] for code in line[31:].split()[2:3]]
    return sum(4 - code for code in codes if code)


def read_smiles(file: TextIO) -> Iterator[Frame]:
    return (from_smiles(line.strip()) for line in file if line.strip())


def from_smiles(smiles: str) -> Frame:
    try:
        from rdkit import Chem, rdBase
        from rdkit.Chem import AllChem
    except ImportError:
        raise AlxasError('SMILES need RDKit. In the alxas checkout, run: pip install ".[smiles]"') from None
    with rdBase.BlockLogs():
        if (parsed := Chem.MolFromSmiles(smiles)) is None or not parsed.GetNumAtoms():
            return ValueError(f"{smiles!r} is not a valid SMILES.")
        molecule = Chem.AddHs(parsed)
        if len(Chem.GetMolFrags(molecule)) > 1 or AllChem.EmbedMolecule(molecule, randomSeed=0) < 0:
            return ValueError(f"no single 3D geometry was found for {smiles!r}. Give a structure file.")
        AllChem.MMFFOptimizeMolecule(molecule, maxIters=2000)
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    name = parsed.GetProp("_Name") if parsed.HasProp("_Name") else smiles
    atoms = Atoms(numbers, molecule.GetConformer().GetPositions(), info={"name": name})
    if charge := Chem.GetFormalCharge(molecule):
        atoms.info["charge"] = charge
    return atoms
