"""Labels the compounds in `compounds`, and fits the pretrained model's σ to those that are not held out.

    python scripts/pretrained.py

Labels that are already in `alxas/shipped` are kept. Without them it takes about 40 minutes on two cores.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import islice

import compounds
import numpy as np

import alxas
from alxas.dataset.template import Template
from alxas.files import SHIPPED
from alxas.models.calibration import calibrate
from alxas.models.pretrained.model import CALIBRATION, Pretrained
from alxas.spectra.grids import usual_edge

CALIBRATION_SITES = 109
WINDOW = (-5, 100)  # eV about the Fermi level


def template_for(site: alxas.Site, is_held_out: bool) -> Template:
    """To calibrate on, a crystal's scattering stops at its first shell, which spares most of FEFF's time."""
    template = Template.suited_to(site, usual_edge(site.atoms.numbers[site.index]))
    return template if is_held_out or template.radii.one_scf_cluster else template.with_card("FMS", ["3.0"])


def label(part: str, sites: Iterable[alxas.Site], workers: alxas.Workers, progress: alxas.Progress) -> None:
    by_template: dict[Template, list[alxas.Site]] = {}
    for site in sites:
        by_template.setdefault(template_for(site, part == "compounds_test"), []).append(site)
    with alxas.Store(SHIPPED / f"{part}.sqlite") as store:
        for template, own in by_template.items():
            with alxas.Labeller(alxas.Feff(workers, template=template), store) as labeller:
                labeller.label(own, progress)


def calibration(labels: list[alxas.Label]) -> dict:
    rows = []
    for one in labels:
        model = Pretrained(one.site.absorber, theory=one.theory)
        if model.refusal(one.site):  # its first shell lies beyond the radius
            continue
        prediction = model.predict([one.site])
        fermi = one.energy[one.curves.fermi_index]
        grid = np.linspace(fermi + WINDOW[0], min(fermi + WINDOW[1], prediction.energy[-1]), 300)
        ours = [np.interp(grid, prediction.energy, curve[0]) for curve in (prediction.mu, prediction.spread)]
        rows.append([one.on(grid), *ours])
    truth, mu, spread = np.array(rows).transpose(1, 0, 2)
    # The sites of one compound share their elements' potentials, so they are taken to err together.
    return asdict(replace(calibrate(truth, mu, spread, np.arange(len(mu))), correlation=1.0))


def main() -> None:
    with alxas.Progress.on_terminal() as progress, alxas.Workers() as workers:
        label("compounds", islice(compounds.calibration_sites(), CALIBRATION_SITES), workers, progress)
        label("compounds_test", compounds.held_out_sites(), workers, progress)
    CALIBRATION.write_text(json.dumps(calibration(alxas.shipped_labels("compounds"))) + "\n")


if __name__ == "__main__":
    main()
