"""Rebuilds the labels and models in `alxas/shipped`. Needs the qm9 extra.

    python scripts/rebuild.py [STAGE...] [--absorbers C N O] [--device cpu]

The stages are inputs, labels, scattering, direct and any_element. Labels that are already there are kept: delete the
.sqlite files to compute them anew.
"""

import argparse
from collections.abc import Iterator
from itertools import islice

import free_atoms
import library
import numpy as np
import pretrained

import alxas
from alxas.campaign.distortion import held_out_distortions, paper_sites
from alxas.campaign.schema import Distortion
from alxas.files import SHIPPED
from alxas.structures.qm9 import DISTORTION_SITES, is_reserved, qm9_molecules
from alxas.structures.xyz import format_frame
from alxas.training import distillation

LABELS_PER_ABSORBER = 440
LESSONS = {"C": 80_000, "N": 32_000, "O": 28_000}
_SMALL = {"members": 1, "batch_size": 512, "steps": 6000, "weight_decay": 0.03}
STUDENTS = {"C": _SMALL | {"width": 320, "steps": 20_000, "weight_decay": 0.015}, "N": _SMALL, "O": _SMALL}


def inputs(*_: object) -> None:
    free_atoms.main()
    molecules = {atoms.info["name"]: atoms for atoms in qm9_molecules(lambda qm9_id: qm9_id in DISTORTION_SITES)}
    frames = [format_frame(molecules[name], {"name": name}) for name in (f"qm9_{one}" for one in DISTORTION_SITES)]
    (SHIPPED / "distortion_molecules.extxyz").write_bytes(b"".join(frames))


def labels(_: argparse.Namespace, progress: alxas.Progress) -> None:
    plans = {
        "train": library.training_sites(LABELS_PER_ABSORBER),
        "distortion": held_out_distortions(paper_sites("C"), Distortion()),
        "test": library.reserved_sites(),
    }
    with alxas.Workers() as workers:
        for part, sites in plans.items():
            with (
                alxas.Store(SHIPPED / f"{part}.sqlite") as store,
                alxas.Labeller(alxas.Feff(workers), store) as labeller,
            ):
                labeller.label(sites, progress)
            progress.note(f"{part}: {labeller.tally}")


def scattering(arguments: argparse.Namespace, progress: alxas.Progress) -> None:
    for absorber in arguments.absorbers:
        model = alxas.new_model("scattering", absorber, device=arguments.device)
        defaults = model.settings
        model.settings = defaults.model_copy(update={"tuning_steps": 120, "calibration_sites": 500})
        model.fit(alxas.shipped_labels(), np.random.default_rng(0), progress)
        model.settings = defaults
        alxas.save_model(model, SHIPPED / "scattering" / absorber)


def lesson_sites(absorber: str) -> Iterator[alxas.Site]:
    """Up to two sites a molecule, a quarter of them distorted. Molecules with FEFF labels are kept for calibration."""
    rng = np.random.default_rng(3)
    labelled = {label.site.name for label in alxas.shipped_labels(absorber=absorber)}
    molecules = [atoms for atoms in qm9_molecules(lambda qm9_id: not is_reserved(qm9_id)) if absorber in atoms.symbols]
    # Small molecules are few, and users bring them, so they come first and are taught in many distortions.
    small = [atoms for atoms in molecules if (atoms.numbers > 1).sum() <= 5]
    yield from islice(
        distillation.variations((small[row] for row in rng.permutation(len(small))), absorber, 3, 0.1, rng), 2000
    )
    for row in rng.permutation(len(molecules)):
        if (atoms := molecules[row]).info["name"] not in labelled:
            sites = alxas.sites_of(
                alxas.distort(atoms, rng.uniform(0, 0.1), rng) if rng.random() < 0.25 else atoms, absorber
            )
            yield from (sites[pick] for pick in rng.permutation(len(sites))[:2])


def direct(arguments: argparse.Namespace, progress: alxas.Progress) -> None:
    for absorber in arguments.absorbers:
        teacher = alxas.load_model("scattering", absorber, arguments.device)
        taught = list(
            distillation.lessons(teacher, islice(lesson_sites(absorber), LESSONS[absorber]), progress.note, progress)
        )
        student = alxas.new_model("direct", absorber, STUDENTS[absorber], arguments.device)
        distillation.distil(
            student, taught, alxas.shipped_labels(absorber=absorber), np.random.default_rng(0), progress
        )
        alxas.save_model(student, SHIPPED / "direct" / absorber)


def any_element(*_: object) -> None:
    pretrained.main()


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (inputs, labels, scattering, direct, any_element)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=list(stages))
    parser.add_argument("--absorbers", nargs="+", default=library.ABSORBERS)
    parser.add_argument("--device")
    options = parser.parse_args()
    with alxas.Progress.on_terminal() as shown:
        for name in options.stages:
            stages[name](options, shown)
