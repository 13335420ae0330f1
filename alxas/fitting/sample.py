"""A sample as one scan sees it: its components, and their shares of the absorbing atoms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from alxas.fitting.components import Component, Computed
from alxas.fitting.parameters import Estimate, Prior, Priors

FRACTIONS = "fractions"


@dataclass(frozen=True)
class Sample:
    name: str
    components: Sequence[Component]
    absent: int | None = None
    """The place of a component whose fraction is held at zero."""

    @property
    def computed(self) -> list[Computed]:
        return [component for component in self.components if isinstance(component, Computed)]

    @property
    def computed_places(self) -> list[int]:
        return [place for place, component in enumerate(self.components) if isinstance(component, Computed)]

    def priors(self, poorness: float | None, has_exafs: bool) -> Priors:
        priors: Priors = {}
        for component in self.components:
            priors |= component.priors(poorness, has_exafs)
        if (count := len(self.components)) > 1:
            priors[f"{self.name}.{FRACTIONS}"] = Prior.of(np.zeros(count), 0.5)
        return priors

    def fractions(self, batch: Estimate) -> np.ndarray:
        """(B, components), adding up to 1. Nothing keeps them positive, so an absent one scatters about zero."""
        departures = batch.parameters.get(f"{self.name}.{FRACTIONS}", np.zeros((batch.count, 1)))
        is_free = np.arange(len(self.components)) != self.absent
        centred = departures - departures[:, is_free].mean(axis=1, keepdims=True)
        return np.asarray(is_free * (1 / is_free.sum() + centred))

    def mixed(self, batch: Estimate, curves: Callable[[Component], np.ndarray]) -> np.ndarray:
        """(B, P) the components' curves (B, P), by their fractions."""
        return np.asarray(np.einsum("bc,cbp->bp", self.fractions(batch), [curves(one) for one in self.components]))

    def centred_on(self, estimate: Estimate) -> Sample:
        return replace(self, components=[component.centred_on(estimate) for component in self.components])
