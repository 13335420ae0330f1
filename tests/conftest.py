import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
from ase.build import molecule

import alxas

GRID = np.linspace(520, 560, 60)
THEORY = alxas.Theory("stand-in", "tests")
SLOW_FILES = {"test_refine", "test_faults", "test_docs", "test_campaigns", "test_analysis"}


def pytest_collection_modifyitems(items):
    """Slow files come first, so that none is left running alone when several run at a time."""
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)


def stand_in_spectrum(site):
    """Single scattering off each neighbour: smooth, invariant and instant. For tests only."""
    distances = np.delete(site.atoms.get_distances(site.index, range(len(site.atoms))), site.index)
    k = np.sqrt((GRID - 515) / 3.81)
    return 1 + (np.sin(2 * k[:, None] * distances) / distances**2).sum(axis=1)


def stand_in_label(site):
    return alxas.Label(site, THEORY, GRID, stand_in_spectrum(site))


class StandIn:
    theory, capacity = THEORY, 2

    def __init__(self, answer=stand_in_label):
        self.answer, self.asked = answer, []

    def submit(self, site):
        self.asked.append(site.key)
        future = Future()
        try:
            future.set_result(self.answer(site))
        except Exception as error:
            future.set_exception(error)
        return future


def waters(count, delta=0.08, seed=0):
    rng = np.random.default_rng(seed)
    return [alxas.Site(alxas.distort(molecule("H2O"), delta, rng), 0) for _ in range(count)]


def command_line(*arguments):
    return [sys.executable, "-m", "alxas", *map(str, arguments)]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder. Returns its output, or its refusal."""
    from alxas.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["alxas", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = "".join(capsys.readouterr())
        assert bool(stop.value.code) == fails, (stop.value.code, output)
        return f"{output}{stop.value.code}" if fails else output

    return run


@pytest.fixture(scope="session")
def workers():
    with alxas.Workers() as pool:
        yield pool


@pytest.fixture(scope="session")
def library():
    return alxas.shipped_labels()


@pytest.fixture(scope="session")
def feff_script(tmp_path_factory):
    """FEFF10 behind a shell script, as a user's own FEFF would be."""
    from alxas.oracle.job import BUILT_IN

    return script(tmp_path_factory.mktemp("own feff") / "feff", f"exec {subprocess.list2cmdline(BUILT_IN)}")


def script(path: Path, body: str) -> Path:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path
