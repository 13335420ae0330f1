"""The figures of a refinement's report, each with its table."""

import numpy as np
import pandas as pd
from ase.data import chemical_symbols, covalent_radii
from ase.data.colors import jmol_colors

from alxas.campaign.chi_figures import in_k, in_r, transform_caption
from alxas.campaign.context import Outcome
from alxas.campaign.sections import ENERGY, MU
from alxas.fitting.components import Computed
from alxas.fitting.curves import DISTANCES, K_WEIGHT, ExafsCurves, NearEdgeCurves
from alxas.physics.exafs import PATH_RADIUS
from alxas.refine.result import EdgeResult, Refinement
from alxas.report.content import Curve, Figure

_MEASURED = Curve(column="measured", label="measured", style="points")
_MEASURED_LINE = Curve(column="measured", label="measured", style="reference")
_REFINED = Curve(column="refined", label="fit", colour=1)
_RESIDUAL = Curve(column="residual", label="measured − fit", colour=2)
_START = Curve(column="start", label="start", style="dashed", colour=0)
_MOST_SHELLS_DRAWN = 5
_MOST_ATOMS_DRAWN = 30
_LONGEST_ARROW = 0.6  # Å


def whole_scan(outcome: Outcome, edge: EdgeResult, name: str) -> Figure:
    outcome.tables[name] = pd.DataFrame(dict(zip(["energy_eV", "measured", "refined"], edge.whole(), strict=True)))
    caption = "All of the scan that was fitted."
    return Figure(table=name, x="energy_eV", x_label=ENERGY, y_label=MU, curves=[_MEASURED, _REFINED], caption=caption)


def near_edge(outcome: Outcome, curves: NearEdgeCurves, name: str) -> Figure:
    columns = {"energy_eV": curves.energy, "measured": curves.measured, "start": curves.start}
    columns |= {"refined": curves.refined, "residual": curves.residual, "noise": curves.noise}
    outcome.tables[name] = pd.DataFrame(columns)
    return Figure(
        table=name,
        x="energy_eV",
        x_label=ENERGY,
        y_label="Δμ from the reference" if curves.is_difference else MU,
        curves=[_MEASURED, _START, _REFINED, _RESIDUAL],
        caption="The near edge.",
    )


def exafs(outcome: Outcome, curves: ExafsCurves, name: str) -> tuple[Figure, Figure, Figure]:
    """χ(k), and the magnitude and the real part of its transform."""
    chi = {"measured": curves.chi(curves.measured), "refined": curves.chi(curves.refined), "residual": curves.residual}
    weighted = {column: values * curves.k**K_WEIGHT for column, values in chi.items()}
    outcome.tables[f"{name}_k"] = pd.DataFrame({"k": curves.k} | weighted).head(curves.informative)
    for ending, part in (("R", np.abs), ("R_real", np.real)):
        parts = {column: part(curves.transform(values)) for column, values in chi.items()}
        outcome.tables[f"{name}_{ending}"] = pd.DataFrame({"R_A": DISTANCES} | parts)
    caption = transform_caption(curves.k[0], curves.k[curves.informative - 1])
    if curves.shells:
        caption += f" Paths over {PATH_RADIUS:g} Å are not summed."
    shown = [_MEASURED_LINE, _REFINED, _RESIDUAL]
    return (
        in_k(f"{name}_k", shown, K_WEIGHT, "The EXAFS, as far as it stands above the noise."),
        in_r(f"{name}_R", shown, K_WEIGHT, caption),
        in_r(f"{name}_R_real", shown[:2], K_WEIGHT, "The real part, where a wrong distance shows.", "Re χ(R)"),
    )


def each_shell(outcome: Outcome, curves: ExafsCurves, shell_names: list[str], name: str) -> Figure:
    """The transforms of the strongest shells' single scattering."""
    shells = np.vstack(curves.shells)
    strongest = np.sort(np.argsort(-np.abs(curves.transform(shells)).max(axis=1))[:_MOST_SHELLS_DRAWN])
    parts = {f"shell_{row + 1}": shells[row] for row in strongest}
    parts["rest"] = curves.chi(curves.refined) - shells[strongest].sum(axis=0)
    labels = [*(shell_names[row] for row in strongest), "other paths"]
    chi = {"measured": curves.chi(curves.measured)} | parts
    magnitudes = {column: np.abs(curves.transform(values)) for column, values in chi.items()}
    outcome.tables[name] = pd.DataFrame({"R_A": DISTANCES} | magnitudes)
    each = [
        Curve(column=column, label=label, colour=row)
        for row, (column, label) in enumerate(zip(parts, labels, strict=True))
    ]
    caption = "Single scattering off each of the strongest shells. The parts interfere, so they do not add up."
    return in_r(name, [_MEASURED_LINE, *each], K_WEIGHT, caption)


def as_panel(figure: Figure) -> Figure:
    """With only the measurement and the fit."""
    return figure.model_copy(update={"curves": [_MEASURED_LINE, _REFINED]})


def structure(outcome: Outcome, result: Refinement, component: Computed, name: str) -> Figure:
    """The absorber's surroundings, seen so that few atoms hide each other."""
    absorbers, geometry = component.absorbers, component.phase.geometry
    cluster = absorbers.clusters[0]
    before = absorbers.vectors(geometry.start, cluster)
    distances = np.linalg.norm(before, axis=1)
    shown = distances < (distances[_MOST_ATOMS_DRAWN] - 0.01 if len(distances) > _MOST_ATOMS_DRAWN else np.inf)
    after = absorbers.vectors(result.fit.estimate.states[component.index], cluster)[shown]
    numbers = absorbers.numbers(cluster)[shown]
    view = _clearest_view(after)
    moves = (after - before[shown]) @ view
    magnification = float(f"{_LONGEST_ARROW / max(np.linalg.norm(moves, axis=1).max(), 0.006):.1g}")
    x, y, depth = (after @ view).T
    outcome.tables[name] = pd.DataFrame(
        {
            "element": [chemical_symbols[number] for number in numbers],
            "x": x,
            "y": y,
            "depth": depth,
            "radius": covalent_radii[numbers],
            "colour": ["#{:02x}{:02x}{:02x}".format(*(255 * jmol_colors[number]).astype(int)) for number in numbers],
            "dx": magnification * moves[:, 0],
            "dy": magnification * moves[:, 1],
        }
    )
    return Figure(
        kind="atoms",
        table=name,
        x="x",
        x_label="x (Å)",
        y_label="y (Å)",
        curves=[],
        caption=f"The absorber (ringed) and its neighbours, with their moves from the start times {magnification:g}.",
    )


def _clearest_view(vectors: np.ndarray) -> np.ndarray:
    """(3, 3) of a few hundred directions, the one from which the two closest atoms seem farthest apart."""
    views = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 3, 3)))[0]
    views *= np.linalg.det(views)[:, None, None]  # no mirror images
    flat = (vectors @ views)[..., :2]
    gaps = np.linalg.norm(flat[:, :, None] - flat[:, None], axis=-1) + 1e3 * np.eye(len(vectors))
    return np.asarray(views[gaps.min(axis=(1, 2)).argmax()])
