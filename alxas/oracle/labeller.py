"""Between an oracle and a store: nothing is computed twice, and each result is committed as it arrives."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from alxas.dataset.labels import Failure, Label, Result, spectrum_fault
from alxas.dataset.store import Store
from alxas.errors import AlxasError
from alxas.oracle.protocol import Oracle
from alxas.progress import SILENT, Progress
from alxas.structures.clusters import equivalent_groups
from alxas.structures.sites import Site, by_structure

FAILURES_IN_A_ROW = 12
"""After so many the fault is taken to be the set-up's. One job in a hundred fails for reasons of its own."""
USUAL_TIME = "a molecule takes seconds, a crystal minutes"
_QUEUE_LENGTH = 200  # sites


@dataclass
class Tally:
    """What happened since the labeller was made."""

    labels: int = 0
    known: int = 0
    runs: int = 0
    seconds: float = 0.0
    failed_jobs: int = 0
    """Each stands for all the sites that are equivalent to its own."""
    first_sent: float = 0.0
    last_arrived: float = 0.0
    failures: Counter[str] = field(default_factory=Counter)
    known_failures: Counter[str] = field(default_factory=Counter)


class Labeller:
    def __init__(self, oracle: Oracle, store: Store) -> None:
        self.oracle = oracle
        self.store = store
        self.tally = Tally()
        self.on_finished: Callable[[float], None] = lambda _: None
        """Is told how many more sites have a result."""
        self.on_answered: Callable[[float], None] = lambda _: None
        """Is told how many more answers the oracle gave. Each serves all equivalent sites."""
        self._in_flight: dict[str, Site] = {}
        self._tried: set[str] = set()
        self._failed_before: set[str] = set()
        self._arrived: queue.SimpleQueue[tuple[list[Site], Future[Result]] | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._error: BaseException | None = None
        self._streak = 0
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._arrived.put(None)
        self._writer.join()

    @property
    def in_flight(self) -> list[Site]:
        with self._changed:
            return list(self._in_flight.values())

    @property
    def busy_share(self) -> float | None:
        """Of the workers' time between the first job's sending and the last one's arrival."""
        span = self.tally.last_arrived - self.tally.first_sent
        return self.tally.seconds / (span * self.oracle.capacity) if self.tally.seconds else None

    def is_settled(self, site: Site) -> bool:
        """Whether the site is labelled, on its way, or known to fail."""
        return self._standing(site) is not None

    def _standing(self, site: Site) -> Result | Site | None:
        """Its result; the site, while it is in flight; or None, where it is yet to be sent or worth another try."""
        if (sent := self._in_flight.get(site.key)) is not None:
            return sent
        found = self.store.find(site, self.oracle.theory)
        if isinstance(found, Failure) and not found.lasting and site.key not in self._tried:
            self._failed_before.add(site.key)
            return None
        return found

    def submit(self, sites: Iterable[Site]) -> None:
        """Starts the sites that are not settled, one of each set of equivalent ones. Blocks while the queue is long."""
        for structure in by_structure(sites):
            standings = [self._standing(site) for site in structure]
            wanted = [site for site, standing in zip(structure, standings, strict=True) if standing is None]
            self.tally.known += sum(isinstance(standing, Label) for standing in standings)
            failures = [standing for standing in standings if isinstance(standing, Failure)]
            self.tally.known_failures.update(failure.reason for failure in failures)
            self.tally.failed_jobs += sum(failure.runs > 0 for failure in failures)
            self.on_finished(len(structure) - len(wanted))
            for group in equivalent_groups(wanted):
                self.wait(until=max(4 * self.oracle.capacity, _QUEUE_LENGTH))
                with self._changed:
                    self._in_flight |= {site.key: site for site in group}
                self._start(group)

    def wait(self, until: int = 0) -> None:
        """Returns when at most `until` sites are in flight."""
        with self._changed:
            self._changed.wait_for(lambda: self._error or len(self._in_flight) <= until)
        if self._error:
            raise self._error

    def label(self, sites: Iterable[Site], progress: Progress = SILENT) -> list[Result]:
        """The result of each site, from the store or from the oracle."""
        sites = list(sites)
        earlier = self.on_finished
        with progress.bar("FEFF", len(sites), USUAL_TIME) as advance:
            self.on_finished = advance
            try:
                self.submit(sites)
                self.wait()
            finally:
                self.on_finished = earlier
        return [result for site in sites if (result := self.store.find(site, self.oracle.theory))]

    def _start(self, group: list[Site]) -> None:
        self.tally.first_sent = self.tally.first_sent or time.monotonic()
        self.oracle.submit(group[0]).add_done_callback(lambda done: self._arrived.put((group, done)))

    def _write(self) -> None:
        """A thread of its own commits, so that results are safe even while the driver trains."""
        while True:
            batch = [self._arrived.get()]
            while not self._arrived.empty():
                batch.append(self._arrived.get())
            results = [result for arrival in batch if arrival for result in self._results(*arrival)]
            try:
                self.store.add(results)
            except Exception as error:
                self._error, results = error, []
            self.on_finished(len(results))
            self.on_answered(len(batch) - (None in batch))
            with self._changed:
                for result in results:
                    self._in_flight.pop(result.site.key, None)
                self._changed.notify_all()
            if None in batch:
                return

    def _results(self, group: list[Site], done: Future[Result]) -> list[Result]:
        try:
            result = replace(done.result(), site=group[0], theory=self.oracle.theory)
            if isinstance(result, Label):
                result = replace(result, energy=np.asarray(result.energy, float), mu=np.asarray(result.mu, float))
                if fault := spectrum_fault(result.energy, result.mu):
                    raise ValueError(f"the spectrum is unusable: {fault}")
        except AlxasError as error:
            self._error = error
            return []
        except Exception as error:
            result = Failure(group[0], self.oracle.theory, f"{type(error).__name__}: {error}"[:300], lasting=False)
        self._count(result, group)
        return [result, *(replace(result, site=site, runs=0, seconds=0.0) for site in group[1:])]

    def _count(self, result: Result, group: list[Site]) -> None:
        self.tally.last_arrived = time.monotonic()
        self.tally.runs += result.runs
        self.tally.seconds += result.seconds
        if isinstance(result, Label):
            self.tally.labels += len(group)
            self._streak = 0
            return
        self.tally.failures[result.reason] += len(group)
        self.tally.failed_jobs += 1
        self._tried.update(site.key for site in group)
        if not result.runs or group[0].key in self._failed_before:
            return
        self._streak += 1
        # Once jobs have succeeded, a streak of FEFF's own stops is a difficult molecule, not a broken set-up.
        if self._streak >= FAILURES_IN_A_ROW and not (self.tally.labels and result.lasting):
            self._error = all_failed(self._streak, result.reason)


def all_failed(count: int, reason: str) -> AlxasError:
    which = "The calculation" if count <= 1 else f"{count} calculations in a row"
    return AlxasError(f"{which} failed: {reason.rstrip('.')}. `alxas doctor` tests FEFF's set-up.")
