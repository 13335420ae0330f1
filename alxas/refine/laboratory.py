"""Where fits get FEFF runs and models: workers, a run folder, and the equipment that suits each structure."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from alxas.dataset.labels import Label
from alxas.dataset.shipped import training_labels_by
from alxas.files import plain_name
from alxas.loop.run_folder import MARKER, RunFolder
from alxas.loop.settings import LoopSettings
from alxas.models.model import DifferentiableModel, Model
from alxas.models.registry import new_model
from alxas.models.scattering.scope import obstacle
from alxas.models.storage import SHIPPED_ABSORBERS, load_model
from alxas.oracle.feff import Feff, FeffSettings
from alxas.oracle.workers import Workers
from alxas.progress import SILENT, Progress
from alxas.refine.bench import Equipment
from alxas.structures.sites import Site

_STRUCTURES = "structures"

Starter = Callable[[Feff, RunFolder, Sequence[str]], tuple[Sequence[Model[Any]], Sequence[Label]]]
"""From an oracle, a folder and absorbers to a model for each, and the labels that they know."""


def usual_models(
    oracle: Feff, folder: RunFolder, absorbers: Sequence[str]
) -> tuple[Sequence[Model[Any]], Sequence[Label]]:
    """The shipped scattering models where they apply, and otherwise new ones."""
    if set(absorbers) <= set(SHIPPED_ABSORBERS) and (known := training_labels_by(oracle.theory)):
        return [load_model("scattering", absorber) for absorber in absorbers], known
    return [new_model("ridge" if obstacle(oracle.theory) else "scattering", absorber) for absorber in absorbers], []


class Laboratory:
    """Use it in a `with` block. Given a path, it opens that run folder; given no workers, it starts local ones."""

    def __init__(
        self,
        folder: str | Path | RunFolder,
        workers: Workers | None = None,
        feff: FeffSettings | None = None,
        loop: LoopSettings | None = None,
        seed: int = 0,
        progress: Progress = SILENT,
        starter: Starter = usual_models,
    ) -> None:
        with ExitStack() as stack:
            self.folder = folder if isinstance(folder, RunFolder) else stack.enter_context(RunFolder(folder))
            self.workers = workers or stack.enter_context(Workers())
            self._stack = stack.pop_all()
        self.feff = feff or FeffSettings()
        self.loop = loop
        self.seed = seed
        self.progress = progress
        self._starter = starter
        self._folders: dict[str, RunFolder] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def equipment(self, like: Site, absorbers: Sequence[str], edge: str, name: str | None = None) -> Equipment:
        """In the run folder itself or, with a name, in `structures/NAME` below it."""
        oracle = Feff(self.workers, self.feff.model_copy(update={"edge": edge}), like)
        folder = self.folder if name is None else self._folder_for(name)
        folder.fix_theory(oracle.theory)
        models, known = self._starter(oracle, folder, absorbers)
        usable = [model for model in models if isinstance(model, DifferentiableModel)]
        return Equipment(usable, oracle, folder, self.loop, known, self.seed, self.progress)

    def feff_runs(self) -> int:
        """All that were ever made in the run folder, and in the folders of its structures."""
        below = [self._folder_for(path.parent.name) for path in self.folder.path.glob(f"{_STRUCTURES}/*/{MARKER}")]
        return sum(folder.store.runs() for folder in (self.folder, *below))

    def _folder_for(self, name: str) -> RunFolder:
        safe = plain_name(name, 80)
        if safe not in self._folders:
            self._folders[safe] = self._stack.enter_context(RunFolder(self.folder.path / _STRUCTURES / safe))
        return self._folders[safe]
