"""The one exception that users are meant to see."""


class AlxasError(Exception):
    """Something that the user can mend. The message names the file or key, and the cure."""
