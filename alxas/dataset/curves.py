"""The smooth curves from which, with the geometry, FEFF's spectrum follows."""

import json
import zlib
from dataclasses import dataclass

import numpy as np

_KNEE = 3e-3  # values are kept to _STEP of their size above the knee, and to _STEP × _KNEE below it
_STEP = 2e-4
_DIFFERENCES = 2


@dataclass(frozen=True)
class Curves:
    """In Hartree and bohr, on E complex energies: first those of the spectrum, then a leg rising from the Fermi level.

    There are P potentials: the absorber's, then one per element.
    """

    numbers: list[int]  # (P,) atomic numbers
    l_max: list[int]  # (P,) highest angular momentum that scatters
    norman_radii: list[float]  # (P,) Å
    muffin_tin_radii: list[float]  # (P,) Å
    fms_radius: float  # Å
    fermi_index: int
    mesh: np.ndarray  # (E,) relative to the Fermi level
    kinetic: np.ndarray  # (E,) k² / 2
    background: np.ndarray  # (E,) the embedded atom's absorption
    amplitude: np.ndarray  # (E,) what multiplies the absorber's Green's function
    phase_shifts: list[np.ndarray]  # (P,) arrays of (l_max + 1, E)

    def pack(self) -> bytes:
        """Rounded, differenced along energy and compressed: a fifth of the size in single precision."""
        header = {key: value for key, value in vars(self).items() if key not in _ARRAYS}
        rows = np.vstack([self.mesh, self.kinetic, self.background, self.amplitude, *self.phase_shifts])
        steps = np.rint(np.arcsinh(np.stack([rows.real, rows.imag]) / _KNEE) / _STEP).astype(np.int32)
        for _ in range(_DIFFERENCES):
            steps = np.diff(steps, prepend=np.int32(0))
        unsigned = ((steps << 1) ^ (steps >> 31)).astype("<u4")
        planes = unsigned.reshape(-1, 1).view(np.uint8).T
        return zlib.compress(json.dumps(header).encode() + b"\n" + planes.tobytes(), 9)

    @classmethod
    def unpack(cls, packed: bytes) -> "Curves":
        text, _, planes = zlib.decompressobj().decompress(packed, 1 << 26).partition(b"\n")
        header = json.loads(text)
        ends = np.cumsum(np.add(header["l_max"], 1))
        unsigned = np.frombuffer(planes, np.uint8).reshape(4, -1).T.copy().view("<i4").reshape(2, 4 + ends[-1], -1)
        steps = (unsigned >> 1) ^ -(unsigned & 1)
        for _ in range(_DIFFERENCES):
            steps = steps.cumsum(axis=-1)
        real, imaginary = np.sinh(steps * _STEP) * _KNEE
        rows = real + 1j * imaginary
        arrays = dict(zip(_ARRAYS, [*rows[:4], np.split(rows[4:], ends[:-1])], strict=True))
        return cls(**header | arrays)


_ARRAYS = ("mesh", "kinetic", "background", "amplitude", "phase_shifts")
