"""The multiple-scattering physics, each figure beside its baseline in the same run. python physics.py [PART...]

Parts: agreement, oxide, growth, symmetry, molecules. Times are CPU seconds on one thread.
"""

import os
import resource
import sys
import time
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk, molecule
from materials import SYSTEMS, TETRAHEDRON, coordinated, rattled_oxides
from speed import molecules as qm9_molecules

import alxas
from alxas.dataset.template import Template
from alxas.models.scattering.from_curves import cluster_of, inputs_of
from alxas.oracle.feff import result_of
from alxas.oracle.feff_input import feff_input
from alxas.oracle.job import BUILT_IN, Job, run_job
from alxas.physics.absorption import xanes
from alxas.physics.inputs import Cluster
from alxas.physics.propagator import Pairs, Propagator

_PEROVSKITE = [(0, 0, 0), (0.5, 0.5, 0.5), *np.eye(3) / 2]
CASES = {  # the rule that chooses the energies to solve at was not fitted to these
    "Pd": SYSTEMS["Pd"],
    "SrTiO3": (Atoms("TiSrO3", scaled_positions=_PEROVSKITE, cell=[3.905] * 3, pbc=True), "K"),
    "Ir": (bulk("Ir"), "L3"),
    "OsO4": (coordinated("Os", TETRAHEDRON, O=1.71), "L3"),
    "MoS4": (coordinated("Mo", TETRAHEDRON, S=2.18), "L2"),
    "PF3": (molecule("PF3"), "L1"),
}


def cpu_seconds(function, repeats: int = 3) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return float(np.median(times))


def feff(site: alxas.Site, edge: str = "K") -> alxas.Label:
    """A label whose `seconds` are FEFF's CPU time for the spectrum alone, without the pass for EXAFS."""
    template = Template.suited_to(site, edge)
    before = os.times()
    outcome = run_job(Job(feff_input(site, template), {}, BUILT_IN, time_limit=3600, scratch=None))
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return result_of(site, alxas.Theory(template.recipe, "FEFF10"), outcome.files, 1, seconds)


@cache
def label_of(name: str) -> alxas.Label:
    atoms, edge = CASES[name]
    return feff(alxas.Site(atoms, 0), edge)


@cache
def disordered_oxide(name: str = "CaO") -> alxas.Label:
    return feff(rattled_oxides()[name])


def with_disorder(cluster: Cluster) -> Cluster:
    atoms = cluster.l_max.shape[1]
    return replace(cluster, sigma2=torch.full((1, atoms, atoms), 0.005))


def error(label: alxas.Label) -> float:
    """The MAE against FEFF over the first 100 eV, from FEFF's own curves."""
    mu = xanes(inputs_of([label]), cluster_of(label)).on(label.energy)[0].numpy()
    return np.abs(mu - label.mu)[label.energy < label.energy[label.curves.fermi_index] + 100].mean()


def floor(function) -> float:
    """The time that building and applying the call's propagators would take at the rate of a large matrix product."""
    operations = []
    apply, build = Propagator.__call__, Pairs.propagator

    def counted_apply(propagator: Propagator, waves: torch.Tensor) -> torch.Tensor:
        directions = len(propagator.directions)
        operations.append(8 * propagator.translations.numel() * waves.shape[2] + 8 * directions * waves.numel())
        return apply(propagator, waves)

    def counted_build(pairs: Pairs, momentum: torch.Tensor, spent: Propagator | None = None) -> Propagator:
        propagator = build(pairs, momentum, spent)
        operations.append(4 * pairs.needed.shape[1] * propagator.translations.numel())
        return propagator

    with patch.object(Propagator, "__call__", counted_apply), patch.object(Pairs, "propagator", counted_build):
        function()
    matrix = torch.randn(1000, 1000, dtype=torch.cfloat)
    return sum(operations) / 8e9 * cpu_seconds(lambda: matrix @ matrix)


def agreement() -> None:
    for name in CASES:
        label = label_of(name)
        print(f"{name}, {label.curves.edge} edge, {cluster_of(label).l_max.shape[1]} atoms: MAE {error(label):.4f}")
    errors = [error(label) for label in alxas.shipped_labels("test")[::10]]
    print(f"{len(errors)} reserved QM9 sites: MAE {np.mean(errors):.4f}, at worst {max(errors):.4f}")


def oxide() -> None:
    for label in map(disordered_oxide, rattled_oxides()):
        inputs, cluster = inputs_of([label]), cluster_of(label)

        def solve(inputs=inputs, cluster=cluster, solver="auto"):
            return xanes(inputs, cluster, solver=solver)

        ours = cpu_seconds(solve)
        by_lu = cpu_seconds(lambda solve=solve: solve(solver="dense"), 1)
        print(
            f"{label.site.name}, {cluster.l_max.shape[1]} atoms, MAE {error(label):.4f}: {ours:.2f} s against FEFF's "
            f"{label.seconds:.0f} s: {label.seconds / ours:.0f}×; by LU {by_lu:.1f} s; "
            f"{ours / floor(solve):.1f}× the floor"
        )
        model = alxas.new_model("scattering", label.site.absorber)
        model.fit([label], np.random.default_rng(0))
        moved = alxas.Site(alxas.distort(label.site.atoms, 0.02, np.random.default_rng(0)), 0)
        whole = cpu_seconds(lambda model=model, moved=moved: model.predict([moved]))
        print(f"    the whole model, with σ: {whole:.2f} s: {label.seconds / whole:.0f}×")


def growth() -> None:
    """The first N atoms of the rattled oxide. Memory is the process's peak so far."""
    label = disordered_oxide()
    inputs, whole = inputs_of([label]), cluster_of(label, radius=12.0)
    for atoms in (50, 100, 200, 400):
        cluster = Cluster(whole.vectors[:, :atoms], whole.potentials[:, :atoms], whole.l_max[:, :atoms])
        seconds = cpu_seconds(lambda cluster=cluster: xanes(inputs, cluster), 1)
        with_slopes = cpu_seconds(lambda cluster=cluster: xanes(inputs, with_disorder(cluster), derivatives=True), 1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{atoms} atoms: {seconds:.2f} s, or {seconds / atoms**2 * 1e6:.0f} µs a pair; "
            f"with all derivatives {with_slopes:.2f} s; {peak:.2f} GB"
        )


def symmetry() -> None:
    """With the derivatives in all positions and all σ², as a refinement asks for them."""
    for name in ("Pd", "SrTiO3", "Ir"):
        label = label_of(name)
        inputs, cluster = inputs_of([label]), with_disorder(cluster_of(label))
        used, unused = (
            cpu_seconds(lambda inputs=inputs, cluster=cluster, solver=solver: xanes(inputs, cluster, True, solver))
            for solver in ("auto", "iterative")
        )
        print(f"{name}: {used * 1e3:.0f} ms with its symmetry, {unused * 1e3:.0f} ms without")


def molecules() -> None:
    model = alxas.load_model("scattering", "C")
    sites = [alxas.sites_of(atoms, "C")[0] for atoms in qm9_molecules(32)]
    labels, times = [], []
    for site in sites:  # in turns, since a machine's pace drifts
        labels.append(feff(site))
        times.append(cpu_seconds(lambda: model.predict(sites), 1) / len(sites))
    theirs, whole = np.mean([label.seconds for label in labels]), np.mean(times)
    print(f"a QM9 site, the whole model: {whole * 1e3:.1f} ms against FEFF's {theirs:.1f} s: {theirs / whole:.0f}×")
    problems = [(inputs_of([label]), cluster_of(label)) for label in labels]

    def solve(solver="auto"):
        return [xanes(*problem, solver=solver) for problem in problems]

    ours, by_lu = cpu_seconds(solve), cpu_seconds(lambda: solve("dense"))
    print(
        f"    the scattering alone: {ours / len(labels) * 1e3:.0f} ms, {ours / floor(solve):.1f}× the floor; "
        f"by LU {by_lu / len(labels) * 1e3:.0f} ms"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in sys.argv[1:] or ["growth", "agreement", "oxide", "symmetry", "molecules"]:
        globals()[part]()
