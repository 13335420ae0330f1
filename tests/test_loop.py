import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from ase.build import molecule
from conftest import GRID, StandIn, stand_in_label, stand_in_spectrum, waters
from threadpoolctl import threadpool_info, threadpool_limits

import alxas
from alxas.loop.proposers import Reservoir
from alxas.loop.selection import SELECTORS
from alxas.loop.status import status


def run(folder, oracle, model=None, pool=None, **settings):
    model = model or alxas.new_model("ridge", "O", {"features": 128})
    with alxas.RunFolder(folder) as opened:
        loop = alxas.Loop(
            model, oracle, alxas.Pool(pool or waters(200)), opened, alxas.LoopSettings(**{"batch": 8} | settings)
        )
        loop.run()
    return loop


def test_it_learns_from_nothing_until_all_is_trusted(tmp_path):
    loop = run(tmp_path, oracle := StandIn(), threshold=0.02)
    assert loop.history.stop == "trusted"
    assert len(oracle.asked) == len(set(oracle.asked)) < 60
    assert alxas.Comparison.of(loop, [stand_in_label(site) for site in waters(50, seed=1)]).errors.mean() < 0.02
    assert np.mean([audit.error for audit in loop.history.audits]) < 0.02
    run(tmp_path, again := StandIn(), threshold=0.02)
    assert not again.asked


def test_limits_hold_and_can_be_raised(tmp_path):
    oracle = StandIn()
    assert run(tmp_path, oracle, threshold=0, budget=13).history.stop == "budget"
    assert len(oracle.asked) == 13
    assert run(tmp_path, oracle, threshold=0, rounds=3).history.stop == "rounds"
    assert len(oracle.asked) == len(set(oracle.asked)) == 21


def test_failures_do_not_end_the_run_or_become_labels(tmp_path):
    def picky(site):
        return alxas.Failure(site, StandIn.theory, "no") if site.key[0] in "0123" else stand_in_label(site)

    loop = run(tmp_path, oracle := StandIn(picky), threshold=0, budget=40)
    assert len(loop.labels) == sum(key[0] not in "0123" for key in oracle.asked) < 40


def test_audits_widen_an_overconfident_sigma(tmp_path):
    class Boastful:
        def refusal(self, site):
            return None

        def fit(self, *_):
            pass

        def predict(self, sites):
            mu = np.array([stand_in_spectrum(site) for site in sites]) + 0.05
            return alxas.Prediction(GRID, mu, np.full_like(mu, 0.005))

    loop = run(tmp_path, StandIn(), Boastful(), threshold=0.01, budget=20)
    assert loop.history.stop == "budget"
    assert loop.history.sigma_scale > 2


def test_one_folder_takes_one_run_and_one_theory(tmp_path):
    run(tmp_path, StandIn(), budget=4)
    with alxas.RunFolder(tmp_path), pytest.raises(alxas.AlxasError, match="Another run"):
        alxas.RunFolder(tmp_path)
    other = StandIn()
    other.theory = replace(other.theory, engine="another")
    with pytest.raises(alxas.AlxasError, match="engine"):
        run(tmp_path, other)


def test_the_diverse_rule_visits_each_unknown_cluster_once():
    rng = np.random.default_rng(0)
    centres = 10 * np.eye(5)
    cluster = rng.integers(5, size=300)
    candidates = alxas.Candidates(centres[cluster] + rng.normal(0, 0.1, (300, 5)), 1.0 + (cluster == 2), centres[:1])
    assert sorted(cluster[SELECTORS["diverse"](candidates, 4, rng)]) == [1, 2, 3, 4]
    assert set(cluster[SELECTORS["largest_sigma"](candidates, 4, rng)]) == {2}


def test_the_reservoir_is_uniform():
    reservoir = Reservoir(500, np.random.default_rng(0))
    for item in range(20_000):
        reservoir.offer(item)
    assert np.histogram(reservoir.kept, 4, (0, 20_000))[0] == pytest.approx([125] * 4, abs=35)


def test_known_labels_are_not_asked_for_again_and_other_absorbers_do_not_count(tmp_path):
    pool, oracle = waters(30), StandIn()
    hydrogens = [stand_in_label(alxas.Site(site.atoms, 1)) for site in pool]
    for name, known, asked in (("own", [stand_in_label(site) for site in pool[:20]], 10), ("other", hydrogens, 40)):
        with alxas.RunFolder(tmp_path / name) as folder:
            model, settings = alxas.new_model("ridge", "O", {"features": 64}), alxas.LoopSettings(threshold=0)
            alxas.Loop(model, oracle, alxas.Pool(pool), folder, settings, known=known).run()
        assert len(oracle.asked) == asked


def test_a_run_with_many_time_outs_resumes(tmp_path):
    def slow(site):
        return alxas.Failure(site, StandIn.theory, "time", lasting=False) if site.key[0] < "5" else stand_in_label(site)

    first = run(tmp_path, StandIn(slow), threshold=0, budget=64)
    assert len(run(tmp_path, StandIn(slow), threshold=0, budget=64).labels) == len(first.labels) < 52


def test_the_diverse_rule_follows_the_models_covariance_and_makes_room_for_a_refused_site():
    cluster = np.arange(41) % 4
    covariance = (cluster[:, None] == cluster) * (cluster > 0) + 0.01 * np.eye(41)
    sigma = np.r_[np.ones(40), np.inf]
    candidates = alxas.Candidates(np.eye(41), sigma, np.empty((0, 41)), lambda rows: covariance[np.ix_(rows, rows)])
    first, *others = SELECTORS["diverse"](candidates, 4, np.random.default_rng(0))
    assert (first, sorted(cluster[others])) == (40, [1, 2, 3])


def test_the_scattering_models_errors_vary_together_for_like_sites():
    covariance = alxas.load_model("scattering", "O").covariance([*waters(2, 0.002), alxas.Site(molecule("CH3OH"), 1)])
    assert covariance[0, 1] > 3 * abs(covariance[0, 2])
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_an_oracles_broken_spectrum_is_no_label(tmp_path):
    def careless(site):
        return replace(stand_in_label(site), mu={"0": None, "1": GRID * np.nan}.get(site.key[0], GRID))

    loop = run(tmp_path, oracle := StandIn(careless), threshold=0, budget=40)
    assert len(loop.labels) == sum(key[0] not in "01" for key in oracle.asked) < 40


def test_a_loop_as_a_notebook_runs_it(tmp_path, capsys):
    def short_bonds(candidates, count, rng):
        return np.array([site.atoms.get_distance(0, 1) < 0.97 for site in candidates.sites])

    model, settings = alxas.new_model("ridge", "O", {"features": 64}), alxas.LoopSettings(budget=8)
    with alxas.RunFolder(tmp_path) as folder:
        options = {"selector": short_bonds, "progress": alxas.Progress.on_terminal()}
        loop = alxas.Loop(model, StandIn(), alxas.Pool(waters(50)), folder, settings, **options)
        assert len(repr(loop.run())) < 500
    assert max(label.site.atoms.get_distance(0, 1) for label in loop.labels) < 0.97
    assert "the budget was spent" in capsys.readouterr().err
    assert status(tmp_path)["state"] == "finished"
    with pytest.raises(alxas.AlxasError, match="was closed"):
        loop.run()


def test_models_by_absorber_are_checkpointed_and_resume_without_training(tmp_path, monkeypatch):
    pool = [alxas.Site(site.atoms, index) for index in (0, 1) for site in waters(40)]

    def both():
        return alxas.ByAbsorber([alxas.new_model("ridge", absorber, {"features": 64}) for absorber in "OH"])

    first = run(tmp_path, StandIn(), both(), pool, threshold=0, budget=24)
    monkeypatch.setattr(alxas.ByAbsorber, "fit", lambda *_: pytest.fail("it trained again"))
    again = run(tmp_path, StandIn(), both(), pool, threshold=0, budget=24)
    for site in (pool[0], pool[-1]):
        expected = first.predict([site]).mu
        np.testing.assert_allclose(again.predict([site]).mu, expected, atol=1e-5)
        np.testing.assert_allclose(alxas.load_model(tmp_path, site.absorber).predict([site]).mu, expected, atol=1e-5)


def test_models_by_absorber_have_the_covariance_of_their_parts():
    parts = [alxas.load_model("scattering", absorber) for absorber in "OC"]
    sites = [alxas.Site(molecule("CH3OH"), 1), alxas.Site(molecule("CH3OH"), 0), *waters(1)]
    covariance = alxas.ByAbsorber(parts).covariance(sites)
    np.testing.assert_allclose(covariance[::2, ::2], parts[0].covariance(sites[::2]))
    assert covariance[0, 1] == 0 < covariance[1, 1]
    assert not hasattr(alxas.ByAbsorber([alxas.new_model("ridge", "O")]), "covariance")


@pytest.mark.parametrize(("needs", "first_fit"), [(None, 4), (1, 1), (6, 6)])
def test_a_surrogate_may_say_how_many_labels_it_needs(tmp_path, needs, first_fit):
    sizes = []
    surrogate = SimpleNamespace(refusal=lambda _: "untrained", fit=lambda labels, *_: sizes.append(len(labels)))
    if needs:
        surrogate.can_fit = lambda labels: len(labels) >= needs
    run(tmp_path, StandIn(), surrogate, waters(20), batch=1, budget=7, overlap=False)
    assert sizes == list(range(first_fit, 8))


class Sleeping:
    """Two workers, each of whose jobs takes a twentieth of a second."""

    theory, capacity, seconds = StandIn.theory, 2, 0.05

    def __init__(self):
        self.threads = ThreadPoolExecutor(self.capacity)

    def submit(self, site):
        return self.threads.submit(self.compute, replace(stand_in_label(site), seconds=self.seconds))

    def compute(self, label):
        time.sleep(self.seconds)
        return label


class Slow:
    """Sure after eight labels, and as slow to score and to train as a job is. Each label halves its error."""

    learned = ()

    def refusal(self, site):
        return None

    def fit(self, labels, *_):
        time.sleep(Sleeping.seconds)
        self.learned = [label.site.key for label in labels]

    def predict(self, sites):
        time.sleep(Sleeping.seconds * (len(sites) > 1))
        mu = np.array([stand_in_label(site).mu for site in sites]) + 0.5 ** len(self.learned)
        return alxas.Prediction(GRID, mu, np.full_like(mu, 1 if len(self.learned) < 8 else 0.015))


def test_the_closing_audit_runs_during_the_last_retraining_and_judges_the_last_model(tmp_path):
    submitted, has_trained = [], threading.Event()

    class Late(Sleeping):
        """The first batch's last two jobs outlast the first training, however slow this machine is."""

        started = itertools.count()

        def compute(self, label):
            assert next(self.started) < 14 or has_trained.wait(60)
            return super().compute(label)

    class Watched(Slow):
        def fit(self, *arguments):
            submitted.append(len(json.loads((tmp_path / "loop.json").read_text())["choices"]))
            has_trained.set()
            super().fit(*arguments)

    loop = run(tmp_path, Late(), Watched(), waters(40), batch=16)
    audits = loop.history.audits[-4:]
    assert loop.history.stop == "trusted"
    assert submitted[-1] == len(loop.labels) == len(loop.surrogate.learned) + 4
    assert not {alxas.Site.from_json(audit.site).key for audit in audits} & set(loop.surrogate.learned)
    assert [audit.error for audit in audits] == pytest.approx([0.5 ** len(loop.surrogate.learned)] * 4, abs=1e-6)


def test_idle_cores_do_not_raise_the_users_limit_on_threads(tmp_path, monkeypatch):
    monkeypatch.setattr("alxas.loop.engine.usable_cores", lambda: 64)
    monkeypatch.setattr("psutil.cpu_percent", lambda _: 0.0)
    threads, has_trained = set(), threading.Event()

    class Late(Sleeping):
        started = itertools.count()

        def compute(self, label):
            assert next(self.started) < 15 or has_trained.wait(60)
            return super().compute(label)

    class Watched(Slow):
        def fit(self, *arguments):
            threads.update(pool["num_threads"] for pool in threadpool_info())
            has_trained.set()
            super().fit(*arguments)

    with threadpool_limits(1):
        run(tmp_path, Late(), Watched(), waters(40), batch=16)
    assert threads == {1}


def test_only_a_model_that_learned_from_labels_needs_them_given(tmp_path):
    without_labels = alxas.ByAbsorber([alxas.load_model("pretrained", absorber) for absorber in ("Fe", "S")])
    with alxas.RunFolder(tmp_path) as folder:
        assert alxas.Loop(without_labels, StandIn(), alxas.Pool([]), folder).history.rounds == []
        with pytest.raises(alxas.AlxasError, match="Pass its labels as `known`"):
            alxas.Loop(alxas.load_model("direct", "O"), StandIn(), alxas.Pool([]), folder)
