"""The ranges of a scan, each with the curve that is fitted to it and the ways in which that curve may be off."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

import numpy as np

from alxas.fitting.components import Computed
from alxas.fitting.noise import Part, rough, scaled, smooth, white_noise
from alxas.fitting.parameters import Estimate, Prior, Priors
from alxas.fitting.sample import Sample
from alxas.fitting.scan import K_SHORTEST, K_SPLIT, Points
from alxas.fitting.standard import Standard
from alxas.physics.exafs import PATH_RADIUS
from alxas.spectra.exafs import EV_PER_K2, energy_at, wave_number

BACKGROUND, THEORY, DRIFT = "background", "theory", "drift"
"""The parts of a range's noise that others ask for by name."""
USUAL_PATH_ERROR = 0.1
"""Of a path's amplitude as a share, and of its phase in radians, at k = 6/Å."""
USUAL_NEAR_EDGE_ERROR = 0.033
"""Of μ, with a unit edge step."""
_SELF_ENERGY_ERROR = 0.5  # eV, at the usual path error
_ENERGY_SCALE_ERROR = 1e-3  # of a monochromator whose energies were shifted to an edge, and not its angles
_PEAK_WIDTH = 2.0  # eV, at the edge
_NEAR = 40.0  # eV above the edge, where peaks are twice as wide and half as high


class Range(Protocol):
    kind: ClassVar[str]
    """Its name in a saved result."""

    @property
    def points(self) -> Points: ...

    def priors(self) -> Priors: ...

    def curves(self, sample: Sample, batch: Estimate) -> np.ndarray:
        """(B, P) to lay over the points, but for the background."""

    def parts(self, sample: Sample, estimate: Estimate, poorness: float) -> dict[str, Part]:
        """The smooth parts of the difference between the points and the curve. `poorness` is the near-edge theory's."""


@dataclass(frozen=True)
class Exafs:
    kind: ClassVar[str] = "Exafs"
    points: Points
    position: float  # eV, of the edge

    @property
    def k(self) -> np.ndarray:
        """(P,) from the edge's position, and so the same for any structure."""
        return wave_number(self.points.energy - self.position)

    def priors(self) -> Priors:
        return {}

    def curves(self, sample: Sample, batch: Estimate) -> np.ndarray:
        return 1 + sample.mixed(batch, lambda component: component.fine_structure(batch, self.points.energy))

    def own_parts(self) -> dict[str, Part]:
        """Those that the scan has, whatever is laid over it."""
        k = self.k
        falling = K_SPLIT / k
        any_parabola = (1 + np.outer(k, k) ** 2 / k[-1] ** 4) ** 2  # in the energy
        return {
            # No neighbour is within 1 Å, so what varies as slowly as its wave would is background.
            BACKGROUND: Part(any_parabola + scaled(smooth(k, 1.5), 0.05 * falling)),
            "second electrons": Part(scaled(rough(k, 0.8), falling**3), 0.01, 1),
            DRIFT: Part(rough(k, 0.3), 3e-4, 1),
        }

    def parts(self, sample: Sample, estimate: Estimate, poorness: float) -> dict[str, Part]:
        k = self.k
        parts = self.own_parts()
        shares = list(zip(sample.components, sample.fractions(estimate[None])[0], strict=True))
        if standards := [(one.scan.spectrum, share) for one, share in shares if isinstance(one, Standard)]:
            measured = ((np.interp(self.points.energy, one.energy, one.mu), share) for one, share in standards)
            variances = np.sum([(share * white_noise(k, mu)) ** 2 for mu, share in measured], axis=0)
            parts["standards' noise"] = Part(np.diag(variances))
        if not sample.computed:
            return parts
        errors = sum(share**2 * self._path_errors(one, estimate) for one, share in shares if isinstance(one, Computed))
        if k[-1] <= K_SHORTEST:
            # Over so few waves the self-energy's error passes for a stretch, as it does near the edge.
            stretches = np.array(
                [share * self._stretch(one, estimate) for one, share in shares if isinstance(one, Computed)]
            )
            parts["mimicry"] = Part(stretches.T @ stretches)
        return parts | {
            THEORY: Part(np.asarray(errors), USUAL_PATH_ERROR, 3, most=4 * USUAL_PATH_ERROR),
            "long, stiff paths": Part(self._paths_near(PATH_RADIUS + 0.8, 0.002), 0.003, 1),
            "long, soft paths": Part(self._paths_near(PATH_RADIUS + 0.8, 0.015), 0.003, 1),
            "longest paths": Part(scaled(self._waves_of(10.0) * smooth(k, 0.25), 5 / k), 5e-4, 1),
        }

    def _path_errors(self, component: Computed, estimate: Estimate) -> np.ndarray:
        """(P, P) from errors in the amplitude and phase of each path on its own, and half as large in all alike.

        They vary slowly with k, and grow towards the edge, where the photoelectron feels the potential most.
        """
        assert component.paths
        k = self.k
        waves = component.path_waves(estimate, self.points.energy)
        total = waves.sum(axis=0)
        sized = np.vstack([waves * np.where(component.paths.is_single, 1, 1.5)[:, None], total / 2])
        errors = (sized.T @ sized.conj()).real * scaled(rough(k, 4.0), np.hypot(0.4, 5.5 / k))
        # An error in the self-energy is one in E0 that changes along the scan.
        lengths = component.paths.lengths(estimate.states[component.index])
        by_energy = (lengths @ waves).real / (EV_PER_K2 * k)
        errors += scaled(rough(k, 5.0), _SELF_ENERGY_ERROR / USUAL_PATH_ERROR * by_energy)
        by_calibration = _ENERGY_SCALE_ERROR / USUAL_PATH_ERROR * by_energy * energy_at(k)
        return np.asarray(errors + np.outer(by_calibration, by_calibration))

    def _stretch(self, component: Computed, estimate: Estimate) -> np.ndarray:
        """(P,) what paths 1% longer change, through their phases 2kR."""
        assert component.paths
        lengths = component.paths.lengths(estimate.states[component.index])
        return np.asarray(0.02 * self.k * (lengths @ component.path_waves(estimate, self.points.energy)).real)

    def _paths_near(self, length: float, variance: float) -> np.ndarray:
        """(P, P) for waves that are not summed, of about this half length in Å and σ² in Å²; 1 at k = 5/Å."""
        k = self.k
        return scaled(self._waves_of(length) * rough(k, 0.5), (5 / k) ** 2 * np.exp(-2 * variance * (k**2 - 25)))

    def _waves_of(self, length: float) -> np.ndarray:
        return np.asarray(np.cos(2 * length * (self.k[:, None] - self.k)))


@dataclass(frozen=True)
class Xanes:
    kind: ClassVar[str] = "Xanes"
    points: Points
    position: float  # eV, of the edge
    name: str
    is_short: bool = False
    """Below a range for paths there are so few peaks that the geometry, shifts and widths can hide how far the
    theory is off. Its error is then taken as four times what usually shows, and not estimated."""

    @property
    def contrast(self) -> float:
        """The size of the fine structure: the scatter of μ, from where it first reaches the edge's step."""
        return max(float(self.points.mu[np.argmax(self.points.mu > 1) :].std()), 1e-3)

    def priors(self) -> Priors:
        return {f"{self.name}.log_step": Prior.of(0, self._looseness)}

    def curves(self, sample: Sample, batch: Estimate) -> np.ndarray:
        spectra = sample.mixed(batch, lambda component: component.near_edge(batch, self.points.energy))
        return np.asarray(np.exp(batch.parameters[f"{self.name}.log_step"]) * spectra)

    def parts(self, sample: Sample, estimate: Estimate, poorness: float) -> dict[str, Part]:
        energy = self.points.energy
        errors = _near_edge_errors(self.points, self.position)
        is_known = self.is_short and bool(sample.computed)
        parts = {
            BACKGROUND: _line(energy, self._looseness),
            THEORY: Part(errors, 4 * USUAL_NEAR_EDGE_ERROR)
            if is_known
            else Part(errors, 2 * USUAL_NEAR_EDGE_ERROR, 0.02),
        }
        shares = zip(sample.components, self._shares(sample, estimate), strict=True)
        if computed := [(one, share) for one, share in shares if isinstance(one, Computed) and share]:
            sigma = sum(share * one.model_sigma(estimate, energy) for one, share in computed)
            parts["model"] = Part(scaled(rough(energy, _PEAK_WIDTH), 0.5 * np.asarray(sigma)))
        if computed and not self.is_short:
            # Errors that mimic a change of structure leave no residual. They are taken to grow with those that do.
            mimicries = np.vstack([share * one.mimicry(estimate, energy) for one, share in computed])
            parts["mimicry"] = Part(poorness**2 * mimicries.T @ mimicries)
        return parts

    @property
    def _looseness(self) -> float:
        """How far off the first estimates of the step and the background may be. A long scan fixes them better."""
        return 0.1 if self.is_short or self.points.energy[-1] > self.position + 100 else 0.25

    def _shares(self, sample: Sample, estimate: Estimate) -> np.ndarray:
        """How much of each component's spectrum is in the curve."""
        return np.asarray(sample.fractions(estimate[None])[0])


@dataclass(frozen=True)
class KnownState(Xanes):
    """The scan of a state whose structure is known. It fixes the instrument for a `Difference`."""

    kind: ClassVar[str] = "KnownState"
    computed: np.ndarray = field(kw_only=True)  # (G,) FEFF's spectrum of that state, on the theory's grid

    def curves(self, sample: Sample, batch: Estimate) -> np.ndarray:
        (component,) = sample.computed
        spectra = self.computed + component.thermal_part(batch)
        recorded = component.recorded(spectra, batch, self.points.energy)
        return np.asarray(np.exp(batch.parameters[f"{self.name}.log_step"]) * recorded)

    def _shares(self, sample: Sample, estimate: Estimate) -> np.ndarray:
        return np.zeros(1)


@dataclass(frozen=True)
class Difference(Xanes):
    """A scan less that of a known state, in which much of the theory's error cancels."""

    kind: ClassVar[str] = "Difference"
    known: KnownState = field(kw_only=True)
    fraction: float | None = field(kw_only=True)
    """The share of the sample that has changed; None fits it."""

    def priors(self) -> Priors:
        return {f"{self.name}.changed": Prior.of(0.5, 0.25)} if self.fraction is None else {}

    def curves(self, sample: Sample, batch: Estimate) -> np.ndarray:
        change = super().curves(sample, batch) - replace(self.known, points=self.points).curves(sample, batch)
        return np.asarray(batch.parameters.get(f"{self.name}.changed", self.fraction) * change)

    def parts(self, sample: Sample, estimate: Estimate, poorness: float) -> dict[str, Part]:
        energy = self.points.energy
        known = np.interp(energy, self.known.points.energy, self.known.points.mu)
        # The two steps may have been judged differently, which leaves some of the known state in the difference.
        background = Part(_line(energy, 0.3).shape + 0.3**2 * np.outer(known, known))
        theory = Part(_near_edge_errors(replace(self.points, mu=known), self.position), 0.01, 0.02)
        return super().parts(sample, estimate, poorness) | {BACKGROUND: background, THEORY: theory}

    def _shares(self, sample: Sample, estimate: Estimate) -> np.ndarray:
        return np.atleast_1d(estimate.parameters.get(f"{self.name}.changed", self.fraction or 1.0))


def _line(energy: np.ndarray, size: float) -> Part:
    across = (energy - energy.mean()) / np.ptp(energy)
    return Part(size**2 * (1 + np.outer(across, across)))


def _near_edge_errors(points: Points, position: float) -> np.ndarray:
    """The theory errs most where the spectrum is high or steep. Its errors fade above the edge, as the fine structure
    does, and they persist over the width of a peak, which grows."""
    weights = smooth(points.energy, 0.5)
    mu = weights @ points.mu / weights.sum(axis=1)
    above = points.energy - position
    widening = 1 + np.maximum(above, 0) / _NEAR
    size = (0.4 + 0.5 * np.abs(mu) + np.abs(np.gradient(mu, points.energy))) / widening
    peaks = np.minimum(above, 0) + _NEAR * np.log(widening)  # an energy on which all peaks are equally wide
    return scaled(rough(peaks, _PEAK_WIDTH) + rough(peaks, 5 * _PEAK_WIDTH), size)
