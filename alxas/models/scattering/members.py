"""The Gaussian processes of the `regression` learner, and the members that stand for their error."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from alxas.models.gaussian_process import GaussianProcess
from alxas.models.scattering.features import Features
from alxas.models.threads import across_cores

SITE_BLOCKS = 3
"""After each potential's phase shifts come the kinetic energy, the background with the amplitude, and the edge."""
_FIRST_RATE, _RETRAINING_RATE = 0.12, 0.04


@dataclass(frozen=True)
class _View:
    """What one block's process sees of B sites."""

    features: Tensor  # (B, F) standardised
    numbers: Tensor  # (B,) the element that the block belongs to; 0 where the site has none

    @property
    def present(self) -> Tensor:
        return self.numbers > 0


class Members:
    """One Gaussian process per block of curves.

    A member is the mean plus the error that was really made on one left-out training label, in all blocks at once,
    scaled to the posterior's deviation here. So members keep the way in which the errors of different curves cancel.
    """

    def __init__(self, elements: list[int]) -> None:
        self.elements = elements
        self.potentials = 1 + len(elements)
        self.blocks = self.potentials + SITE_BLOCKS
        self.processes: dict[int, GaussianProcess] = {}
        self.tables: dict[str, Tensor] = {}

    @property
    def scatterers(self) -> set[int]:
        return {number for block, number in enumerate(self.elements, 1) if block in self.processes}

    @property
    def examples(self) -> Features:
        """Of the labels last fitted."""
        return Features(*(self.tables[f"examples.{field.name}"] for field in fields(Features)))

    def fit(
        self,
        features: Features,
        targets: list[Tensor],
        groups: Tensor,
        count: int,
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[list[Tensor], Tensor]:
        """Makes `count` members. Returns the left-out predictions of the targets, and their deviations (B, blocks)."""
        rate = _RETRAINING_RATE if self.processes else _FIRST_RATE
        if not self.processes:
            self._set_scales(features)
        self.tables |= {f"examples.{name}": tensor for name, tensor in vars(features).items()}
        donors = torch.from_numpy(rng.permutation(len(groups))).to(groups.device)
        views = self._views(features)
        generators = rng.spawn(self.blocks)
        deviations = torch.zeros(len(groups), self.blocks, device=groups.device)
        for block, view in enumerate(views):
            if view.present.any() and block not in self.processes:
                self.processes[block] = GaussianProcess(view.features.shape[1]).to(groups.device)

        def left_out(block: int) -> Tensor:
            view = views[block]
            rows = view.present
            if not rows.any():
                return targets[block]
            self.tables[f"means.{block}"] = means = self._means_by(view.numbers, targets[block])
            centred = targets[block] - means[view.numbers]
            process = self.processes[block]
            process.fit(view.features[rows], centred[rows], steps, rate, generators[block])
            residuals = torch.zeros_like(centred)
            residuals[rows], deviations[rows, block] = process.left_out(groups[rows])
            chosen = _donors_with(rows, donors, count)
            self.tables[f"errors.{block}"] = residuals[chosen] / deviations[chosen, block, None]
            return targets[block] - residuals

        return list(across_cores(left_out, range(self.blocks), groups.device)), deviations

    def posterior(self, features: Features, with_deviations: bool) -> tuple[list[Tensor], Tensor]:
        """Each block's mean (B, outputs), and the deviations (B, blocks) if asked for. Absent elements get zeros."""
        count = len(features.whole)
        means = []
        deviations = features.whole.new_zeros(count, self.blocks)
        for block, view in enumerate(self._views(features)):
            if block not in self.processes or not view.present.any():
                means.append(view.features.new_zeros(count, self.tables["means.0"].shape[1]))
                continue
            mean, deviation = self.processes[block].posterior(view.features, with_deviations)
            means.append(self.tables[f"means.{block}"][view.numbers] + mean)
            if deviation is not None:
                deviations[:, block] = deviation * view.present
        return means, deviations

    def covariance(self, features: Features) -> Tensor:
        """(B, B), the mean over the blocks, each scaled to a median variance of 1."""
        count = len(features.whole)
        total = features.whole.new_zeros(count, count, dtype=torch.float64)
        for block, view in enumerate(self._views(features)):
            if block in self.processes and view.present.any():
                rows = torch.where(view.present)[0]
                covariance = self.processes[block].covariance(view.features[rows])
                total[rows[:, None], rows] += covariance / covariance.diagonal().median()
        return total / self.blocks

    def errors(self, block: int) -> Tensor:
        """(members, outputs) per unit of deviation."""
        return self.tables.get(f"errors.{block}", torch.zeros_like(self.tables["errors.0"]))

    def state(self) -> dict[str, Tensor]:
        """The processes' inputs are left out: all are made from the one set of examples in the tables."""
        tensors = dict(self.tables)
        for block, process in self.processes.items():
            tensors |= process.state_dict(prefix=f"processes.{block}.")
            del tensors[f"processes.{block}.inputs"]
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.tables = {name: tensor for name, tensor in tensors.items() if not name.startswith("processes.")}
        for block, view in enumerate(self._views(self.examples)):
            prefix = f"processes.{block}."
            if prefix + "scores" in tensors:
                inputs = {prefix + "inputs": view.features[view.present]}
                self.processes[block] = GaussianProcess.restored(tensors | inputs, prefix)
        list(across_cores(GaussianProcess.prepare, list(self.processes.values()), self.examples.whole.device))

    def _set_scales(self, features: Features) -> None:
        present = features.numbers > 0
        self.tables["local_means"] = self._means_by(features.numbers.flatten(), features.local.flatten(0, 1))
        centred = features.local - self.tables["local_means"][features.numbers]
        self.tables["local_scales"] = _scales(centred[present])
        whole = _with_mean_of_local(features, self._standard_local(features))
        self.tables["whole_means"] = whole.mean(dim=0)
        self.tables["whole_scales"] = _scales(whole)

    def _standard_local(self, features: Features) -> Tensor:
        """(B, P, F) counted from each element's mean; 0 for an absent element."""
        centred = features.local - self.tables["local_means"][features.numbers]
        return centred / self.tables["local_scales"] * (features.numbers > 0)[..., None]

    def _views(self, features: Features) -> list[_View]:
        """For each block. Those of the whole site look from the absorber."""
        local = self._standard_local(features)
        whole = (_with_mean_of_local(features, local) - self.tables["whole_means"]) / self.tables["whole_scales"]
        pulls = 4 * features.shares[..., None] * local  # on the Fermi level, in proportion to the share of the atoms
        shared = torch.cat([whole, pulls.flatten(1)], dim=1)
        views = [
            _View(torch.cat([local[:, potential], shared], dim=1), features.numbers[:, potential])
            for potential in range(self.potentials)
        ]
        return views + SITE_BLOCKS * views[:1]

    def _means_by(self, numbers: Tensor, values: Tensor) -> Tensor:
        """The mean of the values for each atomic number, as a table."""
        counts = numbers.bincount(minlength=max(self.elements) + 1)[:, None]
        sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, numbers, values)
        return sums / counts.clamp(min=1)


def _with_mean_of_local(features: Features, local: Tensor) -> Tensor:
    """The whole cluster's features, the absorber's element, and the composition's mean of the local features."""
    means = (features.shares[..., None] * local).sum(dim=1)
    return torch.cat([features.whole, features.numbers[:, :1], means], dim=1)


def _donors_with(present: Tensor, donors: Tensor, count: int) -> Tensor:
    """(count,) the first donors. One without the block's element is replaced by one that has it."""
    own = donors.repeat(count)[:count]
    stand_ins = donors[present[donors]].repeat(count)[-count:]
    return torch.where(present[own], own, stand_ins)


def _scales(values: Tensor) -> Tensor:
    """A feature that never varied gets a scale by which any change counts as new."""
    return values.std(dim=0, correction=0).clamp(min=1e-3)
