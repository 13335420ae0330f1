"""Saving a model, and finding one by the name or folder that a user gives."""

from pathlib import Path
from typing import Any

from alxas.errors import AlxasError
from alxas.files import SHIPPED
from alxas.models.checkpoint import DESCRIPTION, read_checkpoint
from alxas.models.model import Model
from alxas.models.protocol import Resumable
from alxas.models.registry import recipe_named
from alxas.structures.sites import element

SHIPPED_RECIPES = ("scattering", "direct")
SHIPPED_ABSORBERS = ("C", "N", "O")


def save_model(model: Resumable, folder: str | Path) -> None:
    model.save(Path(folder))


def load_model(source: str | Path = "scattering", absorber: str | None = None, device: str | None = None) -> Model[Any]:
    """A shipped model (`scattering` or `direct`), or the one in a folder or in its subfolder for the absorber."""
    absorber = absorber and element(absorber)
    return read_checkpoint(_located(source, absorber), recipe_named, absorber, device)


def _located(source: str | Path, absorber: str | None) -> Path:
    if source in SHIPPED_RECIPES:
        if Path(source, DESCRIPTION).exists():
            raise AlxasError(f"`{source}` names both a shipped model and a folder here. For yours, write ./{source}.")
        if absorber not in SHIPPED_ABSORBERS:
            raise AlxasError(
                f"Models are shipped for C, N and O, not for {absorber}. "
                "Make labels with `alxas label`, fit a model with `alxas train`, and pass its folder as --model."
            )
        return SHIPPED / str(source) / str(absorber)
    for folder in (
        Path(source, absorber or ""),
        Path(source),
        Path(source, "model", absorber or ""),
        Path(source, "model"),
    ):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise AlxasError(f"{source} holds no model. Give `scattering`, `direct`, or a folder made by `alxas train`.")
