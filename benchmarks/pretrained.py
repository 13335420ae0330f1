"""The pretrained model on held-out compounds. python benchmarks/pretrained.py [accuracy] [baseline] [speed]

accuracy: against the shipped FEFF labels, from 5 eV below the Fermi level to 100 eV above, with no shift.
baseline: FEFF without self-consistency on the same sites. Its curves go through our scattering, to spare its time.
speed: CPU seconds beside FEFF's, on every twelfth crystal.
"""

import resource
import sys
import time

import numpy as np

import alxas
from alxas.dataset.template import Template
from alxas.models.scattering.from_curves import cluster_of, inputs_of
from alxas.oracle.feff import result_of
from alxas.oracle.feff_input import feff_input
from alxas.oracle.job import BUILT_IN, Job, run_job
from alxas.physics.absorption import xanes

LABELS = alxas.shipped_labels("compounds_test")


def grid_of(label) -> np.ndarray:
    fermi = label.energy[label.curves.fermi_index]
    return np.arange(fermi - 5, min(fermi + 100, label.energy[-1]), 0.25)


def by_feff(site, template):
    """The result, and the CPU seconds that it took."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    outcome = run_job(Job(feff_input(site, template), {}, BUILT_IN, 3600, None))
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return result_of(site, alxas.Theory(template.recipe, "FEFF"), outcome.files), seconds


def accuracy() -> None:
    errors, sigmas, covered = [], [], []
    for label in LABELS:
        prediction = alxas.load_model("pretrained", label.site.absorber).predict([label.site])
        grid = grid_of(label)
        mu, sigma = (np.interp(grid, prediction.energy, curve[0]) for curve in (prediction.mu, prediction.sigma))
        error = np.abs(mu - label.on(grid))
        errors.append(error.mean())
        sigmas.append(sigma.mean())
        covered.append((error < 2 * sigma).mean())
        print(f"{label.site.absorber:3}{label.site.name:26}MAE {errors[-1]:.4f}  σ {sigmas[-1]:.4f}  {covered[-1]:.0%}")
    is_crystal = np.array([label.site.atoms.pbc.any() for label in LABELS])
    print(f"{len(LABELS)} compounds, {len({label.site.absorber for label in LABELS})} absorbers")
    for name, rows in {"all": slice(None), "crystals": is_crystal, "molecules": ~is_crystal}.items():
        own = np.array(errors)[rows]
        print(
            f"{name}: {len(own)}, median MAE {np.median(own):.4f}, nine in ten under {np.quantile(own, 0.9):.4f}, "
            f"worst {own.max():.4f}, within 2σ {np.mean(np.array(covered)[rows]):.1%}"
        )


def baseline() -> None:
    errors = []
    for label in LABELS:
        template = Template.suited_to(label.site, label.curves.edge).without("SCF").with_card("FMS", ["4.0"])
        quick, _ = by_feff(label.site, template)
        if isinstance(quick, alxas.Label):
            spectrum = xanes(inputs_of([quick]), cluster_of(quick, label.curves.fms_radius))
            grid = grid_of(label)
            shifts = np.arange(-32, 33) / 4
            shifted = [np.abs(spectrum.on(grid + shift)[0].numpy() - label.on(grid)).mean() for shift in shifts]
            errors.append((shifted[32], min(shifted)))
    unshifted, shifted = np.median(errors, axis=0)
    print(f"FEFF without SCF, {len(errors)} compounds: median MAE {unshifted:.4f}; {shifted:.4f} after the best shift")


def speed() -> None:
    crystals = [label for label in LABELS if label.site.atoms.pbc.any()]
    alxas.load_model("pretrained", crystals[1].site.absorber).predict([crystals[1].site])
    for label in crystals[::12]:
        start = time.process_time()
        alxas.load_model("pretrained", label.site.absorber).predict([label.site])
        ours = time.process_time() - start
        _, theirs = by_feff(label.site, Template.suited_to(label.site, label.curves.edge))
        print(f"{label.site.name:26}{ours:.2f} s, FEFF {theirs:.0f} s: {theirs / ours:.0f}×", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy"]:
        {"accuracy": accuracy, "baseline": baseline, "speed": speed}[part]()
