"""`--recipe direct`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from alxas.dataset.labels import Label, spectra_on
from alxas.dataset.splits import lasting_split
from alxas.models.bonding import KnownBonds
from alxas.models.direct.network import DirectSettings, Inputs, Network
from alxas.models.direct.training import default_steps, train_network
from alxas.models.gpu import Replay
from alxas.models.model import MOST_CALIBRATED, DifferentiableModel, HeldOut, each_result
from alxas.models.threads import across_cores
from alxas.physics.batch import Batch, batch_of, joined
from alxas.progress import Progress
from alxas.structures.distortions import distort
from alxas.structures.sites import Site, sites_of

_MOST_REPLAYED = 64  # sites; more keep a GPU busy as it is


class Direct(DifferentiableModel[DirectSettings]):
    recipe = "direct"
    settings_type = DirectSettings
    takes_new_elements = True

    networks: list[Network]
    known_bonds: KnownBonds
    _replay: Replay
    """Of the present networks."""
    _first_labels: int
    """How many the networks were last trained on from nothing."""

    @property
    def radius(self) -> float:
        return self.settings.radius

    def spectra(self, batch: Batch) -> Tensor:
        return self._members(batch).mean(dim=0)

    def member_spectra(self, sites: Sequence[Site]) -> Tensor:
        with torch.no_grad():
            return self._members(self.batch(sites))

    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, ...]:
        if self.device.type == "cpu" or len(sites) > _MOST_REPLAYED:
            return self._with_spread(self.batch(sites))
        batch = batch_of(sites, self.radius)
        batch = batch.padded(_rounded_up(len(batch)), _rounded_up(batch.numbers.shape[1]))
        parts = self._replay(lambda *tensors: self._with_spread(Batch(*tensors)), batch.numbers, batch.vectors)
        return tuple(part[: len(sites)] for part in parts)

    def _with_spread(self, batch: Batch) -> tuple[Tensor, ...]:
        inputs = Inputs.of(batch, self.radius)
        outputs = [network(inputs) for network in self.networks]
        spreads = [network.spread(*output[1:]) for network, output in zip(self.networks, outputs, strict=True)]
        mean, spread = outputs[0][0], spreads[0]
        if len(outputs) > 1:
            variance, mean = torch.var_mean(torch.stack([output[0] for output in outputs]), dim=0, correction=0)
            spread = (variance + torch.stack(spreads).square().mean(dim=0)).sqrt()
        expected = outputs[0][1] if len(outputs) == 1 else torch.stack([output[1] for output in outputs]).mean(dim=0)
        hints = torch.stack([spread, expected], dim=1).mean(dim=2).log()
        return mean, spread * self.known_bonds.widening(batch), hints

    def _members(self, batch: Batch) -> Tensor:
        inputs = Inputs.of(batch, self.radius)
        return torch.stack([network(inputs)[0] for network in self.networks])

    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> HeldOut:
        settings = self.settings
        train, valid = lasting_split(labels, float(np.clip(60 / len(labels), 0.04, 0.2)), warm)
        train = train + valid[MOST_CALIBRATED:]
        valid = valid[:MOST_CALIBRATED]
        sites, spectra = [label.site for label in train], torch.from_numpy(spectra_on(train, self.energy))
        steps = settings.steps or default_steps(len(train), settings.batch_size)
        if warm and len(labels) <= 2 * self._first_labels:
            changes = {"learning_rate": settings.learning_rate / 15, "batch_size": min(settings.batch_size, 128)}
            steps, settings = min(steps, 300), settings.model_copy(update=changes)
            if 2 * len(labels) < self._first_labels:
                sites, spectra = self._with_rehearsal(sites, spectra, rng)
        else:
            self.networks = [self._new_network(spectra, rng) for _ in range(settings.members)]
            self._first_labels = len(labels)
        chunks = [batch_of(sites[start : start + 4096], self.radius) for start in range(0, len(sites), 4096)]
        self.known_bonds = (self.known_bonds if warm else KnownBonds()).with_those_of(chunks)
        batch = joined(chunks)
        del chunks
        with progress.bar("training", steps * len(self.networks)) as advance:
            here = (str(self.device), advance) if self.dispatch is None else (None,)
            tasks: list[tuple[Any, ...]] = [
                (one.cpu(), batch, spectra, settings, steps, int(rng.integers(2**62)), *here) for one in self.networks
            ]
            if self.dispatch is None and len(tasks) >= torch.get_num_threads():
                trained = across_cores(lambda task: train_network(*task), tasks, self.device)
            else:
                trained = each_result(self.dispatch, train_network, tasks)
            self.networks = [one.to(self.device) for one in trained]
        self._replay = Replay(self.device)
        return HeldOut(valid, *self._raw([label.site for label in valid]))

    def _with_rehearsal(
        self, sites: list[Site], spectra: Tensor, rng: np.random.Generator
    ) -> tuple[list[Site], Tensor]:
        """Adds the model's own spectra near the labels that it gets right, lest a few labels displace all it knows."""
        errors = np.abs(self._raw(sites)[0] - spectra.numpy()).mean(axis=1)
        own: list[Site] = []
        for row in rng.choice(np.flatnonzero(errors <= np.median(errors)), 2 * len(sites)):
            near = sites_of(distort(sites[row].atoms, max(0.0, rng.uniform(-0.06, 0.06)), rng), self.absorber)
            own.append(near[rng.integers(len(near))] if near else sites[row])
        return sites + own, torch.cat([spectra, torch.from_numpy(self._raw(own)[0])])

    def _new_network(self, spectra: Tensor, rng: np.random.Generator) -> Network:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**62)))
            network = Network(len(self.energy), self.settings.width)
        network.mean = spectra.mean(dim=0)
        network.scale = spectra.std(dim=0).mean() + 1e-6
        return network

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        values = {"first_labels": self._first_labels, "bonds": self.known_bonds.kinds}
        return nn.ModuleList(self.networks).state_dict(), values

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        self.networks = [Network(len(self.energy), self.settings.width) for _ in range(self.settings.members)]
        self.known_bonds = KnownBonds(values.get("bonds", ()))
        self._first_labels = values.get("first_labels", self.domain.labels)
        nn.ModuleList(self.networks).to(self.device).load_state_dict(tensors)
        self._replay = Replay(self.device)


def _rounded_up(count: int) -> int:
    """To a power of two, and at least 16, so that a few shapes serve all small batches."""
    return max(16, 1 << (count - 1).bit_length())
