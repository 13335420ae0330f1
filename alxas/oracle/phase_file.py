"""FEFF's `phase.bin`: the energy mesh, the self-energy, the phase shifts and the dipole matrix elements."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_CORE_KAPPAS = {
    "K": -1,
    "L1": -1, "L2": 1, "L3": -2,
    "M1": -1, "M2": 1, "M3": -2, "M4": 2, "M5": -3,
}  # fmt: skip
"""The Dirac κ of each core level, in the order in which FEFF numbers them."""


@dataclass(frozen=True)
class PhaseFile:
    """Everything is in Hartree and bohr, on E complex energies."""

    edge: str
    mesh: np.ndarray  # (E,)
    reference: np.ndarray  # (E,) interstitial level plus self-energy
    points: int  # the energies of the spectrum, which come first
    fermi_index: int
    numbers: list[int]  # atomic number per potential, the absorber's first
    lower_j: list[np.ndarray]  # per potential, (l, E): the phase shifts of j = l − ½
    upper_j: list[np.ndarray]  # those of j = l + ½
    dipoles: np.ndarray  # (3, E), relative to the atomic cross-section, for the final κ of `dipole_weights`

    def dipole_weights(self) -> dict[int, np.ndarray]:
        """Per final l, highest first, what multiplies the mean diagonal element of the Green's function.

        This is the average over polarisation of FEFF's `bcoef`. Each weight holds the absorber's exp(2iδ_l).
        """
        core = _CORE_KAPPAS[self.edge]
        weights: dict[int, np.ndarray] = {}
        for kappa, dipole in zip((core - 1, -core, core + 1), self.dipoles, strict=True):
            if kappa != 0:
                final_l = kappa if kappa > 0 else -kappa - 1
                weights[final_l] = weights.get(final_l, 0) - dipole**2 / 3
        return dict(sorted(weights.items(), reverse=True))

    def mean_phase_shifts(self) -> list[np.ndarray]:
        """Per potential, (l, E): those whose t is the mean over both j, weighted by 2j + 1, as in FEFF's `fmtrxi`."""
        means = []
        for lower, upper in zip(self.lower_j, self.upper_j, strict=True):
            degree = np.arange(len(upper))[:, None]
            share = degree / (2 * degree + 1)
            means.append(upper + np.log(1 - share + share * np.exp(2j * (lower - upper))) / 2j)
        return means


def parse_phase_file(text: str) -> PhaseFile:
    """Raises ValueError, IndexError or StopIteration for a file that is cut short, or of a kind that is not read."""
    lines = iter(text.splitlines())
    spins, energies, points, _, potentials, hole, fermi_point, width, _, channels = map(int, next(lines).split()[:10])
    if spins != 1:
        raise ValueError("spin-resolved phase shifts")

    def block(count: int) -> np.ndarray:
        return _unpack(lines, 2 * count, width).view(complex)

    _unpack(lines, 3, width)
    mesh = block(energies)
    reference = block(energies)
    numbers, lower_j, upper_j = [], [], []
    for _ in range(potentials + 1):
        l_max, number = map(int, next(lines).split()[:2])
        by_signed_l = block(energies * (2 * l_max + 1)).reshape(energies, -1).T
        numbers.append(number)
        lower_j.append(by_signed_l[l_max:])
        upper_j.append(by_signed_l[l_max::-1])
    dipoles = block(energies * channels).reshape(-1, energies)[:3]
    edge = list(_CORE_KAPPAS)[hole - 1]
    return PhaseFile(edge, mesh, reference, points, fermi_point - 1, numbers, lower_j, upper_j, dipoles)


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
