"""Makes the inputs of the presets `identify`, `mixture` and `series` in campaigns/inputs, in about 20 s.

The scans are FEFF's own near edge and EXAFS of GeCl4 and GeBr4, on a background and with noise.
"""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
from ase import Atoms
from scipy.ndimage import gaussian_filter1d

import alxas
from alxas.structures.xyz import format_frame

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "campaigns" / "inputs"
sys.path.append(str(ROOT / "tests"))

from scans import feff_chi, synthetic_scan, tetrahedron  # noqa: E402

EDGE = 11105.0  # eV
NOISE = 3e-4
BROMIDE_SHARES = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]


def whole_scan(atoms: Atoms, sigma2: float, workers: alxas.Workers) -> alxas.Spectrum:
    """With a unit edge step and no noise. The near edge fades into the EXAFS from 40 to 60 eV above the edge."""
    site = alxas.Site(atoms, 0)
    label = alxas.Feff(workers, like=site).submit(site).result()
    fermi = label.energy[label.curves.fermi_index]
    chi = feff_chi(atoms, "K", "SCF 4.5 1 100 0.2 3", "COREHOLE RPA", f"SIG2 {sigma2}")
    exafs = synthetic_scan(chi, EDGE, first=-150, noise=0, k_max=14)
    above = exafs.energy - EDGE
    near_edge = gaussian_filter1d(label.on(fermi + above), 1)
    weight = np.clip((60 - above) / 20, 0, 1)
    return alxas.Spectrum(exafs.energy, weight * near_edge + (1 - weight) * exafs.mu)


def write_scan(name: str, energy: np.ndarray, mu: np.ndarray, rng: np.random.Generator) -> None:
    recorded = 0.8 * mu + 1.5 - energy / 1e4 + rng.normal(0, NOISE, len(mu))
    (INPUTS / name).parent.mkdir(exist_ok=True)
    np.savetxt(INPUTS / name, np.c_[energy, recorded], fmt=["%.2f", "%.5f"], header="energy mu")


def write_project() -> None:
    """The exchange as an Athena project, in which its two ends are the standards."""
    names = ["GeCl4", "10 min", "20 min", "30 min", "40 min", "GeBr4"]
    groups = {
        f"scan{number}": {"args": {"label": name, "datatype": "xmu"}, "x": scan.energy.tolist(), "y": scan.mu.tolist()}
        for number, (name, scan) in enumerate(zip(names, alxas.read_spectra(INPUTS / "exchange"), strict=True), 1)
    }
    header = {"_____header1": "# Athena project file -- Demeter version 0.9.26", "_____journal": []}
    header["_____order"] = list(groups)
    (INPUTS / "exchange.prj").write_bytes(gzip.compress(json.dumps(header | groups).encode(), mtime=0))


def write_candidates() -> None:
    """The bonds are a few hundredths of an Å off, as a start's would be."""
    corners = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    candidates = [tetrahedron("GeCl4", 2.15), tetrahedron("GeBr4", 2.24), tetrahedron("GeF4", 1.70)]
    (INPUTS / "candidates").mkdir(exist_ok=True)
    for atoms in (*candidates, Atoms("GeCl6", 2.30 * corners)):
        (INPUTS / "candidates" / f"{atoms.symbols}.xyz").write_bytes(format_frame(atoms, {"name": str(atoms.symbols)}))


if __name__ == "__main__":
    write_candidates()
    with alxas.Workers(alxas.Resources(workers=1)) as workers:
        chloride = whole_scan(tetrahedron("GeCl4", 2.11), 0.0025, workers)
        bromide = whole_scan(tetrahedron("GeBr4", 2.27), 0.0030, workers)
    rng = np.random.default_rng(0)
    write_scan("unknown.dat", chloride.energy, chloride.mu, rng)
    for number, share in enumerate(BROMIDE_SHARES, 1):
        write_scan(f"exchange/scan{number}.dat", chloride.energy, (1 - share) * chloride.mu + share * bromide.mu, rng)
    write_project()
