"""The model that `alxas predict` takes for any element, and that a loop starts from."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers, chemical_symbols
from torch import Tensor

from alxas.dataset.labels import UNSTATED, Label, Theory
from alxas.dataset.template import Template
from alxas.errors import AlxasError
from alxas.files import SHIPPED
from alxas.models.calibration import Calibration
from alxas.models.domain import Domain
from alxas.models.model import Model
from alxas.models.pretrained.curves import ComputedSites, likeness, xanes_card
from alxas.models.protocol import Prediction
from alxas.models.scattering.layout import cards_of
from alxas.models.scattering.model import Scattering, ScatteringSettings
from alxas.physics.absorption import xanes
from alxas.physics.edge import BOHR, HARTREE
from alxas.physics.exafs import ExafsInputs
from alxas.physics.free_atoms import LIGHTEST_ABSORBERS, CoreLevel
from alxas.progress import SILENT, Progress
from alxas.spectra.grids import usual_edge
from alxas.structures.checks import HEAVIEST
from alxas.structures.clusters import distinct_sites
from alxas.structures.composition import MOST_SCATTERERS, composition_of
from alxas.structures.sites import Site

CALIBRATION = SHIPPED / "pretrained" / "calibration.json"
_USUAL_REACH = 7.0  # 1/Å, as the `crystal` template's
_BELOW_EDGE, _MOST_SHIFT, _GRID_STEP = 20, 2, 0.25  # eV; neighbours raise the free atom's edge, or hardly lower it
_LEAST_SIGMA = 0.005  # computed potentials seldom have less
_FREE_CARDS = ("EDGE", "COREHOLE", "SCF", "FMS", "XANES")


def reproduces(template: Template) -> bool:
    """Whether it differs from our own templates in no more than the edge, the radii, the range and the core hole."""
    usual = Template.load("crystal").without(*_FREE_CARDS)
    return (
        set(template.without(*_FREE_CARDS).cards) == set(usual.cards)
        and template.edge in LIGHTEST_ABSORBERS
        and template.values("COREHOLE") in (["RPA"], ["NONE"])
        and len(template.values("XANES") or []) == 3
        and template.radii.scf * template.radii.fms > 0
    )


class Pretrained(Model[ScatteringSettings]):
    """Computes each site's potentials itself. Fitted to labels, it holds a scattering model of them besides, and for
    each site gives the answer that has the smaller σ.

    With a `theory` it reproduces that one. Without, it takes for each site the template that FEFF would be given.
    """

    recipe = Scattering.recipe
    settings_type = ScatteringSettings
    sites_at_once, sites_worth_sharing = 4, 0

    def __init__(
        self,
        absorber: str,
        settings: ScatteringSettings | None = None,
        device: str | None = None,
        *,
        edge: str | None = None,
        theory: Theory | None = None,
    ) -> None:
        super().__init__(absorber, settings, device)
        number = atomic_numbers[self.absorber]
        self.template = theory and Template(tuple(cards_of(theory)))
        self.edge = self.template.edge if self.template else (edge or usual_edge(number)).upper()
        if not LIGHTEST_ABSORBERS.get(self.edge, HEAVIEST + 1) <= number <= HEAVIEST:
            raise AlxasError(f"There is no model for the {self.edge} edge of {self.absorber}.")
        self.reach = xanes_card(self.template)[0] if self.template else _USUAL_REACH
        start = np.floor(CoreLevel.of(number, self.edge).energy * HARTREE)
        end = start + (self.reach * BOHR) ** 2 / 2 * HARTREE - _MOST_SHIFT
        energy = np.arange(start - _BELOW_EDGE, end, _GRID_STEP)
        self.trained_on = Domain(
            theory or UNSTATED, energy, frozenset(range(HEAVIEST + 1)), frozenset({True, False}), 0
        )
        self.calibration = Calibration(**json.loads(CALIBRATION.read_text()))
        self.taught = _OnGrid(self.absorber, self.settings, str(self.device))
        self.taught.grid = energy

    def template_for(self, site: Site) -> Template:
        return self.template or Template.suited_to(site, self.edge)

    def refusal(self, site: Site) -> str | None:
        return self.taught.refusal(site) and self._own_refusal(site)

    @torch.no_grad()
    def exafs_inputs(self, site: Site) -> ExafsInputs:
        """The site's own phase shifts for χ(k). An ion gets those of the neutral structure."""
        if reason := self._cluster_refusal(site):
            raise AlxasError(f"{site.name}: {reason}")
        template = self.template_for(site)
        return ComputedSites([composition_of(site, template.radii)], template, torch.device("cpu")).exafs()

    def predict(self, sites: Sequence[Site], *, checked: bool = False) -> Prediction:
        if not (sites and checked):
            self._check(sites)
        distinct, which = distinct_sites(sites)
        answers = _each(self.taught.predict, [site for site in distinct if self.taught.refusal(site) is None])
        in_doubt = [site for site in distinct if site not in answers or answers[site].uncertainty[0] > _LEAST_SIGMA]
        for site, own in _each(super().predict, [site for site in in_doubt if not self._own_refusal(site)]).items():
            answers[site] = min(own, answers.get(site, own), key=lambda answer: answer.uncertainty[0])
        correlation = max(answer.correlation or 0.0 for answer in answers.values())
        return replace(Prediction.joined([answers[site] for site in distinct])[which], correlation=correlation)

    def can_fit(self, labels: Sequence[Label]) -> bool:
        return self.taught.can_fit(labels)

    def fit(self, labels: Sequence[Label], rng: np.random.Generator, progress: Progress = SILENT) -> None:
        self.taught.grid = self.energy if self.template else None
        self._fit(labels, True, rng, progress)
        self._follow_taught()

    @property
    def can_be_saved(self) -> bool:
        return self.taught.is_trained

    def save(self, folder: Path) -> None:
        """What it learned from labels, as a scattering model. All else comes with alxas."""
        if not self.taught.is_trained:
            raise AlxasError("This model has learned nothing that could be saved: `load_model` gives it again.")
        self.taught.save(folder)

    def resume(self, folder: Path) -> bool:
        if resumed := self.taught.resume(folder):
            self._follow_taught()
        return resumed

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return self.taught.state()

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        self.taught.restore(tensors, values)

    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> None:
        self.taught.fit(labels, rng, progress)

    def _follow_taught(self) -> None:
        """Both parts must reproduce one theory, on one grid."""
        domain = self.taught.domain
        self.template = Template(tuple(cards_of(domain.theory)))
        self.edge = self.template.edge
        self.reach = xanes_card(self.template)[0] if reproduces(self.template) else self.reach
        self.trained_on = replace(self.domain, theory=domain.theory, energy=domain.energy, labels=domain.labels)

    def _own_refusal(self, site: Site) -> str | None:
        if site.absorber != self.absorber:
            return f"atom {site.index} is {site.absorber}, and the model is for {self.absorber}."
        if self.template and not reproduces(self.template):
            return self.taught.refusal(site)
        if site.charge:
            return (
                f"its charge is {site.charge:g}, and the model takes only neutral structures. Remove the charge, or "
                "label such structures (`alxas label`, or a screening campaign) and train on them."
            )
        return self._cluster_refusal(site)

    def _cluster_refusal(self, site: Site) -> str | None:
        composition = composition_of(site, self.template_for(site).radii)
        count = composition.scatterers
        if count == 1:
            return f"atom {site.index}, {chemical_symbols[composition.elements[0]]}, has no neighbour to scatter from."
        if count > MOST_SCATTERERS:
            return f"{count} atoms scatter around the absorber, and the model takes at most {MOST_SCATTERERS}."
        return None

    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, ...]:
        templates = [self.template_for(site) for site in sites]
        compositions = [composition_of(site, template.radii) for site, template in zip(sites, templates, strict=True)]
        alike: dict[tuple[Template, tuple[int, int]], list[int]] = {}
        for row, template in enumerate(templates):
            alike.setdefault((template, likeness(compositions[row])), []).append(row)
        mu, spread = torch.empty(2, len(sites), len(self.energy), device=self.device)
        for (template, _), rows in alike.items():
            computed = ComputedSites([compositions[row] for row in rows], template, self.device)
            inputs, errors = computed.near_edge(self.reach)
            spectrum = xanes(inputs, computed.cluster)
            mu[rows] = spectrum.on(self.energy)
            spread[rows] = torch.linalg.vector_norm(spectrum.perturbed(errors, self.energy) - mu[rows, None], dim=1)
        return mu, spread


def _each(predict: Callable[..., Prediction], sites: list[Site]) -> dict[Site, Prediction]:
    """Predicts the sites together, and gives each one's answer."""
    if not sites:
        return {}
    prediction = predict(sites, checked=True)
    return {site: prediction[row : row + 1] for row, site in enumerate(sites)}


class _OnGrid(Scattering):
    """A scattering model that can be told its grid."""

    grid: np.ndarray | None = None

    def _grid(self, labels: Sequence[Label]) -> np.ndarray:
        return super()._grid(labels) if self.grid is None else self.grid
