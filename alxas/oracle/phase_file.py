"""FEFF's `phase.bin`: the energy mesh, the self-energy, the phase shifts and the dipole matrix elements."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PhaseFile:
    """Everything is in Hartree and bohr, on E complex energies."""

    mesh: np.ndarray  # (E,)
    reference: np.ndarray  # (E,) interstitial level plus self-energy
    fermi_index: int
    numbers: list[int]  # atomic number per potential, the absorber's first
    phase_shifts: list[np.ndarray]  # per potential, (l, E)
    dipoles: np.ndarray  # (channel, E), relative to the atomic cross-section


def parse_phase_file(text: str) -> PhaseFile:
    lines = iter(text.splitlines())
    spins, points, _, _, potentials, _, fermi_point, width, _, channels = map(int, next(lines).split()[:10])
    if spins != 1:
        raise ValueError("spin-resolved phase shifts")

    def block(count: int) -> np.ndarray:
        return _unpack(lines, 2 * count, width).view(complex)

    _unpack(lines, 3, width)
    mesh, reference = block(points), block(points)
    numbers, phase_shifts = [], []
    for _ in range(potentials + 1):
        l_max, number = map(int, next(lines).split()[:2])
        by_kappa = block(points * (2 * l_max + 1)).reshape(points, -1).T
        numbers.append(number)
        phase_shifts.append(by_kappa[l_max:])
    return PhaseFile(
        mesh, reference, fermi_point - 1, numbers, phase_shifts, block(points * channels).reshape(-1, points)
    )


def _unpack(lines: Iterator[str], count: int, width: int) -> np.ndarray:
    """Packed ASCII: a marker per line, then per number a decimal exponent and base-90 digits that carry the sign."""
    packed = ""
    while len(packed) < count * width:
        packed += next(lines).strip()[1:]
    digits = np.frombuffer(packed.encode(), np.uint8).reshape(count, width).astype(int) - 37
    exponent = digits[:, 0] - 45
    sign = 2 * (digits[:, 1] % 2) - 1
    mantissa = digits[:, 1] // 2 / 45 + digits[:, 2:] @ 90.0 ** -np.arange(1, width - 1) / 45
    return np.asarray(sign * mantissa * 10.0**exponent)
