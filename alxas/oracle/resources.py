"""Where jobs run, set apart from what they compute."""

import ipaddress
import os
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import psutil
from pydantic import Field

from alxas.errors import AlxasError
from alxas.oracle.job import on_lifeline
from alxas.settings import Settings

if TYPE_CHECKING:
    from parsl import Config
    from parsl.executors import HighThroughputExecutor
    from parsl.providers.base import ExecutionProvider

FEFF, TRAINING = "feff", "training"
"""The labels of the two executors. A user's own Parsl `Config` may use them too."""

LONGEST_JOB = 1800.0
"""Seconds: the default time limit of a calculation."""
SCHEDULER_PATIENCE = 3600
"""Seconds for a scheduler's command. A job whose submission is given up may yet be queued, and cannot be cancelled."""
_NODE_START = 60  # seconds of walltime that pass before Parsl's clock starts
_PYTHON_MODULE = (sys.executable, "-P", "-m")  # Parsl's own look-up on PATH fails in an environment that is not active

Word = Annotated[str, Field(pattern=r"^[\w.,:@/+-]+$")]


@cache
def usable_cores() -> int:
    """Physical cores, within what a scheduler or a container allows this process."""
    import joblib

    allowed: int = joblib.cpu_count()
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


class WorkerPool(Settings):
    scheduler: Literal["local", "slurm", "pbs"] = "local"
    workers: int | None = Field(None, ge=1, le=1024)
    """Workers per node. By default, one per core of this machine; for training, one per GPU."""
    nodes: int = Field(1, ge=1, le=10_000)
    """The most nodes held at once, each by a scheduler job of its own."""
    gpus: int = Field(0, ge=0)
    """GPUs per node."""
    partition: Word | None = None
    """Slurm's partition, or PBS's queue."""
    account: Word | None = None
    walltime: str = Field("01:00:00", pattern=r"^\d+:\d\d:\d\d$")
    idle_time: float = Field(1800.0, ge=0)
    """Seconds for which nodes are kept without work, as while the driver trains."""
    options: str = ""
    """Further #SBATCH or #PBS lines."""
    setup: str = ""
    """Shell commands that run on each node before its workers start, such as `module load`."""
    address: Word | None = None
    """This machine's name or IP address as the nodes see it. By default, its host name."""

    @property
    def per_node(self) -> int:
        return self.workers or self.gpus or usable_cores()

    @property
    def capacity(self) -> int:
        return self.per_node * (1 if self.scheduler == "local" else self.nodes)


class Resources(WorkerPool):
    training: WorkerPool | None = None
    """A separate pool on which models are trained. By default the driver trains them itself."""
    shared_folder: Word | None = None
    """Where Parsl keeps job scripts and logs, on a file system that the nodes see. By default ~/.cache/alxas."""

    @property
    def is_local(self) -> bool:
        return self.scheduler == "local" and (self.training is None or self.training.scheduler == "local")


def parsl_config(resources: Resources, folder: Path, label: str, longest_job: float = LONGEST_JOB) -> Config:
    """For the pool with this label. `longest_job` is in seconds."""
    from parsl import Config

    pool = resources.training or resources if label == TRAINING else resources
    return Config(
        [_executor(pool, label, folder, longest_job)],
        run_dir=str(folder),
        retries=2,
        max_idletime=pool.idle_time,
        strategy_period=1 if pool.scheduler == "local" else 5,  # which is also the wait after a refused job
        initialize_logging=False,
    )


def _executor(pool: WorkerPool, label: str, folder: Path, longest_job: float) -> HighThroughputExecutor:
    from parsl.executors import HighThroughputExecutor

    from alxas.oracle.blocks import FailedBlocks

    local = pool.scheduler == "local"
    gpus = pool.gpus if label == TRAINING else 0
    address = "127.0.0.1" if local else _ip_address(pool.address or socket.gethostname())
    interchange = [*_PYTHON_MODULE, "parsl.executors.high_throughput.interchange"]
    return HighThroughputExecutor(
        label,
        _provider(pool, folder),
        launch_cmd=_launch_command(local, gpus),
        interchange_launch_cmd=on_lifeline(interchange, os.getpid(), str(folder) if local else ""),
        address=address,
        max_workers_per_node=pool.per_node,
        cores_per_worker=1e-3,
        available_accelerators=gpus,  # Parsl starts no more workers than these
        heartbeat_period=5,
        heartbeat_threshold=60,
        drain_period=None if local else _drain_period(pool, longest_job),
        block_error_handler=True if local else FailedBlocks(),
        encrypted=True,
    )


def _provider(pool: WorkerPool, folder: Path) -> ExecutionProvider:
    from parsl.launchers import SimpleLauncher
    from parsl.providers import LocalProvider, PBSProProvider, SlurmProvider

    # The pool's sockets need a short TMPDIR. FEFF's folders go into one in the user's, which ends with the pool.
    local = pool.scheduler == "local"
    setup = [
        pool.setup,
        'export ALXAS_TMPDIR="$(mktemp -d -t alxas-XXXXXX)"',
        f"export TMPDIR={folder if local else '/tmp'}",
    ]
    common: dict[str, Any] = {"worker_init": "\n".join(setup), "launcher": SimpleLauncher()}
    if local:
        return LocalProvider(**common)
    common |= {"account": pool.account, "walltime": pool.walltime, "scheduler_options": pool.options}
    common |= {"init_blocks": 0, "max_blocks": pool.nodes, "cmd_timeout": SCHEDULER_PATIENCE}
    if pool.scheduler == "pbs":
        gpus = f"ngpus={pool.gpus}" if pool.gpus else ""
        return PBSProProvider(queue=pool.partition, cpus_per_node=pool.per_node, select_options=gpus, **common)
    try:
        return SlurmProvider(
            pool.partition, cores_per_node=pool.per_node, gpus_per_node=pool.gpus or None, exclusive=False, **common
        )
    except subprocess.TimeoutExpired as error:
        raise AlxasError(f"Slurm did not answer `{error.cmd}` in {error.timeout:g} s. Try again later.") from None


def _launch_command(local: bool, gpus: int) -> str:
    """The shell command that starts a node's workers, as a template that Parsl formats twice."""
    from parsl.executors.high_throughput.executor import DEFAULT_LAUNCH_CMD

    def escaped(text: str) -> str:
        return text.replace("{", "{{{{").replace("}", "}}}}")

    workers = [*_PYTHON_MODULE, "parsl.executors.high_throughput.process_worker_pool"]
    program = shlex.join(on_lifeline(workers, "<owner>", "<folder>"))
    program = program.replace("'<owner>'", str(os.getpid()) if local else "$$").replace("'<folder>'", '"$ALXAS_TMPDIR"')
    command = DEFAULT_LAUNCH_CMD.replace("process_worker_pool.py", escaped(program))
    if not gpus:
        return command
    # Each worker sets CUDA_VISIBLE_DEVICES to its accelerator's name, so the names must be the scheduler's.
    numbered = ",".join(map(str, range(gpus)))
    return command.replace("{accelerators}", escaped(f"$(echo \"${{CUDA_VISIBLE_DEVICES-{numbered}}}\" | tr , ' ')"))


def _ip_address(name: str) -> str:
    """Parsl takes no host names."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(name))
    try:
        return socket.gethostbyname(name)
    except OSError, UnicodeError:
        raise AlxasError(
            f"The host name {name!r} has no address. Set resources.address to this machine's, as the nodes see it."
        ) from None


def _drain_period(pool: WorkerPool, longest_job: float) -> int:
    """Seconds after which a node takes no more jobs. It gets a quarter of its walltime however long a job may be."""
    hours, minutes, seconds = map(int, pool.walltime.split(":"))
    walltime = 3600 * hours + 60 * minutes + seconds
    return int(max(walltime - longest_job - _NODE_START, walltime / 4))
