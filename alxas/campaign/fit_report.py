"""What a refinement's report and summary say: the verdict, the shells, the fit, and how it was made."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.campaign import fit_figures
from alxas.campaign.chi_figures import weighted_name
from alxas.campaign.context import Outcome
from alxas.campaign.sections import described
from alxas.fitting.curves import K_WEIGHT
from alxas.fitting.named import correlations, named_values
from alxas.fitting.shells import COLUMNS
from alxas.physics.exafs import PATH_RADIUS
from alxas.physics.paths import MOST_LEGS
from alxas.refine.refinement import Start
from alxas.refine.result import EdgeResult, Refinement
from alxas.report.content import Figure, Report, Section, Table
from alxas.report.page import FOR_A_PAPER

_MOST_SHELLS_TOLD = 3
_MOST_BONDS_TOLD = 6
_SHELL_HEADINGS = {"count": "N", "distance": "R (Å)", "sigma2": "σ² (Å²)"}


def name_of_start(start: Start) -> str:
    return described(start) if isinstance(start, Atoms) else start.name or "a standard"


def fit_outcome(result: Refinement, starts: Sequence[Start]) -> Outcome:
    names = [name_of_start(start) for start in starts]
    structure_names = [name for name, start in zip(names, starts, strict=True) if isinstance(start, Atoms)]
    scans = " and ".join(Path(edge.measurement.source).name for edge in result.edges)
    report = Report(
        title=f"{' + '.join(names)}, fitted to {scans}", answer=_answer(result, names), warning=not result.fit_ok
    )
    edges = [_edge_summary(result, number) for number in range(len(result.edges))]
    summary = {"fit_ok": result.fit_ok, "objections": result.objections, "edges": edges, "shells": []}
    outcome = Outcome(report, {}, summary)
    if len(starts) > 1:
        _add_fractions(outcome, result, names)
    _add_shells(outcome, result, structure_names)
    for number in range(len(result.edges)):
        _add_fit(outcome, result, number)
    if result.fit_ok:
        _add_structures(outcome, result)
        report.sections.append(_parameter_section(outcome, result))
        report.files = _files(result)
    report.sections.append(Section(title="Method", text=[_method(edge, result) for edge in result.edges]))
    return outcome


def _answer(result: Refinement, names: list[str]) -> str:
    if not result.fit_ok:
        what = "this structure" if len(names) == 1 else "these components"
        return (
            f"No fit. The theory does not describe this spectrum with {what}: {'; '.join(result.objections)}. "
            "No number from this run is a finding. The sample may be another compound, which `alxas identify` can "
            "look for; or a mixture, for which you give a start for each part."
        )
    if len(names) > 1:
        shares = zip(names, result.fractions, result.fraction_sigmas, strict=True)
        listed = "; ".join(
            f"{name} {share:.2f} ± {sigma:.2f}{', which may be absent' if share < 2 * sigma else ''}"
            for name, share, sigma in shares
        )
        return f"The mixture fits the scan. Its shares of the absorbing atoms are, with 1σ: {listed}."
    return f"The structure fits the scan. {distances_found(result)}"


def distances_found(result: Refinement) -> str:
    """A sentence on the first structure's nearest shells or, without EXAFS, on the bonds that the scan determines."""
    table = result.findings
    found = table[(table["status"] == "determined") & table["at_absorber"] & (table["unit"] == "Å")]
    if found.empty:
        return "But the scan determines none of the absorber's distances."
    if result.edges[0].exafs:
        absorber = result.edges[0].observation.absorber
        around = result.shells[result.shells["absorber"] == absorber]
        heavy = around[around["neighbour"] != "H"]  # hydrogen barely scatters, and follows its bonds
        shells = (around if heavy.empty else heavy).head(_MOST_SHELLS_TOLD).to_dict("records")
        lengths = ["{count:.3g} {neighbour} at {distance:.3f} ± {distance_sigma:.3f} Å".format(**one) for one in shells]
        return f"Around {absorber}, with 1σ: {'; '.join(lengths)}."
    rows = found.round(5).drop_duplicates(["refined", "sigma"]).head(_MOST_BONDS_TOLD).itertuples()
    lengths = [f"{row.quantity} = {row.refined:.3f} ± {row.sigma:.3f} Å" for row in rows]
    return f"It determines, with 1σ: {'; '.join(lengths)}."


def _files(result: Refinement) -> dict[str, str]:
    files = {FOR_A_PAPER[0]: "the fit as one figure, for a paper"}
    if result.phases:
        files["refined.cif" if result.structure.pbc.all() else "refined.xyz"] = "the structure"
    ending = "chi" if result.edges[0].exafs else "xmu"
    return files | {f"curves/fit_1.{ending}": "the data and the fit, for Athena and Larch"}


def _add_fractions(outcome: Outcome, result: Refinement, names: list[str]) -> None:
    outcome.summary |= {"fractions": result.fractions.tolist(), "fraction_sigmas": result.fraction_sigmas.tolist()}
    table = pd.DataFrame({"component": names, "fraction": result.fractions, "fraction_sigma": result.fraction_sigmas})
    outcome.tables["fractions"] = table.round(3)
    if result.fit_ok:
        shown = Table(table="fractions", caption="Shares of the absorbing atoms, with 1σ.")
        outcome.report.sections.append(Section(title="Fractions", tables=[shown]))


def _add_shells(outcome: Outcome, result: Refinement, names: list[str]) -> None:
    """The tables of shells and of the geometry are written whatever the verdict, but hold findings only."""

    def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
        if len(tables) > 1:
            tables = [table.assign(phase=name) for table, name in zip(tables, names, strict=True)]
        return pd.concat(tables, ignore_index=True)

    if not result.phases:
        outcome.tables["shells"] = pd.DataFrame(columns=COLUMNS)
        return
    shells = joined([phase.shells for phase in result.phases])
    geometry = joined([phase.findings for phase in result.phases])
    if not result.fit_ok:
        outcome.tables |= {"shells": shells.head(0), "geometry": geometry.assign(refined=np.nan, sigma=np.nan)}
        return
    decimals = {"count": 2, "count_sigma": 2, "distance": 4, "distance_sigma": 4, "sigma2": 5, "sigma2_sigma": 5}
    outcome.tables |= {"shells": shells.round(decimals), "geometry": geometry.round(4)}
    outcome.summary |= {"shells": shells.to_dict("records"), "geometry": geometry.to_dict("records")}
    text = []
    if any(one.is_finite for one in result.fit.posterior.targets[0].sample.computed):
        text.append("The counts are below the bulk's: the scan is much likelier for small particles.")
    caption = "With one standard deviation. R is between mean positions, as diffraction gives it."
    absorbers = shells["absorber"].unique()
    hidden = ["absorber"] if len(absorbers) == 1 else []
    table = Table(table="shells", caption=caption, headings=_SHELL_HEADINGS, hidden=hidden)
    title = f"The shells around {' and '.join(absorbers)}"
    outcome.report.sections.append(Section(title=title, text=text, tables=[table]))


def _add_structures(outcome: Outcome, result: Refinement) -> None:
    if not result.phases:
        return
    components = result.fit.posterior.targets[0].sample.computed
    pictures = [fit_figures.structure(outcome, result, one, f"structure_{one.index + 1}") for one in components]
    caption = (
        "The cell, bonds and angles, with 1σ. Atoms count from 0. A quantity is determined when the scan has at least "
        "halved its prior uncertainty; the others mostly reflect the start."
    )
    table = Table(table="geometry", caption=caption, hidden=["at_absorber"])
    outcome.report.sections.append(Section(title="The structure", tables=[table], figures=pictures))


def _add_fit(outcome: Outcome, result: Refinement, number: int) -> None:
    """A scan's section and R-factor. The first scan also gives the figure for a paper."""
    edge, name, report = result.edges[number], f"fit_{number + 1}", outcome.report
    scan = edge.observation.scan
    figures: list[Figure] = []
    panels: list[Figure] = []
    if edge.exafs:
        figures += fit_figures.exafs(outcome, edge.exafs, name)
        panels += figures[:2]
        if edge.exafs.shells:
            names = _shell_names(result, scan.absorber)
            figures.append(fit_figures.each_shell(outcome, edge.exafs, names, f"{name}_shells"))
        figures.append(fit_figures.whole_scan(outcome, edge, f"{name}_scan"))
    if edge.near_edge:
        figures.append(fit_figures.near_edge(outcome, edge.near_edge, name))
        panels.insert(0, figures[-1])
    report.panels = report.panels or list(map(fit_figures.as_panel, panels))
    text = (
        f"From {Path(edge.measurement.source).name} we took {edge.measurement.spectrum.taken}. The residual is "
        f"{edge.deciding.residual_over_noise:.1f} times the noise; the excess counts as the theory's error, and widens "
        "the error bars."
    )
    if glitches := sum(curves.glitches for curves in (edge.near_edge, edge.exafs) if curves):
        text += f" Points left out as glitches: {glitches}."
    title = f"The fit at the {scan.absorber} {scan.edge} edge"
    report.sections.append(Section(title=title, text=[text], figures=figures))
    which = f" of scan {number + 1}" if len(result.edges) > 1 else ""
    report.headlines[f"R-factor{which}, start → fit"] = f"{edge.r_before:.2g} → {edge.r_after:.2g}"


def _shell_names(result: Refinement, absorber: str) -> list[str]:
    """With their distances, if those are findings."""
    shells = pd.concat([phase.shells for phase in result.phases])
    rows = shells[shells["absorber"] == absorber].itertuples()
    if result.fit_ok:
        return [f"{row.neighbour} at {row.distance:.2f} Å" for row in rows]
    return [f"shell {number}, {row.neighbour}" for number, row in enumerate(rows, 1)]


def _parameter_section(outcome: Outcome, result: Refinement) -> Section:
    outcome.tables["parameters"] = named_values(result.fit).round(3)
    outcome.tables["correlations"] = strong = correlations(result.fit).round(2)
    tables = [Table(table="parameters", caption="What else was fitted, with 1σ. Widths are full, at half height.")]
    if len(strong):
        tables.append(Table(table="correlations", caption="Strong correlations. The error bars allow for them."))
    return Section(title="Other parameters", tables=tables)


def _method(edge: EdgeResult, result: Refinement) -> str:
    """A paragraph that can go into a paper."""
    observation, exafs, near_edge = edge.observation, edge.exafs, edge.near_edge
    is_computed = bool(result.phases)
    ranges, others = [], ["the energy shift"]
    if near_edge:
        how = " by full multiple scattering" if is_computed else ""
        ranges.append(f"the near edge from {near_edge.energy[0]:.0f} to {near_edge.energy[-1]:.0f} eV{how}")
        others += ["the edge step", "the broadening"]
    if exafs:
        how = f" by curved-wave paths of up to {MOST_LEGS} legs and {PATH_RADIUS:g} Å" if is_computed else ""
        ranges.append(f"the fine structure from k = {exafs.k[0]:.1f} to {exafs.k[-1]:.1f} Å⁻¹{how}")
        others.append("the amplitude")
    text = f"The {observation.absorber} {observation.scan.edge}-edge scan was fitted with alxas {version('alxas')}: "
    text += f"{' and '.join(ranges)}. "
    if result.from_feff is not None:
        text += (
            "Phase shifts came from FEFF's potentials, for a geometry whose bonds were within "
            f"{max(result.from_feff, 0.001):.1%} of the result's. "
        )
    if is_computed:
        gave = "its σ², its third cumulant and its motion across the bond" if exafs else "its σ²"
        text += f"Each kind of pair was an Einstein oscillator at {observation.temperature:g} K, which gave {gave}. "
    scored = f"the transform of {weighted_name(K_WEIGHT)} from 1 to {exafs.farthest_scored:.1f} Å" if exafs else "μ(E)"
    return text + (
        f"{', '.join(others).capitalize()} and the background were fitted at the same time, under physical "
        "priors. Error bars are one standard deviation of the posterior, and include the noise and the theory's error "
        f"as the residual shows it. The R-factor is {edge.r_after:.3g}, for {scored}."
    )


def _edge_summary(result: Refinement, number: int) -> dict[str, Any]:
    edge, curves = result.edges[number], result.edges[number].deciding
    values = named_values(result.fit, number)
    energy = edge.whole()[0]
    used = {"xanes": edge.near_edge is not None, "exafs": edge.observation.is_long}
    summary = {
        "absorber": edge.observation.absorber,
        "edge": edge.observation.scan.edge,
        "temperature_K": edge.observation.temperature,
        "taken": edge.measurement.spectrum.taken,
        "ranges": [name for name, is_used in used.items() if is_used],
        "window_eV": energy[[0, -1]].tolist(),
        "r_before": edge.r_before,
        "r_after": edge.r_after,
        "fine_structure_missed": curves.missed,
        "theory_error": curves.theory_error,
        "noise": float(np.median(curves.noise)),
        "residual_over_noise": curves.residual_over_noise,
    }
    first = values.drop_duplicates("key")
    return summary | dict(zip(first["key"], first["value"], strict=True))
