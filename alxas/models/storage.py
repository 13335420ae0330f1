"""Saving a model, and finding one by the name or folder that a user gives."""

from pathlib import Path
from typing import Any

from alxas.errors import AlxasError
from alxas.files import SHIPPED
from alxas.models.checkpoint import DESCRIPTION, read_checkpoint
from alxas.models.model import Model
from alxas.models.pretrained.model import Pretrained
from alxas.models.protocol import Resumable
from alxas.models.registry import recipe_named
from alxas.structures.sites import Site, element

SHIPPED_RECIPES = ("scattering", "direct")
_SHIPPED_NAMES = (*SHIPPED_RECIPES, "pretrained")
SHIPPED_ABSORBERS = ("C", "N", "O")


def save_model(model: Resumable, folder: str | Path) -> None:
    model.save(Path(folder))


def load_model(
    source: str | Path = "scattering",
    absorber: str | None = None,
    device: str | None = None,
    *,
    edge: str | None = None,
    like: Site | None = None,
) -> Model[Any]:
    """A shipped model by its name, or the one in a folder or in its subfolder for the absorber.

    `pretrained` is for any element, at its usual edge or at `edge`. So is `scattering`, but C, N and O have
    models of their own for organic molecules, which are taken unless they refuse the site `like`.
    """
    absorber = absorber and element(absorber)
    if source in _SHIPPED_NAMES:
        return _shipped(str(source), absorber, device, edge, like)
    if edge:
        raise AlxasError("A model that you trained has the edge of its labels. Leave out --edge.")
    return read_checkpoint(_located(source, absorber), recipe_named, absorber, device)


def _shipped(name: str, absorber: str | None, device: str | None, edge: str | None, like: Site | None) -> Model[Any]:
    if Path(name, DESCRIPTION).exists():
        raise AlxasError(f"`{name}` names both a shipped model and a folder here. For yours, write ./{name}.")
    if absorber is None:
        raise AlxasError(f"Say which absorber the `{name}` model is to be for.")
    has_own = name in SHIPPED_RECIPES and absorber in SHIPPED_ABSORBERS and (edge or "K").upper() == "K"
    own = read_checkpoint(SHIPPED / name / absorber, recipe_named, absorber, device) if has_own else None
    if name == "direct":
        if own is None:
            raise AlxasError("The direct model is shipped for the C, N and O K edges only. Leave out --model.")
        return own
    if own is None or (like is not None and own.refusal(like)):
        return Pretrained(absorber, device=device, edge=edge)
    return own


def _located(source: str | Path, absorber: str | None) -> Path:
    for folder in (
        Path(source, absorber or ""),
        Path(source),
        Path(source, "model", absorber or ""),
        Path(source, "model"),
    ):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise AlxasError(
        f"{source} holds no model. Give `scattering`, `pretrained`, `direct`, or a folder made by `alxas train`."
    )
