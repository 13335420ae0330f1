"""Gaussian-process regression of many outputs on one kernel, with a relevance for each feature."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from alxas.errors import AlxasError
from alxas.models.optimisers import Adam

_STRIP = 128
_SUBSET = 320  # labels in each step of tuning


class Start(NamedTuple):
    """The logarithms of a kernel's sizes before any tuning."""

    relevance: float  # of each feature: an inverse length
    slope: float  # of the linear kernel, for each feature
    smooth: float
    rough: float
    noise: float


FOR_STANDARD_FEATURES = Start(relevance=-3.3, slope=-2.0, smooth=0.0, rough=-3.0, noise=-3.0)


class GaussianProcess(nn.Module):
    """A smooth kernel, a rough one that lets a label correct its close neighbours, and a linear one."""

    inputs: Tensor  # (n, features)
    scores: Tensor  # (n, components) the targets in their principal components
    components: Tensor  # (components, outputs)

    def __init__(self, features: int, start: Start = FOR_STANDARD_FEATURES) -> None:
        super().__init__()
        self.relevance = nn.Parameter(torch.full((features,), start.relevance))
        self.slopes = nn.Parameter(torch.full((features,), start.slope))
        self.levels = nn.Parameter(torch.tensor([start.smooth, start.rough, start.noise]))
        for name in ("inputs", "scores", "components"):
            self.register_buffer(name, torch.empty(0))

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], prefix: str) -> "GaussianProcess":
        """From its `state_dict` under that prefix."""
        process = cls(len(tensors[prefix + "relevance"]))
        for name, tensor in process.state_dict(keep_vars=True).items():
            stored = tensors[prefix + name]
            setattr(process, name, nn.Parameter(stored) if isinstance(tensor, nn.Parameter) else stored)
        return process

    def fit(self, inputs: Tensor, targets: Tensor, steps: int, rate: float, rng: np.random.Generator) -> None:
        """Takes centred targets. `steps` of gradient ascent on the marginal likelihood tune the kernel."""
        left, sizes, right = torch.linalg.svd(targets.double(), full_matrices=False)
        kept = max(1, min(32, int((sizes > 3e-4 * sizes[0]).sum())))
        self.inputs = inputs.float()
        self.scores = (left * sizes)[:, :kept].float()
        self.components = right[:kept].float()
        leading = left[:, :4] * len(inputs) ** 0.5
        weights = sizes[:4] / sizes[:4].sum().clamp(min=1e-12)
        start = [parameter.detach().clone() for parameter in self.parameters()]
        optimiser = Adam(self.parameters())
        with torch.enable_grad():
            for _ in range(steps):
                rows = torch.from_numpy(rng.permutation(len(inputs))[:_SUBSET])
                factor = self._factor(self.inputs[rows])
                misfit = torch.linalg.solve_triangular(factor, leading[rows], upper=False).square().mean(dim=0)
                minus_log_likelihood = weights @ (misfit + 1e-12).log() / 2 + factor.diagonal().log().mean()
                prior = sum((now - then).square().sum() for now, then in zip(self.parameters(), start, strict=True))
                loss = minus_log_likelihood + 0.05 * prior / len(inputs)
                optimiser.step(torch.autograd.grad(loss, optimiser.parameters), rate)
        vars(self).pop("_solved", None)

    def prepare(self) -> None:
        """Factorises the kernel, which the first prediction would else have to."""
        self._solved  # noqa: B018

    def mean(self, inputs: Tensor) -> Tensor:
        return (self._kernel(inputs, self.inputs) @ self._solved[1]).float() @ self.components

    def deviation(self, inputs: Tensor) -> Tensor:
        """The posterior's standard deviation, in the units that `left_out` reports."""
        prior = (
            self.levels[:2].exp().square().sum() + self._noise + 1 + (inputs * self.slopes.exp()).square().sum(dim=1)
        )
        return (prior - self._explained(inputs).square().sum(dim=0)).clamp(min=self._noise).sqrt().float()

    def covariance(self, inputs: Tensor) -> Tensor:
        """The posterior's, whose diagonal is the square of `deviation`."""
        explained = self._explained(inputs)
        return self._noisy_kernel(inputs) - explained.T @ explained

    def left_out(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Each label's residual (n, outputs) and deviation (n,), had its whole group been left out. Exact."""
        factor, weights = self._solved
        precision = torch.cholesky_inverse(factor)
        variance = 1 / precision.diagonal()
        residuals = weights * variance[:, None]
        names, sizes = groups.unique(return_counts=True)
        for name in names[sizes > 1]:
            rows = torch.where(groups == name)[0]
            covariance = torch.linalg.inv(precision[rows[:, None], rows])
            residuals[rows] = covariance @ weights[rows]
            variance[rows] = covariance.diagonal()
        return residuals.float() @ self.components, variance.sqrt().float()

    @property
    def _noise(self) -> Tensor:
        return self.levels[2].exp().square() + 1e-6

    @cached_property
    def _solved(self) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            factor = torch.linalg.cholesky(self._lower_kernel(self.inputs))
            half_solved = torch.linalg.solve_triangular(factor, self.scores.double(), upper=False)
            return factor, torch.linalg.solve_triangular(factor.T, half_solved, upper=True)

    def _lower_kernel(self, inputs: Tensor) -> Tensor:
        """The half of `_noisy_kernel` that Cholesky reads, stored by columns, as LAPACK wants it.

        It is built in strips that stay in the processor's cache.
        """
        inputs = inputs.double()
        kernel = inputs.new_zeros(len(inputs), len(inputs), dtype=torch.float64)
        for start in range(0, len(inputs), _STRIP):
            strip = slice(start, start + _STRIP)
            kernel[strip, start:] = self._kernel(inputs[strip], inputs[start:])
        kernel.diagonal().add_(self._noise)
        return kernel.T

    def _explained(self, inputs: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._solved[0], self._kernel(self.inputs, inputs), upper=False)

    def _factor(self, inputs: Tensor) -> Tensor:
        factor, failed = torch.linalg.cholesky_ex(self._noisy_kernel(inputs))
        if failed.any() or not factor.diagonal().isfinite().all():
            raise AlxasError(
                "The labels' features have no usable covariance. Check the labels with `alxas data audit`."
            )
        return factor

    def _noisy_kernel(self, inputs: Tensor) -> Tensor:
        return self._kernel(inputs, inputs) + self._noise * torch.eye(len(inputs), device=inputs.device)

    def _kernel(self, these: Tensor, those: Tensor) -> Tensor:
        these = these.double()
        those = those.double()
        relevance = self.relevance.exp()
        a, b = these * relevance, those * relevance
        r = (
            torch.addmm(a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1), a, b.T, alpha=-2)
            .clamp(min=1e-12)
            .sqrt()
        )
        smooth, rough = self.levels[:2].exp().square()
        decay = torch.exp(-2 * r)
        curved = decay * (smooth * (1 + r * (2 + 4 / 3 * r)) + rough * decay.square())
        return torch.addmm(curved + 1, these * self.slopes.exp().square(), those.T)
