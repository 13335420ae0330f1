"""What an oracle returns for a site: a label, or a failure with its reason."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from alxas.dataset.curves import Curves
from alxas.errors import AlxasError
from alxas.spectra.grids import resample
from alxas.structures.sites import Site


@dataclass(frozen=True)
class Theory:
    """How spectra were computed. Labels of different theories are never trained on together."""

    recipe: str
    """For FEFF, the cards of its input, separated by semicolons."""
    engine: str

    @cached_property
    def id(self) -> str:
        return hashlib.blake2b(f"{self.recipe}\n{self.engine}".encode(), digest_size=4).hexdigest()


UNSTATED = Theory("unstated", "unstated")
"""The theory of imported spectra that do not say how they were made."""


@dataclass(frozen=True, eq=False)
class Label:
    site: Site
    theory: Theory
    energy: np.ndarray = field(repr=False)
    """The oracle's own mesh, in eV."""
    mu: np.ndarray = field(repr=False)
    packed_curves: bytes | None = field(default=None, repr=False)
    """`Curves.pack()`, where FEFF's phase shifts were kept."""
    runs: int = 1
    """Calculations spent on it here: 0 for an import or for the copy of an equivalent site."""
    seconds: float = 0.0

    @property
    def curves(self) -> Curves | None:
        return None if self.packed_curves is None else Curves.unpack(self.packed_curves)

    @property
    def exafs_curves(self) -> Curves | None:
        """The curves of the same potentials to k = 20 Å⁻¹, with every l that scatters there."""
        return None if self.packed_curves is None else Curves.unpack_exafs(self.packed_curves)

    def on(self, grid: np.ndarray) -> np.ndarray:
        return resample(self.energy, self.mu, grid)


@dataclass(frozen=True, eq=False)
class Failure:
    site: Site
    theory: Theory
    reason: str
    lasting: bool = True
    """Whether the same job would fail again. A time-out or a lost worker is tried again by a later run."""
    runs: int = 1
    seconds: float = 0.0


Result = Label | Failure


def spectra_on(labels: Sequence[Label], grid: np.ndarray) -> np.ndarray:
    """The labels' spectra as one (labels, grid) array."""
    spectra = np.empty((len(labels), len(grid)), np.float32)
    for row, label in zip(spectra, labels, strict=True):
        row[:] = label.on(grid)
    return spectra


def of_one_theory(labels: Sequence[Label], theory_id: str | None = None) -> list[Label]:
    """The labels of the named theory, or of the only one."""
    theories = {label.theory.id for label in labels}
    if theory_id is None and len(theories) <= 1:
        return list(labels)
    if theory_id not in theories:
        problem = "mix recipes or engines" if theory_id is None else f"have no theory {theory_id!r}"
        raise AlxasError(
            f"The labels {problem}. Choose one of {', '.join(sorted(theories))} with --theory (`theory` in a "
            "campaign); `alxas data info` describes them."
        )
    return [label for label in labels if label.theory.id == theory_id]


def spectrum_fault(energy: np.ndarray, mu: np.ndarray) -> str | None:
    """Why these arrays are no spectrum, or None."""
    if len(energy) != len(mu) or len(mu) < 4:
        return f"it has {len(energy)} energies and {len(mu)} intensities"
    if not (np.isfinite(energy).all() and np.isfinite(mu).all()):
        return "it holds NaN"
    if (energy[1:] <= energy[:-1]).any():
        return "its energies do not rise"
    return None
