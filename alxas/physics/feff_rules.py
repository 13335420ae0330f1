"""How FEFF divides space among the atoms. Each rule is stated as a formula, with the routine that it must agree with.

The rules and their constants are the FEFF Project's: see NOTICE. Lengths are in bohr. B sites have N atoms and
P potentials; each potential is built around one model atom, which has K neighbours.
"""

from math import pi

import torch
from torch import Tensor

from alxas.physics.batch import pick
from alxas.physics.choices import Choices
from alxas.physics.free_atoms import GRID_START, GRID_STEP, electrons_within

FAR = 1e2
"""The distance given to an atom that does not count."""
_SHORT_OF = 0.05  # a hydrogen stops this share of its way short of a limit
_RETREATS = 3
_NEWTON_STEPS = 12


def with_long_hydrogen_bonds(positions: Tensor, numbers: Tensor, choices: Choices) -> Tensor:
    """The positions (B, N, 3) from which the potentials are built. Must agree with `moveh`.

    A hydrogen whose nearest atom X is no hydrogen, at distance b, slides outwards along the bond to the length
    b + 4/b². Two limits c can each cut that to c − (c − b)/20:
    - X's distance to its own nearest atom other than hydrogen;
    - where the hydrogen would be nearer to an atom Y than to X, the length at which its ray u meets the plane halfway
      between them, |XY|² / (2 u·XY). Hydrogens that come earlier in the list count as Y in their new places.
    """
    is_hydrogen = numbers == 1
    if not is_hydrogen.any():
        return positions
    order = torch.arange(numbers.shape[1], device=numbers.device)
    ignored = (order[:, None] == order) | (numbers == 0)[:, None]
    distances = _distances(positions, positions).masked_fill(ignored, FAR)
    host = choices("host", distances.argmin(dim=-1))
    origin = pick(positions, host)
    bond = _length(positions - origin)
    ray = (positions - origin) / bond[..., None]

    def short_of(limit: Tensor) -> Tensor:
        return limit - _SHORT_OF * (limit - bond)

    to_heavy, heavy = distances.masked_fill(is_hydrogen[:, None], FAR).min(dim=-1)
    partner = choices("host's partner", heavy.gather(1, host))
    limit = _length(pick(positions, partner) - origin)
    length = bond + 4 / bond**2
    length = torch.where(choices("limited", to_heavy.gather(1, host) < length), short_of(limit), length)
    slides = choices("slides", is_hydrogen & (numbers.gather(1, host) > 1) & (length >= bond))

    def placed(length: Tensor) -> Tensor:
        return torch.where(slides[..., None], origin + ray * length[..., None], positions)

    for retreat in range(_RETREATS):
        moved = placed(length)
        seen = torch.where(order < order[:, None], _distances(moved, moved), _distances(moved, positions))
        rival = choices(f"rival {retreat}", seen.masked_fill(ignored, FAR).argmin(dim=-1))
        crowded = slides & (rival != host)
        if not crowded.any():
            break
        to_rival = torch.where((rival < order)[..., None], pick(moved, rival), pick(positions, rival)) - origin
        halfway = to_rival.square().sum(dim=-1) / (2 * (ray * to_rival).sum(dim=-1)).clamp(min=1e-2)
        length = torch.where(crowded, short_of(halfway), length)
    return placed(length)


def norman_radii(own: Tensor, numbers: Tensor, distances: Tensor) -> Tensor:
    """(B, P) the radius within which the overlapped free atoms put Z electrons. Must agree with `frnrm`.

    own: (B, P) the model atoms' Z. numbers, distances: (B, P, K) their neighbours'.
    """

    def newton_step(radius: Tensor) -> Tensor:
        electrons, slope = electrons_within(radius, own, numbers, distances)
        step = ((own - electrons) / slope.clamp(min=1e-2)).clamp(-0.5, 0.5)
        return (radius + step).clamp(0.5, 6.0)

    with torch.no_grad():
        radius = (0.7 * distances.amin(dim=-1)).clamp(max=4.0)
        for _ in range(_NEWTON_STEPS):
            before, radius = radius, newton_step(radius)
            if ((radius - before).abs() * (own > 0)).max() < 3e-3:
                break
    return newton_step(radius)  # at the root, one step has the root's own gradient


def muffin_tin_radii(norman: Tensor, neighbours_norman: Tensor, distances: Tensor) -> Tensor:
    """(B, P) from the Norman radii R (B, P) and the neighbours' R' (B, P, K). Must agree with `istprm` and `afolp`.

    A bond of length d gives the atom d R / (R + R'). The touching radius r is the mean of that over the bonds,
    weighted by the volume that the two Norman spheres share. It then grows to the least of 1.15 r, 0.3 r + 0.7 R, and
    the shortest bond over 1.06.
    """
    own = norman[..., None]
    shortest = distances.amin(dim=-1)
    weights = lens_volume(own, neighbours_norman, distances) + 1e-9 * (distances == shortest[..., None])
    bond_shares = distances * own / (own + neighbours_norman)
    touching = (weights * bond_shares).sum(dim=-1) / weights.sum(dim=-1)
    touching = torch.minimum(touching, 1.2 * norman)  # only for an atom that overlaps no other
    return torch.stack([1.15 * touching, 0.3 * touching + 0.7 * norman, shortest / 1.06]).amin(dim=0)


def well_radii(muffin_tin: Tensor, choices: Choices) -> tuple[Tensor, Tensor]:
    """(B, P) where each well ends, and which point of FEFF's grid that is: the first beyond the muffin tin.

    Held choices keep the ratio of the two radii, so that the well then follows the muffin tin without steps.
    Must agree with `fixvar`.
    """
    log_radius = muffin_tin.detach().log()
    point = choices("last point", torch.ceil((log_radius - GRID_START) / GRID_STEP))
    return muffin_tin * choices("overhang", GRID_START + GRID_STEP * point - log_radius).exp(), point


def exchange_correlation(density: Tensor) -> Tensor:
    """The ground state's potential in Hartree, for a density 4πρ (von Barth and Hedin 1972). Must agree with `vbh`."""
    inverse_rs = (density.clamp(min=1e-6) / 3) ** (1 / 3)
    return -0.61089 * inverse_rs - 0.0252 * torch.log1p(30 * inverse_rs)


def lens_volume(one: Tensor, other: Tensor, distance: Tensor) -> Tensor:
    """The volume that two spheres of these radii share."""
    depth = (one + other - distance).clamp(min=0)
    return pi * depth**2 * (distance**2 + 2 * distance * (one + other) - 3 * (one - other) ** 2) / (12 * distance)


def _distances(these: Tensor, those: Tensor) -> Tensor:
    """(B, N, N), without a gradient."""
    return torch.cdist(these.detach(), those.detach(), compute_mode="donot_use_mm_for_euclid_dist")


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=-1).clamp(1e-2, FAR**2).sqrt()
