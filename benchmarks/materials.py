"""The systems that `systems.py` scores. None is among those that the model was designed on. Atom 0 absorbs."""

import zlib

import numpy as np
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.collections import g2
from ase.data.s22 import create_s22_system
from scipy.spatial.transform import Rotation

import alxas

OCTAHEDRON = np.vstack([np.eye(3), -np.eye(3)])
TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5


def coordinated(centre: str, directions: np.ndarray, **distances: float) -> Atoms:
    atoms = Atoms(centre)
    for symbol, distance in distances.items():
        atoms += Atoms([symbol] * len(directions), distance * directions)
    return atoms


SYSTEMS = {
    "MoO4": (coordinated("Mo", TETRAHEDRON, O=1.77), "K"),
    "Ni(CO)4": (coordinated("Ni", TETRAHEDRON, C=1.82, O=2.96), "K"),
    "GeCl4": (coordinated("Ge", TETRAHEDRON, Cl=2.11), "K"),
    "PtCl6": (coordinated("Pt", OCTAHEDRON, Cl=2.32), "L3"),
    "GaAs": (bulk("GaAs", "zincblende", a=5.653, cubic=True), "K"),
    "Pd": (bulk("Pd", a=3.89, cubic=True), "K"),
    "W": (bulk("W", a=3.165, cubic=True).repeat(2), "L3"),
    "CaO": (bulk("CaO", "rocksalt", a=4.81, cubic=True).repeat(2), "K"),
}


def rattled_oxides() -> dict[str, alxas.Site]:
    """A site of a 64-atom cell rattled by 0.08 Å, and of a denser one whose cluster is larger and less damped."""
    cells = {"CaO": SYSTEMS["CaO"][0].copy(), "MgO": bulk("MgO", "rocksalt", a=4.21, cubic=True).repeat(2)}
    for atoms in cells.values():
        atoms.rattle(0.08, seed=0)
    return {name: alxas.Site(atoms, 0) for name, atoms in cells.items()}


def geometries(name: str, count: int, strain: float, rattle: float, purpose: str) -> list[alxas.Site]:
    """Each axis is strained by up to ± `strain`, and every coordinate gets normal noise of deviation `rattle` Å.

    The first two are stretched and compressed by the whole strain along all axes.
    """
    rng = np.random.default_rng(zlib.crc32(f"{name} {purpose}".encode()))
    sites = []
    for number in range(count):
        atoms = SYSTEMS[name][0].copy()
        stretch = 1 + strain * (np.full(3, (-1) ** number) if number < 2 else rng.uniform(-1, 1, 3))
        atoms.cell = atoms.cell * stretch
        atoms.positions = atoms.positions * stretch + rng.normal(0, rattle, (len(atoms), 3))
        atoms.info["name"] = name
        sites.append(alxas.Site(atoms, 0))
    return sites


def unfamiliar_molecules() -> list[alxas.Site]:
    """The first C, N and O site of each G2 molecule of H, C, N, O and F, and both O sites of the water dimer."""
    sites = []
    for name in g2.names:
        atoms = molecule(name)
        atoms.info["name"] = name
        if len(atoms) > 1 and set(atoms.symbols) <= set("HCNOF"):
            sites += [site for absorber in "CNO" for site in alxas.sites_of(atoms, absorber)[:1]]
    dimer = create_s22_system("Water_dimer")
    dimer.info["name"] = "water dimer"
    return sites + alxas.sites_of(dimer, "O")


def liquid_water(frames: int, side: int = 4) -> list[Atoms]:
    """Frames 0.5 ps apart of side³ flexible molecules (SPC/Fw: Wu, Tepper and Voth 2006) at 300 K and 1 g/cm³."""
    rng = np.random.default_rng(0)
    box = Atoms(cell=[3.104 * side] * 3, pbc=True, info={"name": "liquid water"})
    for place in 3.104 * np.indices([side] * 3).reshape(3, -1).T:
        box += Atoms("OH2", place + Rotation.random(rng=rng).apply(molecule("H2O").positions))
    masses = box.get_masses()[:, None]
    step, kept = 1.0 * units.fs, 0.99  # Langevin dynamics, with a friction of 1 / 100 fs
    velocities = np.zeros((len(box), 3))
    found = []
    for count in range(1, 500 * (frames + 3) + 1):
        velocities *= kept
        velocities += rng.normal(size=velocities.shape) * np.sqrt((1 - kept**2) * 300 * units.kB / masses)
        velocities += step * _water_forces(box.positions, box.cell[0, 0]) / masses
        box.positions += step * velocities
        if count % 500 == 0:
            found.append(box.copy())
    return found[3:]


def _water_forces(positions: np.ndarray, length: float) -> np.ndarray:
    """In eV/Å. The Coulomb force is shifted to zero at half the box."""
    atoms = np.arange(len(positions))
    is_oxygen = atoms % 3 == 0
    apart = positions[:, None] - positions
    apart -= length * np.rint(apart / length)
    r = np.sqrt(np.einsum("ijk,ijk->ij", apart, apart)) + 1e3 * (atoms[:, None] // 3 == atoms // 3)
    charges = np.where(is_oxygen, -0.82, 0.41)
    push = 14.4 * np.outer(charges, charges) * np.maximum(1 / r**2 - 4 / length**2, 0)
    sixth = (3.1655 / r[::3, ::3]) ** 6
    push[::3, ::3] += 24 * 0.00674 * (2 * sixth**2 - sixth) / r[::3, ::3]
    forces = np.einsum("ij,ijk->ik", push / r, apart).reshape(-1, 3, 3)

    bonds = positions.reshape(-1, 3, 3)[:, 1:] - positions[::3, None]
    lengths = np.linalg.norm(bonds, axis=-1, keepdims=True)
    rays = bonds / lengths
    cosine = (rays[:, :1] * rays[:, 1:]).sum(axis=-1, keepdims=True)
    torque = 3.291 * (np.arccos(cosine) - np.radians(113.24)) / np.sqrt(1 - cosine**2)
    on_hydrogens = -45.93 * (lengths - 1.012) * rays + torque * (rays[:, ::-1] - cosine * rays) / lengths
    forces[:, 1:] += on_hydrogens
    forces[:, 0] -= on_hydrogens.sum(axis=1)
    return forces.reshape(-1, 3)
