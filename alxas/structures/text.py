"""What the readers of structure files share."""

from collections.abc import Callable
from typing import Any

from ase import Atoms

type Frame = Atoms | ValueError
"""A structure, or what is wrong with it: one bad frame does not end the reading."""


def attempt(parse: Callable[..., Atoms], *arguments: Any) -> Frame:
    try:
        return parse(*arguments)
    except ValueError as error:
        return error
