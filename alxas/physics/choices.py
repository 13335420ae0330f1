"""The discrete choices in a calculation, which can be held so that its result is smooth in the positions."""

from torch import Tensor


class Choices:
    """Remembers each choice, such as which atom is nearest, when it is first made.

    With a new one, every choice suits the geometry at hand, as in FEFF. Used again, it answers as it did at first.
    """

    def __init__(self) -> None:
        self._made: dict[str, Tensor] = {}

    def __call__(self, name: str, choice: Tensor) -> Tensor:
        """`choice` is (B, ...). One that was first made for a single geometry serves any number of them."""
        first = self._made.setdefault(name, choice.detach())
        return first.expand(len(choice), *first.shape[1:])
