"""Gradient steps. The classes of `torch.optim` would take a second to load PyTorch's compiler, which is not used."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam:
    """PyTorch's own steps, with decoupled weight decay."""

    def __init__(self, parameters: Iterable[Tensor], second_decay: float = 0.999, weight_decay: float = 0.0) -> None:
        self.parameters = list(parameters)
        self._second_decay = second_decay
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._counts = [parameter.new_zeros(()) for parameter in self.parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float | Tensor) -> None:
        """A step that a GPU replays needs its rate as a tensor there."""
        adamw(
            self.parameters, [gradient.contiguous() for gradient in gradients], self._means, self._squares, [],
            self._counts, lr=rate, beta1=0.9, beta2=self._second_decay, eps=1e-8, weight_decay=self._weight_decay,
            amsgrad=False, maximize=False, fused=True,
        )  # fmt: skip


class Muon:
    """Momentum with orthogonalised updates (Jordan et al. 2024), which suits small networks.

    PyTorch's own works in bfloat16, which many CPUs only emulate, and which raises a member's squared error by 1%.
    """

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        self.parameters = list(matrices)
        self._weight_decay = weight_decay
        self._momenta = [torch.zeros_like(matrix) for matrix in self.parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float | Tensor) -> None:
        for matrix, momentum, gradient in zip(self.parameters, self._momenta, gradients, strict=True):
            update = _orthogonalised(gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9))
            matrix.mul_(1 - rate * self._weight_decay).sub_(rate * update)


def _orthogonalised(x: Tensor) -> Tensor:
    """Newton–Schulz steps that push all singular values towards 1."""
    if len(x) > x.shape[1]:
        return _orthogonalised(x.T).T
    x = x / (x.norm() + 1e-12)
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
