"""Tabulates the free-atom densities from which FEFF starts. They are the output of its own atomic stage: see NOTICE."""

import re
import tempfile
from pathlib import Path

import feff10
import numpy as np
from safetensors.numpy import save_file

from alxas.files import SHIPPED
from alxas.structures.checks import HEAVIEST


def density(number: int) -> np.ndarray:
    """4πρ on FEFF's grid, r = exp(0.05 i − 8.8) bohr."""
    cards = f"EDGE K\nCOREHOLE NONE\nXANES\nPOTENTIALS\n0 6 C\n1 {number} X\nATOMS\n0 0 0 0\n0 0 2 1\nEND\n"
    with tempfile.TemporaryDirectory() as folder:
        stages = [feff10.Stage.RDINP, feff10.Stage.ATOMIC]
        feff10.FeffPipeline(feff10.FeffConfig(folder, feff10.FeffInput.parse(cards), stages)).run()
        table = re.split(r"#H# rho\(r.*\n.*\n", (Path(folder) / "apot.bin").read_text())[1]
    return np.loadtxt(table.splitlines()[:251], np.float32)[:, 1]


def main() -> None:
    densities = np.stack([np.zeros(251, np.float32), *map(density, range(1, HEAVIEST + 1))])
    save_file({"densities": densities}, SHIPPED / "free_atoms.safetensors")


if __name__ == "__main__":
    main()
