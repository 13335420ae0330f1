"""Refinement as a campaign: its inputs from files, and its results to files and a report."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms

from alxas.campaign.context import Context, Outcome
from alxas.campaign.schema import Campaign
from alxas.campaign.sections import ENERGY, MU, add_costs, described
from alxas.errors import AlxasError
from alxas.files import digest, write_text
from alxas.fitting.restraints import EnergyPrior
from alxas.fitting.settings import Target
from alxas.models.model import DifferentiableModel
from alxas.progress import Progress
from alxas.refine.edges import Measurement
from alxas.refine.refinement import Refiner
from alxas.refine.result import EdgeResult, Refinement
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.spectra.measured import read_spectrum
from alxas.structures.read import read_structures
from alxas.structures.sites import element, geometry_key, name_of
from alxas.structures.xyz import format_frame


class RefineExperiment:
    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.refine
        self.campaign, settings = campaign, campaign.refine
        measurements = [self._measurement(target) for target in settings.targets]
        energy = EnergyPrior(_calculator(settings.energy), settings.temperature) if settings.energy else None
        self.refiner = Refiner(
            self._structure(settings.structure), measurements, settings, settings, energy, campaign.feff.template_edge
        )
        self.like = self.refiner.edges[0].sites(self.refiner.geometry.start)[0]
        self.fixed = {
            "the starting geometry's digest": geometry_key(self.refiner.geometry.atoms),
            "the spectra's digest": digest(edge.spectrum.mu.round(6).tobytes() for edge in self.refiner.edges),
        }
        for one in measurements:
            progress.note(f"{one.source}: took {one.spectrum.taken}.")

    def _structure(self, source: str) -> Atoms:
        first, *more = islice(read_structures(source, as_is=self.campaign.as_is), 2)
        if more:
            raise AlxasError(f"{source} holds several structures. Give a file with just the one to start from.")
        return first

    def _measurement(self, target: Target) -> Measurement:
        extra: dict[str, Any] = {}
        if reference := target.reference:
            extra = {"fraction": reference.fraction, "is_difference": reference.is_difference}
            extra["reference"] = read_spectrum(reference.spectrum, reference.column or target.column)
            extra["reference_structure"] = reference.structure and self._structure(reference.structure)
        absorber = element(target.absorber or self.campaign.absorber)
        return Measurement(
            read_spectrum(target.spectrum, target.column), absorber, target.window, source=target.spectrum, **extra
        )

    def run(self, context: Context) -> Outcome:
        refiner, path = self.refiner, context.folder.path
        models = [
            context.starting_model(absorber) for absorber in dict.fromkeys(edge.absorber for edge in refiner.edges)
        ]
        usable = [model for model in models if isinstance(model, DifferentiableModel)]
        known = context.known if any(model.trained_on for model in models) else []
        result = refiner.run(
            usable, context.feff, context.folder, self.campaign.loop, known, self.campaign.seed, context.progress
        )
        info = {"name": name_of(result.structure), "fit_ok": "FT"[result.fit_ok]}
        write_text(path / "refined.xyz", format_frame(result.structure, info).decode())
        write_text(path / "samples.extxyz", b"".join(format_frame(atoms, info) for atoms in result.samples).decode())
        outcome = self._outcome(result)
        add_costs(outcome, context, result.history)
        return outcome

    def _outcome(self, result: Refinement) -> Outcome:
        table = result.findings
        found = table[(table["status"] == "determined") & table["at_absorber"] & (table["unit"] == "Å")]
        found = found.round(5).drop_duplicates(["refined", "sigma"])
        if not result.fit_ok:
            answer = (
                f"The theory does not describe this spectrum with this structure: "
                f"{'; '.join(result.objections)}. No bond length from this run is a finding."
            )
        elif found.empty:
            answer = "FEFF fits the spectrum, but the spectrum determines none of the absorber's distances."
        else:
            lengths = "; ".join(
                f"{row.quantity} = {row.refined:.3f} ± {row.sigma:.3f} Å" for row in found.head(6).itertuples()
            )
            answer = f"FEFF fits the spectrum. It determines, with 1σ: {lengths}."
        report = Report(title=f"Refinement of {described(result.structure)}", answer=answer, warning=not result.fit_ok)
        summary = {
            "fit_ok": result.fit_ok,
            "objections": result.objections,
            "edges": list(map(_edge_summary, result.edges)),
        }
        outcome = Outcome(report, {}, summary)
        for number, edge in enumerate(result.edges, 1):
            report.headlines[f"R-factor, {edge.measurement.absorber} edge" + f" {number}" * (number > 1)] = (
                f"{edge.r_before:.2g} → {edge.r_after:.2g}"
            )
            report.sections.append(_fit_section(outcome, edge, f"fit_{number}"))
        if result.fit_ok:
            outcome.tables["geometry"] = table.round(4)
            outcome.summary["geometry"] = table.to_dict("records")
            report.sections.append(self._geometry_section(outcome, result))
        else:
            outcome.tables["geometry"] = table.assign(refined=np.nan, sigma=np.nan)
        return outcome

    def _geometry_section(self, outcome: Outcome, result: Refinement) -> Section:
        lengths = result.findings.query("at_absorber and unit == 'Å' and status != 'held'").round(5)
        shown = lengths.drop_duplicates(["refined", "sigma"]).head(4).set_index("quantity")["refined"]
        samples = {
            one.name: one.of(result.states) - shown[one.name] for one in self.refiner.quantities if one.name in shown
        }
        section = Section(
            title="Distances and angles",
            text=[
                "A quantity is determined when the spectrum has at least halved its prior uncertainty. The others "
                "mostly reflect the start. A distance's σ includes up to 1% for errors of the theory that mimic a "
                "stretch; other errors that a change of geometry can mimic are not in it."
            ],
            tables=[Table(table="geometry", caption="σ is one standard deviation. Atoms count from 0.")],
        )
        if len(samples) > 1 and np.corrcoef(list(samples.values())).min() > 0.999:  # one coordinate moves them all
            samples = dict(islice(samples.items(), 1))
        if samples:
            outcome.tables["distributions"] = pd.DataFrame(samples)
            section.figures.append(
                Figure(
                    kind="histogram",
                    table="distributions",
                    x=next(iter(samples)),
                    x_label="departure from the refined distance (Å)",
                    y_label="samples",
                    curves=[Curve(column=name, label=name) for name in samples],
                    caption=f"{', '.join(samples)} in the sampled structures, which are in samples.extxyz.",
                )
            )
        return section


def _edge_summary(edge: EdgeResult) -> dict[str, Any]:
    instrument = edge.fit.instrument
    return {
        "absorber": edge.measurement.absorber,
        "taken": edge.measurement.spectrum.taken,
        "r_before": edge.r_before,
        "r_after": edge.r_after,
        "fine_structure_missed": None if edge.fit.difference else edge.unexplained,
        "shift_eV": instrument.shift,
        "gaussian_fwhm_eV": instrument.gaussian,
        "lorentzian_fwhm_eV": instrument.lorentzian,
        "onset_eV": instrument.onset,
        "damping_eV": instrument.damping,
        "scale": edge.scale,
        "noise": edge.fit.noise,
        "residual_over_noise": edge.residual_over_noise,
        "window_eV": edge.fit.energy[[0, -1]].tolist(),
    }


def _fit_section(outcome: Outcome, edge: EdgeResult, name: str) -> Section:
    fit, instrument = edge.fit, edge.fit.instrument
    outcome.tables[name] = pd.DataFrame(
        {
            "energy_eV": fit.energy,
            "measured": fit.mu,
            "start": edge.before,
            "refined": edge.after,
            "residual": fit.mu - edge.after,
            "zero": 0.0,
            "noise": fit.noise,
        }
    )
    text = (
        f"From {Path(edge.measurement.source).name} we took {edge.measurement.spectrum.taken}, and normalised it. "
        f"FEFF's spectrum is shifted by {instrument.shift:+.1f} eV, which takes up the scan's calibration too, and its "
        f"edge by {instrument.onset:+.1f} eV more. It is scaled by {edge.scale:.3f} and given a linear background. Its "
        f"broadening, as full widths, is a Lorentzian of {instrument.lorentzian:.1f} eV and a Gaussian that grows from "
        f"{instrument.gaussian:.1f} eV at the edge to {np.hypot(instrument.gaussian, instrument.damping):.1f} eV "
        f"at 50 eV above it. The residual is {edge.residual_over_noise:.1f} times the noise; the excess counts as the "
        "theory's error, and widens the error bars."
    )
    curves = [
        Curve(column="measured", label="measured", style="points"),
        Curve(column="start", label="FEFF, start", style="dashed"),
        Curve(column="refined", label="FEFF, refined", colour=0),
    ]
    residual = [
        Curve(column="residual", label="measured − FEFF"),
        Curve(column="zero", label="zero ± twice the noise", band="noise", style="reference"),
    ]
    axes: dict[str, Any] = {"table": name, "x": "energy_eV", "x_label": ENERGY}
    figures = [
        Figure(
            y_label="Δμ from the reference" if fit.difference else MU,
            curves=curves,
            caption="The fit. Both curves are FEFF's own.",
            **axes,
        ),
        Figure(
            y_label="residual in μ", curves=residual, caption="What the refined structure leaves unexplained.", **axes
        ),
    ]
    return Section(title=f"The fit at the {edge.measurement.absorber} edge", text=[text], figures=figures)


def _calculator(name: str) -> Any:
    if name == "emt":
        from ase.calculators.emt import EMT

        return EMT()
    try:
        from tblite.ase import TBLite
    except ImportError:
        raise AlxasError('refine.energy: xtb needs tblite. In the alxas checkout, run: pip install ".[xtb]"') from None
    return TBLite(verbosity=0)
