"""A search over a recipe's settings, judged by several metrics at once."""

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from alxas.dataset.labels import Label
from alxas.dataset.splits import split
from alxas.errors import AlxasError
from alxas.files import claim_folder, write_text
from alxas.models.checkpoint import claim_model_folder
from alxas.models.model import Dispatch, Model, each_result
from alxas.models.registry import new_model, recipe_named
from alxas.models.storage import save_model
from alxas.progress import SILENT, Progress
from alxas.training.metrics import Comparison, as_loss, base_metric, scores_by_species

Space = Mapping[str, Sequence[Any]]
DEFAULT_SPACES: dict[str, Space] = {
    "ridge": {"length_scale": [0.7, 1.4, 3], "derivative_weight": [0, 0.5, 0.9], "l2_penalty": [1e-4, 1e-3, 1e-2, 0.1]},
    "direct": {"width": [128, 256], "learning_rate": [0.01, 0.03], "derivative_weight": [0, 0.5]},
    "scattering": {"resolution": [0.7, 1, 1.4], "tuning_steps": [30, 100]},
    "paper": {"proportion": [0.5, 0.9], "layers": [(2, 6), (4, 20)]},
}
MOST_TRIALS = 10_000
_TRIALS = "trials.csv"


@dataclass(frozen=True)
class GridSearch:
    """A grid of a recipe's hyperparameters, and the metrics that its trials are judged by."""

    recipe: str
    absorbers: Sequence[str]
    space: Space = field(default_factory=dict)
    """Values to try for each setting, on top of the recipe's default space."""
    metrics: Sequence[str] = ("mae", "derivative_mae", "log_error", "coverage")
    selection: Sequence[str] = ("mae", "derivative_mae")
    trials: int | None = None
    """So many points of the grid, at random; by default all."""
    seed: int = 0
    device: str | None = None

    @property
    def whole_space(self) -> Space:
        return {**DEFAULT_SPACES[recipe_named(self.recipe).recipe], **self.space}


def tune(
    search: GridSearch,
    labels: Sequence[Label],
    folder: str | Path,
    dispatch: Dispatch | None = None,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Writes every trial, `best.json` and the best model to the folder, and returns the best trial."""
    folder = Path(folder)
    names = list(dict.fromkeys(map(base_metric, [*search.metrics, *search.selection])))
    claim_folder(folder, _TRIALS, "the results of `alxas tune`")
    several = len(search.absorbers) > 1
    homes = {absorber: folder / "model" / (absorber if several else "") for absorber in search.absorbers}
    for absorber, home in homes.items():
        claim_model_folder(home, absorber)
    rng = np.random.default_rng(search.seed)
    families = _families(search, rng)
    train, valid = split(labels, 0.2, rng)
    rows: list[dict[str, Any]] = []
    front: dict[int, list[Model[Any]]] = {}
    with progress.bar("trials", sum(map(len, families))) as advance:
        for family in each_result(dispatch, run_trials, [(search, one, train, valid, names) for one in families]):
            for row, models in family:
                front[len(rows)] = models
                rows.append({"trial": len(rows), **row})
            table = pd.DataFrame(rows)
            if missing := [name for name in search.selection if name not in table]:
                raise AlxasError(f"{missing[0]!r} names an element that is not among the absorbers.")
            losses = np.column_stack([as_loss(name, table[name].to_numpy()) for name in search.selection])
            table["pareto"] = pareto_front(losses)
            front = {trial: models for trial, models in front.items() if table["pareto"][trial]}
            write_text(folder / _TRIALS, table.to_csv(index=False))
            advance(len(family))
    row = rows[best_of(losses)]
    for model in front[row["trial"]]:
        save_model(model, homes[model.absorber])
    best = {
        "trial": row["trial"],
        "recipe": search.recipe,
        "settings": model.settings.model_dump(mode="json"),
        "selection": list(search.selection),
        "metrics": {
            key: value if np.isfinite(value) else None for key, value in row.items() if key.startswith(tuple(names))
        },
    }
    write_text(folder / "best.json", json.dumps(best, indent=1) + "\n")
    return best


def pareto_front(losses: np.ndarray) -> np.ndarray:
    """Which rows of (trials, metrics) no other row beats on one metric without losing on another."""
    losses = np.nan_to_num(losses, nan=np.inf)
    return np.array([not ((losses <= row).all(axis=1) & (losses < row).any(axis=1)).any() for row in losses])


def best_of(losses: np.ndarray) -> int:
    """The point of the front with the least 1-norm, once each metric runs from 0 to 1 over the front."""
    front = np.flatnonzero(pareto_front(losses))
    points = pd.DataFrame(losses[front])
    scaled = (points - points.min()) / (points.max() - points.min()).clip(lower=1e-300)
    return int(front[scaled.fillna(1).sum(axis=1).argmin()])


def run_trials(
    search: GridSearch, family: list[dict[str, Any]], train: Sequence[Label], valid: Sequence[Label], names: list[str]
) -> list[tuple[dict[str, Any], list[Model[Any]]]]:
    """Trials that differ only in cheap settings, on one model per absorber."""
    models = [new_model(search.recipe, absorber, family[0], search.device) for absorber in search.absorbers]
    results = []
    for settings in family:
        start, comparisons = time.perf_counter(), {}
        for model in models:
            model.settings = model.settings_type(**settings)
            model.fit(train, np.random.default_rng(search.seed))
            if not (usable := [label for label in valid if model.refusal(label.site) is None]):
                raise AlxasError(f"There are too few {model.absorber} labels to keep some for validation.")
            comparisons[model.absorber] = Comparison.of(model, usable)
        row = settings | scores_by_species(comparisons, names) | {"seconds": time.perf_counter() - start}
        results.append((row, [_on_cpu(model) for model in models]))
    return results


def _on_cpu(model: Model[Any]) -> Model[Any]:
    """A copy of what is saved of the model, which can travel to a driver without a GPU."""
    copy = type(model)(model.absorber, model.settings, "cpu")
    copy.trained_on = model.trained_on
    copy.calibration = model.calibration
    tensors, values = model.state()
    copy.restore({name: tensor.cpu().clone() for name, tensor in tensors.items()}, deepcopy(values))
    return copy


def _families(search: GridSearch, rng: np.random.Generator) -> list[list[dict[str, Any]]]:
    kind, space = recipe_named(search.recipe), search.whole_space
    if not 0 < (size := np.prod([len(values) for values in space.values()], dtype=float)) <= MOST_TRIALS:
        raise AlxasError(f"The search space has {size:,.0f} points. It needs between 1 and {MOST_TRIALS:,}.")
    grid = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    families: dict[str, list[dict[str, Any]]] = {}
    for row in np.sort(rng.permutation(len(grid))[: search.trials]):
        settings = kind.settings_type.checked(grid[row], f"{kind.recipe} settings").model_dump(exclude_unset=True)
        costly = {key: value for key, value in settings.items() if key not in kind.cheap_settings}
        families.setdefault(repr(costly), []).append(settings)
    return list(families.values())
