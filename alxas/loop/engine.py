"""The loop: propose, score, select, label, retrain."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import psutil

from alxas.dataset.labels import Label
from alxas.errors import AlxasError
from alxas.loop.history import STOP_REASONS, Choice, History, Round, Stop, read_history
from alxas.loop.learner import Learner
from alxas.loop.orders import Orders
from alxas.loop.proposers import Proposer
from alxas.loop.run_folder import HISTORY, MODEL, RunFolder
from alxas.loop.scoring import Scored, Scores, score
from alxas.loop.selection import SELECTORS, Candidates, Covariance, Selector, given_first
from alxas.loop.settings import LoopSettings
from alxas.models.descriptors import Environment
from alxas.models.protocol import Descriptor, KnowsCovariance, Prediction, Surrogate
from alxas.models.threads import operations_limited_to
from alxas.oracle.labeller import Labeller
from alxas.oracle.protocol import Oracle
from alxas.oracle.resources import usable_cores
from alxas.progress import SILENT, Progress
from alxas.structures.clusters import equivalents_of
from alxas.structures.sites import Site

_CLOSING_AUDITS = 4
_MOST_KNOWN_SHOWN, _MOST_PENDING_SHOWN = 4000, 1000  # to the selector, whose cost grows faster than their number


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
        self.selector = selector or SELECTORS[self.settings.selector]
        self.descriptor = descriptor
        self.seed = seed
        self.progress = progress
        self.labels: list[Label] = []
        """The labels that this loop asked for."""
        self._known_keys = {label.site.key for label in known}
        self._learner = Learner(surrogate, self.known, folder.path / MODEL, seed, progress)
        if any(label.theory != oracle.theory for label in known):
            raise AlxasError("The labels to start from were made by another recipe or engine than this run's.")
        folder.fix_theory(oracle.theory)
        self.history = read_history(folder.path)

    def predict(self, sites: Sequence[Site]) -> Prediction:
        """The surrogate's prediction, with σ scaled to what the audits found."""
        prediction = self.surrogate.predict(sites)
        return replace(prediction, sigma=prediction.sigma * self.history.sigma_scale)

    def run(self) -> History:
        history = self.history
        with (
            Labeller(self.oracle, self.folder.store) as labeller,
            self.progress.bar("budget spent", self.settings.budget) as advance,
        ):
            self._labeller = labeller
            self._orders = Orders(labeller)
            self.labels = self._orders.labels
            self._resume()
            advance(history.spent)
            labeller.on_answered = advance
            stop = None
            while stop is None:
                stop = self._round()
            self._orders.unseal()
            self._orders.collect_all()
            if not history.was_audited:  # else the model stays the one that was audited
                self._retrain()
            self._orders.refuse_a_broken_oracle()
        history.stop = stop
        history.workers_busy = labeller.busy_share or history.workers_busy
        self._save()
        if history.rounds:
            self.progress.note(f"The loop stopped, because {STOP_REASONS[stop]}.")
        return history

    def _resume(self) -> None:
        history = self.history
        history.stop = None
        if history.choices:
            self.progress.note(f"Resuming after round {len(history.rounds)}.")
        answered = [Site.from_json(choice.site) for choice in history.choices if choice.runs is not None]
        if any(self.folder.store.find(site, self.oracle.theory) is None for site in answered):
            history.learned = 0  # the checkpoint learned from labels that have to be computed anew
            history.audited_at = None
        self._orders.send(history.choices)
        self._orders.collect_all()
        self._learner.resume(history.learned)
        has_the_audited_model = history.was_audited and self._learner.learned == history.learned
        if not has_the_audited_model:
            self._retrain()

    def _round(self) -> Stop | None:
        """Scores the candidates and sends a batch of them. Returns why the loop stops, if it does."""
        history = self.history
        limit = self._limit()
        # With a closing audit sent, only a look at the candidates tells whether a limit is what stops the run.
        if limit and not (history.was_audited or self._orders.sealed):
            return limit

        start = time.perf_counter()
        rng = np.random.default_rng([self.seed, len(history.rounds)])
        with self._on_idle_cores():
            sites = self.proposer(self.surrogate, rng)
            scores = score(sites, self.surrogate, self.predict, self.settings.threshold, rng, self.progress)
        uncertain = self._unasked(scores.uncertain.kept, len(scores.uncertain.kept), rng)
        if not uncertain:
            return self._close(scores.trusted.kept, rng)
        if limit:
            return limit

        sent = self._send_batch(uncertain, scores.trusted.kept, rng)
        self._record(scores, sent)
        if self._limit() is None:
            self._labeller.wait(until=self._overlap(time.perf_counter() - start))
            self._orders.collect_until(self._learner.can_fit)
            self._retrain()
        return None

    def _limit(self) -> Stop | None:
        if self._budget_left <= 0:
            return "budget"
        return "rounds" if len(self.history.rounds) >= self.settings.rounds else None

    @property
    def _budget_left(self) -> int:
        return self.settings.budget - self.history.spent

    def _send_batch(self, uncertain: list[Scored], trusted: list[Scored], rng: np.random.Generator) -> int:
        """Sends the selector's choice of the uncertain sites, and a share of trusted ones as audits."""
        room = min(self.settings.batch, self._budget_left)
        expected_audits = self.settings.audit * min(room, len(uncertain))
        audit_count = math.floor(expected_audits + rng.random())  # rounded at random, so small batches have audits too
        audits = self._unasked(trusted, min(audit_count, room - 1), rng)
        chosen = self._select(uncertain, min(room - len(audits), len(uncertain)), rng)
        return self._send(chosen, audits)

    def _record(self, scores: Scores, sent: int) -> None:
        number = len(self.history.rounds) + 1
        uncertain = scores.uncertain.offered
        proposed = uncertain + scores.trusted.offered
        self.history.rounds.append(
            Round(round=number, proposed=proposed, uncertain=uncertain, sent=sent, mean_sigma=scores.mean_sigma)
        )
        self._save()
        self.progress.note(f"Round {number}: {uncertain} of {proposed} sites uncertain, {sent} sent.")

    def _close(self, trusted: list[Scored], rng: np.random.Generator) -> Stop | None:
        """Nothing is uncertain. That stands once all labels are learned and an audit has not widened σ.

        The audit is sent at once, to keep the workers busy through the last retraining. Its answers stay sealed, and
        are compared with what the last model predicts.
        """
        history, orders = self.history, self._orders
        if history.was_audited:
            return "trusted"
        count = min(_CLOSING_AUDITS - len(orders.sealed), self._budget_left) if self.settings.audit else 0
        if sent := self._send([], self._unasked(trusted, count, rng), sealed=True):
            self.progress.note(f"Nothing is uncertain. Checking {sent} trusted sites, drawn at random.")
        scale_before = history.sigma_scale
        orders.collect_all()
        if self._retrain():
            return None

        for choice, site in orders.sealed:
            if self.surrogate.refusal(site) is None:
                prediction = self.surrogate.predict([site])
                choice.foresee(float(prediction.uncertainty[0]) * history.sigma_scale, prediction)
        history.audited_at = len(history.rounds)
        self._save()
        orders.unseal()
        orders.collect_all()
        widest = max((scored.sigma for scored in trusted), default=0.0)
        widening = history.sigma_scale / scale_before
        return None if widest * widening > self.settings.threshold else "trusted"

    def _overlap(self, scoring_seconds: float) -> int:
        """How many jobs to leave running: enough to keep the workers busy until the next batch is chosen."""
        labeller = self._labeller
        if not self.settings.overlap:
            return 0
        labeller.wait(until=max(0, len(labeller.in_flight) - 1))
        job_seconds = labeller.tally.seconds / max(1, labeller.tally.runs)
        if not job_seconds:
            return 0
        thinking_seconds = scoring_seconds + (self._learner.seconds or scoring_seconds)
        jobs_meanwhile = self.oracle.capacity * (1 + thinking_seconds / job_seconds)
        # A first model from too few labels would call everything uncertain, and cost a batch that was not needed.
        is_first_fit = not self._learner.can_fit(self.labels)
        most = self.settings.batch // 2 if is_first_fit else self.settings.batch
        return min(math.ceil(jobs_meanwhile), most)

    def _unasked(self, scored: list[Scored], count: int, rng: np.random.Generator) -> list[Scored]:
        """Up to `count` different sites, at random, that the oracle has not been asked about."""
        found: dict[str, Scored] = {}
        for row in rng.permutation(len(scored)):
            if len(found) >= count:
                break
            site = scored[row].site
            if site.key not in self._known_keys and not self._labeller.is_settled(site):
                found[site.key] = scored[row]
        return list(found.values())

    def _select(self, uncertain: list[Scored], count: int, rng: np.random.Generator) -> list[Scored]:
        sites = [scored.site for scored in uncertain]
        sigma = np.array([scored.sigma for scored in uncertain])
        asked = [label.site for label in (*self.known, *self.labels)] + self._labeller.in_flight
        absorbers = {site.absorber for site in sites}
        asked = [site for site in asked if site.absorber in absorbers][-_MOST_KNOWN_SHOWN:]
        elements = {number for site in sites + asked for number in site.atoms.numbers.tolist()}
        describe = self.descriptor or Environment(elements)
        features, known_features = np.split(np.asarray(describe(sites + asked)), [len(sites)])
        candidates = Candidates(features, sigma, known_features, self._covariance_at(sites), sites)

        answer = list(self.selector(candidates, count, rng))
        rows = np.arange(len(sites))[answer]  # from indices, or from a mask
        return [uncertain[row] for row in dict.fromkeys(rows)][:count]

    def _covariance_at(self, sites: list[Site]) -> Covariance | None:
        """The covariance of the surrogate's errors at some of the sites, once the pending labels will have come."""
        surrogate = self.surrogate
        if self.descriptor or not isinstance(surrogate, KnowsCovariance):
            return None
        pending = [site for site in self._orders.pending if surrogate.refusal(site) is None][-_MOST_PENDING_SHOWN:]

        def covariance(rows: np.ndarray) -> np.ndarray:
            joint = surrogate.covariance(pending + [sites[row] for row in rows])
            return given_first(joint, len(pending))

        return covariance

    def _send(self, chosen: list[Scored], audits: list[Scored], sealed: bool = False) -> int:
        """Writes the choices down, then sends them: after a kill, the same ones are sent again."""
        choices = []
        taken: set[str] = set()
        for scored in (*chosen, *audits):
            if scored.site.key in taken:
                continue
            taken.update(site.key for site in equivalents_of(scored.site))
            choice = Choice(round=len(self.history.rounds) + 1, audit=scored in audits, site=scored.site.to_json())
            if np.isfinite(scored.sigma):
                choice.foresee(scored.sigma, self.surrogate.predict([scored.site]))
            choices.append(choice)
        self.history.choices += choices
        self._save()
        self._orders.send(choices, sealed)
        return len(choices)

    def _retrain(self) -> bool:
        """Retrains if there is something new, and enough of it."""
        self._orders.collect()
        if not self._learner.can_improve(self.labels):
            return False
        with self._on_idle_cores():
            self._learner.fit(self.labels)
        self.history.learned = len(self.labels)
        self._save()
        return True

    def _on_idle_cores(self) -> AbstractContextManager[object]:
        if not (self._labeller.in_flight and self._labeller.tally.seconds):
            return nullcontext()
        idle_share = 1 - psutil.cpu_percent(0.1) / 100
        return operations_limited_to(max(1, round(usable_cores() * idle_share)))

    def _save(self) -> None:
        self.folder.write(HISTORY, self.history.model_dump())
