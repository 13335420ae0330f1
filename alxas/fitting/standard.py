"""A measured standard, as a component of a sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from alxas.fitting.parameters import Estimate, Prior, Priors
from alxas.fitting.scan import Scan
from alxas.spectra.exafs import wave_number


@dataclass(frozen=True)
class Standard:
    """A measured spectrum, whose energies may have been calibrated a little otherwise.

    Its EXAFS may be a little stronger or weaker in the sample, whose thickness, temperature and grain size differ.
    """

    name: str
    scan: Scan

    def priors(self, poorness: float | None, has_exafs: bool) -> Priors:
        priors = {f"{self.name}.shift": Prior.of(0, 0.3)}
        if has_exafs:
            priors[f"{self.name}.log_amplitude"] = Prior.of(0, 0.1)
            priors[f"{self.name}.further_sigma2"] = Prior.of(0, 0.0015)
        return priors

    def centred_on(self, estimate: Estimate) -> Self:
        return self

    def near_edge(self, batch: Estimate, energy: np.ndarray) -> np.ndarray:
        spectrum = self.scan.spectrum
        return np.asarray(np.interp(energy - batch.parameters[f"{self.name}.shift"], spectrum.energy, spectrum.mu))

    def fine_structure(self, batch: Estimate, energy: np.ndarray) -> np.ndarray:
        shifted = energy - batch.parameters[f"{self.name}.shift"]
        chi = np.interp(shifted, self.scan.spectrum.energy, self.scan.fine_structure)
        damping = 2 * batch.parameters[f"{self.name}.further_sigma2"] * wave_number(energy - self.scan.position) ** 2
        return np.asarray(chi * np.exp(batch.parameters[f"{self.name}.log_amplitude"] - damping))
