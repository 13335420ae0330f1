"""What a loop has done: all that it needs to resume, and all that its report shows."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from alxas.dataset.labels import Label, Result
from alxas.errors import AlxasError
from alxas.loop.run_folder import HISTORY, damaged, read_json
from alxas.models.calibration import COVERAGE, correlation_within
from alxas.models.protocol import Prediction
from alxas.structures.sites import Site
from alxas.training.metrics import Comparison, scores

_RECENT_AUDITS, _AUDITS_TO_SHRINK = 50, 20

Stop = Literal["trusted", "budget", "rounds"]
STOP_REASONS = {
    "trusted": "a last look found no site over the threshold that was worth a run",
    "budget": "the budget was spent",
    "rounds": "the round limit was reached",
}


class Choice(BaseModel):
    """A site sent to the oracle. An audit is one that the model was trusted on."""

    round: int
    audit: bool
    site: dict[str, Any]
    sigma: float | None = None
    forecast: list[list[float]] | None = None
    """Energy, μ and σ as predicted beforehand, kept until the label arrives."""
    runs: int | None = None
    error: float | None = None
    coverage: float | None = None
    scores: list[float] | None = None
    """An audit's residuals over the model's own σ."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        try:
            site = Site.from_json(self.site)
        except LookupError, TypeError, AssertionError, AlxasError:
            raise ValueError("it holds no site") from None
        if site.index not in range(len(site.atoms)):
            raise ValueError("its site is none of its atoms")
        if self.forecast is not None and (len(self.forecast) != 3 or len(set(map(len, self.forecast))) != 1):
            raise ValueError("its forecast is no spectrum")
        return self

    def foresee(self, sigma: float, prediction: Prediction) -> None:
        self.sigma = sigma
        self.forecast = [row.tolist() for row in (prediction.energy, prediction.mu[0], prediction.sigma[0])]

    def settle(self, result: Result) -> None:
        self.runs = result.runs
        if isinstance(result, Label) and self.forecast and self.sigma:
            energy, mu, sigma = np.array(self.forecast)
            shown = Prediction(energy, mu[None], sigma[None] * self.sigma / sigma.mean())
            comparison = Comparison(shown, result.on(energy)[None])
            self.error, self.coverage = scores(comparison, ["mae", "coverage"]).values()
            self.scores = (-comparison.residual[0] / np.maximum(sigma, 1e-9)).round(3).tolist() if self.audit else None
        self.forecast = None


class Round(BaseModel):
    round: int
    proposed: int
    uncertain: int
    sent: int
    mean_sigma: float | None


class History(BaseModel):
    rounds: list[Round] = []
    choices: list[Choice] = Field([], repr=False)
    learned: int = 0
    """How many of the loop's labels the saved model was trained on."""
    audited_at: int | None = None
    """The round in which nothing was uncertain and a closing audit was sent."""
    stop: Stop | None = None
    workers_busy: float | None = None

    @property
    def was_audited(self) -> bool:
        return self.audited_at == len(self.rounds)

    @property
    def spent(self) -> int:
        """Calculations counted against the budget. One answered from stored labels counts as one."""
        return sum(max(1, choice.runs or 1) for choice in self.choices)

    @property
    def audits(self) -> list[Choice]:
        return [choice for choice in self.choices if choice.audit and choice.error is not None]

    @property
    def sigma_scale(self) -> float:
        """The factor on σ that the audits ask for. It takes many to shrink σ, and few to widen it."""
        if not len(scores := self._scores()):
            return 1.0
        measured = np.quantile(np.abs(scores), COVERAGE) / 2
        weight = len(scores) / (len(scores) + 2)  # the model's own σ counts as two audits
        least = 0.5 if len(scores) >= _AUDITS_TO_SHRINK else 1.0
        return float(np.clip(measured**weight, least, 10.0))

    @property
    def correlation(self) -> float:
        """How far the audited sites erred together."""
        scores = self._scores()
        return correlation_within(scores, np.zeros(len(scores)))

    def _scores(self) -> np.ndarray:
        recent = [choice.scores for choice in self.audits[-_RECENT_AUDITS:] if choice.scores]
        return np.array([row for row in recent if len(row) == len(recent[-1])]) if recent else np.empty((0, 1))


def read_history(folder: Path) -> History:
    """The history of the loop in a run's folder; an empty one before its first round."""
    path = folder / HISTORY
    if not path.exists():
        return History()
    try:
        history = History.model_validate(read_json(path))
    except ValidationError:
        raise damaged(path) from None
    if not {"rounds", "choices"} <= history.model_fields_set or not 0 <= history.learned <= len(history.choices):
        raise damaged(path)
    return history
