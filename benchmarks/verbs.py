"""Every verb beside its library call, on a usual input and on ten times that. python benchmarks/verbs.py [WORD...]

Words choose the commands that have them all, and `--usual` leaves out the larger inputs. The command runs in a new
process, and the call in this one, so the difference between them is start-up. CPU seconds leave out Parsl's workers.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from ase.build import bulk

import alxas
from alxas.structures.xyz import format_frame
from alxas.training.distillation import variations

RNG = np.random.default_rng(0)
LABELS = alxas.shipped_labels(absorber="O")
EXAMPLES = Path(__file__).resolve().parent.parent / "campaigns" / "inputs"


def write_structures(count: int) -> None:
    molecules = [label.site.atoms for label in alxas.shipped_labels("test", "O")[-40:]]
    frames = [format_frame(alxas.distort(atoms, 0.02, RNG), {}) for atoms in islice(cycle(molecules), count)]
    Path("in.xyz").write_bytes(b"".join(frames))


def write_crystals(count: int) -> None:
    """Rattled cells of ZnS, each with four sites of zinc."""
    cell = bulk("ZnS", "zincblende", 5.41, cubic=True)
    Path("cells.xyz").write_bytes(b"".join(format_frame(alxas.distort(cell, 0.05, RNG), {}) for _ in range(count)))


def write_labels(count: int) -> None:
    """Beyond the shipped labels, copies that are moved too little to matter."""
    copies = (
        replace(label, site=alxas.Site(alxas.distort(label.site.atoms, 1e-4, RNG), label.site.index))
        for label in islice(cycle(LABELS[::-1]), count)
    )
    with alxas.Store("in.sqlite") as store:
        store.add(copies)
        alxas.write_labels(store.labels(), "in.extxyz")


def write_scans(count: int) -> None:
    """The example scan of GeCl₄, each time with a little more noise."""
    write_candidates(1)
    scan = alxas.read_spectrum(EXAMPLES / "unknown.dat")
    Path("scans").mkdir()
    for number in range(count):
        noisy = scan.mu + RNG.normal(0, 1e-4, len(scan.mu))
        np.savetxt(f"scans/{number}.dat", np.c_[scan.energy, noisy], header="energy mu")


def write_candidates(count: int) -> None:
    """GeCl₄ and its rivals, then the same in larger sizes."""
    shutil.copy(EXAMPLES / "unknown.dat", "scan.dat")
    files = sorted((EXAMPLES / "candidates").iterdir(), key=lambda file: (file.stem != "GeCl4", file))
    Path("starts").mkdir()
    for number, file in zip(range(count), cycle(files)):
        atoms = next(alxas.read_structures(file))
        atoms.positions *= 1 + 0.02 * (number // len(files))
        Path(f"starts/{number}.xyz").write_bytes(format_frame(atoms, {}))


def refine() -> None:
    start, scans = next(alxas.read_structures("starts/0.xyz")), list(alxas.read_spectra("scans"))
    with alxas.Laboratory("own") as laboratory:
        if len(scans) == 1:
            alxas.Refiner(start, [alxas.Measurement(scans[0], "Ge")]).run_in(laboratory)
        else:
            alxas.Series([start], "Ge", laboratory).run(scans)


def identify() -> None:
    candidates = {file.name: next(alxas.read_structures(file)) for file in Path("starts").iterdir()}
    with alxas.Laboratory("own") as laboratory:
        alxas.identify(candidates, alxas.Measurement(alxas.read_spectrum("scan.dat"), "Ge"), laboratory)


def predict(model: str, structures: str = "in.xyz", absorber: str = "O") -> None:
    sites = alxas.read_sites(structures, absorber=absorber)
    with alxas.prediction_file("own.csv") as file:
        for batch in alxas.predict_batches(alxas.load_model(model, absorber), sites):
            file.write(*batch)


def label() -> None:
    with (
        alxas.Workers() as workers,
        alxas.Store("own.sqlite") as store,
        alxas.Labeller(alxas.Feff(workers), store) as labeller,
    ):
        labeller.label(alxas.read_sites("in.xyz", absorber="O"))


def import_() -> None:
    with alxas.Store("own.sqlite") as store:
        store.add(alxas.read_labels("in.extxyz"))


def info() -> None:
    with alxas.Store("in.sqlite", read_only=True) as store:
        store.contents()


def stored() -> list:
    return alxas.read_labels("in.sqlite")


def train(recipe: str) -> None:
    model = alxas.new_model(recipe, "O")
    model.fit(stored(), RNG)
    alxas.save_model(model, "own")


def distil() -> None:
    sites = variations(alxas.read_structures("in.xyz"), "O", 20, 0.1, RNG)
    student = alxas.new_model("direct", "O")
    alxas.distil(student, list(alxas.lessons(alxas.load_model("scattering", "O"), sites)), [], RNG)
    alxas.save_model(student, "own")


CASES = [
    ("predict in.xyz --absorber O", 1, lambda: predict("scattering")),
    ("predict in.xyz --absorber O", 30, lambda: predict("scattering")),
    ("predict in.xyz --absorber O --model direct", 10_000, lambda: predict("direct")),
    ("predict cells.xyz --absorber Zn", 2, lambda: predict("pretrained", "cells.xyz", "Zn")),
    ("label in.xyz --absorber O --dataset out.sqlite", 1, label),
    ("distil in.xyz --absorber O --copies 20 -o out", 2, distil),
    ("data import in.extxyz --dataset out.sqlite", 10_000, import_),
    ("data export in.sqlite -o out.extxyz", 2000, lambda: alxas.write_labels(stored(), "own.extxyz")),
    ("data info in.sqlite", 2000, info),
    ("data audit in.sqlite --absorber O", 40, lambda: alxas.suspects(stored(), "scattering", RNG)),
    ("train in.sqlite --absorber O --recipe scattering -o out", 300, lambda: train("scattering")),
    ("train in.sqlite --absorber O --recipe direct -o out", 100, lambda: train("direct")),
    ("train in.sqlite --absorber O --recipe ridge -o out", 2000, lambda: train("ridge")),
    ("evaluate in.sqlite --absorber O", 40, lambda: alxas.evaluate([alxas.load_model("scattering", "O")], stored())),
    ("tune in.sqlite --absorber O -o out", 400, lambda: alxas.tune(alxas.GridSearch("ridge", ["O"]), stored(), "own")),
    ("refine starts/0.xyz --target scans --absorber Ge -o out", 1, refine),
    ("identify starts --target scan.dat --absorber Ge -o out", 2, identify),
]
WRITERS = {"in.xyz": write_structures, "cells.xyz": write_crystals, "scans": write_scans, "starts": write_candidates}


def timed(command: str, call, write, count: int) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write(count)
        return costs(command, call)


def costs(command: str, call) -> tuple[float, ...]:
    """The command's seconds and CPU seconds, the same of the call, and the command's GB."""
    start = time.perf_counter()
    # A launcher of its own, or the child's peak memory would start from this process's.
    *_, cpu, peak = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "alxas", *command.split()],
        check=True, capture_output=True, text=True,
    ).stdout.split()  # fmt: skip
    middle, cpu_before = time.perf_counter(), time.process_time()
    call()
    return middle - start, float(cpu), time.perf_counter() - middle, time.process_time() - cpu_before, int(peak) / 1e6


_LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--usual", action="store_true")
    parser.add_argument("--repeats", type=int, default=1, help="for the median of so many")
    options = parser.parse_args()
    for name in alxas.__all__:
        getattr(alxas, name)
    print(f"{'':58}{'size':>7}{'command':>10}{'CPU':>10}{'library':>10}{'CPU':>10}{'memory':>10}")
    for command, usual, call in CASES:
        if not set(options.words) <= set(command.split()):
            continue
        write = next((WRITERS[word] for word in command.split() if word in WRITERS), write_labels)
        for count in (usual,) if options.usual else (usual, 10 * usual):
            *times, memory = np.median([timed(command, call, write, count) for _ in range(options.repeats)], axis=0)
            print(f"{command:58}{count:7}", *(f"{one:7.2f} s" for one in times), f"{memory:6.2f} GB", flush=True)
