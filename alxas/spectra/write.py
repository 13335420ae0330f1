"""Curves as columns that Athena and Larch open."""

from collections.abc import Iterable, Mapping

import numpy as np


def format_xdi(absorber: str, edge: str, columns: Mapping[str, np.ndarray], notes: Iterable[str] = ()) -> str:
    """A column's name is one word, and perhaps a unit. Each note stays on one line of the header."""
    header = ["# XDI/1.0 alxas", f"# Element.symbol: {absorber}", f"# Element.edge: {edge}"]
    header += [f"# Column.{place}: {name}" for place, name in enumerate(columns, 1)]
    header += ["# ///", *(f"# {' '.join(note.split())}" for note in notes), "#----"]
    header.append("# " + " ".join(name.split()[0] for name in columns))
    rows = (" ".join(f"{value:14.7f}" for value in row) for row in np.column_stack([*columns.values()]))
    return "\n".join([*header, *rows, ""])
