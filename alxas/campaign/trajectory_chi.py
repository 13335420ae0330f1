"""A trajectory's average χ(k), in its folder and its report."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from alxas.campaign.chi_figures import in_k, in_r, transform_caption
from alxas.campaign.context import Context, Outcome
from alxas.dataset.labels import Label
from alxas.files import write_text
from alxas.fitting.curves import DISTANCES
from alxas.loop.engine import Loop
from alxas.models.chi_average import K_RANGE, MeanChi, SiteSample
from alxas.models.exafs import ChiModel
from alxas.report.content import Curve, Figure, Section
from alxas.spectra.exafs import fourier_matrix
from alxas.spectra.write import format_xdi
from alxas.structures.sites import Site

_K_WEIGHT = 2
_MOST_LABELS = 32


class ChiAverage:
    """Takes the phase shifts from labels of the trajectory itself, where there are any."""

    def __init__(self, context: Context, loop: Loop, like: Site) -> None:
        assert context.campaign.trajectory
        self.context = context
        self.wanted = context.campaign.trajectory.chi
        self.sample = None
        if self.wanted is False:
            return
        model = _model_for(like, loop.labels) or _model_for(like, context.known)
        if self.wanted and (model is None or model.refusal(like)):
            model = _model_for(like, context.label([like]))
        if model:
            self.sample = SiteSample(model, context.rng("paths"))

    def add(self, frame: Sequence[Site]) -> None:
        if self.sample:
            self.sample.add(frame)

    def add_to(self, outcome: Outcome) -> MeanChi | None:
        """Writes `average.chi` and its section; or says why there is none."""
        sample = self.sample
        if sample is None or sample.refusal:
            if self.wanted is not False:
                outcome.report.answer += f" There is no χ(k): {self._why_none()}"
            return None
        mean = sample.mean(self.context.progress)
        model = sample.model
        columns = {"k": mean.k, "chi": mean.chi, "sampling_sigma": mean.sampling_sigma}
        notes = ["The only disorder is that of the frames.", *model.notes()]
        write_text(self.context.folder.path / "average.chi", format_xdi(model.absorber, model.edge, columns, notes))

        error = mean.share(mean.sampling_sigma)
        outcome.summary |= {"chi_sites": mean.sites, "chi_sampling_error": error}
        accuracy = f"with a sampling error of {error:.1%}" if mean.sites > 1 else "from one site alone"
        outcome.report.answer += f" average.chi has χ(k), {accuracy}."
        outcome.report.files["average.chi"] = "χ(k) with S0² = 1, for Athena and Larch"
        text = (
            f"The mean over {mean.sites:,} of the {sample.seen:,} sites, drawn at random. The sampling error is that "
            f"of k²χ from k = {K_RANGE[0]:g} to {K_RANGE[1]:g} Å⁻¹, by block averages. The only disorder is that of "
            "the frames: classical dynamics lacks the zero-point motion, and so damps stiff bonds too little. S0² is "
            "1, and k counts from FEFF's Fermi level."
        )
        paragraphs = [text, *model.notes()[1:]]  # the first note is a header for the file
        shown = {name: values[mean.in_range] for name, values in columns.items()}
        curves = [Curve(column="chi", label="average", band="sampling_sigma")]
        figures = chi_figures(outcome, "chi", shown, curves, "The average EXAFS, with twice its sampling error.")
        outcome.report.sections.append(Section(title="The average EXAFS", text=paragraphs, figures=figures))
        return mean

    def _why_none(self) -> str:
        if self.sample and self.sample.refusal:
            return self.sample.refusal
        if self.wanted:
            return "FEFF left no phase shifts for it. Use the built-in FEFF, and a new folder."
        return "no label has its phase shifts. Set trajectory.chi=true, which takes one FEFF run."


def chi_figures(
    outcome: Outcome, name: str, columns: Mapping[str, np.ndarray], curves: list[Curve], caption: str
) -> list[Figure]:
    """k²χ(k) and |χ(R)|, with their tables. `columns` holds k, and the curves' unweighted χ."""
    k = columns["k"]
    weighted = {column: values * k**_K_WEIGHT for column, values in columns.items()}
    outcome.tables[f"{name}_k"] = pd.DataFrame(weighted | {"k": k})
    transform = fourier_matrix(k, DISTANCES, _K_WEIGHT)
    magnitudes = {curve.column: np.abs(transform @ columns[curve.column]) for curve in curves}
    outcome.tables[f"{name}_R"] = pd.DataFrame({"R_A": DISTANCES} | magnitudes)
    without_bands = [curve.model_copy(update={"band": None}) for curve in curves]
    return [
        in_k(f"{name}_k", curves, _K_WEIGHT, caption),
        in_r(f"{name}_R", without_bands, _K_WEIGHT, transform_caption(k[0], k[-1])),
    ]


def _model_for(like: Site, labels: Sequence[Label]) -> ChiModel | None:
    """From those of the newest labels that have the most elements."""
    newest = [label for label in labels if label.site.absorber == like.absorber][-_MOST_LABELS:]
    curves = [found for label in newest if (found := label.exafs_curves)]
    if not curves:
        return None
    fullest = max((one.numbers for one in curves), key=len)
    return ChiModel([one for one in curves if one.numbers == fullest], newest[0].theory)
