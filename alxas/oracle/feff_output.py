"""From the files that FEFF leaves to a label, or to the reason why there is none."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from alxas.dataset.curves import Curves
from alxas.dataset.labels import spectrum_fault
from alxas.oracle.job import EXAFS_PREFIX, scf_fault
from alxas.oracle.phase_file import PhaseFile, parse_phase_file

HIGHEST_MU = 100.0  # sharp white lines of converged runs reach 30
LOWEST_MU = -0.5
_UNREADABLE = (KeyError, ValueError, IndexError, StopIteration)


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
    except ValueError, IndexError:
        raise Garbled("xmu.dat is cut short or garbled") from None
    points = re.search(r"calculate xsect\n#\s*\S+\s+(\d+)", files.get("xsect.dat", ""))
    if points and len(mu) < int(points[1]):
        raise Garbled(f"xmu.dat is cut short: it has {len(mu)} of {points[1]} energies")
    if fault := spectrum_fault(energy, mu):
        raise ValueError(f"unphysical spectrum: {fault}")
    if mu.min() < LOWEST_MU or not 0.1 < mu.max() < HIGHEST_MU:
        raise ValueError(f"unphysical spectrum: μ runs from {mu.min():.3g} to {mu.max():.3g}")
    return energy, mu


def packed_curves(files: Mapping[str, str]) -> bytes | None:
    """The run's curves, near the edge and for EXAFS, as far as it left whole phase files."""
    try:
        near_edge = _near_edge_curves(files)
    except _UNREADABLE:
        return None
    try:
        return near_edge.pack(_exafs_curves(files))
    except _UNREADABLE:
        return near_edge.pack()


def _near_edge_curves(files: Mapping[str, str]) -> Curves:
    """What FEFF's full multiple scattering starts from."""
    header = files["xmu.dat"]
    phases = parse_phase_file(files["phase.bin"])
    settings = files["fms.inp"].splitlines()
    l_max = [int(word) for word in settings[7].split()][: len(phases.numbers)]
    shifts = [np.pad(rows, ((0, top + 1), (0, 0)))[: top + 1] for rows, top in zip(phases.lower_j, l_max, strict=True)]
    curves = _curves(header, phases, shifts, files["xsect.dat"], len(phases.mesh))
    s02 = float(re.findall(r"S02=\s*(\S+)", header)[0])
    return replace(
        curves,
        fms_radius=max(float(settings[3].split()[0]), 0.0),
        paths=int(re.findall(r"(\d+)/ *\d+ paths used", header)[0]),
        amplitudes={final_l: s02 * amplitude for final_l, amplitude in curves.amplitudes.items()},
    )


def _exafs_curves(files: Mapping[str, str]) -> Curves:
    """What FEFF's paths start from, with S0² = 1, and on the scale of the near-edge spectrum."""
    phases = parse_phase_file(files[EXAFS_PREFIX + "phase.bin"])
    shifts = phases.mean_phase_shifts()
    return _curves(files["xmu.dat"], phases, shifts, files[EXAFS_PREFIX + "xsect.dat"], phases.points)


def _curves(header: str, phases: PhaseFile, shifts: list[np.ndarray], xsect: str, energies: int) -> Curves:
    """The curves on the first `energies` of the mesh. `header` is that of `xmu.dat`."""
    kept = slice(energies)
    norm = float(re.findall(r"normalize mu\s+(\S+)", header)[0])
    muffin_tin, norman = np.array(re.findall(r"Rmt=\s*(\S+) Rnm=\s*(\S+)", header), float).T.tolist()
    cross_section, real, imaginary = _table(xsect, columns=5)[kept, 2:].T / norm
    amplitudes = {final_l: cross_section * weight[kept] for final_l, weight in phases.dipole_weights().items()}
    shifts = [rows[:, kept] for rows in shifts]
    if not np.isfinite(np.vstack([real, imaginary, *amplitudes.values(), *shifts])).all():
        raise ValueError("the curves hold NaN")
    fermi_level = float(phases.mesh[phases.fermi_index].real)
    return Curves(
        numbers=phases.numbers,
        l_max=[len(rows) - 1 for rows in shifts],
        norman_radii=norman,
        muffin_tin_radii=muffin_tin,
        fms_radius=0.0,
        fermi_index=phases.fermi_index,
        mesh=phases.mesh[kept] - fermi_level,
        kinetic=(phases.mesh - phases.reference)[kept],
        background=real + 1j * imaginary,
        amplitudes=amplitudes,
        phase_shifts=shifts,
        edge=phases.edge,
        fermi_level=fermi_level,
        cross_section=cross_section,
    )


def engine_of(files: Mapping[str, str]) -> str:
    version = re.search(r"FEFF\s+\d[\w.]*", files.get("xmu.dat", ""), re.IGNORECASE)
    return " ".join(version[0].upper().split()) if version else "FEFF"


def _table(text: str, columns: int = 6) -> np.ndarray:
    rows = [line.split() for line in text.splitlines() if line.strip() and "#" not in line]
    return np.array(rows, float).reshape(-1, columns)
