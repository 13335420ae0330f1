"""Speed, each figure beside its baseline in the same run. python benchmarks/speed.py [PART...] [--oxides LABELS]

Parts: direct, scattering, oxide, pretrained, labelling, retraining, ridge, members (needs a GPU). They use the GPU
where there is one, and then compare it with the CPU. `oxide` runs FEFF once for CaO and once for MgO, unless it is
given their labels.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from ase.build import bulk, molecule
from materials import rattled_oxides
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


@contextmanager
def new_labeller(like: alxas.Site) -> Iterator[alxas.Labeller]:
    with (
        tempfile.TemporaryDirectory() as folder,
        alxas.Workers() as workers,
        alxas.Store(f"{folder}/labels.sqlite") as store,
        alxas.Labeller(alxas.Feff(workers, like=like), store) as labeller,
    ):
        yield labeller


def beside_the_cpu(model, sites: list, count: int, repeats: int = 1) -> None:
    """Predicts a batch on the GPU, and about `count` of its sites on the CPU."""
    if DEVICE.type == "cpu":
        return
    with tempfile.TemporaryDirectory() as folder:
        if model.can_be_saved:
            alxas.save_model(model, folder)
        twin = alxas.load_model(folder if model.can_be_saved else "pretrained", model.absorber, "cpu")
    rows = slice(None, None, max(1, len(sites) // count))
    ours, theirs = model.predict(sites)[rows], twin.predict(sites[rows])
    taken = seconds(lambda: twin.predict(sites[rows], checked=True), repeats)
    mu, sigma = (np.abs(apart) / theirs.sigma for apart in (ours.mu - theirs.mu, ours.sigma - theirs.sigma))
    print(
        f"    the CPU, with {torch.get_num_threads()} threads: {taken * 1e3:.2f} ms for {len(mu)} sites; "
        f"μ differs by {mu.mean():.1e} σ, at worst {mu.max():.1e} σ, and σ by {sigma.max():.1e} σ at worst"
    )


def direct() -> None:
    model = alxas.load_model("direct", "C")
    plain = PlainEnsemble(RNG).eval().to(DEVICE)
    many = [site for atoms in molecules(1500) for site in alxas.sites_of(atoms, "C")]
    for title, sites, repeats in (("large batch", many, 3), ("one molecule", alxas.sites_of(many[0].atoms, "C"), 50)):
        ours = seconds(lambda sites=sites: model.predict(sites, checked=True), 3 * repeats)
        theirs = seconds(lambda sites=sites: plain.predict(sites), repeats)
        print(
            f"direct, {title} of {len(sites)} sites: {ours * 1e3:.2f} ms against {theirs * 1e3:.1f} ms: "
            f"{theirs / ours:.1f}×"
        )
        beside_the_cpu(model, sites, len(sites), 3 * repeats)


def in_a_batch(title: str, model, sites: list, on_cpu: int) -> None:
    """The whole of `predict`, with its checks and σ."""
    sites = sites[:on_cpu] if DEVICE.type == "cpu" else sites
    taken = seconds(lambda: model.predict(sites), 3)
    print(f"{title}, {len(sites)} sites: {taken / len(sites) * 1e3:.2f} ms each")
    beside_the_cpu(model, sites, on_cpu)


def scattering() -> None:
    sites = [alxas.sites_of(atoms, "C")[0] for atoms in molecules(2048)]
    in_a_batch("scattering on QM9", alxas.load_model("scattering", "C"), sites, on_cpu=128)


def oxide(file: str | None = None) -> None:
    for name, site in rattled_oxides().items():
        if file:
            labels = [label for label in alxas.read_labels(file) if label.site.absorber == site.absorber]
        else:
            with new_labeller(site) as labeller:
                labels = labeller.label([site])
        model = alxas.new_model("scattering", site.absorber)
        model.fit(labels, RNG)
        frames = [alxas.distort(site.atoms, 0.02, RNG) for _ in range(4)]
        sites = [one for atoms in frames for one in alxas.sites_of(atoms, site.absorber)]
        in_a_batch(f"scattering on {name}", model, sites, on_cpu=16)


def pretrained() -> None:
    for name, atoms in {"ZnS": bulk("ZnS", "zincblende", 5.41, cubic=True), "thiophene": molecule("C4H4S")}.items():
        sites = [site for _ in range(128) for site in alxas.sites_of(alxas.distort(atoms, 0.05, RNG), "S")]
        in_a_batch(f"pretrained on {name}", alxas.load_model("pretrained", "S"), sites[:128], on_cpu=8)


def labelling() -> None:
    sites = [alxas.sites_of(atoms, "C")[0] for atoms in molecules(128)]
    with new_labeller(sites[0]) as labeller:
        labeller.label(sites[: 16 * labeller.oracle.capacity])
        print(f"labelling: workers {labeller.busy_share:.0%} busy, start-up included")


def retraining() -> None:
    model = alxas.load_model("scattering", "C")
    new = alxas.shipped_labels("test", "C")[-32:]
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

    def one_by_one(energy: np.ndarray, epochs: int) -> None:
        plain = PlainEnsemble(RNG).to(DEVICE)
        data = [
            torch.from_numpy(array).to(DEVICE)
            for part in alxas.split(labels, 0.1, RNG)
            for array in (plain.acsf([label.site for label in part]), spectra_on(part, energy))
        ]
        plain.fit(*data, RNG, epochs)

    for epochs in (1, 100):  # the first round only loads the libraries
        model = alxas.new_model("paper", "C", {"epochs": epochs})
        ours = seconds(lambda model=model: model.fit(labels, RNG))
        theirs = seconds(lambda model=model, epochs=epochs: one_by_one(model.energy, epochs))
    print(f"the paper's 30 members, 100 epochs: {ours:.2f} s together against {theirs:.1f} s: {theirs / ours:.1f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    everything = ["direct", "scattering", "oxide", "pretrained", "labelling", "retraining", "ridge", "members"]
    parser.add_argument("parts", nargs="*", default=everything)
    parser.add_argument("--oxides")
    arguments = parser.parse_args()
    for part in arguments.parts:
        oxide(arguments.oxides) if part == "oxide" else globals()[part]()
