"""Appendix B's schedule. Members train side by side, each with its own subsample, learning rate and stop."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from alxas.models.model import choose_device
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
    stack = stack.to(device)
    x, y, x_valid, y_valid = (tensor.to(device) for tensor in data)
    size = max(2, round(settings.proportion * len(x)))
    subsamples = np.stack([rng.permutation(len(x))[:size] for _ in range(members)])
    parameters = list(stack.parameters())
    tensors = list(stack.state_dict().values())
    optimiser = torch.optim.Adam(parameters, settings.learning_rate, fused=True)
    best = [tensor.clone() for tensor in tensors]
    lowest = np.full(members, np.inf)
    waited = np.zeros(members, int)
    rates = np.ones(members)
    for _ in range(settings.epochs):
        stack.train()
        optimiser.param_groups[0]["lr"] = settings.learning_rate * rates.max()
        for columns in np.array_split(rng.permuted(subsamples, axis=1), -(-size // settings.batch_size), axis=1):
            rows = torch.from_numpy(columns).to(device)
            optimiser.zero_grad()
            (stack(x[rows]) - y[rows]).abs().mean(dim=(1, 2)).sum().backward()
            _step(optimiser, parameters, rates / rates.max())
        stack.eval()
        with torch.no_grad():
            pieces = zip(x_valid.split(4096), y_valid.split(4096), strict=True)
            errors = [(stack(some.expand(members, -1, -1)) - truth).abs().sum(dim=(1, 2)) for some, truth in pieces]
            losses = torch.stack(errors).sum(dim=0).cpu().numpy()
        improved = (losses < lowest) & (waited < settings.patience)
        lowest = np.where(improved, losses, lowest)
        waited = np.where(improved, 0, waited + 1)
        rates[(waited > 0) & (waited % _DECAY_PATIENCE == 0)] *= _DECAY
        if improved.any():
            keep = torch.from_numpy(improved).to(device)[:, None, None]
            for kept, tensor in zip(best, tensors, strict=True):
                torch.where(keep[: len(kept)], tensor, kept, out=kept)
        if (waited >= settings.patience).all():
            break
    for kept, tensor in zip(best, tensors, strict=True):
        tensor.copy_(kept)
    return stack.cpu().member_state(slice(None))


def _step(optimiser: torch.optim.Adam, parameters: list[torch.nn.Parameter], shares: np.ndarray) -> None:
    """Adam's step is proportional to its learning rate, so a member with a lower rate takes a share of the step."""
    before = [parameter.detach().clone() for parameter in parameters] if shares.min() < 1 else []
    optimiser.step()
    back = torch.from_numpy(1 - shares).to(parameters[0])[:, None, None]
    for parameter, old in zip(parameters, before, strict=False):
        parameter.data.lerp_(old, back[: len(old)])
