from typing import Annotated

import typer

from alxas.cli import options


def tune(
    dataset: options.Dataset,
    absorber: options.Absorbers,
    out: options.OutFolder,
    recipe: options.Recipe = "ridge",
    metrics: Annotated[
        list[str] | None, typer.Option(help="To record, such as: mae derivative_rmse peak_error.")
    ] = None,
    best_model_selection: Annotated[
        list[str] | None, typer.Option(help="To choose by. Default: mae derivative_mae.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=[A,B]", help="Values to try; one value fixes the key.")
    ] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Try only so many points of the grid, at random.")] = None,
    theory: options.Theory = None,
    resources: options.ResourcesFile = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Search a recipe's settings, and keep the best model."""
    import numpy as np

    from alxas.dataset.exchange import read_labels
    from alxas.progress import Progress
    from alxas.settings_text import with_overrides
    from alxas.structures.sites import element
    from alxas.training import tuning

    given = with_overrides({}, overrides or [])
    search = tuning.GridSearch(
        recipe=recipe.lower(),
        absorbers=[element(one) for one in absorber.split(",")],
        space={key: value if isinstance(value, list) else [value] for key, value in given.items()},
        metrics=_words(metrics) or tuning.GridSearch.metrics,
        selection=_words(best_model_selection) or tuning.GridSearch.selection,
        trials=trials,
        seed=seed,
        device=device,
    )
    labels = read_labels(dataset, theory_id=theory, theory_of=search.absorbers[0])
    with Progress.on_terminal() as progress, options.dispatch_from(resources) as dispatch:
        best = tuning.tune(search, labels, out, dispatch, progress)
    chosen = ", ".join(f"{key} = {best['settings'][key]}" for key in search.whole_space)
    scored = ", ".join(f"{name} = {np.float64(best['metrics'][name]):.4g}" for name in search.selection)
    print(f"The best trial has {chosen}: {scored}.\nWrote trials.csv, best.json and model to {out}.")


def _words(given: list[str] | None) -> list[str]:
    return [word.lower() for text in given or [] for word in text.replace(",", " ").split()]


def with_lists_joined(arguments: list[str]) -> list[str]:
    """Lets `--metrics a b` take several words, which the parser cannot do by itself."""
    joined: list[str] = []
    for word in arguments:
        if joined[-2:-1] in (["--metrics"], ["--best-model-selection"]) and word.isidentifier():
            joined[-1] += f",{word}"
        else:
            joined.append(word)
    return joined
