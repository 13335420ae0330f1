"""Gaussian-process regression of many outputs on one kernel, with a relevance for each feature."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn

from alxas.errors import AlxasError
from alxas.files import digest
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


class _Points(NamedTuple):
    """Inputs as the kernels see them, in double precision."""

    scaled: Tensor  # (n, features) by their relevance
    squares: Tensor  # (n,) the squared lengths of those
    sloped: Tensor  # (n, features) by the linear kernel's slopes

    def at(self, rows: slice) -> _Points:
        return _Points(*(part[rows] for part in self))


@dataclass(frozen=True)
class _Solved:
    points: _Points  # the labels'
    factor: Tensor  # (n, n) Cholesky's lower one, of their kernel
    weights: Tensor  # (n, components)

    def explained(self, across: Tensor) -> Tensor:
        """(n, B), whose square the labels take from the prior, from the kernel (B, n) between new inputs and them."""
        return torch.linalg.solve_triangular(self.factor, across.T, upper=False)


_IN_USE: WeakValueDictionary[tuple[torch.device, str], _Solved] = WeakValueDictionary()
"""Equal processes share a factor, which can take 100 MB: an identification loads one model for each candidate."""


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
        self._solved: _Solved | None = None

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], prefix: str) -> GaussianProcess:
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
                misfit = self._misfit(self.inputs[rows], leading[rows], weights)
                prior = sum((now - then).square().sum() for now, then in zip(self.parameters(), start, strict=True))
                loss = misfit + 0.05 * prior / len(inputs)
                optimiser.step(torch.autograd.grad(loss, optimiser.parameters), rate)
        self._solved = None

    def prepare(self) -> _Solved:
        """Factorises the kernel, unless that is done."""
        if self._solved is None:
            key = self.inputs.device, digest(part.cpu().numpy().tobytes() for part in self.state_dict().values())
            self._solved = _IN_USE[key] = _IN_USE.get(key) or self._solve()
        return self._solved

    def posterior(self, inputs: Tensor, with_deviation: bool) -> tuple[Tensor, Tensor | None]:
        """The mean (B, outputs), and if asked for the standard deviation (B,) in the units that `left_out` reports."""
        solved = self.prepare()
        points = self._points(inputs)
        across = self._kernel(points, solved.points)
        mean = (across @ solved.weights).float() @ self.components
        if not with_deviation:
            return mean, None
        prior = self.levels[:2].exp().square().double().sum() + self._noise + 1 + points.sloped.square().sum(dim=1)
        variance = prior - solved.explained(across).square().sum(dim=0)
        return mean, variance.clamp(min=self._noise).sqrt().float()

    def covariance(self, inputs: Tensor) -> Tensor:
        """The posterior's, whose diagonal is the square of the deviation."""
        solved = self.prepare()
        points = self._points(inputs)
        explained = solved.explained(self._kernel(points, solved.points))
        return self._noisy_kernel(points, points) - explained.T @ explained

    def left_out(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Each label's residual (n, outputs) and deviation (n,), had its whole group been left out. Exact."""
        solved = self.prepare()
        weights = solved.weights
        precision = torch.cholesky_inverse(solved.factor)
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

    @torch.inference_mode(False)  # the tensors are kept, and may later be differentiated through
    @torch.no_grad()
    def _solve(self) -> _Solved:
        points = self._points(self.inputs)
        factor = self._lower_kernel(points)
        torch.linalg.cholesky(factor, out=factor)
        half_solved = torch.linalg.solve_triangular(factor, self.scores.double(), upper=False)
        return _Solved(points, factor, torch.linalg.solve_triangular(factor.T, half_solved, upper=True))

    def _points(self, inputs: Tensor) -> _Points:
        inputs = inputs.double()
        scaled = inputs * self.relevance.exp()
        return _Points(scaled, scaled.square().sum(dim=1), inputs * self.slopes.exp())

    def _lower_kernel(self, points: _Points) -> Tensor:
        """The half of `_noisy_kernel` that Cholesky reads, stored by columns, as LAPACK wants it.

        It is built in strips that stay in the processor's cache.
        """
        count = len(points.scaled)
        kernel = points.scaled.new_zeros(count, count)
        for start in range(0, count, _STRIP):
            strip, rest = slice(start, start + _STRIP), slice(start, None)
            kernel[strip, rest] = self._kernel(points.at(strip), points.at(rest))
        kernel.diagonal().add_(self._noise)
        return kernel.T

    def _misfit(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """It has the gradient of minus the log likelihood per label, where each column of `targets` has its best scale.

        That in the kernel is known (Rasmussen and Williams, Gaussian Processes for Machine Learning, eq. 5.9), which
        spares differentiating the factorisation.
        """
        points = self._points(inputs)
        # The kernel is symmetric, so its second argument gives the gradient that its first does.
        still = _Points(*(part.detach() for part in points))
        twice = _Points(*(part + (part - part.detach()) for part in points))
        kernel = self._noisy_kernel(twice, still)
        with torch.no_grad():
            factor, failed = torch.linalg.cholesky_ex(kernel)
            if failed.any() or not factor.diagonal().isfinite().all():
                raise AlxasError(
                    "The labels' features have no usable covariance. Check the labels with `alxas data audit`."
                )
            precision = torch.cholesky_inverse(factor)
            solved = precision @ targets
            scales = (solved * targets).mean(dim=0) + 1e-12
            by_kernel = torch.addmm(precision, solved * (weights / scales), solved.T, alpha=-1) / (2 * len(inputs))
        return (by_kernel * kernel).sum()

    def _noisy_kernel(self, points: _Points, same: _Points) -> Tensor:
        return self._kernel(points, same) + self._noise * torch.eye(len(points.scaled), device=points.scaled.device)

    def _kernel(self, these: _Points, those: _Points) -> Tensor:
        squares = torch.addmm(these.squares[:, None] + those.squares, these.scaled, those.scaled.T, alpha=-2)
        r = squares.clamp(min=1e-12).sqrt()
        smooth, rough = self.levels[:2].exp().square()
        decay = torch.exp(-2 * r)
        curved = decay * (smooth * (1 + r * (2 + 4 / 3 * r)) + rough * decay.square())
        return torch.addmm(curved + 1, these.sloped, those.sloped.T)
