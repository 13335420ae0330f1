"""Which sites of a batch are solved together, and in which order their atoms then stand.

Everything here follows from l_max (B, N): each atom's highest l, and −1 for an atom that does not scatter.
"""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor

Group = tuple[int, int]
"""A run of atoms with the same highest angular momentum: how many, and that l."""

_CPU_ELEMENTS = 1_000_000
_MOST_SYSTEMS = 65_535  # that the GPU libraries' batched solvers take
_BYTES_PER_ELEMENT = 96  # a solve holds several arrays of a propagator's size, perhaps in double precision


def free_memory(device: torch.device) -> int:
    """The bytes that this process could still take on a GPU."""
    free, total = torch.cuda.mem_get_info(device)
    held = torch.cuda.memory_stats_as_nested_dict(device)
    used, reserved = (held[kind]["all"]["current"] for kind in ("allocated_bytes", "reserved_bytes"))
    return int(min(free + reserved, total * torch.cuda.get_per_process_memory_fraction(device.index)) - used)


def at_once(elements: int, device: torch.device) -> int:
    """How many propagators of so many complex numbers fit a processor's cache, or a GPU's free memory; at least 1."""
    room = _CPU_ELEMENTS if device.type == "cpu" else free_memory(device) // _BYTES_PER_ELEMENT
    return max(1, room // elements)


def _sites_at_once(elements: int, energies: int, device: torch.device) -> int:
    return min(at_once(energies * elements, device), _MOST_SYSTEMS // energies)


def by_shape(l_max: Tensor, energies: int = 20) -> Iterator[tuple[Tensor, Tensor, list[Group]]]:
    """Sets of sites whose matrices have one shape, small enough to be held at once at that many `energies`.

    Yields the sites' rows (R,), the order of their atoms (R, n), and the runs in that order.
    """
    order = atom_order(l_max)
    shapes, which = l_max.gather(1, order).unique(dim=0, return_inverse=True)
    for number, shape in enumerate(shapes):
        groups = groups_of(shape)
        sites = _sites_at_once(int(matrix_size(shape)) ** 2, energies, l_max.device)
        for rows in torch.where(which == number)[0].split(sites):
            yield rows, order[rows, : sum(atoms for atoms, _ in groups)], groups


def by_size(l_max: Tensor, energies: int) -> Iterator[tuple[Tensor, Tensor]]:
    """As `by_shape`, for the iterative solver, which pads: the sites of a set need only have about as many atoms."""
    counts, ranking = (l_max >= 0).sum(dim=1).sort(descending=True, stable=True)
    sizes = counts.tolist()
    directions = (2 * int(l_max.max()) + 1) ** 2
    start = 0
    while start < len(sizes):
        rows = ranking[start : start + _sites_at_once(directions * sizes[start] ** 2, energies, l_max.device)]
        yield rows, atom_order(l_max[rows])[:, : sizes[start]]
        start += len(rows)


def atom_order(l_max: Tensor) -> Tensor:
    """(B, N): the first atom stays first, and the others follow by falling l_max."""
    rank = l_max.clone()
    rank[:, 0] = l_max.max() + 1
    return rank.argsort(dim=1, descending=True, stable=True)


def groups_of(l_max: Tensor) -> list[Group]:
    """The runs in one site's l_max (N,)."""
    return [(len(list(run)), top) for top, run in groupby(l_max.tolist()) if top >= 0]


def matrix_size(l_max: Tensor) -> Tensor:
    """The rows of the propagator's matrix, from l_max (..., N)."""
    return (l_max + 1).square().sum(dim=-1)
