"""A refinement's structures and curves, as files that other programs open."""

from pathlib import Path

import numpy as np

from alxas.campaign.chi_figures import even_k
from alxas.files import write_text
from alxas.fitting.curves import DISTANCES
from alxas.refine.result import EdgeResult, Refinement
from alxas.spectra.write import format_xdi
from alxas.structures.sites import name_of
from alxas.structures.write_cif import write_cif
from alxas.structures.xyz import format_frame

PATTERNS = (
    "refined.xyz", "refined.cif", "samples.extxyz", "refined_[2-8].xyz", "refined_[2-8].cif", "samples_[2-8].extxyz",
    "curves/fit_[1-9].xmu", "curves/fit_[1-9].chi", "curves/fit_[1-9].rsp",
)  # fmt: skip
"""All that is written here."""
_NO_FINDING = "This structure does not fit the scan, and is no finding. See report.html."


def write_structures(folder: Path, result: Refinement) -> None:
    """`refined.xyz` is the first structure, and `refined_2.xyz` the second of a mixture."""
    for number, phase in enumerate(result.phases, 1):
        suffix = f"_{number}" if number > 1 else ""
        info = {"name": name_of(phase.structure), "fit_ok": "FT"[result.fit_ok]}
        write_text(folder / f"refined{suffix}.xyz", format_frame(phase.structure, info).decode())
        if phase.samples:
            frames = b"".join(format_frame(atoms, info) for atoms in phase.samples)
            write_text(folder / f"samples{suffix}.extxyz", frames.decode())
        if phase.structure.pbc.all():
            write_cif(folder / f"refined{suffix}.cif", phase.structure, "" if result.fit_ok else _NO_FINDING)


def write_curves(folder: Path, result: Refinement) -> None:
    """In `curves/`, with the endings that Athena gives μ(E), χ(k) and χ(R)."""
    for number, edge in enumerate(result.edges, 1):
        for ending, columns in _columns(edge).items():
            scan = edge.observation.scan
            write_text(folder / "curves" / f"fit_{number}.{ending}", format_xdi(scan.absorber, scan.edge, columns))


def _columns(edge: EdgeResult) -> dict[str, dict[str, np.ndarray]]:
    energy, measured, refined = edge.whole()
    files = {"xmu": {"energy eV": energy, "mu": measured, "fit": refined}}
    if exafs := edge.exafs:
        k = even_k(exafs.k[-1])
        chi, fit = exafs.chi(exafs.measured), exafs.chi(exafs.refined)
        files["chi"] = {"k": k, "chi": np.interp(k, exafs.k, chi, left=0), "fit": np.interp(k, exafs.k, fit, left=0)}
        chi, fit = exafs.transform(chi), exafs.transform(fit)
        files["rsp"] = {
            "r": DISTANCES,
            "chir_mag": abs(chi),
            "chir_re": chi.real,
            "fit_mag": abs(fit),
            "fit_re": fit.real,
        }
    return files
