from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from alxas.cli import options
from alxas.errors import AlxasError

app = options.group("Import, export, describe and audit labels.")


@app.command("import")
def import_(
    sources: Annotated[
        list[Path], typer.Argument(help="Labelled extended XYZ, stores, FEFF run folders or XANESNET folders.")
    ],
    dataset: options.Store,
) -> None:
    """Add labels that were made elsewhere to a store."""
    from alxas.dataset.exchange import stream_labels, writable_store
    from alxas.dataset.xanesnet import read_paired_folders
    from alxas.oracle.run_folders import read_run_folders
    from alxas.progress import Progress

    with Progress.on_terminal() as progress, progress.bar("labels") as advance:
        skips, read, added = options.Skips(progress), 0, 0
        results = chain.from_iterable(
            chain(read_run_folders(source, skips), read_paired_folders(source, skips))
            if source.is_dir()
            else stream_labels(source, skips)
            for source in sources
        )
        if batch := list(islice(results, 1000)):
            with writable_store(dataset) as store:
                while batch:
                    read = read + len(batch)
                    added = added + store.add(batch, imported=True)
                    advance(len(batch))
                    batch = list(islice(results, 1000))
        skips.close(read > 0)
    print(f"Added {added:,} labels to {dataset}, of {read:,} results read.")
    info(dataset)


@app.command()
def export(
    store: options.Dataset, out: Annotated[Path, typer.Option("--out", "-o", help="An .extxyz or .extxyz.gz file.")]
) -> None:
    """Write a store's labels as labelled extended XYZ."""
    from alxas.dataset.exchange import stream_labels, write_labels

    print(f"Wrote {write_labels(stream_labels(store), out):,} labels to {out}.")


@app.command()
def info(
    store: options.Dataset, as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False
) -> None:
    """Count a dataset's labels and failures, by theory and absorber."""
    import json
    from collections import Counter

    from alxas.dataset.exchange import as_store

    with as_store(store) as opened:
        contents = opened.contents()
        failures = Counter(failure.reason for failure in opened.failures())
    if as_json:
        return print(json.dumps({"contents": contents, "failures": failures}, indent=1))
    for theory in dict.fromkeys(row["theory"] for row in contents):
        rows = [row for row in contents if row["theory"] == theory]
        print(f"theory {theory}\n  engine: {rows[0]['engine']}\n  recipe: {rows[0]['recipe']}")
        for row in rows:
            print(
                f"  {row['absorber']}: {row['labels']:,} labels ({row['with_phase_shifts']:,} with phase shifts) "
                f"and {row['failures']:,} failures, of {row['molecules']:,} molecules"
            )
    for reason, count in failures.most_common(10):
        print(f"{count:,} failed: {reason}")
    if not contents:
        print("The dataset is empty.")


@app.command()
def audit(
    dataset: options.Dataset,
    absorber: options.Absorber,
    recipe: Annotated[
        str | None, typer.Option(help="By default scattering where the labels allow it, and else ridge.")
    ] = None,
    factor: Annotated[float, typer.Option(help="List labels that are off by so many σ.")] = 4.0,
    rerun: Annotated[
        Path | None, typer.Option(help="Compute the listed sites again with FEFF, into this new store.")
    ] = None,
    feff_command: options.FeffCommand = None,
    theory: options.Theory = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """List labels that a confident model, not trained on them, disagrees with (the paper's appendix E)."""
    import numpy as np

    from alxas.campaign.reruns import differences_from_new_runs
    from alxas.dataset.exchange import read_labels
    from alxas.models.registry import recipe_for
    from alxas.progress import Progress
    from alxas.training.audit import suspects

    if rerun and rerun.exists():
        raise AlxasError(f"{rerun} exists already, and its labels would not be computed again. Name a new store.")
    labels = read_labels(dataset, absorber, theory)
    recipe = recipe or recipe_for(labels, otherwise="ridge")
    with Progress.on_terminal() as progress:
        found = suspects(labels, recipe, np.random.default_rng(seed), factor, device, progress)
        lines = [
            f"{one.label.site.name} atom {one.label.site.index}: error {one.error:.4f}, σ {one.sigma:.4f}"
            for one in found
        ]
        if rerun and found:
            notes = differences_from_new_runs([one.label for one in found], rerun, feff_command, progress)
            lines = [f"{line}; {note}" for line, note in zip(lines, notes, strict=True)]
    print(f"{len(found):,} of {len(labels):,} labels disagree with the {recipe} model.", *lines, sep="\n")
