"""What release 0.1.0 stored still opens, whole. That release wrote `released/`; never write those files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.build import molecule

import alxas

RELEASED = Path(__file__).parent / "released"
EXPECTED = np.load(RELEASED / "predictions.npz")


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True))


@pytest.mark.parametrize(("name", "count"), [("store.sqlite", 10), ("labels.extxyz", 4)])
def test_labels_open_with_their_spectra_and_curves(stored, name, count):
    labels = alxas.read_labels(stored / name, "O")
    np.testing.assert_allclose([label.mu for label in labels], EXPECTED["label_mu"][:count], rtol=1e-5, atol=1e-6)
    amplitudes = [label.curves.amplitude for label in labels]
    np.testing.assert_allclose(amplitudes, EXPECTED["label_amplitude"][:count], rtol=1e-5)


def test_a_store_keeps_its_failures(cli, stored):
    assert "a made-up failure" in cli("data", "info", "store.sqlite")


@pytest.mark.parametrize("recipe", ["scattering", "direct", "ridge", "paper"])
def test_a_model_predicts_the_same(recipe):
    sites = [alxas.sites_of(molecule(name), "O")[0] for name in ("CH3OH", "CH3OCH3")]
    prediction = alxas.load_model(RELEASED / "models" / recipe).predict(sites)
    np.testing.assert_allclose(prediction.mu, EXPECTED[f"{recipe}_mu"], atol=2e-3)
    np.testing.assert_allclose(prediction.sigma, EXPECTED[f"{recipe}_sigma"], rtol=0.02, atol=1e-3)


def test_a_screening_resumes_to_the_same_spectra(cli, stored):
    run = stored / "folders" / "screening"
    before = pd.read_csv(run / "spectra.csv")
    assert "screening" in cli("campaign", "status", run)
    cli("campaign", "run", run / "settings.yaml", "-o", run)
    assert json.loads((run / "summary.json").read_text())["feff_runs"] == 4
    np.testing.assert_allclose(pd.read_csv(run / "spectra.csv")["mu"], before["mu"], atol=1e-3)


def test_a_refinement_reports_and_runs_again(cli, stored):
    run = stored / "folders" / "refine"
    cli("campaign", "report", run)
    assert "0.948" in (run / "report.html").read_text()
    cli("campaign", "run", run / "settings.yaml", "-o", run)
    refined = next(alxas.read_structures(run / "refined.xyz"))
    assert refined.get_distance(0, 1) == pytest.approx(molecule("H2O").get_distance(0, 1), abs=0.04)
