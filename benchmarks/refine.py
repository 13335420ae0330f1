"""Refinement against FEFF's spectra of hidden geometries, with default settings.

python benchmarks/refine.py [recovery] [feff-alone] [steps] [--cases NAME...]
"""

import argparse
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
from inputs import measured, molecule
from plain import PlainEnsemble

import alxas
from alxas.fitting import monte_carlo
from alxas.fitting.chains import marginal_cost
from alxas.refine.bench import Equipment
from alxas.structures.qm9 import qm9_molecules


def reserved_cases(count: int = 10) -> dict[str, tuple]:
    """The first reserved QM9 molecules from id 60 on that have just one O or just one N, the two edges in turn."""
    cases = {}
    molecules = list(qm9_molecules(lambda qm9_id: qm9_id % 10 == 0 and 60 <= qm9_id <= 1000))
    for number in range(count):
        absorber = "ON"[number % 2]
        atoms = next(one for one in molecules if one.symbols.count(absorber) == 1 and one.info["name"] not in cases)
        cases[atoms.info["name"]] = atoms, absorber
    return cases


def problem(hidden, absorber, oracle, rng, sampling=None):
    """The hidden geometry is 0.03 Å off the relaxed one, so that no prior knows it. The start is 0.05 Å off that."""
    hidden = alxas.distort(hidden, 0.03, rng)
    labels = [job.result() for job in [oracle.submit(site) for site in alxas.sites_of(hidden, absorber)]]
    start, scan = alxas.distort(hidden, 0.05, rng), alxas.Measurement(measured(labels, rng), absorber)
    return hidden, alxas.Refiner(start, [scan], sampling=sampling)


def refined(refiner, absorber, oracle, folder):
    start = time.perf_counter()
    result = refiner.run([alxas.load_model("scattering", absorber)], oracle, folder, known=alxas.shipped_labels())
    return result, time.perf_counter() - start


def recovery(cases, oracle, sampling) -> None:
    rows = []
    for name, (relaxed, absorber) in cases.items():
        hidden, refiner = problem(relaxed, absorber, oracle, np.random.default_rng(list(name.encode())), sampling)
        with tempfile.TemporaryDirectory() as path, alxas.RunFolder(path) as folder:
            result, seconds = refined(refiner, absorber, oracle, folder)
            runs = folder.store.runs()
        table = result.findings.copy()
        truth = np.vstack([hidden.positions, np.zeros((3, 3))])[None]
        true_values = {one.name: one.of(truth)[0] for one in result.phases[0].quantities}
        table["error"] = table["refined"] - table["quantity"].map(true_values)
        table["start_error"] = table["start"] - table["quantity"].map(true_values)
        table["target"] = table["at_absorber"] & (table["unit"] == "Å") & ~table["quantity"].str.contains("H")
        rows.append(table)
        bonds = ", ".join(
            f"{r.quantity} {r.start_error:+.3f} → {r.error:+.4f} ± {r.sigma:.4f}"
            for r in table[table["target"]].itertuples()
        )
        edge = result.edges[0]
        print(
            f"{name} {hidden.get_chemical_formula()}: {runs} runs, {seconds:.0f} s, R {edge.r_before:.1e} → "
            f"{edge.r_after:.1e}, fit_ok {result.fit_ok}; {bonds}",
            flush=True,
        )
    everything = pd.concat(rows)
    for title, table in (
        ("the absorber's bonds to heavy atoms", everything[everything["target"]]),
        ("all distances and angles", everything),
    ):
        errors = table["error"].abs()
        print(f"{title}: {(errors <= 2 * table['sigma']).sum()} of {len(table)} inside 2σ")
    errors = everything[everything["target"]]["error"].abs()
    print(f"{(errors < 0.01).sum()} of {len(errors)} within 0.01 Å; mean {errors.mean():.4f}, worst {errors.max():.4f}")


def feff_alone(cases, oracle, most: int = 10) -> None:
    """The same moves and prior, one chain per worker, until FEFF's R-factor is as low as the refinement's.

    The chains are given the shift, the widths and the errors' sizes that the refinement had to find.
    """
    for name, (relaxed, absorber) in cases.items():
        rng = np.random.default_rng(list(name.encode()))
        _, refiner = problem(relaxed, absorber, oracle, rng)
        with tempfile.TemporaryDirectory() as path, alxas.RunFolder(path) as folder:
            result = refined(refiner, absorber, oracle, folder)[0]
        (phase,), wanted, seen = refiner.phases, result.edges[0].r_after, []
        cost = partial(cost_by_feff, result, oracle, seen)
        moves = phase.moves.kinds
        starts = np.repeat(phase.geometry.start[None], oracle.capacity, axis=0)
        chains = monte_carlo.init(starts, cost, [0.02] * len(moves))
        while min(seen) > 1.1 * wanted and len(seen) < most * result.feff_runs:
            chains = monte_carlo.step(chains, cost, moves, rng.integers(len(moves)), 1.0, rng, True)
        print(
            f"{name}: R {wanted:.1e} in {result.feff_runs} runs; FEFF alone {min(seen):.1e} in {len(seen)} runs, "
            f"{len(seen) / result.feff_runs:.0f}×",
            flush=True,
        )


def cost_by_feff(result, oracle, seen: list[float], states: np.ndarray) -> np.ndarray:
    """Minus the log posterior of each state, with FEFF's own spectrum. Its R-factor is added to `seen`."""
    (target,), estimate, curves = result.fit.posterior.targets, result.fit.estimate, result.edges[0].near_edge
    (component,) = target.sample.computed
    energy = component.theory.fermi + component.theory.grid
    jobs = [[oracle.submit(site) for site in component.absorbers.sites(state)] for state in states]
    costs = component.phase.cost(states)
    for row, results in enumerate([job.result() for job in sites] for sites in jobs):
        spectra = [one.on(energy) if isinstance(one, alxas.Label) else 0 * energy for one in results]
        recorded = component.recorded((component.absorbers.weights @ spectra)[None], estimate[None], curves.energy)[0]
        curve = np.exp(estimate.value("scan0.log_step")) * recorded + curves.background
        seen.append(curves.r_factor(curve))
        costs[row] += np.square(target.noises[0].whitener @ (curves.measured - curve)).sum() / 2
    return costs


def steps(oracle) -> None:
    """Monte Carlo steps per second: 1,024 chains on the direct model, and one chain on the paper's ensemble."""
    rng = np.random.default_rng(0)
    hidden, refiner = problem(molecule("CC1CCC(=O)C1C"), "O", oracle, rng)
    (phase,), plain = refiner.phases, PlainEnsemble(rng).eval()
    with tempfile.TemporaryDirectory() as path, alxas.RunFolder(path) as folder:
        fitted = refiner.problem([Equipment([alxas.load_model("direct", "O")], oracle, folder)])
        fitted.begin()
        cost = marginal_cost(fitted.fit(), 0)
    moves = phase.moves.kinds
    chains = monte_carlo.init(np.repeat(phase.geometry.start[None], 1024, axis=0), cost, [0.02] * len(moves))
    start = time.perf_counter()
    for number in range(30):
        chains = monte_carlo.step(chains, cost, moves, number % len(moves), 1.0, rng, True)
    ours = 30 * 1024 / (time.perf_counter() - start)
    atoms = hidden
    lowest = np.inf
    start = time.perf_counter()
    for _ in range(200):
        trial = atoms.copy()
        trial.positions[rng.integers(len(trial))] += rng.normal(0, 0.02, 3)
        if (misfit := np.square(plain.predict(alxas.sites_of(trial, "O"))[0] - 1).sum()) < lowest - np.log(
            rng.random()
        ):
            atoms, lowest = trial, misfit
    theirs = 200 / (time.perf_counter() - start)
    print(f"Monte Carlo: {ours:,.0f} steps/s against {theirs:,.0f}: {ours / theirs:.0f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["recovery", "feff-alone", "steps"])
    parser.add_argument("--cases", nargs="+", help="SMILES:ABSORBER, in place of the default cases")
    parser.add_argument("--count", type=int, default=10, help="of the default cases")
    parser.add_argument("--final-steps", type=int, default=alxas.Sampling().final_steps, help="for the error bars")
    parser.add_argument("--workers", type=int, help="by default one for each core")
    options = parser.parse_args()
    own = {text: (molecule(text.split(":")[0]), text.split(":")[1]) for text in options.cases or []}
    with alxas.Workers(alxas.Resources(workers=options.workers)) as workers:
        feff = alxas.Feff(workers)
        if "recovery" in options.parts:
            recovery(own or reserved_cases(options.count), feff, alxas.Sampling(final_steps=options.final_steps))
        if "feff-alone" in options.parts:
            feff_alone(own or {text: (molecule(text), "O") for text in ("C=O", "CO")}, feff)
        if "steps" in options.parts:
            steps(feff)
