"""Structures from users' files and from SMILES, checked one frame at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from ase import Atoms

from alxas.errors import AlxasError
from alxas.files import DAMAGED_COMPRESSION, files_in, open_text, printable, suffix_of
from alxas.structures.checks import fault_in
from alxas.structures.other_formats import from_smiles, read_gro, read_sdf, read_smiles, read_with_ase
from alxas.structures.sites import Site, element, geometry_key, sites_of
from alxas.structures.text import Frame
from alxas.structures.xyz import read_xyz

Source = str | Path
OnBadFrame = Callable[[str], None]
SMILES_PREFIX = "smiles:"
_KINDS = {
    ".xyz": "xyz", ".extxyz": "xyz", ".txt": "xyz", ".cif": "cif", ".mmcif": "cif", ".pdb": "proteindatabank",
    ".ent": "proteindatabank", ".gro": "gromacs", ".sdf": "sdf", ".mol": "sdf", ".smi": "smiles",
    ".lammpstrj": "lammps-dump-text",
}  # fmt: skip
_SUFFIXES = sorted({*_KINDS, ".traj", ".vasp"} - {".txt"})
"""Of the files that are taken from a folder."""


def refuse(message: str) -> None:
    raise AlxasError(message)


def read_structures(*sources: Source, as_is: bool = False, on_bad: OnBadFrame = refuse) -> Iterator[Atoms]:
    """Every frame of the files, folders or `smiles:CCO` texts, with a `name` and its `origin` in `info`.

    `on_bad` is told of each frame that cannot be used, by index. If it returns, reading goes on.
    """
    for source in _expanded(sources):
        place = printable(str(source))
        stem = printable(_stem(source))
        index = -1
        for index, frame in enumerate(_frames(source)):
            origin = f"{place}, frame {index}"
            if isinstance(frame, ValueError):
                on_bad(f"{origin}: {frame}")
            elif fault := fault_in(frame, as_is):
                on_bad(f"{origin}: {fault}")
            else:
                frame.info["origin"] = origin
                if "name" not in frame.info:
                    frame.info["name"] = _default_name(frame, stem, index)
                yield frame
        if index < 0:
            on_bad(f"{place}: no structure found. An XYZ file starts with its number of atoms; a CIF lists atom sites.")


def read_sites(*sources: Source, absorber: str, as_is: bool = False, on_bad: OnBadFrame = refuse) -> Iterator[Site]:
    """The absorber's sites in every frame. A frame without one counts as bad."""
    absorber = element(absorber)
    for atoms in read_structures(*sources, as_is=as_is, on_bad=on_bad):
        if not (sites := sites_of(atoms, absorber)):
            named = atoms.info.get("absorber_index")
            what = f"{atoms.get_chemical_formula()} has no" if named is None else f"its absorber_index {named} is not a"
            on_bad(f"{atoms.info['origin']}: {what} {absorber} atom. Check the absorber.")
        yield from sites


def _default_name(frame: Atoms, stem: str, index: int) -> str:
    """Labels have a frame per site, so they are named by geometry: splits then keep a molecule's sites together."""
    if "xanes_mu" in frame.info:
        return f"{stem}_{geometry_key(frame)[:8]}"
    return f"{stem}_{index}" if index else stem


def _stem(source: Source) -> str:
    return source.removeprefix(SMILES_PREFIX) if isinstance(source, str) else Path(source.name.removesuffix(".gz")).stem


def _expanded(sources: Iterable[Source]) -> list[Source]:
    """Paths, and SMILES as text. Made whole first, so that a mistyped last file stops the work before it starts."""
    found: list[Source] = []
    for source in sources:
        path = Path(source)
        if str(source).startswith(SMILES_PREFIX):
            found.append(str(source))
        elif not path.exists():
            raise AlxasError(f"{printable(str(source))}: no such file. A SMILES is written as smiles:CCO.")
        elif not path.is_dir():
            found.append(path)
        elif files := [file for file in files_in(path) if suffix_of(file) in _SUFFIXES]:
            found.extend(files)
        else:
            raise AlxasError(f"{source}: this folder holds no structure file ({' '.join(_SUFFIXES)}).")
    return found


def _frames(source: Source) -> Iterator[Frame]:
    if isinstance(source, str):
        yield from_smiles(printable(source.removeprefix(SMILES_PREFIX)))
        return
    try:
        kind = _KINDS.get(suffix_of(source)) or _kind_by_ase(source)
        if reader := _reader_of(kind):
            with open_text(source) as file:
                yield from reader(file)
        else:
            yield from read_with_ase(source.absolute(), kind)
    except ValueError as error:
        yield error
    except DAMAGED_COMPRESSION as error:
        yield ValueError(f"its compression is damaged ({error}).")
    except OSError as error:
        yield ValueError(f"it cannot be read ({error.strerror or error}).")


def _kind_by_ase(path: Path) -> str:
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    try:
        kind = str(filetype(str(path.absolute())))
    except UnknownFileTypeError:
        kind = ""
    if kind not in ioformats:
        raise ValueError(f"it is empty, or its format is unknown. Name it by its format: {' '.join(_SUFFIXES)}.")
    return kind


def _reader_of(kind: str) -> Callable[[TextIO], Iterator[Frame]] | None:
    """Ours for a format, by ASE's name for it. gemmi is loaded only when it is needed."""
    if kind == "cif":
        from alxas.structures.cif import read_cif

        return read_cif
    if kind == "proteindatabank":
        from alxas.structures.pdb import read_pdb

        return read_pdb
    readers = {"extxyz": read_xyz, "xyz": read_xyz, "sdf": read_sdf, "mol": read_sdf, "gromacs": read_gro}
    return read_smiles if kind == "smiles" else readers.get(kind)
