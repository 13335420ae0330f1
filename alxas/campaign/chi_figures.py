"""χ(k) and its transform as figures, with the units that follow from the k-weight."""

from collections.abc import Sequence

import numpy as np

from alxas.report.content import Curve, Figure
from alxas.spectra.exafs import K_STEP

_POWERS = "⁰¹²³⁴"


def weighted_name(k_weight: int) -> str:
    return f"k{_POWERS[k_weight]}χ(k)"


def in_k(table: str, curves: Sequence[Curve], k_weight: int, caption: str) -> Figure:
    """Of a table with the column `k`."""
    y_label = f"{weighted_name(k_weight)} (Å⁻{_POWERS[k_weight]})"
    return Figure(table=table, x="k", x_label="k (Å⁻¹)", y_label=y_label, curves=list(curves), caption=caption)


def in_r(table: str, curves: Sequence[Curve], k_weight: int, caption: str, part: str = "|χ(R)|") -> Figure:
    """Of a table with the column `R_A`."""
    y_label = f"{part} (Å⁻{_POWERS[k_weight + 1]})"
    return Figure(table=table, x="R_A", x_label="R (Å)", y_label=y_label, curves=list(curves), caption=caption)


def transform_caption(first_k: float, last_k: float) -> str:
    return f"Its Fourier transform over k = {first_k:.1f} to {last_k:.1f} Å⁻¹, with no phase correction."


def even_k(last_k: float) -> np.ndarray:
    """The grid on which Athena and Larch expect χ(k), in Å⁻¹."""
    return K_STEP * np.arange(last_k // K_STEP + 1)
