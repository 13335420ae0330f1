"""Progress bars and notes. The library is silent unless it is handed `Progress.on_terminal()`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Self

from rich import progress as bars
from rich.console import Console
from rich.markup import escape


@dataclass(frozen=True)
class Progress:
    """Shows itself while it has a bar. A `with` block clears it away whatever happens."""

    display: bars.Progress | None = None

    @classmethod
    def on_terminal(cls) -> Self:
        console = Console(stderr=True, highlight=False)
        times = bars.TimeElapsedColumn(), "left", bars.TimeRemainingColumn()
        columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), *times
        live = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
        return cls(bars.Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not live))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.display is not None and self.display.live.is_started:
            self.display.stop()

    @contextmanager
    def bar(self, description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        """Yields a function that advances the bar."""
        if (display := self.display) is None:
            yield lambda _: None
            return
        task = display.add_task(escape(description), total=total)
        display.start()
        try:
            yield lambda steps: display.advance(task, steps) if task in display.task_ids else None
        finally:
            display.remove_task(task)
            if not display.tasks:
                self.__exit__()

    def note(self, text: str) -> None:
        if self.display is not None:
            self.display.console.print(text, markup=False, emoji=False, soft_wrap=True)


SILENT = Progress()
