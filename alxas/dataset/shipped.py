"""The labels that come with the package: QM9 sites, by FEFF10 with the paper's cards."""

from typing import Literal

from alxas.dataset.labels import Label
from alxas.dataset.store import Store
from alxas.files import SHIPPED
from alxas.structures.sites import element


def shipped_labels(part: Literal["train", "test", "distortion"] = "train", absorber: str | None = None) -> list[Label]:
    """What the shipped models learned from; or reserved molecules; or distortions of the paper's ten molecules."""
    with Store(SHIPPED / f"{part}.sqlite", read_only=True) as store:
        return list(store.labels(absorber and element(absorber)))
