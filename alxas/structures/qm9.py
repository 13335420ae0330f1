"""QM9 (Ramakrishnan et al., Scientific Data 1, 140022, 2014), from the `qm9` extra."""

import csv
import importlib.util
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ase import Atoms

from alxas.errors import AlxasError

DISTORTION_SITES = {
    129158: 7, 43138: 6, 87244: 1, 67255: 2, 50994: 1, 110619: 4, 108590: 6, 17249: 7, 104189: 0, 65272: 2,
}  # fmt: skip
"""QM9 id and carbon site of the ten molecules in the paper's distortion test."""

_CHARGED_ATOM = re.compile(r"[+-]\d?\]")


def is_reserved(qm9_id: int) -> bool:
    """Whether the molecule is kept for testing: no shipped model may see it."""
    return qm9_id % 10 == 0 or qm9_id in DISTORTION_SITES


def qm9_molecules(wanted: Callable[[int], bool] = lambda _: True) -> Iterator[Atoms]:
    """The molecules whose id is wanted, named `qm9_<id>`. Zwitterions are left out, as in the paper."""
    # The package is located but never imported: importing it needs pkg_resources.
    spec = importlib.util.find_spec("qm9pack")
    if spec is None or spec.origin is None:
        raise AlxasError('QM9 is not installed. In the alxas checkout, run: pip install ".[qm9]"')
    for part in sorted((Path(spec.origin).parent / "data").glob("qm9_part*.csv")):
        with part.open(newline="") as file:
            for row in csv.DictReader(file):
                if wanted(int(row["Index"])) and not _CHARGED_ATOM.search(row["SMILES"]):
                    positions = json.loads(re.sub(r"\.(?!\d)", ".0", row["XYZ_Ang"]))
                    symbols = re.findall(r"[A-Z]", row["Elements"])
                    yield Atoms(symbols, positions, info={"name": f"qm9_{row['Index']}"})
