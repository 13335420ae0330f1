"""What the labels fix about FEFF's calculation, and how its curves become the blocks of numbers that members learn.

The blocks are each potential's phase shifts; the kinetic energy; the background with the amplitude; and the edge.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.labels import Label
from alxas.physics import edge
from alxas.physics.batch import Batch

DEGREES = 4  # phase shifts up to l = 3


@dataclass(frozen=True)
class Layout:
    fms_radius: float
    l_max: list[int]  # by atomic number; −1 for padding and for elements that never scattered
    tables: dict[str, Tensor]

    @classmethod
    def of(cls, label: Label, elements: list[int], resolution: float, device: torch.device) -> "Layout":
        curves, points = label.curves, len(label.energy)
        assert curves is not None
        fermi = curves.fermi_index
        solved = edge.solved_energies(curves.mesh, curves.kinetic.imag, fermi, points, resolution)
        cutoff = edge.cutoff_matrix(curves.mesh, points, fermi)
        spline = edge.interpolation_matrix(curves.mesh, solved).T
        mesh = label.energy - label.energy[fermi]
        nodes = curves.mesh[solved].real
        arrays = {
            "cutoff": np.stack([cutoff.imag.T, cutoff.real.T], axis=1).reshape(-1, points),
            "mesh": mesh, "mesh_slope": edge.slope_matrix(mesh), "nodes": nodes, "slope": edge.slope_matrix(nodes),
            "spline": np.stack([spline.real, spline.imag], axis=-1),
            "branches": np.full((elements[-1] + 1, DEGREES, 1), np.nan),
        }  # fmt: skip
        tables = {name: torch.tensor(array, dtype=torch.float32, device=device) for name, array in arrays.items()}
        tables["elements"] = torch.tensor(elements, device=device)
        return cls(curves.fms_radius, [-1] * (elements[-1] + 1), tables)

    @property
    def elements(self) -> Tensor:
        return self.tables["elements"]

    def l_max_of(self, batch: Batch) -> Tensor:
        """(B, N), and −1 for atoms that do not scatter."""
        outside = torch.linalg.vector_norm(batch.vectors.detach(), dim=-1) > self.fms_radius
        return batch.numbers.new_tensor(self.l_max)[batch.numbers].masked_fill(outside, -1)

    def targets(self, label: Label, origin: float) -> tuple[Tensor, list[Tensor]]:
        """Which potentials the label has, and its blocks. The first label of an element sets its l and its branch."""
        curves = label.curves
        elements = self.elements.tolist()
        branches = self.tables["branches"]
        assert curves is not None
        mesh = curves.mesh[: len(label.energy)].real
        at = np.abs(mesh[:, None] - self.tables["nodes"].cpu().numpy()).argmin(axis=0)
        shifts = np.zeros((1 + len(elements), DEGREES, len(at)), complex)
        for index, (number, rows) in enumerate(zip(curves.numbers, curves.phase_shifts, strict=True)):
            rows, degrees = rows[:DEGREES, : len(mesh)], slice(len(rows))
            rows = (np.unwrap(rows.real, period=np.pi) + 1j * rows.imag)[:, at]
            # A phase shift is defined modulo π. At the highest energy it varies least, so branches are matched there.
            if self.l_max[number] < 0:
                self.l_max[number] = len(rows) - 1
                branches[number, degrees] = torch.tensor(rows[:, -1:].real)
            turns = np.rint((rows[:, -1:].real - branches[number, degrees].cpu().numpy()) / np.pi)
            shifts[index and 1 + elements.index(number), degrees] = rows - np.pi * turns
        amplitude = curves.amplitude[at] * np.exp(-2j * shifts[0, 1].real)
        blocks = [*shifts, curves.kinetic[at], np.stack([curves.background[at], amplitude])]
        flat = [np.ascontiguousarray(block).view(float).ravel() for block in blocks]
        flat.append(label.energy[curves.fermi_index, None] - origin)
        present = torch.tensor(shifts.any(axis=(1, 2)), device=branches.device)
        return present, [branches.new_tensor(block) for block in flat]

    def splined(self, values: Tensor) -> Tensor:
        """From the solved energies to all of FEFF's."""
        return values @ torch.view_as_complex(self.tables["spline"].contiguous())

    def filled_in(self, absorption: Tensor) -> Tensor:
        """A resonance is a pole just below the real axis, which a spline follows far better in 1 / (F + i)."""
        inverse = self.splined(1 / (absorption + 1j))
        return 1 / torch.complex(inverse.real, inverse.imag.clamp(max=-1e-3)) - 1j

    def spectrum(self, absorption: Tensor, offsets: Tensor) -> Tensor:
        """From the complex absorption on FEFF's energies to μ at `offsets` eV from the edge."""
        mu = torch.view_as_real(absorption).flatten(-2) @ self.tables["cutoff"]
        return edge.on_grid(mu, offsets, self.tables["mesh"], self.tables["mesh_slope"])


def unpacked(blocks: list[Tensor]) -> tuple[Tensor, ...]:
    """Phase shifts (..., P, L, E); kinetic energy, background and amplitude (..., E); the edge (..., 1)."""

    def as_complex(block: Tensor, rows: int) -> Tensor:
        return torch.view_as_complex(block.unflatten(-1, (rows, -1, 2)).contiguous())

    shifts = as_complex(torch.stack(blocks[:-3], dim=-2), DEGREES)
    return shifts, as_complex(blocks[-3], 1)[..., 0, :], *as_complex(blocks[-2], 2).unbind(dim=-2), blocks[-1]
