"""A whole refinement: the loop on the Monte Carlo's geometries, then FEFF's verdict on the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms

from alxas.dataset.labels import Failure, Label
from alxas.errors import AlxasError
from alxas.fitting.findings import findings, quantities
from alxas.fitting.freedom import moves_for
from alxas.fitting.geometry import Geometry
from alxas.fitting.posterior import Peak, Posterior
from alxas.fitting.restraints import EnergyPrior, Restraints
from alxas.fitting.settings import Freedom, Sampling
from alxas.loop.engine import Loop
from alxas.loop.history import History
from alxas.loop.run_folder import MODEL, RunFolder
from alxas.loop.settings import LoopSettings
from alxas.models.by_absorber import ByAbsorber
from alxas.models.model import DifferentiableModel
from alxas.oracle.feff import Feff
from alxas.oracle.labeller import Labeller
from alxas.progress import SILENT, Progress
from alxas.refine.edges import Edge, Measurement
from alxas.refine.result import EdgeResult, Refinement
from alxas.refine.search import Search
from alxas.structures.sites import Site, sites_of

WORST_STRAIN = 3.5
"""How many widths a restraint may be stretched by a fit that is believed."""
LOOP_DEFAULTS = {"threshold": 0.006, "budget": 24, "batch": 6, "rounds": 6, "audit": 0.0, "overlap": False}
"""Budget and batch are per absorbing site."""
_WORST_STRETCH, _POOREST_THEORY = 0.01, 0.03
"""An error in the theory's energy scale mimics a stretch of all distances, and leaves no residual to tell of it. It is
taken to grow with the error that does show, up to 1% where that is 0.03 in μ."""
_RESULT = "result.json"


class Refiner:
    """Checks the inputs when it is made, before any work starts."""

    def __init__(
        self,
        start: Atoms,
        measurements: Sequence[Measurement],
        freedom: Freedom | None = None,
        sampling: Sampling | None = None,
        energy: EnergyPrior | None = None,
        edge: str = "K",
    ) -> None:
        freedom = freedom or Freedom()
        self.sampling = sampling or Sampling()
        self.geometry = Geometry(start)
        self.prior = Posterior(moves_for(self.geometry, freedom), Restraints(self.geometry, freedom), energy)
        self.quantities = quantities(self.geometry, freedom)
        if energy and not np.isfinite(energy.evaluate(self.geometry, self.geometry.start[None])[0]).all():
            raise AlxasError("The energy calculator fails on the starting structure. Does it know these elements?")
        self.edges = [
            Edge(one, self.geometry, self.geometry.periodic and freedom.keep_symmetry, edge) for one in measurements
        ]

    def run(
        self,
        models: Sequence[DifferentiableModel[Any]],
        oracle: Feff,
        folder: RunFolder,
        loop: LoopSettings | None = None,
        known: Sequence[Label] = (),
        seed: int = 0,
        progress: Progress = SILENT,
    ) -> Refinement:
        """`models` has one model per absorber, trained on the `known` labels or not at all."""
        self._oracle, self._folder, self._progress = oracle, folder, progress
        progress.note("Computing the starting structure with FEFF.")
        starts = self._prepare()
        fits = [replace(edge.fit, free_onset=True).tuned(start) for edge, start in zip(self.edges, starts, strict=True)]
        before = [(fit.fitted(start)[0], fit.r_factor(start)) for fit, start in zip(fits, starts, strict=True)]
        surrogate = ByAbsorber(models)
        search = Search(self.prior, self.edges, surrogate, self.sampling, folder, progress)
        engine = Loop(
            surrogate, oracle, search, folder, self._per_site(loop), known=known, seed=seed, progress=progress
        )
        saved = folder.read(_RESULT)
        # Release 0.1.0 kept the curvature in other coordinates, which ignored a molecule's symmetry.
        outdated = saved and len(saved["curvature"]) != self.prior.moves.count
        if not saved or outdated or saved["loop"] != engine.settings.model_dump():
            if not surrogate.is_trained and surrogate.can_fit(known):
                surrogate.fit(known, np.random.default_rng(seed), progress)
            engine.run()
            saved = self._sample(search, np.random.default_rng([seed, 2])) | {"loop": engine.settings.model_dump()}
            folder.write(_RESULT, saved)
            surrogate.save(folder.path / MODEL)
        for edge, estimates in zip(self.edges, saved["fits"], strict=True):
            edge.fit = edge.fit.with_estimates(estimates)
        peak = Peak(np.array(saved["state"]), 0.0, np.array(saved["curvature"]))
        return self._verdict(peak, np.array(saved["samples"]), before, engine.history)

    def _per_site(self, given: LoopSettings | None) -> LoopSettings:
        sites = sum(len(edge.indices) for edge in self.edges)
        defaults = LOOP_DEFAULTS | {name: LOOP_DEFAULTS[name] * sites for name in ("budget", "batch")}
        return LoopSettings(**defaults | (given.model_dump(exclude_unset=True) if given else {}))

    def _prepare(self) -> list[np.ndarray]:
        """FEFF's spectrum of the start, for each edge."""
        spectra = []
        for edge in self.edges:
            start = self._computed(edge.sites(self.geometry.start), "starting")
            measurement = edge.measurement
            reference = (
                sites_of(measurement.reference_structure or self.geometry.atoms, edge.absorber)
                if edge.reference
                else []
            )
            edge.prepare(start, self._computed(reference, "reference"))
            spectra.append(edge.computed(start))
        return spectra

    def _sample(self, search: Search, rng: np.random.Generator) -> dict[str, Any]:
        if not search.can_predict:
            raise AlxasError(
                "Too few labels were made to train a model for this structure. Raise loop.budget or loop.rounds."
            )
        self._progress.note("Sampling for the error bars.")
        peak, samples = search.finish(rng)
        fits = [edge.fit.estimates for edge in self.edges]
        return {
            "state": peak.state.tolist(),
            "curvature": peak.curvature.tolist(),
            "samples": samples.tolist(),
            "fits": fits,
        }

    def _verdict(
        self, peak: Peak, samples: np.ndarray, before: list[tuple[np.ndarray, float]], history: History
    ) -> Refinement:
        self._progress.note("Checking the result with FEFF.")
        peak, spectra = self._checked(peak, samples)
        results, widening = [], 1.0
        for edge, spectrum, (start_curve, r_before) in zip(self.edges, spectra, before, strict=True):
            fit = edge.fit.tuned(spectrum)
            # Where FEFF's residual is larger than the surrogate's was, the error bars grow with it.
            widening = max(
                widening, np.hypot(fit.theory_error, fit.noise / 3) / np.hypot(edge.fit.theory_error, fit.noise / 3)
            )
            curve, scale = fit.fitted(spectrum)
            r_after, missed = fit.r_factor(spectrum), fit.unexplained(spectrum)
            results.append(EdgeResult(edge.measurement, fit, start_curve, curve, r_before, r_after, missed, scale))
        objections = [result.objection for result in results if result.objection]
        if np.abs(self.prior.restraints.residuals(peak.state[None])).max(initial=0) > WORST_STRAIN:
            objections.append(
                "the fit had to strain the starting structure's bonding far beyond what the restraints allow"
            )
        absorbers = {site.index for edge in self.edges for site in sites_of(self.geometry.atoms, edge.absorber)}
        prior = self.prior.polish(peak.state, 0)
        stretch = _WORST_STRETCH * min(1, min(result.fit.theory_error for result in results) / _POOREST_THEORY)
        table = findings(self.geometry, self.quantities, self.prior.moves, peak, prior, samples, widening, stretch)
        table["at_absorber"] = [not one.atoms or bool(absorbers & set(one.atoms)) for one in self.quantities]
        table = table.sort_values(["at_absorber", "unit"], ascending=False, kind="stable", ignore_index=True)
        if objections:
            table["status"] = "no finding"
        return Refinement(
            self.geometry.structure(peak.state),
            list(map(self.geometry.structure, samples)),
            samples,
            table,
            results,
            objections,
            history,
        )

    def _checked(self, peak: Peak, samples: np.ndarray) -> tuple[Peak, list[np.ndarray]]:
        """FEFF's spectra at the peak or, should FEFF fail just there, a little towards one of the samples."""
        for sample in (peak.state, *samples[-3:]):
            state = peak.state + 0.2 * (sample - peak.state)
            results = [self._results(edge.sites(state)) for edge in self.edges]
            if not (failures := [one for part in results for one in part if isinstance(one, Failure)]):
                return replace(peak, state=state), [
                    edge.computed(part) for edge, part in zip(self.edges, results, strict=True)
                ]
        raise AlxasError(f"FEFF failed on the refined structure, so there is no checked result: {failures[0].reason}")

    def _computed(self, sites: list[Site], which: str) -> list[Label]:
        results = self._results(sites)
        if failure := next((one for one in results if isinstance(one, Failure)), None):
            raise AlxasError(f"FEFF failed on atom {failure.site.index} of the {which} structure: {failure.reason}")
        return results

    def _results(self, sites: list[Site]) -> list[Any]:
        with Labeller(self._oracle, self._folder.store) as labeller:
            return labeller.label(sites, self._progress)
