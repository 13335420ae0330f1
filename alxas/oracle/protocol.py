"""What the loop asks of anything that computes spectra."""

from concurrent.futures import Future
from typing import Protocol

from alxas.dataset.labels import Result, Theory
from alxas.structures.sites import Site


class Oracle(Protocol):
    @property
    def theory(self) -> Theory:
        """What its labels are filed under."""

    @property
    def capacity(self) -> int:
        """How many sites it computes at once."""

    def submit(self, site: Site) -> Future[Result]:
        """Starts a calculation. An exception in the future is filed as a failure; an AlxasError stops the run."""
