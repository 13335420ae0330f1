"""Which absorption edge a scan shows, and where."""

from collections.abc import Iterable

import numpy as np
from ase.data import chemical_symbols

from alxas.errors import AlxasError
from alxas.spectra.grids import edge_energies, edge_energy
from alxas.spectra.measured import Spectrum
from alxas.spectra.rises import SEARCH, main_rise, rise_between

EDGES = ("L3", "L2", "L1", "K")
"""In order of energy."""
_CALIBRATION = 1.5e-3  # the relative error of an uncalibrated monochromator, which outgrows SEARCH at high energies
_FEWEST_POINTS = 15  # around the edge
_ELEMENTS = chemical_symbols[3:99]  # those with tabulated edges


def edge_of(spectrum: Spectrum, absorber: str, edge: str | None = None) -> tuple[str, float]:
    """The edge's name, and where the scan first rises steeply there, in its own eV.

    Without `edge`, it is the lowest of the absorber's K and L edges at which the scan rises. A refusal names the
    cause, in words that follow the scan's name.
    """
    if absorber not in _ELEMENTS:
        raise AlxasError(f"no edges are tabulated for {absorber!r}. Give the absorber's symbol, such as Fe.")
    names = [edge.upper()] if edge else EDGES
    tabulated = {name: energy for name in names if (energy := edge_energy(absorber, name))}
    if not tabulated:
        raise AlxasError(f"{absorber} has no {edge} edge.")
    covered = [name for name, energy in tabulated.items() if _covers(spectrum.energy, energy)]
    if not covered:
        raise AlxasError(_why_missed(spectrum, absorber, tabulated))
    for name in covered:
        rise = rise_between(spectrum.energy, spectrum.mu, *_search_range(absorber, tabulated[name]))
        if rise and rise.height > 0:
            return name, rise.position
        if rise and not _other_edge(spectrum):
            raise AlxasError("it falls at the edge. Is it a transmitted intensity? Give --column 'ln(I0/It)'.")
    expected = f"the {absorber} {covered[0]} edge, {tabulated[covered[0]]:.0f} eV"
    advice = _other_edge(spectrum) or "Check --column: it must give μ(E) with its edge step, not χ."
    raise AlxasError(f"it does not rise above its noise and ripple at {expected}. {advice}")


def next_edge(absorber: str, edge: str, elements: Iterable[str] = ()) -> float:
    """The tabulated energy in eV of the next edge above this one, of the absorber or of `elements`; inf if none."""
    own = edge_energy(absorber, edge)
    if own is None:
        raise AlxasError(f"{absorber} has no {edge} edge.")
    energies = [energy for element in {absorber, *elements} for energy in edge_energies(element).values()]
    return float(min((energy for energy in energies if energy > own), default=np.inf))


def _reach(tabulated: float) -> float:
    return max(SEARCH, _CALIBRATION * tabulated)


def _search_range(absorber: str, tabulated: float) -> tuple[float, float]:
    """Stops halfway to the absorber's edge below, which for soft L edges is only a few eV away."""
    below = [energy for name in EDGES if (energy := edge_energy(absorber, name)) and energy < tabulated]
    halfway = (max(below, default=-np.inf) + tabulated) / 2
    return max(tabulated - _reach(tabulated), halfway), tabulated + _reach(tabulated)


def _covers(energy: np.ndarray, tabulated: float) -> bool:
    distance = np.abs(energy - tabulated) / _reach(tabulated)
    return bool((distance < 2).sum() >= _FEWEST_POINTS and (distance < 1).sum() >= 5 and np.ptp(energy) > 5)


def _why_missed(spectrum: Spectrum, absorber: str, tabulated: dict[str, float]) -> str:
    first, last = spectrum.energy[[0, -1]]
    extent = f"it runs from {first:.1f} to {last:.1f}"
    if first > last / 2 and any(_covers(1000 * spectrum.energy, energy) for energy in tabulated.values()):
        return "its energies seem to be in keV. Convert them to eV, or name the column `energy (keV)`."
    if 0 <= first < 4 and last < 30:
        return f"{extent}, like χ(k) or its Fourier transform. Give the scan itself: μ against the energy in eV."
    if first < 0:
        return f"{extent} eV, so its energies seem to count from the edge. Add the edge's energy to them."
    name = min(tabulated, key=lambda name: abs(tabulated[name] - first))
    edge = f"the {absorber} {name} edge at {tabulated[name]:.0f} eV"
    if first < tabulated[name] < last:
        return f"it has too few points around {edge}; {_FEWEST_POINTS} are needed."
    advice = _other_edge(spectrum) or "Check the absorber, the edge and the energy's units."
    return f"{extent} eV and misses {edge}. {advice}"


def _other_edge(spectrum: Spectrum) -> str | None:
    """Names the K or L3 edge nearest to where the scan does rise."""
    rise = main_rise(spectrum.energy, spectrum.mu)
    if rise is None or rise.height < 0:
        return None
    distances = {
        f"{element} {name}": abs(energy - rise.position)
        for element in _ELEMENTS
        for name in ("K", "L3")
        if (energy := edge_energy(element, name))
    }
    nearest = [name for name in sorted(distances, key=distances.__getitem__)[:2] if distances[name] < SEARCH]
    like = f", like the {' or '.join(nearest)} edge" if nearest else ""
    return f"It rises at {rise.position:.0f} eV{like}. Check the absorber and the edge."
