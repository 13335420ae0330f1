"""Parsl, started when the first job arrives, watched while it works, and stopped on leaving."""

import logging
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from alxas.errors import AlxasError
from alxas.oracle.resources import FEFF, LONGEST_JOB, TRAINING, Resources, parsl_config

if TYPE_CHECKING:
    from parsl import Config, DataFlowKernel

LOCAL_START_LIMIT = 90.0  # seconds; a scheduler's queue may take any time
_SENDING_LIMIT = 3000  # ms


class Workers:
    """Runs functions on `resources`: our settings, or any Parsl `Config`."""

    def __init__(self, resources: "Resources | Config | None" = None) -> None:  # noqa: UP037  # for inspect.signature
        self.resources = resources or Resources()
        self._kernels: dict[str, DataFlowKernel] = {}
        self._folders: list[Path] = []
        self._apps: dict[tuple[object, str], Callable[..., Future[Any]]] = {}
        self._open: set[Future[Any]] = set()
        self._closed = threading.Event()
        self._broken: AlxasError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for kernel in self._kernels.values():
            _stop(kernel)
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    @property
    def capacity(self) -> int:
        """How many FEFF jobs can run at once."""
        if isinstance(self.resources, Resources):
            return self.resources.capacity
        executor = next(iter(self._executors(FEFF)))
        provider = getattr(executor, "provider", None)
        nodes = getattr(provider, "max_blocks", 1) * getattr(provider, "nodes_per_block", 1)
        return max(1, int(nodes * getattr(executor, "workers_per_node", getattr(executor, "max_threads", 1))))

    @property
    def can_train(self) -> bool:
        """Whether training has an executor of its own."""
        if isinstance(self.resources, Resources):
            return self.resources.training is not None
        return any(executor.label == TRAINING for executor in self.resources.executors)

    def submit(
        self, function: Callable[..., Any], *arguments: object, executor: str = FEFF, seconds: float = LONGEST_JOB
    ) -> Future[Any]:
        """The future fails with AlxasError when no worker will ever come.

        `seconds` is the longest that it takes. By the first job's, nodes stop taking jobs before their walltime.
        """
        if self._broken:
            raise self._broken
        if (function, executor) not in self._apps:
            self._apps[function, executor] = self._app(function, executor, seconds)
        outer: Future[Any] = Future()
        self._open.add(outer)
        outer.add_done_callback(self._open.discard)
        self._apps[function, executor](*arguments).add_done_callback(lambda inner: self._finish(inner, outer))
        return outer

    def train(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        return self.submit(function, *arguments, executor=TRAINING)

    def _executors(self, label: str) -> list[Any]:
        assert not isinstance(self.resources, Resources)
        everything = list(self.resources.executors)
        return [one for one in everything if (one.label == TRAINING) == (label == TRAINING)] or everything

    def _app(self, function: Callable[..., Any], label: str, seconds: float) -> Callable[..., Future[Any]]:
        import parsl

        logging.getLogger("parsl").addHandler(logging.NullHandler())
        resources = self.resources
        ours = isinstance(resources, Resources)
        if (key := label if ours else "") not in self._kernels:
            if isinstance(resources, Resources):
                resources = parsl_config(resources, self._folder(), label, seconds)
            self._kernels[key] = kernel = parsl.DataFlowKernel(resources)
            for executor in kernel.executors.values():
                if hasattr(executor, "outgoing_q"):  # else a job sent to a dead interchange keeps Python from ending
                    executor.outgoing_q.zmq_socket.sndtimeo = _SENDING_LIMIT
            threading.Thread(target=self._watch, args=(kernel,), daemon=True).start()
        labels = [label] if ours else [one.label for one in self._executors(label)]
        return parsl.python_app(function, self._kernels[key], executors=labels)

    def _folder(self) -> Path:
        """Parsl writes this path, unquoted, into shell scripts and socket names: it has to be plain and short."""
        assert isinstance(self.resources, Resources)
        parent = Path("/tmp")
        if not self.resources.is_local:
            parent = Path(self.resources.shared_folder or Path.home() / ".cache" / "alxas").resolve()
            if not re.fullmatch(r"[\w./@+-]+", str(parent)):
                raise AlxasError(
                    f"Parsl cannot work in {parent}. Set resources.shared_folder to a path without spaces."
                )
            parent.mkdir(parents=True, exist_ok=True)
        self._folders.append(Path(tempfile.mkdtemp(prefix="alxas-parsl-", dir=parent)))
        return self._folders[-1]

    def _finish(self, inner: Future[Any], outer: Future[Any]) -> None:
        from parsl.executors.errors import BadStateException
        from parsl.jobs.errors import TooManyJobFailuresError

        with suppress(InvalidStateError):
            if (error := inner.exception()) is None:
                outer.set_result(inner.result())
            elif isinstance(error, BadStateException | TooManyJobFailuresError):
                self._break(f"The workers could not start, or all died: {_last_words(str(error))}")
            else:
                outer.set_exception(error)

    def _watch(self, kernel: Any) -> None:
        """Parsl waits for ever when its interchange dies, or when local workers hang before they connect."""
        start = time.monotonic()
        connected = not (isinstance(self.resources, Resources) and self.resources.is_local)
        while not self._closed.wait(1.0):
            for executor in kernel.executors.values():
                if not hasattr(executor, "interchange_proc") or self._closed.is_set():
                    continue
                if _lost_interchange(executor):
                    self._break("Parsl's interchange process died. Run the command again to go on.")
                elif not connected and time.monotonic() - start > LOCAL_START_LIMIT:
                    connected = True
                    if not executor.connected_blocks():
                        self._break(f"No worker started within {LOCAL_START_LIMIT:g} s. Check resources.setup.")

    def _break(self, message: str) -> None:
        self._broken = self._broken or AlxasError(f"{message} `alxas doctor` tests the set-up.")
        for future in list(self._open):
            with suppress(InvalidStateError):
                future.set_exception(self._broken)


def _lost_interchange(executor: Any) -> bool:
    interchange = getattr(executor, "interchange_proc", None)
    return interchange is not None and interchange.poll() is not None


def _stop(kernel: Any) -> None:
    """Parsl's clean-up waits for ever on an interchange that is dead or dying, as when a scheduler signals us all."""
    executors = list(kernel.executors.values())
    cleanup = threading.Thread(target=kernel.cleanup, daemon=True)
    if not any(map(_lost_interchange, executors)):
        cleanup.start()
    while cleanup.is_alive() and not any(map(_lost_interchange, executors)):
        cleanup.join(0.1)
    if cleanup.is_alive():
        cleanup.join(2.0)  # it may have ended the interchange itself, as its last step
    finished = kernel.cleanup_called and not cleanup.is_alive()
    for executor in executors:
        if hasattr(executor, "blocks_to_job_id") and (executor.bad_state_is_set or not finished):
            _abandon(executor)


def _abandon(executor: Any) -> None:
    """Fails the jobs not yet sent, and cancels the blocks that are left. Parsl leaves them once it has given up."""
    with suppress(InvalidStateError, RuntimeError):  # from jobs that end meanwhile
        executor.set_bad_state_and_fail_all(RuntimeError("The run has stopped."))
    status = executor.status_facade
    blocks = dict(executor.blocks_to_job_id)
    if jobs := [job for block, job in blocks.items() if block not in status or not status[block].terminal]:
        executor.provider.cancel(jobs)


def _last_words(report: str) -> str:
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    told = [line for line in lines if not re.fullmatch(r"(Error \d+|STD(OUT|ERR)):", line)]
    return " ".join(told[-2:])[-300:].rstrip(".") + "."
