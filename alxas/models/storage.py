"""A model on disk: `model.json`, and the safetensors file that it names by digest."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from alxas.dataset.labels import Theory
from alxas.errors import AlxasError
from alxas.files import SHIPPED, claim_folder, digest, replacing, write_text
from alxas.models.calibration import Calibration
from alxas.models.model import Domain, Model
from alxas.models.registry import new_model
from alxas.structures.sites import element

FORMAT_VERSION = 1
SHIPPED_RECIPES = ("scattering", "direct")
SHIPPED_ABSORBERS = ("C", "N", "O")
_DESCRIPTION = "model.json"


def claim_model_folder(folder: Path, absorber: str) -> None:
    """Refuses a path that holds anything but a model for this absorber which this version can read."""
    if (folder / _DESCRIPTION).is_file():
        if (other := _description(folder).get("absorber")) != absorber:
            raise AlxasError(f"{folder} holds a model for {other}. Choose another path, such as {folder}-{absorber}.")
    elif not any(folder.glob("weights-*.safetensors")):  # all that a first save leaves, if it is cut short
        claim_folder(folder, _DESCRIPTION, "an alxas model")


def save_model(model: Model[Any], folder: str | Path) -> None:
    """The description is replaced last, so whenever this stops, the folder holds the old model or the new."""
    folder, domain = Path(folder), model.domain
    if not model.can_be_saved:
        raise AlxasError("A model with a custom descriptor cannot be saved: model files hold no code.")
    claim_model_folder(folder, model.absorber)
    tensors, values = model.state()
    weights = safetensors.torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
    name = f"weights-{digest([weights], 16)}.safetensors"
    description = {
        "alxas_model": FORMAT_VERSION,
        "recipe": model.recipe,
        "absorber": model.absorber,
        "weights": name,
        "settings": model.settings.model_dump(mode="json"),
        "theory": {"recipe": domain.theory.recipe, "engine": domain.theory.engine},
        "labels": domain.labels,
        "elements": sorted(domain.elements),
        "periodic": sorted(domain.periodic),
        "calibration": asdict(model.calibration),
        "values": values,
        "energy": domain.energy.tolist(),
    }
    with replacing(folder / name) as draft:
        draft.write_bytes(weights)
    write_text(folder / _DESCRIPTION, json.dumps(description) + "\n")
    for old in folder.glob("weights-*.safetensors"):
        if old.name != name:
            old.unlink()


def load_model(source: str | Path = "scattering", absorber: str | None = None, device: str | None = None) -> Model[Any]:
    """A shipped model (`scattering` or `direct`), or the one in a folder or in its subfolder for the absorber."""
    absorber = absorber and element(absorber)
    folder = _located(source, absorber)
    description = _description(folder)
    try:
        if absorber not in (None, description["absorber"]):
            raise AlxasError(f"{folder} is a model for {description['absorber']}, not for {absorber}.")
        weights = (folder / Path(description["weights"]).name).read_bytes()
        if digest([weights], 16) not in description["weights"]:
            raise ValueError("its weights do not match their digest")
        model = new_model(description["recipe"], description["absorber"], description["settings"], device)
        model.trained_on = Domain(
            Theory(**description["theory"]),
            np.array(description["energy"], float),
            frozenset(description["elements"]),
            frozenset(description["periodic"]),
            description["labels"],
        )
        model.calibration = Calibration(**description["calibration"])
        tensors = {name: tensor.to(model.device) for name, tensor in safetensors.torch.load(weights).items()}
        model.restore(tensors, description["values"])
    except torch.OutOfMemoryError:
        raise
    except (KeyError, ValueError, TypeError, RuntimeError, FileNotFoundError) as error:
        raise AlxasError(f"The model in {folder} is damaged ({error!s:.120}). It was left untouched.") from None
    return model


def _located(source: str | Path, absorber: str | None) -> Path:
    if source in SHIPPED_RECIPES:
        if Path(source, _DESCRIPTION).exists():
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
        if (folder / _DESCRIPTION).is_file():
            return folder
    raise AlxasError(f"{source} holds no model. Give `scattering`, `direct`, or a folder made by `alxas train`.")


def _description(folder: Path) -> dict[str, Any]:
    try:
        description: dict[str, Any] = json.loads((folder / _DESCRIPTION).read_bytes())
        version = int(description["alxas_model"])
    except (ValueError, KeyError, TypeError):
        raise AlxasError(
            f"{folder / _DESCRIPTION} is damaged, or is not an alxas model's. It was left untouched."
        ) from None
    if version > FORMAT_VERSION:
        raise AlxasError(f"{folder} has model format {version}, from a newer alxas. Upgrade alxas to open it.")
    return description
