"""The atoms of a symmetric cluster that stand for all the others, and how to get from them to the rest.

An operation that takes the cluster to itself, and atom u to atom i, turns the waves ψ (harmonic, source) with it:
ψ[i] = D ψ[u] D_eᵀ, where D turns the harmonics and D_e the final states. So only one atom of each orbit is solved for,
which in a cubic crystal is one in ten.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alxas.physics.harmonics import rotation_matrices
from alxas.structures.point_groups import point_group

_LEAST_GAIN = 2.5  # atoms per orbit; with less, the preconditioner that a wedge goes without is worth more
_ROUNDINGS = 50  # the symmetry must hold to within so many roundings: it saves work, and approximates nothing


def has_few_shells(vectors: Tensor, present: Tensor) -> Tensor:
    """(B,) false for clusters that can have no `Wedge`, since an orbit's atoms are equally far from the absorber.

    vectors: (B, N, 3). present: (B, N), false for padding.
    """
    from_absorber = torch.linalg.vector_norm(vectors - vectors[:, :1], dim=-1) * present
    extent = (vectors * present[..., None]).abs().amax(dim=(1, 2))
    tolerance = 2 * _ROUNDINGS * torch.finfo(vectors.dtype).eps * extent  # the absorber may be as far off as an atom
    shells = 1 + (from_absorber.sort().values.diff() > tolerance[:, None]).sum(dim=1)
    return _LEAST_GAIN * shells <= present.sum(dim=1)


@dataclass(frozen=True)
class Wedge:
    """U of a cluster's N atoms, the absorber first."""

    atoms: Tensor  # (U,)
    counts: Tensor  # (U,) the size of each one's orbit
    orbits: Tensor  # (N,) which of the U each atom is a copy of
    rotations: Tensor  # (N, 3, 3) an operation that makes that copy
    origins: Tensor  # (N, N) at [j, i], the atom that the operation of atom i takes to j
    turns: Tensor  # (N, K R, K R) D ⊗ D_e, averaged over all operations that make the copy

    @classmethod
    def of(cls, vectors: Tensor, kinds: Tensor, sigma2: Tensor | None, l_max: int, states: Tensor) -> Wedge | None:
        """None where symmetry gains too little. vectors: (N, 3). kinds: (N,), equal for atoms that scatter alike."""
        if not vectors.isfinite().all():
            return None
        rounding = _ROUNDINGS * torch.finfo(vectors.dtype).eps
        positions = vectors.double().cpu().numpy()
        species = np.r_[-1, kinds[1:].cpu().numpy()]
        rotations, permutations = point_group(species, positions, rounding * np.abs(positions).max())
        firsts = permutations.min(axis=0)
        atoms, orbits, counts = np.unique(firsts, return_inverse=True, return_counts=True)
        if len(positions) < _LEAST_GAIN * len(atoms):
            return None
        if sigma2 is not None:
            variances = sigma2.cpu().numpy()
            limit = rounding * np.abs(variances).max()
            if any(np.abs(variances[moved][:, moved] - variances).max() > limit for moved in permutations):
                return None

        makes = permutations[:, firsts] == np.arange(len(positions))  # (G, N): which operations make each copy
        chosen = makes.argmax(axis=0)
        harmonics = rotation_matrices(rotations, l_max)
        final = states.cpu().numpy()
        products = np.einsum("gab,grs->garbs", harmonics, harmonics[:, final][:, :, final])
        size = harmonics.shape[1] * len(final)
        turns = (makes / makes.sum(axis=0)).T @ products.reshape(len(rotations), -1)
        turns = turns.round(14)  # what is left of a zero would breed subnormal numbers, which are slow
        return cls(
            atoms=torch.tensor(atoms, device=vectors.device),
            counts=torch.tensor(counts, device=vectors.device),
            orbits=torch.tensor(orbits, device=vectors.device),
            rotations=vectors.new_tensor(rotations[chosen]),
            origins=torch.tensor(permutations[chosen].argsort(axis=1).T, device=vectors.device),
            turns=vectors.new_tensor(turns.reshape(-1, size, size)),
        )

    def all_waves(self, waves: Tensor) -> Tensor:
        """(S, K, R, U) to (S, K, R, N)."""
        parts = torch.view_as_real(waves).flatten(1, 2).permute(2, 3, 0, 1).flatten(1, 2)  # (U, 2 S, K R)
        turned = parts.index_select(0, self.orbits) @ self.turns.to(parts.dtype).mT
        real, imaginary = turned.permute(1, 2, 0).chunk(2)
        whole = waves.new_empty(*real.shape)
        return torch.complex(real, imaginary, out=whole).unflatten(1, waves.shape[1:3])

    def all_vectors(self, vectors: Tensor) -> Tensor:
        """(..., U, 3) to (..., N, 3)."""
        return (self.rotations * vectors[..., self.orbits, None, :]).sum(dim=-1)

    def all_pairs(self, values: Tensor) -> Tensor:
        """Numbers that the operations leave as they are, from (..., N, U) to (..., N, N)."""
        return values[..., self.origins, self.orbits]
