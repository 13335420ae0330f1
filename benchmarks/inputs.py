"""Inputs for the benchmarks. Run by itself, it rewrites the presets' examples. Needs the smiles and xtb extras."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.md.langevin import Langevin
from scipy.ndimage import gaussian_filter1d

import alxas
from alxas.structures.xyz import format_frame

POOL = {
    "paracetamol": "CC(=O)Nc1ccc(O)cc1", "aspirin": "CC(=O)Oc1ccccc1C(=O)O", "vanillin": "COc1cc(C=O)ccc1O",
    "coumarin": "O=c1ccc2ccccc2o1", "caffeine": "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "isatin": "O=C1Nc2ccccc2C1=O",
    "salicylic acid": "OC(=O)c1ccccc1O", "phthalimide": "O=C1NC(=O)c2ccccc12", "camphor": "CC1(C)C2CCC1(C)C(=O)C2",
    "naphthoquinone": "O=C1C=CC(=O)c2ccccc12", "methyl benzoate": "COC(=O)c1ccccc1", "acetanilide": "CC(=O)Nc1ccccc1",
    "cinnamaldehyde": "O=CC=Cc1ccccc1", "pentafluorophenol": "Oc1c(F)c(F)c(F)c(F)c1F", "1-naphthol": "Oc1cccc2ccccc12",
    "acetyl chloride": "CC(=O)Cl", "chloroacetone": "CC(=O)CCl", "4-chlorophenol": "Oc1ccc(Cl)cc1",
    "2-chloroethanol": "OCCCl", "epichlorohydrin": "ClCC1CO1", "chloroacetic acid": "OC(=O)CCl",
    "2-chlorofuran": "Clc1ccco1", "chloroacetamide": "NC(=O)CCl", "2-chlorophenol": "Oc1ccccc1Cl",
    "methyl chloroformate": "COC(=O)Cl", "3-chloropropanol": "OCCCCl", "chloroacetaldehyde": "O=CCCl",
}  # fmt: skip


def molecule(smiles: str, name: str | None = None) -> Atoms:
    atoms = next(alxas.read_structures(f"smiles:{smiles}"))
    atoms.info = {"name": name or smiles}
    return atoms


def trajectory(atoms: Atoms, frames: int, rng: np.random.Generator) -> Iterator[Atoms]:
    """Langevin dynamics with GFN2-xTB at 300 K; a frame every 6 fs, after 0.6 ps."""
    from tblite.ase import TBLite

    atoms.calc = TBLite(verbosity=0)
    dynamics = Langevin(atoms, 1.2 * units.fs, temperature_K=300, friction=0.02 / units.fs, rng=rng, fixcm=False)
    dynamics.run(500)
    for _ in range(frames):
        dynamics.run(5)
        yield Atoms(atoms.numbers, (atoms.positions - atoms.positions.mean(axis=0)).round(4), info=atoms.info)


def measured(labels: Sequence[alxas.Label], rng: np.random.Generator) -> alxas.Spectrum:
    """The labels' mean, shifted by up to 5 eV, broadened by 0.5 to 1.2 eV, scaled, on a slope, with 0.5% noise."""
    edge = min(label.energy[0] for label in labels)
    fine = np.arange(edge - 15, edge + 58, 0.02)
    mu = gaussian_filter1d(np.mean([label.on(fine) for label in labels], axis=0), rng.uniform(0.5, 1.2) / 2.355 / 0.02)
    energy = fine[200:-200:10] + rng.uniform(-5, 5)
    mu = mu[200:-200:10]
    mu = mu + rng.normal(0, 0.005, len(mu)) + rng.uniform(0, 0.5) + rng.uniform(-1, 1) * 1e-3 * (energy - edge)
    return alxas.Spectrum(energy, rng.uniform(0.3, 3) * mu)


def _frames(structures: Sequence[Atoms] | Iterator[Atoms]) -> bytes:
    return b"".join(
        format_frame(Atoms(one.numbers, one.positions.round(4)), {"name": one.info["name"]}) for one in structures
    )


def main() -> None:
    folder = Path(__file__).parent.parent / "campaigns" / "inputs"
    rng = np.random.default_rng(0)
    (folder / "pool.extxyz").write_bytes(_frames([molecule(smiles, name) for name, smiles in POOL.items()]))
    hidden = molecule("CNC=O", "N-methylformamide")
    with alxas.Workers() as workers:
        target = measured([alxas.Feff(workers).submit(alxas.sites_of(hidden, "O")[0]).result()], rng)
    np.savetxt(
        folder / "target.csv", np.c_[target.energy, target.mu], "%.5f", ",", header="energy (eV),mu", comments=""
    )
    (folder / "start.xyz").write_bytes(_frames([alxas.distort(hidden, 0.05, rng)]))
    (folder / "trajectory.extxyz.gz").write_bytes(
        gzip.compress(_frames(trajectory(molecule("c1cscn1", "thiazole"), 2000, rng)), mtime=0)
    )


if __name__ == "__main__":
    main()
