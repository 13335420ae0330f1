from typing import Annotated

import typer

from alxas.cli import options


def train(
    dataset: options.Dataset,
    absorber: options.Absorber,
    out: options.OutFolder,
    recipe: Annotated[
        str | None, typer.Option(help="scattering, direct, ridge or paper. By default the first that applies.")
    ] = None,
    overrides: options.Overrides = None,
    theory: options.Theory = None,
    resources: options.ResourcesFile = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Fit a model to labels."""
    import numpy as np

    from alxas.dataset.exchange import read_labels
    from alxas.models.checkpoint import claim_model_folder
    from alxas.models.registry import new_model, recipe_for, recipe_named
    from alxas.models.storage import save_model
    from alxas.progress import Progress
    from alxas.settings_text import with_overrides
    from alxas.structures.sites import element

    claim_model_folder(out, element(absorber))
    recipe = recipe and recipe_named(recipe).recipe
    with Progress.on_terminal() as progress, options.dispatch_from(resources) as dispatch:
        skips = options.Skips(progress)
        labels = read_labels(dataset, theory_id=theory, on_bad=skips, theory_of=absorber)
        skips.close(True)
        model = new_model(recipe or recipe_for(labels), absorber, with_overrides({}, overrides or []), device)
        model.dispatch = dispatch
        model.fit(labels, np.random.default_rng(seed), progress)
    save_model(model, out)
    print(
        f"Trained the {model.recipe} model on {model.domain.labels:,} {model.absorber} labels, and wrote it to {out}."
    )
