"""Real Parsl workers, behind scripts that stand for Slurm's commands and run each job on this machine."""

import os
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from conftest import script
from parsl.jobs.states import JobState, JobStatus

import alxas
from alxas.oracle.blocks import FailedBlocks
from alxas.oracle.resources import parsl_config

POOL = {"scheduler": "slurm", "workers": 1, "address": "localhost"}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Gives `sbatch` the shell commands to run before it starts a job."""

    def sbatch(before):
        start = 'bash "$1" > "$1.stdout" 2> "$1.stderr" &'
        script(tmp_path / "sbatch", f'{before}\n{start}\necho $! >> {tmp_path}/jobs\necho "Submitted batch job $!"')

    script(tmp_path / "sacct", "exit 1")
    script(tmp_path / "squeue", f"sed 's/$/ R/' {tmp_path}/jobs")
    script(tmp_path / "scancel", 'kill "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "jobs").touch()
    yield sbatch
    for job in (tmp_path / "jobs").read_text().split():
        with suppress(psutil.NoSuchProcess):
            assert psutil.Process(int(job)).status() == psutil.STATUS_ZOMBIE


def test_a_refused_job_is_tried_again_and_trains_on_the_schedulers_gpu(slurm, tmp_path):
    slurm(f"mkdir {tmp_path}/refused && exit 1\nexport CUDA_VISIBLE_DEVICES=2,3")
    resources = alxas.Resources(training=POOL | {"gpus": 2}, shared_folder=str(tmp_path))
    with alxas.Workers(resources) as workers:
        seen = workers.train(subprocess.getoutput, "echo $CUDA_VISIBLE_DEVICES")
        assert seen.result(timeout=120) == "2"


def test_a_scheduler_that_keeps_refusing_is_quoted(slurm, tmp_path):
    slurm("echo 'sbatch: error: invalid partition specified: shrot' >&2; exit 1")
    with (
        alxas.Workers(alxas.Resources(**POOL, shared_folder=str(tmp_path))) as workers,
        pytest.raises(alxas.AlxasError, match="invalid partition specified: shrot"),
    ):
        workers.submit(abs, -1).result(timeout=120)


@pytest.mark.parametrize(
    ("others", "started", "gives_up"),
    [(None, True, True), (JobState.PENDING, False, False), (JobState.RUNNING, True, False)],
)
def test_failed_blocks_end_a_run_only_if_no_other_can_serve_it(others, started, gives_up):
    errors, handler = [], FailedBlocks()
    executor = SimpleNamespace(
        bad_state_is_set=False,
        provider=SimpleNamespace(init_blocks=0),
        blocks_to_job_id=dict.fromkeys("0123" if started else "0"),
        connected_blocks=lambda: ["0"] if others == JobState.RUNNING else [],
        set_bad_state_and_fail_all=errors.append,
    )
    status = {"0": JobStatus(others)} if others else {}
    for block in "123":
        assert not errors
        status[block] = JobStatus(JobState.FAILED)
        handler(executor, status)
        handler(executor, status)
    assert bool(errors) == gives_up


@pytest.mark.parametrize("scheduler", ["slurm", "pbs"])
def test_nodes_wait_for_the_driver_and_drain_before_their_walltime(slurm, scheduler, tmp_path):
    resources = alxas.Resources(**POOL | {"scheduler": scheduler}, walltime="02:00:00", idle_time=900)
    config = parsl_config(resources, tmp_path, "feff", longest_job=600)
    (executor,) = config.executors
    assert config.max_idletime == 900
    assert 6000 < executor.drain_period < 7200 - 600
    assert executor.provider.cmd_timeout >= 600
    assert executor.address == "127.0.0.1"
    assert parsl_config(resources, tmp_path, "feff", longest_job=1e5).executors[0].drain_period == 1800


def test_a_name_without_an_address_is_refused_at_once(tmp_path):
    with pytest.raises(alxas.AlxasError, match=r"resources\.address"):
        parsl_config(alxas.Resources(**POOL | {"address": "login..node"}), tmp_path, "feff")
