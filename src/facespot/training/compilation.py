"""What makes a step fast on a GPU: `torch.compile` and CUDA graphs. On other devices, the same code runs eagerly."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

WARMUP_CALL_COUNT = 3
_MIN_TRITON_CAPABILITY = (7, 0)


def compile_function(function: Callable[Arguments, Result], device: torch.device) -> Callable[Arguments, Result]:
    """Return `function` compiled for static shapes if `device` is a GPU that Triton supports, else unchanged."""
    if (
        device.type == "cuda"
        and find_spec("triton")
        and torch.cuda.get_device_capability(device) >= _MIN_TRITON_CAPABILITY
    ):
        return torch.compile(function, dynamic=False)
    return function


class GraphedFunction:
    """Calls a function of CUDA tensors eagerly a few times, then captures it in a CUDA graph and replays that.

    Every call has the function's effects exactly once. The function must not synchronize with the host or copy from
    it, and its shapes and control flow must be the same at every call. A call overwrites the previous result.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._output: Tensor | None = None
        self._call_count = 0

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._inputs = self._inputs or [torch.empty_like(tensor) for tensor in inputs]
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._call_count += 1
        if self._call_count <= WARMUP_CALL_COUNT:
            # Compilation, cuDNN's search and lazy initialization must precede the capture, on the capture's stream.
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                output = self._function(*self._inputs)
            torch.cuda.synchronize()
            return output
        if self._output is None:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._output = self._function(*self._inputs)
        self._graph.replay()
        return self._output
