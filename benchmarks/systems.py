"""The scattering model on systems that it was not designed on. python benchmarks/systems.py PART... [--store FILE]

one: from the label of the ideal structure, on geometries strained by up to 2% and rattled by 0.02 Å.
ten: from ten labels rattled by 0.08 Å, on others; with the CPU time of a site.
water: the O K edge of liquid water, from labels of one frame, on sites of another.
unfamiliar: the shipped models on ASE's G2 molecules and the water dimer.

Errors are against FEFF, from 5 eV below its Fermi level to 95 eV above. Labels are computed once, into the store.
"""

import argparse
import time

import ase.io
import numpy as np
from materials import SYSTEMS, geometries, liquid_water, unfamiliar_molecules

import alxas
from alxas.oracle.feff import FeffSettings

WINDOW = (-5, 95)


class Bench:
    def __init__(self, workers, options) -> None:
        self.workers = workers
        self.options = options

    def labels(self, sites, edge="K"):
        """Without those on which FEFF fails."""
        feff = alxas.Feff(self.workers, FeffSettings(edge=edge), sites[0])
        with alxas.Store(self.options.store, read_only=self.options.stored_only) as store:
            if self.options.stored_only:
                results = [store.find(site, feff.theory) for site in sites]
            else:
                with alxas.Labeller(feff, store) as labeller:
                    results = labeller.label(sites)
        return [result for result in results if isinstance(result, alxas.Label)]

    def one(self) -> None:
        for name in self.options.systems or SYSTEMS:
            atoms, edge = SYSTEMS[name]
            test = self.labels(geometries(name, 3, 0.02, 0.02, "test"), edge)
            report(f"{name} {edge}", self.labels([alxas.Site(atoms, 0)], edge), test)

    def ten(self) -> None:
        for name in self.options.systems or ("MoO4", "PtCl6", "GaAs"):
            edge = SYSTEMS[name][1]
            train = self.labels(geometries(name, 10, 0, 0.08, "train"), edge)
            report(f"{name} {edge}", train, self.labels(geometries(name, 4, 0, 0.08, "rattled test"), edge))

    def water(self) -> None:
        frames = ase.io.read(self.options.water, ":") if self.options.water else liquid_water(5)
        train = self.labels(alxas.sites_of(frames[-1], "O")[: self.options.water_labels])
        test = self.labels(alxas.sites_of(frames[0], "O")[: self.options.water_sites])
        if len(residuals := report("water K", train, test)):
            print(f"the average of those sites is off by {np.abs(residuals.mean(axis=0)).mean():.4f}")

    def unfamiliar(self) -> None:
        labels = self.labels(unfamiliar_molecules())
        for recipe in ("scattering", "direct"):
            ratios, refused = {}, 0
            for absorber in "CNO":
                own = [label for label in labels if label.site.absorber == absorber]
                comparison = alxas.Comparison.of(alxas.load_model(recipe, absorber), own)
                prediction = comparison.prediction
                refused += (~prediction.is_informative).sum()
                for row in np.flatnonzero(prediction.is_informative):
                    site = own[row].site
                    ratios[f"{site.name} {absorber}{site.index}"] = comparison.errors[row] / prediction.uncertainty[row]
            beyond = ", ".join(f"{name} ({ratio:.1f})" for name, ratio in ratios.items() if ratio > 2)
            print(f"{recipe}: {len(labels)} sites, {refused} refused; error above 2σ: {beyond or 'none'}")


def fitted(labels):
    model = alxas.new_model("scattering", labels[0].site.absorber)
    model.fit(labels, np.random.default_rng(0))
    return model


def report(title: str, train, test) -> np.ndarray:
    """Prints a line, and returns the residuals (sites, energies) within the window."""
    if not (train and test):
        print(f"{title:12}no labels")
        return np.empty(0)
    model = fitted(train)
    start = time.process_time()
    comparison = alxas.Comparison.of(model, test)
    seconds = (time.process_time() - start) / len(test)
    above_edge = model.energy - train[0].energy[train[0].curves.fermi_index]
    window = (WINDOW[0] < above_edge) & (above_edge < WINDOW[1])
    residuals = comparison.residual[:, window]
    errors = np.abs(residuals).mean(axis=1)
    sigma = comparison.prediction.sigma[:, window]
    print(
        f"{title:12}{len(train)} labels, {len(test)} tests  MAE {errors.mean():.4f}, worst {errors.max():.4f}  "
        f"σ {sigma.mean():.4f}  within 2σ {(np.abs(residuals) < 2 * sigma).mean():.0%}  {seconds:.2f} CPU s a site; "
        f"FEFF {np.mean([label.seconds for label in test]):.0f} s",
        flush=True,
    )
    return residuals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["one", "ten", "water", "unfamiliar"])
    parser.add_argument("--systems", nargs="+", choices=list(SYSTEMS))
    parser.add_argument("--store", default="runs/systems.sqlite")
    parser.add_argument("--stored-only", action="store_true", help="Leave out what FEFF has not computed yet.")
    parser.add_argument("--water", help="A file of frames, in place of the built-in simulation.")
    parser.add_argument("--water-labels", type=int, default=30)
    parser.add_argument("--water-sites", type=int, default=64)
    arguments = parser.parse_args()
    with alxas.Workers() as pool:
        for part in arguments.parts:
            getattr(Bench(pool, arguments), part)()
