"""Whether the pretrained model's spectra help the direct recipe. python benchmarks/teacher.py FOLDER [--lessons N] ...

FOLDER holds OmniXAS's Cu split, as docs/benchmarks.md says. The teacher computes strained copies of the training
crystals, with elements swapped for others of their group. A linear map, fitted on training sites, carries its spectra
to the labels' theory and grid. The direct recipe then learns from the labels alone, and from the lessons too.
"""

import argparse
from pathlib import Path

import numpy as np
from ase.data import covalent_radii

import alxas
from alxas.dataset.labels import spectra_on
from alxas.dataset.template import Template
from alxas.models.pretrained.model import Pretrained

_ROWS = [
    "Li Na K Rb Cs",
    "Mg Ca Sr Ba",
    "Sc Y La Ce Nd Sm Gd Dy Er Lu",
    "Ti Zr Hf",
    "V Nb Ta",
    "Cr Mo W",
    "Mn Fe Co Ni",
]
_ROWS += ["Ru Rh Pd Ir Pt", "Ag Au", "Zn Cd Hg", "Al Ga In Tl", "Si Ge Sn Pb", "P As Sb Bi", "S Se Te", "Cl Br I"]
ALIKE = {symbol: row.split() for row in _ROWS for symbol in row.split()}


def variant(site: alxas.Site, rng: np.random.Generator) -> alxas.Site:
    atoms = site.atoms.copy()
    swaps = {symbol: str(rng.choice(ALIKE.get(symbol, [symbol]))) for symbol in sorted(set(atoms.symbols))}
    atoms.symbols = [swaps[symbol] for symbol in atoms.symbols]
    growth = covalent_radii[atoms.numbers].mean() / covalent_radii[site.atoms.numbers].mean()
    atoms.set_cell(atoms.cell * growth**0.8 * rng.uniform(0.98, 1.02, 3), scale_atoms=True)
    return alxas.Site(atoms, site.index)


def spectra(teacher: Pretrained, sites: list[alxas.Site]) -> tuple[list[int], np.ndarray]:
    """The rows of the sites that it takes, and their spectra with a constant behind."""
    rows = [row for row, site in enumerate(sites) if teacher.refusal(site) is None]
    mu = teacher.predict([sites[row] for row in rows], checked=True).mu[:, ::2]
    return rows, np.column_stack([mu, np.ones(len(mu))])


def main(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    train, test = (alxas.read_labels(options.folder / f"cu_{part}.extxyz.gz") for part in ("train", options.score_on))
    cards = Template.load("crystal").with_card("XANES", ["3.6", "0.1", "0.4"]).with_card("FMS", [options.radius])
    teacher = Pretrained("Cu", theory=alxas.Theory(cards.recipe, "teacher"))
    energy = train[0].energy

    paired = [train[row] for row in rng.permutation(len(train))[: options.paired]]
    rows, ours = spectra(teacher, [label.site for label in paired])
    theirs = spectra_on([paired[row] for row in rows], energy)
    to_theirs = np.linalg.solve(ours.T @ ours + 0.3 * np.eye(ours.shape[1]), ours.T @ theirs)
    rows, ours = spectra(teacher, [label.site for label in test])
    errors = np.square(ours @ to_theirs - spectra_on([test[row] for row in rows], energy)).mean(axis=1)
    print(f"the mapped teacher: median MSE {np.median(errors):.5f} on {len(rows)} of {len(test)} sites", flush=True)

    sites = [variant(train[row].site, rng) for row in rng.integers(len(train), size=options.lessons)]
    rows, ours = spectra(teacher, sites)
    taught = zip(rows, ours @ to_theirs, strict=True)
    lessons = [alxas.Label(sites[row], train[0].theory, energy, mu) for row, mu in taught]

    stages = {"with lessons, then labels alone": [train + lessons, train], "labels alone": [train]}
    for name, sets in stages.items():
        model = alxas.new_model("direct", "Cu", {"members": options.members})
        for labels in sets:
            model.fit(labels, np.random.default_rng(0))
        error = alxas.scores(alxas.Comparison.of(model, test), ["median_mse"])["median_mse"]
        print(f"{name}: median MSE {error:.5f} on cu_{options.score_on}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lessons", type=int, default=1500)
    parser.add_argument("--paired", type=int, default=300)
    parser.add_argument("--members", type=int, default=4)
    parser.add_argument("--radius", default="5.0")
    parser.add_argument("--score-on", choices=["val", "test"], default="val")
    main(parser.parse_args())
