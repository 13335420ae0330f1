"""Labels from FEFF runs that were made elsewhere."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import Atoms

from alxas.dataset.labels import Result, Theory
from alxas.dataset.template import Template
from alxas.files import open_text
from alxas.oracle.feff import result_of
from alxas.oracle.feff_output import engine_of
from alxas.oracle.job import read_files
from alxas.structures.read import OnBadFrame, refuse
from alxas.structures.sites import Site


def read_run_folders(root: Path, on_bad: OnBadFrame = refuse) -> Iterator[Result]:
    """A label or a failure for each folder under `root` that holds a `feff.inp`."""
    for path in sorted(root.rglob("feff.inp")):
        files = read_files(path.parent)
        with open_text(path) as file:
            text = file.read()
        try:
            site, potentials = _parse_structure(text)
        except ValueError, KeyError, IndexError:
            on_bad(f"{path}: its POTENTIALS and ATOMS cannot be read. Runs from a CIF or in k-space are not imported.")
            continue
        recipe = " | ".join([Template.parse(text).recipe, *potentials])
        yield result_of(site, Theory(recipe, engine_of(files)), files)


def _parse_structure(text: str) -> tuple[Site, list[str]]:
    """The site, and the ways in which its potentials depart from ours: they move the spectrum, as cards do."""
    rows: dict[str, list[list[str]]] = {"POTE": [], "ATOM": []}
    card, scale = "", 1.0
    for words in (line.split("*")[0].upper().split() for line in text.splitlines()):
        if words and words[0][0].isalpha():
            card = words[0][:4]
            scale = float(words[1]) if card == "RMUL" else scale
            if card in ("END", "RECI", "CIF"):
                break
        elif words and card in rows and words[0][0] in "+-.0123456789":
            rows[card].append(words)
    numbers = {int(row[0]): int(row[1]) for row in rows["POTE"]}
    kinds = [int(row[3]) for row in rows["ATOM"]]
    atoms = Atoms([numbers[kind] for kind in kinds], scale * np.array([row[:3] for row in rows["ATOM"]], float))
    others = [number for kind, number in numbers.items() if kind]
    departures = {
        "own angular momenta": any(word != "-1" for row in rows["POTE"] for word in row[3:5]),
        "own stoichiometry": any(len(row) > 5 for row in rows["POTE"]),
        "several potentials per element": len(set(others)) < len(others),
    }
    return Site(atoms, kinds.index(0)), [name for name, applies in departures.items() if applies]
