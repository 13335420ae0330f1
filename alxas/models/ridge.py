"""`--recipe ridge`: random Fourier features of a frozen descriptor, solved in closed form."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from alxas.dataset.labels import Label, spectra_on
from alxas.dataset.splits import molecule_ids
from alxas.errors import AlxasError
from alxas.models.descriptors import RADIUS, Acsf, Environment, Soap
from alxas.models.model import DifferentiableModel, HeldOut
from alxas.models.protocol import Descriptor
from alxas.physics.batch import Batch
from alxas.progress import Progress
from alxas.settings import Settings
from alxas.structures.sites import Site, geometry_key

PENALTIES = np.logspace(-7, 0, 15)
_CHUNK, _LEFT_OUT = 2048, 300


class RidgeSettings(Settings):
    descriptor: Literal["environment", "acsf", "soap"] = "environment"
    features: int = Field(1280, ge=16, le=16384)
    length_scale: float = Field(1.4, gt=0)
    """Of the kernel, in typical distances between two labels' descriptors."""
    l2_penalty: float | None = Field(None, gt=0)
    """By default, the one with the least error on left-out molecules and geometries."""
    derivative_weight: float = Field(0.0, ge=0, le=1)
    """The loss is (1 − weight) × the squared error of μ + weight × that of dμ/dE, in 1/eV."""


class Ridge(DifferentiableModel[RidgeSettings]):
    """Set `custom_descriptor` before the first fit to use your own. Such a model has no gradients and no file."""

    recipe = "ridge"
    settings_type = RidgeSettings
    cheap_settings = ("l2_penalty", "derivative_weight")
    radius = RADIUS
    sites_at_once = 512

    custom_descriptor: Descriptor | None = None
    descriptor: Descriptor
    tensors: dict[str, Tensor]
    _learned: set[Label]

    @property
    def can_be_saved(self) -> bool:
        return self.custom_descriptor is None

    def spectra(self, batch: Batch) -> Tensor:
        if not isinstance(self.descriptor, Environment):
            raise AlxasError("Only the ridge model's `environment` descriptor has gradients.")
        return self._lifted(self.descriptor.of_batch(batch)) @ self.tensors["weights"] + self.tensors["mean"]

    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, Tensor]:
        features, t = self._features(sites), self.tensors
        deviation = ((features @ t["whitening"]).square().sum(dim=1, keepdim=True) + 1).sqrt()
        return features @ t["weights"] + t["mean"], deviation * t["noise"]

    def _features(self, sites: Sequence[Site]) -> Tensor:
        return self._lifted(torch.as_tensor(self.descriptor(sites), dtype=torch.float32, device=self.device))

    def _lifted(self, descriptors: Tensor) -> Tensor:
        angles = (descriptors - self.tensors["centre"]) @ self.tensors["frequencies"]
        return torch.cat([angles.cos(), angles.sin()], dim=1) / angles.shape[1] ** 0.5

    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> HeldOut:
        # The descriptor's scale was taken from the first labels; once they are a small part, it is taken anew.
        if not warm or not self._learned or not self._learned <= set(labels) or len(labels) > 4 * self._scaled_on:
            self._draw_features(labels, rng)
        new = [label for label in labels if label not in self._learned]
        with progress.bar("training", len(new)) as advance:
            for start in range(0, len(new), _CHUNK):
                features, targets = self._rows(new[start : start + _CHUNK])
                self._covariance.addmm_(features.T, features)
                self._projection.addmm_(features.T, targets)
                advance(len(features))
        if new:
            self._learned.update(new)
            self._variances, self._directions = torch.linalg.eigh(self._covariance)
        return self._solve(labels, rng)

    def _rows(self, labels: Sequence[Label]) -> tuple[Tensor, Tensor]:
        targets = torch.from_numpy(spectra_on(labels, self.energy)).to(self.device) - self.tensors["mean"]
        return self._features([label.site for label in labels]).double(), targets.double()

    def _draw_features(self, labels: Sequence[Label], rng: np.random.Generator) -> None:
        self.descriptor = self._descriptor()
        sample = [labels[row] for row in rng.permutation(len(labels))[:1000]]
        descriptors = np.asarray(self.descriptor([label.site for label in sample]))
        typical = np.sqrt(2 * descriptors.var(axis=0).sum()) + 1e-6
        pairs = self.settings.features // 2
        frequencies = rng.normal(size=(descriptors.shape[1], pairs))
        arrays = {
            "centre": descriptors.mean(axis=0),
            "mean": spectra_on(sample, self.energy).mean(axis=0),
            "frequencies": frequencies / (typical * self.settings.length_scale),
        }
        self.tensors = {
            name: torch.tensor(array, dtype=torch.float32, device=self.device) for name, array in arrays.items()
        }
        self._covariance = torch.zeros(2 * pairs, 2 * pairs, dtype=torch.float64, device=self.device)
        self._projection = self._covariance.new_zeros(2 * pairs, len(self.energy))
        self._learned, self._scaled_on = set(), len(labels)

    def _solve(self, labels: Sequence[Label], rng: np.random.Generator) -> HeldOut:
        """In the eigenvectors of the covariance and of the loss, every penalty costs only a division."""
        weight = self.settings.derivative_weight
        slope = np.array(np.gradient(np.eye(len(self.energy)), self.energy, axis=0))
        loss = torch.tensor((1 - weight) * np.eye(len(slope)) + weight * slope.T @ slope, device=self.device)
        emphasis, modes = torch.linalg.eigh(loss)
        variances = self._variances.clamp(min=0)
        projection = self._directions.T @ self._projection @ modes

        molecules = molecule_ids(labels)
        rows = np.argsort(rng.permutation(molecules.max() + 1)[molecules], kind="stable")[:_LEFT_OUT]
        sample = [labels[row] for row in rows]
        features, targets = self._rows(sample)
        features = features @ self._directions
        geometries = np.array([geometry_key(label.site.atoms) for label in sample])
        same_molecule, same_geometry = (
            torch.from_numpy(names[:, None] == names).to(self.device) for names in (molecules[rows], geometries)
        )

        def weights_at(penalty: float) -> Tensor:
            return projection / (variances[:, None] + penalty / emphasis.clamp(min=1e-3)) @ modes.T

        def left_out(penalty: float, *groupings: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
            """Residuals and deviations had each label's whole group been left out. Exact without the derivative."""
            leverage = (features / (variances + penalty)) @ features.T
            residuals = targets - features @ weights_at(penalty)
            for together in groupings:
                inflation = torch.linalg.inv(torch.eye(len(rows)).to(leverage) * (1 + 1e-9) - leverage * together)
                yield inflation @ residuals, inflation.diagonal().abs().sqrt()[:, None]

        def error(penalty: float) -> float:
            """On new molecules and on new geometries of known ones alike: a loop meets both."""
            return math.prod(float(one.abs().mean()) for one, _ in left_out(penalty, same_molecule, same_geometry))

        penalty = self.settings.l2_penalty or min(PENALTIES, key=error)
        ((residuals, deviations),) = left_out(penalty, same_molecule)
        noise = (residuals / deviations).square().mean(dim=0).sqrt() + 1e-9
        self.tensors["weights"] = (self._directions @ weights_at(penalty)).float()
        self.tensors["whitening"] = (self._directions / (variances + penalty).sqrt()).float()
        self.tensors["noise"] = noise.float()
        return HeldOut(
            sample, (targets - residuals + self.tensors["mean"]).cpu().numpy(), (deviations * noise).cpu().numpy()
        )

    def _descriptor(self) -> Descriptor:
        kinds: dict[str, Any] = {"environment": Environment, "acsf": Acsf, "soap": Soap}
        return self.custom_descriptor or kinds[self.settings.descriptor](self.domain.elements)

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return self.tensors, {}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        self.tensors = tensors
        self.descriptor = self._descriptor()
        self._learned = set()
