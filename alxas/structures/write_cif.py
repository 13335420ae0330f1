"""A crystal as a CIF: its cell, its space group and its asymmetric unit."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import gemmi
import numpy as np
from ase import Atoms

from alxas.files import plain_name, write_text
from alxas.structures.sites import name_of
from alxas.structures.symmetry import space_group_dataset, symmetrised, symmetry_of

_CELL_TAGS = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]


def write_cif(path: Path, atoms: Atoms, comment: str = "") -> None:
    """Keeps the cell and origin if they are a tabulated setting of the group; otherwise takes the conventional ones."""
    crystal = symmetrised(Atoms(atoms.numbers, atoms.positions, cell=atoms.cell.complete(), pbc=True))
    dataset = space_group_dataset(crystal)
    group = _tabulated_group(crystal, dataset)
    if group is None and dataset is not None:
        crystal = Atoms(dataset.std_types, scaled_positions=dataset.std_positions, cell=dataset.std_lattice, pbc=True)
        group = _setting_of(dataset.hall_number)
    group = group or gemmi.SpaceGroup("P 1")

    lines = ["data_" + plain_name(name_of(atoms) or "crystal", 70)]
    if comment:
        lines.append(f"# {comment}")
    formula = " ".join(f"{symbol}{count}" for symbol, count in crystal.symbols.formula.count().items())
    lines.append(f"_chemical_formula_sum '{formula}'")
    lines += [f"_cell_{tag} {value:.6f}" for tag, value in zip(_CELL_TAGS, crystal.cell.cellpar(), strict=True)]
    lines.append(f"_cell_volume {crystal.get_volume():.4f}")
    lines.append(f"_space_group_name_H-M_alt '{group.xhm()}'")
    lines.append(f"_space_group_IT_number {group.number}")
    lines += ["loop_", "_space_group_symop_operation_xyz"]
    lines += [f"'{operation.triplet()}'" for operation in group.operations()]
    lines += ["loop_", *(f"_atom_site_{tag}" for tag in ("label", "type_symbol", "fract_x", "fract_y", "fract_z"))]
    lines += _asymmetric_unit(crystal)
    write_text(path, "\n".join(lines) + "\n")


def _tabulated_group(crystal: Atoms, dataset: Any) -> gemmi.SpaceGroup | None:
    """The setting that the crystal is in, if the International Tables have it."""
    if dataset is None or np.linalg.det(crystal.cell.array) < 0:  # lengths and angles describe a right-handed cell
        return None
    steps = dataset.translations * gemmi.Op.DEN
    if np.abs(steps - steps.round()).max() > 1e-4:
        return None
    group = _group_of(dataset.rotations, dataset.translations)
    return group if group and group.number == dataset.number else None


def _setting_of(hall_number: int) -> gemmi.SpaceGroup | None:
    import spglib

    with warnings.catch_warnings(action="ignore"):
        operations: Any = spglib.get_symmetry_from_database(hall_number)
    return _group_of(operations["rotations"], operations["translations"])


def _group_of(rotations: np.ndarray, translations: np.ndarray) -> gemmi.SpaceGroup | None:
    operations = []
    for rotation, translation in zip(rotations, translations, strict=True):
        operation = gemmi.Op()
        operation.rot = (rotation * gemmi.Op.DEN).tolist()
        operation.tran = (np.rint(translation * gemmi.Op.DEN).astype(int) % gemmi.Op.DEN).tolist()
        operations.append(operation)
    return gemmi.find_spacegroup_by_ops(gemmi.GroupOps(operations))


def _asymmetric_unit(crystal: Atoms) -> list[str]:
    fractions = crystal.get_scaled_positions().round(7) % 1
    seen = Counter[str]()
    rows = []
    for atom in np.unique(symmetry_of(crystal).atom_orbits()):
        symbol = crystal.symbols[atom]
        seen[symbol] += 1
        x, y, z = fractions[atom]
        rows.append(f"{symbol}{seen[symbol]} {symbol} {x:.7f} {y:.7f} {z:.7f}")
    return rows
