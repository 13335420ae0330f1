"""Upgrades of a stored model, one for each format that has been released."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Description = dict[str, Any]
Tensors = dict[str, Tensor]


def upgraded(description: Description, tensors: Tensors) -> tuple[Description, Tensors]:
    """From any earlier format to the present one. The files are left as they are."""
    for upgrade in _UPGRADES[description["alxas_model"] - 1 :]:
        description, tensors = upgrade(description, tensors)
    return description, tensors


def _from_version_1(description: Description, tensors: Tensors) -> tuple[Description, Tensors]:
    """Three keys got plainer names, and the scattering recipe's only learner got a name and a version."""
    calibration = dict(description["calibration"])
    calibration["site_factor"] = calibration.pop("tilt", None)
    description = description | {"calibration": calibration}
    if description["recipe"] == "direct":
        tensors = _renamed(tensors, {"quirks": "element_offsets", "doubt": "expected_error"})
    if description["recipe"] == "scattering":
        tensors = _renamed(tensors, {"layer": "mesh"})
        tensors["branches"] = tensors.pop("mesh.branches")
        description["values"] = description["values"] | {
            "learner": "regression",
            "learner_version": 1,
            "edge": "K",
            "elements": tensors.pop("mesh.elements").tolist(),
        }
    return description, tensors


def _renamed(tensors: Tensors, names: dict[str, str]) -> Tensors:
    return {".".join(names.get(part, part) for part in key.split(".")): tensor for key, tensor in tensors.items()}


_UPGRADES: list[Callable[[Description, Tensors], tuple[Description, Tensors]]] = [_from_version_1]
FORMAT_VERSION = len(_UPGRADES) + 1
