from collections import Counter
from collections.abc import Iterable
from itertools import batched, chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from alxas.cli import options
from alxas.errors import AlxasError

if TYPE_CHECKING:
    from alxas.dataset.labels import Result
    from alxas.dataset.store import Store

_LABELS_AT_ONCE = 1000
app = options.group("Import, export, describe and audit labels.")


@app.command("import")
def import_(
    sources: Annotated[
        list[Path], typer.Argument(help="Labelled extended XYZ, stores, FEFF run folders or XANESNET folders.")
    ],
    dataset: options.Store,
) -> None:
    """Add labels that were made elsewhere to a store."""
    from alxas.dataset.exchange import writable_store
    from alxas.progress import Progress

    with Progress.on_terminal() as progress, progress.bar("labels") as advance:
        skips, read, added = options.Skips(progress), 0, 0
        results = chain.from_iterable(_results_in(source, skips) for source in sources)
        batches = batched(results, _LABELS_AT_ONCE, strict=False)
        if not (first := next(batches, ())):
            skips.close(anything_left=False)
        with writable_store(dataset) as store:
            for batch in chain([first], batches):
                read += len(batch)
                added += store.add(batch, imported=True)
                advance(len(batch))
            description = _description(store)
        skips.close(anything_left=True)
    print(f"Added {added:,} labels to {dataset}, of {read:,} results read.\n{description}")


def _results_in(source: Path, skips: options.Skips) -> Iterable[Result]:
    if not source.is_dir():
        from alxas.dataset.exchange import stream_labels

        return stream_labels(source, skips)
    from alxas.dataset.xanesnet import read_paired_folders
    from alxas.oracle.foreign_runs import read_run_folders

    return chain(read_run_folders(source, skips), read_paired_folders(source, skips))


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

    from alxas.dataset.exchange import as_store

    with as_store(store) as opened:
        if as_json:
            print(json.dumps({"contents": opened.contents(), "failures": _reasons(opened)}, indent=1))
        else:
            print(_description(opened))


def _reasons(store: Store) -> Counter[str]:
    return Counter(failure.reason for failure in store.failures())


def _description(store: Store) -> str:
    by_theory = itemgetter("theory")
    lines = []
    for theory, group in groupby(sorted(store.contents(), key=by_theory), by_theory):
        rows = list(group)
        lines += [f"theory {theory}", f"  engine: {rows[0]['engine']}", f"  recipe: {rows[0]['recipe']}"]
        lines += [
            f"  {row['absorber']}: {row['labels']:,} labels ({row['with_phase_shifts']:,} with phase shifts) "
            f"and {row['failures']:,} failures, of {row['molecules']:,} molecules"
            for row in rows
        ]
    lines += [f"{count:,} failed: {reason}" for reason, count in _reasons(store).most_common(10)]
    return "\n".join(lines) or "The dataset is empty."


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
