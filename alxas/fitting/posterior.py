"""The probability of structures and parameters, given the scans: one likelihood over all their ranges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from alxas.fitting.noise import Noise
from alxas.fitting.parameters import Estimate, Priors, moved, pulls
from alxas.fitting.phase import Phase, deviations
from alxas.fitting.ranges import THEORY, Exafs, Range, Xanes
from alxas.fitting.sample import Sample

_PROBE = 1e-5  # Å
_PARAMETER_PROBE = 1e-4  # of a prior's width
_AT_ONCE = 512
_FIRST_ERROR = 0.05  # of the near-edge theory, until it has been estimated


@dataclass(frozen=True)
class Target:
    """One scan: the sample that it saw, its ranges, and the present estimate of each range's noise."""

    sample: Sample
    ranges: Sequence[Range]
    noises: Sequence[Noise] = ()

    @property
    def has_exafs(self) -> bool:
        return any(isinstance(one, Exafs) for one in self.ranges)

    @property
    def near_edge_error(self) -> float | None:
        """How far, in μ, the theory misses the last near-edge range; None if there is none."""
        sizes = [noise.sizes for one, noise in self.with_noises() if isinstance(one, Xanes)]
        return sizes[-1].get(THEORY, _FIRST_ERROR) if sizes else None

    @property
    def model_tolerance(self) -> float | None:
        """The model's σ, in μ, that FEFF's own error and the scan's noise hide; None where no near edge is fitted."""
        if (error := self.near_edge_error) is None:
            return None
        noise = min(float(np.median(one.points.noise)) for one in self.ranges if isinstance(one, Xanes))
        return float(np.hypot(error / 2, 2 * noise))

    @property
    def poorness(self) -> float | None:
        """From 0 for a near-edge theory that is exact, to 1 for one that misses a tenth of the fine structure or more,
        as it does in measured scans. The few peaks below an EXAFS range are too few to tell, and count as poor."""
        if (error := self.near_edge_error) is None:
            return None
        contrast = next(one for one in self.ranges if isinstance(one, Xanes)).contrast
        return 1.0 if self.has_exafs else min(error / (0.1 * contrast), 1.0)

    def exafs_alone(self) -> Target:
        """Without its near edge, if it has a range for paths."""
        kept = [(one, noise) for one, noise in self.with_noises() if isinstance(one, Exafs)]
        return replace(self, ranges=[one for one, _ in kept], noises=[noise for _, noise in kept]) if kept else self

    def with_noises(self) -> Iterator[tuple[Range, Noise]]:
        return zip(self.ranges, self.noises or self.with_sizes_of(None).noises, strict=True)

    def with_sizes_of(self, other: Target | None) -> Target:
        """Its errors' sizes start from those that another fit found in the same kind of range."""
        return self.with_sizes(other.sizes if other else {})

    def with_sizes(self, sizes: dict[str, dict[str, float]]) -> Target:
        noises = [Noise(one.points.noise, sizes=sizes.get(one.kind, {})) for one in self.ranges]
        return replace(self, noises=noises)

    @property
    def sizes(self) -> dict[str, dict[str, float]]:
        """Those of its errors, for each kind of range."""
        return {one.kind: dict(noise.sizes) for one, noise in self.with_noises()}

    @property
    def priors(self) -> Priors:
        priors = self.sample.priors(self.poorness, self.has_exafs)
        for one in self.ranges:
            priors |= one.priors()
        return priors


@dataclass(frozen=True)
class Expansion:
    """The posterior near one estimate, along D directions: each phase's coordinates in Å, then the parameters in
    units of their priors' widths."""

    estimate: Estimate
    residuals: list[np.ndarray]  # for each range (P,), the data less the curve
    slopes: list[np.ndarray]  # for each range (D, P), of the curve
    prior_gradient: np.ndarray  # (D,)
    prior_curvature: np.ndarray  # (D, D)


@dataclass(frozen=True)
class Posterior:
    phases: Sequence[Phase]
    targets: Sequence[Target]
    known: Priors = field(default_factory=dict)
    """What other scans have shown, in place of the general priors."""

    @cached_property
    def priors(self) -> Priors:
        priors = {name: prior for target in self.targets for name, prior in target.priors.items()}
        return {name: self.known.get(name, prior) for name, prior in priors.items()}

    @property
    def noises(self) -> list[Noise]:
        return [noise for target in self.targets for noise in target.noises]

    @property
    def coordinates(self) -> int:
        return sum(phase.moves.count for phase in self.phases)

    @property
    def directions(self) -> int:
        return self.coordinates + sum(len(prior.mean) for prior in self.priors.values())

    def rows_of(self, phase: int) -> np.ndarray:
        """Which of the directions are that phase's coordinates."""
        first = sum(earlier.moves.count for earlier in self.phases[:phase])
        return np.arange(first, first + self.phases[phase].moves.count)

    def start(self) -> Estimate:
        return Estimate(tuple(phase.geometry.start for phase in self.phases), {}).completed(self.priors)

    def moved(self, estimate: Estimate, steps: np.ndarray) -> Estimate:
        """A batch: the estimate, moved by each row of `steps` (B, D)."""
        *amounts, rest = np.split(steps, np.cumsum([phase.moves.count for phase in self.phases], dtype=int), axis=1)
        states = (
            phase.moves.displaced(*move) for phase, *move in zip(self.phases, estimate.states, amounts, strict=True)
        )
        return Estimate(tuple(states), moved(estimate.parameters, self.priors, rest))

    def residuals(self, batch: Estimate) -> list[np.ndarray]:
        """For each range (B, P), the data less the curve."""
        parts = [batch[row : row + _AT_ONCE] for row in range(0, batch.count, _AT_ONCE)]
        return [
            one.points.mu - np.concatenate([one.curves(sample, part) for part in parts])
            for sample, one in self._ranges()
        ]

    def whitened(self, curves: Sequence[np.ndarray]) -> np.ndarray:
        """From one array (..., P) for each range to independent numbers of unit variance (..., all points)."""
        return np.concatenate([one @ noise.whitener.T for one, noise in zip(curves, self.noises, strict=True)], axis=-1)

    def cost(self, batch: Estimate) -> np.ndarray:
        """(B,) minus the logarithm of the posterior."""
        squares = np.square(np.hstack([self.whitened(self.residuals(batch)), pulls(batch, self.priors)]))
        costs = squares.sum(axis=1) / 2 + sum(
            phase.cost(one) for phase, one in zip(self.phases, batch.states, strict=True)
        )
        return np.asarray(np.nan_to_num(costs, nan=np.inf, posinf=np.inf))

    def expansion(self, estimate: Estimate) -> Expansion:
        probes = np.where(np.arange(self.directions) < self.coordinates, _PROBE, _PARAMETER_PROBE)
        residuals = self.residuals(self.moved(estimate, np.vstack([np.zeros_like(probes), np.diag(probes)])))
        of_phases = [phase.expansion(state) for phase, state in zip(self.phases, estimate.states, strict=True)]
        pulled = pulls(estimate[None], self.priors)[0]
        return Expansion(
            estimate,
            [rows[0] for rows in residuals],
            [(rows[0] - rows[1:]) / probes[:, None] for rows in residuals],
            np.concatenate([*(gradient for gradient, _ in of_phases), pulled]),
            block_diag(*(curvature for _, curvature in of_phases), np.eye(len(pulled))),
        )

    def derivatives(self, expansion: Expansion) -> tuple[np.ndarray, np.ndarray]:
        """The cost's gradient (D,) and its Gauss–Newton curvature (D, D)."""
        slopes = self.whitened(expansion.slopes)
        gradient = expansion.prior_gradient - slopes @ self.whitened(expansion.residuals)
        return gradient, expansion.prior_curvature + slopes @ slopes.T

    def centred_on(self, estimate: Estimate) -> Posterior:
        """With the theory made exact at this estimate, and the shapes of its errors taken from there."""
        targets = []
        for target in self.targets:
            sample = target.sample.centred_on(estimate)
            poorness = target.poorness or 0.0
            noises = [
                replace(noise, parts=one.parts(sample, estimate, poorness)) for one, noise in target.with_noises()
            ]
            targets.append(Target(sample, target.ranges, noises))
        return replace(self, targets=targets)

    def reweighted(self, expansion: Expansion) -> Posterior:
        """With the sizes of the errors that these residuals show."""
        within_prior = deviations(expansion.prior_curvature)
        fitted = (
            noise.fitted(residual, within_prior @ slopes)
            for noise, residual, slopes in zip(self.noises, expansion.residuals, expansion.slopes, strict=True)
        )
        targets = [replace(target, noises=[next(fitted) for _ in target.ranges]) for target in self.targets]
        return replace(self, targets=targets)

    def _ranges(self) -> Iterator[tuple[Sample, Range]]:
        return ((target.sample, one) for target in self.targets for one in target.ranges)
