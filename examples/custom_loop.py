"""A loop of your own: learn methanol's O K edge over large distortions, sending the most uncertain to FEFF."""

import numpy as np
from ase.build import molecule

import alxas

methanol = molecule("CH3OH")


def propose(surrogate, rng):
    return [alxas.Site(alxas.distort(methanol, 0.12, rng), 1) for _ in range(30)]


def select(candidates, count, rng):
    return np.argsort(-candidates.sigma)[:count]


with alxas.Workers() as workers, alxas.RunFolder("runs/custom") as folder:
    loop = alxas.Loop(
        alxas.load_model("scattering", "O"), alxas.Feff(workers), propose, folder,
        alxas.LoopSettings(threshold=0.01, budget=6, batch=6),
        known=alxas.shipped_labels(), selector=select, progress=alxas.Progress.on_terminal(),
    )  # fmt: skip
    history = loop.run()

print(f"{len(loop.labels)} labels; stopped on: {history.stop}")
print(f"mean σ at the relaxed geometry: {loop.predict([alxas.Site(methanol, 1)]).uncertainty[0]:.4f}")
