"""The one exception that users are meant to see, and what its messages share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_MOST_LISTED = 30


class AlxasError(Exception):
    """Something that the user can mend. The message names the file or key, and the cure."""


@contextmanager
def concerning(source: object) -> Iterator[None]:
    """Puts the name of a file or a setting before the message of an `AlxasError`."""
    try:
        yield
    except AlxasError as error:
        raise AlxasError(f"{source}: {error}") from None


def listed(choices: Sequence[object]) -> str:
    """The first of them, for a message."""
    words = [str(choice) for choice in choices[:_MOST_LISTED]]
    return ", ".join([*words, "…"] if len(choices) > _MOST_LISTED else words)
