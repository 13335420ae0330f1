"""The compounds that the pretrained model is calibrated on, and those that it is scored on.

A chemical system is a set of elements. None that is held out, or among the measured standards, is calibrated on.
"""

from collections.abc import Callable, Iterator

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, chemical_symbols, covalent_radii
from ase.spacegroup import crystal
from scipy.spatial.transform import Rotation

import alxas

OCTAHEDRON = np.vstack([np.eye(3), -np.eye(3)])
TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
SQUARE = OCTAHEDRON[[0, 1, 3, 4]]


def _lattice(kind: str) -> Callable[[list[str], float], Atoms]:
    def build(symbols: list[str], a: float) -> Atoms:
        return bulk("".join(symbols + symbols[1:] * (kind == "fluorite")), kind, a=a)

    return build


def _group(number: int, places: list[tuple[float, ...]], c_over_a: float = 1.0, gamma: float = 90.0) -> Callable:
    def build(symbols: list[str], a: float) -> Atoms:
        return crystal(symbols, places, spacegroup=number, cellpar=[a, a, c_over_a * a, 90, 90, gamma])

    return build


def _coordinated(directions: np.ndarray) -> Callable[[list[str], float], Atoms]:
    """A second ligand atom is that of a carbonyl or a cyanide, and two hydrogens make water of the first."""

    def build(symbols: list[str], bond: float) -> Atoms:
        atoms = Atoms(symbols[0]) + Atoms([symbols[1]] * len(directions), bond * directions)
        if symbols[2:] == ["H"]:
            across = np.roll(np.abs(directions), 1, axis=1)
            for side in (0.76, -0.76):
                atoms += Atoms(["H"] * len(directions), (bond + 0.59) * directions + side * across)
        elif symbols[2:]:
            atoms += Atoms([symbols[2]] * len(directions), (bond + 1.15) * directions)
        return atoms

    return build


PROTOTYPES = {
    **{kind: _lattice(kind) for kind in ("fcc", "bcc", "hcp", "diamond", "rocksalt", "zincblende", "wurtzite")},
    **{kind: _lattice(kind) for kind in ("cesiumchloride", "fluorite")},
    "rutile": _group(136, [(0, 0, 0), (0.305, 0.305, 0)], c_over_a=0.675),
    "perovskite": _group(221, [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)]),
    "rhenium trioxide": _group(221, [(0, 0, 0), (0.5, 0, 0)]),
    "pyrite": _group(205, [(0, 0, 0), (0.387, 0.387, 0.387)]),
    "nickeline": _group(194, [(0, 0, 0), (1 / 3, 2 / 3, 0.25)], c_over_a=1.45, gamma=120),
    "cadmium iodide": _group(164, [(0, 0, 0), (1 / 3, 2 / 3, 0.25)], c_over_a=1.65, gamma=120),
    "auricupride": _group(221, [(0, 0, 0), (0.5, 0.5, 0)]),
    "tetrahedron": _coordinated(TETRAHEDRON),
    "octahedron": _coordinated(OCTAHEDRON),
    "square": _coordinated(SQUARE),
}

HELD_OUT = """
    Ti rocksalt Ti N 4.24; Si zincblende Si C 4.36; Co octahedron Co O H 2.09; Ir rutile Ir O 4.50; Rh fcc Rh 3.80
    S rocksalt Mg S 5.20; Cr octahedron Cr C O 1.91; Pb rocksalt Pb Te 6.46; Fe cesiumchloride Fe Al 2.91
    Sr rocksalt Sr O 5.16; As tetrahedron As O 1.69; Ga wurtzite Ga N 3.19; Th fluorite Th O 5.60; Nb bcc Nb 3.30
    K rocksalt K Cl 6.29; Pd square Pd Cl 2.31; Zr perovskite Ba Zr O 4.19; In zincblende In P 5.87
    W octahedron W F 1.83; Mn rocksalt Mn S 5.22; Al fcc Al 4.05; F fluorite Ca F 5.46; Ba rocksalt Ba S 6.39
    V tetrahedron V O 1.72; Sn rutile Sn O 4.74; Ni cesiumchloride Ni Al 2.88; B zincblende B P 4.54
    Hg zincblende Hg Te 6.46; Fe octahedron Fe C N 1.92; Ag rocksalt Ag Br 5.77; La rocksalt La N 5.30
    P tetrahedron P O 1.54; Mg rutile Mg F 4.62; Cu zincblende Cu Br 5.69; Ta perovskite K Ta O 3.99
    Sb zincblende Ga Sb 6.10; Se tetrahedron Se O 1.64; Co pyrite Co S 5.53; U rocksalt U C 4.96; Y rocksalt Y P 5.65
    N wurtzite Al N 3.11; Os octahedron Os Cl 2.34; Ru rutile Ru O 4.49; Cs cesiumchloride Cs Br 4.29
    Zn tetrahedron Zn Br 2.41; Cd wurtzite Cd S 4.14; C rocksalt Zr C 4.69; Eu rocksalt Eu S 5.97
    Cl tetrahedron Cl O 1.44; Ni nickeline Ni As 3.57; Au auricupride Au Cu 3.75; Na rocksalt Na Br 5.97
    Mo octahedron Mo C O 2.06; Hf fluorite Hf O 5.08; Sc rocksalt Sc N 4.50; Br rocksalt Rb Br 6.89
    Ca octahedron Ca O H 2.36; Re hcp Re 2.76; O wurtzite Be O 2.70; Ge rutile Ge O 4.40; Bi octahedron Bi Cl 2.70
    Mn perovskite K Mn F 4.19
"""
"""The absorber, the prototype, its elements, and the known lattice constant or bond length in Å."""
STANDARDS = """
    Cu; Ni; Fe; V; Ti; Zn; Mo; Ru; Ag; Ta; Pt; Au; Ge; Ni O; Zn O; Cu O; Ti O; Fe O; Ce O; Cd O; Zn Se; Fe S; Cr O
    Cr O H; Re O; Au Cl; S F; Mn C O H; Au S
"""
ABSORBERS = [*range(5, 52), *range(55, 93)]  # B to Sb, and Cs to U
_NOBLE_GASES = ("He", "Ne", "Ar", "Kr", "Xe", "Rn")
_ANIONS = ["O"] * 5 + ["N", "N", "C", "F", "F", "S", "S", "Cl", "Cl"]
_ANIONS += ["H", "P", "Se", "Br", "As", "Si", "B", "Te", "I", "Sb"]
_NONMETALS = {*_ANIONS, "At"} - {"B", "Si", "Sb", "As"}


def _entries(table: str) -> list[list[str]]:
    return [entry.split() for entry in table.replace("\n", ";").split(";") if entry.strip()]


def _site(atoms: Atoms, absorber: str, name: str) -> alxas.Site:
    atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, info={"name": name})
    return alxas.sites_of(atoms, absorber)[0]


def _disturbed(atoms: Atoms, strain: float, rattle: float, rng: np.random.Generator) -> Atoms:
    stretch = 1 + rng.uniform(-strain, strain, 3)
    atoms.cell = atoms.cell * stretch
    atoms.positions = atoms.positions * stretch + rng.normal(0, rattle, (len(atoms), 3))
    return atoms


def water_cluster(molecules: int, rng: np.random.Generator) -> Atoms:
    """Oxygens 2.8 Å apart on a diamond lattice, as in ice, each with two hydrogens towards others."""
    places = bulk("O", "diamond", a=2.8 * 4 / 3**0.5, cubic=True).repeat(3).positions
    places -= places[np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()]
    places = places[np.linalg.norm(places, axis=1).argsort(kind="stable")]
    first_bonds = places[1:5] / 2.8
    atoms = Atoms()
    for place in places[:molecules]:
        is_like_first = np.isclose(np.linalg.norm(places - place - places[1], axis=1).min(), 0)
        bonds = first_bonds[:2] if is_like_first else -first_bonds[2:]
        turn = Rotation.from_rotvec(rng.normal(0, 0.2, 3))
        atoms += Atoms("OH2", place + rng.normal(0, 0.12, 3) + np.vstack([np.zeros(3), 0.97 * turn.apply(bonds)]))
    return atoms


def held_out_sites() -> list[alxas.Site]:
    """Known compounds, of which every third is strained and rattled, and two drops of water."""
    rng = np.random.default_rng(0)
    sites = []
    for number, (absorber, prototype, *symbols, size) in enumerate(_entries(HELD_OUT)):
        atoms = PROTOTYPES[prototype](symbols, float(size))
        if number % 3 == 2:
            atoms = _disturbed(atoms, 0.02, 0.05, rng)
        sites.append(_site(atoms, absorber, f"{'-'.join(symbols)} {prototype}"))
    return sites + [_site(water_cluster(count, rng), "O", f"{count} waters") for count in (5, 17)]


def calibration_sites() -> Iterator[alxas.Site]:
    """Without end: prototypes with substituted elements, sized by covalent radii. The absorbers take turns."""
    rng = np.random.default_rng(1)
    taken = {frozenset(entry[2:-1]) for entry in _entries(HELD_OUT)} | set(map(frozenset, _entries(STANDARDS)))
    taken.add(frozenset("OH"))
    absorbers = [symbol for number in ABSORBERS if (symbol := chemical_symbols[number]) not in _NOBLE_GASES]
    metals = [symbol for symbol in ["Li", "Be", *absorbers] if symbol not in _NONMETALS]
    while True:
        for absorber in map(str, rng.permutation(absorbers)):
            while True:
                prototype, symbols = _substituted(absorber, metals, rng)
                if frozenset(symbols) not in taken and len(set(symbols)) == len(symbols):
                    break
            atoms = _sized(prototype, symbols, rng.uniform(0.94, 1.04))
            yield _site(
                _disturbed(atoms, 0.02, rng.uniform(0, 0.06), rng), absorber, f"{'-'.join(symbols)} {prototype}"
            )


def _substituted(absorber: str, metals: list[str], rng: np.random.Generator) -> tuple[str, list[str]]:
    metal, other, anion = str(rng.choice(metals)), str(rng.choice(metals)), str(rng.choice(_ANIONS))
    if absorber in _NONMETALS and rng.random() < 0.7:
        anion = absorber
    else:
        metal = absorber
    kind = rng.random()
    if absorber == metal and (kind < 0.35 or absorber in _NONMETALS):
        if rng.random() < 0.3 and absorber not in _NONMETALS:
            return "octahedron", [metal, *[["O", "H"], ["C", "O"], ["C", "N"]][rng.integers(3)]]
        return str(rng.choice(["tetrahedron", "octahedron", "square"], p=[0.45, 0.45, 0.1])), [metal, anion]
    if absorber == metal and kind < 0.5:
        prototype = str(rng.choice(["fcc", "bcc", "hcp", "cesiumchloride", "auricupride"]))
        return prototype, [metal] if len(prototype) == 3 else [metal, other]
    if kind > 0.92 and anion in ("O", "F"):
        return "perovskite", [str(rng.choice(["Na", "K", "Ca", "Sr", "Ba", "La"])), metal, anion]
    binaries = ["rocksalt", "zincblende", "wurtzite", "fluorite", "rutile", "rhenium trioxide", "nickeline"]
    return str(rng.choice([*binaries, "rocksalt", "rutile", "pyrite", "cadmium iodide"])), [metal, anion]


def _sized(prototype: str, symbols: list[str], stretch: float) -> Atoms:
    """So that the tightest pair is `stretch` times its covalent radii apart."""
    if prototype in ("tetrahedron", "octahedron", "square"):
        return PROTOTYPES[prototype](symbols, stretch * sum(covalent_radii[atomic_numbers[one]] for one in symbols[:2]))
    cell = PROTOTYPES[prototype](symbols, 1.0).repeat(2)
    radii = covalent_radii[cell.numbers]
    closeness = cell.get_all_distances(mic=True) / (radii[:, None] + radii) + np.eye(len(cell))
    return PROTOTYPES[prototype](symbols, stretch / closeness.min())
