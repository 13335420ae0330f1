"""Appendix B's schedule. Members train side by side, each with its own subsample, learning rate and stop."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from alxas.models.gpu import Replay
from alxas.models.model import choose_device
from alxas.models.optimisers import Adam
from alxas.models.paper.stack import Stack
from alxas.settings import Settings


class PaperSettings(Settings):
    members: int = Field(30, ge=2, le=1000)
    layers: tuple[PositiveInt, PositiveInt] = (4, 20)
    """The range from which each member's depth is drawn."""
    widths: tuple[PositiveInt, PositiveInt] = (160, 200)
    proportion: float = Field(0.9, gt=0, le=1)
    """The share p of the training set that each member sees."""
    epochs: int = Field(2000, ge=1)
    patience: int = Field(100, ge=1)
    learning_rate: float = Field(0.01, gt=0)
    batch_size: int = Field(4096, ge=2)
    calibrated: bool = False
    """Turns σ into an error bar, as the other recipes do, in place of the raw spread of eqs. 11 and 16."""


_DECAY, _DECAY_PATIENCE = 0.95, 20


def train_stack(
    stack: Stack, data: tuple[Tensor, ...], settings: PaperSettings, seed: int, device_name: str | None
) -> list[dict[str, Tensor]]:
    """data: features and spectra to train on, then to validate on. Returns each member at its best epoch."""
    device = choose_device(device_name)
    rng = np.random.default_rng(seed)
    members = len(stack.widths)
    training = _Training(stack.to(device), [tensor.to(device) for tensor in data])
    step, validate, keep = (Replay(device) for _ in range(3))
    size = max(2, round(settings.proportion * len(data[0])))
    subsamples = np.stack([rng.permutation(len(data[0]))[:size] for _ in range(members)])
    lowest = np.full(members, np.inf)
    waited = np.zeros(members, int)
    rates = np.full(members, settings.learning_rate, np.float32)
    for _ in range(settings.epochs):
        for columns in np.array_split(rng.permuted(subsamples, axis=1), -(-size // settings.batch_size), axis=1):
            step(training.step, torch.from_numpy(columns), torch.from_numpy(rates))
        losses = validate(training.losses)[0].numpy()
        improved = (losses < lowest) & (waited < settings.patience)
        lowest = np.where(improved, losses, lowest)
        waited = np.where(improved, 0, waited + 1)
        rates[(waited > 0) & (waited % _DECAY_PATIENCE == 0)] *= _DECAY
        if improved.any():
            keep(training.keep, torch.from_numpy(improved))
        if (waited >= settings.patience).all():
            break
    training.return_to_best()
    return (stack if device_name else stack.cpu()).member_state(slice(None))  # a worker's go to another process


class _Training:
    """The parts of an epoch, each of which a GPU can replay."""

    def __init__(self, stack: Stack, data: list[Tensor]) -> None:
        self._stack = stack
        self._x, self._y, x_valid, y_valid = data
        self._valid = list(zip(x_valid.split(4096), y_valid.split(4096), strict=True))
        self._tensors = list(stack.state_dict().values())
        self._best = [tensor.clone() for tensor in self._tensors]
        self._optimiser = Adam(stack.parameters())

    def step(self, rows: Tensor, rates: Tensor) -> tuple[()]:
        """rows: (members, sites). rates: (members,).

        Adam's step is proportional to its learning rate, so a member with a lower rate takes a share of the step.
        """
        parameters = self._optimiser.parameters
        loss = (self._stack.train()(self._x[rows]) - self._y[rows]).abs().mean(dim=(1, 2)).sum()
        before = [parameter.detach().clone() for parameter in parameters] if len(rates) > 1 else []
        self._optimiser.step(torch.autograd.grad(loss, parameters, materialize_grads=True), rates.max())
        back = (1 - rates / rates.max())[:, None, None]
        for parameter, old in zip(parameters, before, strict=False):
            parameter.data.lerp_(old, back[: len(old)])
        return ()

    @torch.no_grad()
    def losses(self) -> tuple[Tensor]:
        """(members,) on the validation set."""
        stack = self._stack.eval()
        errors = [(stack(x.expand(len(stack.widths), -1, -1)) - y).abs().sum(dim=(1, 2)) for x, y in self._valid]
        return (torch.stack(errors).sum(dim=0),)

    def keep(self, improved: Tensor) -> tuple[()]:
        """Takes the members that have `improved` (members,) for the best so far."""
        for kept, tensor in zip(self._best, self._tensors, strict=True):
            torch.where(improved[: len(kept), None, None], tensor, kept, out=kept)
        return ()

    def return_to_best(self) -> None:
        for kept, tensor in zip(self._best, self._tensors, strict=True):
            tensor.copy_(kept)
