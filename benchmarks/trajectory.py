"""Checks a finished trajectory campaign against FEFF on random frames that it did not label.

python benchmarks/trajectory.py RUN [FRAMES]
"""

import json
import sys
from pathlib import Path

import numpy as np

import alxas

if __name__ == "__main__":
    run = Path(sys.argv[1])
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 40
    campaign = alxas.load_campaign(run / "settings.yaml")
    summary = json.loads((run / "summary.json").read_text())
    labelled = {label.site.key for label in alxas.read_labels(run / "dataset.sqlite")}
    sites = list(alxas.read_sites(*campaign.trajectory.structures, absorber=campaign.absorber))
    unseen = [site for site in sites if site.key not in labelled]
    with alxas.Workers() as workers:
        oracle = alxas.Feff(workers, campaign.feff, sites[0])
        jobs = [oracle.submit(unseen[row]) for row in np.random.default_rng(0).permutation(len(unseen))[:count]]
        labels = [result for job in jobs if isinstance(result := job.result(), alxas.Label)]
    comparison = alxas.Comparison.of(alxas.load_model(run), labels)
    print(
        f"{summary['feff_runs']} FEFF runs for {len(sites)} sites; the stated σ of the average is "
        f"{summary['mean_sigma']:.4f}"
    )
    print(f"on {len(labels)} other frames, the average is off by {np.abs(comparison.residual.mean(axis=0)).mean():.4f}")
    print(f"and single frames by {comparison.errors.mean():.4f}")
