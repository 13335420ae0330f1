"""Where files lie, how they are opened, and how results reach the disk without harming what is there."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal, TextIO, cast

from alxas.errors import AlxasError

SHIPPED = Path(__file__).parent / "shipped"
DAMAGED_COMPRESSION = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
_OPENERS: dict[str, Any] = {".bz2": bz2.open, ".xz": lzma.open}


def bundled(folder: str) -> Path:
    """`campaigns` or `feff_templates`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "bundled" / folder if (package / "bundled").is_dir() else package.parent / folder


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("campaigns").glob("*.yaml"))}


def files_in(folder: Path) -> list[Path]:
    """With scan2 before scan10. Hidden files, such as the `._` twins that a Mac leaves, are passed over."""

    def natural_order(path: Path) -> list[str | int]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name.casefold())]

    return sorted((path for path in sorted(folder.glob("[!.]*")) if path.is_file()), key=natural_order)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write a file at. It takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def claim_folder(folder: Path, marker: str, kind: str) -> None:
    """Refuses a path unless it is new, empty, or an earlier result of this kind, which holds the file `marker`."""
    if folder.exists() and not (folder / marker).is_file() and (folder.is_file() or _visible(folder)):
        raise AlxasError(f"{folder} holds something other than {kind}. Choose another path, or move it away.")


def _visible(folder: Path) -> bool:
    return any(not entry.name.startswith(".") for entry in folder.iterdir())


def claim_file(path: Path, signature: bytes, kind: str) -> None:
    """Refuses a path unless it is new, empty, or an earlier result of this kind, with `signature` near its start."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if path.is_file():
        with suppress(*DAMAGED_COMPRESSION), open_binary(path, "rb") as file:
            if signature in file.read(1 << 18):
                return
    raise AlxasError(f"{path} holds something other than {kind}. Choose another path, or move it away.")


def digest(parts: Iterable[bytes], length: int = 12) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(part)
    return whole.hexdigest()[:length]


def printable(path: str | Path) -> str:
    """A path as text that can be stored. On Linux it is any bytes, and those that are not UTF-8 become \\xe9."""
    return os.fsencode(path).decode(errors="backslashreplace")


def plain_name(name: str, length: int) -> str:
    """A user's name as one word of ASCII, which is safe in a path and in another program's input."""
    return re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[:length]


def suffix_of(path: Path) -> str:
    """In lower case, and ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_binary(path: Path, mode: Literal["rb", "wb"]) -> IO[bytes]:
    """The file, through gzip where its name ends in .gz."""
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.open(path, mode, compresslevel=3))
    return path.open(mode)


def open_text(path: Path) -> TextIO:
    """A stream of Unicode text, perhaps compressed. Other bytes, as in a title or a comment, are replaced."""
    file = io.BufferedReader(_OPENERS.get(path.suffix.lower(), open_binary)(path, "rb"), 1 << 16)
    return io.TextIOWrapper(file, json.detect_encoding(file.peek()), errors="replace")


@contextmanager
def written_behind(file: IO[bytes]) -> Iterator[Callable[[bytes], None]]:
    """Yields a `write` that lets its caller go on while another core compresses and writes."""
    with ThreadPoolExecutor(1) as thread:
        last = thread.submit(file.write, b"")

        def write(content: bytes) -> None:
            nonlocal last
            last.result()
            last = thread.submit(file.write, content)

        yield write
        last.result()


def spreadsheet_text(text: str) -> str:
    """Text for a CSV cell that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
