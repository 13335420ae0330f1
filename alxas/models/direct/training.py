"""How one member is trained."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from alxas.models.direct.network import DirectSettings, Inputs, Network
from alxas.models.model import choose_device
from alxas.models.optimisers import Adam, Muon
from alxas.physics.batch import Batch


def default_steps(labels: int, batch_size: int) -> int:
    """Eighty epochs of a small set; of a large one, what takes minutes on two cores, but at least two."""
    return int(np.clip(80 * labels / batch_size, 300, max(3000, 2 * labels / batch_size)))


def train_network(
    network: Network,
    batch: Batch,
    spectra: Tensor,
    settings: DirectSettings,
    steps: int,
    seed: int,
    device_name: str | None,
    advance: Callable[[float], None] | None = None,
) -> Network:
    device = choose_device(device_name)
    rng = np.random.default_rng(seed)
    network = network.to(device)
    batch = batch.to(device)
    spectra = spectra.to(device)
    matrices = [layer.weight for layer in (network.entry, *network.trunk, network.neighbour, network.moments)]
    others = [parameter for parameter in network.parameters() if all(parameter is not matrix for matrix in matrices)]
    muon = Muon(matrices, settings.weight_decay)
    adam = Adam(others, 0.99, settings.weight_decay)
    order = np.empty(0, int)
    for step in range(steps):
        if len(order) < settings.batch_size:
            order = rng.permutation(len(batch))
        rows = torch.from_numpy(order[: settings.batch_size]).to(device)
        order = order[settings.batch_size :]
        mu, expected, _ = network(Inputs.of(batch[rows], settings.radius))
        error = (mu - spectra[rows]) / network.scale
        weight = settings.derivative_weight
        expected = expected / network.scale + 1e-3
        loss = (1 - weight) * error.abs().mean() + weight * 4 * error.diff().abs().mean()
        loss = loss + 0.1 * (expected.log() + error.detach().abs() / expected).mean()
        gradients = torch.autograd.grad(loss, [*matrices, *others])
        rate = settings.learning_rate * min((step + 1) / 30, 1.3 * (1 - step / steps), 1)
        muon.step(gradients[: len(matrices)], rate)
        adam.step(gradients[len(matrices) :], rate / 10)
        if advance:
            advance(1)
    network.survey(batch[torch.from_numpy(rng.permutation(len(batch))[:8192]).to(device)], settings.radius)
    return network.cpu()
