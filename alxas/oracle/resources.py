"""Where jobs run, set apart from what they compute."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import psutil
from pydantic import Field

from alxas.oracle.job import on_lifeline
from alxas.settings import Settings

if TYPE_CHECKING:
    from parsl import Config
    from parsl.executors import HighThroughputExecutor

FEFF, TRAINING = "feff", "training"
"""The labels of the two executors. A user's own Parsl `Config` may use them too."""

Word = Annotated[str, Field(pattern=r"^[\w.,:@/+-]+$")]


def usable_cores() -> int:
    """Physical cores, within what this process is allowed."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


class Pool(Settings):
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
    options: str = ""
    """Further #SBATCH or #PBS lines."""
    setup: str = ""
    """Shell commands that run on each node before its workers start, such as `module load`."""
    address: Word | None = None
    """This machine's address as the nodes see it. By default, its host name."""

    @property
    def per_node(self) -> int:
        return self.workers or self.gpus or usable_cores()

    @property
    def capacity(self) -> int:
        return self.per_node * (1 if self.scheduler == "local" else self.nodes)


class Resources(Pool):
    training: Pool | None = None
    """A separate pool on which models are trained. By default the driver trains them itself."""
    shared_folder: Word | None = None
    """Where Parsl keeps job scripts and logs, on a file system that the nodes see. By default ~/.cache/alxas."""

    @property
    def is_local(self) -> bool:
        return self.scheduler == "local" and (self.training is None or self.training.scheduler == "local")


def parsl_config(resources: Resources, folder: Path, label: str) -> "Config":
    from parsl import Config

    executors = [_executor(resources.training or resources if label == TRAINING else resources, label, folder)]
    return Config(executors, run_dir=str(folder), retries=2, strategy_period=1, initialize_logging=False)


def _executor(pool: Pool, label: str, folder: Path) -> "HighThroughputExecutor":
    from parsl.addresses import address_by_hostname
    from parsl.executors.high_throughput import executor as htex
    from parsl.launchers import SimpleLauncher
    from parsl.providers import LocalProvider, PBSProProvider, SlurmProvider

    # Parsl looks its programs up on PATH, which fails in an environment that is not activated.
    program = [sys.executable, "-P", "-m"]
    interchange = [*program, "parsl.executors.high_throughput.interchange"]
    workers = [*program, "parsl.executors.high_throughput.process_worker_pool"]
    # The pool's sockets need a short TMPDIR. FEFF's folders go into one in the user's, which ends with the pool.
    local = pool.scheduler == "local"
    setup = (
        f'{pool.setup}\nexport ALXAS_TMPDIR="$(mktemp -d -t alxas-XXXXXX)"\nexport TMPDIR={folder if local else "/tmp"}'
    )
    provider: Any
    common: dict[str, Any] = {"worker_init": setup, "launcher": SimpleLauncher()}
    if local:
        provider = LocalProvider(**common)
    else:
        common |= {"account": pool.account, "walltime": pool.walltime, "scheduler_options": pool.options}
        common |= {"init_blocks": 0, "max_blocks": pool.nodes}
        if pool.scheduler == "slurm":
            provider = SlurmProvider(
                pool.partition, cores_per_node=pool.per_node, gpus_per_node=pool.gpus or None, exclusive=False, **common
            )
        else:
            gpus = f"ngpus={pool.gpus}" if pool.gpus else ""
            provider = PBSProProvider(queue=pool.partition, cpus_per_node=pool.per_node, select_options=gpus, **common)
    quoted = shlex.join(on_lifeline(workers, "<owner>", "<folder>")).replace("{", "{{{{").replace("}", "}}}}")
    quoted = quoted.replace("'<owner>'", str(os.getpid()) if local else "$$").replace("'<folder>'", '"$ALXAS_TMPDIR"')
    return htex.HighThroughputExecutor(
        label,
        provider,
        launch_cmd=htex.DEFAULT_LAUNCH_CMD.replace("process_worker_pool.py", quoted),
        interchange_launch_cmd=on_lifeline(interchange, os.getpid(), str(folder) if local else ""),
        address="127.0.0.1" if local else pool.address or address_by_hostname(),
        max_workers_per_node=pool.per_node,
        cores_per_worker=1e-3,
        available_accelerators=pool.gpus if label == TRAINING else 0,  # Parsl starts no more workers than these
        heartbeat_period=5,
        heartbeat_threshold=60,
        encrypted=True,
    )
