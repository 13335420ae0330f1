"""Parts of a report that several experiments share."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.campaign.context import Context, Outcome
from alxas.dataset.labels import Theory
from alxas.loop.history import STOP_REASONS, History
from alxas.report.content import Curve, Figure, Section, Table
from alxas.structures.sites import name_of
from alxas.training.metrics import METRICS, Comparison

ENERGY, MU = "energy (eV)", "μ (normalised)"
_MOST_POINTS = 20_000


def described(atoms: Atoms) -> str:
    name, formula = name_of(atoms), atoms.get_chemical_formula("metal", empirical=atoms.pbc.any())
    if name == str(atoms.symbols):
        return name
    return formula if name.lower() in formula.lower() else f"{name} ({formula})"


def add_waterfall(outcome: Outcome, name: str, comparison: Comparison, titles: Sequence[str], caption: str) -> Figure:
    prediction = comparison.prediction
    points = len(comparison.prediction.energy)
    outcome.tables[name] = pd.DataFrame(
        {
            "example": np.repeat(titles, points),
            "energy_eV": np.tile(prediction.energy, len(titles)),
            "feff": comparison.truth.ravel(),
            "predicted": prediction.mu.ravel(),
            "sigma": prediction.sigma.ravel(),
        }
    )
    curves = [
        Curve(column="feff", label="FEFF", style="reference"),
        Curve(column="predicted", label="model ± 2σ", band="sigma", colour=0),
    ]
    return Figure(
        kind="waterfall",
        table=name,
        caption=caption,
        x="energy_eV",
        x_label=ENERGY,
        y_label=f"{MU}, offset",
        curves=curves,
        by="example",
    )


def add_quantile_examples(
    outcome: Outcome, comparison: Comparison, names: Sequence[str], shares: np.ndarray, caption: str
) -> Figure:
    """The spectra that lie at these shares of the way from the best to the worst."""
    errors = comparison.errors
    rows = np.argsort(errors)[np.unique((shares * (len(errors) - 1)).round().astype(int))]
    titles = [f"{rank + 1}. {names[row]}, log₁₀ error {np.log10(errors[row]):.2f}" for rank, row in enumerate(rows)]
    return add_waterfall(outcome, "examples", comparison[rows], titles, caption)


def add_parity(outcome: Outcome, comparison: Comparison, rng: np.random.Generator, figures: str) -> Section:
    """Error against σ, point by point."""
    log_sigma, log_error = (
        np.log10(np.abs(values).ravel().clip(1e-7)) for values in (comparison.prediction.sigma, comparison.residual)
    )
    line = np.polynomial.Polynomial.fit(log_sigma, log_error, 1)(log_sigma)
    outcome.summary["share_under_half_decade_line"] = share = float((log_error < line + 0.5).mean())
    table = pd.DataFrame({"log_sigma": log_sigma, "log_error": log_error, "fit": line, "half_decade": line + 0.5})
    outcome.tables["parity"] = table.iloc[np.sort(rng.permutation(len(table))[:_MOST_POINTS])]
    error = Curve(column="log_error", label="error")
    axes: dict[str, Any] = {"table": "parity", "x": "log_sigma", "x_label": "log₁₀ σ", "y_label": "log₁₀ error"}
    guides = [
        Curve(column="fit", label="linear fit"),
        Curve(column="half_decade", label="half a decade above", style="dashed"),
    ]
    return Section(
        title="Does σ track the error?",
        text=[
            f"{share:.0%} of the points lie below the line half a decade above the fit; the paper has over 88%. "
            f"2σ covers {METRICS['coverage'](comparison):.1%} of them."
        ],
        figures=[
            Figure(
                kind="violins",
                curves=[error],
                caption=f"The error of single points, in bins of σ, with medians (the paper's {figures}).",
                **axes,
            ),
            Figure(kind="density", curves=[error, *guides], caption="The same points as a density.", **axes),
        ],
    )


def add_costs(
    outcome: Outcome,
    context: Context,
    history: History | None,
    without_model: int | None = None,
    theory: Theory | None = None,
    runs: int | None = None,
) -> None:
    """FEFF runs spent and saved, the loop's rounds and audits, and failures."""
    runs = context.folder.store.runs() if runs is None else runs
    failures = context.folder.store.failures()
    outcome.summary |= {"feff_runs": runs, "failures": len(failures)}
    outcome.report.headlines["FEFF runs"] = f"{runs:,}"
    section = Section(title="FEFF runs", text=[f"FEFF calculations made in this folder: {runs:,}."])
    if without_model is not None:
        outcome.summary["feff_runs_saved"] = saved = max(without_model - runs, 0)
        section.text[0] += (
            f" Computing every spectrum that was used would have taken {without_model:,}, or {saved:,} more."
        )
    if history and history.stop:
        outcome.summary |= {"rounds": len(history.rounds), "stop": history.stop, "sigma_scale": history.sigma_scale}
        outcome.summary["workers_busy"] = history.workers_busy
        _add_audits(outcome, section, history)
    if history and history.stop and history.rounds:
        section.text.append(
            f"The loop stopped after round {len(history.rounds)}, because {STOP_REASONS[history.stop]}."
        )
        outcome.tables["rounds"] = pd.DataFrame([one.model_dump() for one in history.rounds])
        section.tables.append(
            Table(
                table="rounds",
                caption="Sites proposed, over the threshold, and sent to FEFF, in each round that sent any.",
            )
        )
    if failures:
        outcome.tables["failed_sites"] = pd.DataFrame(
            [{"name": one.site.name, "absorber_index": one.site.index, "reason": one.reason} for one in failures]
        )
        outcome.tables["failures"] = pd.DataFrame(
            Counter(one.reason for one in failures).most_common(), columns=["reason", "sites"]
        )
        section.tables.append(
            Table(table="failures", caption="Calculations that failed; tables/failed_sites.csv names the sites.")
        )
    elif runs:
        section.text[0] += " None failed."
    theory = theory or context.feff.theory
    section.text.append(f"Model: {context.recipe}. Engine: {theory.engine}. Cards: {theory.recipe}.")
    if not context.campaign.is_a_fit:
        section.text.append("The model reproduces FEFF, not experiment, and its σ is against FEFF.")
    outcome.report.sections.append(section)


def _add_audits(outcome: Outcome, section: Section, history: History) -> None:
    if not (audits := history.audits):
        return
    error, sigma, coverage = np.array([(one.error, one.sigma, one.coverage) for one in audits]).mean(axis=0).tolist()
    outcome.summary["audit"] = {"sites": len(audits), "mae": error, "mean_sigma": sigma, "coverage": coverage}
    outcome.report.headlines["error on trusted sites"] = f"{error:.4f}"
    section.text.append(
        f"Of the sites that the model was trusted on, FEFF checked {len(audits)}, drawn at random. Their mean "
        f"absolute error was {error:.4f} at a mean σ of {sigma:.4f}, and 2σ covered {coverage:.0%} of their points. "
        f"From these checks σ is multiplied by {history.sigma_scale:.2f}."
    )
