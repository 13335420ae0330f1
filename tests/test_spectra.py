import gzip

import numpy as np
import pytest

import alxas
from alxas.spectra.edges import edge_of
from alxas.spectra.grids import grid_for, resample
from alxas.spectra.normalise import normalised
from alxas.spectra.rises import noise_level

ENERGY = np.arange(8900.5, 9100.5, 2.0)
MU = (0.3 + 0.8 / (1 + np.exp(-(ENERGY - 8980) / 2)) - 1e-4 * (ENERGY - 8900)).round(6)
I0 = np.full(len(MU), 1e5)


def table(header, *columns, separator=" "):
    return header + "".join(
        separator.join(f"{value:.6f}" for value in row) + "\n" for row in zip(*columns, strict=True)
    )


def read(tmp_path, content, column=None):
    (tmp_path / "scan").write_bytes(content if isinstance(content, bytes) else content.encode())
    return alxas.read_spectrum(tmp_path / "scan", column)


def perl_group(label, mu):
    x, y = (",".join(f"'{value}'" for value in values) for values in (ENERGY, mu))
    return f"\n$old_group = 'a';\n@args = ('titles',[],'label','{label}','bkg_eshift',0);\n@x = ({x});\n@y = ({y});\n"


ANGLES = np.degrees(np.arcsin(12398.42 / (2 * 3.13551 * ENERGY)))
FILES = {
    "bare": table("", ENERGY, MU),
    "csv": table("\ufeffCu foil, 300 K\n\nEnergy (eV),mu\n", ENERGY, MU, separator=",").replace("\n", "\r\n\r\n"),
    "european": table("Energie;Signal\n", ENERGY, MU, separator=";").replace(".", ","),
    "utf-16": table("energy\tµ\n", ENERGY, MU, separator="\t").encode("utf-16"),
    "falling": table("", ENERGY[::-1], MU[::-1]),
    "kev": table("# energy (keV)  mu\n", ENERGY / 1000, MU),
    "swapped": table("MU,ENERGY\n", MU, ENERGY, separator=","),
    "indexed": table(",energy,y\n", np.arange(len(MU)), ENERGY, MU, separator=","),
    "xdi": table(
        "# XDI/1.0\n# Column.1: energy eV\n# Column.2: i0\n# Column.3: itrans\n#----\n", ENERGY, I0, I0 * np.exp(-MU)
    ),
    "ratio": table("energy,I0,If/I0\n", ENERGY, I0, MU, separator=","),
    "named rows": "energy,y,sample\n" + table("", ENERGY, MU, separator=",").replace("\n", ",Cu foil\n"),
    "hitchcock": table("* E (eV)     Raw data     Osc. Str. per atom (E-2)\n*------\n", ENERGY, I0, MU),
    "athena export": table("# Column.1: energy eV\n# Column.2: nbkg\n#  e  norm  flat\n", ENERGY, MU, I0),
    "xmu.dat": table("#  omega    e    k    mu    mu0     chi     @#\n", ENERGY, I0, I0, MU, I0, I0),
    "angles": table(
        "  9809  KEK-PF\n Mono : D=  3.13551 A\n Transmission( 2)\n", ANGLES, ANGLES, I0, I0, I0 * np.exp(-MU)
    ),
    "project": gzip.compress(f"# Athena project file{perl_group('@{[ exit ]}', MU)}".encode()),
}


@pytest.mark.parametrize("kind", FILES)
def test_each_format_gives_the_same_spectrum(tmp_path, kind):
    spectrum = read(tmp_path, FILES[kind])
    np.testing.assert_allclose(spectrum.energy, ENERGY, atol=2e-3)
    np.testing.assert_allclose(spectrum.mu, MU, atol=1e-6)


def test_an_ambiguous_file_asks(tmp_path):
    text = table("energy a b\n", ENERGY, I0, MU)
    with pytest.raises(alxas.AlxasError, match=r"--column.*column 2 \(a\), column 3 \(b\)"):
        read(tmp_path, text)
    assert read(tmp_path, text, "B").taken == "column 3 (b) against column 1 (energy)"
    np.testing.assert_allclose(read(tmp_path, text, "ln(a/3)").mu, np.log(I0 / MU))
    project = "# Athena project file" + perl_group("foil", MU) + perl_group("oxide", 2 * MU)
    with pytest.raises(alxas.AlxasError, match="1 'foil', 2 'oxide'"):
        read(tmp_path, project)
    np.testing.assert_allclose(read(tmp_path, project, "oxide").mu, 2 * MU)


@pytest.mark.parametrize("row", [20, 80])
def test_a_broken_row_does_not_silently_halve_the_data(tmp_path, row):
    lines = FILES["bare"].splitlines()
    lines[row] = "beam lost"
    with pytest.raises(alxas.AlxasError, match=f"line {row + 1} "):
        read(tmp_path, "\n".join(lines))


def test_two_scans_are_not_merged_and_empty_columns_keep_their_number(tmp_path):
    with pytest.raises(alxas.AlxasError, match="second scan"):
        read(tmp_path, FILES["bare"] + "#S 2\n" + FILES["bare"])
    np.testing.assert_allclose(read(tmp_path, table("", ENERGY, MU, I0, separator=",,"), "3").mu, MU)


def test_normalisation_and_noise():
    spectrum = alxas.Spectrum(ENERGY, 7 * MU)
    _, edge = edge_of(spectrum, "Cu")
    assert edge == pytest.approx(8980, abs=1)
    np.testing.assert_allclose(normalised(spectrum, edge).mu[[0, -1]], [0, 1], atol=1e-3)
    assert noise_level(np.sin(np.arange(2000) / 20) + np.random.default_rng(0).normal(0, 0.01, 2000)) == pytest.approx(
        0.01, 0.1
    )


@pytest.mark.parametrize(
    ("energy", "mu", "cause"),
    [(ENERGY / 1000, MU, "keV"), (ENERGY - 1800, MU, "misses the Cu K edge"), (ENERGY, -MU, "falls")],
)
def test_a_target_without_the_edge_is_refused(energy, mu, cause):
    with pytest.raises(alxas.AlxasError, match=cause):
        edge_of(alxas.Spectrum(energy, mu), "Cu")


def test_the_pre_edge_tail_is_continued(library):
    label = next(label for label in library if label.site.absorber == "N" and label.energy[0] > 396)
    grid = grid_for("N", [label.energy])
    assert grid[[0, -1]].tolist() == [395, 449]
    tail = resample(label.energy, label.mu, grid)[grid < label.energy[0]]
    assert (np.diff(tail) > 0).all()
    assert 0 < tail[0] < tail[-1] < label.mu[0]
