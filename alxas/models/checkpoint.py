"""A model on disk: `model.json`, and the safetensors file that it names by digest."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch

from alxas.dataset.labels import Theory
from alxas.errors import AlxasError
from alxas.files import claim_folder, digest, replacing, write_text
from alxas.models.calibration import Calibration
from alxas.models.domain import Domain
from alxas.models.migrations import FORMAT_VERSION, upgraded

if TYPE_CHECKING:
    from alxas.models.model import Model

DESCRIPTION = "model.json"


def claim_model_folder(folder: Path, absorber: str) -> None:
    """Refuses a path that holds anything but a model for this absorber which this version can read."""
    if (folder / DESCRIPTION).is_file():
        if (other := _description(folder).get("absorber")) != absorber:
            raise AlxasError(f"{folder} holds a model for {other}. Choose another path, such as {folder}-{absorber}.")
    elif not any(folder.glob("weights-*.safetensors")):  # all that a first save leaves, if it is cut short
        claim_folder(folder, DESCRIPTION, "an alxas model")


def holds_checkpoint_of(model: Model[Any], folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file() and _description(folder).get("recipe") == model.recipe


def write_checkpoint(model: Model[Any], folder: Path) -> None:
    """The description is replaced last, so whenever this stops, the folder holds the old model or the new."""
    domain = model.domain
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
        "charges": sorted(domain.charges),
        "calibration": asdict(model.calibration),
        "values": values,
        "energy": domain.energy.tolist(),
    }
    with replacing(folder / name) as draft:
        draft.write_bytes(weights)
    write_text(folder / DESCRIPTION, json.dumps(description) + "\n")
    for old in folder.glob("weights-*.safetensors"):
        if old.name != name:
            old.unlink()


def read_checkpoint(
    folder: Path, kind_of: Callable[[str], type[Model[Any]]], absorber: str | None, device: str | None
) -> Model[Any]:
    """The folder's model, on the device. `kind_of` gives the class for a recipe's name."""
    description = _description(folder)
    try:
        if absorber not in (None, description["absorber"]):
            raise AlxasError(f"{folder} is a model for {description['absorber']}, not for {absorber}.")
        weights = (folder / Path(description["weights"]).name).read_bytes()
        if digest([weights], 16) not in description["weights"]:
            raise ValueError("its weights do not match their digest")
        description, tensors = upgraded(description, safetensors.torch.load(weights))
        kind = kind_of(description["recipe"])
        settings = kind.settings_type.checked(description["settings"], f"{kind.recipe} settings")
        model = kind(description["absorber"], settings, device)
        model.trained_on = Domain(
            Theory(**description["theory"]),
            np.array(description["energy"], float),
            frozenset(description["elements"]),
            frozenset(description["periodic"]),
            description["labels"],
            frozenset(description.get("charges", [0.0])),
        )
        model.calibration = Calibration(**description["calibration"])
        model.restore({name: tensor.to(model.device) for name, tensor in tensors.items()}, description["values"])
    except (KeyError, ValueError, TypeError, RuntimeError, FileNotFoundError) as error:
        raise _explained(error, folder) from None
    return model


def _explained(error: Exception, folder: Path) -> AlxasError:
    """A GPU that is full, busy or lost says so in a RuntimeError, as do weights of the wrong shape."""
    cause = str(error).partition("\n")[0][:120]
    if isinstance(error, RuntimeError) and any(word in str(error).upper() for word in ("CUDA", "CUBLAS", "CUSOLVER")):
        return AlxasError(f"The GPU cannot take the model ({cause}). Use --device cpu, or another GPU.")
    return AlxasError(f"The model in {folder} is damaged ({cause}). It was left untouched.")


def _description(folder: Path) -> dict[str, Any]:
    try:
        description: dict[str, Any] = json.loads((folder / DESCRIPTION).read_bytes())
        version = int(description["alxas_model"])
    except ValueError, KeyError, TypeError:
        raise AlxasError(
            f"{folder / DESCRIPTION} is damaged, or is not an alxas model's. It was left untouched."
        ) from None
    if version > FORMAT_VERSION:
        raise AlxasError(f"{folder} has model format {version}, from a newer alxas. Upgrade alxas to open it.")
    return description
