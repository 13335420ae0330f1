"""`--recipe scattering`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from alxas.dataset.curves import Curves
from alxas.dataset.labels import Label, spectra_on
from alxas.errors import AlxasError
from alxas.models.bonding import KnownBonds
from alxas.models.calibration import Calibration, rescaled
from alxas.models.model import DifferentiableModel, HeldOut
from alxas.models.protocol import enough_to_fit
from alxas.models.scattering.correction import Correction
from alxas.models.scattering.held import HeldScattering
from alxas.models.scattering.layout import Estimate, Layout, Learner, curves_of, radii_of
from alxas.models.scattering.regression import Regression
from alxas.models.scattering.scope import SMALL_CLUSTER, is_learnable, obstacle, suits_regression
from alxas.models.threads import across_cores, shares
from alxas.physics.absorption import xanes
from alxas.physics.batch import Batch, batch_of
from alxas.physics.choices import Choices
from alxas.physics.inputs import EnergyMesh
from alxas.progress import Progress
from alxas.settings import Settings
from alxas.spectra.grids import grid_for
from alxas.structures.bodies import is_condensed
from alxas.structures.composition import MOST_SCATTERERS, composition_of
from alxas.structures.sites import Site

MOST_LABELS = 4000
_LEARNERS: dict[str, Callable[[Layout], Learner]] = {Correction.name: Correction, Regression.name: Regression}
_EXPECTED = Calibration(pointwise=1.0, sitewide=0.2, relative=0.0015, correlation=0.5)
"""The `correction` learner's members are of the size of its errors on the systems that it was designed on."""
_FEWEST_LEFT_OUT, _MOST_LEFT_OUT = 4, 16  # for that learner, whose clusters can take a second each


class ScatteringSettings(Settings):
    members: int = Field(48, ge=2, le=1024)
    resolution: float = Field(1.0, gt=0, le=4)
    """The spacing of the energies at which the scattering is solved. Twice the spacing takes half the time."""
    tuning_steps: int = Field(60, ge=0)
    """Steps that tune each kernel."""
    calibration_sites: int = Field(120, ge=1)
    """How many left-out labels σ is fitted to."""


class Scattering(DifferentiableModel[ScatteringSettings]):
    recipe = "scattering"
    settings_type = ScatteringSettings
    learns_from_all_absorbers = True
    sites_worth_sharing = 0

    learner: Learner
    known_bonds: KnownBonds
    _typical_curves: bytes | None = None

    @property
    def layout(self) -> Layout:
        return self.learner.layout

    @property
    def radius(self) -> float:
        return self.layout.radii.reach + self.layout.radii.margin

    @property
    def exafs_curves(self) -> Curves | None:
        """Those of a typical label, from which χ(k) follows; None if no label had any."""
        return None if self._typical_curves is None else Curves.unpack_exafs(self._typical_curves)

    def can_fit(self, labels: Sequence[Label]) -> bool:
        return any(label.site.absorber == self.absorber and is_learnable(label) for label in labels)

    def refusal(self, site: Site) -> str | None:
        if reason := super().refusal(site):
            return reason
        composition = composition_of(site, self.layout.radii)
        neighbours = set(composition.elements[1:].tolist())
        if not neighbours or not neighbours <= self.learner.scatterers:
            return "no label shows how its neighbours scatter. Label such structures and train on them."
        count = composition.scatterers
        most = SMALL_CLUSTER if isinstance(self.learner, Regression) else MOST_SCATTERERS
        if count > most:
            return (
                f"{count} atoms scatter around the absorber, and this scattering model takes at most {most}. "
                "Use the direct model, or train on labels of such structures."
            )
        return None

    def batch(self, sites: Sequence[Site]) -> Batch:
        return self.layout.batch(sites)

    def hold(self, site: Site) -> HeldScattering:
        self._check([site])
        return HeldScattering(self.learner, site)

    def spectra(self, batch: Batch) -> Tensor:
        return self.spectra_on(batch, self.energy)

    def spectra_on(self, batch: Batch, grid: np.ndarray) -> Tensor:
        """Any grid is as good as the model's own, since the physics works on FEFF's mesh."""

        def solved(rows: slice) -> Tensor:
            part = batch[rows]
            estimate = self.learner.estimate(part, Choices())
            return xanes(estimate.inputs, self.layout.cluster(part, estimate.kinds)).on(grid - self.layout.origin)

        return torch.cat(list(self._in_shares(solved, len(batch))))

    @torch.no_grad()
    def member_spectra(self, sites: Sequence[Site]) -> Tensor:
        def solved(rows: slice) -> Tensor:
            batch = self.batch(sites[rows])
            return self._members(batch, self.learner.estimate(batch, Choices(), with_errors=True))[1]

        return torch.cat(list(self._in_shares(solved, len(sites)))).transpose(0, 1)

    @torch.no_grad()
    def covariance(self, sites: Sequence[Site]) -> np.ndarray:
        batches = [self.batch(sites[rows]) for rows in shares(len(sites), self.sites_at_once, self.device)]
        return self.learner.covariance(batches).cpu().numpy()

    def _in_shares[Answer](self, function: Callable[[slice], Answer], count: int) -> Iterator[Answer]:
        return across_cores(function, shares(count, self.sites_at_once, self.device), self.device)

    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, ...]:
        batch = self.batch(sites)
        mu, spread, *hints = self._with_spread(batch, self.learner.estimate(batch, Choices(), with_errors=True))
        return mu, spread * self.known_bonds.widening(batch), *hints

    def _with_spread(self, batch: Batch, estimate: Estimate) -> tuple[Tensor, ...]:
        mu, members = self._members(batch, estimate)
        spread = (members - mu[:, None]).square().mean(dim=1).sqrt()
        return (mu, spread) if estimate.hints is None else (mu, spread, estimate.hints)

    def _members(self, batch: Batch, estimate: Estimate) -> tuple[Tensor, Tensor]:
        """μ (B, G) and, to first order in their errors, the members' (B, members, G)."""
        assert estimate.errors is not None
        grid = self.energy - self.layout.origin
        spectrum = xanes(estimate.inputs, self.layout.cluster(batch, estimate.kinds))
        return spectrum.on(grid), spectrum.perturbed(estimate.errors, grid)

    def _is_extended(self, site: Site) -> bool:
        """As for FEFF, a molecule in a wide box is a molecule."""
        return is_condensed(site)

    def _lacking(self, labels: Sequence[Label]) -> str:
        own = [label for label in labels if label.site.absorber == self.absorber]
        if not own:
            return f"Training needs a {self.absorber} label, and there is none."
        reason = "they hold no phase shifts"
        if own[0].packed_curves:
            reason = obstacle(own[0].theory) or "FEFF was given other potentials than it would be today"
        return (
            f"The scattering recipe cannot learn from these labels: {reason}. "
            "Use the direct or ridge recipe, or make labels with `alxas label`."
        )

    def _grid(self, labels: Sequence[Label]) -> np.ndarray:
        return grid_for(self.absorber, [label.energy for label in _distinct(labels)])

    @torch.no_grad()
    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> HeldOut | None:
        settings = self.settings
        labels = list(filter(is_learnable, labels))
        own = [label for label in labels if label.site.absorber == self.absorber]
        is_regression = warm and isinstance(self.learner, Regression)
        regresses = enough_to_fit(own) and suits_regression(labels, curves_of(own[0]).edge, is_regression)
        if not warm or regresses != is_regression:
            layout = Layout.of(own[0], sorted(self.domain.elements), self.energy[0], settings.resolution, self.device)
            self._set_learner(Regression(layout) if regresses else Correction(layout))
        # Another absorber has another core hole, and so other curves. Regression can tell; correction keeps to its own.
        labels = _at_most(labels if regresses else _distinct(own), rng)
        self._typical_curves = _typical(own).packed_curves

        with progress.bar("training", 2) as advance:
            self.learner.fit(labels, settings.members, settings.tuning_steps, rng)
            advance(1)
            rows = rng.permutation([row for row, label in enumerate(labels) if label.site.absorber == self.absorber])
            if regresses:
                self.known_bonds = self.known_bonds.with_those_of(
                    [batch_of([label.site for label in own], self.radius)]
                )
                return self._left_out(labels, rows[: settings.calibration_sites])
            self.calibration = _EXPECTED
            if len(rows) >= _FEWEST_LEFT_OUT:
                held_out = self._left_out(labels, rows[: min(settings.calibration_sites, _MOST_LEFT_OUT)])
                truth = spectra_on(held_out.labels, self.energy)
                self.calibration = rescaled(_EXPECTED, truth, held_out.mu, held_out.spread)
        return None

    def _left_out(self, labels: Sequence[Label], rows: np.ndarray) -> HeldOut:
        def solved(share: slice) -> tuple[Tensor, ...]:
            batch = self.batch([labels[row].site for row in rows[share]])
            return self._with_spread(batch, self.learner.left_out(batch, torch.from_numpy(rows[share])))

        columns = zip(*self._in_shares(solved, len(rows)), strict=True)
        return HeldOut([labels[row] for row in rows], *(torch.cat(column).cpu().numpy() for column in columns))

    def _set_learner(self, learner: Learner) -> None:
        self.learner = learner
        self.sites_at_once = learner.sites_at_once
        self.known_bonds = KnownBonds()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        learner = self.learner
        layout = self.layout
        tensors, values = learner.state()
        tensors |= {f"mesh.{name}": table for name, table in layout.mesh.tables.items()}
        if self._typical_curves is not None:
            tensors["typical_curves"] = torch.tensor(list(self._typical_curves), dtype=torch.uint8)
        about = {"learner": learner.name, "learner_version": learner.version, "bonds": self.known_bonds.kinds}
        return tensors, values | about | {"edge": layout.edge, "elements": layout.elements, "l_max": layout.l_max}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        tables = {name.removeprefix("mesh."): tensors.pop(name) for name in list(tensors) if name.startswith("mesh.")}
        radii = radii_of(self.domain.theory)
        layout = Layout(values["edge"], self.energy[0], radii, EnergyMesh(tables), values["elements"], values["l_max"])
        self._set_learner(_LEARNERS[values["learner"]](layout))
        if values["learner_version"] != self.learner.version:
            raise AlxasError(
                "This scattering model was fitted to other features than this version of alxas computes. "
                "Upgrade alxas, or train the model again on its labels."
            )
        if (packed := tensors.pop("typical_curves", None)) is not None:
            self._typical_curves = packed.cpu().numpy().tobytes()
        self.known_bonds = KnownBonds(values.get("bonds", ()))
        self.learner.restore(tensors, values)


def _distinct(labels: Sequence[Label]) -> list[Label]:
    """Without the copies that equivalent sites get."""
    firsts: dict[bytes | None, Label] = {}
    for label in labels:
        firsts.setdefault(label.packed_curves, label)
    return list(firsts.values())


def _at_most(labels: list[Label], rng: np.random.Generator) -> list[Label]:
    """Beyond MOST_LABELS the regression's cubic cost buys little: the newest half and a sample of the rest stay."""
    if len(labels) <= MOST_LABELS:
        return labels
    half = MOST_LABELS // 2
    older = np.sort(rng.permutation(len(labels) - half)[:half])
    return [labels[row] for row in older] + labels[-half:]


def _typical(labels: Sequence[Label]) -> Label:
    """Among the newest labels, one with EXAFS curves and the most elements, and whose edge is in the middle."""
    newest = labels[-32:]
    elements = [len(curves.numbers) if (curves := label.exafs_curves) else 0 for label in newest]
    fullest = [label for label, count in zip(newest, elements, strict=True) if count == max(elements)]
    return sorted(fullest, key=lambda label: label.energy[0])[len(fullest) // 2]
