"""The recipes by name."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.models.direct.model import Direct
from alxas.models.model import Model
from alxas.models.paper.model import Paper
from alxas.models.ridge import Ridge
from alxas.models.scattering.model import Scattering
from alxas.models.scattering.scope import is_learnable
from alxas.settings import suggest

Recipe = Literal["scattering", "direct", "ridge", "paper"]
RECIPES: dict[str, type[Model[Any]]] = {kind.recipe: kind for kind in (Scattering, Direct, Ridge, Paper)}


def recipe_named(name: str) -> type[Model[Any]]:
    if name.lower() not in RECIPES:
        raise AlxasError(f"{name!r} is no recipe. {suggest(name, RECIPES)}")
    return RECIPES[name.lower()]


def recipe_for(labels: Sequence[Label], otherwise: Recipe = "direct") -> Recipe:
    """`scattering` wherever it can learn the labels."""
    return "scattering" if all(map(is_learnable, labels)) else otherwise


def new_model(
    recipe: str, absorber: str, settings: Mapping[str, Any] | None = None, device: str | None = None
) -> Model[Any]:
    """An untrained model."""
    kind = recipe_named(recipe)
    return kind(absorber, kind.settings_type.checked(dict(settings or {}), f"{kind.recipe} settings"), device)
