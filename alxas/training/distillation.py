"""Teaching the direct model what a slower one knows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.models.direct.model import Direct
from alxas.models.model import Model
from alxas.models.prediction_files import predict_batches
from alxas.progress import SILENT, Progress
from alxas.structures.distortions import distort
from alxas.structures.read import OnBadFrame, refuse
from alxas.structures.sites import Site, sites_of


def variations(
    structures: Iterable[Atoms], absorber: str, copies: int, delta: float, rng: np.random.Generator
) -> Iterator[Site]:
    """The sites of each structure as it is, and of `copies` distortions by up to `delta` Å."""
    for atoms in structures:
        yield from sites_of(atoms, absorber)
        for _ in range(copies):
            yield from sites_of(distort(atoms, rng.uniform(0, delta), rng), absorber)


def lessons(
    teacher: Model[Any], sites: Iterable[Site], on_refused: OnBadFrame = refuse, progress: Progress = SILENT
) -> Iterator[Label]:
    """The teacher's spectra, dressed as labels for the student. They live in memory only, never in a store.

    A site that the teacher knows nothing of teaches nothing, and is left out.
    """
    with progress.bar("teacher") as advance:
        for batch, prediction in predict_batches(teacher, sites, on_refused, keep_uncertain=True):
            for site, mu, is_informative in zip(batch, prediction.mu, prediction.is_informative, strict=True):
                if is_informative:
                    yield Label(site, teacher.domain.theory, teacher.energy, mu, runs=0)
            advance(len(batch))


def distil(
    student: Direct,
    taught: Sequence[Label],
    labels: Sequence[Label],
    rng: np.random.Generator,
    progress: Progress = SILENT,
) -> None:
    """Trains on the teacher's spectra. The oracle's own `labels`, of geometries not taught, calibrate σ."""
    if not taught:
        raise AlxasError("The teacher could predict none of the structures.")
    if any(label.theory != taught[0].theory for label in labels):
        raise AlxasError("The labels were made by another recipe or engine than the teacher's.")
    student.fit(taught, rng, progress)
    keys = {label.site.key for label in taught}
    if unseen := [label for label in labels if label.site.key not in keys and student.refusal(label.site) is None]:
        student.calibrate(unseen)
