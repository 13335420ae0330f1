import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

import alxas
from alxas.structures.checks import fault_in
from alxas.structures.clusters import cluster_around, equivalent_groups
from alxas.structures.xyz import format_frame

WATER = "3\nwater\nO 0.0 0.0 0.119\nH 0.0 0.763 -0.477\nH 0.0 -0.763 -0.477\n"


def read(tmp_path, text, name="input.xyz", **options):
    (tmp_path / name).write_bytes(text.encode())
    return list(alxas.read_structures(tmp_path / name, **options))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + WATER.replace("\n", "\r\n"),
        WATER.lower(),
        WATER.replace("O ", "8 ").replace("H ", "1 "),
        WATER.replace("O ", "O1 ").replace("H ", "H2 "),
        WATER.replace("0.119", "1.19*^-1") + "1595.3 3657.1 3755.9\nO\tO\nInChI=1S/H2O/h1H2\n",
        WATER.replace(" ", "\t").replace(".", ","),
        WATER.replace(" ", ","),
        "My molecule\n\n" + WATER.replace("\nH", "\n\nH") + "\n\n",
        WATER.replace("water", "7"),
        WATER.replace("water\n", ""),
    ],
)
def test_xyz_as_people_write_it(tmp_path, text):
    (atoms,), (clean,) = read(tmp_path, text), read(tmp_path, WATER)
    assert alxas.Site(atoms, 0).key == alxas.Site(clean, 0).key


def test_a_bad_frame_costs_only_itself(tmp_path):
    cut, nan = WATER.rsplit("H", 1)[0], WATER.replace("0.119", "nan")
    told = []
    assert len(read(tmp_path, WATER + cut + WATER + nan + WATER, on_bad=told.append)) == 3
    assert "frame 1: it declares 3 atoms but has 2" in told[0]
    assert "frame 3: atom 0" in told[1]


def test_frames_round_trip_through_us_and_through_ase(tmp_path):
    atoms = alxas.distort(bulk("NaCl", "rocksalt", 5.6), 0.1, np.random.default_rng(0))
    (ours,) = read(tmp_path, format_frame(atoms, {"name": 'a "b" \\ c\nd=1'}).decode())
    theirs = ase.io.read(tmp_path / "input.xyz")
    for copy in (ours, theirs):
        assert copy == atoms
        assert copy.info["name"] == 'a "b" \\ c d=1'


@pytest.mark.parametrize("suffix", ["pdb", "cif", "traj", "extxyz.gz"])
def test_other_formats(tmp_path, suffix):
    atoms = bulk("Cu", cubic=True) if suffix == "cif" else molecule("CH3OH")
    ase.io.write(tmp_path / f"input.{suffix}", atoms)
    (copy,) = alxas.read_structures(tmp_path / f"input.{suffix}")
    assert copy.pbc.tolist() == atoms.pbc.tolist()
    np.testing.assert_allclose(copy.get_all_distances(), atoms.get_all_distances(), atol=2e-3)


def test_smiles_and_every_record_of_an_sdf(tmp_path):
    chem = pytest.importorskip("rdkit.Chem.AllChem")
    assert next(alxas.read_structures("smiles:CCO")).get_chemical_formula() == "C2H6O"
    methanol = chem.AddHs(chem.MolFromSmiles("CO"))
    chem.EmbedMolecule(methanol, randomSeed=0)
    record, bad = chem.MolToMolBlock(methanol) + "$$$$\n", []
    (tmp_path / "three.sdf").write_text(record + record.replace(" O ", " R ") + record)
    assert len(list(alxas.read_structures(tmp_path / "three.sdf", on_bad=bad.append))) == 2
    assert "frame 1" in bad[0]


def scaled(name, factor):
    atoms = molecule(name)
    atoms.positions *= factor
    return atoms


def without_hydrogen(name):
    atoms = molecule(name)
    return atoms[atoms.numbers > 1]


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (scaled("CH3CN", 1.8897), "bohr"),
        (scaled("CO", 1.8897), "bohr"),
        (scaled("CH3OH", 0.1), "nm"),
        (without_hydrogen("C6H6"), "hydrogens"),
        (without_hydrogen("CH3COCH3"), "hydrogens"),
        (without_hydrogen("CH3OH"), "hydrogens"),
        (molecule("H2O") + Atoms("H", [[0, 0, 0.2]]), "atoms 0 and 3 overlap"),
        (Atoms("Cu", cell=[3, 3, 3], pbc=True, info={"occupancy": {"0": {"Cu": 0.5}}}), "partly occupied"),
        (Atoms("Cu", pbc=True), "no cell"),
    ],
)
def test_silent_wrongs_are_caught(atoms, cause):
    assert cause in fault_in(atoms)


@pytest.mark.parametrize("name", ["CO", "CO2", "CS2", "NCCN", "CF4", "C2F4", "O3", "N2O", "C60", "CCl4"])
def test_molecules_without_hydrogen_pass(name):
    assert fault_in(molecule(name)) is None


def test_a_cif_converted_by_ase(tmp_path):
    bulk("Cu", cubic=True).write(tmp_path / "a.cif")
    ase.io.read(tmp_path / "a.cif").write(tmp_path / "a.extxyz")
    assert len(next(alxas.read_structures(tmp_path / "a.extxyz"))) == 4


def test_a_frame_without_the_absorber_is_named(tmp_path):
    (tmp_path / "water.xyz").write_text(WATER)
    with pytest.raises(alxas.AlxasError, match="frame 0: H2O has no C atom"):
        list(alxas.read_sites(tmp_path / "water.xyz", absorber="c"))


def test_a_cluster_does_not_depend_on_the_choice_of_cell():
    primitive, repeated = bulk("Cu", a=3.615), bulk("Cu", a=3.615, cubic=True).repeat((2, 1, 3))
    repeated.positions[5] += 3 * repeated.cell[0]
    one, other = (cluster_around(alxas.Site(atoms, 0), 5.5).distances for atoms in (primitive, repeated))
    assert len(one) == 55
    np.testing.assert_allclose(one, other, atol=1e-9)


def test_equivalent_sites():
    def sizes(atoms, absorber):
        return sorted(map(len, equivalent_groups(alxas.sites_of(atoms, absorber))))

    assert sizes(molecule("CH3COCH3"), "C") == [1, 2]
    assert sizes(bulk("Cu", cubic=True), "Cu") == [4]
    assert sizes(alxas.distort(molecule("C6H6"), 0.01, np.random.default_rng(0)), "C") == [1] * 6


def test_a_distortion_moves_each_atom_by_delta():
    start = molecule("C6H6")
    moved = alxas.distort(start, 0.07, np.random.default_rng(1))
    np.testing.assert_allclose(np.linalg.norm(moved.positions - start.positions, axis=1), 0.07)
