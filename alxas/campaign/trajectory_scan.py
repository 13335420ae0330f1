"""A trajectory's averages, laid over a measured scan."""

from pathlib import Path

import numpy as np
import pandas as pd

from alxas.campaign.chi_figures import even_k
from alxas.campaign.context import Outcome
from alxas.campaign.schema import Campaign
from alxas.campaign.sections import ENERGY, MU
from alxas.campaign.trajectory_chi import chi_figures
from alxas.errors import AlxasError
from alxas.files import write_text
from alxas.fitting.overlay import E0_REACH, exafs_overlay, near_edge_overlay
from alxas.fitting.scan import Scan
from alxas.models.chi_average import K_RANGE, MeanChi
from alxas.progress import Progress
from alxas.report.content import Curve, Figure, Section
from alxas.report.page import FOR_A_PAPER
from alxas.spectra.measured import read_spectrum
from alxas.spectra.write import format_xdi
from alxas.structures.sites import Site

_CURVES = [Curve(column="measured", label="measured", style="reference"), Curve(column="average", label="average")]
_USUAL_S02 = (0.65, 1.15)  # the physical 0.7 to 1, with the error of a normalisation


def read_scan(campaign: Campaign, like: Site, progress: Progress) -> Scan | None:
    """Before any FEFF runs, so that a wrong file costs nothing."""
    settings = campaign.trajectory
    if settings is None or settings.spectrum is None:
        return None
    spectrum = read_spectrum(settings.spectrum, settings.column)
    try:
        scan = Scan.of(spectrum, campaign.absorber, campaign.feff.stated_edge, set(like.atoms.symbols))
    except AlxasError as error:
        raise AlxasError(f"{settings.spectrum}: {error}") from None
    progress.note(f"{settings.spectrum}: took {spectrum.taken}; the {scan.absorber} {scan.edge} edge.")
    return scan


def add_scan(outcome: Outcome, folder: Path, scan: Scan, average: pd.DataFrame, chi: MeanChi | None) -> None:
    """The comparison goes first, in the report and in its answer."""
    report, section = outcome.report, Section(title="Against the measurement")
    report.sections.insert(0, section)
    near_edge = _add_near_edge(outcome, section, folder, scan, average)
    exafs = _add_exafs(outcome, section, folder, scan, chi) if chi else ""
    report.answer = f"{exafs or near_edge} {report.answer}".strip()
    report.panels = section.figures
    if report.panels:
        report.files[FOR_A_PAPER[0]] = "the scan and the average as one figure, for a paper"


def _add_near_edge(outcome: Outcome, section: Section, folder: Path, scan: Scan, average: pd.DataFrame) -> str:
    """Returns its verdict, if it has one."""
    try:
        overlay = near_edge_overlay(scan, average["energy_eV"].to_numpy(), average["mu"].to_numpy())
    except AlxasError as error:  # a scan made for its EXAFS may stride over the edge
        section.text.append(f"The near edge is not compared: {error}")
        return ""
    outcome.summary |= {"energy_shift_eV": overlay.shift, "mu_r_factor": overlay.r_factor}
    section.text.append(
        f"To meet the scan, the average μ(E) is shifted by {overlay.shift:+.1f} eV, broadened by a Gaussian of "
        f"{overlay.broadening:.1f} eV and multiplied by {overlay.scale:.2f}. The R-factor is {overlay.r_factor:.2g}."
    )
    columns = {"energy eV": overlay.energy, "mu": overlay.measured, "average": overlay.computed}
    write_text(folder / "curves" / "measured.xmu", format_xdi(scan.absorber, scan.edge, columns))
    table = {"energy_eV": overlay.energy, "measured": overlay.measured, "average": overlay.computed}
    outcome.tables["measured_mu"] = pd.DataFrame(table)
    caption = "The scan, flattened and with a unit edge step, and the average."
    section.figures.append(
        Figure(table="measured_mu", x="energy_eV", x_label=ENERGY, y_label=MU, curves=_CURVES, caption=caption)
    )
    outcome.report.headlines["R-factor of μ(E)"] = f"{overlay.r_factor:.2g}"
    return f"The average meets the scan's μ(E) with an R-factor of {overlay.r_factor:.2g}."


def _add_exafs(outcome: Outcome, section: Section, folder: Path, scan: Scan, chi: MeanChi) -> str:
    """Returns its verdict, if it has one."""
    overlay = exafs_overlay(scan, chi.k, chi.chi)
    if overlay is None:
        section.text.append(f"The scan has no EXAFS to compare: its usable range ends at k = {scan.k_max:.1f} Å⁻¹.")
        return ""
    shown = overlay.up_to(K_RANGE[1])
    outcome.summary |= {"e0_eV": overlay.e0, "s02": overlay.s02, "chi_r_factor": shown.r_factor}
    fitted = f"E0 = {overlay.e0:.1f} eV and S0² = {overlay.s02:.2f}"
    sentences = [f"The average meets the scan's k²χ with an R-factor of {shown.r_factor:.2g}, at {fitted}."]
    if not _USUAL_S02[0] <= overlay.s02 <= _USUAL_S02[1]:
        sentences.append("No atom has that S0²: the simulation's neighbours or disorder differ from the sample's.")
    if abs(overlay.e0 - scan.position) > E0_REACH - 1:
        sentences.append("That E0 is too far from the edge: the simulation's distances differ from the sample's.")
    verdict = " ".join(sentences)
    outcome.report.warning |= len(sentences) > 1
    outcome.report.headlines["R-factor of k²χ"] = f"{shown.r_factor:.2g}"
    section.text.append("For χ(k), only E0, S0² and the scan's smooth background are fitted.")

    k = even_k(overlay.k[-1])
    columns = {"k": k, "chi": np.interp(k, overlay.k, overlay.measured, left=0)}
    columns["average"] = overlay.s02 * np.interp(k, chi.k, chi.chi)
    notes = [f"E0 = {overlay.e0:.2f} eV. The average is multiplied by S02 = {overlay.s02:.3f}."]
    write_text(folder / "curves" / "measured.chi", format_xdi(scan.absorber, scan.edge, columns, notes))
    table = {"k": shown.k, "measured": shown.measured, "average": shown.computed}
    section.figures += chi_figures(outcome, "measured", table, _CURVES, f"The scan and the average, with {fitted}.")
    return verdict
