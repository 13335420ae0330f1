"""How one member is trained."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from alxas.models.direct.network import DirectSettings, Inputs, Network
from alxas.models.gpu import Replay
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
    training = _Training(network.to(device), settings)
    replay = Replay(device)
    order = np.empty(0, int)
    for step in range(steps):
        if len(order) < settings.batch_size:
            order = rng.permutation(len(batch))
        rows = torch.from_numpy(order[: settings.batch_size])
        order = order[settings.batch_size :]
        rate = settings.learning_rate * min((step + 1) / 30, 1.3 * (1 - step / steps), 1)
        part = batch[rows]
        replay(training.step, part.numbers, part.vectors, spectra[rows], torch.tensor(rate))
        if advance:
            advance(1)
    network.survey(batch[torch.from_numpy(rng.permutation(len(batch))[:8192])].to(device), settings.radius)
    return network.cpu()


class _Training:
    def __init__(self, network: Network, settings: DirectSettings) -> None:
        self._network = network
        self._settings = settings
        matrices = [layer.weight for layer in (network.entry, *network.trunk, network.neighbour, network.moments)]
        others = [one for one in network.parameters() if all(one is not matrix for matrix in matrices)]
        self._muon = Muon(matrices, settings.weight_decay)
        self._adam = Adam(others, 0.99, settings.weight_decay)

    def step(self, numbers: Tensor, vectors: Tensor, spectra: Tensor, rate: Tensor) -> tuple[()]:
        """A GPU can replay it."""
        network, weight = self._network, self._settings.derivative_weight
        mu, expected, _ = network(Inputs.of(Batch(numbers, vectors), self._settings.radius))
        error = (mu - spectra) / network.scale
        expected = expected / network.scale + 1e-3
        loss = (1 - weight) * error.abs().mean() + weight * 4 * error.diff().abs().mean()
        loss = loss + 0.1 * (expected.log() + error.detach().abs() / expected).mean()
        matrices = self._muon.parameters
        gradients = torch.autograd.grad(loss, [*matrices, *self._adam.parameters])
        self._muon.step(gradients[: len(matrices)], rate)
        self._adam.step(gradients[len(matrices) :], rate / 10)
        return ()
