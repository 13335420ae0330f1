import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

import alxas
from alxas.spectra.edges import edge_of, next_edge
from alxas.spectra.grids import grid_for, resample
from alxas.spectra.merge import energy_shift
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


def perl_group(label, mu, args="'bkg_eshift',0", key="a"):
    x, y = (",".join(f"'{value}'" for value in values) for values in (ENERGY, mu))
    return f"\n$old_group = '{key}';\n@args = ('titles',[],{args},'label','{label}');\n@x = ({x});\n@y = ({y});\n"


def xdi(*fields, rest="#----\n"):
    columns = "".join(f"# Column.{number}: {field}\n" for number, field in enumerate(fields, 1))
    return f"# XDI/1.0\n{columns}# Mono.d_spacing: 3.13551\n{rest}"


def noise(size, seed=0, points=None):
    return np.random.default_rng(seed).normal(0, size, points or len(MU))


IT = I0 * np.exp(-MU)
ONES = np.ones(len(MU))
DARK = 300 + noise(15)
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
    "json project": json.dumps(
        {
            "_____header1": "# Athena project file -- Demeter version 0.9.26",
            "abcde": {"args": {"label": "Cu", "bkg_eshift": "-2"}, "x": list(map(str, ENERGY + 2)), "y": list(MU)},
            "fghij": {"args": {"label": "χ", "datatype": "chi"}, "x": list(MU), "y": list(MU)},
            "_____order": ["abcde", "fghij"],
        }
    ),
    "xdi in radians": table(xdi("angle radians", "mutrans"))
    + "".join(f"{angle:.10f} {mu}\n" for angle, mu in zip(np.radians(ANGLES), MU, strict=True)),
    "xdi in kev": table("# XDI/1.0\n# COLUMN.1: energy keV\n#----\n# energy mutrans i0\n", ENERGY / 1000, MU, I0),
    "xdi comment": table(
        xdi("energy eV", "i0", "itrans", rest="# ///\n# Column.2: junk\n# energy and absorption\n#---\n"),
        ENERGY,
        I0,
        IT,
    ),
    "xdi with process variables": table(
        xdi("Energy eV || mono:E", "I0 counts || sc:1", "I1 counts || sc:2", "I2 counts || sc:3"), ENERGY, I0, IT, DARK
    ),
    "energy second": table("# time  dcm_energy  I0  It\n", np.arange(len(MU)) / 2, ENERGY, I0, IT),
    "units row": table("Energy,Absorption\nkeV,a.u.\n", ENERGY / 1000, MU, separator=","),
    "names down the header": table(
        "Collector\nWeights:\n1.0 1.0 1.0 1.0 1.0\nOffsets:\n1.0 0 0 0 0\n"
        "Data:\nReal time clock\nRequested Energy\nAchieved Energy\nI0\nI1\n\n",
        ONES,
        ENERGY + 0.3,
        ENERGY,
        I0,
        IT,
    ),
    "numbered names": table("#C 1_Energy (keV) 2_sec 3_i0 4_i1 5_mu01\n", ENERGY / 1000, ONES, I0, IT, DARK),
    "legend in braces": table(
        ";  Start Stop Step\n;  -80 120 2\n; P1 = {Energy} --> a\n; D1 = {I0} --> b\n; D2 = {I1} --> c\n; P1 D1 D2\n",
        ENERGY,
        I0,
        IT,
    ),
    "numbered legend": table(
        "#  1) Mono Energy *   3) It-7\n#  2) I0-7   4) If-7\n#Mono Energy *I0-7It-7If-7\n", ENERGY, I0, IT, DARK
    ),
    "starred names": table("#Mono Energy *   Preset time * I0   I1   If\n", ENERGY, ONES, I0, IT, DARK),
    "tabbed names over commas": table(
        '#(1)\t"Event"\t"$(EnergyAchieved)"\t"mu"\n#(2)\t"a"\n# dark\n# counts\n', ONES, ENERGY, MU, separator=", "
    ),
    "spec in kev": table("#S 1 zap\n#L Mon  I1  ZapEnergy\n", I0, IT, ENERGY / 1000),
    "spec with a motor scan": table("#S 1 ascan\n#L samx  I0  I1\n", ENERGY / 900, I0, I0)
    + table("#S 2 escan\n#L Energy  I0  I1\n", ENERGY, I0, IT),
    "negative currents": table("# # energy i0 ir it iff\n", ENERGY, -I0, -DARK, -IT, -DARK),
    "fluorescence elements": table(
        "# Energy I0 I1 Cu_Ka_mca1 Cu_Ka_mca2 Zn_Ka_mca1\n", ENERGY, I0, DARK, I0 * MU / 4, 3 * I0 * MU / 4, DARK
    ),
    "dead time": table(
        "Energy I0 It Ifch1 Ifch2 ICR1 ICR2 OCR1 OCR2\n",
        ENERGY,
        I0,
        DARK,
        *[I0 * MU / (2 + 2 * MU)] * 2,
        *[I0 * (1 + MU)] * 2,
        I0,
        I0,
    ),
    "dilute": table("energy i0 it if\n", ENERGY, I0, I0 * np.exp(noise(1e-4) - MU / 100), I0 * MU),
    "concentrated": table("energy i0 it if\n", ENERGY, I0, IT, I0 * (np.sqrt(MU) + noise(0.01))),
    "detector modes": table(
        "  9809  KEK-PF\n D=  3.13551 A\n Mode 0 0 3 3 1\n Offset 0 0 1.5 1.5 1.5\n",
        ANGLES,
        ANGLES,
        ONES,
        I0 * MU / 2,
        I0 * MU / 2,
        I0,
    ),
    "comment amid the rows": table("", ENERGY[:40], MU[:40]) + table("# refill\n", ENERGY[40:], MU[40:]),
    "remarks": "Energy,I0,ln(I0/It),Remarks\nkeV,V,,\n"
    + table("", ENERGY / 1000, I0, MU, separator=",").replace("\n", ",checked\n"),
    "summed line": table("Energy_c1 CuKa_sum_cps_c2 I0_AMP1_c3 D1_CuKa_c4\n", ENERGY, I0 * MU, I0, I0 * MU / 4),
    "shuffled": table("energy mu\n", *np.random.default_rng(0).permutation(np.c_[ENERGY, MU]).T),
    "fortran": "".join(f"{energy:.8E} {mu:.8E}\n" for energy, mu in zip(ENERGY, MU, strict=True)).replace("E", "D"),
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
    with pytest.raises(alxas.AlxasError, match="2 scans"):
        read(tmp_path, FILES["bare"] + "#S 2\n" + FILES["bare"])
    np.testing.assert_allclose(read(tmp_path, table("", ENERGY, MU, I0, separator=",,"), "3").mu, MU)


@pytest.mark.parametrize(("separator", "marks"), [(",", ",."), (";", ".,"), ("\t", " ,"), (";", "'.")])
def test_thousands_are_told_from_decimals_by_the_whole_table(tmp_path, separator, marks):
    counts = (1500 * MU).round()
    local = str.maketrans(",.", marks)
    rows = [(f"{energy:,.1f}", "200,000", f"{count:,.0f}") for energy, count in zip(ENERGY, counts, strict=True)]
    lines = [separator.join(f'"{cell.translate(local)}"' for cell in row) for row in [("E", "I0", "If"), *rows]]
    spectrum = read(tmp_path, "\n".join(lines))
    np.testing.assert_allclose(spectrum.energy, ENERGY)
    np.testing.assert_allclose(spectrum.mu, counts / 2e5)


REFUSED = {
    "disagree: i0 is column 2 or 3": table(
        xdi("energy", "itrans", "i0", rest="#---\n# energy i0 itrans\n"), ENERGY, IT, I0
    ),
    "HDF5 or NeXus": b"\x89HDF\r\n\x1a\n" + bytes(500),
    "holds χ.k.": table("# k chi chik\n", (ENERGY - 8900) / 15, noise(1), noise(1)),
    "holds χ, not": table("# energy chi\n", ENERGY, noise(1)),
    "only χ.k.": "# Athena project file" + perl_group("a", MU, "'is_chi',1"),
    "no edge rises in ln of": table("energy I0 I1 unknown\n", ENERGY, I0, DARK, MU),
    "an edge shows in .* and in": table("energy I0 tey pfy\n", ENERGY, I0, I0 * MU, I0 * MU),
    "which is the spectrum": table("", ENERGY, I0, IT),
    "an edge shows in ln of": table(
        "energy I0 It If\n", ENERGY, I0, IT, I0 * (np.r_[[MU[0]] * 3, MU[:-3]] + noise(0.01))
    ),
    "There are: column 2 .I0.": table("energy I0\n", ENERGY, I0),
    "clearer in column 4": table("energy I0 It vortex\n", ENERGY, I0, I0 * np.exp(noise(1e-4) - MU / 100), I0 * MU),
    "motor steps": table(xdi("angle steps", "mutrans"), 1e4 * ANGLES, MU),
    "does not run like an energy": table("time x mu\n", ENERGY / 100, ENERGY, MU),
    "thousands separator": "".join(f"{8900 + row};{990 + row:,}\n" for row in range(30)),
    "one decimal mark": table("", ENERGY, MU, separator=";").replace("8950.5", "8950,5"),
    "damaged": "# Athena project file" + perl_group("a", MU)[:-50],
    "no table": "",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause(tmp_path, cause):
    with pytest.raises(alxas.AlxasError, match=cause):
        read(tmp_path, REFUSED[cause])


@pytest.mark.parametrize("between", ["", "# again\n", "#S 2\n#L energy  mu\n", "energy mu\n"])
@pytest.mark.parametrize("second", [ENERGY, ENERGY[::-1], ENERGY + 700])
def test_scans_that_follow_each_other_are_told_apart(tmp_path, between, second):
    text = table("energy mu\n", ENERGY, MU) + table(between, second, 2 * MU)
    with pytest.raises(alxas.AlxasError, match=r"2 scans.*'scan 1' .8900 to 9098 eV., 'scan 2'"):
        read(tmp_path, text)
    np.testing.assert_allclose(read(tmp_path, text, "scan 2: mu").mu, 2 * MU[np.argsort(second)])
    assert [scan.name for scan in alxas.read_spectra(tmp_path / "scan")] == ["scan scan 1", "scan scan 2"]


def test_a_project_gives_its_samples_by_label_with_their_shifts(tmp_path):
    nested = "'xdi_sample',{'name' => 'a, (b);','temperature' => '-196 C'},'peaks',[[1,2],[]],'bkg_eshift','2.5'"
    project = "# Athena project file" + "".join(
        [
            perl_group("2", MU, f"{nested},'file','a.dat','referencegroup','b'"),
            perl_group("foil", 3 * MU, "'file','a.dat','referencegroup','a'", "b"),
            perl_group(r"Bob\'s 5 \x{b5}m", 2 * MU, "'file',undef", "c"),
            perl_group("  Ref Bob", 3 * MU, key="d"),
            perl_group("chi", MU, "'is_chi',1", "e"),
            perl_group("cut", MU[:-1], key="f"),
        ]
    )
    chosen = read(tmp_path, project, "2")
    np.testing.assert_allclose(chosen.energy, ENERGY + 2.5)
    assert chosen.temperature == pytest.approx(77.15)
    np.testing.assert_allclose(read(tmp_path, project, "Ref Bob").mu, 3 * MU)
    np.testing.assert_allclose(alxas.read_spectrum(f"{tmp_path}/scan:Ref Bob", "2").mu, 3 * MU)
    assert [scan.name for scan in alxas.read_spectra(f"{tmp_path}/scan:2")] == ["2"]
    series = list(alxas.read_spectra(tmp_path / "scan"))
    assert [scan.name for scan in series] == ["2", "Bob's 5 µm", "cut"]
    assert "damaged" in str(series[2])


def test_a_spectrum_made_of_arrays_puts_itself_in_order():
    spectrum = alxas.Spectrum([3, 2, 2, 1, 0], [30, 19, 21, np.nan, 0])
    assert (spectrum.energy.tolist(), spectrum.mu.tolist()) == ([0, 2, 3], [0, 20, 30])
    with pytest.raises(alxas.AlxasError, match="one μ for each energy"):
        alxas.Spectrum(ENERGY, MU[1:])


def test_a_folder_is_read_in_natural_order_lazily_and_past_a_bad_file(tmp_path):
    for name in ("scan10.dat", "scan2.dat", "Scan1.dat", ".hidden"):
        (tmp_path / name).write_text(FILES["bare"])
    series = alxas.read_spectra(tmp_path)
    assert next(series).name == "Scan1.dat"
    (tmp_path / "scan2.dat").write_text("beam lost")
    error, last = series
    assert isinstance(error, alxas.AlxasError)
    assert (error.name, last.name) == ("scan2.dat", "scan10.dat")


@pytest.mark.parametrize(
    ("header", "kelvin"),
    [
        ("Sample.temperature: 77 K", 77),
        ("Sample.temperature: 500 degrees C\n# room temperature", 773.15),
        ("Sample.temperature: Room Temperature", 295),
        ("Temperature (K): 12.5", 12.5),
        ("Cu foil, 10K", 10),
        ("Cu foil measured at 600 K", 600),
        ("Sample.temperature: 25", None),
        ("Mono.temperature: 80 K", None),
        ("sample 3 K edge", None),
        ("CuO 773K", None),
        ("annealed at 250 K", None),
        ("SRB= -200 30 14K", None),
        ("10 K and 300 K", None),
    ],
)
def test_the_temperature_is_taken_only_where_it_is_plain(tmp_path, header, kelvin):
    assert read(tmp_path, f"# {header}\n#\n#\n# energy mu\n" + FILES["bare"]).temperature == pytest.approx(kelvin)


def scan_at(edge, shift=0.0, step=0.5, end=600):
    """An edge with a white line and fine structure, on a sloping background."""
    above = np.r_[np.arange(-150, -20, 5), np.arange(-20, 40, step), np.arange(40, end, 2)]
    true = above - shift
    wiggles = 0.15 * np.sin(2.5 * np.sqrt(np.hypot(true, 5))) * np.exp(-true / 300)
    mu = (1 + wiggles) / (1 + np.exp(-true / 1.5)) + 0.4 * np.exp(-(((true - 5) / 4) ** 2)) - 3e-4 * true
    return alxas.Spectrum(edge + above, mu)


@pytest.mark.parametrize(
    ("absorber", "edge", "position"), [("Fe", "K", 7120), ("Pt", "L3", 11564), ("Pt", "L2", 13273), ("W", "L1", 12100)]
)
@pytest.mark.parametrize("size", [0, 0.05])
def test_the_edge_is_told_from_the_energies(absorber, edge, position, size):
    scan = scan_at(position, end=400)
    scan = replace(scan, mu=1e-9 * (scan.mu + noise(size, points=len(scan.mu))))
    assert edge_of(scan, absorber) == (edge, pytest.approx(position + 1, abs=2))


def test_a_short_scan_of_a_gas_has_an_edge():
    energy = np.arange(284, 300, 0.1)
    mu = 10 * np.exp(-(((energy - 287.4) / 0.4) ** 2)) + 1 / (1 + np.exp(296 - energy))
    assert edge_of(alxas.Spectrum(energy, mu), "C") == ("K", pytest.approx(287, abs=0.3))


def test_noise_alone_is_never_an_edge():
    energy = scan_at(8979).energy
    for seed in range(100):
        with pytest.raises(alxas.AlxasError):
            edge_of(alxas.Spectrum(energy, noise(1, seed, len(energy))), "Cu")


def test_the_next_edge_is_of_any_element():
    assert next_edge("Pt", "L3", []) == 13273
    assert next_edge("Fe", "K", ["O", "Co", "Ni"]) == 7709
    assert next_edge("Fe", "K", ["O"]) == np.inf


@pytest.mark.parametrize(("size", "tolerance"), [(0, 0.01), (0.003, 0.05), (0.05, 0.6)])
def test_scans_are_aligned_to_a_small_part_of_a_step(size, tolerance):
    for seed, drift in enumerate(np.random.default_rng(0).uniform(-4, 4, 10)):
        standard, scan = scan_at(8979), scan_at(8979, drift, step=0.6)
        scan = replace(scan, mu=3 * (scan.mu + noise(size, seed, len(scan.mu))) + 1)
        assert energy_shift(scan, standard) == pytest.approx(-drift, abs=tolerance)


def test_a_merge_weighs_scans_by_their_noise():
    true = scan_at(8979)
    scans = [scan_at(8979, shift, end=end) for shift, end in [(0, 600), (0.7, 600), (-1.1, 600), (0.3, 600), (2, 200)]]
    sizes, gains = [0.004, 0.004, 0.004, 0.04, 0.004], [1, 2, 0.5, 1, 1]
    scans = [
        replace(scan, mu=gain * (scan.mu + noise(size, seed, len(scan.mu))) + seed, temperature=80)
        for seed, (scan, size, gain) in enumerate(zip(scans, sizes, gains, strict=True))
    ]
    merged = alxas.merge_spectra(scans)
    assert np.std(merged.mu - true.mu) < 0.004 / np.sqrt(3)  # an unweighted mean gives 0.009
    assert merged.temperature == 80
    for other, cause in [
        (scan_at(9659), "no repeat"),
        (scan_at(8999), "no repeat"),
        (replace(true, temperature=300), "300 K"),
    ]:
        with pytest.raises(alxas.AlxasError, match=cause):
            alxas.merge_spectra([scans[0], other])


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
    [
        (ENERGY / 1000, MU, "keV"),
        (ENERGY - 1800, MU, "misses the Cu K edge"),
        (ENERGY, -MU, "falls"),
        (ENERGY, noise(1), "does not rise above its noise"),
        (ENERGY, ENERGY / 1e3, "does not rise"),
        (ENERGY, np.sin(ENERGY / 6), "does not rise|falls"),
        ((ENERGY - 8900) / 13, noise(1), "χ.k."),
        (ENERGY - 8979, MU, "count from the edge"),
        (scan_at(8333, end=900).energy, scan_at(8333, end=900).mu, "does not rise.*like the Ni K"),
    ],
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
