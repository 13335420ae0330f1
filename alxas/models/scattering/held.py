"""The scattering recipe's `HeldSite`."""

import numpy as np
import torch
from torch import Tensor

from alxas.models.scattering.layout import Learner
from alxas.models.threads import across_cores, shares
from alxas.physics.absorption import Changes, xanes
from alxas.physics.choices import Choices
from alxas.physics.inputs import Cluster, ScatteringInputs
from alxas.structures.composition import composition_of
from alxas.structures.sites import Site

_STEP = 4e-3  # Å that the fastest atom moves, to find how the curves follow it


class HeldScattering:
    """At the site's own geometry it gives what `predict` gives. All of FEFF's choices then stay as they are there:
    which atoms scatter, which is its element's model atom, their shares, and how far a well overhangs its muffin tin.
    """

    def __init__(self, learner: Learner, site: Site) -> None:
        self._learner = learner
        self._layout = learner.layout
        self.cluster = composition_of(site, self._layout.radii).cluster
        self._batch = self._layout.batch([site])
        self._choices = Choices()
        with torch.no_grad():
            self._kinds = learner.estimate(self._batch, self._choices).kinds
        self.scatterers = self._layout.cluster(self._batch, self._kinds).vectors.shape[1]
        """The first so many atoms scatter. σ² need cover no others."""

    def spectra(self, vectors: Tensor, grid: np.ndarray, sigma2: Tensor | None = None) -> Tensor:
        def solved(rows: slice) -> Tensor:
            variances = sigma2 if sigma2 is None or sigma2.ndim == 2 else sigma2[rows]
            spectrum = xanes(self.inputs(vectors[rows]), self._scattering(vectors[rows], variances))
            return spectrum.on(grid - self._layout.origin)

        device = self._layout.device
        return torch.cat(list(across_cores(solved, shares(len(vectors), self._learner.sites_at_once, device), device)))

    def inputs(self, vectors: Tensor) -> ScatteringInputs:
        """The curves at B sets of vectors (B, N, 3). Their edge is counted from the start of the model's grid."""
        return self._learner.estimate(self._batch.moved(vectors.to(self._batch.vectors)), self._choices).inputs

    @torch.no_grad()
    def slopes(
        self,
        vectors: Tensor,
        grid: np.ndarray,
        d_vectors: Tensor,
        sigma2: Tensor | None = None,
        d_sigma2: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """μ (G,) at one geometry (N, 3), and its derivative (M, G) along M directions, from a single solve.

        d_vectors: (M, N, 3). d_sigma2: (M, N, N), with `sigma2`. The scattering is differentiated exactly, and the
        smooth curves by central differences, for the directions that move atoms.
        """
        vectors = vectors.to(self._batch.vectors)
        d_vectors = d_vectors.to(vectors)
        speeds = torch.linalg.vector_norm(d_vectors[:, : self.scatterers], dim=-1).amax(dim=-1)
        moving = torch.where(speeds > 0)[0]
        steps = _STEP / speeds[moving]
        moves = d_vectors[moving] * steps[:, None, None]
        around = self.inputs(torch.cat([vectors[None], vectors + moves, vectors - moves]))
        curves = {name: part for name, part in vars(around).items() if isinstance(part, Tensor)}
        inputs = ScatteringInputs(around.mesh, around.final_l, **{name: part[:1] for name, part in curves.items()})

        def slope(values: Tensor) -> Tensor:
            ahead, behind = values[1:].tensor_split(2)
            slopes = values.new_zeros(len(d_vectors), *values.shape[1:])
            slopes[moving] = (ahead - behind) / (2 * steps).view(-1, *[1] * (values.ndim - 1))
            return slopes[None]

        count = self.scatterers
        changes = {name: slope(part) for name, part in curves.items()}
        changes["phase_shifts"] = slope(around.t) / (1 + 2j * inputs.t[:, None])  # δ itself may jump by π
        changes["vectors"] = d_vectors[None, :, :count]
        if d_sigma2 is not None:
            changes["sigma2"] = d_sigma2[None, :, :count, :count].to(vectors)
        spectrum = xanes(inputs, self._scattering(vectors[None], sigma2), derivatives=True)
        grid = grid - self._layout.origin
        return spectrum.on(grid)[0], spectrum.slopes(Changes(**changes), grid)[0]

    def _scattering(self, vectors: Tensor, sigma2: Tensor | None) -> Cluster:
        batch = self._batch.moved(vectors.to(self._batch.vectors))
        variances = None if sigma2 is None else sigma2.to(batch.vectors)
        return self._layout.cluster(batch, self._kinds.expand(len(batch), -1), variances)
