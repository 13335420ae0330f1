"""Identification, mixtures and series on measured standards, beside Larch.

python benchmarks/analysis.py FOLDER [identify] [fractions] [copper] [gold] [thousand] [twenty]
    [--cases NAME...] [--larch PYTHON] [--out DIR]

FOLDER is as for standards.py. PYTHON has xraylarch. A pair of phases is run when --cases names its second.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from ase import Atoms, units
from rivals import rivals
from scipy.optimize import curve_fit
from standards import cases_in, mixed

import alxas
from alxas.files import bundled
from alxas.structures.clusters import cluster_around

PAIRS = [
    ("cu", "cu2o"), ("ni", "nio"), ("zn", "znse"), ("zn", "zno"), ("fe", "pyrite"), ("fe", "hematite"), ("ti", "rutile")
]  # fmt: skip
SHARES = [0.5, 0.3, 0.7, 0.1, 0.9]
COPPER = ["cu_10K", "cu_50K", "cu_150K", "cu"]
DEBYE_TEMPERATURE = 315.0  # K, of copper


@dataclass(frozen=True)
class Setup:
    cases: pd.DataFrame
    chosen: list[str]
    out: Path
    workers: alxas.Workers
    larch_python: Path | None

    def laboratory(self, name: str) -> alxas.Laboratory:
        return alxas.Laboratory(self.out / name, self.workers)

    def larch(self, **task) -> list:
        command = [self.larch_python, Path(__file__).with_name("larch_peer.py")]
        done = subprocess.run(command, input=json.dumps(task), capture_output=True, text=True, check=True)
        return json.loads(done.stdout.splitlines()[-1])


def scan_of(case) -> alxas.Spectrum:
    return replace(alxas.read_spectrum(case.spectrum, case.column), temperature=float(case.temperature_K))


def start_of(case) -> Atoms:
    return next(alxas.read_structures(case.start))


def as_lists(spectra: list[alxas.Spectrum]) -> list:
    return [(one.energy.tolist(), one.mu.tolist()) for one in spectra]


def candidates_for(case) -> dict[str, Atoms]:
    start = start_of(case)
    return rivals(start, case.absorber, case.neighbour, case.first_shell, int(case.count)) | {"truth": start}


def stacking_twins(case) -> set[str]:
    """The rivals that have the truth's first two shells, and only stack its layers otherwise."""
    return {"fcc", "hcp"} if case.count == 12 else {"wurtzite"}


def identification(setup: Setup) -> None:
    rows = []
    for case in setup.cases.loc[setup.chosen].query("kind == 'crystal'").itertuples():
        candidates, twins = candidates_for(case), stacking_twins(case)
        measurement = alxas.Measurement(scan_of(case), case.absorber)
        row = {"name": case.Index}
        with setup.laboratory(f"identify-{case.Index}") as laboratory:
            for trial, left_out in (("with", set()), ("without", {"truth"})):
                for label, dropped in ((trial, left_out), (f"{trial}, no twin", left_out | twins)):
                    if label == trial or row[trial] in twins:
                        offered = {name: atoms for name, atoms in candidates.items() if name not in dropped}
                        found = alxas.identify(offered, measurement, laboratory)
                        found.table().to_csv(laboratory.folder.path / f"{label}.csv", index=False)
                    row[label] = found.candidates[0].name if trial == "with" else found.best
                    if label == "with":
                        row |= {"fits": found.best == "truth", "as good": found.as_good, "runs": found.feff_runs}
        rows.append(row)
        print(row, flush=True)
    table = pd.DataFrame(rows)
    first, null = (table[["with", "with, no twin"]] == "truth").sum(), table.filter(like="without").isna().sum()
    print(f"Of {len(table)} cases, the truth is first in {first.iloc[0]}; without stacking twins, in {first.iloc[1]}.")
    print(f"With it left out, `best` is null in {null.iloc[0]}; without stacking twins, in {null.iloc[1]}.")


def fractions(setup: Setup) -> None:
    """Each ratio is fitted afresh from the two starts, but they share FEFF's labels, and no chains run."""
    rows = []
    for names in (pair for pair in PAIRS if pair[1] in setup.chosen):
        one, other = (setup.cases.loc[name] for name in names)
        with setup.laboratory("-".join(names)) as laboratory:
            for share in SHARES:
                measurement = alxas.Measurement(mixed(one, other, share), one.absorber)
                refiner = alxas.Refiner([start_of(one), start_of(other)], [measurement])
                problem = refiner.problem(refiner.equipment_in(laboratory))
                refiner.solve(problem, np.random.default_rng(0), explore=False)
                result = refiner.result(problem)
                error, sigma = result.fractions[1] - share, result.fraction_sigmas[1]
                rows.append({"error": abs(error), "sigma": sigma, "fit_ok": result.fit_ok})
                print(
                    f"{share} of {names[1]} in {names[0]}: {error:+.3f} ± {sigma:.3f}", *result.objections, flush=True
                )
    table = pd.DataFrame(rows)
    print(
        f"Of {len(table)} fractions, {(table['error'] <= 0.05).sum()} are within 0.05 and "
        f"{(table['error'] <= 2 * table['sigma']).sum()} inside 2σ; mean error {table['error'].mean():.3f}, worst "
        f"{table['error'].max():.3f}; fit_ok {table['fit_ok'].sum()}."
    )


def correlated_debye(temperature: np.ndarray, debye: float, metal: Atoms, distance: float) -> np.ndarray:
    """σ² in Å² between two atoms of a metal. Sevillano, Meuth and Rehr, Phys. Rev. B 20, 4908 (1979)."""
    x = (np.arange(400) + 0.5) / 400  # ω / ω_D
    debye_wave_number = (6 * np.pi**2 * len(metal) / metal.get_volume()) ** (1 / 3)
    density = 3 * x**2 * (1 - np.sinc(x * debye_wave_number * distance / np.pi))
    hbar = units._hbar * units.J * units.s
    zero_point = hbar**2 / (metal.get_masses()[0] * units.kB * debye * x)
    return np.mean(density * zero_point / np.tanh(debye * x / (2 * np.asarray(temperature)[:, None])), axis=1)


def timed(spectra: list[alxas.Spectrum], seconds: list[float]) -> Iterator[alxas.Spectrum]:
    """Notes the CPU time that is spent on each. FEFF's is not in it, so its runs are told too."""
    for spectrum in spectra:
        before = time.process_time()
        yield spectrum
        seconds.append(time.process_time() - before)


def fresh_series(start, absorber: str, laboratory: alxas.Laboratory) -> alxas.Series:
    """Forgets the scans of an earlier run in --out, but not its labels."""
    for file in (*laboratory.folder.path.glob("series.json"), *laboratory.folder.path.glob("scans/*.json")):
        file.unlink()
    return alxas.Series(start, absorber, laboratory)


def copper(setup: Setup) -> None:
    cases = setup.cases.loc[COPPER]
    scans, start, seconds = [scan_of(case) for case in cases.itertuples()], start_of(cases.iloc[0]), []
    with setup.laboratory("copper") as laboratory:
        table = fresh_series(start, "Cu", laboratory).run(timed(scans, seconds))
        runs = laboratory.feff_runs()
    table = table.assign(truth=cases["first_shell"].to_numpy(), seconds=seconds)
    if setup.larch_python:
        vectors = cluster_around(alxas.Site(start, 0), 7.0).vectors.tolist()
        fits = setup.larch(task="path_fits", scans=as_lists(scans), number=29, vectors=vectors)
        table = table.join(pd.DataFrame(fits).add_prefix("larch_"))
        ratio = table["seconds"][1:].sum() / table["larch_seconds"][1:].sum()
        print(f"Each further scan takes {ratio:.2f} of the time of Larch's feffit.")
    print(table.filter(regex="temp|fit_ok|^(distance|sigma2)(_sigma)?$|truth|seconds|larch").round(5).to_string())
    metal = next(alxas.read_structures(cases["truth"].iloc[-1]))
    (debye,), _ = curve_fit(
        lambda temperature, debye: correlated_debye(temperature, debye, metal, cases["first_shell"].iloc[-1]),
        table["temperature"], table["sigma2"], [300.0], table["sigma2_sigma"],
    )  # fmt: skip
    expansion, known = (table[column].iloc[-1] - table[column].iloc[0] for column in ("distance", "truth"))
    print(f"Debye temperature {debye:.0f} K ({DEBYE_TEMPERATURE:g}); expansion {expansion:.4f} Å ({known:.4f}).")
    print(f"FEFF runs: {runs}.")


def gold(setup: Setup) -> None:
    cases = setup.cases.filter(like="au_reduction", axis=0)
    is_standard = cases.index.str.contains("_end_")
    standards, scans = ([scan_of(case) for case in cases[rows].itertuples()] for rows in (is_standard, ~is_standard))
    with setup.laboratory("gold") as laboratory:
        table = fresh_series(standards, "Au", laboratory).run(scans)
    shares = table.filter(regex=r"^fraction_\d$")
    print("Fractions of", ", ".join(one.name for one in standards))
    print(table.filter(regex="name|fit_ok|fraction|remark").round(3).to_string())
    task = {"task": "linear_combinations", "scans": as_lists(scans), "standards": as_lists(standards)}
    for reach in (30, 100) if setup.larch_python else ():
        larch = np.array(setup.larch(reach=reach, **task))
        apart = np.abs(shares.to_numpy() - larch)
        print(f"Larch, to {reach} eV above the edge:\n{larch.round(3)}")
        print(f"{(apart <= 0.1).sum()} of {apart.size} are within 0.1 of Larch's; the worst is {apart.max():.3f} off.")


def thousand(setup: Setup) -> None:
    """The example scan of GeCl4, with new noise each time."""
    inputs, rng, memory = bundled("campaigns") / "inputs", np.random.default_rng(0), []
    clean = alxas.read_spectrum(inputs / "unknown.dat")

    def scans() -> Iterator[alxas.Spectrum]:
        for _ in range(1000):
            yield replace(clean, mu=clean.mu + rng.normal(0, 1e-3, len(clean.mu)))
            memory.append((psutil.Process().memory_info().rss / 1e6, laboratory.feff_runs(), time.process_time()))

    with setup.laboratory("thousand") as laboratory:
        start = next(alxas.read_structures(inputs / "candidates" / "GeCl4.xyz"))
        table = fresh_series(start, "Ge", laboratory).run(scans())
    for count in (1, 10, 100, 500, 1000):
        print("After {} scans: {:.0f} MB, {} FEFF runs, {:.0f} CPU s".format(count, *memory[count - 1]))
    print(f"fit_ok: {table['fit_ok'].sum()}")


def twenty(setup: Setup) -> None:
    """The ZnSe scan, against its own rivals, those of the other zinc cases, and three further partners."""
    zinc = setup.cases.query("absorber == 'Zn'")
    candidates = {
        f"{case.Index} {name}": one for case in zinc.itertuples() for name, one in candidates_for(case).items()
    }
    del candidates["zno metal"]  # which is there twice
    for partner, scale in (("Te", 1.076), ("As", 1.0), ("P", 0.96)):
        candidates[f"Zn{partner}"] = atoms = start_of(zinc.loc["znse"])
        atoms.symbols[atoms.symbols == "Se"] = partner
        atoms.set_cell(atoms.cell * scale, scale_atoms=True)
    clock = time.perf_counter()
    with setup.laboratory("twenty") as laboratory:
        found = alxas.identify(candidates, alxas.Measurement(scan_of(zinc.loc["znse"]), "Zn"), laboratory)
    print(found.table().drop(columns="remark").round(3).to_string())
    print(f"{found.feff_runs} FEFF runs, in {time.perf_counter() - clock:.0f} s. As good as the best: {found.as_good}")


PARTS = {
    "identify": identification, "fractions": fractions, "copper": copper, "gold": gold, "thousand": thousand,
    "twenty": twenty,
}  # fmt: skip

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--larch", type=Path, help="a Python that has xraylarch")
    parser.add_argument("--out", type=Path, help="keeps the run folders")
    parser.add_argument("--workers", type=int, help="by default one for each core")
    arguments = parser.parse_args()
    all_cases = cases_in(arguments.folder)
    resources = alxas.Resources(workers=arguments.workers) if arguments.workers else alxas.Resources()
    with tempfile.TemporaryDirectory() as scratch, alxas.Workers(resources) as pool:
        names = arguments.cases or all_cases.index.tolist()
        for part in arguments.parts:
            PARTS[part](Setup(all_cases, names, arguments.out or Path(scratch), pool, arguments.larch))
