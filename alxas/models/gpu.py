"""What only a GPU needs: small steps replayed as CUDA graphs, quick copies back, and a word when it is full."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alxas.errors import AlxasError

Step = Callable[..., Sequence[Tensor]]
_PLAIN_CALLS = 2  # in which the libraries set themselves up for a thread, and by which a shape shows that it recurs


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Sequence[Tensor]


class Replay:
    """Runs one step of many small operations, where a GPU would spend its time waiting for Python to start each.

    The operations are recorded for each shape of the inputs that recurs, and from then on started all at once. So the
    step may not look at its tensors' values, and whatever else it reads must change only in place.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._calls: Counter[tuple[tuple[torch.Size, ...], int]] = Counter()
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[torch.device]]:
        """A copy makes recordings of its own."""
        return Replay, (self._device,)

    def __call__(self, step: Step, *inputs: Tensor) -> list[Tensor]:
        """The step's outputs. They and the inputs are on the CPU."""
        if self._device.type == "cpu":
            return list(step(*inputs))
        shapes = tuple(tensor.shape for tensor in inputs)
        with self._lock, torch.cuda.device(self._device):
            if shapes not in self._recordings:
                self._calls[shapes, threading.get_ident()] += 1
                if self._calls[shapes, threading.get_ident()] <= _PLAIN_CALLS:
                    return [output.cpu() for output in step(*(tensor.to(self._device) for tensor in inputs))]
                self._recordings[shapes] = self._recorded(step, inputs)
            recording = self._recordings[shapes]
            for place, tensor in zip(recording.inputs, inputs, strict=True):
                place.copy_(tensor, non_blocking=True)
            recording.graph.replay()
            return [output.cpu() for output in recording.outputs]

    def _recorded(self, step: Step, inputs: Sequence[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        has_gradients = torch.is_grad_enabled()
        # Outside inference mode, since later calls in any mode write to what is made here.
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            places = [torch.empty_like(tensor, device=self._device) for tensor in inputs]
            with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                outputs = step(*places)
        return _Recording(graph, places, outputs)


def as_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """From a GPU they come through page-locked memory, several times as fast as through ordinary memory."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()
    return [copy.numpy() for copy in copies]


@contextmanager
def explaining_full_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise AlxasError(
            "The GPU has too little free memory for this. Stop other programs on it, or use --device cpu."
        ) from None
