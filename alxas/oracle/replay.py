"""An oracle that answers from stored labels where it can."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace

from alxas.dataset.labels import Label, Result
from alxas.oracle.protocol import Oracle
from alxas.structures.sites import Site


class Replay:
    """Looks a site up among the labels of the oracle's own theory before asking the oracle."""

    def __init__(self, labels: Iterable[Label], oracle: Oracle) -> None:
        self.oracle, self.theory = oracle, oracle.theory
        self._labels = {label.site.key: label for label in labels if label.theory == oracle.theory}

    @property
    def capacity(self) -> int:
        return self.oracle.capacity

    def submit(self, site: Site) -> Future[Result]:
        if (label := self._labels.get(site.key)) is None:
            return self.oracle.submit(site)
        future: Future[Result] = Future()
        future.set_result(replace(label, runs=0, seconds=0.0))
        return future
