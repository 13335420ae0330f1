"""Plain and extended XYZ, streamed. A bad frame is reported and the frames after it are still read.

ASE's reader stops at the first bad frame, rejects QM9's own files, and spends milliseconds on a line of spectra.
"""

import io
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from alxas.files import open_binary
from alxas.structures.sites import charge_info, is_periodic

_PAIR = re.compile(r'([\w.-]+)\s*=\s*(?:"([^"\\]*(?:\\.[^"\\]*)*)"|(\S+))')
_COUNT = re.compile(r"\s*(\d{1,9})[\s,;]*(?:atoms\s*)?", re.IGNORECASE)
_SYMBOL = re.compile(r"([A-Za-z]{1,2})[\d_+'-]*")
_ATOM_LINE = re.compile(r"\s*[A-Za-z]{1,2}\d*(?:\s+[-+]?\d*\.\d+\S*){3}")
_SYMBOLS = [symbol.encode() for symbol in chemical_symbols]
_SPACED = bytes.maketrans(b",", b" ")


def read_xyz(path: Path) -> Iterator[Atoms | ValueError]:
    """Each frame, or what is wrong with it. Keys of the comment line arrive in `info`, as text."""
    with io.TextIOWrapper(open_binary(path, "rb"), encoding="utf-8-sig", errors="replace") as file:
        count, lines = None, list[str]()
        for line in file:
            # The line after the count is a comment whatever it holds; elsewhere a lone integer opens a frame.
            if (count is None or lines) and len(line) < 24 and (opening := _COUNT.fullmatch(line)):
                if count is not None:
                    yield _frame(count, lines)
                count, lines = int(opening[1]), []
            elif count is not None and (not lines or not line.isspace()):
                lines.append(line)
        if count is not None:
            yield _frame(count, lines)


def _frame(count: int, lines: list[str]) -> Atoms | ValueError:
    try:
        return _parse_frame(count, lines)
    except ValueError as error:
        return error


def _parse_frame(count: int, lines: list[str]) -> Atoms:
    if len(lines) != count + 1 or not count:
        lines = _without_extras(count, lines)
    info: dict[str, Any] = {key.lower(): bare or _unescape(quoted) for key, quoted, bare in _PAIR.findall(lines[0])}
    species, position = _columns(info.pop("properties", "species:S:1:pos:R:3"))
    try:
        columns = list(zip(*map(str.split, lines[1:]), strict=False))
        positions = np.array(list(map(float, columns[position] + columns[position + 1] + columns[position + 2])))
        symbols = columns[species]
        positions = positions.reshape(3, count).T
    except (ValueError, IndexError):
        rows = [_loose_fields(line) for line in lines[1:]]
        positions = np.array([_coordinates(row, position, index) for index, row in enumerate(rows)])
        symbols = tuple("".join(row[species : species + 1]) for row in rows)
    if "absorber_index" in info:
        if not info["absorber_index"].isdecimal() or int(info["absorber_index"]) >= count:
            raise ValueError(f"absorber_index={info['absorber_index']} is not an atom from 0 to {count - 1}.")
        info["absorber_index"] = int(info["absorber_index"])
    if (occupancy := info.pop("occupancy", "")).startswith("_JSON {"):  # as ASE converts a CIF
        info["occupancy"] = orjson.loads(occupancy.removeprefix("_JSON"))
    cell = numbers_in(info.pop("lattice")).reshape(3, 3) if "lattice" in info else None
    flags = _flags(info.pop("pbc", "F" if cell is None else "T"))
    return Atoms(numbers=_atomic_numbers(symbols), positions=positions, cell=cell, pbc=flags, info=info)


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
def _columns(properties: str) -> tuple[int, int]:
    fields = properties.lower().split(":")
    starts = dict(zip(fields[::3], np.cumsum([0, *map(int, fields[2::3])]).tolist(), strict=False))
    if "pos" not in starts or not starts.keys() & {"species", "z"}:
        raise ValueError("its Properties name no species or no pos column.")
    return starts.get("species", starts.get("z", 0)), starts["pos"]


@lru_cache
def _flags(pbc: str) -> np.ndarray:
    return np.array([flag in "Tt1" for flag in re.findall(r"\b[TtFf01]", pbc)])


@lru_cache(maxsize=16)
def _atomic_numbers(symbols: tuple[str, ...]) -> np.ndarray:
    return np.array([_atomic_number(symbol) for symbol in symbols])


@lru_cache(maxsize=1024)
def _atomic_number(token: str) -> int:
    if token.isdecimal() and int(token) < 119:
        return int(token)
    symbol = match[1].title() if (match := _SYMBOL.fullmatch(token)) else ""
    if (number := {"D": 1, "T": 1}.get(symbol, atomic_numbers.get(symbol))) is None:
        raise ValueError(f"{token[:20]!r} is not an element.")
    return int(number)


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text


def numbers_in(text: str) -> np.ndarray:
    return np.array(text.removeprefix("_JSON").replace(",", " ").strip("[] ").split(), float)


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
