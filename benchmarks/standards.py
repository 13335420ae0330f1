"""Refinement of measured standards whose structures are known, as `alxas refine` does it by default, beside Larch.

python benchmarks/standards.py FOLDER [both] [exafs] [xanes] [wrong] [--half design|score] [--cases NAME...] [--out DIR]

FOLDER holds CASES.tsv, with the columns name, kind, spectrum, column, absorber, temperature_K, start, truth, neighbour,
first_shell, count, larch and larch_sigma. Its odd crystals and molecules are the half that the fit was designed on.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from rivals import first_shell_alone, rivals

import alxas
from alxas.fitting.scan import Scan
from alxas.structures.clusters import cluster_around

SECOND_PHASES = {"cu": "cu2o", "fe": "hematite", "ti": "rutile", "zno": "zn", "ni": "nio", "zn": "zno"}
SECOND_SHARE = 0.4


def cases_in(folder: Path) -> pd.DataFrame:
    cases = pd.read_csv(folder / "CASES.tsv", sep="\t", dtype={"column": str}).set_index("name")
    cases["half"] = np.where(cases.groupby("kind").cumcount() % 2, "score", "design")
    cases["column"] = cases["column"].astype(object).where(cases["column"].notna(), None)
    for column in ("spectrum", "start", "truth"):
        cases[column] = [folder / name if isinstance(name, str) else None for name in cases[column]]
    return cases


def refine(case, start: Path, target: Path, out: Path, *options: str) -> dict:
    """Runs the command. The CPU time is that of all its processes."""
    command = ["refine", start, "--target", target, "--absorber", case.absorber, "-o", out, *options]
    command += ["--column", case.column] if case.column and target == case.spectrum else []
    before, clock = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "alxas", *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        print(f"{out.name}: {done.stderr.strip().splitlines()[-1]}", flush=True)
        return {"fit_ok": False, "feff_runs": np.nan, "objections": ["refused"]}
    seconds = {
        "wall": time.perf_counter() - clock,
        "driver_cpu": resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before.ru_utime,
    }
    return json.loads((out / "summary.json").read_text()) | seconds


def first_shell(case, out: Path, summary: dict) -> tuple[float, float]:
    """The mean distance to the `count` nearest neighbours in refined.xyz, whatever the verdict, and the shell's σ."""
    if not (out / "refined.xyz").exists():
        return np.nan, np.nan
    atoms = next(alxas.read_structures(out / "refined.xyz", as_is=True))
    clusters = [cluster_around(site, 4.0) for site in alxas.sites_of(atoms, case.absorber)]
    number = atoms.numbers[atoms.symbols.search(case.neighbour)[0]]
    distance = np.mean([one.distances[1:][one.numbers[1:] == number][: int(case.count)] for one in clusters])
    return distance, summary["shells"][0]["distance_sigma"] if summary["fit_ok"] else np.nan


def right(cases: pd.DataFrame, out: Path, use: str, options: list[str]) -> None:
    rows = []
    for case in cases[cases["kind"] == "crystal" if use == "xanes" else cases["kind"] != "series"].itertuples():
        folder = out / f"{case.Index}-{use}"
        summary = refine(case, case.start, case.spectrum, folder, *["--use", use] * (use != "both"), *options)
        distance, sigma = first_shell(case, folder, summary)
        row = {"name": case.Index, "kind": case.kind, "half": case.half, "error": distance - case.first_shell}
        row |= {"sigma": sigma, "larch": case.larch - case.first_shell, "larch_sigma": case.larch_sigma}
        rows.append(row | {key: summary.get(key, np.nan) for key in ("fit_ok", "feff_runs", "wall", "driver_cpu")})
        print(
            "{name:12} {error:+.4f} ± {sigma:.4f} (Larch {larch:+.4f}), fit_ok {fit_ok}, {feff_runs} runs, "
            "{wall:.0f} s".format(**rows[-1]),
            *summary["objections"],
            flush=True,
        )
    table = pd.DataFrame(rows)
    table.to_csv(out / f"{use}.csv", index=False)
    for (kind, half), part in pd.concat([table, table.assign(half="all")]).groupby(["kind", "half"]):
        error, larch = part["error"].abs(), part["larch"].abs()
        print(
            f"{use}, {kind}s, {half} ({len(part)}): mean {error.mean():.4f}, worst {error.max():.4f} Å "
            f"(Larch {larch.mean():.4f}, {larch.max():.4f}); inside 2σ {(error <= 2 * part['sigma']).sum()} "
            f"(Larch {(larch <= 2 * part['larch_sigma']).sum()}); median σ {part['sigma'].median():.4f}; "
            f"fit_ok {part['fit_ok'].sum()}, of which over 3σ off {(error > 3 * part['sigma']).sum()}; "
            f"median {part['wall'].median():.0f} s and {part['feff_runs'].median():.0f} FEFF runs"
        )


def mixed(one, other, share: float) -> alxas.Spectrum:
    """Two cases' scans added, each with a unit edge step, so that `share` of the absorbers are in the other."""
    first, second = (
        Scan.of(alxas.read_spectrum(case.spectrum, case.column), case.absorber).spectrum for case in (one, other)
    )
    energy = first.energy[(first.energy >= second.energy[0]) & (first.energy <= second.energy[-1])]
    parts = [np.interp(energy, spectrum.energy, spectrum.mu) for spectrum in (first, second)]
    return alxas.Spectrum(energy, (1 - share) * parts[0] + share * parts[1])


def wrong(cases: pd.DataFrame, everything: pd.DataFrame, out: Path, options: list[str]) -> None:
    """Each crystal's scan from two wrong starts, which take the kinds of fault in turn; and scans of two phases."""
    passed = []
    crystals = everything[everything["kind"] == "crystal"]
    for number, case in enumerate(crystals.itertuples()):
        if case.Index not in cases.index:
            continue
        start = next(alxas.read_structures(case.start))
        starts = rivals(start, case.absorber, case.neighbour, case.first_shell, int(case.count))
        starts["first shell alone"] = first_shell_alone(start, case.absorber, int(case.count))
        trials = {}
        for kind in (list(starts)[(number // 2 + turn) % len(starts)] for turn in (0, 3)):
            starts[kind].write(file := out / f"{case.Index}-{kind}.extxyz")
            trials[kind] = file, case.spectrum
        if (other := SECOND_PHASES.get(case.Index)) in everything.index:
            scan = mixed(case, everything.loc[other], SECOND_SHARE)
            np.savetxt(file := out / f"{case.Index}-with-{other}.dat", np.c_[scan.energy, scan.mu])
            trials[f"with {other}"] = case.start, file
        for kind, files in trials.items():
            brief = "--set=refine.final_steps=10"  # the verdict comes before the sampling
            summary = refine(case, *files, out / f"{case.Index}-wrong-{kind}", brief, *options)
            passed.append(summary["fit_ok"])
            print(f"{case.Index} as {kind}:", "PASSED" if summary["fit_ok"] else summary["objections"][0], flush=True)
    print(f"wrong structures with fit_ok true: {sum(passed)} of {len(passed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["both", "xanes", "wrong"])
    parser.add_argument("--half", choices=["design", "score"])
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--out", type=Path, help="keeps the run folders")
    parser.add_argument("--workers", type=int, help="by default one for each core")
    arguments = parser.parse_args()
    all_cases = cases_in(arguments.folder)
    chosen = all_cases.loc[arguments.cases or all_cases.index]
    chosen = chosen[chosen["half"] == arguments.half] if arguments.half else chosen
    extra = [f"--set=resources.workers={arguments.workers}"] if arguments.workers else []
    with tempfile.TemporaryDirectory() as scratch:
        (results := arguments.out or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for part in arguments.parts:
            wrong(chosen, all_cases, results, extra) if part == "wrong" else right(chosen, results, part, extra)
