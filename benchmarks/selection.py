"""Learning curves of the selection rules, replayed on stored labels through the real loop.

    python benchmarks/selection.py [--seeds 5]

unrelated: the shipped relaxed C labels, scored on reserved molecules.
redundant: distortions of the paper's ten molecules, some molecules far more often than others, as in a real pool. The
scattering model stands in for FEFF on them, and the score is on FEFF's own labels of other distortions.
"""

import argparse
import tempfile
from concurrent.futures import Future

import numpy as np

import alxas
from alxas.campaign.distortion import paper_sites
from alxas.dataset.labels import spectra_on
from alxas.loop.selection import SELECTORS
from alxas.surrogate.distillation import lessons

SIZES = (20, 40, 60, 80, 120)


class Stored:
    capacity = 1

    def __init__(self, labels) -> None:
        self.theory = labels[0].theory
        self.labels = {label.site.key: label for label in labels}

    def submit(self, site):
        future = Future()
        future.set_result(self.labels[site.key])
        return future


def pools() -> dict:
    rng, sites = np.random.default_rng(0), paper_sites("C")
    shares = 1 / np.arange(1, 11)
    drawn = [sites[row] for row in rng.choice(10, 600, p=shares / shares.sum())]
    distorted = [alxas.Site(alxas.distort(site.atoms, rng.uniform(0.01, 0.1), rng), site.index) for site in drawn]
    relaxed = [[one for one in alxas.shipped_labels(part, "C") if not one.site.delta] for part in ("train", "test")]
    return {
        "unrelated": relaxed,
        "redundant": (
            list(lessons(alxas.load_model("scattering", "C"), distorted)),
            alxas.shipped_labels("distortion"),
        ),
    }


def curve(pool, test, selector: str, seed: int) -> list[float]:
    """The ridge model's error after the loop's first so many choices."""
    settings = alxas.LoopSettings(threshold=0, budget=SIZES[-1], batch=10, audit=0, selector=selector)
    with tempfile.TemporaryDirectory() as path, alxas.RunFolder(path) as folder:
        model = alxas.new_model("ridge", "C", {"features": 256})
        loop = alxas.Loop(model, Stored(pool), alxas.Pool([one.site for one in pool]), folder, settings, seed=seed)
        loop.run()
    errors = []
    for size in SIZES:
        model = alxas.new_model("ridge", "C", {"features": 768})
        model.fit(loop.labels[:size], np.random.default_rng(seed))
        prediction = model.predict([one.site for one in test], checked=True)
        errors.append(np.abs(prediction.mu - spectra_on(test, model.energy)).mean())
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    print(f"{'labels':26}" + "".join(f"{size:8}" for size in SIZES))
    for name, (pool, test) in pools().items():
        curves = {rule: np.mean([curve(pool, test, rule, seed) for seed in seeds], axis=0) for rule in SELECTORS}
        for selector, errors in curves.items():
            needed = np.interp(-curves["random"][-1], -np.minimum.accumulate(errors), SIZES, right=np.nan) / SIZES[-1]
            print(
                f"{name:11}{selector:15}" + "".join(f"{error:8.4f}" for error in errors) + f"   needs {needed:.2f}",
                flush=True,
            )
