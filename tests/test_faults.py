"""Real processes: the driver, Parsl's workers, and a command in FEFF's place that takes a fifth of a second."""

import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from conftest import command_line, script, waters

import alxas
from alxas.cli import main
from alxas.structures.xyz import format_frame

SPECTRUM = """
    awk 'NF == 4 && $4 == 1 { r += sqrt($1^2 + $2^2 + $3^2) }
         END { for (e = 0; e < 60; e++) print 528 + e, 0, 0, 1 + sin(r * sqrt(e)) / 3, 0, 0 }' feff.inp > xmu.dat
"""

# A process forked from here has done its imports, so a kill at any moment finds it at work.
WARM = multiprocessing.get_context("forkserver")
WARM.set_forkserver_preload(["alxas.campaign.run", "parsl"])


def command_in(folder, environment, arguments):
    os.chdir(folder)
    os.environ.update(environment)
    sys.argv = ["alxas", *arguments]
    main()


def screening(*settings):
    settings = (
        "screening.structures=pool.xyz",
        "recipe=ridge",
        "model.ridge.features=64",
        "feff.command=./feff",
        "loop.threshold=0",
        *settings,
    )
    return "campaign", "run", "screening", "--out", "run", *(f"--set={one}" for one in settings)


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.forked = []
        # The first marks this test's processes. The PATH is that of an environment that is not activated.
        self.environment = {"ALXAS_TEST": str(folder), "TMPDIR": str(folder / "scratch"), "PATH": os.defpath}
        (folder / "scratch").mkdir()
        (folder / "pool.xyz").write_bytes(b"".join(format_frame(site.atoms, {}) for site in waters(150)))
        (folder / "few.xyz").write_bytes(b"".join(format_frame(site.atoms, {}) for site in waters(6)))
        self.feff("sleep 0.2")

    def feff(self, before):
        script(self.folder / "feff", f"{before}\n{SPECTRUM}")

    def start(self, *arguments, **options):
        return subprocess.Popen(
            command_line(*arguments),
            cwd=self.folder,
            env=os.environ | self.environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **options,
        )

    def label(self, *arguments, file="few.xyz", **options):
        return self.start(
            "label", file, "--absorber", "O", "--dataset", "a.sqlite", "--feff-command", "./feff", *arguments, **options
        )

    def campaign(self, *settings, **options):
        return self.start(*screening(*settings), **options)

    def warm_campaign(self, *settings):
        driver = WARM.Process(target=command_in, args=(self.folder, self.environment, screening(*settings)))
        driver.start()
        self.forked.append(driver)
        return driver

    def finish(self, process, status=0):
        output = process.communicate(timeout=180)[0]
        assert process.returncode == status, output
        assert "Traceback" not in output
        self.assert_nothing_left()
        return output

    def processes(self):
        return [
            one
            for one in psutil.process_iter(["environ", "cmdline"])
            if (one.info["environ"] or {}).get("ALXAS_TEST") == str(self.folder)
        ]

    def assert_nothing_left(self):
        wait_for(lambda: not self.processes())
        assert not list((self.folder / "scratch").glob("alxas*"))

    def keys(self, name="a.sqlite"):
        if not (self.folder / name).exists() or not (self.folder / name).stat().st_size:
            return []
        with alxas.Store(self.folder / name, read_only=True) as store:
            return [label.site.key for label in store.labels()]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture
def bench(tmp_path):
    yield (made := Bench(tmp_path))
    for process in [*made.processes(), *made.forked]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_twenty_kills_lose_and_double_nothing(bench):
    rng, kept = np.random.default_rng(0), []
    for attempt in range(20):
        driver = bench.warm_campaign("loop.budget=140", "loop.batch=6")
        if attempt % 2:
            wait_for(
                lambda kept=kept, driver=driver: (
                    len(bench.keys("run/dataset.sqlite")) > len(kept) or not driver.is_alive()
                )
            )
        time.sleep(rng.uniform(0, 0.8 if attempt % 2 else 2))
        driver.kill()
        driver.join()
        assert driver.exitcode in (-signal.SIGKILL, 0)
        bench.assert_nothing_left()
        before, kept = kept, bench.keys("run/dataset.sqlite")
        assert kept[: len(before)] == before
    bench.finish(bench.campaign("loop.budget=140", "loop.batch=6"))
    keys = bench.keys("run/dataset.sqlite")
    assert keys[: len(kept)] == kept
    assert (
        len(keys) == len(set(keys)) == json.loads((bench.folder / "run/summary.json").read_text())["feff_runs"] == 140
    )


def test_a_live_run_tells_its_status_refuses_a_second_and_stops_on_ctrl_c(bench):
    bench.feff("sleep 3")
    # A shell starts its background jobs deaf to Ctrl-C, and the suite may be one.
    driver = bench.campaign(start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: bench.keys("run/dataset.sqlite"))
    assert "running" in bench.start("campaign", "status", "run").communicate()[0]
    assert "Another run is using" in bench.campaign().communicate()[0]
    os.killpg(driver.pid, signal.SIGINT)
    assert "the same command resumes" in bench.finish(driver, 130)
    assert "stopped" in bench.finish(bench.start("campaign", "status", "run"))


@pytest.mark.parametrize("whom", ["group", "every process"])
def test_sigterm_as_from_slurm_stops_within_seconds_and_loses_nothing(bench, whom):
    bench.feff("sleep 0.5")
    driver = bench.label("--workers", "1", start_new_session=True)
    kept = wait_for(bench.keys)
    if whom == "group":
        os.killpg(driver.pid, signal.SIGTERM)
    else:
        for process in sorted(bench.processes(), key=lambda one: -one.pid):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
    driver.wait(15)
    bench.finish(driver, 130)
    assert bench.keys()[: len(kept)] == kept
    with alxas.Store(bench.folder / "a.sqlite", read_only=True) as store:
        assert not store.failures()


def test_a_killed_worker_costs_nothing(bench):
    bench.feff("sleep 1")
    driver = bench.label()
    job = wait_for(lambda: [one for one in bench.processes() if one.info["cmdline"] == ["sleep", "1"]])[0]
    job.parent().parent().parent().kill()
    bench.finish(driver)
    assert len(bench.keys()) == 6


def test_a_hang_and_a_crash_are_recorded_and_tried_again_later(bench):
    bench.feff(f"mkdir {bench.folder}/hung && sleep 600\nmkdir {bench.folder}/crashed && echo out of memory && exit 3")
    output = bench.finish(bench.label("--time-limit", "3"))
    assert "4 new labels" in output
    assert "time limit of 3 s" in output
    assert "status 3 and no spectrum" in output
    assert "out of memory" in output
    assert "2 new labels" in bench.finish(bench.label())


def test_a_run_in_which_every_job_fails_stops_early(bench):
    bench.feff(f"echo >> {bench.folder}/calls; sleep 0.2; echo no licence found; exit 1")
    assert "no licence found" in bench.finish(bench.label(file="pool.xyz"), 1)
    assert len((bench.folder / "calls").read_text()) < 100


def test_workers_that_never_start_are_named(bench):
    (bench.folder / "broken.yaml").write_text("resources:\n  setup: echo no such module >&2; exit 1\n")
    assert "no such module" in bench.finish(bench.label("--resources", "broken.yaml"), 1)


def test_a_dead_interchange_is_no_hang(bench):
    driver = bench.label(file="pool.xyz")
    wait_for(bench.keys)
    commands = {one: " ".join(one.info["cmdline"] or []) for one in bench.processes()}
    (lifeline,) = (one for one, words in commands.items() if "lifeline.py" in words and ".interchange" in words)
    lifeline.children()[0].kill()
    assert "interchange" in bench.finish(driver, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_a_full_disk_is_a_clear_stop(bench):
    """To the driver, a limit on the size of its files is a disk that has filled."""
    bench.finish(bench.campaign("loop.budget=12"))
    kept = bench.keys("run/dataset.sqlite")
    driver = bench.campaign("loop.budget=140")
    wait_for(lambda: len(bench.keys("run/dataset.sqlite")) > 12)
    resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, ((bench.folder / "run/dataset.sqlite").stat().st_size,) * 2)
    assert "intact" in bench.finish(driver, 1)
    assert bench.keys("run/dataset.sqlite")[:12] == kept
    assert alxas.load_model(bench.folder / "run").domain.labels >= 12
