"""The model for any element, against FEFF's labels of compounds that it was not calibrated on."""

import numpy as np
import pandas as pd
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.io import write
from scipy.spatial.transform import Rotation

import alxas
from alxas.dataset.template import Template
from alxas.models.exafs import ChiModel
from alxas.models.pretrained.curves import ComputedSites
from alxas.models.pretrained.model import Pretrained, reproduces
from alxas.physics.core_hole import screened_hole
from alxas.physics.edge import HARTREE
from alxas.structures.composition import composition_of

HELD_OUT = {label.site.name: label for label in alxas.shipped_labels("compounds_test")}
NAMES = ["Sr-O rocksalt", "Ir-O rutile", "B-P zincblende", "Cr-C-O octahedron"]


def computed(sites, edge=None):
    template = Template.suited_to(sites[0], edge)
    return ComputedSites([composition_of(site, template.radii) for site in sites], template, torch.device("cpu"))


def error_of(prediction, label):
    fermi = label.energy[label.curves.fermi_index]
    near = (prediction.energy > fermi - 5) & (prediction.energy < fermi + 100)
    return np.abs(prediction.mu[0] - label.on(prediction.energy))[near].mean(), prediction.sigma[0, near].mean()


@pytest.mark.parametrize("name", NAMES)
def test_a_held_out_compound_is_as_feff_has_it(name):
    label = HELD_OUT[name]
    error, sigma = error_of(alxas.load_model("scattering", label.site.absorber).predict([label.site]), label)
    assert error < 0.02
    assert error < 2 * sigma < 0.1


@pytest.mark.parametrize("name", NAMES)
def test_the_fermi_level_and_the_flat_level_are_feffs(name):
    label = HELD_OUT[name]
    state = computed([label.site], label.curves.edge).state
    assert abs(state.fermi_level - label.curves.fermi_level) * HARTREE < 0.2
    assert abs(state.interstitial - label.curves.interstitial_level) * HARTREE < 0.2
    assert abs(float(state.potentials.shares[0] @ state.charges[0])) < 0.03


def test_a_shallow_core_level_does_not_stop_self_consistency_early():
    (label,) = [one for one in alxas.shipped_labels("compounds", "As") if one.site.name == "As-C-O octahedron"]
    state = computed([label.site]).state
    assert abs(state.fermi_level - label.curves.fermi_level) * HARTREE < 0.2


def test_a_full_d_band_settles_at_one_fermi_level_however_it_is_rattled(monkeypatch):
    monkeypatch.setattr("alxas.physics.self_consistent._MOST_ROUNDS", 18)
    rng = np.random.default_rng(1)
    state = computed([alxas.Site(alxas.distort(bulk("Cu").repeat(2), 0.08, rng), 0) for _ in range(3)]).state
    assert state.unsettled.max() * HARTREE < 0.02
    assert np.ptp(state.fermi_level.numpy()) * HARTREE < 0.1


def test_sites_of_different_compounds_together_are_as_each_alone():
    rng = np.random.default_rng(0)
    compounds = [*map(molecule, ["SO2", "CS2", "SH2", "OCS"]), bulk("ZnS", "zincblende", 5.41)]
    sites = [alxas.sites_of(alxas.distort(atoms, 0.03, rng), "S")[0] for atoms in compounds]
    model = alxas.load_model("pretrained", "S")
    alone = alxas.Prediction.joined([model.predict([site]) for site in sites])
    model.sites_at_once = len(sites)
    together = model.predict(sites)
    assert (np.abs(together.mu - alone.mu) < alone.sigma / 10).all()
    np.testing.assert_allclose(together.sigma, alone.sigma, rtol=0.1)


def test_the_screening_does_not_jump_where_the_magnesium_2p_level_passes_its_depth(monkeypatch):
    fluoride = computed([HELD_OUT["Mg-F rutile"].site])
    holes = []
    for depth in np.arange(37, 45, 0.5):
        monkeypatch.setattr("alxas.physics.core_hole._DEPTH", depth / HARTREE)
        holes.append(screened_hole(fluoride.state, fluoride.level, fluoride.state.potentials.positions)[0, 50:].mean())
    assert np.ptp(holes) * HARTREE < 2  # that shell's own polarisation; an integral that starts on it is tens of eV off


def test_no_system_that_is_scored_was_calibrated_on():
    def systems(part):
        return {frozenset(label.site.atoms.numbers.tolist()) for label in alxas.shipped_labels(part)}

    assert not systems("compounds") & systems("compounds_test")


def test_the_spectrum_ignores_rotation_translation_and_the_order_of_atoms():
    site = HELD_OUT["Cr-C-O octahedron"].site
    rng = np.random.default_rng(0)
    atoms = alxas.distort(site.atoms, 0.05, rng)
    order = rng.permutation(len(atoms))
    moved = Atoms(atoms.numbers[order], Rotation.random(rng=rng).apply(atoms.positions[order]) + 3)
    mu = alxas.load_model("pretrained", "Cr").predict([*alxas.sites_of(atoms, "Cr"), *alxas.sites_of(moved, "Cr")]).mu
    assert np.abs(mu[0] - mu[1]).max() < 0.01


def test_chi_and_a_label_of_its_own(workers):
    site = HELD_OUT["As-O tetrahedron"].site
    feff = alxas.Feff(workers, like=site)
    label = feff.submit(site).result()
    model = Pretrained("As", theory=feff.theory)
    k, chi = alxas.predict_chi(model, [site])
    theirs = ChiModel([label.exafs_curves], label.theory).of_sites([site])
    weights = k**2 * (k > 3) * (k < 14)
    assert np.linalg.norm(weights * (chi - theirs)) < 0.05 * np.linalg.norm(weights * theirs)

    other = alxas.Site(Atoms("AsCl4", site.atoms.positions * 2.1 / 1.69), 0)
    before = model.predict([site, other])
    model.fit([label], np.random.default_rng(0))
    after = model.predict([site, other, site])
    assert error_of(after, label)[0] < min(0.003, error_of(before, label)[0])
    assert np.allclose(after.mu[1], before.mu[1], atol=1e-4)
    assert np.array_equal(after.mu[0], after.mu[2])


def test_a_site_that_does_not_settle_says_so_in_its_sigma(monkeypatch):
    label = HELD_OUT["Cr-C-O octahedron"]
    settled = alxas.load_model("pretrained", "Cr").predict([label.site])
    monkeypatch.setattr("alxas.physics.self_consistent._MOST_ROUNDS", 2)
    cut_short = alxas.load_model("pretrained", "Cr").predict([label.site])
    assert cut_short.uncertainty[0] > 2 * settled.uncertainty[0]


def test_only_templates_like_ours_are_reproduced():
    crystal = Template.load("crystal")
    assert reproduces(crystal.with_card("FMS", ["7"]).with_card("EDGE", ["L2"]))
    assert not reproduces(crystal.with_card("EXCHANGE", ["1", "0", "0", "2"]))
    assert not reproduces(crystal.with_card("COREHOLE", ["FSR"]))
    assert not reproduces(crystal.without("SCF"))


def test_predict_takes_any_crystal_and_any_edge(cli):
    write("salt.cif", bulk("NaCl", "rocksalt", a=5.64, cubic=True))
    for absorber, edge, energy in [("Cl", [], 2822), ("Cl", ["--edge", "l3"], 200)]:
        cli("predict", "salt.cif", "--absorber", absorber, *edge, "-o", "salt.csv")
        table = pd.read_csv("salt.csv")
        assert abs(table["energy_eV"][(table["mu"] > 0.2).idxmax()] - energy) < 15

    write("oxide.cif", bulk("BaO", "rocksalt", a=5.54))
    assert "1 structure" in cli("predict", "oxide.cif", "--absorber", "O", "-o", "oxide.csv")
    assert "no model for the L3 edge of O" in cli("predict", "oxide.cif", "--absorber", "O", "--edge", "L3", fails=True)


def test_atoms_in_place_of_sites_get_a_message():
    with pytest.raises(alxas.AlxasError, match="sites_of"):
        alxas.load_model("pretrained", "S").predict([molecule("SO2")])


def test_an_ion_and_a_lone_atom_are_refused():
    model = alxas.load_model("pretrained", "S")
    ion = molecule("SO2")
    ion.info["charge"] = -1
    assert "only neutral" in model.refusal(alxas.Site(ion, 0))
    assert "no neighbour" in model.refusal(alxas.Site(Atoms("S"), 0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_gives_the_same(name):
    site = HELD_OUT[name].site
    sites = [site, alxas.Site(alxas.distort(site.atoms, 0.05, np.random.default_rng(0)), site.index)]
    here, there = (alxas.load_model("pretrained", site.absorber, device).predict(sites) for device in ("cpu", "cuda"))
    assert (np.abs(here.mu - there.mu) < here.sigma / 10).all()


def test_a_screening_starts_from_it_and_resumes(cli):
    write("salts.extxyz", [bulk("KBr", "rocksalt", a=6.6), bulk("KI", "rocksalt", a=7.07)])
    arguments = ["campaign", "run", "screening", "--set", "screening.structures=salts.extxyz", "--set", "absorber=K"]
    for _ in range(2):
        cli(*arguments, "--set", "loop.budget=0", "-o", "run")
        assert pd.read_csv("run/tables/structures.csv")["source"].tolist() == ["predicted"] * 2
