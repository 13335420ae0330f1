"""Tabulates what FEFF starts from: free atoms, and the electron gas's self-energy. They are its output: see NOTICE."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import feff10
import numpy as np
from safetensors.numpy import save_file

from alxas.files import SHIPPED
from alxas.physics.edge import HARTREE
from alxas.physics.free_atoms import GRID_START, GRID_STEP, LIGHTEST_ABSORBERS
from alxas.physics.self_energy import RADII, WAVE_NUMBERS
from alxas.structures.checks import HEAVIEST

POINTS = 251
SEMICORE = (-70 / HARTREE, -25 / HARTREE)
"""Free atoms' levels in this range may count as core in one compound, and as valence in another."""


def output_of(cards: str, stages: list[feff10.Stage], *names: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        feff10.FeffPipeline(feff10.FeffConfig(folder, feff10.FeffInput.parse(cards), stages)).run()
        return [(Path(folder) / name).read_text() for name in names]


def atomic_stage(number: int, absorber: int, edge: str) -> tuple[Callable[..., np.ndarray], str]:
    """For one such atom beside an absorber: a reader of the tables that the stage leaves, and the next one's input."""
    cards = (
        f"EDGE {edge}\nCOREHOLE NONE\nXANES\nPOTENTIALS\n0 {absorber} X\n1 {number} X\nATOMS\n0 0 0 0\n0 0 2 1\nEND\n"
    )
    atoms, settings = output_of(cards, [feff10.Stage.RDINP, feff10.Stage.ATOMIC], "apot.bin", "pot.inp")
    sections = atoms.split("#SN#")

    def table(heading: str, later: int = 0) -> np.ndarray:
        first = next(row for row, section in enumerate(sections) if f"#H# {heading}" in section)
        return np.loadtxt(sections[first + later].splitlines()[1:], ndmin=2)

    return table, settings


def core_level(number: int, edge: str) -> dict[str, np.ndarray]:
    """The orbital's large component, the edge and the full width, in Hartree. Zeros where it is no core level."""
    if number < LIGHTEST_ABSORBERS[edge]:
        return {"core_orbitals": np.zeros(POINTS), "edges": np.zeros(()), "widths": np.zeros(())}
    table, settings = atomic_stage(6, number, edge)
    from_neighbour = table("vclap(")[0, 0] - table("vcoul(")[0, 0]
    return {
        "core_orbitals": table("dgc0 ")[:, 0],
        "edges": table("emu -")[0, 4] + from_neighbour,
        "widths": np.float64(re.findall(r"gamach.*\n\s*(\S+)", settings)[0]) / HARTREE,
    }


def free_atom(number: int) -> dict[str, np.ndarray]:
    """Densities are 4πρ on FEFF's grid, r = exp(0.05 i − 8.8) bohr."""
    table, _ = atomic_stage(number, 6, "K")
    # Each potential has a section of large components, and after all of those one of small components.
    large, small = table("dgc(r,41", later=2), table("dgc(r,41", later=5)
    orbitals = (large**2 + small**2).T / np.exp(GRID_START + GRID_STEP * np.arange(POINTS)) ** 2
    kappa, levels, in_valence = (table(name)[:, 1] for name in ("kappa(", "eorb(", "xnval("))
    degrees = np.where(kappa > 0, kappa, -kappa - 1)
    semicore, roles = np.zeros((3, POINTS)), np.zeros(3)
    for orbital in np.flatnonzero((levels > SEMICORE[0]) & (levels < SEMICORE[1]) & (degrees < 3)):
        degree = int(degrees[orbital])
        roles[degree] = 1 if in_valence[orbital] >= 0.1 else -1
        shell = [orbital - 1, orbital] if kappa[orbital] < -1 else [orbital]
        semicore[degree] = 2 * np.abs(kappa[shell]) @ orbitals[shell] * (roles[degree] < 0)
    core_levels = [core_level(number, edge) for edge in LIGHTEST_ABSORBERS]
    return {name: np.stack([level[name] for level in core_levels]) for name in core_levels[0]} | {
        "densities": table("rho(r")[:, 1],
        "valence": table("rhoval(")[:, 1],
        "valence_electrons": table("xnvmu(")[:, 1].sum(),
        "semicore": semicore,
        "semicore_roles": roles,
    }


def self_energy() -> np.ndarray:
    """(radii, wave numbers, 2) in Hartree. The volume per atom that FEFF is told sets the density between the atoms."""
    step = WAVE_NUMBERS[1]
    stages = [feff10.Stage.RDINP, feff10.Stage.ATOMIC, feff10.Stage.POT, feff10.Stage.XSPH]

    def between_atoms(volume: float) -> tuple[float, np.ndarray]:
        cards = (
            f"EGRID\nk_grid 0 {WAVE_NUMBERS[-1] + step} {step}\nCOREHOLE NONE\nEXAFS 21\nINTERSTITIAL 0 {volume:.9f}\n"
            "POTENTIALS\n0 6 C\n1 6 C\nATOMS\n0 0 0 0\n0 0 1.4 1\nEND\n"
        )
        (text,) = output_of(cards, stages, "mpse.dat")
        rows = np.loadtxt(text.splitlines())[: len(WAVE_NUMBERS) - 1, 1:3]
        return float(re.findall(r"#HD#\s*(\S+)", text)[0]), np.vstack([np.zeros(2), rows / HARTREE])

    volumes = [3.0, 30.0]
    per_cube, offset = np.polyfit([between_atoms(volume)[0] ** 3 for volume in volumes], volumes, 1)
    found = [between_atoms(offset + per_cube * radius**3) for radius in RADII]
    assert np.allclose([radius for radius, _ in found], RADII, rtol=0.01)
    return np.stack([rows for _, rows in found])


def main() -> None:
    atoms = [free_atom(number) for number in range(1, HEAVIEST + 1)]
    tables = {name: np.stack([0 * atoms[0][name], *(atom[name] for atom in atoms)]) for name in atoms[0]}
    tables["self_energy"] = self_energy()
    single = {name: table if name == "edges" else table.astype(np.float32) for name, table in tables.items()}
    save_file(single, SHIPPED / "free_atoms.safetensors")


if __name__ == "__main__":
    main()
