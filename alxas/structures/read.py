"""Structures from users' files and from SMILES, checked one frame at a time."""

import gzip
import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from ase import Atoms

from alxas.errors import AlxasError
from alxas.files import open_binary, suffix_of
from alxas.structures.checks import fault_in
from alxas.structures.sites import Site, element, geometry_key, sites_of
from alxas.structures.xyz import read_xyz

Source = str | Path
OnBadFrame = Callable[[str], None]
SMILES_PREFIX = "smiles:"
_SUFFIXES = {".xyz", ".extxyz", ".pdb", ".sdf", ".mol", ".cif", ".traj", ".vasp", ".gro", ".smi"}


def refuse(message: str) -> None:
    raise AlxasError(message)


def read_structures(*sources: Source, as_is: bool = False, on_bad: OnBadFrame = refuse) -> Iterator[Atoms]:
    """Every frame of the files, folders or `smiles:CCO` texts, with a `name` and its `origin` in `info`.

    `on_bad` is told of each frame that cannot be used, by index. If it returns, reading goes on.
    """
    for source in _expanded(sources):
        index, place, stem = -1, str(source), _stem(source)
        for index, frame in enumerate(_frames(source)):
            origin = f"{place}, frame {index}"
            if fault := str(frame) if isinstance(frame, ValueError) else fault_in(frame, as_is):
                on_bad(f"{origin}: {fault}")
            elif not isinstance(frame, ValueError):
                frame.info["origin"] = origin
                if "name" not in frame.info:
                    frame.info["name"] = _default_name(frame, stem, index)
                yield frame
        if index < 0:
            on_bad(f"{source}: no structure found. An XYZ file is UTF-8 text that starts with its number of atoms.")


def read_sites(*sources: Source, absorber: str, as_is: bool = False, on_bad: OnBadFrame = refuse) -> Iterator[Site]:
    """The absorber's sites in every frame. A frame without one counts as bad."""
    absorber = element(absorber)
    for atoms in read_structures(*sources, as_is=as_is, on_bad=on_bad):
        if not (sites := sites_of(atoms, absorber)):
            named = atoms.info.get("absorber_index")
            what = f"{atoms.get_chemical_formula()} has no" if named is None else f"its absorber_index {named} is not a"
            on_bad(f"{atoms.info['origin']}: {what} {absorber} atom. Check --absorber.")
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
            raise AlxasError(f"{source}: no such file. A SMILES is written as smiles:CCO.")
        elif not path.is_dir():
            found.append(path)
        elif files := sorted(file for file in path.iterdir() if suffix_of(file) in _SUFFIXES):
            found.extend(files)
        else:
            raise AlxasError(f"{source}: this folder holds no structure file ({' '.join(sorted(_SUFFIXES))}).")
    return found


def _frames(source: Source) -> Iterator[Atoms | ValueError]:
    if isinstance(source, str):
        yield _from_smiles(source.removeprefix(SMILES_PREFIX))
    elif suffix_of(source) == ".smi":
        lines = source.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        yield from (_from_smiles(line.strip()) for line in lines if line.strip())
    elif suffix_of(source) in (".xyz", ".extxyz", ".txt"):
        try:
            yield from read_xyz(source)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            yield ValueError(f"its compression is damaged ({error}).")
    else:
        yield from _through_ase(source)


def _through_ase(path: Path) -> Iterator[Atoms | ValueError]:
    import ase.io

    try:
        with warnings.catch_warnings(action="ignore"):
            if suffix_of(path) in (".sdf", ".mol"):
                yield from _sdf_records(path)
                return
            for atoms in ase.io.iread(path, do_not_split_by_at_sign=True):
                # A PDB file of a molecule carries the placeholder cell 1 1 1.
                if np.allclose(atoms.cell.lengths(), 1):
                    atoms.pbc = False
                yield atoms
    except Exception as error:  # ASE's many readers raise whatever their parsing runs into
        yield _unreadable(error)


def _sdf_records(path: Path) -> Iterator[Atoms | ValueError]:
    """ASE reads only the first record of an SDF file."""
    from ase.io.mol import read_mol

    with open_binary(path, "rb") as file:
        records = re.split(r"\$\$\$\$.*\n?", file.read().decode("utf-8-sig", "replace"))
    for record in filter(str.strip, records):
        try:
            if "V3000" in record or record.splitlines()[1][20:22] == "2D":
                yield ValueError("it is a 2D drawing or a V3000 record. Save it with 3D coordinates, as V2000 or XYZ.")
            else:
                yield read_mol(io.StringIO(record))
        except (ValueError, KeyError, IndexError) as error:
            yield _unreadable(error)


def _unreadable(error: Exception) -> ValueError:
    return ValueError(f"it cannot be read as a structure ({type(error).__name__}: {error!s:.100}).")


def _from_smiles(smiles: str) -> Atoms | ValueError:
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
    return Atoms(numbers, molecule.GetConformer().GetPositions(), info={"name": name})
