"""From the files that FEFF leaves to a label, or to the reason why there is none."""

import re
from collections.abc import Mapping

import numpy as np

from alxas.dataset.curves import Curves
from alxas.dataset.labels import spectrum_fault
from alxas.oracle.job import scf_fault
from alxas.oracle.phase_file import parse_phase_file

HIGHEST_MU = 100.0  # sharp white lines of converged runs reach 30
LOWEST_MU = -0.5


class Garbled(ValueError):
    """Output that was cut short, perhaps by a full disk. The same job may yet succeed."""


def parse_spectrum(files: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Energy and μ from `xmu.dat`. Raises ValueError where they cannot be trusted."""
    if fault := scf_fault(files.get("log1.dat", "")):
        raise ValueError(fault)
    if "xmu.dat" not in files:
        raise Garbled("FEFF wrote no xmu.dat")
    try:
        energy, mu = _table(files["xmu.dat"])[:, [0, 3]].T.copy()
    except (ValueError, IndexError):
        raise Garbled("xmu.dat is cut short or garbled") from None
    points = re.search(r"calculate xsect\n#\s*\S+\s+(\d+)", files.get("xsect.dat", ""))
    if points and len(mu) < int(points[1]):
        raise Garbled(f"xmu.dat is cut short: it has {len(mu)} of {points[1]} energies")
    if fault := spectrum_fault(energy, mu):
        raise ValueError(f"unphysical spectrum: {fault}")
    if mu.min() < LOWEST_MU or not 0.1 < mu.max() < HIGHEST_MU:
        raise ValueError(f"unphysical spectrum: μ runs from {mu.min():.3g} to {mu.max():.3g}")
    return energy, mu


def parse_curves(files: Mapping[str, str]) -> Curves | None:
    """None unless the run is one that the scattering layer describes: a K edge, by FMS alone, with its files."""
    header = files["xmu.dat"]
    try:
        phases = parse_phase_file(files["phase.bin"])
        cross_section = _table(files["xsect.dat"], columns=5)
        settings = files["fms.inp"].splitlines()
        fms_radius = float(settings[3].split()[0])
        l_max = [int(word) for word in settings[7].split()][: len(phases.numbers)]
        norm = float(re.findall(r"normalize mu\s+(\S+)", header)[0])
        muffin_tin, norman = np.array(re.findall(r"Rmt=\s*(\S+) Rnm=\s*(\S+)", header), float).T.tolist()
    except (KeyError, ValueError, IndexError, StopIteration):
        return None
    if not re.search(r"K +shell", header) or not re.search(r"\s0/ *\d+ paths used", header) or fms_radius <= 0:
        return None
    shifts = [
        np.pad(rows, ((0, top + 1), (0, 0)))[: top + 1] for rows, top in zip(phases.phase_shifts, l_max, strict=True)
    ]
    # FEFF weights the Green's function with its two dipole elements. Together they are exp(2iδ₁) over its modulus.
    amplitude = -cross_section[:, 2] * (phases.dipoles[:2] ** 2).sum(axis=0) / 3
    curves = Curves(
        phases.numbers, l_max, norman, muffin_tin, fms_radius, phases.fermi_index,
        mesh=phases.mesh - phases.mesh[phases.fermi_index].real,
        kinetic=phases.mesh - phases.reference,
        background=(cross_section[:, 3] + 1j * cross_section[:, 4]) / norm,
        amplitude=amplitude / norm,
        phase_shifts=shifts,
    )  # fmt: skip
    return curves if np.isfinite(np.vstack([curves.background, curves.amplitude, *shifts])).all() else None


def engine_of(files: Mapping[str, str]) -> str:
    version = re.search(r"FEFF\s+\d[\w.]*", files.get("xmu.dat", ""), re.IGNORECASE)
    return " ".join(version[0].upper().split()) if version else "FEFF"


def _table(text: str, columns: int = 6) -> np.ndarray:
    return np.array([row for line in text.splitlines() if "#" not in line and (row := line.split())], float).reshape(
        -1, columns
    )
