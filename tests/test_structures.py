import os

import ase.io
import gemmi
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
        WATER.replace("0.", ".").replace(" .1", " +.1"),
        '3\nwater\n"8" "0.0" "0.0" "0.119"\n"1" "0.0" "0.763" "-0.477"\n"1" "0.0" "-0.763" "-0.477"\n',
    ],
)
def test_xyz_as_people_write_it(tmp_path, text):
    (atoms,), (clean,) = read(tmp_path, text), read(tmp_path, WATER)
    assert alxas.Site(atoms, 0).key == alxas.Site(clean, 0).key


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
def test_a_file_in_another_encoding(tmp_path, encoding):
    (tmp_path / "other.xyz").write_text(WATER.replace("water", "water at 25 °C"), encoding=encoding)
    assert next(alxas.read_structures(tmp_path / "other.xyz")).positions == pytest.approx(
        read(tmp_path, WATER)[0].positions
    )


def test_a_folder_is_read_in_natural_order_without_hidden_files(tmp_path):
    for name in ("frame10.xyz", "frame2.xyz"):
        (tmp_path / name).write_text(WATER)
    (tmp_path / "._frame2.xyz").write_bytes(b"\0\5\26\7 Mac OS X")
    (tmp_path / "earlier.xyz").mkdir()
    assert [atoms.info["name"] for atoms in alxas.read_structures(tmp_path)] == ["frame2", "frame10"]


def test_a_bad_frame_costs_only_itself(tmp_path):
    cut, nan = WATER.rsplit("H", 1)[0], WATER.replace("0.119", "nan")
    told = []
    assert len(read(tmp_path, WATER + cut + WATER + nan + WATER, on_bad=told.append)) == 3
    assert "frame 1: it declares 3 atoms but has 2" in told[0]
    assert "frame 3: atom 0" in told[1]


@pytest.mark.parametrize("word", ["true", "false", "null"])
def test_a_word_is_no_coordinate(tmp_path, word):
    with pytest.raises(alxas.AlxasError, match="atom 0 needs an element and three coordinates"):
        read(tmp_path, WATER.replace("O ", f"O {word} "))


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


def test_a_site_is_one_of_the_atoms():
    with pytest.raises(alxas.AlxasError, match="H2O has no atom 3"):
        alxas.Site(molecule("H2O"), 3)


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


def cif(cell, group, sites, columns="label", extra=""):
    names = [f"length_{axis}" for axis in "abc"] + ["angle_alpha", "angle_beta", "angle_gamma"]
    lines = ["data_test", *(f"_cell_{name} {value}" for name, value in zip(names, cell.split(), strict=False)), extra]
    lines.append(f"_symmetry_space_group_name_H-M '{group}'" if group else "")
    first, *rest = columns.split()
    lines += ["loop_", *(f"_atom_site_{name}" for name in (first, "fract_x", "fract_y", "fract_z", *rest))]
    return "\n".join([*lines, *sites.split("; "), ""])


def operations(group):
    return "loop_\n_space_group_symop_operation_xyz\n" + "\n".join(
        f"'{one.triplet().upper()}'" for one in gemmi.SpaceGroup(group).operations()
    )


def shortest(atoms):
    return min(cluster_around(alxas.Site(atoms, index), 4).distances[1] for index in range(len(atoms)))


SALT = "Na 0 0 0; Cl .5 .5 .5"
PEROVSKITE = "Gd .984 .056 .25; Fe 0 .5 0; O1 .1 .467 .25; O2 .696 .302 .051"
CUPRITE = "4.27 4.27 4.27", "P n -3 m", "Cu 0 0 0; O .25 .25 .25"


@pytest.mark.parametrize(
    ("text", "formula", "distance"),
    [
        (cif("5.349 5.611 7.669", "P b n m", PEROVSKITE), "Fe4Gd4O12", 1.999),
        (cif("5.349 5.611 7.669", "unheard of", PEROVSKITE, extra=operations("P b n m")), "Fe4Gd4O12", 1.999),
        (cif("5.64(1) 5.64 5.64", "", SALT, extra="_space_group_IT_number '225'"), "Cl4Na4", 2.82),
        (cif("5.64 5.64 5.64", "", SALT, extra="_space_group_name_Hall '-F 4 2 3'"), "Cl4Na4", 2.82),
        (cif("5.64 5.64 5.64", "Fm-3m", SALT, extra=operations("P m -3 m")), "Cl4Na4", 2.82),
        (cif("5.64 5.64 5.64", "Fm-3m", SALT).replace("_cell_", "_cell.").replace("_site_", "_site."), "Cl4Na4", 2.82),
        ("data_paper\n_title Ångström\n" + cif("5.64 5.64 5.64", "Fm-3m", SALT + "; Na2 .5 .5 0"), "Cl4Na4", 2.82),
        (cif("3.21 3.21 5.21 90 90 120", "P6_3/mmc", "MG1 .33 .67 .25"), "Mg2", 3.197),
        (cif("4.75 4.75 4.75 57.2 57.2 57.2", "R -3 m", "Bi .234 .234 .234"), "Bi2", 3.073),
        (cif("5.43 5.43 5.43", "F d -3 m", "Si 0 0 0"), "Si8", 2.351),
        (cif("5.43 5.43 5.43", "F d -3 m", "Si .125 .125 .125"), "Si8", 2.351),
        (cif("5.43 5.43 5.43", "F d -3 m Z", "Si .125 .125 .125"), "Si8", 2.351),
        (cif(*CUPRITE, extra="_chemical_formula_sum 'Cu2 O'"), "Cu4O2", 1.849),
        (cif("4.26 4.26 4.26", "Fm-3m", "M1 0 0 0 CO2+; X1 .5 .5 .5 O2-", "label type_symbol"), "Co4O4", 2.13),
        (cif("4.3 4.3 4.3", "Fm-3m", "Fe2 0 0 0 .5; Fe3 0 0 0 .5; O .5 .5 .5 ?", "label occupancy"), "Fe4O4", 2.15),
        (cif("4.2 4.2 4.2", "Pm-3m", "FE1 0 0 0; Wat1 .5 0 0; O-H2 .5 .5 .5"), "FeO4", 2.1),
        (cif("4.2 4.2 4.2", "Pm-3m", "Fe 0 0 0; Os1 .5 0 0", extra="_chemical_formula_sum 'Fe O3'"), "FeO3", 2.1),
    ],
)
def test_cifs_as_databases_and_people_write_them(tmp_path, text, formula, distance):
    (atoms,) = read(tmp_path, text, "input.cif")
    assert atoms.get_chemical_formula() == formula
    assert shortest(atoms) == pytest.approx(distance, abs=0.002)


def pdb(*atoms, box=None, group="P 1"):
    """Each atom is its name as it stands in its four columns, residue, position, and perhaps occupancy and element."""
    lines = [f"CRYST1{box:9.3f}{box:9.3f}{box:9.3f}  90.00  90.00  90.00 {group}"] if box else []
    for name, residue, (x, y, z), *rest in atoms:
        occupancy, element = rest or (1, "")
        lines.append(f"HETATM    1 {name:4} {residue:3} A   1    {x:8.3f}{y:8.3f}{z:8.3f}{occupancy:6.2f}{element:>18}")
    return "\n".join([*lines, "END", ""])


def gro(*atoms):
    rows = [f"    1{residue:5}{name:>5}    1" + "".join(f"{x / 10:8.3f}" for x in at) for name, residue, at in atoms]
    return "\n".join(["title", str(len(rows)), *rows, "   1.2   1.2   1.2", ""])


HOH = [("OW", "SOL", (0, 0, 0)), ("HW1", "SOL", (0.96, 0, 0)), ("HW2", "SOL", (-0.24, 0.93, 0))]
THIOL = [("CA", "LIG", (0, 0, 4)), ("HA", "LIG", (1.1, 0, 4)), ("SG", "LIG", (0, 0, 5.8)), ("HG", "LIG", (0, 1.3, 6))]
IONS = [("CA", "CA", (4, 0, 0)), ("NA", "NA", (0, 4, 0)), ("CLA", "CLA", (4, 4, 0)), ("FE", "HEM", (4, 4, 4))]
NAMED = HOH + THIOL + IONS
NAMED_XYZ = "11\n\n" + "".join(f"{name[:2]} {x} {y} {z}\n" for name, _, (x, y, z) in NAMED)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pdb", pdb(*NAMED, ("MW", "SOL", (0.1, 0.1, 0)))),
        ("a.gro", gro(*NAMED, ("MW", "SOL", (0.1, 0.1, 0)))),
        ("a.xyz", NAMED_XYZ),
    ],
)
def test_an_atoms_name_is_not_its_symbol(tmp_path, name, text):
    frames = read(tmp_path, text * 2, name)
    assert [" ".join(atoms.symbols) for atoms in frames] == ["O H H C H S H Ca Na Cl Fe"] * 2


def test_each_model_of_a_pdb_file_has_the_last_box(tmp_path):
    frames = read(tmp_path, pdb(*HOH, box=7).replace("END", "ENDMDL") + pdb(*HOH) + pdb(*HOH, box=8), "a.pdb")
    assert [atoms.get_volume() for atoms in frames] == pytest.approx([343, 343, 512])


def test_a_space_group_fills_the_cell_of_a_pdb_or_mmcif_file(tmp_path):
    text = pdb(("CS", "CS", (0, 0, 0), 1, "CS"), ("CL", "CL", (3.5, 0, 0), 1, "CL"), box=7, group="F m -3 m")
    structure = gemmi.read_pdb_string(text)
    structure.setup_entities()
    for (atoms,) in (
        read(tmp_path, text, "a.pdb"),
        read(tmp_path, structure.make_mmcif_document().as_string(), "a.cif"),
    ):
        assert (atoms.get_chemical_formula(), shortest(atoms)) == ("Cl4Cs4", pytest.approx(3.5))


@pytest.mark.parametrize(
    ("comment", "after", "pbc"),
    [
        ("Lattice=[[3, 0, 0], [0, 4, 0], [0, 0, 5]] pbc=[T, F, T]", "", [True, False, True]),
        ('"Lattice" = {3 0 0 0 4d0 0 0 0 5} pbc={True true FALSE}', "", [True, True, False]),
        ("lattice='3 0 0 0 4 0 0 0 5' note=[a, b]", "", [True] * 3),
        ("Lattice=[3, 4, 5] pbc=T", "", [True] * 3),
        ("", "VEC1 3 0 0\nVEC2 0 4 0\nVEC3 0 0 5\n", [True] * 3),
    ],
)
def test_every_way_to_give_an_xyz_file_a_cell(tmp_path, comment, after, pbc):
    (atoms,) = read(tmp_path, WATER.replace("water", comment) + after)
    np.testing.assert_array_equal(atoms.cell.array, np.diag([3, 4, 5]))
    assert (len(atoms), atoms.pbc.tolist()) == (3, pbc)


DUMP = (
    "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n0 9\n0 9\n0 9\nITEM: ATOMS id type x y z"
)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.dump", DUMP + "\n1 1 0 0 0\n2 2 0 0 1\n", "numeric types"),
        ("a.xyz", WATER.replace("O ", "1 ").replace("H ", "2 "), "numeric types"),
        ("a.xyz", "2\nAtoms. Timestep: 0\n1 0 0 0\n3 0 0 1.6\n", "numeric types"),
        ("a.xyz", "2\nProperties=species:S:1:occ:R:1:pos:R:3\nC 1 0 0 0\nO 0.7 0 0 1.1\n", "O has the occupancy 0.7"),
        ("a.pdb", pdb(*HOH, ("ZN", "ZN", (0, 0, 2), 0.6, "ZN")), "Zn has the occupancy 0.6"),
        ("a.pdb", pdb(*HOH, box=9, group="Q 9"), "space group 'Q 9'"),
        ("a.pdb", pdb(*HOH).replace("   0.960", "0.96"), "atom 1 needs its coordinates"),
        ("a.cif", cif("4.3 4.3 4.3", "Fm-3m", "Fe 0 0 0 .9; O .5 .5 .5 1", "label occupancy"), "Fe has the occupancy"),
        ("a.cif", cif(*CUPRITE), "two origins"),
        ("a.cif", cif("5 6 7", "Fm-3m", SALT), "does not have the symmetry"),
        ("a.cif", cif("5 5 5", "Q 9", SALT), "space group 'Q 9'"),
        ("a.cif", cif("5 5", "Fm-3m", SALT), "_cell_length_c must be a number"),
        ("a.cif", cif("5 5 5", "Fm-3m", "M1 0 0 0"), "'M1' names no element"),
        ("a.cif", cif("5 5 5", "Fm-3m", "T1 0 0 0"), "'T1' names no element"),
        ("a.cif", cif("5 5 5", "Fm-3m", "Na 0 0"), "syntax"),
        ("a.docx", "text", "format is unknown"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, text, cause):
    with pytest.raises(alxas.AlxasError, match=cause):
        read(tmp_path, text, name)


def test_a_lammps_dump_with_elements(tmp_path):
    (atoms,) = read(tmp_path, DUMP + " element\n1 1 0 0 0 C\n2 2 0 0 1.1 O\n", "a.lammpstrj")
    assert atoms.get_chemical_formula() == "CO"


def test_the_total_charge_is_kept(tmp_path):
    assert read(tmp_path, WATER.replace("water", "charge=-1.0"))[0].info["charge"] == -1
    chem = pytest.importorskip("rdkit.Chem.AllChem")
    assert next(alxas.read_structures("smiles:[NH4+]")).info["charge"] == 1
    carbonate = chem.MolFromSmiles("[O-]C([O-])=O")
    chem.EmbedMolecule(carbonate, randomSeed=0)
    assert read(tmp_path, chem.MolToMolBlock(carbonate), "a.mol")[0].info["charge"] == -2


def test_a_file_name_that_is_not_utf8_gives_a_name_that_is(tmp_path):
    (atoms,) = read(tmp_path, WATER, os.fsdecode(b"caf\xe9.xyz"))
    assert atoms.info["name"].encode() == rb"caf\xe9"
    assert atoms.info["origin"].isprintable()
