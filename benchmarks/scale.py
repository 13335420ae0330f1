"""Time and memory at large sizes. python benchmarks/scale.py PART [COUNT]

predict: a trajectory through the command line. dispatch: an oracle that only waits, through Parsl.
select: one round on a large pool. train: the direct recipe on many labels.
"""

import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import psutil
from ase.build import molecule

import alxas
from alxas.campaign.distortion import paper_sites
from alxas.structures.xyz import format_frame

RNG = np.random.default_rng(0)


def frames(count: int):
    ethanol = molecule("CH3CH2OH")
    return (alxas.distort(ethanol, 0.05, RNG) for _ in range(count))


class Waiting:
    """Returns a flat line after a worker has waited for a millisecond."""

    theory = alxas.Theory("waits", "benchmark")
    energy = np.linspace(528, 582, 107)

    def __init__(self, workers) -> None:
        self.workers, self.capacity = workers, workers.capacity

    def submit(self, site):
        future = Future()
        label = alxas.Label(site, self.theory, self.energy, np.ones(107))
        self.workers.submit(_wait).add_done_callback(lambda _: future.set_result(label))
        return future


def _wait() -> None:
    import time

    time.sleep(0.001)


def predict(folder: Path, count: int = 1_000_000) -> None:
    """Beside the same sites predicted in memory, which is the floor. Ethanol is so small that files weigh most."""
    model = alxas.load_model("direct", "C")
    nine = paper_sites("C")[1].atoms
    for atoms, thousands in ((molecule("CH3CH2OH"), count // 1000), (nine, count // 5000)):
        block = [alxas.distort(atoms, 0.05, RNG) for _ in range(1000)]
        for one in block:
            one.positions = one.positions.round(8)
        with (folder / "in.xyz").open("wb") as file:
            file.writelines([b"".join(format_frame(one, {"step": step}) for step, one in enumerate(block))] * thousands)
        arguments = ["in.xyz", "--absorber", "C", "--model", "direct", "-o", "out.extxyz"]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "alxas", "predict", *arguments], cwd=folder, check=True)
        whole = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        (folder / "out.extxyz").unlink()

        sites = [alxas.sites_of(one, "C") for one in block]
        start = time.perf_counter()
        for _ in range(100):
            model.predict([site for group in sites for site in group], checked=True).averages([*map(len, sites)])
        floor = (time.perf_counter() - start) * thousands / 100
        print(
            f"{1000 * thousands:,} frames of {atoms.get_chemical_formula()}: {whole:.0f} s, {peak:.2f} GB; "
            f"in memory {floor:.0f} s, so start-up and files take {1 - floor / whole:.0%}"
        )


def dispatch(folder: Path, count: int = 100_000) -> None:
    with (
        alxas.Workers() as workers,
        alxas.Store(folder / "a.sqlite") as store,
        alxas.Labeller(Waiting(workers), store) as labeller,
    ):
        for _ in range(4):
            start = time.perf_counter()
            labeller.submit(alxas.Site(atoms, 2) for atoms in frames(count // 4))
            labeller.wait()
            rate = count / 4 / (time.perf_counter() - start)
            memory = psutil.Process().memory_info().rss / 1e6
            print(f"{labeller.tally.labels:,} labels: {rate:.0f} a second, {memory:.0f} MB", flush=True)


def select(folder: Path, count: int = 1_000_000) -> None:
    pool = alxas.Pool(lambda: (alxas.Site(atoms, 2) for atoms in frames(count)))
    start = time.perf_counter()
    with alxas.Workers() as workers, alxas.RunFolder(folder) as run:
        settings = alxas.LoopSettings(rounds=1)
        alxas.Loop(
            alxas.load_model("direct", "O"), alxas.Feff(workers), pool, run, settings, known=alxas.shipped_labels()
        ).run()
    print(
        f"a round on {count:,} candidates, FEFF and retraining included: {time.perf_counter() - start:.0f} s, "
        f"{_peak():.2f} GB"
    )


def train(folder: Path, count: int = 800_000) -> None:
    """Copies of the shipped labels, each with arrays of its own. A few steps suffice: memory does not grow."""
    known = alxas.shipped_labels(absorber="C")
    copies = (known[row % len(known)] for row in range(count))
    labels = [
        alxas.Label(alxas.Site(one.site.atoms.copy(), one.site.index), one.theory, one.energy.copy(), one.mu.copy())
        for one in copies
    ]
    start = time.perf_counter()
    alxas.new_model("direct", "C", {"steps": 20}).fit(labels, RNG)
    print(f"{count:,} labels: {time.perf_counter() - start:.0f} s to prepare, {_peak():.1f} GB")


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        globals()[sys.argv[1]](Path(name), *map(int, sys.argv[2:]))
