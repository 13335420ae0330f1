"""The surrogate's side of a loop: when it is retrained, and its checkpoint in the run's folder."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.models.by_absorber import ByAbsorber
from alxas.models.model import Model
from alxas.models.protocol import KnowsItsNeeds, Resumable, Surrogate, enough_to_fit
from alxas.progress import Progress


class Learner:
    """`known` are the labels from before the loop. Every `new` below is all the labels that the loop has made."""

    def __init__(
        self, surrogate: Surrogate, known: Sequence[Label], checkpoint: Path, seed: int, progress: Progress
    ) -> None:
        self.surrogate = surrogate
        self.known = known
        self.checkpoint = checkpoint
        self.seed = seed
        self.progress = progress
        self.learned: int | None = 0
        """How many of the loop's labels the surrogate has learned. None if it has yet to learn even the known ones."""
        self.seconds = 0.0
        """How long the last training took."""
        if not known and _has_learned_from_labels(surrogate):
            raise AlxasError("Retraining would lose what the model knows. Pass its labels as `known`.")

    def resume(self, learned: int) -> None:
        """Takes up the checkpoint, which was trained on `learned` of the loop's labels."""
        if not isinstance(self.surrogate, Resumable):
            return
        if learned and self.surrogate.resume(self.checkpoint):
            self.learned = learned
        elif not self.surrogate.is_trained:
            self.learned = None

    def can_fit(self, new: Sequence[Label]) -> bool:
        labels = [*new, *self.known]
        if isinstance(self.surrogate, KnowsItsNeeds):
            return self.surrogate.can_fit(labels)
        return enough_to_fit(labels, getattr(self.surrogate, "absorber", None))

    def can_improve(self, new: Sequence[Label]) -> bool:
        return len(new) != self.learned and self.can_fit(new)

    def fit(self, new: Sequence[Label]) -> None:
        start = time.perf_counter()
        labels = [*self.known, *new]
        self.surrogate.fit(labels, np.random.default_rng([self.seed, len(labels), 1]), self.progress)
        if isinstance(self.surrogate, Resumable) and self.surrogate.can_be_saved:
            self.surrogate.save(self.checkpoint)
        self.learned = len(new)
        self.seconds = time.perf_counter() - start


def _has_learned_from_labels(surrogate: Surrogate) -> bool:
    """The model for any element is trained without having seen one."""
    if not (isinstance(surrogate, Resumable) and surrogate.is_trained):
        return False
    models = surrogate.models.values() if isinstance(surrogate, ByAbsorber) else [surrogate]
    return any(not isinstance(model, Model) or model.domain.labels > 0 for model in models)
