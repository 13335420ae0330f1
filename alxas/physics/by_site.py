"""Records whose tensors all have the sites for their first axis."""

from copy import copy
from typing import Self

from torch import Tensor


class BySite:
    def __getitem__(self, rows: slice | Tensor) -> Self:
        """The same record, of some of the sites."""
        part = copy(self)
        vars(part).update({name: one[rows] for name, one in vars(self).items() if isinstance(one, Tensor | BySite)})
        return part
