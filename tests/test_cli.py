import csv
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from conftest import stand_in_label, waters

import alxas
from alxas.structures.xyz import format_frame


@pytest.fixture
def labels(cli):
    alxas.write_labels(map(stand_in_label, waters(60)), "labels.extxyz")
    return "labels.extxyz"


def test_import_and_help_load_nothing_heavy():
    code = (
        "import sys, alxas, alxas.cli; print([name for name in ('numpy', 'torch', 'pydantic', 'parsl') if name in "
        "sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
    assert all(getattr(alxas, name) for name in alxas.__all__)


def test_predict_per_site_in_order_and_averaged(cli):
    frames = [
        (molecule("CH3CH2OH"), {"name": '=HYPERLINK("x")'}),
        (molecule("CH3SH"), {}),
        (molecule("CH3CN"), {"absorber_index": 1}),
    ]
    Path("in.xyz").write_bytes(b"".join(format_frame(*frame) for frame in frames))
    assert "frame 1: the model never saw S" in cli(
        "predict", "in.xyz", "--absorber", "C", "--per-site", "-o", "out.extxyz"
    )
    sites = ase.io.read("out.extxyz", ":")
    assert [atoms.info["absorber_index"] for atoms in sites] == [0, 1, 1]
    for _ in range(2):
        cli("predict", "in.xyz", "--absorber", "c", "-o", "out.csv", "--plot", "out.png")
    table = pd.read_csv("out.csv")
    np.testing.assert_allclose(
        table["mu"][:200], (sites[0].info["xanes_mu"] + sites[1].info["xanes_mu"]) / 2, atol=1e-5
    )
    np.testing.assert_allclose(table["energy_eV"][:200], np.linspace(275, 329, 200), atol=1e-5)
    assert list(csv.reader(Path("out.csv").read_text().splitlines()))[1][0] == '\'=HYPERLINK("x")'
    assert Path("out.png").stat().st_size > 10_000
    assert "never labels" in cli("data", "import", "out.extxyz", "--dataset", "a.sqlite", fails=True)


@pytest.mark.parametrize("unit", [1, 1e-4, 1e3])
def test_a_site_that_the_model_knows_nothing_of_is_refused_in_any_unit(cli, monkeypatch, unit):
    model = alxas.load_model("direct", "C")
    honest = model.predict

    def lost_at_ethanols_second_carbon(sites, **options):
        prediction = honest(sites, **options)
        factor = np.array([[100 if len(site.atoms) == 9 and site.index == 1 else 1] for site in sites])
        return replace(prediction, mu=unit * prediction.mu, sigma=unit * factor * prediction.sigma)

    monkeypatch.setattr(model, "predict", lost_at_ethanols_second_carbon)
    monkeypatch.setattr("alxas.models.storage.load_model", lambda *_, **__: model)
    Path("in.xyz").write_bytes(b"".join(format_frame(molecule(name), {"name": name}) for name in ("CH3CH2OH", "CH3CN")))

    def written(*options):
        output = cli("predict", "in.xyz", "--absorber", "C", *options)
        return pd.read_csv("predictions.csv")["name"][::200].tolist(), output

    names, output = written()
    assert names == ["CH3CN"]
    assert "frame 0: the model knows nothing of atom 1" in output
    assert "alxas campaign run screening --set screening.structures=in.xyz --set absorber=C" in output
    assert written("--per-site", "--raw-spread")[0] == ["CH3CH2OH", "CH3CN", "CH3CN"]
    assert written("--keep-uncertain")[0] == ["CH3CH2OH", "CH3CN"]
    with pytest.raises(alxas.AlxasError, match="knows nothing"):
        list(alxas.predict_batches(model, alxas.read_sites("in.xyz", absorber="C")))


@pytest.mark.parametrize("recipe", ["scattering", "direct"])
def test_ordinary_and_distorted_molecules_are_not_refused(recipe):
    rng = np.random.default_rng(0)
    molecules = [molecule(name) for name in ("H2O", "H2CO", "CH3OH", "CH3OCH3", "HCOOH")]
    distorted = [alxas.distort(atoms, 0.1, rng) for atoms in molecules[1:]]
    sites = [site for atoms in molecules + distorted for site in alxas.sites_of(atoms, "O")]
    assert alxas.load_model(recipe, "O").predict(sites).is_informative.all()


def test_a_busy_gpu_is_not_called_a_damaged_model(monkeypatch):
    def busy(*_):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")

    monkeypatch.setattr("torch.Tensor.to", busy)
    with pytest.raises(alxas.AlxasError, match=r"^The GPU .* --device cpu"):
        alxas.load_model("direct", "C")


def test_paths_that_are_not_utf_8(cli, labels, monkeypatch):
    name = os.fsdecode(b"caf\xe9")
    assert "Added 60" in cli("data", "import", labels, "--dataset", f"{name}.sqlite")
    Path(name, "frames").mkdir(parents=True)
    monkeypatch.chdir(name)
    Path(f"frames/{name}.xyz").write_bytes(format_frame(molecule("CH3OH"), {}))
    cli("predict", "frames", "--absorber", "O", "--model", "direct", "-o", f"{name}.csv")
    assert pd.read_csv(f"{name}.csv")["name"][0].startswith("caf")
    settings = "trajectory.structures=frames", "absorber=O", "recipe=direct", "loop.budget=0"
    cli("campaign", "run", "trajectory", *(f"--set={one}" for one in settings), "-o", name)
    assert alxas.load_campaign(f"{name}/settings.yaml").trajectory.structures == [str(Path("frames").absolute())]


def test_outputs_that_hold_something_else_are_left_alone(cli, labels):
    molecule("CH4").write("in.xyz")
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    Path("notes.csv").write_text("keep")
    for arguments in (
        ("predict", "in.xyz", "--absorber", "C", "-o", "in.xyz"),
        ("predict", "in.xyz", "--absorber", "C", "-o", "notes.csv"),
        ("data", "export", labels, "-o", "in.xyz"),
        ("train", labels, "--absorber", "O", "-o", "mine"),
        ("tune", labels, "--absorber", "O", "-o", "mine"),
        ("campaign", "run", "distortion", "--out", "mine"),
    ):
        assert "holds something other" in cli(*arguments, fails=True)
    assert "no dataset" in cli("data", "import", labels, "--dataset", "notes.csv", fails=True)
    assert [path.read_text() for path in (*Path("mine").iterdir(), Path("notes.csv"))] == ["keep", "keep"]
    assert len(ase.io.read("in.xyz")) == 5


def test_a_model_is_not_replaced_by_another_absorbers_or_mistaken_for_a_shipped_one(cli, labels):
    cli("train", labels, "--absorber", "O", "--recipe", "ridge", "--set", "features=32", "-o", "direct")
    assert "a model for O" in cli("train", labels, "--absorber", "H", "-o", "direct", fails=True)
    assert "./direct" in cli("predict", labels, "--absorber", "O", "--model", "direct", fails=True)
    assert "its teacher" in cli(
        "distil", labels, "--absorber", "O", "--teacher", "./direct", "-o", "direct", fails=True
    )
    assert alxas.load_model("./direct").recipe == "ridge"


def test_a_csv_keeps_spectra_in_small_units(cli):
    site, mu = waters(1)[0], np.linspace(1e-9, 2e-9, 60)
    site.atoms.info["name"] = "100%s"
    with alxas.prediction_file("out.csv") as file:
        file.write([site], alxas.Prediction(np.arange(60.0), mu[None], mu[None]))
    table = pd.read_csv("out.csv")
    np.testing.assert_allclose(table["mu"], mu)
    assert set(table["name"]) == {"100%s"}


def test_train_evaluate_and_predict_on_the_labels_own_grid(cli, labels):
    assert "phase shifts" in cli(
        "train", labels, "--absorber", "O", "--recipe", "scattering", "-o", "model", fails=True
    )
    cli("train", labels, "--absorber", "O", "--recipe", "ridge", "--set", "features=128", "-o", "model")
    alxas.write_labels(map(stand_in_label, waters(10, seed=1)), "test.extxyz")
    scores = json.loads(cli("evaluate", "test.extxyz", "--absorber", "O", "--model", "model", "--json"))
    assert scores["sites"] == scores["molecules"] == 10
    assert scores["mae"] == scores["mae_8"] < 0.02
    cli("predict", "test.extxyz", "--absorber", "O", "--model", "model", "--per-site", "-o", "out.extxyz")
    np.testing.assert_allclose(ase.io.read("out.extxyz").info["xanes_energy"], np.linspace(520, 560, 60), atol=1e-6)


def test_tune(cli, labels):
    cli(
        "tune",
        labels,
        "--absorber",
        "O",
        "--metrics",
        "rmse",
        "coverage",
        "--best-model-selection",
        "mae_8",
        "derivative_cosine",
        "--set",
        "features=64",
        "--set",
        "length_scale=[1, 3]",
        "-o",
        "tuned",
    )
    trials, best = pd.read_csv("tuned/trials.csv"), json.loads(Path("tuned/best.json").read_text())
    assert len(trials) == 24
    assert trials["pareto"][best["trial"]]
    assert trials["mae"][best["trial"]] <= trials["mae"].median()
    assert alxas.load_model("tuned").settings.l2_penalty == best["settings"]["l2_penalty"]
    assert "Did you mean 'rmse'" in cli(
        "tune", labels, "--absorber", "O", "--metrics", "rsme", "-o", "other", fails=True
    )


def test_distil(cli):
    molecule("H2O").write("water.xyz")
    cli(
        "distil",
        "water.xyz",
        "--absorber",
        "O",
        "--copies",
        "100",
        "--delta",
        "0.03",
        "--set",
        "members=1",
        "--set",
        "steps=200",
        "--set",
        "width=64",
        "-o",
        "student",
    )
    student, teacher = (alxas.load_model(name, "O").predict(waters(5, 0.02)).mu for name in ("student", "scattering"))
    assert np.abs(student - teacher).mean() < 0.03


def test_label_audit_and_rerun(cli, library):
    from dataclasses import replace

    labels = [label for label in library if label.site.absorber == "O"][-150:]
    small = min(labels, key=lambda label: len(label.site.atoms))
    alxas.write_labels(
        [replace(label, mu=3 * label.mu) if label is small else label for label in labels], "labels.extxyz"
    )
    output = cli("data", "audit", "labels.extxyz", "--absorber", "O", "--recipe", "ridge", "--rerun", "again.sqlite")
    assert re.search(rf"{small.site.name} atom .* a new run differs from it by [12]", output)


def test_doctor(cli):
    assert cli("doctor").count("ok ") == 3
    assert "FAILED FEFF" in cli("doctor", "--feff-command", "true", fails=True)
