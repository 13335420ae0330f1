"""Scans made of FEFF's own EXAFS, which shares no code with ours. The potentials are of overlapped atoms."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms

import alxas
from alxas.dataset.template import Template
from alxas.oracle.feff import result_of
from alxas.oracle.feff_input import feff_input
from alxas.oracle.job import BUILT_IN, Job, run_job
from alxas.spectra.exafs import energy_at, wave_number

_MADE = {}


def tetrahedron(formula, bond):
    corners = np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    return Atoms(formula, corners * bond / np.sqrt(3))


def quick_template(site, edge):
    """Phase shifts in a second or two: no self-consistency, and no multiple scattering."""
    cards = Template.suited_to(site, edge).without("SCF", "FMS", "COREHOLE", "EGRID")
    return cards.with_card("XANES", ["4", "0.2", "1"])


def quick_label(atoms, edge="K"):
    site = alxas.Site(atoms, 0)
    if (site.key, edge) not in _MADE:
        template = quick_template(site, edge)
        texts = [feff_input(site, one) for one in (template, template.for_exafs_phases())]
        outcome = run_job(Job(texts[0], {}, BUILT_IN, 120, None, texts[1]))
        _MADE[site.key, edge] = result_of(site, alxas.Theory(template.recipe, "FEFF"), outcome.files)
    return _MADE[site.key, edge]


def feff_chi(atoms, edge, *cards, radius=6.0, phase=0.0):
    """k and χ, from all of FEFF's paths with up to four legs, with `phase` rad added to each."""
    site = alxas.Site(atoms, 0)
    if (site.key, edge, cards) not in _MADE:
        template = quick_template(site, edge).without("XANES", "RPATH")
        extra = ("EXAFS 20", f"RPATH {radius}", "NLEG 4", "CRITERIA 0 0", *cards)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "feff.inp").write_text(feff_input(site, Template((*template.cards, *extra))))
            subprocess.run(BUILT_IN, cwd=folder, check=True, capture_output=True)
            _MADE[site.key, edge, cards] = np.loadtxt(Path(folder, "chi.dat")).T
    k, chi, size, angle = _MADE[site.key, edge, cards]
    return np.array([k, size * np.sin(angle + phase) if phase else chi])


def synthetic_scan(k_and_chi, edge, first=-100, noise=3e-4, k_max=15.0, seed=0):
    """A step at `edge` eV with that fine structure on it, sampled as a beamline would."""
    above = np.concatenate([np.arange(first, -20, 5), np.arange(-20, 35, 0.4), energy_at(np.arange(3.05, k_max, 0.05))])
    step = 0.5 + np.arctan(above) / np.pi
    k = wave_number(above)
    chi = 0.9 * np.interp(k, *k_and_chi) * np.clip(k - 1.5, 0, 1) * (edge / (edge + above)) ** 2.7
    return alxas.Spectrum(edge + above, step * (1 + chi) + np.random.default_rng(seed).normal(0, noise, len(k)))
