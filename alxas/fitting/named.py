"""A fit's other parameters under the names and in the units that spectroscopists use, and their correlations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from alxas.fitting.components import Computed
from alxas.fitting.optimiser import Fit
from alxas.fitting.parameters import Estimate
from alxas.fitting.shells import shells_of

STRONG_CORRELATION = 0.5
_Column = Callable[[Estimate], np.ndarray]

_SHARED = {
    "log_s02": ("s02", "S0²", ""),
    "s02_phase": ("s02_phase", "phase of S0²", "rad"),
    "loss": ("loss_eV", "further loss", "eV"),
    "log_gaussian": ("gaussian_fwhm_eV", "Gaussian width", "eV"),
    "lorentzian": ("lorentzian_fwhm_eV", "further Lorentzian width", "eV"),
    "damping": ("damping_eV", "width 50 eV above the edge", "eV"),
    "log_step": ("scale", "edge step, against the first estimate", ""),
    "changed": ("fraction", "share of the sample that changed", ""),
}
_OWN = {
    "e0": ("e0_eV", "Fermi level in the scan", "eV"),
    "onset": ("onset_eV", "further shift of the edge alone", "eV"),
    "log_diameter": ("diameter_A", "diameter of the particles", "Å"),
}


@dataclass(frozen=True)
class _Named:
    key: str
    words: str
    unit: str
    of: _Column


def named_values(fit: Fit, target: int | None = None) -> pd.DataFrame:
    """Of one scan, with each parameter's `key` for programs; or, for readers, of all."""
    named = list(_parameters(fit, target))
    value, sigma = fit.measured(lambda batch: np.hstack([one.of(batch) for one in named]))
    table = pd.DataFrame({"parameter": [one.words for one in named], "value": value, "sigma": sigma})
    table["unit"] = [one.unit for one in named]
    return table if target is None else table.assign(key=[one.key for one in named])


def correlations(fit: Fit) -> pd.DataFrame:
    """The strong ones, among those parameters and the distance and σ² of each nearest shell."""
    named = [*_nearest_shells(fit), *_parameters(fit, None)]
    changes = fit.scatter(lambda batch: np.hstack([one.of(batch) for one in named]))[1]
    changes /= np.maximum(np.linalg.norm(changes, axis=0), 1e-30)
    matrix = changes.T @ changes
    rows = [
        (named[one].words, named[other].words, matrix[one, other])
        for one, other in np.argwhere(np.triu(np.abs(matrix) > STRONG_CORRELATION, 1))
        if "shift_eV" not in (named[one].key, named[other].key)  # which is the Fermi level over again
    ]
    return pd.DataFrame(sorted(rows, key=lambda row: -abs(row[2])), columns=["one", "other", "correlation"])


def _parameters(fit: Fit, target: int | None) -> Iterator[_Named]:
    targets = fit.posterior.targets
    for number, one in enumerate(targets):
        if target not in (None, number):
            continue
        of_scan = f", scan {number + 1}" * (len(targets) > 1)
        yield from _blocks(fit, one.sample.name, _SHARED, of_scan)
        for place, component in enumerate(one.sample.components, 1):
            whose = f", component {place}" * (len(one.sample.components) > 1) + of_scan
            if isinstance(component, Computed):
                yield from _of_component(fit, component, whose)


def _of_component(fit: Fit, component: Computed, whose: str) -> Iterator[_Named]:
    yield from _blocks(fit, component.name, _OWN, whose)
    if component.paths and component.theory:
        yield _Named("exafs_e0_eV", f"E0 of the EXAFS{whose}", "eV", component.exafs_e0)
    if theory := component.theory:
        e0 = f"{component.name}.e0"
        yield _Named(
            "shift_eV", f"shift of FEFF's energies{whose}", "eV", lambda batch: batch.parameters[e0] - theory.fermi
        )


def _blocks(fit: Fit, prefix: str, names: dict[str, tuple[str, str, str]], whose: str) -> Iterator[_Named]:
    def column(block: str) -> _Column:
        is_logarithm = block.rpartition(".")[2].startswith("log_")
        return lambda batch: np.exp(batch.parameters[block]) if is_logarithm else batch.parameters[block]

    for name, (key, words, unit) in names.items():
        if f"{prefix}.{name}" in fit.estimate.parameters:
            yield _Named(key, words + whose, unit, column(f"{prefix}.{name}"))


def _nearest_shells(fit: Fit) -> Iterator[_Named]:
    for component in fit.posterior.targets[0].sample.computed:
        yield from _nearest_shell(component)


def _nearest_shell(component: Computed) -> Iterator[_Named]:
    shell = shells_of(component)[0]
    pair = f"{component.scan.absorber}–{shell.neighbour}"

    def distance(batch: Estimate) -> np.ndarray:
        return shell.distance(component, batch.states[component.index])[:, None]

    yield _Named("distance", f"{pair} distance", "Å", distance)
    if component.paths:
        yield _Named("sigma2", f"{pair} σ²", "Å²", lambda batch: shell.variance(component, batch)[:, None])
