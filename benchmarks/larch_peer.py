"""Larch's side of analysis.py, for a Python that has xraylarch. A task comes in as JSON, and its result goes out so."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from larch import Group
from larch.fitting import guess, param_group
from larch.math.lincombo_fitting import lincombo_fit
from larch.xafs import autobk, feff8l, feffit, feffit_dataset, feffit_transform, feffpath, pre_edge

MOST_PATHS, LONGEST_PATH = 35, 5.6
OWN_SIGMA2 = 5  # so many shells have one each


def normalised(energy: list[float], mu: list[float]) -> Group:
    group = Group(energy=np.array(energy), mu=np.array(mu), filename="scan", groupname="scan")
    pre_edge(group)
    return group


def linear_combinations(scans: list, standards: list, reach: float) -> list[list[float]]:
    """Of normalised μ from 20 eV below the edge to `reach` above it, with weights that add up to 1."""
    components = [normalised(*one) for one in standards]
    for number, component in enumerate(components):
        component.filename = component.groupname = f"standard{number}"
    fractions = []
    for scan in (normalised(*one) for one in scans):
        limits = {"xmin": scan.e0 - 20, "xmax": scan.e0 + reach, "minvals": [0] * len(components)}
        fit = lincombo_fit(scan, components, arrayname="norm", sum_to_one=True, **limits)
        fractions.append([float(fit.weights[one.filename]) for one in components])
    return fractions


def metal_paths(number: int, vectors: list[list[float]], folder: Path) -> list:
    """Feff8L's paths in a cluster of one element, with the absorber first."""
    atoms = "\n".join(f"{x:.5f} {y:.5f} {z:.5f} {int(row > 0)}" for row, (x, y, z) in enumerate(vectors))
    cards = f"EDGE K\nCONTROL 1 1 1 1 1 1\nPRINT 1 0 0 0 0 3\nEXAFS 20\nRPATH {LONGEST_PATH}"
    (folder / "feff.inp").write_text(f"{cards}\nPOTENTIALS\n0 {number}\n1 {number}\nATOMS\n{atoms}\nEND\n")
    feff8l(folder=str(folder), verbose=False)
    files = sorted(folder.glob("feff0*.dat"))[:MOST_PATHS]
    return [feffpath(str(file), s02="amplitude", e0="shift", deltar="expansion * reff") for file in files]


def path_fits(scans: list, number: int, vectors: list[list[float]]) -> list[dict[str, float]]:
    """The unattended fit that the standards' README describes, with the CPU seconds of `feffit` alone."""
    with tempfile.TemporaryDirectory() as folder:
        paths = metal_paths(number, vectors, Path(folder))
    shells = [path.reff for path in paths if path.nleg == 2][:OWN_SIGMA2]
    for path in paths:
        own = [shell for shell, reff in enumerate(shells) if abs(reff - path.reff) < 1e-3]
        path.sigma2 = f"sigma2_{own[0]}" if own else "sigma2_rest"
    results = []
    for scan in (normalised(*one) for one in scans):
        autobk(scan, rbkg=1.2, kweight=2)
        variances = {path.sigma2: guess(0.008, min=0, max=0.05) for path in paths}
        parameters = param_group(amplitude=guess(0.9), shift=guess(0.0), expansion=guess(0.0), **variances)
        ranges = {"kmin": 3, "kmax": min(14, scan.k[-1] - 0.5), "rmin": 1.2, "rmax": 4.8}
        transform = feffit_transform(kweight=[1, 2, 3], dk=4, window="kaiser", **ranges)
        dataset = feffit_dataset(data=scan, pathlist=paths, transform=transform)
        clock = time.process_time()
        fitted = feffit(parameters, dataset).params
        seconds = time.process_time() - clock
        distance = shells[0] * (1 + fitted["expansion"].value)
        results.append({"seconds": seconds, "distance": distance, "sigma2": fitted["sigma2_0"].value})
    return results


if __name__ == "__main__":
    task = json.load(sys.stdin)
    run = {"linear_combinations": linear_combinations, "path_fits": path_fits}[task.pop("task")]
    print("\n" + json.dumps(run(**task)))
