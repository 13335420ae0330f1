"""What a component of a sample gives a fit, and the component whose spectrum is computed from a structure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy.interpolate import CubicSpline

from alxas.fitting.absorbers import Absorbers
from alxas.fitting.instrument import Instrument
from alxas.fitting.near_edge import NearEdge, NearEdgeTheory
from alxas.fitting.parameters import Estimate, Prior, Priors, distinct_rows
from alxas.fitting.path_sum import WAVE_NUMBERS, PathSum
from alxas.fitting.phase import Phase
from alxas.fitting.scan import Scan
from alxas.fitting.vibrations import Vibrations
from alxas.physics.exafs import ExafsInputs
from alxas.spectra.exafs import wave_number

# By what share a bond may change before an approximation is made anew.
_PATHS_HOLD = 0.005
_NEAR_EDGE_HOLDS = 0.003
_NEAR_EDGE_HOLDS_BESIDE_EXAFS = 0.01  # where it says little of the geometry

_DISORDER_HOLDS = 0.25
_TEMPERATURE_HOLDS = 50.0  # K

DECAY = 2.7  # above its edge, a level's absorption falls as this power of the energy
LOG_S02 = Prior.of(np.log(0.9), 0.15)
_E0_OFFSET = 1.5  # eV
_STRETCH_PROBE = 1e-6
_ABSURD = 1e6  # a χ that no step is accepted with. That of a trial far from the peak can overflow


class Component(Protocol):
    """Its curves are for a batch of B estimates, at the energies (P,) of the scan that is fitted."""

    def priors(self, poorness: float | None, has_exafs: bool) -> Priors:
        """`poorness` is that of the near-edge theory, from 0 to 1; None where that range is not fitted."""

    def near_edge(self, batch: Estimate, energy: np.ndarray) -> np.ndarray:
        """(B, P) μ, with a unit edge step."""

    def fine_structure(self, batch: Estimate, energy: np.ndarray) -> np.ndarray:
        """(B, P) μ − 1, but for a smooth background."""

    def centred_on(self, estimate: Estimate) -> Self:
        """With whatever it approximates made exact at this estimate."""


@dataclass(frozen=True)
class Computed:
    """A phase, as one scan sees it. The names of its own parameters begin with `name`, and of those that the scan's
    components share with `scan_name`."""

    name: str
    scan_name: str
    scan: Scan
    index: int
    """Of the phase, among an estimate's states."""
    phase: Phase
    absorbers: Absorbers
    vibrations: Vibrations
    exafs_inputs: Sequence[ExafsInputs] = ()
    theory: NearEdgeTheory | None = None
    is_finite: bool = False
    """Whether a crystal is taken to be small spheres, whose atoms lack some of their neighbours."""
    paths: PathSum | None = None
    solved: NearEdge | None = None

    def priors(self, poorness: float | None, has_exafs: bool) -> Priors:
        # The Fermi level lies at the foot of the edge, or below it where a pre-edge peak is too weak to count as one.
        priors = {f"{self.name}.e0": Prior.of(self.scan.position - 2, 6.0)}
        if has_exafs:
            priors |= self.vibrations.priors | self._exafs_priors()
        if poorness is not None:
            priors |= self._near_edge_priors(poorness, has_exafs)
        return priors

    def _exafs_priors(self) -> Priors:
        """Electrons that are shaken along with the photoelectron weaken the fine structure and delay it: S0² is
        complex. Left free, its phase comes out near −0.2 in measured scans of any material; holding it at 0 would
        shorten every distance by about 0.005 Å."""
        priors = {
            f"{self.scan_name}.log_s02": LOG_S02,
            f"{self.scan_name}.s02_phase": Prior.of(-0.2, 0.07),
            f"{self.scan_name}.loss": Prior.of(0, 1.0),
        }
        if self.is_finite:
            priors[f"{self.name}.log_diameter"] = Prior.of(np.log(25.0), 0.7)
        return priors

    def _near_edge_priors(self, poorness: float, has_exafs: bool) -> Priors:
        resolution = np.hypot(0.6, 1.5e-4 * self.scan.position)  # a Si(111) monochromator's, or a soft X-ray line's
        priors = {
            f"{self.scan_name}.log_gaussian": Prior.of(np.log(resolution), 0.5),
            f"{self.scan_name}.lorentzian": Prior.of(0.2, 0.5 * resolution),
            f"{self.scan_name}.damping": Prior.of(1.0, 2.0),
            f"{self.name}.onset": Prior.of(0, 2.0 * poorness),
            f"{self.name}.disorder": Prior.of(1, 0.3 if has_exafs else 0.6),
        }
        if has_exafs:
            priors[f"{self.name}.e0_offset"] = Prior.of(0, 1)
        return priors

    def centred_on(self, estimate: Estimate) -> Self:
        state = estimate.states[self.index]
        paths, solved = self.paths, self.solved
        if self.exafs_inputs and (paths is None or self.phase.separation(paths.state, state) > _PATHS_HOLD):
            nudge = np.random.default_rng(0).normal(0, 0.005, (1, self.phase.moves.count))
            generic = self.phase.moves.displaced(state, nudge)[0]
            paths = PathSum.at(state, generic, self.absorbers, self.vibrations, self.exafs_inputs)
        if self.theory and (solved is None or self._has_left(solved, estimate)):
            solved = self._near_edge_at(estimate, self.theory)
        return replace(self, paths=paths, solved=solved)

    def with_work_of(self, other: Component) -> Self:
        """Takes over the paths and the solved near edge, where they were made from the same theory."""
        assert isinstance(other, Computed)
        paths = other.paths if other.exafs_inputs is self.exafs_inputs else None
        is_as_warm = abs(other.vibrations.temperature - self.vibrations.temperature) < _TEMPERATURE_HOLDS
        return replace(self, paths=paths, solved=other.solved if other.theory is self.theory and is_as_warm else None)

    def thermal_part(self, batch: Estimate) -> np.ndarray:
        """(B, G) what disorder adds to the near-edge spectrum of atoms at rest."""
        assert self.solved
        return self.solved.thermal_part(batch.parameters[f"{self.name}.disorder"])

    def instrument(self, estimate: Estimate) -> Instrument:
        return Instrument(
            e0=estimate.value(f"{self.name}.e0"),
            gaussian=float(np.exp(estimate.value(f"{self.scan_name}.log_gaussian"))),
            lorentzian=estimate.value(f"{self.scan_name}.lorentzian"),
            onset=estimate.value(f"{self.name}.onset"),
            damping=abs(estimate.value(f"{self.scan_name}.damping")),
        )

    def near_edge(self, batch: Estimate, energy: np.ndarray) -> np.ndarray:
        assert self.solved
        spectra = self.solved.spectra(batch.states[self.index], batch.parameters[f"{self.name}.disorder"])
        return self.recorded(spectra, batch, energy)

    def recorded(self, spectra: np.ndarray, batch: Estimate, energy: np.ndarray) -> np.ndarray:
        """(B, P): spectra (B, G) of the theory, through each estimate's instrument."""
        assert self.theory
        own = (f"{self.name}.{name}" for name in ("e0", "onset"))
        shared = (f"{self.scan_name}.{name}" for name in ("log_gaussian", "lorentzian", "damping"))
        rows, which = distinct_rows(*(batch.parameters[name] for name in (*own, *shared)))
        curves = np.empty((batch.count, len(energy)))
        for kind, row in enumerate(rows):
            matrix = self.instrument(batch[row]).matrix(self.theory.grid, energy)
            curves[which == kind] = spectra[which == kind] @ matrix.T
        return curves

    def model_sigma(self, estimate: Estimate, energy: np.ndarray) -> np.ndarray:
        """(P,) how far the near edge may be from FEFF's."""
        assert self.theory
        return np.asarray(self.recorded(self.theory.sigma[None], estimate[None], energy)[0])

    def mimicry(self, estimate: Estimate, energy: np.ndarray) -> np.ndarray:
        """(P,) what a structure 1% larger changes near the edge. An error of the theory's energies does the same."""
        amounts = np.outer([0, _STRETCH_PROBE], self.phase.dilation)
        states = self.phase.moves.displaced(estimate.states[self.index], amounts)
        here, larger = self.near_edge(estimate[None][np.zeros(2, int)].with_state(self.index, states), energy)
        return np.asarray((larger - here) * 0.01 / _STRETCH_PROBE)

    def fine_structure(self, batch: Estimate, energy: np.ndarray) -> np.ndarray:
        assert self.paths
        sums = self.paths.sums(*self._path_terms(batch))
        chi = (self._s02(batch) * sums).imag
        return np.asarray(self._decay(energy) * _interpolated(chi, wave_number(energy - self.exafs_e0(batch))))

    def path_waves(self, estimate: Estimate, energy: np.ndarray) -> np.ndarray:
        """(paths, P) complex: each path's part of the fine structure is the imaginary part."""
        assert self.paths
        batch = estimate[None]
        waves = self._s02(batch) * self.paths.waves(*self._path_terms(batch))[0]
        k = wave_number(energy - self.exafs_e0(batch)[0]).clip(*WAVE_NUMBERS[[0, -1]])
        return np.asarray(self._decay(energy) * CubicSpline(WAVE_NUMBERS, waves, axis=1)(k))

    def exafs_e0(self, batch: Estimate) -> np.ndarray:
        """(B, 1) the energy in the scan at which k = 0.

        Both ranges share the Fermi level, but for the error of the self-energy between them. That is mostly under
        2 eV and now and then 8, as in a lone ion, so its prior has the long tails of a hyperbolic sine.
        """
        offset = _E0_OFFSET * np.sinh(batch.parameters.get(f"{self.name}.e0_offset", 0.0))
        return np.asarray(batch.parameters[f"{self.name}.e0"] + offset)

    def with_near_edge_shifted(self, estimate: Estimate, shifts: np.ndarray) -> Estimate:
        """A batch in which the near edge has moved by each of the `shifts` in eV, and the EXAFS has not."""
        batch = estimate[None][np.zeros(len(shifts), int)]
        held = self.exafs_e0(batch)
        e0 = batch.parameters[f"{self.name}.e0"] + shifts[:, None]
        moved = {f"{self.name}.e0": e0, f"{self.name}.e0_offset": np.arcsinh((held - e0) / _E0_OFFSET)}
        return Estimate(batch.states, batch.parameters | moved)

    def present(self, batch: Estimate, distances: np.ndarray) -> np.ndarray:
        """(B, n) the share of the bulk's neighbours at these distances (n,) that an atom of a sphere has, on average.

        Calvin and others, J. Appl. Phys. 94, 778 (2003).
        """
        if not self.is_finite:
            return np.ones((batch.count, len(distances)))
        ratio = np.minimum(distances / np.exp(batch.parameters[f"{self.name}.log_diameter"]), 1)
        return np.asarray(1 - 1.5 * ratio + 0.5 * ratio**3)

    def _path_terms(self, batch: Estimate) -> tuple:
        assert self.paths
        cumulants = self.vibrations.cumulants(batch.parameters)
        loss = batch.parameters[f"{self.scan_name}.loss"]
        return batch.states[self.index], cumulants, loss, self.present(batch, self.paths.reach)

    def _s02(self, batch: Estimate) -> np.ndarray:
        """(B, 1) complex."""
        parameters = batch.parameters
        return np.asarray(
            np.exp(parameters[f"{self.scan_name}.log_s02"] + 1j * parameters[f"{self.scan_name}.s02_phase"])
        )

    def _decay(self, energy: np.ndarray) -> np.ndarray:
        return np.asarray((self.scan.position / energy) ** DECAY)

    def _has_left(self, solved: NearEdge, estimate: Estimate) -> bool:
        if solved.solves_trials and not np.array_equal(solved.state, estimate.states[self.index]):
            return True
        holds = _NEAR_EDGE_HOLDS_BESIDE_EXAFS if self.exafs_inputs else _NEAR_EDGE_HOLDS
        moved = self.phase.separation(solved.state, estimate.states[self.index])
        damped = abs(max(estimate.value(f"{self.name}.disorder"), 0) - solved.disorder)
        return moved > holds or (damped > _DISORDER_HOLDS and not self.exafs_inputs)

    def _near_edge_at(self, estimate: Estimate, theory: NearEdgeTheory) -> NearEdge:
        vibrating = estimate.completed(self.vibrations.priors)[None]
        along = self.vibrations.cumulants(vibrating.parameters).along[0]
        variances = []
        for site in theory.sites:
            vectors = self.absorbers.vectors(self.phase.geometry.start, site.cluster)
            kinds = self.vibrations.kinds_of(self.absorbers.numbers(site.cluster), vectors)
            variances.append(along[kinds] * (1 - np.eye(len(kinds))))
        disorder = max(estimate.value(f"{self.name}.disorder"), 0.0)
        state, solves_trials = estimate.states[self.index], theory.is_quick and not self.exafs_inputs
        return NearEdge.at(theory, self.absorbers, state, variances, disorder, self.phase.moves, solves_trials)


def _interpolated(values: np.ndarray, k: np.ndarray) -> np.ndarray:
    """(B, P): each row of `values` (B, K), on the paths' wave numbers, by a cubic spline at its own row of `k`."""
    k = k.clip(*WAVE_NUMBERS[[0, -1]])
    left = (np.searchsorted(WAVE_NUMBERS, k) - 1).clip(0)
    rows = np.arange(len(values))[:, None]
    bounded = np.nan_to_num(values, nan=_ABSURD).clip(-_ABSURD, _ABSURD)
    cubic, square, linear, constant = CubicSpline(WAVE_NUMBERS, bounded, axis=1).c[:, left, rows]
    x = k - WAVE_NUMBERS[left]
    return np.asarray(((cubic * x + square) * x + linear) * x + constant)
