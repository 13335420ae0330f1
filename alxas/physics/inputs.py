"""What a near-edge spectrum is computed from: a few smooth curves, the energies they are given at, and a cluster.

Shapes: B sites, N atoms, P potentials (the absorber's first), L values of l from 0, C final states, E energies.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alxas.physics import edge, sampling

_LEAST_ABSORPTION = 1e-3


@dataclass(frozen=True)
class EnergyMesh:
    """FEFF's complex energies, and the E among them at which the scattering is solved.

    The solved ones follow `edge.contour`. All are counted from the Fermi level, so they are the same for all
    sites of one element, edge and FEFF template.
    """

    tables: dict[str, Tensor]
    """Real single-precision tensors, so that they can be stored as they are. `of` says what each is."""

    @classmethod
    def of(
        cls,
        mesh: np.ndarray,
        kinetic: np.ndarray,
        fermi_index: int,
        resolution: float = 1.0,
        device: torch.device | str = "cpu",
        scatterers: int | None = None,
    ) -> EnergyMesh:
        """From FEFF's energies and one site's kinetic energy there, in Hartree.

        `resolution` scales the spacing. Fewer energies are solved where a typical cluster has few `scatterers`.
        """
        points = int(mesh.real.argmax()) + 1
        contour = edge.contour(mesh, points, fermi_index)
        cutoff = edge.cutoff_matrix(mesh, points, fermi_index).T[contour]
        weights = abs(cutoff).sum(axis=1)
        chosen, filling = sampling.sampled(kinetic[contour], weights, contour >= points, scatterers, resolution)
        solved = contour[chosen]
        # Slopes come from the filled-in values, by central differences along the contour.
        slope = np.gradient(filling, axis=1)[:, chosen] / np.gradient(mesh[contour])[chosen]
        spectrum_energies = mesh[:points].real * edge.HARTREE
        arrays = {
            "solved": solved,  # (E,)
            "nodes": mesh[solved].real,  # (E,)
            "heights": mesh[solved].imag,  # (E,)
            "slope": np.stack([slope.real, slope.imag], axis=-1),  # (E, E, 2): from values to slopes
            "spline": np.stack([filling.real, filling.imag], axis=-1),  # (E, M, 2): to values on the whole contour
            "cutoff": np.stack([cutoff.imag, cutoff.real], axis=1).reshape(-1, points),  # (2 M, points): on to μ
            "mesh": spectrum_energies,  # (points,) eV
            "mesh_slope": edge.slope_matrix(spectrum_energies),  # (points, points)
        }
        return cls({name: torch.tensor(array, dtype=torch.float32, device=device) for name, array in arrays.items()})

    @property
    def energies(self) -> Tensor:
        """(E,) Hartree above the Fermi level; 0 on the leg."""
        return self.tables["nodes"]

    @property
    def heights(self) -> Tensor:
        """(E,) the energies' imaginary parts in Hartree: the core hole's half-width, and less on the leg."""
        return self.tables["heights"]

    @property
    def solved(self) -> np.ndarray:
        """(E,) where the solved energies are among FEFF's."""
        if "solved" in self.tables:
            return self.tables["solved"].long().cpu().numpy()
        apart = self.tables["mesh"][:, None] - self.energies * edge.HARTREE  # models of version 1 have no leg
        return apart.abs().argmin(dim=0).cpu().numpy()

    def slope(self, values: Tensor) -> Tensor:
        """The derivative along the energies of values (..., E), per Hartree."""
        return values @ _complex(self.tables["slope"]).to(values.dtype)

    def splined(self, values: Tensor) -> Tensor:
        """From the solved energies (..., E) to the whole contour (..., M)."""
        return values @ _complex(self.tables["spline"]).to(values.dtype)

    def filled_in(self, absorption: Tensor) -> Tensor:
        """`splined` for the complex absorption F, whose resonances are far smoother in 1 / (F + i)."""
        inverse = self.splined(1 / (absorption + 1j))
        return 1 / torch.complex(inverse.real, inverse.imag.clamp(max=-_LEAST_ABSORPTION)) - 1j

    def spectrum(self, absorption: Tensor, offsets: Tensor) -> Tensor:
        """From the complex absorption on the whole contour to μ at `offsets` (..., G) eV from the edge."""
        parts = torch.view_as_real(absorption).flatten(-2)
        cutoff, mesh, slopes = (self.tables[name].to(parts.dtype) for name in ("cutoff", "mesh", "mesh_slope"))
        return edge.on_grid(parts @ cutoff, offsets.to(parts.dtype), mesh, slopes)


@dataclass(frozen=True)
class ScatteringInputs:
    """All that the spectra of B sites take from the electrons. Complex, in Hartree and bohr, but for `edge`."""

    mesh: EnergyMesh
    final_l: tuple[int, ...]  # (C,) what the dipole rule allows: (1,) at K and L1 edges, (2, 0) at L2 and L3
    edge: Tensor  # (B,) real, eV: the photon energy that reaches the Fermi level, on the scale of the spectrum's grid
    kinetic: Tensor  # (B, E) p² / 2 of the photoelectron; the imaginary part damps it
    phase_shifts: Tensor  # (B, P, L, E)
    background: Tensor  # (B, E) the absorption of the embedded atom alone
    amplitudes: Tensor  # (B, C, E) what multiplies χ of each final state; it holds the absorber's exp(2iδ_l)

    @property
    def momentum(self) -> Tensor:
        """(B, E) p in bohr⁻¹."""
        return torch.sqrt(2 * self.kinetic)

    @property
    def t(self) -> Tensor:
        """(B, P, L, E) the scattering amplitudes exp(iδ) sin δ."""
        return (torch.exp(2j * self.phase_shifts) - 1) / 2j


@dataclass(frozen=True)
class Cluster:
    """The atoms that scatter around B absorbers. The absorber comes first; the others are in any order."""

    vectors: Tensor  # (B, N, 3) Å
    potentials: Tensor  # (B, N) which of the P potentials each atom has
    l_max: Tensor  # (B, N) the highest l that each atom scatters; −1 for padding, and for atoms left out
    sigma2: Tensor | None = None  # (B, N, N) Å²: the variance of each pair's distance


def phase_shifts_of(phase_factors: Tensor) -> Tensor:
    """δ from exp(2iδ), without jumps of π along the energies."""
    shifts = torch.log(phase_factors) / 2j
    jumps = torch.round(shifts.detach().real.diff(prepend=shifts.detach().real[..., :1]) / np.pi)
    return shifts - np.pi * jumps.cumsum(dim=-1)


def _complex(table: Tensor) -> Tensor:
    """A matrix that is stored with its real and imaginary parts along a third axis, unless it is real."""
    return torch.view_as_complex(table.contiguous()) if table.ndim == 3 else table
