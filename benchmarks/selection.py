"""Learning curves of the selection rules, from no labels, replayed on FEFF's labels through the real loop.

    python benchmarks/selection.py [POOL...] [--recipes ridge scattering] [--rules diverse random] [--seeds 5]

unrelated: the relaxed C labels of the package, scored on a third of their molecules. Most were drawn for diversity.
redundant: 300 distortions of the paper's ten molecules, some molecules far more often than others, as in a real pool;
scored on other distortions. The first run computes them, into --store.
trajectory: 80 frames of the thiazole trajectory at the N edge, in batches of 4; scored on 16 others. Computed likewise.
FILE: any labelled file of C sites, likewise.
"""

import argparse
import tempfile
from concurrent.futures import Future

import numpy as np

import alxas
from alxas.campaign.distortion import paper_sites
from alxas.files import bundled
from alxas.loop.selection import SELECTORS

ROUNDS = 6
BATCHES = {"trajectory": 4}  # else 20
SETTINGS = {"scattering": {"calibration_sites": 4}}  # no rule depends on the scale of σ


class Stored:
    capacity = 1

    def __init__(self, labels) -> None:
        self.theory = labels[0].theory
        self.labels = {label.site.key: label for label in labels}

    def submit(self, site):
        future = Future()
        future.set_result(self.labels[site.key])
        return future


class Scored:
    """A model that is scored after every fit. Unless the rule reads σ, the pool's predictions are skipped."""

    def __init__(self, model, test, with_sigma: bool) -> None:
        self.model, self.test, self.with_sigma, self.errors = model, test, with_sigma, []
        self.refusal, self.can_fit = model.refusal, model.can_fit
        if hasattr(model, "covariance"):
            self.covariance = model.covariance

    def predict(self, sites):
        ones = np.ones((len(sites), len(self.model.energy)))
        return self.model.predict(sites) if self.with_sigma else alxas.Prediction(self.model.energy, ones, ones)

    def fit(self, labels, rng, progress=None) -> None:
        self.model.fit(labels, rng)
        self.errors.append(alxas.Comparison.of(self.model, self.test).errors.mean())


def labelled(sites, oracle, store: str):
    with alxas.Store(store) as opened, alxas.Labeller(oracle, opened) as labeller:
        return [one for one in labeller.label(sites) if isinstance(one, alxas.Label)]


def pool_and_test(name: str, oracle, store: str):
    if name == "trajectory":
        frames = list(alxas.read_sites(bundled("campaigns") / "inputs" / "trajectory.extxyz.gz", absorber="N"))
        return labelled(frames[:1600:20], oracle, store), labelled(frames[1610::25], oracle, store)
    if name == "redundant":
        rng, sites, shares = np.random.default_rng(0), paper_sites("C"), 1 / np.arange(1, 11)
        drawn = [sites[row] for row in rng.choice(10, 300, p=shares / shares.sum())]
        distorted = [alxas.Site(alxas.distort(site.atoms, rng.uniform(0.01, 0.1), rng), site.index) for site in drawn]
        return labelled(distorted, oracle, store), alxas.shipped_labels("distortion")
    labels = (
        [*alxas.shipped_labels(), *alxas.shipped_labels("test")] if name == "unrelated" else alxas.read_labels(name)
    )
    # Without fluorine, which is so rare that a model may not have met it when it is scored.
    own = [one for one in labels if one.site.absorber == "C" and not (one.site.delta or "F" in one.site.atoms.symbols)]
    return alxas.split(own, 0.33, np.random.default_rng(1))


def curve(recipe: str, pool, test, rule: str, seed: int, sizes) -> list[float]:
    """Each seed draws its own 90% of the pool, or a rule without randomness would run five times alike."""
    sites = [pool[row].site for row in np.random.default_rng(seed).permutation(len(pool))[: round(0.9 * len(pool))]]
    model = Scored(alxas.new_model(recipe, pool[0].site.absorber, SETTINGS.get(recipe)), test, rule == "largest_sigma")
    settings = alxas.LoopSettings(threshold=0, budget=sizes[-1], batch=sizes[0], audit=0, selector=rule)
    with tempfile.TemporaryDirectory() as path, alxas.RunFolder(path) as folder:
        alxas.Loop(model, Stored(pool), alxas.Pool(sites), folder, settings, seed=seed).run()
    return model.errors[:ROUNDS]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="*", default=["unrelated", "redundant"])
    parser.add_argument("--recipes", nargs="+", default=["ridge", "scattering"])
    parser.add_argument("--rules", nargs="+", default=list(SELECTORS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--store", default="runs/redundant.sqlite")
    options = parser.parse_args()
    for name in options.pools:
        sizes = BATCHES.get(name, 20) * np.arange(1, ROUNDS + 1)
        print(f"{'labels':15}" + "".join(f"{size:8}" for size in sizes))
        with alxas.Workers() as workers:
            pool, test = pool_and_test(name, alxas.Feff(workers), options.store)
        for recipe in options.recipes:
            print(f"{name}, {recipe}")
            curves = {}
            for rule in dict.fromkeys(["random", *options.rules]):
                runs = [curve(recipe, pool, test, rule, seed, sizes) for seed in range(options.seeds)]
                curves[rule] = errors = np.mean(runs, axis=0)
                needed = np.interp(-curves["random"][-1], -np.minimum.accumulate(errors), sizes, right=np.nan)
                row = "".join(f"{error:8.4f}" for error in errors)
                print(f"{rule:15}{row}   needs {needed / sizes[-1]:.2f}", flush=True)
