import json
import shutil
import sqlite3
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ase.build import molecule
from conftest import GRID, THEORY, stand_in_label, waters

import alxas
from alxas.dataset.curves import Curves
from alxas.dataset.splits import lasting_split
from alxas.structures.qm9 import is_reserved
from alxas.structures.xyz import format_frame


def test_a_label_is_kept_once_and_replaces_a_failure(tmp_path):
    label = stand_in_label(waters(1)[0])
    with alxas.Store(tmp_path / "a.sqlite") as store:
        assert store.add([alxas.Failure(label.site, THEORY, "time-out", lasting=False), label]) == 1
        assert store.add([replace(label, mu=label.mu + 1), alxas.Failure(label.site, THEORY, "late")]) == 0
        np.testing.assert_array_equal(store.find(label.site, THEORY).mu, label.mu)
        assert store.failures() == []
        assert store.runs() == 2


def test_theories_never_mix_unnoticed(tmp_path):
    labels = [stand_in_label(site) for site in waters(5)]
    with alxas.Store(tmp_path / "a.sqlite") as store:
        assert store.add([*labels, replace(labels[0], theory=alxas.Theory("other cards", "tests"))]) == 6
    with pytest.raises(alxas.AlxasError, match="mix recipes"):
        alxas.read_labels(tmp_path / "a.sqlite")
    assert len(alxas.read_labels(tmp_path / "a.sqlite", theory_id=THEORY.id)) == 5


def test_export_and_import_lose_nothing(cli, library):
    with alxas.Store("a.sqlite") as store:
        store.add(library[::100])
    cli("data", "export", "a.sqlite", "-o", "a.extxyz.gz")
    cli("data", "import", "a.extxyz.gz", "--dataset", "b.sqlite")
    assert "Added 0 " in cli("data", "import", "a.sqlite", "--dataset", "b.sqlite")
    for old, new in zip(library[::100], alxas.read_labels("b.sqlite"), strict=True):
        assert (old.site.key, old.site.name, old.site.delta, old.theory) == (
            new.site.key,
            new.site.name,
            new.site.delta,
            new.theory,
        )
        assert (old.packed_curves, old.mu.tolist(), old.energy.tolist()) == (
            new.packed_curves,
            new.mu.tolist(),
            new.energy.tolist(),
        )


def test_an_export_whose_curves_have_changed_is_refused(tmp_path, library):
    alxas.write_labels(library[:1], path := tmp_path / "a.extxyz")
    text = path.read_text()
    place = text.index("xanes_curves=") + 1000
    path.write_text(text[:place] + "AAAAAAAA" + text[place + 8 :])
    with pytest.raises(alxas.AlxasError, match="curves are damaged"):
        alxas.read_labels(path)


def test_packing_curves_again_changes_nothing(library):
    old = library[0].curves
    packed = old.pack(exafs=library[1].curves)
    assert Curves.unpack(packed).pack(Curves.unpack_exafs(packed)) == packed
    np.testing.assert_allclose(Curves.unpack(packed).phase_shifts[1], old.phase_shifts[1], atol=1e-12)
    assert library[0].exafs_curves is None


@pytest.mark.parametrize("harm", ["newer", "foreign", "text", "cut"])
def test_a_damaged_or_newer_store_is_refused_and_untouched(tmp_path, harm):
    path = tmp_path / "a.sqlite"
    with alxas.Store(path) as store:
        store.add(map(stand_in_label, waters(100)))
    if harm in ("newer", "foreign"):
        with sqlite3.connect(path) as connection:
            connection.execute("PRAGMA user_version = 99" if harm == "newer" else "PRAGMA application_id = 1")
    else:
        path.write_bytes(b"my notes" * 100 if harm == "text" else path.read_bytes()[:30_000])
    before = path.read_bytes()
    for open_it in (alxas.Store, alxas.read_labels):
        with pytest.raises(alxas.AlxasError, match=r"a\.sqlite"):
            open_it(path)
    assert path.read_bytes() == before


def held_in(path):
    with alxas.Store(path, read_only=True) as store:
        labels = [store.find(label.site, label.theory) for label in store.labels()]
        counts = [(row["absorber"], row["labels"], row["failures"]) for row in store.contents()]
    spectra = [(one.energy.tolist(), one.mu.tolist(), one.packed_curves) for one in labels]
    return [(one.site.key, one.site.name, one.theory) for one in labels], spectra, counts


@pytest.fixture
def version_1(tmp_path):
    return Path(shutil.copy(Path(__file__).parent / "released" / "store.sqlite", tmp_path / "old.sqlite"))


@pytest.mark.parametrize("version", [1, 2])
def test_no_label_changes_or_vanishes_in_silence_whatever_bytes_are_hit(tmp_path, version_1, version):
    source, harmed = version_1, tmp_path / "harmed.sqlite"
    if version == 2:
        with alxas.Store(source := tmp_path / "new.sqlite") as store:
            store.add(alxas.read_labels(version_1)[:4])
    raw, expected, rng = source.read_bytes(), held_in(source), np.random.default_rng(0)
    size = int.from_bytes(raw[16:18])  # of a page
    page_headers = [page + offset for page in range(0, len(raw), size) for offset in (0, 3, 8)]
    first_pages_ends = [end - back for end in range(size, 5 * size + 1, size) for back in (20, 90, 200)]
    written = np.flatnonzero(np.frombuffer(raw[:-16], np.uint8))
    refused = 0
    for place in [*page_headers, *first_pages_ends, *rng.choice(written, size=100)]:
        for harm in (bytes(16), bytes([raw[place] ^ 1 << rng.integers(8)])):
            harmed.write_bytes(content := raw[:place] + harm + raw[place + len(harm) :])
            try:
                assert held_in(harmed) == expected, place
            except alxas.AlxasError as error:
                assert "harmed.sqlite is damaged" in str(error) or "newer" in str(error)
                refused += 1
            assert harmed.read_bytes() == content
    assert refused > 150


def test_version_1_is_only_read_until_it_is_added_to_and_then_loses_nothing(version_1):
    before, raw = held_in(version_1), version_1.read_bytes()
    label = stand_in_label(waters(1)[0])

    def cut_short():
        yield label
        raise KeyboardInterrupt

    with alxas.Store(version_1) as store, alxas.Store(version_1, read_only=True) as reader:
        runs, (failure,) = store.runs(), store.failures()
        store.add([])
        with pytest.raises(KeyboardInterrupt):
            store.add(cut_short())
        assert version_1.read_bytes() == raw
        assert store.add([label]) == 1
        assert (store.runs(), store.failures()[0].reason) == (runs + 1, failure.reason)
        assert len(list(reader.labels())) == 10
    sites, spectra, _ = held_in(version_1)
    assert (sites[:-1], spectra[:-1]) == before[:2]
    assert sqlite3.connect(version_1).execute("PRAGMA user_version").fetchone() == (2,)


def test_version_1_labels_from_another_feff_input_get_a_theory_of_their_own(tmp_path, version_1):
    label = alxas.read_labels(version_1)[0]
    boxed = alxas.Site(molecule("H2CO", vacuum=15, pbc=True), 0)
    content = zlib.compress(json.dumps(boxed.to_json() | {"energy": [*GRID], "mu": [*GRID]}).encode())
    with sqlite3.connect(version_1) as connection:
        values = boxed.key, label.theory.id, boxed.name, content
        connection.execute("INSERT INTO results VALUES (?, ?, 'O', ?, 1, 0, NULL, 1, ?, NULL)", values)
    frames = tmp_path / "old.extxyz"
    alxas.write_labels([label, alxas.Label(boxed, label.theory, GRID, GRID)], frames)
    assert {one.theory for one in alxas.read_labels(frames)} == {label.theory}
    frames.write_text(frames.read_text().replace('xanes_format="2"', 'xanes_format="1"'))
    (renamed,) = {one.theory for path in (frames, version_1) for one in alxas.read_labels(path)}
    with alxas.Store(version_1) as store:
        assert store.find(boxed, label.theory) is None
        store.add([label])
        assert [one.theory for one in store.labels()] == [renamed] * 11 + [label.theory]


def test_xanesnet_folders(cli, tmp_path):
    for folder in ("xyz_train", "xanes_train"):
        (tmp_path / folder).mkdir()
    (tmp_path / "xyz_train" / "A(1+).xyz").write_text("2\n\n8 0 0 0\n6 0 0 1.13\n")
    for name in ("A(1+)", "lonely"):
        np.savetxt(
            tmp_path / "xanes_train" / f"{name}.txt",
            np.c_[GRID, GRID / 500],
            header="FDMNES\nenergy <xanes>",
            comments="",
        )
    assert "lonely.txt: it has no partner" in cli("data", "import", ".", "--dataset", "a.sqlite")
    (label,) = alxas.read_labels("a.sqlite")
    assert (label.site.name, label.site.absorber) == ("A(1+)", "O")
    np.testing.assert_allclose(label.mu, GRID / 500)


def test_a_split_keeps_molecules_whole(library):
    train, test = alxas.split(library, 0.2, np.random.default_rng(0))
    assert len(train) + len(test) == len(library)
    assert 0.1 < len(test) / len(library) < 0.3
    assert not {label.site.name for label in train} & {label.site.name for label in test}


def test_the_shipped_labels_respect_the_reserved_molecules(library):
    assert not any(is_reserved(int(label.site.name[4:])) for label in library)
    assert all(
        is_reserved(int(label.site.name[4:])) for part in ("test", "distortion") for label in alxas.shipped_labels(part)
    )


def test_more_labels_never_move_a_trained_one_into_validation(library):
    trained = lasting_split(library[:300], 0.2)[0]
    assert not set(trained) & set(lasting_split(library, 0.1)[1])


def test_unnamed_labels_of_one_geometry_count_as_one_molecule(tmp_path):
    spectrum = {"xanes_energy": GRID, "xanes_mu": GRID}
    frames = [format_frame(site.atoms, {"absorber_index": row} | spectrum) for site in waters(12) for row in (1, 2)]
    (tmp_path / "a.extxyz").write_bytes(b"".join(frames))
    assert len({label.site.name for label in alxas.read_labels(tmp_path / "a.extxyz")}) == 12


def test_retraining_learns_from_every_molecule_and_holds_out_nothing_seen_before():
    labels = list(map(stand_in_label, waters(120)))
    for row, label in enumerate(labels):
        label.site.atoms.info["name"] = f"molecule {row % 20}"
    before, _ = lasting_split(labels[:60], 0.2)
    train, valid = lasting_split(labels, 0.2, retraining=True)
    assert len({label.site.name for label in before}) < len({label.site.name for label in train}) == 20
    assert valid
    assert not set(valid) & set(before)
