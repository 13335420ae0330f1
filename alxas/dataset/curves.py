"""The smooth curves from which, with the geometry, FEFF's spectrum follows, and the bytes in which they are stored.

Packed curves are one zlib stream: a line of JSON, then the rows of each set of curves as rounded integers.
Version 1 holds one set, of a K edge. Version 2 holds the near-edge set and, where there is one, the EXAFS set.
"""

import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from alxas.errors import AlxasError

VERSION = 2
_MOST_BYTES = 1 << 26
_KNEE = 3e-3  # a value is kept to a step times its size above the knee, and to a step times the knee below it
_STEP = 2e-4
_NEAR_EDGE_STEP = 4e-5  # at a sharp resonance, background and fine structure are both large and nearly cancel
_ENERGY_STEP = 1e-5  # an energy's error is multiplied by a path's length in the phase
_DIFFERENCES = 2
_ARRAYS = ("mesh", "kinetic", "background", "amplitudes", "phase_shifts", "cross_section")


@dataclass(frozen=True)
class Curves:
    """In Hartree and bohr, on E complex energies: first those of the spectrum, then a leg rising from the Fermi level.

    There are P potentials: the absorber's, then one per element. With χ_l the mean over m of the absorber's
    diagonal elements of G t G + G t G t G + …, the absorption before the Fermi cut-off is
    Im(background + Σ_l amplitudes[l] χ_l), and FEFF's χ(k) is Im(Σ_l amplitudes[l] χ_l) / cross_section.

    Near the edge the phase shifts are those of j = l − ½, which FEFF's full multiple scattering uses. For EXAFS they
    give the mean of t over both j, which its paths use, and there is no leg.
    """

    numbers: list[int]  # (P,) atomic numbers
    l_max: list[int]  # (P,) highest angular momentum that scatters
    norman_radii: list[float]  # (P,) Å
    muffin_tin_radii: list[float]  # (P,) Å
    fms_radius: float  # Å; 0 without full multiple scattering
    fermi_index: int
    mesh: np.ndarray  # (E,) relative to the Fermi level; its imaginary part is the core hole's half-width
    kinetic: np.ndarray  # (E,) p² / 2, for the complex momentum p
    background: np.ndarray  # (E,) the embedded atom's absorption
    amplitudes: dict[int, np.ndarray]  # (E,) per final l, highest first; they hold the absorber's phase exp(2iδ_l)
    phase_shifts: list[np.ndarray]  # (P,) arrays of (l_max + 1, E)
    edge: str = "K"
    paths: int = 0  # how many paths FEFF added to the full multiple scattering
    fermi_level: float | None = None  # on FEFF's scale of potentials; version 1 lacks it
    cross_section: np.ndarray | None = None  # (E,) real, the atomic absorption that divides χ; version 1 lacks it

    @property
    def amplitude(self) -> np.ndarray:
        """That of the strong dipole channel, l → l + 1."""
        return self.amplitudes[max(self.amplitudes)]

    @property
    def points(self) -> int:
        """How many energies come before the leg."""
        return int(self.mesh.real.argmax()) + 1

    @property
    def interstitial_level(self) -> float | None:
        """The muffin-tin zero. At the Fermi level the self-energy adds nothing to it."""
        if self.fermi_level is None:
            return None
        return self.fermi_level - float(self.kinetic[self.fermi_index].real)

    def pack(self, exafs: Curves | None = None) -> bytes:
        """These near-edge curves and those for EXAFS, in about a quarter of their size in single precision."""
        descriptions = [_description(self) | {"step": _NEAR_EDGE_STEP}]
        body = _encode(_rows(self), _NEAR_EDGE_STEP)
        if exafs is not None:
            descriptions.append(_description(exafs))
            body += _encode(_rows(exafs), _STEP)
        header = {"version": VERSION, "sets": descriptions}
        return zlib.compress(json.dumps(header).encode() + b"\n" + body, 9)

    @staticmethod
    def unpack(packed: bytes) -> Curves:
        """The near-edge curves."""
        return _unpack(packed, 1)[0]

    @staticmethod
    def unpack_exafs(packed: bytes) -> Curves | None:
        sets = _unpack(packed, 2)
        return sets[1] if len(sets) > 1 else None


def _description(curves: Curves) -> dict[str, Any]:
    """All but the arrays, and what is needed to tell their rows apart."""
    plain = {name: value for name, value in vars(curves).items() if name not in _ARRAYS}
    return plain | {"energies": len(curves.mesh), "rows": len(_rows(curves)), "final_l": list(curves.amplitudes)}


def _rows(curves: Curves) -> np.ndarray:
    rows = [curves.mesh, curves.kinetic, curves.background, *curves.amplitudes.values(), *curves.phase_shifts]
    return np.vstack(rows if curves.cross_section is None else [*rows, curves.cross_section])


def _unpack(packed: bytes, most: int) -> list[Curves]:
    """The first `most` sets."""
    text, _, body = zlib.decompressobj().decompress(packed, _MOST_BYTES).partition(b"\n")
    header = json.loads(text)
    if "version" not in header:
        count = 4 + sum(header["l_max"]) + len(header["l_max"])
        return [_from_rows(_decode(body, count, _STEP), [1], header)]
    if header["version"] > VERSION:
        raise AlxasError("These labels hold phase shifts in the format of a newer alxas. Upgrade alxas to read them.")
    sets = []
    for plain in header["sets"][:most]:
        count = plain.pop("rows")
        size = 8 * count * plain.pop("energies")
        final_l = plain.pop("final_l")
        steps = _steps(count, plain.pop("step", _STEP))
        sets.append(_from_rows(_decode(body[:size], count, steps), final_l, plain))
        body = body[size:]
    return sets


def _from_rows(rows: np.ndarray, final_l: list[int], plain: dict[str, Any]) -> Curves:
    counts = [3, len(final_l), *(l_max + 1 for l_max in plain["l_max"])]
    (mesh, kinetic, background), amplitudes, *phase_shifts, rest = np.split(rows, np.cumsum(counts))
    return Curves(
        mesh=mesh,
        kinetic=kinetic,
        background=background,
        amplitudes=dict(zip(final_l, amplitudes, strict=True)),
        phase_shifts=phase_shifts,
        cross_section=rest[0].real if len(rest) else None,
        **plain,
    )


def _steps(count: int, step: float) -> np.ndarray:
    """(count, 1): the first two rows are energies."""
    return np.where(np.arange(count) < 2, _ENERGY_STEP, step)[:, None]


def _encode(rows: np.ndarray, step: float) -> bytes:
    """Rounded, differenced along energy, and with the integers' bytes in planes, most of which are then zeros."""
    parts = np.stack([rows.real, rows.imag])
    integers = np.rint(np.arcsinh(parts / _KNEE) / _steps(len(rows), step)).astype(np.int32)
    for _ in range(_DIFFERENCES):
        integers = np.diff(integers, prepend=np.int32(0))
    zigzag = ((integers << 1) ^ (integers >> 31)).astype("<u4")
    return zigzag.reshape(-1, 1).view(np.uint8).T.tobytes()


def _decode(planes: bytes, count: int, steps: np.ndarray | float) -> np.ndarray:
    """(count, E) complex: the inverse of `_encode`."""
    zigzag = np.frombuffer(planes, np.uint8).reshape(4, -1).T.copy().view("<i4").reshape(2, count, -1)
    integers = (zigzag >> 1) ^ -(zigzag & 1)
    for _ in range(_DIFFERENCES):
        integers = integers.cumsum(axis=-1)
    real, imaginary = np.sinh(integers * steps) * _KNEE
    return np.asarray(real + 1j * imaginary)
