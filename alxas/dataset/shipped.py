"""The labels that come with the package, all by FEFF10."""

from functools import lru_cache
from typing import Literal

from alxas.dataset.labels import Label, Theory
from alxas.dataset.store import Store
from alxas.files import SHIPPED
from alxas.structures.sites import element

Part = Literal["train", "test", "distortion", "compounds", "compounds_test"]


def shipped_labels(part: Part = "train", absorber: str | None = None) -> list[Label]:
    """Of QM9: what the C, N and O models learned from, reserved molecules, or distortions of the paper's ten.

    Of all elements: the compounds that the pretrained model was calibrated on, or those that it is scored on.
    """
    with Store(SHIPPED / f"{part}.sqlite", read_only=True) as store:
        return list(store.labels(absorber and element(absorber)))


@lru_cache(maxsize=4)
def training_labels_by(theory: Theory) -> tuple[Label, ...]:
    """Those of the C, N and O models, if they are by this theory. All candidates of an identification share them."""
    return tuple(label for label in shipped_labels() if label.theory == theory)
