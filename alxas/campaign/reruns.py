"""Computing doubted labels again, by their own FEFF cards."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from alxas.dataset.exchange import writable_store
from alxas.dataset.labels import Label
from alxas.dataset.template import Template
from alxas.oracle.feff import Feff, FeffSettings
from alxas.oracle.labeller import Labeller
from alxas.oracle.workers import Workers
from alxas.progress import Progress


def differences_from_new_runs(labels: Sequence[Label], out: Path, command: str | None, progress: Progress) -> list[str]:
    """What a new run says of each label. The new results go to the store `out`."""
    cards = Template.parse(labels[0].theory.recipe.partition(" | ")[0].replace("; ", "\n"))
    with Workers() as workers, writable_store(out) as store:
        oracle = Feff(workers, FeffSettings(command=command), labels[0].site, cards if cards.values("XANES") else None)
        with Labeller(oracle, store) as labeller:
            results = labeller.label([label.site for label in labels], progress)
    return [
        f"a new run differs from it by {np.abs(new.on(old.energy) - old.mu).mean():.4f}"
        if isinstance(new, Label)
        else f"a new run failed: {new.reason}"
        for old, new in zip(labels, results, strict=True)
    ]
