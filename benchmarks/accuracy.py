"""Errors and error bars. python benchmarks/accuracy.py PART... [--data FOLDER]

scattering, direct: the shipped models on reserved QM9 molecules.
cu, fe: the direct recipe with default settings.
labels, paper: our FEFF and the paper's recipe against independent labels.
The last four read FOLDER; docs/benchmarks.md says what it holds.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import alxas
from alxas.dataset.labels import spectra_on
from alxas.spectra.grids import grid_for


def show(title: str, comparison, *names: str) -> None:
    scores = "  ".join(f"{name} {value:.4g}" for name, value in alxas.scores(comparison, names).items())
    print(f"{title:34}n {len(comparison.truth):<5}{scores}", flush=True)


def shipped(recipe: str) -> None:
    for absorber in "CNO":
        labels = alxas.shipped_labels("test", absorber)
        comparison = alxas.Comparison.of(alxas.load_model(recipe, absorber), labels)
        deltas = np.array([label.site.delta for label in labels])
        show(f"{recipe} {absorber} relaxed", comparison[deltas == 0], "log_error", "mae", "peak_error")
        show(f"{recipe} {absorber} distorted", comparison[deltas > 0], "log_error")
        if (deltas == 0.1).any():
            show(f"{recipe} {absorber} distorted by 0.1 Å", comparison[deltas == 0.1], "log_error")
        show(f"{recipe} {absorber} together", comparison, "coverage", "rank_correlation")
        show(f"{recipe} {absorber} molecular", comparison.molecular(labels), "mae", "coverage")


def trained(recipe: str, train, settings=None):
    model = alxas.new_model(recipe, train[0].site.absorber, settings)
    start = time.perf_counter()
    cpu = time.process_time()
    model.fit(train, np.random.default_rng(0))
    print(
        f"{recipe} on {len(train)} labels: {time.perf_counter() - start:.0f} s, {time.process_time() - cpu:.0f} CPU s"
    )
    return model


def public(name: str, data: Path) -> None:
    train = alxas.read_labels(data / f"{name}_train.extxyz.gz")
    if name == "cu":
        test = alxas.read_labels(data / "cu_val.extxyz.gz")
    else:
        train, test = alxas.split(train, 0.08, np.random.default_rng(1))
    show(name, alxas.Comparison.of(trained("direct", train), test), "median_mse", "coverage", "rank_correlation")


def labels(data: Path) -> None:
    theirs = alxas.read_labels(data / "qm9_small.extxyz.gz")
    theirs = [theirs[row] for row in np.random.default_rng(0).permutation(len(theirs))[:20]]
    with alxas.Workers() as workers:
        ours = [job.result() for job in [alxas.Feff(workers).submit(label.site) for label in theirs]]
    grids = [grid_for(label.site.absorber, [label.energy]) for label in theirs]
    errors = [np.abs(a.on(grid) - b.on(grid)).mean() for a, b, grid in zip(ours, theirs, grids, strict=True)]
    print(f"our labels against theirs: mean {np.mean(errors):.1e}, worst {max(errors):.1e}")


def paper(data: Path) -> None:
    """Also the time that the direct recipe takes to reach the same error on the same labels."""
    train = alxas.read_labels(data / "qm9_small.extxyz.gz", "C")
    start = time.process_time()
    test = [
        label
        for label in alxas.shipped_labels("test", "C")
        if (label.site.atoms.numbers > 1).sum() == 9 and not label.site.delta
    ]
    comparison = alxas.Comparison.of(model := trained("paper", train), test)
    seconds = time.process_time() - start
    show("paper, sites", comparison, "mae", "log_error")
    show("paper, molecules", comparison.molecular(test), "mae")
    for steps in (25, 50, 100, 200, 400, 800):
        start = time.process_time()
        student = trained("direct", train, {"members": 1, "steps": steps})
        ours = time.process_time() - start
        error = np.abs(student.predict([label.site for label in test]).mu - spectra_on(test, model.energy)).mean()
        if error <= comparison.errors.mean():
            print(f"direct reaches {error:.3f} in {ours:.1f} CPU s: {seconds / ours:.0f}× sooner")
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scattering", "direct"])
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    for part in options.parts:
        if part in ("scattering", "direct"):
            shipped(part)
        elif part in ("cu", "fe"):
            public(part, options.data)
        else:
            {"labels": labels, "paper": paper}[part](options.data)
