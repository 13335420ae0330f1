from pathlib import Path
from typing import Annotated

import typer

from alxas.cli import options
from alxas.errors import AlxasError


def distil(
    structures: options.Structures,
    absorber: options.Absorber,
    out: options.OutFolder,
    teacher: options.ModelSource = "scattering",
    copies: Annotated[int, typer.Option(min=0, help="Distorted copies of each structure.")] = 0,
    delta: Annotated[float, typer.Option(min=0, max=0.3, help="The largest distortion, in Å.")] = 0.1,
    labels: Annotated[
        Path | None, typer.Option(help="FEFF labels of other geometries, to calibrate σ against FEFF.")
    ] = None,
    overrides: options.Overrides = None,
    as_is: options.AsIs = False,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Teach a fast model a slower one's spectra of your structures."""
    import numpy as np

    from alxas.dataset.exchange import read_labels
    from alxas.models.checkpoint import claim_model_folder
    from alxas.models.direct.model import Direct
    from alxas.models.direct.network import DirectSettings
    from alxas.models.storage import load_model, save_model
    from alxas.progress import Progress
    from alxas.settings_text import with_overrides
    from alxas.structures.read import read_structures
    from alxas.training import distillation

    if out.resolve() == Path(teacher).resolve():
        raise AlxasError(f"The student would replace its teacher in {out}. Choose another folder.")
    student = Direct(absorber, DirectSettings.checked(with_overrides({}, overrides or []), "direct settings"), device)
    claim_model_folder(out, student.absorber)
    model = load_model(teacher, absorber, device)
    rng = np.random.default_rng(seed)
    checks = read_labels(labels, absorber) if labels else []
    with Progress.on_terminal() as progress:
        skips = options.Skips(progress)
        sites = distillation.variations(
            read_structures(*structures, as_is=as_is, on_bad=skips), absorber, copies, delta, rng
        )
        taught = list(distillation.lessons(model, sites, skips, progress))
        skips.close(bool(taught))
        distillation.distil(student, taught, checks, rng, progress)
    save_model(student, out)
    print(f"Trained the direct model on {len(taught):,} of the teacher's spectra, and wrote it to {out}.")
