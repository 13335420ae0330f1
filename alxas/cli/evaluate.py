from typing import Annotated

import typer

from alxas.cli import options


def evaluate(
    dataset: options.Dataset,
    absorber: options.Absorbers,
    model: options.ModelSource = "scattering",
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
    theory: options.Theory = None,
    device: options.Device = None,
) -> None:
    """Score a model on labels. Give it molecules that it was not trained on."""
    import orjson

    from alxas.dataset.exchange import read_labels
    from alxas.models.storage import load_model
    from alxas.progress import Progress
    from alxas.training.evaluation import evaluate as evaluate_models

    models = [load_model(model, one, device) for one in absorber.split(",")]
    with Progress.on_terminal() as progress:
        skips = options.Skips(progress)
        labels = read_labels(dataset, theory_id=theory, on_bad=skips, theory_of=models[0].absorber)
        skips.close(True)
        table = evaluate_models(models, labels, progress)
    if as_json:
        return print(orjson.dumps(table, option=orjson.OPT_INDENT_2).decode())
    for name, value in table.items():
        if len(models) > 1 or not name.endswith(("_average", *"0123456789")):
            print(f"{name:28}{value:.4g}" if isinstance(value, float) else f"{name:28}{value}")
