"""What the readers of structure files share."""

import bz2
import io
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import charset_normalizer
from ase import Atoms

from alxas.files import open_binary

Frame: TypeAlias = Atoms | ValueError
"""A structure, or what is wrong with it: one bad frame does not end the reading."""
_OPENERS: dict[str, Any] = {".bz2": bz2.open, ".xz": lzma.open}


def open_text(path: Path) -> TextIO:
    """As a stream, in UTF-8 or UTF-16. Other bytes can only be in titles and comments, and are replaced."""
    file = io.BufferedReader(_OPENERS.get(path.suffix.lower(), open_binary)(path, "rb"))
    wide = charset_normalizer.from_bytes(file.peek()[:256], cp_isolation=["utf_16"], threshold=1).best()
    return io.TextIOWrapper(file, encoding="utf-16" if wide and wide.bom else "utf-8-sig", errors="replace")


def attempt(parse: Callable[..., Atoms], *arguments: Any) -> Frame:
    try:
        return parse(*arguments)
    except ValueError as error:
        return error
