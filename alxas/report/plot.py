"""A picture of a few spectra with their bands."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from alxas.errors import AlxasError
from alxas.files import claim_file, replacing
from alxas.report.content import Curve, Figure
from alxas.report.figures import drawn

_SIGNATURE = "alxas spectra"


def claim_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise AlxasError(f"{path}: a plot is a .png, .pdf or .svg file.")
    claim_file(path, _SIGNATURE.encode(), "a plot by alxas")


def plot_spectra(path: Path, energy: np.ndarray, spectra: Sequence[tuple[str, np.ndarray, np.ndarray]]) -> None:
    """Each spectrum is a title, μ and σ."""
    columns, curves = {"energy": energy}, []
    for number, (title, mu, sigma) in enumerate(spectra):
        columns |= {f"mu{number}": mu, f"sigma{number}": sigma}
        curves.append(Curve(column=f"mu{number}", label=title[:30], band=f"sigma{number}"))
    figure = Figure(
        table="", caption="", x="energy", x_label="energy (eV)", y_label="μ (normalised) ± 2σ", curves=curves
    )
    with drawn(figure, pd.DataFrame(columns)) as canvas, replacing(path) as draft:
        canvas.savefig(draft, dpi=200, metadata={"Title": _SIGNATURE})
