"""The regression from features to curves, and the members that stand for its error."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor, nn

from alxas.models.gaussian_process import GaussianProcess
from alxas.models.threads import across_cores


@dataclass(frozen=True)
class Inputs:
    local: Tensor  # (B, P, F)
    whole: Tensor  # (B, W)
    numbers: Tensor  # (B, P) each potential's element; 0 where the cluster has none

    @property
    def of_absorber(self) -> Tensor:
        return torch.cat([self.local[:, 0], self.whole], dim=1)

    @staticmethod
    def joined(parts: Iterable["Inputs"]) -> "Inputs":
        return Inputs(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: int) -> "Inputs":
        return Inputs(self.local[rows], self.whole[rows], self.numbers[rows])


class Members(nn.Module):
    """One Gaussian process per block of curves: each potential's phase shifts, then those of the whole cluster.

    A member is the mean plus the error that was really made on one left-out training label, in all blocks at once,
    scaled to the posterior's deviation here. So members keep the way in which the errors of different curves cancel.
    """

    def __init__(self, elements: list[int]) -> None:
        super().__init__()
        self.elements = elements
        self.potentials = 1 + len(elements)
        self.heaviest = max(elements)
        self.blocks = self.potentials + 3
        self.processes = nn.ModuleDict()
        self.tables: dict[str, Tensor] = {}

    @property
    def scatterers(self) -> set[int]:
        """The elements whose phase shifts as a neighbour have been learned."""
        return {number for block, number in enumerate(self.elements, 1) if str(block) in self.processes}

    def fit(
        self, inputs: Inputs, targets: list[Tensor], groups: Tensor, count: int, steps: int, rng: np.random.Generator
    ) -> tuple[list[Tensor], Tensor]:
        """Returns the left-out predictions of the targets, and their deviations (B, blocks)."""
        warm = bool(self.processes)
        if not warm:
            self._set_scales(inputs)
        self.tables |= {f"examples.{name}": tensor for name, tensor in vars(inputs).items()}
        donors = torch.from_numpy(rng.permutation(len(groups))).to(groups.device)
        views = self._views(inputs)
        generators = rng.spawn(len(targets))
        deviations = torch.zeros(len(groups), len(targets), device=groups.device)
        for block, (features, numbers) in enumerate(views):
            if numbers.any() and str(block) not in self.processes:
                self.processes[str(block)] = GaussianProcess(features.shape[1]).to(features.device)

        def left_out(block: int) -> Tensor:
            (features, numbers), target = views[block], targets[block]
            rows, residuals = numbers > 0, torch.zeros_like(target)
            if rows.any():
                self.tables[f"means.{block}"] = means = self._means_by(numbers, target)
                process = self._process(block)
                centred = target - means[numbers]
                process.fit(features[rows], centred[rows], steps, 0.04 if warm else 0.12, generators[block])
                residuals[rows], deviations[rows, block] = process.left_out(groups[rows])
                # A donor without this element borrows the error of one that has it.
                own = donors.repeat(count)[:count]
                stand_ins = donors[rows[donors]].repeat(count)[-count:]
                chosen = torch.where(rows[own], own, stand_ins)
                self.tables[f"errors.{block}"] = residuals[chosen] / deviations[chosen, block, None]
            return target - residuals

        return list(across_cores(left_out, range(len(targets)), groups.device)), deviations

    def mean(self, inputs: Inputs) -> list[Tensor]:
        curves = []
        for block, (features, numbers) in enumerate(self._views(inputs)):
            if str(block) in self.processes and numbers.any():
                curves.append(self.tables[f"means.{block}"][numbers] + self._process(block).mean(features))
            else:
                curves.append(features.new_zeros(len(features), self.tables["means.0"].shape[1]))
        return curves

    def deviations(self, inputs: Inputs) -> Tensor:
        deviations = inputs.whole.new_zeros(len(inputs.whole), self.blocks)
        for block, (features, numbers) in enumerate(self._views(inputs)):
            if str(block) in self.processes and (rows := numbers > 0).any():
                deviations[rows, block] = self._process(block).deviation(features[rows])
        return deviations

    def covariance(self, inputs: Inputs) -> Tensor:
        """(B, B), the mean over the blocks, each scaled to a median variance of 1."""
        total = inputs.whole.new_zeros(len(inputs.whole), len(inputs.whole), dtype=torch.float64)
        for block, (features, numbers) in enumerate(self._views(inputs)):
            if str(block) in self.processes and len(rows := torch.where(numbers > 0)[0]):
                covariance = self._process(block).covariance(features[rows])
                total[rows[:, None], rows] += covariance / covariance.diagonal().median()
        return total / self.blocks

    def errors(self, block: int) -> Tensor:
        """(members, outputs) per unit of deviation."""
        return self.tables.get(f"errors.{block}", torch.zeros_like(self.tables["errors.0"]))

    def state(self) -> dict[str, Tensor]:
        """The processes' inputs are left out: all are made from the one set of examples in the tables."""
        return {name: tensor for name, tensor in self.state_dict().items() if not name.endswith("inputs")} | self.tables

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.tables = {name: tensor for name, tensor in tensors.items() if not name.startswith("processes.")}
        examples = Inputs(*(self.tables[f"examples.{field.name}"] for field in fields(Inputs)))
        for block, (features, numbers) in enumerate(self._views(examples)):
            if f"processes.{block}.scores" in tensors:
                self.processes[str(block)] = process = GaussianProcess(features.shape[1]).to(features.device)
                process.inputs = features[numbers > 0]
                for name in ("scores", "components", "relevance", "slopes", "levels"):
                    getattr(process, name).data = tensors[f"processes.{block}.{name}"]

    def _process(self, block: int) -> GaussianProcess:
        process = self.processes[str(block)]
        assert isinstance(process, GaussianProcess)
        return process

    def _set_scales(self, inputs: Inputs) -> None:
        present = inputs.numbers > 0
        self.tables["local_means"] = self._means_by(inputs.numbers.flatten(), inputs.local.flatten(0, 1))
        centred = inputs.local - self.tables["local_means"][inputs.numbers]
        self.tables["local_scales"] = _scales(centred[present])
        whole = self._whole(inputs, centred * present[..., None] / self.tables["local_scales"])
        self.tables["whole_means"] = whole.mean(dim=0)
        self.tables["whole_scales"] = _scales(whole)

    def _whole(self, inputs: Inputs, local: Tensor) -> Tensor:
        """The whole cluster's features, with the composition's mean of the local ones."""
        means = (inputs.whole[:, -self.potentials :, None] * local).sum(dim=1)
        return torch.cat([inputs.whole, inputs.numbers[:, :1], means], dim=1)

    def _views(self, inputs: Inputs) -> list[tuple[Tensor, Tensor]]:
        """For each block, its standardised features and the element that it belongs to."""
        tables = self.tables
        local = (
            (inputs.local - tables["local_means"][inputs.numbers])
            / tables["local_scales"]
            * (inputs.numbers > 0)[..., None]
        )
        whole = (self._whole(inputs, local) - tables["whole_means"]) / tables["whole_scales"]
        # Each potential pulls on the Fermi level in proportion to its share of the atoms.
        whole = torch.cat([whole, (4 * inputs.whole[:, -self.potentials :, None] * local).flatten(1)], dim=1)
        slots = [block if block < self.potentials else 0 for block in range(self.blocks)]
        return [(torch.cat([local[:, slot], whole], dim=1), inputs.numbers[:, slot]) for slot in slots]

    def _means_by(self, numbers: Tensor, values: Tensor) -> Tensor:
        """The mean of the values for each atomic number, as a table."""
        counts = numbers.bincount(minlength=self.heaviest + 1)[:, None]
        return values.new_zeros(len(counts), values.shape[1]).index_add_(0, numbers, values) / counts.clamp(min=1)


def _scales(values: Tensor) -> Tensor:
    """A feature that never varied gets a scale by which any change counts as new."""
    return values.std(dim=0, correction=0).clamp(min=1e-3)
