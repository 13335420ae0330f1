"""Plain and extended XYZ, streamed. A bad frame is reported and the frames after it are still read.

ASE's reader stops at the first bad frame, rejects QM9's own files, and spends milliseconds on a line of spectra.
The specification of extended XYZ is in the README of libAtoms/extxyz.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TextIO

import numpy as np
import orjson
from ase import Atoms
from ase.data import chemical_symbols

from alxas.structures.atom_names import NUMERIC_TYPES, could_be_organic, number_of_symbol, numbers_of_names
from alxas.structures.checks import cell_fault
from alxas.structures.sites import charge_info, is_periodic
from alxas.structures.text import Frame, attempt

_PAIR = re.compile(
    r"""([\w.-]+)"?\s*=\s*(?:
        "( [^"]*+(?<!\\) | [^"\\]*(?:\\.[^"\\]*)* )"  # quoted; the first form is a shortcut, five times as fast
        | ( (?: \[(?:[^][]|\[[^][]*\])*+\] | \{[^{}]*\} | '[^']*' ) (?![^\s,;]) | \S+ )  # an array, a matrix, or bare
    )""",
    re.VERBOSE,
)
_COUNT = re.compile(r'\s*"?(\d{1,9})"?[\s,;]*(?:atoms\s*)?', re.IGNORECASE)
_SYMBOL = re.compile(r"([A-Za-z]{1,2})[\d_+'-]*")
_ATOM_LINE = re.compile(r"\s*[A-Za-z]{1,2}\d*(?:\s+[-+]?\d*\.\d+\S*){3}")
_LATTICE_LINE = re.compile(r"\s*(?:VEC[123]|TV)\b", re.IGNORECASE)
_LAMMPS_COMMENT = "Atoms. Timestep"
_SYMBOLS = [symbol.encode() for symbol in chemical_symbols]
_SPACED = bytes.maketrans(b",", b" ")
_UNBRACKETED = str.maketrans("[]{}',dD", "      ee")


class _Columns(NamedTuple):
    """Where in an atom's line each property starts."""

    species: int
    position: int
    occupancy: int | None
    says_atomic_number: bool


def read_xyz(file: TextIO) -> Iterator[Frame]:
    """Keys of the comment line arrive in `info`: `absorber_index` and `charge` as numbers, the rest as text."""
    count = None
    lines: list[str] = []
    elements: dict[tuple[str, ...], np.ndarray] = {}
    for line in file:
        # The line after the count is a comment whatever it holds; elsewhere a lone integer opens a frame.
        if len(line) < 24 and (count is None or lines) and (opening := _COUNT.fullmatch(line)):
            if count is not None:
                yield attempt(_frame, count, lines, elements)
            count = int(opening[1])
            lines = []
        elif count is not None and (not lines or not line.isspace()):
            lines.append(line)
    if count is not None:
        yield attempt(_frame, count, lines, elements)


def _frame(count: int, lines: list[str], elements: dict[tuple[str, ...], np.ndarray]) -> Atoms:
    """`elements` keeps the atomic numbers of the last frame's names, which a trajectory's frames share."""
    vectors: list[list[float]] = []
    while len(lines) > 1 and _LATTICE_LINE.match(lines[-1]):
        vectors.insert(0, _coordinates(_loose_fields(lines.pop()), 1, len(lines) - 1))
    if vectors and count == len(lines) - 1 + len(vectors):
        count -= len(vectors)
    if len(lines) != count + 1 or not count:
        lines = _without_extras(count, lines)

    info: dict[str, Any] = {key.lower(): bare or _unescape(quoted) for key, quoted, bare in _PAIR.findall(lines[0])}
    columns = _columns(info.pop("properties", "species:S:1:pos:R:3"))
    names, positions = _atom_table(lines[1:], columns)
    cell, pbc = _lattice(info, vectors)
    _convert_known_keys(info, count)
    if (numbers := elements.get(names)) is None:
        if names[0].isdecimal() and not columns.says_atomic_number and _are_types(names, lines[0]):
            raise ValueError(NUMERIC_TYPES)
        elements.clear()
        numbers = elements[names] = _atomic_numbers(names, positions, cell, pbc)
    atoms = Atoms(numbers=numbers, positions=positions, cell=cell, pbc=pbc, info=info)
    if "charge" in info:
        atoms.info["charge"] = charge_info(atoms).get("charge", 0)
    if columns.occupancy is not None:
        atoms.new_array("occupancy", _occupancies(lines[1:], columns.occupancy))
    return atoms


def _occupancies(lines: list[str], column: int) -> np.ndarray:
    try:
        occupancies = np.array([_loose_fields(line)[column] for line in lines], float)
    except ValueError, IndexError:
        raise ValueError("its Properties name an occupancy, but not every atom has one.") from None
    if occupancies.any() and not occupancies.all():  # all are zero where a program knew nothing of them
        raise ValueError(f"atom {np.abs(occupancies).argmin()} has the occupancy 0. Remove it, or make that 1.")
    return occupancies


def _atom_table(lines: list[str], columns: _Columns) -> tuple[tuple[str, ...], np.ndarray]:
    """The atoms' names and positions (N, 3)."""
    species, position = columns.species, columns.position
    try:
        table = list(zip(*map(str.split, lines), strict=False))
        coordinates = _as_numbers(",".join(table[position] + table[position + 1] + table[position + 2]))
        return table[species], coordinates.reshape(3, len(lines)).T
    except ValueError, IndexError:
        rows = [_loose_fields(line) for line in lines]
        positions = np.array([_coordinates(row, position, index) for index, row in enumerate(rows)])
        return tuple("".join(row[species : species + 1]) for row in rows), positions


def _lattice(info: dict[str, Any], vectors: list[list[float]]) -> tuple[np.ndarray | None, np.ndarray]:
    """The cell (3, 3) and the periodic directions (3,), from the comment's keys or from lines of lattice vectors."""
    if "lattice" in info:
        text = info.pop("lattice")
        try:
            numbers = numbers_in(text)
            cell = np.diag(numbers) if len(numbers) == 3 else numbers.reshape(3, 3)
        except ValueError:
            raise ValueError(f"its Lattice must be nine numbers, not {text[:60]!r}.") from None
        return cell, _flags(info.pop("pbc", "T"))
    if vectors:
        return np.array([*vectors, [0, 0, 0], [0, 0, 0]][:3]), np.arange(3) < len(vectors)
    return None, _flags(info.pop("pbc", "F"))


def _convert_known_keys(info: dict[str, Any], count: int) -> None:
    if "absorber_index" in info:
        if not info["absorber_index"].isdecimal() or int(info["absorber_index"]) >= count:
            raise ValueError(f"absorber_index={info['absorber_index']} is not an atom from 0 to {count - 1}.")
        info["absorber_index"] = int(info["absorber_index"])
    if "total_charge" in info:
        info.setdefault("charge", info["total_charge"])
    if (occupancy := info.pop("occupancy", "")).startswith("_JSON {"):  # as ASE converts a CIF
        info["occupancy"] = orjson.loads(occupancy.removeprefix("_JSON"))


def _without_extras(count: int, lines: list[str]) -> list[str]:
    """The comment and the atom lines of a frame that lacks the first, or has more lines after the last."""
    if len(lines) == count and lines and _ATOM_LINE.match(lines[0]):
        lines = ["", *lines]
    found = len(lines[1 : count + 1]) + sum(bool(_ATOM_LINE.match(line)) for line in lines[count + 1 :])
    if found != count or not count:
        raise ValueError(f"it declares {count} atoms but has {found} atom lines.")
    return lines[: count + 1]


def _loose_fields(line: str) -> list[str]:
    """An atom line with commas or semicolons, decimal commas, or Mathematica's and Fortran's exponents."""
    line = re.sub(r"\*\^|(?<=\d)[dD](?=[-+]?\d)", "e", line).replace("−", "-").replace('"', "")
    line = line.replace(",", " " if "." in line or re.match(r"\s*\w+,", line) else ".")
    return line.replace(";", " ").split()


def _coordinates(row: list[str], position: int, index: int) -> list[float]:
    try:
        x, y, z = map(float, row[position : position + 3])
    except ValueError:
        raise ValueError(f"atom {index} needs an element and three coordinates, not {' '.join(row)[:60]!r}.") from None
    return [x, y, z]


@lru_cache
def _columns(properties: str) -> _Columns:
    fields = properties.lower().split(":")
    if not all(width.isdecimal() for width in fields[2::3]):
        raise ValueError(f"its Properties must be triples of name:type:columns, not {properties[:60]!r}.")
    starts = dict(zip(fields[::3], np.cumsum([0, *map(int, fields[2::3])]).tolist(), strict=False))

    def start_of(*names: str) -> int | None:
        return next((starts[name] for name in names if name in starts), None)

    species = start_of("z", "species", "element")
    position = start_of("pos", "positions")
    if species is None and "type" in starts:
        raise ValueError(NUMERIC_TYPES)
    if species is None or position is None:
        raise ValueError("its Properties name no species or no pos column.")
    return _Columns(species, position, start_of("occupancy", "occupancies", "occ"), "z" in starts)


@lru_cache
def _flags(pbc: str) -> np.ndarray:
    flags = [flag in "Tt1" for flag in re.findall(r"\b[TtFf01]", pbc.removeprefix("_JSON"))]
    if len(flags) not in (1, 3):
        raise ValueError(f'its pbc must be three flags, such as "T T F", not {pbc[:40]!r}.')
    return np.broadcast_to(flags, 3)


def _are_types(names: tuple[str, ...], comment: str) -> bool:
    """A simulation's types count up from 1. As atomic numbers they would be H, He, Li and so on."""
    return comment.strip().startswith(_LAMMPS_COMMENT) or {"1", "2"} <= set(names)


def _atomic_numbers(
    names: tuple[str, ...], positions: np.ndarray, cell: np.ndarray | None, pbc: np.ndarray
) -> np.ndarray:
    numbers = [_atomic_number(name) for name in names]
    if None not in numbers:
        return np.array(numbers)
    atoms = Atoms(positions=np.nan_to_num(positions), cell=cell, pbc=pbc)
    if fault := cell_fault(atoms):
        raise ValueError(fault)
    spelled = [
        name if number is None else chemical_symbols[number] for name, number in zip(names, numbers, strict=True)
    ]
    return numbers_of_names(spelled, atoms)


@lru_cache(maxsize=1024)
def _atomic_number(name: str) -> int | None:
    """None for a name such as CA or OW, whose element depends on the atom's neighbours."""
    if name.isdecimal() and int(name) < len(chemical_symbols):
        return int(name)
    if could_be_organic(name):
        return None
    match = _SYMBOL.fullmatch(name.strip("\"'"))
    if match is None or (number := number_of_symbol(match[1])) is None:
        raise ValueError(f"{name[:20]!r} is not an element.")
    return number


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], text) if "\\" in text else text


def numbers_in(text: str) -> np.ndarray:
    """The numbers of an array in any of extended XYZ's styles, flat."""
    try:
        return _as_numbers(text.replace(" ", ","))
    except ValueError:
        return np.array(text.removeprefix("_JSON").translate(_UNBRACKETED).split(), float)


def _as_numbers(text: str) -> np.ndarray:
    """From between commas. JSON's parser is three times as fast as `float`, but knows no `+1` and no `.5`."""
    if not ('"' in text or "t" in text or "f" in text or "n" in text):  # JSON's strings, true, false and null
        with suppress(ValueError, TypeError):
            numbers = orjson.loads(f"[{text}]")
            return np.fromiter(numbers, float, len(numbers))
    return np.array(text.split(","), float)


def format_numbers(values: np.ndarray) -> bytes:
    """The shortest digits that read back to the same values, with spaces between them and `] [` between rows."""
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[values.ndim : -values.ndim].translate(_SPACED)


def format_atoms(atoms: Atoms) -> bytes:
    return _atom_lines(atoms.numbers.tobytes()) % tuple(format_numbers(atoms.positions).split(b"] ["))


@lru_cache(maxsize=16)
def _atom_lines(numbers: bytes) -> bytes:
    return b"".join([_SYMBOLS[number] + b" %s\n" for number in np.frombuffer(numbers, int).tolist()])


def format_frame(atoms: Atoms, info: Mapping[str, object], body: bytes | None = None) -> bytes:
    """One frame of extended XYZ. `body` is `format_atoms(atoms)`, for callers that write a structure many times."""
    parts = [b"%d\nProperties=species:S:1:pos:R:3" % len(atoms)]
    if is_periodic(atoms):
        info = {"Lattice": atoms.cell.array.ravel(), "pbc": " ".join("FT"[flag] for flag in atoms.pbc.tolist()), **info}
    for key, value in {**info, **charge_info(atoms)}.items():
        if isinstance(value, np.ndarray):
            value = format_numbers(value)
        elif not isinstance(value, bytes):
            value = " ".join(str(value).splitlines()).replace("\\", r"\\").replace('"', r"\"").encode()
        parts += b" ", key.encode(), b'="', value, b'"'
    return b"".join([*parts, b"\n", body or format_atoms(atoms)])
