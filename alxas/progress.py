"""Progress bars and notes. The library is silent unless it is handed `Progress.on_terminal()`."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib.util import find_spec
from itertools import takewhile
from typing import Self

from rich import progress as bars
from rich.console import Console
from rich.markup import escape
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_PATIENCE = 5.0  # s before a job is worth counting, or a line in a log
_LONGEST_SILENCE = 300.0  # s between a log's lines
_AT_ONCE = 0.5  # s; steps that are done so soon were done by an earlier run, and say nothing of the pace
_FASTEST_COUNTED = 500  # steps a second; a faster job is mostly reading, and reading twice would slow it


@dataclass(frozen=True)
class Progress:
    """Shows itself while it has a bar. A `with` block clears it away whatever happens."""

    display: bars.Progress | None = None

    @classmethod
    def on_terminal(cls) -> Self:
        """Where bars cannot be redrawn, as in a batch job's log, a long job prints a line now and then."""
        console = Console(stderr=True, highlight=False)
        live = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
        columns = "{task.description}", _JobColumn()
        return cls(bars.Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not live))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.display is not None and self.display.live.is_started:
            self.display.stop()

    @contextmanager
    def bar(
        self, description: str, total: float | Iterable[object] | None = None, usually: str = ""
    ) -> Iterator[Callable[[float], None]]:
        """Yields a function that advances the bar.

        An iterable `total` is counted on the side, and only if the job turns out to be slow. `usually` says how long
        such a job takes, until its first step tells.
        """
        if (display := self.display) is None:
            yield lambda _: None
            return
        job = _Job(description, total, usually)
        task = display.add_task(escape(description), total=None, job=job)
        watcher = threading.Thread(target=self._watch, args=(job,), daemon=True)
        display.start()
        watcher.start()
        try:
            yield job.advance
        finally:
            job.ended.set()
            watcher.join()
            display.remove_task(task)
            if not display.tasks:
                self.__exit__()

    def note(self, text: str) -> None:
        if self.display is not None:
            self.display.console.print(text, markup=False, emoji=False, soft_wrap=True)

    def _watch(self, job: _Job) -> None:
        assert self.display
        pause = _PATIENCE
        if job.ended.wait(pause):
            return
        job.count()
        while self.display.disable and not job.ended.is_set():
            self.note(f"{job.description}: {job.status()}")
            pause = min(2 * pause, _LONGEST_SILENCE)
            job.ended.wait(pause)


class _Job:
    """The steps behind one bar. Its pace is that of the last half of its time or so, which forgets a slow first step
    and is not misled by workers that all finish together."""

    def __init__(self, description: str, total: float | Iterable[object] | None, usually: str) -> None:
        self.description = description
        self.usually = usually
        self.total = None if isinstance(total, Iterable) else total
        self._uncounted = total if isinstance(total, Iterable) else None
        self.done = 0.0
        self.ended = threading.Event()
        self._start = time.monotonic()
        self._older = self._newer = self._last = (0.0, 0.0)  # seconds, and the steps done by then

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def advance(self, steps: float) -> None:
        self.done += steps
        self._last = now = self.elapsed, self.done
        if self.elapsed < _AT_ONCE:
            self._older = self._newer = now
        elif self.elapsed > 2 * self._newer[0]:
            self._older, self._newer = self._newer, now

    def count(self) -> None:
        if self._uncounted is not None and self.done < _FASTEST_COUNTED * self.elapsed:
            self.total = sum(1 for _ in takewhile(lambda _: not self.ended.is_set(), self._uncounted))

    def status(self) -> str:
        """Such as "3 of 48 in 0:00:21, about 0:05:15 left"."""
        so_far = str(timedelta(seconds=round(self.elapsed)))
        if self.total is not None:
            so_far = f"{self.done:,.0f} of {self.total:,.0f} in {so_far}"
        elif self.done:
            so_far = f"{self.done:,.0f} in {so_far}"
        (then, done_then), (last, done) = self._older, self._last
        if self.total is None or done == done_then:
            return f"{so_far}; {self.usually}" if self.usually else so_far
        seconds_per_step = (last - then) / (done - done_then)
        left = max((self.total - done) * seconds_per_step - (self.elapsed - last), 0)
        return f"{so_far}, about {timedelta(seconds=round(left))} left"


class _JobColumn(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Table:
        job = task.fields["job"]
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(job.total, job.done, width=12), Text(job.status()))
        return row


SILENT = Progress()
