"""A scan as the user gives it, and as the fit sees it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from ase import Atoms

from alxas.errors import AlxasError, concerning
from alxas.fitting.ranges import Difference, Exafs, KnownState, Range, Xanes
from alxas.fitting.scan import BELOW_EDGE, FEWEST_POINTS, K_SHORTEST, K_SPLIT, K_XANES, Points, Scan, Use
from alxas.spectra.exafs import energy_at
from alxas.spectra.measured import Spectrum
from alxas.spectra.normalise import edge_step
from alxas.spectra.temperature import ROOM_TEMPERATURE
from alxas.structures.sites import element

NARROWEST_WINDOW = 30.0
"""eV above the edge, where a scan has no EXAFS: one period of a neighbour at 1.1 Å. Over less, the shifts and widths
can mimic any distance."""
_FEWEST_EV_BESIDE_EXAFS = 15.0


@dataclass(frozen=True)
class Measurement:
    """A spectrum to fit. With a `reference` spectrum, the difference from it is fitted."""

    spectrum: Spectrum
    absorber: str
    window: tuple[float, float] | None = None
    reference: Spectrum | None = None
    reference_structure: Atoms | None = None
    """By default the start."""
    fraction: float | None = 1.0
    is_difference: bool = False
    source: str = "the target"


@dataclass(frozen=True)
class Observation:
    """A measurement whose edge has been found, and whose ranges have been chosen."""

    measurement: Measurement
    scan: Scan
    reference: Scan | None
    use: Use
    temperature: float  # K
    by_paths: bool = True
    """False leaves all that is fitted to full multiple scattering."""

    @classmethod
    def of(
        cls, measurement: Measurement, edge: str | None, elements: Iterable[str], use: Use, temperature: float | None
    ) -> Observation:
        """`elements` are the sample's. Refuses, by the measurement's source, whatever cannot be fitted."""
        if temperature is None:
            stated = measurement.spectrum.temperature
            temperature = ROOM_TEMPERATURE if stated is None else stated
        with concerning(measurement.source):
            observation = cls(measurement, *_scans(measurement, edge, list(elements)), use, temperature)
            observation._check()
        return observation

    @property
    def absorber(self) -> str:
        return self.scan.absorber

    @cached_property
    def exafs(self) -> Exafs | None:
        """The range that is fitted by paths."""
        first, last = sorted(self.measurement.window or (0, np.inf))
        if self.use == "xanes":
            last = min(last, self.scan.position + energy_at(K_XANES))
        points = self.scan.exafs((first, last)) if self.by_paths and not self.reference else None
        return Exafs(points, self.scan.position) if points else None

    @property
    def is_long(self) -> bool:
        """Whether what is fitted runs on into the EXAFS proper."""
        return self.exafs is not None and bool(self.exafs.k[-1] > K_SHORTEST)

    @property
    def fits_near_edge(self) -> bool:
        first, last = self._near_edge_window(np.inf)
        is_enough = last - first > _FEWEST_EV_BESIDE_EXAFS and self.scan.count(first, last) >= FEWEST_POINTS
        return self.exafs is None or (self.use != "exafs" and is_enough)  # a scan for EXAFS may stride over the edge

    def ended_at(self, end: float) -> Observation:
        """With nothing fitted beyond this energy. Refuses what is then too short."""
        shorter = replace(self, scan=replace(self.scan, end=end))
        shorter._check("A longer standard is needed.")
        return shorter

    def paths_alone(self) -> Observation:
        """With the same range for paths, and no near edge."""
        assert self.exafs
        return replace(self, use="exafs", scan=replace(self.scan, end=self.exafs.points.energy[-1] + 1))

    def ranges(self, name: str, reach: float, known_state: np.ndarray | None = None) -> list[Range]:
        """`reach` is how many eV the theory's near edge runs. `known_state` is its spectrum of the reference."""
        exafs: list[Range] = [self.exafs] if self.exafs else []
        if not self.fits_near_edge:
            return exafs
        window = self._near_edge_window(reach)
        with concerning(self.measurement.source):
            points = self.scan.near_edge(*window)
            known_points = self.reference.near_edge(*window) if self.reference else None
        if known_points is None or known_state is None:
            return [Xanes(points, self.scan.position, name, is_short=bool(exafs)), *exafs]
        known = KnownState(known_points, self.scan.position, name, computed=known_state)
        if not self.measurement.is_difference:
            mu, noise = (
                np.interp(points.energy, known_points.energy, one) for one in (known_points.mu, known_points.noise)
            )
            points = Points(points.energy, points.mu - mu, np.hypot(points.noise, noise))
        return [known, Difference(points, self.scan.position, name, known=known, fraction=self.measurement.fraction)]

    def _near_edge_window(self, reach: float) -> tuple[float, float]:
        position = self.scan.position
        first, last = sorted(self.measurement.window or (position - BELOW_EDGE, np.inf))
        last = min(last, self.scan.end, position + (energy_at(K_SPLIT) if self.exafs else reach))
        return max(first, position - 2 * BELOW_EDGE), last

    def _check(self, cure: str | None = None) -> None:
        """`cure` is for a range that is too short; by default, what the scan itself suggests."""
        first, last = sorted(self.measurement.window or (0, np.inf))
        if not self.scan.count(first, last):
            energy = self.scan.spectrum.energy
            raise AlxasError(
                f"it runs from {energy[0]:.0f} to {energy[-1]:.0f} eV, and the window from {first:g} to {last:g}. "
                "Give --window in the file's eV."
            )
        if self.use == "exafs" and self.reference:
            raise AlxasError("a difference is fitted near the edge only. Leave out --use exafs.")
        if self.use == "exafs" and not self.is_long:
            raise AlxasError(
                f"it has no EXAFS, which has to reach k = {K_SHORTEST:g}/Å; its usable range "
                f"ends at k = {self.scan.k_max:.1f}/Å. {cure or 'Leave out --use exafs, and any --window.'}"
            )
        first, last = self._near_edge_window(np.inf)
        if self.exafs is None and (width := last - max(first, self.scan.position)) < NARROWEST_WINDOW:
            raise AlxasError(
                f"only {max(width, 0):.0f} eV above the edge would be fitted, which is too little to fix a distance; "
                f"it takes {NARROWEST_WINDOW:g}. {cure or self._how_to_widen(first, last)}"
            )
        if self.fits_near_edge:
            self.scan.near_edge(first, last)

    def _how_to_widen(self, first: float, last: float) -> str:
        if last < self.scan.end or first > self.scan.position:
            return "Widen or remove --window."
        if self.scan.end < self.scan.spectrum.energy[-1]:
            return f"Another edge, of the absorber or of another element, ends the range at {last:.0f} eV."
        return "A longer scan is needed."


def _scans(measurement: Measurement, edge: str | None, elements: list[str]) -> tuple[Scan, Scan | None]:
    spectrum, absorber = measurement.spectrum, element(measurement.absorber)
    if measurement.reference is None:
        return Scan.of(spectrum, absorber, edge, elements), None
    if np.array_equal(measurement.reference.mu, spectrum.mu):
        raise AlxasError("the reference is the same spectrum. Give it its own file or column.")
    reference = Scan.of(measurement.reference, absorber, edge, elements)
    # Both are normalised about one energy, lest a shift of the edge pass for a change of the step.
    pre_edge, step = edge_step(
        measurement.reference if measurement.is_difference else spectrum, reference.position, reference.end
    )
    mu = spectrum.mu / step if measurement.is_difference else (spectrum.mu - pre_edge) / step
    end = min(reference.end, float(spectrum.energy[-1]))
    return replace(reference, spectrum=replace(spectrum, mu=mu), end=end), reference
