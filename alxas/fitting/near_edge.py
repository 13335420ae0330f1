"""The near-edge spectrum of one phase, near one geometry and one amount of disorder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from alxas.fitting.absorbers import Absorbers
from alxas.fitting.freedom import Moves
from alxas.fitting.parameters import distinct_rows
from alxas.structures.neighbours import Links

_PROBE = 1e-3  # Å
_FIRST_ORDER_HOLDS = 1e-4  # Å, over which a solve in single precision would give mostly its own rounding


class SiteTheory(Protocol):
    """Multiple scattering in a cluster whose N atoms stay the same. Vectors are in Å and σ² in Å²."""

    @property
    def cluster(self) -> Links:
        """From the absorber, itself first."""

    def spectra(self, vectors: np.ndarray, sigma2: np.ndarray | None) -> np.ndarray:
        """μ (B, G) for vectors (B, N, 3), and σ² (N, N) or atoms at rest."""

    def slopes(
        self, vectors: np.ndarray, sigma2: np.ndarray, d_vectors: np.ndarray, d_sigma2: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """μ (G,) at one geometry (N, 3), and its derivatives (M, G) along directions (M, N, 3) and (M, N, N)."""


@dataclass(frozen=True)
class NearEdgeTheory:
    """What a fit needs of a model: a spectrum for any geometry."""

    fermi: float  # eV on FEFF's scale
    grid: np.ndarray  # (G,) even, in eV from the Fermi level
    sites: Sequence[SiteTheory]
    state: np.ndarray
    """Where `sigma` and `correction` were found."""
    choices_at: np.ndarray
    """The state whose discrete choices the sites keep, such as the atom around which an element's potential is built.
    FEFF's spectrum jumps where one of them changes, and that of the sites does not."""
    sigma: np.ndarray  # (G,) how far the spectra may be from FEFF's
    correction: np.ndarray  # (G,) from the model's spectrum to FEFF's own, where FEFF was last run
    is_quick: bool
    """Whether every trial geometry can be solved."""

    def at_rest(self, absorbers: Absorbers, state: np.ndarray) -> np.ndarray:
        """(G,) the sites' mean spectrum, without disorder or the correction."""
        spectra = [site.spectra(absorbers.vectors(state, site.cluster)[None], None)[0] for site in self.sites]
        return np.asarray(absorbers.weights @ spectra)


@dataclass(frozen=True)
class NearEdge:
    theory: NearEdgeTheory
    absorbers: Absorbers
    state: np.ndarray
    variances: Sequence[np.ndarray]  # for each site (N, N), at a `disorder` of 1
    disorder: float
    """The factor on σ² at which the spectra are solved. Other factors are reached to first order."""
    spectrum: np.ndarray  # (G,) at `state`
    by_disorder: np.ndarray  # (G,)
    by_state: np.ndarray  # (numbers in a state, G)
    solves_trials: bool
    """If not, other states are reached to first order."""

    @classmethod
    def at(
        cls,
        theory: NearEdgeTheory,
        absorbers: Absorbers,
        state: np.ndarray,
        variances: Sequence[np.ndarray],
        disorder: float,
        moves: Moves,
        solves_trials: bool,
    ) -> NearEdge:
        probes = moves.displaced(state, _PROBE * np.eye(moves.count))
        spectrum, slopes = np.zeros(len(theory.grid)), np.zeros((1 + len(probes), len(theory.grid)))
        for site, sigma2, weight in zip(theory.sites, variances, absorbers.weights, strict=True):
            vectors = absorbers.geometry.vectors(np.concatenate([state[None], probes]), site.cluster)
            d_sigma2 = np.zeros((len(vectors), *sigma2.shape), np.float32)
            d_sigma2[0] = sigma2
            own, own_slopes = site.slopes(vectors[0], disorder * sigma2, (vectors - vectors[0]) / _PROBE, d_sigma2)
            spectrum += weight * own
            slopes += weight * own_slopes
        steps = (probes - state).reshape(len(probes), state.size) / _PROBE
        by_state = np.linalg.pinv(steps, rcond=1e-3) @ slopes[1:]
        return cls(theory, absorbers, state, variances, disorder, spectrum, slopes[0], by_state, solves_trials)

    def spectra(self, states: np.ndarray, disorder: np.ndarray) -> np.ndarray:
        """(B, G) for states (B, N + 3, 3) and factors (B, 1) on σ²."""
        if self.solves_trials and np.abs(states - self.state).max() > _FIRST_ORDER_HOLDS:
            rows, which = distinct_rows(states)
            solved = self._solved(states[rows])[which]
        else:
            solved = self.spectrum + (states - self.state).reshape(len(states), -1) @ self.by_state
        return np.asarray(solved + (disorder - self.disorder) * self.by_disorder + self.theory.correction)

    def thermal_part(self, disorder: np.ndarray) -> np.ndarray:
        """(B, G) what these factors (B, 1) on σ² add to the spectrum of atoms at rest."""
        return np.asarray(self.spectrum - self._at_rest + (disorder - self.disorder) * self.by_disorder)

    @cached_property
    def _at_rest(self) -> np.ndarray:
        return self.theory.at_rest(self.absorbers, self.state)

    def _solved(self, states: np.ndarray) -> np.ndarray:
        spectra = [
            site.spectra(self.absorbers.geometry.vectors(states, site.cluster), self.disorder * sigma2)
            for site, sigma2 in zip(self.theory.sites, self.variances, strict=True)
        ]
        return np.tensordot(self.absorbers.weights, spectra, 1)
