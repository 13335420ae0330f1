"""χ(k) of one phase, quick to evaluate near one geometry.

A path's amplitude changes slowly with the geometry, and its phase quickly. So the amplitudes are computed once, and
only the lengths and the disorder follow each trial.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from torch import Tensor

from alxas.fitting.absorbers import Absorbers
from alxas.fitting.geometry import Geometry
from alxas.fitting.vibrations import Cumulants, Vibrations
from alxas.physics import exafs
from alxas.physics.disorder import thermal_terms, variance_weights
from alxas.physics.exafs import ExafsInputs
from alxas.spectra.exafs import EV_PER_K2
from alxas.structures.neighbours import Links

WAVE_NUMBERS = np.arange(1.0, 19.0, 0.075)
"""1/Å. Seven points or more to a period of the longest path."""
_SMALL_EXPONENT = 0.01  # below which the exponential is linear, to half a percent of its change


@dataclass(frozen=True)
class SitePaths:
    """The P paths of one site, on K wave numbers, between the C kinds of pair of its `Vibrations`."""

    momentum: Tensor  # (K,) complex, 1/Å
    amplitudes: Tensor  # (P, K) times the site's weight and the square of the path's half length
    legs: Links  # (P × MOST_LEGS,)
    along: np.ndarray  # (C, P) gives σ² from the pairs'
    across: np.ndarray  # (C, P) gives the mean lengthening from the pairs' motion across them
    third: np.ndarray  # (C, P) gives C₃ from the pairs'
    reach: np.ndarray  # (P,) Å from the absorber to the path's farthest atom
    scatterers: np.ndarray  # (P,) for single scattering the atom in the site's cluster; otherwise 0


@dataclass(frozen=True)
class PathSum:
    geometry: Geometry
    state: np.ndarray
    """Where the amplitudes were computed."""
    sites: Sequence[SitePaths]

    @classmethod
    def at(
        cls,
        state: np.ndarray,
        generic: np.ndarray,
        absorbers: Absorbers,
        vibrations: Vibrations,
        inputs: Sequence[ExafsInputs],
    ) -> PathSum:
        """`inputs` are each site's. `generic` is a state near this one, with no symmetry but what all trials keep."""
        sites = [_site_paths(state, generic, absorbers, vibrations, site, one) for site, one in enumerate(inputs)]
        return cls(absorbers.geometry, state, sites)

    @property
    def reach(self) -> np.ndarray:
        return np.concatenate([site.reach for site in self.sites])

    @property
    def is_single(self) -> np.ndarray:
        return np.concatenate([site.scatterers > 0 for site in self.sites])

    def lengths(self, state: np.ndarray) -> np.ndarray:
        """(P,) half lengths in Å, between the atoms' mean positions."""
        return np.concatenate([self._lengths(site, state[None])[0] for site in self.sites])

    def waves(self, states: np.ndarray, cumulants: Cumulants, loss: np.ndarray, present: np.ndarray) -> np.ndarray:
        """(B, P, K) complex, for the paths of all sites. χ is the imaginary part of their sum.

        loss: (B, 1) a further imaginary energy in eV. present: (B, P) the share of each path that exists.
        """
        waves = [
            site.amplitudes * torch.exp(factors.to(functions) @ functions)
            for site, factors, functions in self._exponents(states, cumulants, loss, present)
        ]
        return torch.cat(waves, dim=1).numpy()

    def sums(self, states: np.ndarray, cumulants: Cumulants, loss: np.ndarray, present: np.ndarray) -> np.ndarray:
        """(B, K) the sum of `waves`. A batch that only probes the slopes at its first row is summed to first order."""
        total = torch.zeros(len(states), len(WAVE_NUMBERS), dtype=torch.complex128)
        for site, factors, functions in self._exponents(states, cumulants, loss, present):
            first = site.amplitudes * torch.exp(factors[0].to(functions) @ functions)
            changes = factors - factors[0]
            if (changes.abs() @ functions.abs().amax(dim=1)).max() < _SMALL_EXPONENT:
                total += first.sum(dim=0) + ((changes.mT.to(first) @ first) * functions).sum(dim=1)
            else:
                # Counted from the first row the exponents are small, and single precision serves.
                single = functions.to(torch.complex64)
                sizes = torch.exp(changes.float() @ single.real.contiguous())
                angles = changes.float() @ single.imag.contiguous()
                ratios = torch.complex(sizes * torch.cos(angles), sizes * torch.sin(angles))
                total += (first.to(single) * ratios).sum(dim=1)
        return total.numpy()

    def _exponents(
        self, states: np.ndarray, cumulants: Cumulants, loss: np.ndarray, present: np.ndarray
    ) -> list[tuple[SitePaths, Tensor, Tensor]]:
        """For each site, real factors (B, P, 5) and complex functions (5, K), whose product is each path's exponent."""
        exponents = []
        ends = np.cumsum([len(site.reach) for site in self.sites])
        for site, share in zip(self.sites, np.split(present, ends[:-1], axis=1), strict=True):
            lengths = torch.from_numpy(self._lengths(site, states) + cumulants.across @ site.across)
            variances = torch.from_numpy((cumulants.along @ site.along).clip(0))
            factors, functions = thermal_terms(
                site.momentum, lengths, variances, torch.from_numpy(cumulants.third @ site.third)
            )
            spreading = torch.log(torch.from_numpy(share).clamp(min=1e-6) / lengths**2)
            factors = torch.dstack([factors, spreading, lengths * torch.from_numpy(loss)])
            functions = torch.vstack([functions, torch.ones_like(site.momentum), -1 / (EV_PER_K2 * site.momentum)])
            exponents.append((site, factors, functions))
        return exponents

    def _lengths(self, site: SitePaths, states: np.ndarray) -> np.ndarray:
        legs = self.geometry.lengths(states, site.legs)
        return np.asarray(legs.reshape(len(states), len(site.reach), -1).sum(axis=2) / 2)


def _site_paths(
    state: np.ndarray, generic: np.ndarray, absorbers: Absorbers, vibrations: Vibrations, site: int, inputs: ExafsInputs
) -> SitePaths:
    cluster = absorbers.clusters[site]
    numbers = absorbers.numbers(cluster)
    potentials = inputs.potentials_of(numbers)
    vectors = absorbers.vectors(state, cluster)
    positions = torch.from_numpy(vectors)
    paths = exafs.strong_paths(inputs, torch.from_numpy(absorbers.vectors(generic, cluster)), potentials)
    spline = inputs.spline_to(WAVE_NUMBERS)
    amplitudes = exafs.amplitudes(inputs, positions, potentials, paths) @ spline

    here = paths.atoms.numpy()
    there = np.roll(here, -1, axis=1)
    images = cluster.images[there] - cluster.images[here]
    lengths = np.linalg.norm(vectors[there] - vectors[here], axis=-1)
    kinds = vibrations.kinds_of(numbers, absorbers.vectors(absorbers.geometry.start, cluster))
    pair_weights = variance_weights(positions, paths.atoms).numpy() * (here[:, :, None] != here[:, None])
    # A pair that a path crosses n times adds (n / 2)³ of its C₃, which is n² / 8 for each crossing.
    pairs = np.minimum(here, there) * len(numbers) + np.maximum(here, there)
    crossings = (pairs[:, :, None] == pairs[:, None]).sum(axis=2) * (lengths > 0)
    return SitePaths(
        momentum=inputs.momentum @ spline,
        amplitudes=amplitudes * absorbers.weights[site] * paths.half_lengths(positions)[:, None] ** 2,
        legs=Links(cluster.second[here].ravel(), cluster.second[there].ravel(), images.reshape(-1, 3)),
        along=_summed(kinds[here[:, :, None], here[:, None]], pair_weights, vibrations.count),
        across=_summed(kinds[here, there], 0.5 / np.where(lengths > 0, lengths, np.inf), vibrations.count),
        third=_summed(kinds[here, there], crossings**2 / 8, vibrations.count),
        reach=np.linalg.norm(vectors[here], axis=-1).max(axis=1),
        scatterers=np.where(paths.legs.numpy() == 2, here[:, 1], 0),
    )


def _summed(rows: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """(count, P): each path's `weights` (P, ...), added up in the rows that `rows` (P, ...) names."""
    paths = np.indices(rows.shape)[0]
    return np.asarray(coo_array((weights.ravel(), (rows.ravel(), paths.ravel())), shape=(count, len(rows))).toarray())
