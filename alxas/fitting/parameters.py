"""What a fit varies: the geometry of each phase, and named blocks of other numbers with Gaussian priors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Parameters = dict[str, np.ndarray]
"""Each block is (n,) in one estimate, and (B, n) in a batch."""


@dataclass(frozen=True)
class Prior:
    mean: np.ndarray  # (n,)
    width: np.ndarray  # (n,) one standard deviation

    @classmethod
    def of(cls, mean: ArrayLike, width: ArrayLike) -> Prior:
        return cls(*np.broadcast_arrays(np.atleast_1d(np.asarray(mean, float)), np.asarray(width, float)))


Priors = dict[str, Prior]


@dataclass(frozen=True)
class Estimate:
    """One point in all that a fit varies or, with a leading axis on every array, a batch of them."""

    states: tuple[np.ndarray, ...]  # for each phase, (N + 3, 3): see `Geometry`
    parameters: Parameters

    def __getitem__(self, rows: int | slice | np.ndarray | None) -> Estimate:
        """`estimate[None]` is a batch of one."""
        parameters = {name: block[rows] for name, block in self.parameters.items()}
        return Estimate(tuple(state[rows] for state in self.states), parameters)

    @property
    def count(self) -> int:
        """The size of a batch."""
        return len(next(iter(self.parameters.values())))

    def value(self, name: str) -> float:
        """That of a block of one number, in one estimate."""
        return float(self.parameters[name][0])

    def completed(self, priors: Priors) -> Estimate:
        """With just the blocks of these priors; those that it lacks start at their means."""
        parameters = {name: self.parameters.get(name, prior.mean) for name, prior in priors.items()}
        return Estimate(self.states, parameters)

    def to_json(self) -> dict[str, Any]:
        parameters = {name: block.tolist() for name, block in self.parameters.items()}
        return {"states": [state.tolist() for state in self.states], "parameters": parameters}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Estimate:
        parameters = {name: np.array(block, float) for name, block in dict(content["parameters"]).items()}
        return cls(tuple(np.array(state, float) for state in content["states"]), parameters)

    def with_state(self, phase: int, state: np.ndarray) -> Estimate:
        return Estimate((*self.states[:phase], state, *self.states[phase + 1 :]), self.parameters)


def pulls(batch: Estimate, priors: Priors) -> np.ndarray:
    """(B, all parameters) how many widths each lies from its prior's mean."""
    return np.hstack([(batch.parameters[name] - prior.mean) / prior.width for name, prior in priors.items()])


def moved(parameters: Parameters, priors: Priors, steps: np.ndarray) -> Parameters:
    """A batch: one estimate's parameters, moved by each row of `steps` (B, all parameters), in their priors' widths."""
    ends = np.cumsum([len(prior.mean) for prior in priors.values()])
    parts = np.split(steps, ends[:-1], axis=1)
    return {
        name: parameters[name] + part * prior.width for (name, prior), part in zip(priors.items(), parts, strict=True)
    }


def distinct_rows(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a batch in which most rows repeat: one row of each kind, and for every row the number of its kind."""
    kinds: dict[bytes, int] = {}
    rows = np.hstack([array.reshape(len(array), -1) for array in arrays])
    which = np.array([kinds.setdefault(row.tobytes(), len(kinds)) for row in rows])
    return np.unique(which, return_index=True)[1], which
