import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from conftest import stand_in_label, waters

import alxas
from alxas.campaign.trajectory import RunningAverage
from alxas.files import presets
from alxas.structures.xyz import format_frame


def run(cli, preset, *settings, fails=False):
    output = cli("campaign", "run", preset, "--out", "run", *(f"--set={one}" for one in settings), fails=fails)
    return output if fails else json.loads(Path("run/summary.json").read_text())


@pytest.mark.parametrize("preset", presets())
def test_a_copied_preset_is_valid_and_finds_its_inputs(cli, preset):
    cli("campaign", "init", preset)
    text = alxas.load_campaign(f"{preset}.yaml").model_dump_json()
    assert text.count("inputs/") == text.count(f"{Path.cwd()}/inputs/")
    assert "exists already" in cli("campaign", "init", preset, fails=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loop: {budgit: 3}", "a.yaml: loop.budgit: unknown key. Did you mean 'budget'?"),
        ("workers: 1", "workers: unknown key. Did you mean 'resources.workers'?"),
        ("recipe: papre", "recipe: 'papre' is not valid. Did you mean 'paper'?"),
        ("loop: {budget: -1}", "loop.budget: Input should be greater than or equal to 0"),
        ("loop: {budget: 1, budget: 2}", "line 3: 'budget' is set twice"),
        ("loop:\n\tbudget: 1", "line 4"),
        ("screening: {structures: x}", "no effect"),
        ("feff: {template: molecul}", "Did you mean 'molecule'?"),
        ("feff: {command: no-such-feff}", "not found"),
        ("seed: !!python/object/apply:os.mkdir [ran]", "seed"),
        ("seed: &a [*a]", "alias"),
    ],
)
def test_a_mistake_is_named_before_any_work(cli, text, message):
    Path("a.yaml").write_text(f"experiment: distortion\nabsorber: C\n{text}\n")
    assert message in run(cli, "a.yaml", fails=True)
    assert [path.name for path in Path().iterdir()] == ["a.yaml"]


def test_yaml_as_people_type_it(cli):
    Path("a.yaml").write_text(
        "Experiment: Distortion\nabsorber: n\nloop:\nresources: {walltime: 12:00:00}\n", encoding="utf-16"
    )
    campaign = alxas.load_campaign("a.yaml", ["loop.threshold=1e-2"])
    assert (campaign.absorber, campaign.resources.walltime, campaign.loop.threshold) == ("N", "12:00:00", 0.01)


def test_distortion_with_real_feff_and_changes_on_resume(cli):
    small = "distortion.deltas=[0.05, 0.1]", "distortion.candidates=10"
    summary = run(cli, "distortion", *small, "loop.budget=2")
    assert summary["feff_runs"] == 2
    assert summary["after"]["log_error"] < -1.6
    page = Path("run/report.html").read_text()
    assert page.count("data:image/svg+xml") == len(list(Path("run/figures").glob("*.pdf"))) == 4
    assert "http" not in page
    assert "recipe = scattering" in run(cli, "distortion", *small, "recipe=ridge", fails=True)
    assert "absorber = C" in run(cli, "distortion", *small, "absorber=O", fails=True)
    assert run(cli, "run/settings.yaml", "loop.budget=3")["feff_runs"] == 3
    Path("run/report.html").unlink()
    cli("campaign", "report", "run")
    assert Path("run/report.html").exists()
    assert "finished" in cli("campaign", "status", "run")


@pytest.mark.parametrize(("preset", "absorber"), [("random", "N"), ("generalization", "O")])
def test_the_presets_on_shipped_labels(cli, preset, absorber):
    summary = run(cli, preset, f"absorber={absorber}", "recipe=ridge", "model.ridge.features=256")
    assert summary["feff_runs"] == 0
    assert summary.get("by_size", [summary])[-1]["mae"] < 0.2


def test_a_changed_dataset_is_refused_and_the_result_kept(cli):
    labels, settings = list(map(stand_in_label, waters(41))), ("absorber=O", "recipe=ridge", "model.ridge.features=32")
    alxas.write_labels(labels[:40], "labels.extxyz")
    run(cli, "random", "random.dataset=labels.extxyz", *settings)
    alxas.write_labels(labels, "labels.extxyz")
    assert "labels' digest" in run(cli, "random", "random.dataset=labels.extxyz", *settings, fails=True)
    for change in ({"mu": labels[0].mu + 0.1}, {"energy": labels[0].energy + 1}):
        alxas.write_labels([replace(labels[0], **change), *labels[1:40]], "labels.extxyz")
        assert "names and spectra" in run(cli, "random", "random.dataset=labels.extxyz", *settings, fails=True)
    assert Path("run/report.html").exists()


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("alxas.report.page.render", lambda folder: folder)


def frames_of(sites):
    return b"".join(format_frame(site.atoms, {}) for site in sites)


@pytest.mark.parametrize("preset", ["trajectory", "screening"])
def test_a_pool_may_grow_or_move_but_not_change(cli, no_figures, preset):
    def run_on(name, content, **options):
        Path(name).write_bytes(content)
        return run(
            cli, preset, f"{preset}.structures={name}", "absorber=O", "recipe=direct", "loop.budget=0", **options
        )

    sites = waters(6, 0.03)
    run_on("md.xyz", frames_of(sites[:3])[:-6])  # caught in the middle of a number
    run_on("md.xyz", frames_of(sites[:4]))
    for other in (waters(4, 0.03, seed=1), sites[:3], [sites[0], *sites[2:]]):
        assert "started on other structures" in run_on("md.xyz", frames_of(other), fails=True)
    assert Path("run/summary.json").exists()
    summary = run_on("renamed.xyz", frames_of([sites[5], *sites[:5]]))
    assert summary.get("frames", summary.get("structures")) == 6


def test_a_released_run_refuses_other_structures_of_the_same_formula(cli):
    shutil.copytree(Path(__file__).parent / "released" / "folders", ".", dirs_exist_ok=True)
    Path("pool.xyz").write_bytes(frames_of(waters(6, seed=9)))
    output = cli("campaign", "run", "screening/settings.yaml", "-o", "screening", fails=True)
    assert "started on other structures" in output


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[
            ("loop.json", text)
            for text in ('{"rounds": 3}', "{}", "null", "[1]", "", '{"rounds": [{}], "choices": []}')
        ],
        ("loop.json", '{"rounds": [], "choices": [{"round": 1, "audit": false, "site": {}}]}'),
        ("run.json", '{"alxas_run": 1, "fixed": 3}'),
    ],
)
def test_a_damaged_file_of_a_run_is_named_and_untouched(cli, name, content):
    shutil.copytree(Path(__file__).parent / "released" / "folders", ".", dirs_exist_ok=True)
    Path("screening", name).write_text(content)
    for verb in (("run", "screening/settings.yaml", "-o"), ("status",)):
        assert f"{name} is damaged" in cli("campaign", *verb, "screening", fails=True)
    assert Path("screening", name).read_text() == content
    assert Path("screening/spectra.csv").exists()


def test_screening_sends_an_unseen_element_to_feff_and_skips_a_bad_frame(cli):
    frames = [
        format_frame(molecule("H2O"), {"name": "<script>alert(1)</script>$\\x$"}),
        b"2\n\nO 0 0 0\n",
        format_frame(molecule("HOCl"), {"name": "=1+1"}),
    ]
    Path("pool.xyz").write_bytes(b"".join(frames))
    summary = run(
        cli,
        "screening",
        "screening.structures=pool.xyz",
        "recipe=ridge",
        "model.ridge.features=64",
        "loop.threshold=10",
        "loop.audit=0",
    )
    assert (summary["structures"], summary["skipped"], summary["feff_runs"]) == (2, 1, 1)
    assert pd.read_csv("run/spectra.csv").groupby("structure")["source"].first().tolist() == ["predicted", "computed"]
    assert pd.read_csv("run/tables/structures.csv")["name"][1] == "'=1+1"
    assert "<script" not in Path("run/report.html").read_text()


def test_a_trajectorys_average_matches_feffs(cli, workers):
    sites = waters(6, 0.03)
    Path("md.xyz").write_bytes(b"".join(format_frame(site.atoms, {}) for site in sites))
    summary = run(cli, "trajectory", "trajectory.structures=md.xyz", "absorber=O", "loop.budget=0")
    average = pd.read_csv("run/average.csv")
    truth = np.mean(
        [job.result().on(average["energy_eV"].to_numpy()) for job in list(map(alxas.Feff(workers).submit, sites))],
        axis=0,
    )
    assert np.abs(average["mu"] - truth).mean() < 2 * summary["mean_sigma"] < 0.1


def test_the_error_of_an_average_does_not_vanish_when_frames_err_together():
    average, frames = RunningAverage(), np.random.default_rng(0).normal(size=(1000, 40))
    for mu in frames:
        average.add(mu, np.full(40, 0.1))
    columns = average.columns(correlation=0.25)
    np.testing.assert_allclose(columns["mu"], frames.mean(axis=0))
    assert columns["sigma"][0] == pytest.approx(0.05, 0.01)
    assert columns["sampling_sigma"].mean() == pytest.approx(1000**-0.5, 0.15)
