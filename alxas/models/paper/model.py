"""`--recipe paper`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alxas.dataset.labels import Label, spectra_on
from alxas.dataset.splits import lasting_split
from alxas.models.descriptors import PAPER_ELEMENTS, Acsf
from alxas.models.model import MOST_CALIBRATED, HeldOut, Model, each_result
from alxas.models.paper.stack import Stack
from alxas.models.paper.training import PaperSettings, train_stack
from alxas.progress import Progress
from alxas.structures.sites import Site


class Paper(Model[PaperSettings]):
    recipe = "paper"
    settings_type = PaperSettings
    sites_at_once = 512

    stack: Stack

    @cached_property
    def descriptor(self) -> Acsf:
        return Acsf(PAPER_ELEMENTS | self.domain.elements)

    def member_spectra(self, sites: Sequence[Site]) -> Tensor:
        """(members, sites, energies), outliers included."""
        features = torch.from_numpy(self.descriptor(sites)).to(self.device)
        with torch.no_grad():
            spectra: Tensor = self.stack.eval()(features.expand(len(self.stack.widths), -1, -1))
        return spectra

    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, Tensor]:
        return combine(self.member_spectra(sites))

    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> HeldOut | None:
        settings = self.settings
        if not warm:
            vars(self).pop("descriptor", None)
        train, valid = lasting_split(labels, 0.1, warm)
        data = tuple(
            torch.from_numpy(array) for part in (train, valid)
            for array in (self.descriptor([label.site for label in part]), spectra_on(part, self.energy))
        )  # fmt: skip
        if not warm:
            depths = rng.integers(min(settings.layers), max(settings.layers) + 1, settings.members)
            narrowest, widest = sorted(settings.widths)
            widths = [sorted(rng.integers(narrowest, widest + 1, depth).tolist()) for depth in sorted(depths)[::-1]]
            self.stack = self._stack(widths, data[0].shape[1])
            self.stack.initialise(torch.Generator().manual_seed(int(rng.integers(2**62))))
        # A GPU is kept busy only by all members at once; on a CPU each should stop as soon as it is done.
        together = settings.members if self.device.type == "cuda" and self.dispatch is None else 1
        groups = [slice(start, start + together) for start in range(0, len(self.stack.widths), together)]
        device = None if self.dispatch else str(self.device)
        parts = [self.stack] if len(groups) == 1 else [self._part(rows, data[0].shape[1]) for rows in groups]
        tasks = [(part, data, settings, int(rng.integers(2**62)), device) for part in parts]
        with progress.bar("training members", len(groups)) as advance:
            for rows, state in zip(groups, each_result(self.dispatch, train_stack, tasks), strict=True):
                self.stack.load_members(rows, state)
                advance(1)
        self.stack.to(self.device)
        valid = valid[:MOST_CALIBRATED]
        return HeldOut(valid, *self._raw([label.site for label in valid])) if settings.calibrated else None

    def _part(self, rows: slice, features: int) -> Stack:
        """A copy of some members."""
        part = self._stack(self.stack.widths[rows], features)
        part.load_members(slice(None), self.stack.member_state(rows))
        return part

    def _stack(self, widths: Sequence[Sequence[int]], features: int) -> Stack:
        return Stack(widths, features, len(self.energy), max(self.settings.widths))

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return self.stack.state_dict(), {"widths": self.stack.widths, "features": self.stack.layers[0].weight.shape[1]}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        self.stack = self._stack(**values).to(self.device)
        self.stack.load_state_dict(tensors)


def combine(members: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (eq. 5) and spread (eq. 11) of (members, sites, energies), without appendix C's outliers."""
    spread, mean = torch.std_mean(members, dim=0, correction=0)
    stray = ((members - mean).abs() > 2 * spread).float().mean(dim=-1) >= 0.7
    spiked = members.amax(dim=-1) > 20
    vanishing = (members < 0.05).float().mean(dim=-1) > 0.5
    sound = ~(stray | spiked | vanishing)
    weights = (sound | (sound.sum(dim=0) < 2))[..., None].float()  # a spread takes two
    weights = weights / weights.sum(dim=0)
    mean = (weights * members).sum(dim=0)
    return mean, (weights * (members - mean).square()).sum(dim=0).sqrt()
