"""χ(k) from `predict` and `trajectory`, and its comparison with a scan."""

import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from scans import feff_chi, quick_label, synthetic_scan, tetrahedron

import alxas
from alxas.fitting.overlay import exafs_overlay, near_edge_overlay
from alxas.fitting.scan import Scan
from alxas.models import chi_average
from alxas.models.exafs import ChiModel
from alxas.structures.clusters import cluster_around

GERMANIUM_EDGE = 11103.0
QUICK_CARDS = "EDGE K\nS02 1.0\nCONTROL 1 1 1 1 1 1\nXANES 4 0.1 0.5\nFMS 4.0\nEXCHANGE 0 0 0 2\nRPATH -1\n"


def chi_model_of(atoms):
    label = quick_label(atoms)
    return ChiModel([label.exafs_curves], label.theory)


def misfit(k, ours, theirs):
    weights = k**2 * (k >= 3) * (k <= 14)
    return np.linalg.norm(weights * (ours - theirs)) / np.linalg.norm(weights * theirs)


def shaken(count, size=0.03, seed=0):
    rng = np.random.default_rng(seed)
    frames = [tetrahedron("GeCl4", 2.11) for _ in range(count)]
    for atoms in frames:
        atoms.positions += rng.normal(0, size, (5, 3))
    return frames


@pytest.fixture(scope="module")
def warm_nickel():
    atoms = bulk("Ni", cubic=True) * 2
    atoms.rattle(0.06, seed=1)
    return atoms


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A trajectory of eight frames with one FEFF run, and what runs it again with other settings."""
    folder = tmp_path_factory.mktemp("trajectory")
    ase.io.write(folder / "md.xyz", shaken(8))
    (folder / "quick.inp").write_text(QUICK_CARDS)

    def again(*settings):
        files = [f"trajectory.structures={folder / 'md.xyz'}", f"feff.template={folder / 'quick.inp'}"]
        campaign = alxas.load_campaign("trajectory", [*files, "absorber=Ge", "loop.budget=1", *settings])
        return alxas.run_campaign(campaign, folder / "run")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("alxas.report.page.render", lambda folder: folder)
        again()
        yield folder / "run", again


def test_a_site_without_symmetry_has_feffs_chi(warm_nickel):
    model = chi_model_of(warm_nickel)
    theirs = np.interp(model.k, *feff_chi(warm_nickel, "K"))
    assert misfit(model.k, model.of_sites([alxas.Site(warm_nickel, 0)])[0], theirs) < 0.03


def test_hydrogen_rescatters_as_in_feff():
    methanol = molecule("CH3OH")
    model = chi_model_of(methanol)
    theirs = np.interp(model.k, *feff_chi(methanol, "K"))
    assert misfit(model.k, model.of_sites([alxas.Site(methanol, 0)])[0], theirs) < 0.03


def test_drawn_paths_are_right_on_average(warm_nickel):
    model, rng = chi_model_of(warm_nickel), np.random.default_rng(0)
    cluster = cluster_around(alxas.Site(warm_nickel, 0), 6.0)
    exact = model.of_cluster(cluster)
    draws = np.array([model.of_cluster(cluster, rng) for _ in range(16)])
    assert misfit(model.k, draws.mean(axis=0), exact) < 0.4 * np.mean([misfit(model.k, one, exact) for one in draws])


def test_sampling_stops_early_and_knows_its_error(monkeypatch):
    monkeypatch.setattr(chi_average, "MOST_SITES", 300)
    model = chi_model_of(tetrahedron("GeCl4", 2.11))
    monkeypatch.setattr(model, "of_cluster", lambda cluster, *_: np.sin(2 * model.k * cluster.distances[1:].mean()))
    sites = [alxas.Site(atoms, 0) for atoms in shaken(1500)]
    sites.sort(key=lambda site: site.atoms.get_distance(0, 1) > 2.11)  # the first frames are no fair sample
    sample = chi_average.SiteSample(model, np.random.default_rng(0))
    for site in sites:
        sample.add([site])
    mean = sample.mean()
    truth = np.mean([model.of_cluster(cluster_around(site, 6.0)) for site in sites], axis=0)
    assert mean.sites < 300
    assert mean.share(mean.chi - truth) < 2 * mean.share(mean.sampling_sigma) < 0.15


def test_an_overlay_finds_e0_and_s02_under_a_background():
    model = chi_model_of(tetrahedron("GeCl4", 2.11))
    chi = model.of_sites([alxas.Site(tetrahedron("GeCl4", 2.11), 0)])[0] * np.exp(-0.004 * model.k**2)
    clean = synthetic_scan((model.k, chi), GERMANIUM_EDGE + 4)
    raw = alxas.Spectrum(clean.energy, 1.7 * clean.mu + 2 - 4e-4 * (clean.energy - GERMANIUM_EDGE))
    overlay = exafs_overlay(Scan.of(raw, "Ge"), model.k, chi)
    assert overlay.e0 == pytest.approx(GERMANIUM_EDGE + 4, abs=0.2)
    assert overlay.s02 == pytest.approx(0.9, abs=0.04)
    assert overlay.r_factor < 0.01


def test_a_near_edge_overlay_finds_the_shift():
    def mu(above):
        return 0.5 + np.arctan(above) / np.pi + 0.4 * np.exp(-np.square((above - 8) / 4))

    above = np.arange(-100, 300, 0.5)
    scan = Scan.of(alxas.Spectrum(GERMANIUM_EDGE + above, mu(above) + 2e-3 * above.clip(0)), "Ge")
    uneven = np.linspace(1, 9, 120) ** 2 - 15
    overlay = near_edge_overlay(scan, GERMANIUM_EDGE + 21 + uneven, 1.3 * mu(uneven))
    assert overlay.shift == pytest.approx(-21, abs=0.1)
    assert overlay.r_factor < 1e-3


def test_a_trajectorys_chi_is_the_mean_of_what_predict_gives(run, cli):
    folder, again = run
    assert again()["chi_sites"] == 8
    frames = folder.parent / "md.xyz"
    output = cli("predict", frames, "--absorber", "Ge", "--model", folder, "--chi", "md.chi", "--keep-uncertain")
    assert "at rest" in output
    k, *singles = np.loadtxt("md.chi").T
    np.testing.assert_allclose(k, 0.05 * np.arange(401))
    np.testing.assert_allclose(np.loadtxt(folder / "average.chi")[:, 1], np.mean(singles, axis=0), atol=1e-6)
    _, chi = alxas.predict_chi(alxas.load_model(folder, "Ge"), list(alxas.read_sites(frames, absorber="Ge")))
    np.testing.assert_allclose(chi, singles, atol=1e-6)


def test_a_finished_run_takes_a_scan(run, tmp_path):
    folder, again = run
    again()
    scan = synthetic_scan(np.loadtxt(folder / "average.chi")[:, :2].T, GERMANIUM_EDGE)
    np.savetxt(tmp_path / "scan.dat", np.c_[scan.energy, scan.mu], header="energy mu")
    summary = again(f"trajectory.spectrum={tmp_path / 'scan.dat'}")
    assert (summary["feff_runs"], summary["s02"]) == (1, pytest.approx(0.9, abs=0.04))
    k, measured, average = np.loadtxt(folder / "curves" / "measured.chi").T
    assert misfit(k[k > 3.2], average[k > 3.2], measured[k > 3.2]) < 0.1
    tables = {
        figure["table"]
        for one in json.loads((folder / "report.json").read_text())["sections"]
        for figure in one["figures"]
    }
    assert {"chi_k", "chi_R", "measured_mu", "measured_k", "measured_R"} <= tables
    assert "chi_sites" not in again("trajectory.chi=false")
    assert not [*folder.glob("**/*.chi")]


def test_a_model_without_phase_shifts_gives_chi_from_the_sites_own():
    sites = alxas.sites_of(tetrahedron("CF4", 1.32), "C")
    (_, direct), (_, own) = (alxas.predict_chi(alxas.load_model(name, "C"), sites) for name in ("direct", "pretrained"))
    assert np.abs(own).max() > 0.05
    assert np.array_equal(direct, own)


def test_chi_is_refused_where_its_curves_are_lacking(run, cli):
    model = chi_model_of(tetrahedron("GeCl4", 2.11))
    assert "phase shifts of F " in model.refusal(alxas.Site(tetrahedron("GeCl3F", 2.0), 0))
    Path("mine.chi").write_text("0 1\n")
    arguments = "predict", run[0].parent / "md.xyz", "--absorber", "Ge", "--model", run[0]
    assert "something other" in cli(*arguments, "--chi", "mine.chi", fails=True)
