"""The near-edge spectrum of a cluster: μ = Im(background + Σ amplitude × χ), cut off at the Fermi level.

Shapes: B sites, N atoms, P potentials, L values of l, C final states, E energies, M changes, G points of a grid.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alxas.physics.edge import BOHR
from alxas.physics.inputs import Cluster, ScatteringInputs
from alxas.physics.solvers import Solver, solve

_STEP = 1e-6  # of a change, in double precision


@dataclass(frozen=True)
class Changes:
    """M small changes at each site, in the units of `ScatteringInputs` and `Cluster`. What is None stays as it is."""

    phase_shifts: Tensor | None = None  # (B, M, P, L, E)
    kinetic: Tensor | None = None  # (B, M, E)
    background: Tensor | None = None  # (B, M, E)
    amplitudes: Tensor | None = None  # (B, M, C, E)
    edge: Tensor | None = None  # (B, M)
    vectors: Tensor | None = None  # (B, M, N, 3)
    sigma2: Tensor | None = None  # (B, M, N, N)


@dataclass(frozen=True)
class Xanes:
    """A solved multiple-scattering problem. The last three fields are there only where derivatives were asked for."""

    inputs: ScatteringInputs
    chi: Tensor  # (B, C, E)
    by_t: Tensor  # (B, C, P, L, E) ∂χ/∂t, summed over the atoms of each potential
    by_kinetic: Tensor | None = None  # (B, C, E) per Hartree
    by_vectors: Tensor | None = None  # (B, C, E, N, 3) per Å
    by_sigma2: Tensor | None = None  # (B, C, E, N, N) per Å²

    @property
    def absorption(self) -> Tensor:
        """(B, E) complex, at the solved energies."""
        return self.inputs.background + (self.inputs.amplitudes * self.chi).sum(dim=1)

    def on(self, grid: np.ndarray | Tensor) -> Tensor:
        """μ (B, G) at the photon energies `grid`, (G,) or (B, G), in eV."""
        mesh = self.inputs.mesh
        return mesh.spectrum(mesh.filled_in(self.absorption), self._offsets(grid))

    def perturbed(self, changes: Changes, grid: np.ndarray | Tensor) -> Tensor:
        """μ (B, M, G) after each change: to first order, but for the shift of the edge, which is made in full."""
        mesh = self.inputs.mesh
        absorption = mesh.filled_in(self.absorption)[:, None] + mesh.splined(self._absorption_change(changes))
        offsets = self._offsets(grid)[:, None]
        if changes.edge is not None:
            offsets = offsets - changes.edge[..., None]
        return mesh.spectrum(absorption, offsets.expand(*absorption.shape[:2], -1))

    def slopes(self, changes: Changes, grid: np.ndarray | Tensor) -> Tensor:
        """The derivative (B, M, G) of `on(grid)` along each change: a fit's Jacobian, with no further solve."""
        mesh = self.inputs.mesh
        d_absorption = self._absorption_change(changes).detach().to(torch.complex128)
        d_offsets = 0 if changes.edge is None else -changes.edge.detach().double()[..., None]

        # The cut-off is cheap, so a central difference serves. Forward-mode autograd would take a second to load.
        def mu(step: float) -> Tensor:
            absorption = self.absorption.detach()[:, None] + step * d_absorption
            offsets = self._offsets(grid).detach()[:, None] + step * d_offsets
            return mesh.spectrum(mesh.filled_in(absorption), offsets.expand(*absorption.shape[:2], -1))

        return ((mu(_STEP) - mu(-_STEP)) / (2 * _STEP)).to(self.chi.real.dtype)

    def _offsets(self, grid: np.ndarray | Tensor) -> Tensor:
        """(B, G) eV from the edge. Single precision would round a hard X-ray's energy to a millielectronvolt."""
        edge = self.inputs.edge
        return torch.as_tensor(grid, dtype=torch.float64, device=edge.device) - edge[:, None]

    def _absorption_change(self, changes: Changes) -> Tensor:
        """(B, M, E), to first order."""
        inputs = self.inputs
        count = max(change.shape[1] for change in vars(changes).values() if change is not None)
        d_chi = self.chi.new_zeros(len(self.chi), count, *self.chi.shape[1:])
        by_shifts = self.by_t * torch.exp(2j * inputs.phase_shifts)[:, None]
        if changes.phase_shifts is not None:
            d_chi = d_chi + (changes.phase_shifts[:, :, None] * by_shifts[:, None]).sum(dim=(3, 4))
        if changes.kinetic is not None:
            by_kinetic = self._kinetic_slope(by_shifts) if self.by_kinetic is None else self.by_kinetic
            d_chi = d_chi + changes.kinetic[:, :, None] * by_kinetic[:, None]
        for change, derivative in ((changes.vectors, self.by_vectors), (changes.sigma2, self.by_sigma2)):
            if change is not None:
                if derivative is None:
                    raise ValueError("A change of the cluster needs xanes(..., derivatives=True), and one of σ² a σ².")
                d_chi = d_chi + torch.einsum("bmij,bceij->bmce", change.to(derivative), derivative)

        total = (inputs.amplitudes[:, None] * d_chi).sum(dim=2)
        if changes.amplitudes is not None:
            total = total + (changes.amplitudes * self.chi[:, None]).sum(dim=2)
        return total if changes.background is None else total + changes.background

    def _kinetic_slope(self, by_shifts: Tensor) -> Tensor:
        """An estimate of `by_kinetic` that costs nothing: χ's slope along the mesh, less what the phases cause."""
        slope = self.inputs.mesh.slope
        from_shifts = (by_shifts * slope(self.inputs.phase_shifts)[:, None]).sum(dim=(2, 3))
        return (slope(self.chi) - from_shifts) / slope(self.inputs.kinetic)[:, None]


def xanes(inputs: ScatteringInputs, cluster: Cluster, derivatives: bool = False, solver: Solver = "auto") -> Xanes:
    """Solves the multiple scattering, in the precision of the inputs. Raises `SolveFailed` where it cannot.

    Autograd gets exact first derivatives in every tensor given. `derivatives` asks for those in the cluster and in the
    kinetic energy even where autograd does not, as `Xanes.slopes` needs them. Second derivatives are not available.
    """
    momentum, t = inputs.momentum, inputs.t
    vectors = cluster.vectors.to(momentum.real.dtype)
    sigma2 = None if cluster.sigma2 is None else (cluster.sigma2 + cluster.sigma2.mT).to(vectors.dtype) / 2
    traced = any(tensor is not None and tensor.requires_grad for tensor in (vectors, sigma2, momentum, t))
    derivatives = derivatives or (traced and torch.is_grad_enabled())

    potentials = cluster.potentials.masked_fill(cluster.l_max < 0, 0)
    solved = solve(
        vectors.detach() / BOHR,
        potentials,
        cluster.l_max,
        None if sigma2 is None else sigma2.detach() / BOHR**2,
        momentum.detach(),
        t.detach().permute(0, 3, 1, 2),
        inputs.final_l,
        derivatives,
        solver,
    )
    members = torch.nn.functional.one_hot(potentials, t.shape[1]).to(t.dtype)
    by_t = torch.einsum("becnl,bnp->bcple", solved.by_t, members)

    # Terms that are zero in value, and carry the derivatives to autograd.
    chi = solved.chi.mT + (by_t * _change(t)[:, None]).sum(dim=(2, 3))
    if solved.by_vectors is None:
        return Xanes(inputs, chi, by_t)
    by_vectors = solved.by_vectors.transpose(1, 2) / BOHR
    by_sigma2 = None if solved.by_sigma2 is None else solved.by_sigma2.transpose(1, 2) / BOHR**2
    chi = chi + _contracted(by_vectors, _change(vectors))
    # G depends on p only through p r and p² σ², so p ∂χ/∂p = r ∂χ/∂r + 2 σ² ∂χ/∂σ².
    by_log_momentum = _contracted(by_vectors, vectors.detach())
    if by_sigma2 is not None and sigma2 is not None:
        chi = chi + _contracted(by_sigma2, _change(sigma2))
        by_log_momentum = by_log_momentum + 2 * _contracted(by_sigma2, sigma2.detach())
    by_kinetic = by_log_momentum / (2 * inputs.kinetic.detach()[:, None])
    chi = chi + by_kinetic * _change(inputs.kinetic)[:, None]
    return Xanes(inputs, chi, by_t, by_kinetic, by_vectors, by_sigma2)


def _change(values: Tensor) -> Tensor:
    return values - values.detach()


def _contracted(derivative: Tensor, values: Tensor) -> Tensor:
    """(B, C, E, ·, ·) with (B, ·, ·), to (B, C, E)."""
    return torch.einsum("bceij,bij->bce", derivative, values.to(derivative.dtype))
