"""A finished refinement in its folder, so that a rerun gives the same result with no work."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from alxas.fitting.optimiser import settled
from alxas.fitting.parameters import Estimate
from alxas.loop.run_folder import damaged
from alxas.refine.bench import NOTES
from alxas.refine.problem import Problem

_States = list[list[list[float]]]


class _Saved(BaseModel):
    conditions: dict[str, Any]
    estimate: dict[str, Any]
    error_sizes: list[dict[str, dict[str, float]]]
    """For each scan. Estimated afresh they could settle elsewhere, and change the verdict."""
    by_paths: bool
    finite: list[int]
    held_at: _States = []
    choices_at: _States = []
    samples: list[_States]


def save_result(problem: Problem, samples: list[np.ndarray], conditions: dict[str, Any]) -> None:
    """With the first structure's notes. It stands for as long as the `conditions` do."""
    for bench in problem.benches:
        bench.save_models()
    saved = _Saved(
        conditions=conditions,
        estimate=problem.peak.estimate.to_json(),
        error_sizes=[target.sizes for target in problem.peak.posterior.targets],
        by_paths=all(observation.by_paths for observation in problem.observations),
        finite=sorted(problem.finite),
        held_at=[state.tolist() for state in problem.held_at],
        choices_at=[state.tolist() for state in problem.choices.values()],
        samples=[states.tolist() for states in samples],
    )
    problem.benches[0].notes.result = saved.model_dump()
    problem.benches[0].save_notes()


def restore_result(problem: Problem, conditions: dict[str, Any]) -> list[np.ndarray] | None:
    """The samples of a run that came to its end under these conditions; the problem is then at its peak."""
    first = problem.benches[0]
    if not first.notes.result or first.notes.result.get("conditions") != conditions:
        return None
    problem.resume()
    try:
        saved = _Saved.model_validate(first.notes.result)
        estimate = Estimate.from_json(saved.estimate)
        problem.finite = frozenset(saved.finite)
        problem.observations = [replace(observation, by_paths=saved.by_paths) for observation in problem.observations]
        held_at = [np.array(state) for state in saved.held_at] or estimate.states
        posterior = problem.posterior(held_at, dict(enumerate(map(np.array, saved.choices_at))))
        targets = [target.with_sizes(sizes) for target, sizes in zip(posterior.targets, saved.error_sizes, strict=True)]
        samples = [np.array(states) for states in saved.samples]
    except KeyError, TypeError, ValueError:
        raise damaged(first.equipment.folder.path / NOTES) from None
    problem.last = settled(replace(posterior, targets=targets), estimate)
    return samples
