"""What the four recipes share: their domain, batching, calibration and the checks on what they are fed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from ase.data import chemical_symbols
from torch import Tensor

from alxas.dataset.labels import Label, of_one_theory, spectra_on
from alxas.errors import AlxasError
from alxas.models.calibration import Calibration, calibrate
from alxas.models.checkpoint import holds_checkpoint_of, read_checkpoint, write_checkpoint
from alxas.models.domain import Domain
from alxas.models.gpu import as_arrays, explaining_full_gpu
from alxas.models.held import FadingSite, HeldSite
from alxas.models.protocol import FEWEST_GEOMETRIES, Prediction, enough_to_fit
from alxas.models.threads import across_cores, numpy_on_one_core, shares
from alxas.physics.batch import Batch, batch_of
from alxas.progress import SILENT, Progress
from alxas.settings import Settings
from alxas.spectra.grids import grid_for
from alxas.structures.checks import fault_in
from alxas.structures.clusters import cluster_around, elements_with
from alxas.structures.sites import Site, by_structure, element, geometry_key, is_periodic

Dispatch = Callable[..., Future[Any]]
MOST_CALIBRATED = 2000
_HELD_MARGIN = 1.0  # Å by which a fit may bring far atoms nearer


def each_result(
    dispatch: Dispatch | None, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]
) -> Iterator[Any]:
    """The function's result for each task, in order: computed here, or all at once through `dispatch`."""
    if dispatch is None:
        return (function(*task) for task in tasks)
    return (future.result() for future in [dispatch(function, *task) for task in tasks])


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or the GPU where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise AlxasError(f"{name!r} is no device. Use cpu, cuda or cuda:1.") from None
    if device.type != "cpu" and (device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count()):
        raise AlxasError(f"PyTorch sees no CUDA device {name!r} here. Use --device cpu.")
    return device


@dataclass(frozen=True)
class HeldOut:
    """Predictions of labels by a model that did not learn from their molecules."""

    labels: Sequence[Label]
    mu: np.ndarray
    spread: np.ndarray
    hints: np.ndarray | None = None


class Model[RecipeSettings: Settings](ABC):
    recipe: ClassVar[str]
    settings_type: ClassVar[type[Any]]
    learns_from_all_absorbers: ClassVar[bool] = False
    takes_new_elements: ClassVar[bool] = False
    """Whether a trained model can go on to learn another element, or has to start again."""
    cheap_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that can be changed on a trained model, whose next fit then reuses nearly all its work."""
    sites_at_once = 256
    sites_worth_sharing: ClassVar[int] = 128
    """Fewer are done before other threads would have woken."""

    def __init__(self, absorber: str, settings: RecipeSettings | None = None, device: str | None = None) -> None:
        self.absorber = element(absorber)
        self.settings: RecipeSettings = settings or self.settings_type()
        self.device = choose_device(device)
        self.calibration = Calibration()
        self.trained_on: Domain | None = None
        self.dispatch: Dispatch | None = None
        """Where set, such as to `Workers.train`, independent members are trained through it."""

    @property
    def domain(self) -> Domain:
        if self.trained_on is None:
            raise AlxasError("The model has not been trained yet.")
        return self.trained_on

    @property
    def energy(self) -> np.ndarray:
        return self.domain.energy

    @property
    def is_trained(self) -> bool:
        return self.trained_on is not None

    @property
    def can_be_saved(self) -> bool:
        return True

    def save(self, folder: Path) -> None:
        write_checkpoint(self, folder)

    def resume(self, folder: Path) -> bool:
        if not holds_checkpoint_of(self, folder):
            return False
        kind = type(self)
        saved = read_checkpoint(folder, lambda _: kind, self.absorber, str(self.device))
        saved.dispatch = self.dispatch
        self.__dict__ = saved.__dict__  # all at once, so that nothing cached from the old state survives
        return True

    def can_fit(self, labels: Sequence[Label]) -> bool:
        return enough_to_fit(labels, self.absorber)

    def refusal(self, site: Site) -> str | None:
        if (domain := self.trained_on) is None:
            return "the model has not been trained yet."
        cure = "Try --model pretrained, or label such structures (`alxas label`) and train on them."
        if site.absorber != self.absorber:
            return f"atom {site.index} is {site.absorber}, and the model is for {self.absorber}."
        if (periodic := self._is_extended(site)) not in domain.periodic:
            if periodic:
                return f"it is periodic, and the model knows only molecules. Remove a mere box (pbc). Else: {cure}"
            return f"it is a molecule, and the model knows only crystals. {cure}"
        if unseen := elements_with(site) - domain.elements:
            return f"the model never saw {', '.join(chemical_symbols[number] for number in sorted(unseen))}. {cure}"
        if (charge := site.charge) not in domain.charges:
            return f"its charge is {charge:g}, and the model never saw that charge. {cure}"
        return None

    def predict(self, sites: Sequence[Site], *, checked: bool = False) -> Prediction:
        """`checked` says that the caller has already asked `refusal`, of structures from our readers."""
        if not (sites and checked):
            self._check(sites)

        def with_sigma(some: Sequence[Site]) -> tuple[Tensor, ...]:
            mu, spread, *hints = self._predict(some)
            return mu, self.calibration.sigma(mu, spread, *hints), spread

        mu, sigma, spread = self._for_all(sites, with_sigma)
        return Prediction(self.energy, mu, sigma, spread, self.calibration.correlation)

    @explaining_full_gpu()
    @numpy_on_one_core()
    def fit(self, labels: Sequence[Label], rng: np.random.Generator, progress: Progress = SILENT) -> None:
        """Learns from all the labels, starting from the present state where that still applies, and calibrates σ."""
        labels = of_one_theory(labels)
        own = [label for label in labels if label.site.absorber == self.absorber]
        if not self.can_fit(labels):
            raise AlxasError(self._lacking(labels))
        labels = labels if self.learns_from_all_absorbers else own
        elements = frozenset().union(*(label.site.atoms.numbers.tolist() for label in labels))
        before = self.trained_on
        if before and before.theory == own[0].theory and (self.takes_new_elements or elements <= before.elements):
            warm, energy, elements = True, before.energy, elements | before.elements
        else:
            warm, energy = False, self._grid(own)
        periodic = frozenset(self._is_extended(label.site) for label in labels)
        charges = frozenset(label.site.charge for label in labels)
        self.trained_on = Domain(own[0].theory, energy, elements, periodic, len(own), charges)
        try:
            if held_out := self._fit(labels, warm, rng, progress):
                self._calibrate(held_out)
        except BaseException:
            self.trained_on = None
            raise

    def member_spectra(self, sites: Sequence[Site]) -> Tensor | None:
        """(members, sites, energies), for a recipe that has members."""
        return None

    def calibrate(self, labels: Sequence[Label]) -> None:
        """Fits σ anew, to labels that the model was not trained on."""
        labels = labels[:MOST_CALIBRATED]
        self._calibrate(HeldOut(labels, *self._raw([label.site for label in labels])))

    def _check(self, sites: Sequence[Site]) -> None:
        if not sites:
            raise AlxasError(f"There is no {self.absorber} site to predict.")
        if not isinstance(next(iter(sites)), Site):
            raise AlxasError(f"A model takes a list of sites, such as `alxas.sites_of(atoms, {self.absorber!r})`.")
        for group in by_structure(sites):
            if reason := fault_in(group[0].atoms, as_is=True) or next(filter(None, map(self.refusal, group)), None):
                raise AlxasError(f"{group[0].name}: {reason}")

    def _is_extended(self, site: Site) -> bool:
        """Whether it takes the site for part of a crystal or a liquid."""
        return is_periodic(site.atoms)

    def _lacking(self, labels: Sequence[Label]) -> str:
        """What to say when it cannot be fitted to these labels."""
        return f"Training needs {self.absorber} labels of at least {FEWEST_GEOMETRIES} different geometries."

    def _grid(self, labels: Sequence[Label]) -> np.ndarray:
        return grid_for(self.absorber, [label.energy for label in labels])

    def _calibrate(self, held_out: HeldOut) -> None:
        if not np.isfinite(held_out.mu).all():
            raise AlxasError("Training diverged. Check the labels with `alxas data audit`, or lower the learning rate.")
        geometries = np.array([geometry_key(label.site.atoms) for label in held_out.labels])
        truth = spectra_on(held_out.labels, self.energy)
        self.calibration = calibrate(truth, held_out.mu, held_out.spread, geometries, held_out.hints)

    def _raw(self, sites: Sequence[Site]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        mu, spread, *hints = self._for_all(sites, self._predict)
        return mu, spread, hints[0] if hints else None

    def _for_all(
        self, sites: Sequence[Site], function: Callable[[Sequence[Site]], tuple[Tensor, ...]]
    ) -> list[np.ndarray]:
        """The function's tensors (sites, ·), computed for as many sites at a time as suits the device."""
        if len(sites) < self.sites_worth_sharing:
            with torch.inference_mode(), explaining_full_gpu():
                return as_arrays(function(sites))
        with torch.no_grad():
            pieces = shares(len(sites), self.sites_at_once, self.device)
            parts = list(across_cores(lambda rows: as_arrays(function(sites[rows])), pieces, self.device))
        return parts[0] if len(parts) == 1 else [np.concatenate(column) for column in zip(*parts, strict=True)]

    @abstractmethod
    def _fit(self, labels: Sequence[Label], warm: bool, rng: np.random.Generator, progress: Progress) -> HeldOut | None:
        """Trains, and returns what to calibrate σ on."""

    @abstractmethod
    def _predict(self, sites: Sequence[Site]) -> tuple[Tensor, ...]:
        """μ and the raw spread, each (sites, energies); and perhaps (sites, K) hints for the calibration."""

    @abstractmethod
    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the plain values that `restore` needs."""

    @abstractmethod
    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None: ...


class DifferentiableModel[RecipeSettings: Settings](Model[RecipeSettings]):
    """A model whose spectra are a torch function of the positions."""

    @property
    @abstractmethod
    def radius(self) -> float:
        """Atoms beyond this many Å from the absorber do not matter."""

    @abstractmethod
    def spectra(self, batch: Batch) -> Tensor:
        """μ (sites, energies), differentiable with respect to `batch.vectors`."""

    def spectra_on(self, batch: Batch, grid: np.ndarray) -> Tensor:
        """The same on another grid, flat beyond the ends of the model's own."""
        position = torch.from_numpy(np.interp(grid, self.energy, np.arange(len(self.energy)))).to(batch.vectors)
        left = position.long().clamp(max=len(self.energy) - 2)
        mu = self.spectra(batch)
        return torch.lerp(mu[:, left], mu[:, left + 1], position - left)

    def batch(self, sites: Sequence[Site]) -> Batch:
        return batch_of(sites, self.radius, self.device)

    def hold(self, site: Site) -> HeldSite:
        """The site with its cluster fixed, for a fit. It serves until the model is fitted again."""
        self._check([site])
        return FadingSite(cluster_around(site, self.radius + _HELD_MARGIN), self.radius, self.spectra_on, self.device)
