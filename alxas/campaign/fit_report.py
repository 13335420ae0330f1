"""What a refinement's report and summary say: the verdict, the shells, the fit, and how it was made."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.campaign import fit_figures
from alxas.campaign.context import Outcome
from alxas.campaign.sections import described
from alxas.fitting.named import correlations, named_values
from alxas.fitting.shells import COLUMNS
from alxas.refine.refinement import Start
from alxas.refine.result import EdgeResult, Refinement
from alxas.report.content import Report, Section, Table

_MOST_SHELLS_TOLD = 3


def name_of_start(start: Start) -> str:
    return described(start) if isinstance(start, Atoms) else start.name or "a standard"


def fit_outcome(result: Refinement, starts: Sequence[Start]) -> Outcome:
    names = [name_of_start(start) for start in starts]
    structure_names = [name for name, start in zip(names, starts, strict=True) if isinstance(start, Atoms)]
    title = f"Refinement of {names[0]}" if len(starts) == 1 else f"A mixture of {', '.join(names)}"
    report = Report(title=title, answer=_answer(result, names), warning=not result.fit_ok)
    edges = [_edge_summary(result, number) for number in range(len(result.edges))]
    outcome = Outcome(
        report, {}, {"fit_ok": result.fit_ok, "objections": result.objections, "edges": edges, "shells": []}
    )
    if len(starts) > 1:
        _add_fractions(outcome, result, names)
    _add_structures(outcome, result, structure_names)
    for number, edge in enumerate(result.edges):
        headline = f"R-factor, {edge.observation.absorber} edge" + f" {number + 1}" * (number > 0)
        report.headlines[headline] = f"{edge.r_before:.2g} → {edge.r_after:.2g}"
        report.sections.append(_fit_section(outcome, result, number))
    if result.fit_ok:
        report.sections.append(_parameter_section(outcome, result))
    report.sections.append(Section(title="Method", text=[_method(edge, result) for edge in result.edges]))
    return outcome


def _answer(result: Refinement, names: list[str]) -> str:
    if not result.fit_ok:
        what = "this structure" if len(names) == 1 else "these components"
        return (
            f"The theory does not describe this spectrum with {what}: {'; '.join(result.objections)}. "
            "The sample may be another phase or compound, or hold a second one. No number from this run is a finding."
        )
    if len(names) > 1:
        shares = zip(names, result.fractions, result.fraction_sigmas, strict=True)
        listed = "; ".join(
            f"{name} {share:.2f} ± {sigma:.2f}" + ", which may be absent" * bool(share < 2 * sigma)
            for name, share, sigma in shares
        )
        return f"The mixture fits the scan. Its shares of the absorbing atoms are, with 1σ: {listed}."
    table = result.findings
    found = table[(table["status"] == "determined") & table["at_absorber"] & (table["unit"] == "Å")]
    if found.empty:
        return "The structure fits the scan, but the scan determines none of the absorber's distances."
    if result.edges[0].exafs:
        absorber = result.edges[0].observation.absorber
        shells = result.shells[result.shells["absorber"] == absorber].head(_MOST_SHELLS_TOLD).itertuples(index=False)
        lengths = [f"{row[2]:.3g} {row.neighbour} at {row.distance:.3f} ± {row.distance_sigma:.3f} Å" for row in shells]
        return f"The structure fits the scan. Around {absorber}, with 1σ: {'; '.join(lengths)}."
    rows = found.round(5).drop_duplicates(["refined", "sigma"]).head(6).itertuples()
    lengths = [f"{row.quantity} = {row.refined:.3f} ± {row.sigma:.3f} Å" for row in rows]
    return f"The structure fits the scan. It determines, with 1σ: {'; '.join(lengths)}."


def _add_fractions(outcome: Outcome, result: Refinement, names: list[str]) -> None:
    outcome.summary |= {"fractions": result.fractions.tolist(), "fraction_sigmas": result.fraction_sigmas.tolist()}
    table = pd.DataFrame({"component": names, "fraction": result.fractions, "fraction_sigma": result.fraction_sigmas})
    outcome.tables["fractions"] = table.round(3)
    if result.fit_ok:
        shown = Table(table="fractions", caption="Shares of the absorbing atoms. σ is one standard deviation.")
        outcome.report.sections.append(Section(title="Fractions", tables=[shown]))


def _add_structures(outcome: Outcome, result: Refinement, names: list[str]) -> None:
    """The tables are written whatever the verdict, but hold findings only."""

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
    components = result.fit.posterior.targets[0].sample.computed
    pictures = [fit_figures.structure(outcome, result, one, f"structure_{one.index + 1}") for one in components]
    text = [
        "Distances are between mean positions, as diffraction gives them. A quantity is determined when the scan has "
        "at least halved its prior uncertainty; the others mostly reflect the start."
    ]
    if any(one.is_finite for one in components):
        text.append("The counts are below the bulk's: the scan is much likelier for small particles.")
    tables = [
        Table(
            table="shells", caption="The shells. Distances are in Å and σ² in Å²; errors are one standard deviation."
        ),
        Table(table="geometry", caption="The cell, bonds and angles. Atoms count from 0."),
    ]
    outcome.report.sections.append(Section(title="The structure", text=text, tables=tables, figures=pictures))


def _fit_section(outcome: Outcome, result: Refinement, number: int) -> Section:
    edge, name = result.edges[number], f"fit_{number + 1}"
    scan = edge.observation.scan
    figures = []
    if edge.exafs:
        shells = [phase.shells[phase.shells["absorber"] == scan.absorber] for phase in result.phases]
        names = [f"{row.neighbour} at {row.distance:.2f} Å" for table in shells for row in table.itertuples()]
        if not result.fit_ok:
            names = [f"shell {row + 1}, {shell.split()[0]}" for row, shell in enumerate(names)]
        figures += fit_figures.exafs(outcome, edge.exafs, names, name)
        figures.append(fit_figures.whole_scan(outcome, edge, f"{name}_scan"))
    if edge.near_edge:
        figures.append(fit_figures.near_edge(outcome, edge.near_edge, name))
    text = (
        f"From {Path(edge.measurement.source).name} we took {edge.measurement.spectrum.taken}. The residual is "
        f"{edge.deciding.residual_over_noise:.1f} times the noise; the excess counts as the theory's error, and widens "
        "the error bars."
    )
    if glitches := sum(curves.glitches for curves in (edge.near_edge, edge.exafs) if curves):
        text += f" Points left out as glitches: {glitches}."
    return Section(title=f"The fit at the {scan.absorber} {scan.edge} edge", text=[text], figures=figures)


def _parameter_section(outcome: Outcome, result: Refinement) -> Section:
    outcome.tables["parameters"] = named_values(result.fit).round(3)
    outcome.tables["correlations"] = strong = correlations(result.fit).round(2)
    tables = [Table(table="parameters", caption="What was fitted with the structure. Widths are full, at half height.")]
    if len(strong):
        tables.append(Table(table="correlations", caption="Strong correlations. The error bars allow for them."))
    return Section(title="Other parameters", tables=tables)


def _method(edge: EdgeResult, result: Refinement) -> str:
    """A paragraph that can go into a paper."""
    observation, exafs, near_edge = edge.observation, edge.exafs, edge.near_edge
    is_computed = bool(result.phases)
    ranges = []
    if near_edge:
        how = " by full multiple scattering" * is_computed
        ranges.append(f"the near edge from {near_edge.energy[0]:.0f} to {near_edge.energy[-1]:.0f} eV{how}")
    if exafs:
        how = " by curved-wave paths of up to four legs and 6 Å" * is_computed
        ranges.append(f"the fine structure from k = {exafs.k[0]:.1f} to {exafs.k[-1]:.1f} Å⁻¹{how}")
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
    others = ["the edge step", "the broadening"] * bool(near_edge) + ["the amplitude"] * bool(exafs)
    scored = f"the transform of {fit_figures.CHI_K} from 1 to {exafs.farthest_scored:.1f} Å" if exafs else "μ(E)"
    return text + (
        f"The energy shift, {', '.join(others)} and the background were fitted at the same time, under physical "
        "priors. Error bars are one standard deviation of the posterior, and include the noise and the theory's error "
        f"as the residual shows it. The R-factor is {edge.r_after:.3g}, for {scored}."
    )


def _edge_summary(result: Refinement, number: int) -> dict[str, Any]:
    edge, curves = result.edges[number], result.edges[number].deciding
    values = named_values(result.fit, number)
    energy = edge.whole()[0]
    summary = {
        "absorber": edge.observation.absorber,
        "edge": edge.observation.scan.edge,
        "temperature_K": edge.observation.temperature,
        "taken": edge.measurement.spectrum.taken,
        "ranges": ["xanes"] * bool(edge.near_edge) + ["exafs"] * edge.observation.is_long,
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
