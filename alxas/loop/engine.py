"""The loop: propose, score, select, label, retrain."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from alxas.dataset.labels import Failure, Label
from alxas.errors import AlxasError
from alxas.loop.history import STOP_REASONS, Choice, History, Round, Stop
from alxas.loop.proposers import Proposer
from alxas.loop.run_folder import HISTORY, MODEL, RunFolder
from alxas.loop.selection import SELECTORS, Candidates, Selector, given_first
from alxas.loop.settings import LoopSettings
from alxas.loop.survey import Scored, survey
from alxas.models.descriptors import Environment
from alxas.models.model import Model
from alxas.models.protocol import Descriptor, KnowsCovariance, Prediction, Surrogate, enough_to_fit
from alxas.models.storage import load_model, save_model
from alxas.oracle.labeller import Labeller, all_failed
from alxas.oracle.protocol import Oracle
from alxas.oracle.resources import usable_cores
from alxas.progress import SILENT, Progress
from alxas.structures.clusters import equivalents_of
from alxas.structures.sites import Site

_CLOSING_AUDITS = 4


class Loop:
    """Active learning in a run folder. Made again on the same folder, it resumes.

    `known` are labels from before, such as those that the surrogate was trained on: retraining uses them too.
    `descriptor` gives the features that the selector sees, which then count in place of the model's own covariance.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        oracle: Oracle,
        proposer: Proposer,
        folder: RunFolder,
        settings: LoopSettings | None = None,
        *,
        known: Sequence[Label] = (),
        selector: Selector | None = None,
        descriptor: Descriptor | None = None,
        seed: int = 0,
        progress: Progress = SILENT,
    ) -> None:
        self.surrogate = surrogate
        self.oracle = oracle
        self.proposer = proposer
        self.folder = folder
        self.settings = settings or LoopSettings()
        self.known = list(known)
        self._known_keys = {label.site.key for label in known}
        self.selector = selector or SELECTORS[self.settings.selector]
        self.descriptor = descriptor
        self.seed, self.progress = seed, progress
        if isinstance(surrogate, Model) and surrogate.trained_on and not known:
            raise AlxasError("Retraining would lose what the model knows. Pass its labels as `known`.")
        if any(label.theory != oracle.theory for label in known):
            raise AlxasError("The labels to start from were made by another recipe or engine than this run's.")
        folder.fix({"FEFF recipe": oracle.theory.recipe, "FEFF engine": oracle.theory.engine})
        self.history = History.model_validate(folder.read(HISTORY) or {})
        self.labels: list[Label] = []
        """The labels that this loop asked for."""
        self._failures: list[Failure] = []
        self._collected: set[int] = set()
        self._learned, self._training_seconds = 0, 0.0

    def predict(self, sites: Sequence[Site]) -> Prediction:
        """The surrogate's prediction, with σ scaled to what the audits found."""
        prediction = self.surrogate.predict(sites)
        return replace(prediction, sigma=prediction.sigma * self.history.sigma_scale)

    def run(self) -> History:
        history, settings = self.history, self.settings
        with (
            Labeller(self.oracle, self.folder.store) as self._labeller,
            self.progress.bar("budget spent", settings.budget) as advance,
        ):
            history.stop = None
            if history.choices:
                self.progress.note(f"Resuming after round {len(history.rounds)}.")
            self._resume()
            advance(history.spent)
            self._labeller.on_answered = advance
            # After a closing audit, only a look at the candidates tells whether a limit is what stopped the run.
            while (stop := (None if history.was_audited else self._limit()) or self._round()) is None:
                pass
            self._labeller.wait()
            # After a closing audit the model stays the one that was audited.
            self._collect() if history.was_audited else self._learn()
            if not self.labels and (broken := [one for one in self._failures if not one.lasting]):
                raise all_failed(len(broken), broken[0].reason)
        history.stop = stop
        history.workers_busy = self._labeller.busy_share or history.workers_busy
        self._save()
        self.progress.note(f"The loop stopped, because {STOP_REASONS[stop]}.")
        return history

    @property
    def _can_fit(self) -> bool:
        return enough_to_fit([*self.labels, *self.known], getattr(self.surrogate, "absorber", None))

    def _limit(self) -> Stop | None:
        if self.history.spent >= self.settings.budget:
            return "budget"
        return "rounds" if len(self.history.rounds) >= self.settings.rounds else None

    def _resume(self) -> None:
        history = self.history
        for choice in history.choices:
            self._send(Site.from_json(choice.site))
        self._labeller.wait()
        self._collect()
        if history.learned and isinstance(self.surrogate, Model) and (self.folder.path / MODEL).exists():
            dispatch = self.surrogate.dispatch
            self.surrogate = load_model(self.folder.path / MODEL, self.surrogate.absorber, str(self.surrogate.device))
            self.surrogate.dispatch, self._learned = dispatch, history.learned
        if isinstance(self.surrogate, Model) and self.surrogate.trained_on is None:
            self._learned = -1
        if not history.was_audited or self._learned != history.learned:
            self._learn()

    def _round(self) -> Stop | None:
        history = self.history
        settings = self.settings
        labeller = self._labeller
        start, number = time.perf_counter(), len(history.rounds)
        rng = np.random.default_rng([self.seed, number])
        with self._on_idle_cores():
            sites = self.proposer(self.surrogate, rng)
            found = survey(sites, self.surrogate, self.predict, settings.threshold, rng, self.progress)
        uncertain = self._open(found.uncertain.kept, len(found.uncertain.kept), rng)
        if not uncertain:
            return self._close(found.trusted.kept, rng)
        if stop := self._limit():
            return stop

        room = min(settings.batch, settings.budget - history.spent)
        share = math.floor(settings.audit * min(room, len(uncertain)) + rng.random())
        audits = self._open(found.trusted.kept, min(share, room - 1), rng)
        chosen = self._select(uncertain, min(room - len(audits), len(uncertain)), rng)
        sent = self._commit(chosen, audits)
        mean_sigma = found.sigma_sum / found.predicted if found.predicted else None
        proposed = found.uncertain.offered + found.trusted.offered
        history.rounds.append(
            Round(
                round=number + 1, proposed=proposed, uncertain=found.uncertain.offered, sent=sent, mean_sigma=mean_sigma
            )
        )
        self._save()
        self.progress.note(f"Round {number + 1}: {found.uncertain.offered} of {proposed} sites uncertain, {sent} sent.")
        if self._limit() is None:
            labeller.wait(until=self._overlap(time.perf_counter() - start))
            self._learn()
        return None

    def _close(self, trusted: list[Scored], rng: np.random.Generator) -> Stop | None:
        """Nothing is uncertain. That stands once all labels are learned and an audit has not widened σ."""
        history, settings = self.history, self.settings
        if history.was_audited:
            return "trusted"
        self._labeller.wait()
        scale = history.sigma_scale
        self._collect()
        if len(self.labels) > self._learned and self._learn():
            return None
        history.audited_at = len(history.rounds)
        count = min(_CLOSING_AUDITS, settings.budget - history.spent) if settings.audit else 0
        if sent := self._commit([], self._open(trusted, count, rng)):
            self.progress.note(f"Nothing is uncertain. Checking {sent} trusted sites, drawn at random.")
        self._labeller.wait()
        self._collect()
        widest = max((scored.sigma for scored in trusted), default=0.0)
        return None if widest * history.sigma_scale / scale > settings.threshold else "trusted"

    def _overlap(self, scoring_seconds: float) -> int:
        """How many jobs to leave running: enough to keep the workers busy until the next batch is chosen."""
        labeller = self._labeller
        if not self.settings.overlap or not self._can_fit:
            return 0
        labeller.wait(until=max(0, len(labeller.in_flight) - 1))
        job_seconds = labeller.tally.seconds / max(1, labeller.tally.runs)
        if not job_seconds:
            return 0
        thinking = scoring_seconds + (self._training_seconds or scoring_seconds)
        return min(math.ceil(self.oracle.capacity * (1 + thinking / job_seconds)), self.settings.batch)

    def _open(self, scored: list[Scored], count: int, rng: np.random.Generator) -> list[Scored]:
        """Up to `count` different sites, at random, that the oracle has not been asked about."""
        found: dict[str, Scored] = {}
        for row in rng.permutation(len(scored)):
            site = scored[row].site
            if len(found) < count and site.key not in self._known_keys and not self._labeller.is_settled(site):
                found[site.key] = scored[row]
        return list(found.values())

    def _select(self, uncertain: list[Scored], count: int, rng: np.random.Generator) -> list[Scored]:
        sites = [scored.site for scored in uncertain]
        known = [label.site for label in (*self.known, *self.labels)] + self._labeller.in_flight
        sites += [site for site in known if site.absorber == sites[0].absorber][-4000:]
        describe = self.descriptor or Environment(set().union(*(site.atoms.numbers.tolist() for site in sites)))
        features = np.asarray(describe(sites))
        sigma = np.array([scored.sigma for scored in uncertain])
        own = slice(len(sigma))
        candidates = Candidates(features[own], sigma, features[len(sigma) :], self._covariance_at(sites), sites[own])
        rows = np.arange(len(sigma))[list(self.selector(candidates, count, rng))]
        return [uncertain[row] for row in list(dict.fromkeys(rows))[:count]]

    def _covariance_at(self, sites: list[Site]) -> Callable[[np.ndarray], np.ndarray] | None:
        if self.descriptor or not isinstance(model := self.surrogate, KnowsCovariance):
            return None
        sent = (Site.from_json(one.site) for row, one in enumerate(self.history.choices) if row not in self._collected)
        pending = [site for site in sent if self.surrogate.refusal(site) is None][-1000:]
        return lambda rows: given_first(model.covariance(pending + [sites[row] for row in rows]), len(pending))

    def _commit(self, chosen: list[Scored], audits: list[Scored]) -> int:
        """Writes the choices down, then sends them: after a kill, the same ones are sent again."""
        history, fresh, taken = self.history, [], set[str]()
        for scored in (*chosen, *audits):
            if scored.site.key in taken:
                continue
            taken.update(site.key for site in equivalents_of(scored.site))
            choice = Choice(round=len(history.rounds) + 1, audit=scored in audits, site=scored.site.to_json())
            if np.isfinite(scored.sigma):
                choice.foresee(scored.sigma, self.surrogate.predict([scored.site]))
            fresh.append(choice)
        history.choices += fresh
        self._save()
        for choice in fresh:
            self._send(Site.from_json(choice.site))
        return len(fresh)

    def _send(self, site: Site) -> None:
        if not self._labeller.is_settled(site):
            self._labeller.submit(equivalents_of(site))

    def _collect(self) -> None:
        flying = {site.key for site in self._labeller.in_flight}
        for number, choice in enumerate(self.history.choices):
            if number not in self._collected and (site := Site.from_json(choice.site)).key not in flying:
                result = self.folder.store.find(site, self.oracle.theory)
                assert result is not None
                choice.settle(result)
                self._collected.add(number)
                if isinstance(result, Label):
                    self.labels.append(result)
                else:
                    self._failures.append(result)

    def _learn(self) -> bool:
        """Retrains if there is something new, and enough of it."""
        self._collect()
        labels = [*self.known, *self.labels]
        start = time.perf_counter()
        if len(self.labels) == self._learned or not self._can_fit:
            return False
        with self._on_idle_cores():
            self.surrogate.fit(labels, np.random.default_rng([self.seed, len(labels), 1]), self.progress)
        self._learned = self.history.learned = len(self.labels)
        if isinstance(self.surrogate, Model) and self.surrogate.can_be_saved:
            save_model(self.surrogate, self.folder.path / MODEL)
        self._training_seconds = time.perf_counter() - start
        self._save()
        return True

    def _on_idle_cores(self) -> AbstractContextManager[object]:
        """Threads that wait for each other crawl on cores that FEFF is using, so those are left alone."""
        if not (self._labeller.in_flight and self._labeller.tally.seconds):
            return nullcontext()
        return threadpool_limits(max(1, round(usable_cores() * (1 - psutil.cpu_percent(0.1) / 100))))

    def _save(self) -> None:
        self.folder.write(HISTORY, self.history.model_dump())
