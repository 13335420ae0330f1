"""What a round looks at. Campaigns and refinement differ only in this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from alxas.models.protocol import Surrogate
from alxas.structures.distortions import distort
from alxas.structures.sites import Site


class Proposer(Protocol):
    def __call__(self, surrogate: Surrogate, rng: np.random.Generator) -> Iterable[Site]:
        """This round's candidates. They are scored as a stream, so there may be millions."""


@dataclass(frozen=True)
class Distortions:
    """`count` new distortions of the sites, each by a δ drawn from `deltas`."""

    sites: Sequence[Site]
    deltas: Sequence[float]
    count: int = 100

    def __call__(self, surrogate: Surrogate, rng: np.random.Generator) -> Iterator[Site]:
        for number in range(self.count):
            site = self.sites[number % len(self.sites)]
            yield Site(distort(site.atoms, rng.choice(self.deltas), rng), site.index)


@dataclass(frozen=True)
class Pool:
    """A fixed set of sites: a list, or a function that reads them anew. With `sample`, so many at random a round."""

    sites: Sequence[Site] | Callable[[], Iterable[Site]]
    sample: int | None = None

    def __call__(self, surrogate: Surrogate, rng: np.random.Generator) -> Iterable[Site]:
        sites = self.sites() if callable(self.sites) else self.sites
        if self.sample is None:
            return sites
        reservoir: Reservoir[Site] = Reservoir(self.sample, rng)
        for site in sites:
            reservoir.offer(site)
        return reservoir.kept


class Reservoir[Item]:
    """A uniform sample of a stream, in bounded memory."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size, self.rng, self.offered = size, rng, 0
        self.kept: list[Item] = []

    def offer(self, item: Item) -> None:
        self.offered += 1
        if len(self.kept) < self.size:
            self.kept.append(item)
        elif (place := int(self.rng.random() * self.offered)) < self.size:
            self.kept[place] = item
