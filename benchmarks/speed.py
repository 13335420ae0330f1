"""Speed, each figure beside its baseline in the same run. python benchmarks/speed.py [PART...]

Parts: direct, scattering, ridge, members (needs a GPU). They use the GPU where there is one.
"""

import sys
import tempfile
import time

import numpy as np
import torch
from plain import PlainEnsemble

import alxas
from alxas.dataset.labels import spectra_on
from alxas.models.model import choose_device

DEVICE, RNG = choose_device(), np.random.default_rng(0)


def seconds(function, repeats: int = 1) -> float:
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def molecules(count: int) -> list:
    """Reserved QM9 molecules with 9 heavy atoms, each slightly distorted."""
    relaxed = [
        label.site.atoms
        for label in alxas.shipped_labels("test", "C")[-170:]
        if (label.site.atoms.numbers > 1).sum() == 9
    ]
    return [alxas.distort(relaxed[row % len(relaxed)], 0.02, RNG) for row in range(count)]


def direct() -> None:
    model = alxas.load_model("direct", "C")
    plain = PlainEnsemble(RNG).eval().to(DEVICE)
    many = [site for atoms in molecules(1500) for site in alxas.sites_of(atoms, "C")]
    for title, sites, repeats in (("large batch", many, 3), ("one molecule", alxas.sites_of(many[0].atoms, "C"), 200)):
        ours = seconds(lambda sites=sites: model.predict(sites, checked=True), 3 * repeats)
        theirs = seconds(lambda sites=sites: plain.predict(sites), repeats)
        print(
            f"direct, {title} of {len(sites)} sites: {ours * 1e3:.2f} ms against {theirs * 1e3:.1f} ms: "
            f"{theirs / ours:.1f}×"
        )


def scattering() -> None:
    model = alxas.load_model("scattering", "C")
    sites = [alxas.sites_of(atoms, "C")[0] for atoms in molecules(128)]
    with (
        tempfile.TemporaryDirectory() as folder,
        alxas.Workers() as workers,
        alxas.Store(f"{folder}/labels.sqlite") as store,
        alxas.Labeller(alxas.Feff(workers), store) as labeller,
    ):
        labeller.label(sites[: 16 * workers.capacity])
        new = list(store.labels())
        print(f"labelling: workers {labeller.busy_share:.0%} busy, start-up included")
    labels = alxas.shipped_labels()
    times = [seconds(lambda count=count: model.fit(labels + new[:count], RNG)) for count in (16, 32)]
    print(f"retraining on {len(labels)} + 16 labels: {times[0]:.1f} s after loading, then {times[1]:.1f} s")


def ridge() -> None:
    model = alxas.new_model("ridge", "C")
    labels = alxas.shipped_labels(absorber="C")
    model.fit(labels[:-20], RNG)
    print(f"ridge: 20 new labels in {seconds(lambda: model.fit(labels, RNG)):.2f} s")


def members() -> None:
    if DEVICE.type != "cuda":
        return print("members: skipped, as there is no GPU")
    labels = alxas.shipped_labels(absorber="C")
    plain = PlainEnsemble(RNG).to(DEVICE)
    model = alxas.new_model("paper", "C", {"epochs": 100})
    ours = seconds(lambda: model.fit(labels, RNG))
    data = [
        torch.from_numpy(array).to(DEVICE)
        for part in alxas.split(labels, 0.1, RNG)
        for array in (plain.acsf([label.site for label in part]), spectra_on(part, model.energy))
    ]
    theirs = seconds(lambda: plain.fit(*data, RNG, epochs=100))
    print(f"the paper's 30 members, 100 epochs: {ours:.1f} s together against {theirs:.1f} s: {theirs / ours:.1f}×")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["direct", "scattering", "ridge", "members"]:
        globals()[part]()
