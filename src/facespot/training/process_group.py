"""The process group of a run under `torchrun`. A single process is a group of size 1."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

from facespot.errors import TrainingError

Item = TypeVar("Item")


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and rank, and the number of processes."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process writes the run's files and reports progress."""
        return self.rank == 0

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Replace the gradients of `parameters` by their means over the group."""
        if self.size == 1:
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.size
        distributed.all_reduce(flat)
        for gradient, mean in zip(
            gradients, torch.split(flat, [gradient.numel() for gradient in gradients]), strict=True
        ):
            gradient.copy_(mean.view(gradient.shape))

    def reduce_max(self, *values: float) -> list[float]:
        """Return each value's maximum over the group. The call is also a barrier."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def gather_items(self, item: Item) -> list[Item]:
        """Return every process's `item`, ordered by rank."""
        items = [item] * self.size
        if self.size > 1:
            distributed.all_gather_object(items, item)
        return items


def select_device(name: str | None) -> torch.device:
    """Return the PyTorch device `name`. None selects CUDA if it is available, else the CPU.

    Raises:
        TrainingError: The device is unavailable.
    """
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise TrainingError(f"cannot use device {name!r} ({str(error).splitlines()[0]})") from error
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # streams and graphs are created on the current device
    return device


@contextmanager
def join_process_group(device: str | None) -> Iterator[ProcessGroup]:
    """Join the group that `torchrun` configured, if any.

    Args:
        device: A PyTorch device name. None selects CUDA if it is available, else the CPU.

    Raises:
        TrainingError: `device` is unavailable.
    """
    torch_device = select_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(torch_device)
        return
    if torch_device.type == "cuda":
        torch.cuda.set_device(torch_device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group("nccl" if torch_device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(torch_device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def is_main_process() -> bool:
    """Return whether this process has rank 0 or runs without `torchrun`. Also valid outside a process group."""
    return int(os.environ.get("WORLD_SIZE", "1")) == 1 or os.environ.get("RANK", "0") == "0"
