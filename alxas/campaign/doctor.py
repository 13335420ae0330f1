"""One small job each for the workers, FEFF and the GPU."""

import platform
import time
from collections.abc import Callable, Iterator

import numpy as np

from alxas.dataset.labels import Failure
from alxas.dataset.shipped import shipped_labels
from alxas.errors import AlxasError
from alxas.oracle.feff import Feff, FeffSettings
from alxas.oracle.resources import Resources
from alxas.oracle.workers import Workers

_AGREEMENT = 0.02  # mean absolute difference; FEFF9 and FEFF10 agree ten times better


def checks(resources: Resources, settings: FeffSettings) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what it found or what to fix."""
    with Workers(resources) as workers:
        yield (first := _run("workers", lambda: _workers(workers)))
        if first[1]:
            yield _run("FEFF", lambda: _feff(workers, settings))
        yield _run("GPU", lambda: workers.train(_device).result() if workers.can_train else _device())


def _run(name: str, check: Callable[[], str]) -> tuple[str, bool, str]:
    start = time.perf_counter()
    try:
        return name, True, f"{check()} ({time.perf_counter() - start:.1f} s)"
    except Exception as error:
        return name, False, str(error).replace(" `alxas doctor` tests the set-up.", "")


def _workers(workers: Workers) -> str:
    return f"a job ran on {workers.submit(platform.node).result()}; up to {workers.capacity} run at once"


def _feff(workers: Workers, settings: FeffSettings) -> str:
    known = min(shipped_labels(absorber="C"), key=lambda label: len(label.site.atoms))
    oracle = Feff(workers, settings.model_copy(update={"template": "molecule", "edge": None}))
    result = oracle.submit(known.site).result()
    if isinstance(result, Failure):
        raise AlxasError(f"{result.reason}. The command must turn the feff.inp in its working folder into xmu.dat.")
    if (difference := np.abs(result.on(known.energy) - known.mu).mean()) > _AGREEMENT:
        raise AlxasError(
            f"its spectrum of {known.site.name} is off by {difference:.3f}. Is it FEFF 9 or 10, with all stages run?"
        )
    phases = "" if result.packed_curves else "; it left no phase shifts, so the scattering recipe cannot learn from it"
    return f"{oracle.theory.engine} matches a stored spectrum to {difference:.1g}{phases}"


def _device() -> str:
    from alxas.models.storage import load_model

    model = load_model("scattering", "C")
    known = shipped_labels("test", "C")[0]
    if (error := np.abs(model.predict([known.site]).mu[0] - known.on(model.energy)).mean()) > 0.1 or np.isnan(error):
        raise AlxasError(
            f"a prediction on {model.device} is off by {error:.2g}. Reinstall PyTorch, or use --device cpu."
        )
    if model.device.type == "cpu":
        return "none is seen by PyTorch, so models run on the CPU, where a prediction came out right"
    return f"a prediction on {model.device} came out right"
