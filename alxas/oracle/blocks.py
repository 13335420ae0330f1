"""When to stop asking a scheduler for nodes. Parsl calls the scheduler's jobs blocks."""

from typing import Any

from parsl.jobs.error_handlers import simple_error_handler
from parsl.jobs.states import JobState, JobStatus

TRIES = 3


class FailedBlocks:
    """A `block_error_handler` that gives up after three rounds of failures with no worker connecting in between.

    Parsl's default gives up on the first failure. Its windowed handler gives up on a limit to the number of jobs,
    where the scheduler refuses block after block while the accepted ones wait or work.
    """

    def __init__(self) -> None:
        self._counted: set[str] = set()
        self._connected: set[str] = set()
        self._rounds = 0

    def __call__(self, executor: Any, status: dict[str, JobStatus]) -> None:
        failed = {block for block, job in status.items() if job.state in (JobState.FAILED, JobState.MISSING)}
        if not (new := failed - self._counted) or executor.bad_state_is_set:
            return
        self._counted |= new
        connected = set(executor.connected_blocks())
        if connected != self._connected:
            self._connected, self._rounds = connected, 0
        alive = {block for block, job in status.items() if not job.terminal}
        only_refused = not new & executor.blocks_to_job_id.keys()
        if alive & connected or (alive and only_refused):
            return
        self._rounds += 1
        if self._rounds >= TRIES:
            simple_error_handler(executor, {block: status[block] for block in new})
