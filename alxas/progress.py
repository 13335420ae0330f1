"""Progress bars and notes. The library is silent unless it is handed `Progress.on_terminal()`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich import progress as bars
from rich.console import Console
from rich.markup import escape


@dataclass(frozen=True)
class Progress:
    display: bars.Progress | None = None

    @classmethod
    @contextmanager
    def on_terminal(cls) -> Iterator["Progress"]:
        console = Console(stderr=True, highlight=False)
        columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
        live = console.is_terminal or console.is_jupyter
        with bars.Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not live) as shown:
            yield cls(shown)

    @contextmanager
    def bar(self, description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        """Yields a function that advances the bar."""
        if (display := self.display) is None:
            yield lambda _: None
            return
        task = display.add_task(escape(description), total=total)
        try:
            yield lambda steps: display.advance(task, steps) if task in display.task_ids else None
        finally:
            display.remove_task(task)

    def note(self, text: str) -> None:
        if self.display is not None:
            self.display.console.print(text, markup=False, emoji=False, soft_wrap=True)


SILENT = Progress()
