"""The oracle's side of a loop: the sites that it has sent, and the answers that have come back."""

from collections.abc import Callable, Sequence

from alxas.dataset.labels import Failure, Label
from alxas.loop.history import Choice
from alxas.oracle.labeller import Labeller, all_failed
from alxas.structures.clusters import equivalents_of
from alxas.structures.sites import Site


class Orders:
    def __init__(self, labeller: Labeller) -> None:
        self.labeller = labeller
        self.labels: list[Label] = []
        self._failures: list[Failure] = []
        self._waiting: list[tuple[Choice, Site]] = []
        self.sealed: list[tuple[Choice, Site]] = []
        """Sent, but with answers that are not collected until `unseal`, so that no model learns them before."""

    @property
    def pending(self) -> list[Site]:
        """The sites that were sent, and whose answers have not been collected."""
        return [site for _, site in self._waiting]

    def send(self, choices: Sequence[Choice], sealed: bool = False) -> None:
        """Starts the calculations that the store does not hold yet."""
        for choice in choices:
            site = Site.from_json(choice.site)
            (self.sealed if sealed else self._waiting).append((choice, site))
            if not self.labeller.is_settled(site):
                self.labeller.submit(equivalents_of(site))

    def unseal(self) -> None:
        self._waiting += self.sealed
        self.sealed = []

    def collect(self) -> None:
        """Takes the answers that have arrived, and notes each in its choice."""
        in_flight = {site.key for site in self.labeller.in_flight}
        arrived = [(choice, site) for choice, site in self._waiting if site.key not in in_flight]
        self._waiting = [(choice, site) for choice, site in self._waiting if site.key in in_flight]
        for choice, site in arrived:
            result = self.labeller.store.find(site, self.labeller.oracle.theory)
            assert result is not None
            choice.settle(result)
            if isinstance(result, Label):
                self.labels.append(result)
            else:
                self._failures.append(result)

    def collect_until(self, is_enough: Callable[[list[Label]], bool]) -> None:
        """Waits for answers, one at a time, until the labels are enough or only sealed ones are missing."""
        while True:
            in_flight = len(self.labeller.in_flight)
            self.collect()
            if not self._waiting or is_enough(self.labels):
                return
            self.labeller.wait(until=in_flight - 1)

    def collect_all(self) -> None:
        """Waits for every answer that is not sealed."""
        if not self.sealed:
            self.labeller.wait()
        self.collect_until(lambda _: False)

    def refuse_a_broken_oracle(self) -> None:
        """No label at all, and failures that are not the structures' fault: then it is the set-up's."""
        passing = [failure for failure in self._failures if not failure.lasting]
        if passing and not self.labels:
            raise all_failed(len(passing), passing[0].reason)
