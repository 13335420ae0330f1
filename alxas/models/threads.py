"""Work on many small matrices, shared among the cores piece by piece.

That is faster than letting each operation use every core, far faster when FEFF is using them too, and keeps clear of
MKL's batched LU, which fails after `torch.set_num_threads` when it runs on several threads.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from alxas.models.gpu import explaining_full_gpu
from alxas.physics.grouping import free_memory

_NAME = "alxas-core"
_BYTES_PER_SHARE = 2**29  # what a core's share may need, with room left for the solvers
_MOST_SHARES = 64  # of cores, that a GPU takes as one: enough to keep it busy
_unlimited = threading.local()


def across_cores[Piece, Answer](
    function: Callable[[Piece], Answer], pieces: Sequence[Piece], device: torch.device
) -> Iterator[Answer]:
    """`map`, with each call on one core."""
    if device.type != "cpu" or threading.current_thread().name.startswith(_NAME):
        return map(explaining_full_gpu()(function), pieces)
    return _pool(_cores()).map(torch.set_grad_enabled(torch.is_grad_enabled())(function), pieces)


def shares(count: int, most: int, device: torch.device) -> list[slice]:
    """Equal slices of at most `most` rows, in a number that keeps all cores busy. A GPU gets what its memory holds."""
    cores = _cores() if device.type == "cpu" else 1
    if device.type != "cpu" and count > 1:
        most = max(1, int(most * min(free_memory(device) / _BYTES_PER_SHARE, _MOST_SHARES)))
    pieces = cores * -(-count // (cores * most))
    size = -(-count // max(pieces, 1)) or 1
    return [slice(start, start + size) for start in range(0, count, size)]


@contextmanager
def operations_limited_to(cores: int) -> Iterator[None]:
    """For when the other cores are busy: the threads of one operation wait for each other, and would crawl there.

    Those of `across_cores` do not wait, so it keeps them all. A limit that the user has set is never raised.
    """
    before = getattr(_unlimited, "cores", None)
    _unlimited.cores = _cores()
    try:
        with threadpool_limits({pool["prefix"]: min(pool["num_threads"], cores) for pool in threadpool_info()}):
            yield
    finally:
        _unlimited.cores = before


@contextmanager
def numpy_on_one_core() -> Iterator[None]:
    """For work that goes to and fro between NumPy and torch. After each product, the threads of NumPy and SciPy would
    spin for a tenth of a second on the cores that torch needs next. That makes a fit three times as slow."""
    with ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1):
        yield


def _cores() -> int:
    return getattr(_unlimited, "cores", None) or torch.get_num_threads()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    controller = ThreadpoolController()

    def use_one_core() -> None:
        torch.get_num_threads()  # torch sets a new thread's OpenMP count on first use, which must come before ours
        controller.limit(limits=1, user_api="openmp")

    return ThreadPoolExecutor(threads, _NAME, use_one_core)
