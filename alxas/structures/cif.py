"""Crystallographic information files, parsed by gemmi. Each data block with atoms is a frame."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, TextIO

import gemmi
import numpy as np
from ase import Atoms
from ase.cell import Cell

from alxas.structures.atom_names import number_of_symbol, numbers_of_sites
from alxas.structures.checks import cell_fault
from alxas.structures.neighbours import close_pairs
from alxas.structures.pdb import models_of
from alxas.structures.text import Frame, attempt
from alxas.structures.unit_cells import filled_cell

_OPERATIONS = "space_group_symop_operation_xyz", "symmetry_equiv_pos_as_xyz"
_HALL = "space_group_name_hall", "symmetry_space_group_name_hall"
_SYMBOL = "space_group_name_h-m_alt", "symmetry_space_group_name_h-m", "space_group_name_h-m_full"
_NUMBER = "space_group_it_number", "symmetry_int_tables_number"
_TYPOGRAPHY = str.maketrans("−–‘’“”\u00a0", "--''\"\" ")
_SQUEEZED = 0.9  # of the closest contact that another setting gives, or of a covalent bond if that is shorter


class _Items:
    """A block's values by tag, in lower case and with `_` for `.`. Unknown values, `?` and `.`, are empty."""

    def __init__(self, block: gemmi.cif.Block) -> None:
        self._block = block
        items: list[Any] = list(block)
        tags = [item.pair[0] for item in items if item.pair]
        tags += [tag for item in items if item.loop for tag in item.loop.tags]
        self._tags = {tag[1:].lower().replace(".", "_"): tag for tag in tags}

    def column(self, *names: str) -> list[str]:
        """The values of the first of these tags that has any."""
        for name in filter(self._tags.__contains__, names):
            values = [gemmi.cif.as_string(value).strip() for value in self._block.find_values(self._tags[name])]
            if any(values):
                return values
        return []

    def text(self, *names: str) -> str:
        return "".join(self.column(*names)[:1])

    def numbers(self, name: str, default: float | None = None) -> np.ndarray:
        """Without their uncertainties: 5.43(2) is 5.43."""
        texts = self.column(name) or [""]
        numbers = np.array([gemmi.cif.as_number(text.rstrip(",").replace(",", ".")) for text in texts])
        for row in np.flatnonzero(np.isnan(numbers)):
            if texts[row] or default is None:
                raise ValueError(
                    f"_{name} must be a number, but is {repr(texts[row][:20]) if texts[row] else 'missing'}."
                )
            numbers[row] = default
        return numbers


def read_cif(file: TextIO) -> Iterator[Frame]:
    try:
        document = gemmi.cif.read_string(_ascii(file.read()), check_level=0)
    except (ValueError, RuntimeError) as error:
        place = re.sub(r"^\w+:(\d+)\S*", r"line \1:", str(error))
        raise ValueError(f"it breaks CIF's syntax ({place:.100}).") from None
    for block in document:
        items = _Items(block)
        if block.find_values("_atom_site.Cartn_x") and block.find_values("_atom_site.label_asym_id"):  # mmCIF
            yield from models_of(gemmi.make_structure_from_block(block))
        elif items.column("atom_site_fract_x", "atom_site_cartn_x"):
            yield attempt(_structure, items)


def _ascii(text: str) -> str:
    """CIF's syntax allows other characters only inside quotes, where none of them matters here."""
    return text.translate(_TYPOGRAPHY).encode("ascii", "replace").decode()


def _structure(items: _Items) -> Atoms:
    unit = _listed_atoms(items)
    if not unit.pbc.any():
        return unit
    if fault := cell_fault(unit[:1]):
        raise ValueError(fault)
    settings = _settings(items, unit.cell)
    cells = {name: filled_cell(unit, operations) for name, operations in settings.items()}
    return _the_one_meant(cells, _formula(items))


def _listed_atoms(items: _Items) -> Atoms:
    labels = np.array(items.column("atom_site_label", "atom_site_type_symbol"))
    types = np.array(items.column("atom_site_type_symbol") or [""] * len(labels))
    fractional = bool(items.column("atom_site_fract_x"))
    coordinates = [items.numbers(f"atom_site_{'fract' if fractional else 'cartn'}_{axis}") for axis in "xyz"]
    if any(len(column) != len(labels) for column in (types, *coordinates)):
        raise ValueError("each of its sites needs an _atom_site_label and three coordinates.")

    # Sites such as the centre of a ring, or one that refined to nothing, hold no atom.
    occupancies = np.broadcast_to(items.numbers("atom_site_occupancy", 1.0), len(labels))
    flags = items.column("atom_site_calc_flag") or [""] * len(labels)
    real = np.flatnonzero((occupancies != 0) & (np.array(flags) != "dum"))
    if not len(real):
        raise ValueError("none of its sites is occupied.")
    atoms = Atoms(numbers_of_sites(labels[real].tolist(), types[real].tolist(), _formula(items).keys()))
    atoms.positions = np.transpose(coordinates)[real]
    atoms.new_array("occupancy", occupancies[real])

    if fractional or items.column("cell_length_a"):
        lengths = [items.numbers(f"cell_length_{axis}")[0] for axis in "abc"]
        angles = [items.numbers(f"cell_angle_{angle}", 90.0)[0] for angle in ("alpha", "beta", "gamma")]
        if min(*lengths, *angles) <= 0 or max(angles) >= 180 or not gemmi.UnitCell(*lengths, *angles).volume > 0:
            raise ValueError("its lengths and angles describe no cell.")
        atoms.cell = Cell.fromcellpar([*lengths, *angles])
        atoms.pbc = True
    if fractional:
        atoms.positions = atoms.positions @ atoms.cell.array
    return atoms


def _formula(items: _Items) -> dict[str, float]:
    """The stated number of atoms of each element; empty if there is no formula."""
    counts = defaultdict[str, float](float)
    text = items.text("chemical_formula_sum", "chemical_formula_structural")
    capitals = text.isupper() and all(map(number_of_symbol, re.findall(r"[A-Z]+", text)))
    for symbol, count in re.findall(r"([A-Z][a-z]?)(\d*\.?\d+)?", text.title() if capitals else text):
        counts[symbol] += float(count or 1)
    return dict(counts)


def _settings(items: _Items, cell: Cell) -> dict[str, list[gemmi.Op]]:
    """The operations of each setting that the block may mean. Listed operations outrank any name."""
    listed = [_operation(text) for text in items.column(*_OPERATIONS)]
    named = _named_groups(items, cell)
    if len(listed) > 1:
        # Some programs leave the centring, or all but the generators, to the reader.
        for group in named:
            if _triplets(listed) < _triplets(list(group.operations())):
                return {group.xhm(): list(group.operations())}
    if listed:
        return {"listed": listed}
    if hall := items.text(*_HALL):
        try:
            return {hall: list(gemmi.symops_from_hall(hall))}
        except ValueError, RuntimeError:
            pass
    if not named and (name := items.text(*_SYMBOL, *_HALL, *_NUMBER)):
        raise ValueError(f"its space group {name[:30]!r} is unknown. List the symmetry operations.")
    return {group.xhm(): list(group.operations()) for group in named} or {"P 1": [gemmi.Op()]}


def _operation(text: str) -> gemmi.Op:
    try:
        return gemmi.Op(text.lower())
    except ValueError, RuntimeError:
        raise ValueError(f"{text[:40]!r} is not a symmetry operation.") from None


def _triplets(operations: list[gemmi.Op]) -> set[str]:
    return {operation.wrap().triplet() for operation in operations}


def _named_groups(items: _Items, cell: Cell) -> list[gemmi.SpaceGroup]:
    """The group of the Hermann–Mauguin symbol or else the number: twice, if it has two origins and none is named."""
    name = items.text(*_SYMBOL) or items.text(*_NUMBER)
    if not name:
        return []
    name = re.sub(r"(?<=\d)_(?=\d)|[()]", "", name)
    name = re.sub(r"(?<=\w)\s*:?([SZ])$", lambda match: ":1" if match[1] == "S" else ":2", name)  # as in the ICSD
    alpha, _, gamma = cell.angles()
    if name.isdecimal() and 1 <= int(name) <= 230:
        name = gemmi.find_spacegroup_by_number(int(name)).hm
    group = gemmi.find_spacegroup_by_name(name, alpha, gamma)
    if group is None:
        return []
    if group.ext not in "12" or ":" in name:
        return [group]
    code = items.text("space_group_it_coordinate_system_code", "symmetry_space_group_setting")[:1]
    return [gemmi.SpaceGroup(f"{group.hm}:{origin}") for origin in (code if code in ("1", "2") else "12")]


def _the_one_meant(cells: dict[str, Atoms], formula: dict[str, float]) -> Atoms:
    """A wrong origin gives another composition, or atoms that are squeezed together."""
    if len(cells) > 1:
        cells = {name: atoms for name, atoms in cells.items() if _has_formula(atoms, formula)} or cells
        closest = {name: close_pairs(atoms, 1.0).ratios.min(initial=1.0) for name, atoms in cells.items()}
        cells = {name: atoms for name, atoms in cells.items() if closest[name] >= _SQUEEZED * max(closest.values())}
    if len(cells) > 1 and not _same_distances(*cells.values()):
        choices = " or ".join(map(repr, cells))
        raise ValueError(f"its space group has two origins, and both are plausible. Name it as {choices}.")
    return next(iter(cells.values()))


def _has_formula(atoms: Atoms, formula: dict[str, float]) -> bool:
    counts = Counter(atoms.symbols)
    shares = [formula.get(symbol, 0) / count for symbol, count in counts.items() if symbol != "H"]
    return bool(shares) and 0 < max(shares) < 1.02 * min(shares)


def _same_distances(one: Atoms, other: Atoms) -> bool:
    first, second = (np.sort(close_pairs(atoms, 2.0).ratios) for atoms in (one, other))
    return first.shape == second.shape and np.allclose(first, second, atol=1e-3)
