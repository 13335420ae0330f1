"""Identification as a campaign: candidates and a scan from files, and a ranking to a report."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pandas as pd
from ase import Atoms

from alxas.analysis.identify import MOST_CANDIDATES, Identification, check_candidates, identify
from alxas.campaign.chi_figures import in_r
from alxas.campaign.context import Context, Outcome
from alxas.campaign.fit_files import write_curves, write_structures
from alxas.campaign.fit_report import distances_found, fit_outcome
from alxas.campaign.refinement import how_taken, is_a_scan
from alxas.campaign.schema import Campaign
from alxas.errors import AlxasError
from alxas.files import digest
from alxas.fitting.curves import DISTANCES, K_WEIGHT
from alxas.progress import Progress
from alxas.refine.measurement import Measurement, Observation
from alxas.report.content import Curve, Figure, Section, Table
from alxas.spectra.measured import read_spectrum
from alxas.structures.read import read_structures
from alxas.structures.sites import sites_of

_MOST_DRAWN = 6
_MOST_NAMED = 3


class IdentifyExperiment:
    like = None

    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.identify
        self.campaign = campaign
        self.settings = settings = campaign.identify
        spectrum = read_spectrum(settings.spectrum, settings.column)
        self.measurement = Measurement(spectrum, campaign.absorber, settings.window, source=settings.spectrum)
        self.observation = Observation.of(
            self.measurement, campaign.feff.stated_edge, (), settings.use, settings.temperature
        )
        self.edge = self.observation.scan.edge
        if all(map(is_a_scan, settings.structures)):
            raise AlxasError("Candidates are structures. To fit measured standards, give them to `alxas refine`.")
        self.unread: list[str] = []
        structures = read_structures(*settings.structures, as_is=campaign.as_is, on_bad=self.unread.append)
        self.structures = _named(islice(structures, MOST_CANDIDATES + 1))
        if not any(sites_of(atoms, campaign.absorber) for atoms in self.structures.values()):
            cause = self.unread[0] if self.unread and not self.structures else f"none has a {campaign.absorber} atom."
            raise AlxasError(f"There is no candidate to try: {cause}")
        check_candidates(self.structures, settings)
        self.fixed = {
            "the scan's digest": digest(spectrum.content),
            "the sample's temperature": self.observation.temperature,
        }
        progress.note(how_taken(self.observation, settings.temperature))
        for message in self.unread:
            progress.note(f"Skipped {message}")

    def run(self, context: Context) -> Outcome:
        settings = self.settings
        with context.laboratory() as laboratory:
            found = identify(
                self.structures, self.measurement, laboratory, settings, self.edge, settings.use, settings.temperature
            )
        first = found.candidates[0]
        assert first.refinement
        write_curves(context.folder.path, first.refinement)
        if first.fits:
            write_structures(context.folder.path, first.refinement)
        outcome = fit_outcome(first.refinement, [self.structures[first.name]])
        report = outcome.report
        report.title = f"Candidates for {Path(settings.spectrum).name}"
        report.answer = _answer(found, len(self.unread))
        report.warning = found.best is None
        report.headlines |= {"candidates": str(len(found.candidates)), "FEFF runs": str(found.feff_runs)}
        outcome.tables["candidates"] = found.table().round({"log_evidence": 1, "survey_log_evidence": 1, "r_factor": 4})
        text = [
            "Each candidate was refined, and is ranked by its evidence: the scan's probability under it, against which "
            "any freedom that it had to use counts. A difference of 3 in the logarithm means odds of 20 to 1. The "
            f"survey fits the EXAFS alone, with no FEFF. The shells and all that follows are of {first.name}.",
            *(f"Not read: {message}" for message in self.unread),
        ]
        headings = {"log_evidence": "ln evidence", "survey_log_evidence": "in the survey"}
        shown = Table(table="candidates", caption="The best first.", headings=headings, hidden=["rank"])
        ranking = [Section(title="The ranking", text=text, tables=[shown])]
        if figures := _fits_drawn(outcome, found):
            ranking.append(Section(title="Each candidate's fit", figures=figures))
        report.sections[:0] = ranking
        outcome.summary |= {
            "best": found.best,
            "as_good": found.as_good,
            "fit_ok": first.fits,
            "feff_runs": found.feff_runs,
        }
        return outcome


def _named(structures: Iterable[Atoms]) -> dict[str, Atoms]:
    """By their files' names; with the folder or the frame where that is needed to tell them apart."""
    by_origin = {atoms.info["origin"]: atoms for atoms in structures}
    origins = [origin.rpartition(", frame ") for origin in by_origin]
    frames = Counter(file for file, _, _ in origins)
    files = Counter(Path(file).name for file in frames)
    names = [
        (Path(file).name if files[Path(file).name] == 1 else file) + f", frame {frame}" * (frames[file] > 1)
        for file, _, frame in origins
    ]
    return dict(zip(names, by_origin.values(), strict=True))


def _fits_drawn(outcome: Outcome, found: Identification) -> list[Figure]:
    """The first candidates' transforms, each over the scan's; nothing without EXAFS."""
    tables = []
    for candidate in found.candidates[:_MOST_DRAWN]:
        if curves := candidate.refinement and candidate.refinement.edges[0].exafs:
            measured, refined = (abs(curves.transform(curves.chi(mu))) for mu in (curves.measured, curves.refined))
            tables.append(
                pd.DataFrame({"name": candidate.name, "R_A": DISTANCES, "measured": measured, "fit": refined})
            )
    if not tables:
        return []
    outcome.tables["candidates_R"] = pd.concat(tables)
    lines = [Curve(column="measured", label="measured", style="reference"), Curve(column="fit", label="fit", colour=1)]
    figure = in_r("candidates_R", lines, K_WEIGHT, "Each candidate's best fit to the EXAFS, offset.")
    return [figure.model_copy(update={"kind": "waterfall", "by": "name"})]


def _answer(found: Identification, unread: int) -> str:
    first = found.candidates[0]
    untried = found.untried
    if found.best is None:
        answer = (
            f"None of the candidates fits the scan. The nearest is {first.name}: {first.remark.rstrip('.')}. "
            "The sample may be another compound, or a mixture."
        )
    elif found.as_good:
        answer = f"{found.best} fits best, but the scan cannot tell it from {' or '.join(found.as_good)}."
    else:
        assert first.refinement
        rivals = len(found.candidates) - len(untried) - 1
        lead = f", and is clearly the likeliest of the {rivals + 1} tried" if rivals else ""
        answer = f"{found.best} fits the scan{lead}. {distances_found(first.refinement)}"
    if untried:
        more = f" and {len(untried) - _MOST_NAMED} more" if len(untried) > _MOST_NAMED else ""
        answer += f" Not tried, and so not ruled out: {', '.join(untried[:_MOST_NAMED])}{more}."
    if unread:
        answer += f" Not read, and so not ruled out: {unread} more."
    return f"{answer} The report gives the reasons." if untried or unread else answer
