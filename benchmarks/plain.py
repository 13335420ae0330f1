"""The paper's method, plainly written: DScribe, then 30 networks one after another. The baseline of every ratio."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from alxas.models.descriptors import Acsf


def network(rng: np.random.Generator) -> nn.Sequential:
    widths = [155, *sorted(rng.integers(160, 201, rng.integers(4, 21)).tolist())]
    hidden = [part for a, b in pairwise(widths) for part in (nn.Linear(a, b), nn.LeakyReLU(), nn.BatchNorm1d(b))]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 200), nn.Softplus())


class PlainEnsemble(nn.ModuleList):
    def __init__(self, rng: np.random.Generator, members: int = 30) -> None:
        super().__init__(network(rng) for _ in range(members))
        self.acsf = Acsf()

    @torch.no_grad()
    def predict(self, sites) -> tuple[np.ndarray, np.ndarray]:
        features = torch.from_numpy(self.acsf(sites)).to(self[0][0].weight.device)
        spectra = torch.stack([member(features) for member in self])
        return spectra.mean(dim=0).cpu().numpy(), spectra.std(dim=0).cpu().numpy()

    def fit(self, x, y, x_valid, y_valid, rng: np.random.Generator, epochs: int = 2000) -> None:
        for member in self:
            rows = rng.permutation(len(x))[: round(0.9 * len(x))]
            optimiser = torch.optim.Adam(member.parameters(), 0.01)
            schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.95, patience=20)
            lowest, waited, best = np.inf, 0, member.state_dict()
            for _ in range(epochs):
                for batch in torch.from_numpy(rng.permutation(rows)).split(4096):
                    optimiser.zero_grad()
                    (member.train()(x[batch]) - y[batch]).abs().mean().backward()
                    optimiser.step()
                with torch.no_grad():
                    schedule.step(loss := float((member.eval()(x_valid) - y_valid).abs().mean()))
                lowest, waited, best = (
                    (loss, 0, copy.deepcopy(member.state_dict())) if loss < lowest else (lowest, waited + 1, best)
                )
                if waited >= 100:
                    break
            member.load_state_dict(best)
