"""FEFF's own curves, as the physics takes them."""

from collections.abc import Sequence

import numpy as np
import torch

from alxas.dataset.curves import Curves
from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.physics import edge
from alxas.physics.inputs import Cluster, EnergyMesh, ScatteringInputs
from alxas.structures.clusters import cluster_around


def mesh_of(label: Label, resolution: float = 1.0, device: torch.device | str = "cpu") -> EnergyMesh:
    curves = _curves_of(label)
    scatterers = len(cluster_around(label.site, curves.fms_radius).numbers)
    return EnergyMesh.of(curves.mesh, curves.kinetic, curves.fermi_index, resolution, device, scatterers)


def inputs_of(labels: Sequence[Label], mesh: EnergyMesh | None = None) -> ScatteringInputs:
    """For labels of one element, edge and template. Each keeps FEFF's numbering of its potentials."""
    mesh = mesh or mesh_of(labels[0])
    solved = mesh.solved
    sets = [_curves_of(label) for label in labels]
    potentials = max(len(curves.numbers) for curves in sets)
    degrees = max(max(curves.l_max) for curves in sets) + 1
    shifts = np.zeros((len(sets), potentials, degrees, len(solved)), complex)
    for row, curves in enumerate(sets):
        contour = edge.contour(curves.mesh, curves.points, curves.fermi_index)
        for potential, by_l in enumerate(curves.phase_shifts):
            along = by_l[:, contour]
            continuous = np.unwrap(along.real, period=np.pi) + 1j * along.imag  # a phase shift is defined modulo π
            shifts[row, potential, : len(by_l)] = continuous[:, np.isin(contour, solved)]

    def tensor(values: object) -> torch.Tensor:
        return torch.tensor(np.array(values), dtype=torch.complex64, device=mesh.energies.device)

    edges = [label.energy[curves.fermi_index] for label, curves in zip(labels, sets, strict=True)]
    return ScatteringInputs(
        mesh,
        final_l=tuple(sets[0].amplitudes),
        edge=torch.tensor(edges, dtype=torch.float64, device=mesh.energies.device),
        kinetic=tensor([curves.kinetic[solved] for curves in sets]),
        phase_shifts=tensor(shifts),
        background=tensor([curves.background[solved] for curves in sets]),
        amplitudes=tensor([[amplitude[solved] for amplitude in curves.amplitudes.values()] for curves in sets]),
    )


def cluster_of(label: Label, radius: float | None = None, device: torch.device | str = "cpu") -> Cluster:
    """The label's site as a batch of one: the atoms of `cluster_around` within the FMS radius, or `radius` Å."""
    curves = _curves_of(label)
    around = cluster_around(label.site, curves.fms_radius if radius is None else radius)
    by_number = {number: index for index, number in enumerate(curves.numbers) if index > 0}
    potentials = np.array([0, *(by_number.get(number, -1) for number in around.numbers[1:])])
    l_max = np.where(potentials < 0, -1, np.array(curves.l_max)[potentials])  # FEFF was not given such an element
    return Cluster(
        torch.tensor(around.vectors[None], dtype=torch.float32, device=device),
        torch.tensor(potentials.clip(min=0)[None], device=device),
        torch.tensor(l_max[None], device=device),
    )


def _curves_of(label: Label) -> Curves:
    if (curves := label.curves) is None:
        raise AlxasError(f"The label of {label.site.name} holds no phase shifts. Make it again with `alxas label`.")
    return curves
