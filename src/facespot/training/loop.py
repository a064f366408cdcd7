"""The training loop, shared by every task and device."""

import math
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from facespot.errors import TrainingError
from facespot.training.compilation import WARMUP_CALL_COUNT, GraphedFunction, compile_function
from facespot.training.data.batches import Batch
from facespot.training.optimizer import Optimizer
from facespot.training.process_group import ProcessGroup
from facespot.training.recipe import Recipe
from facespot.training.tasks.base import Task

# Reading the losses makes the host wait for the device, so a GPU reports them only at this interval.
_REPORT_SECONDS = {"cuda": 0.5}
# Compiling the networks takes minutes, which a shorter run does not regain.
_MIN_COMPILED_MINUTES = 3
_MIN_COMPILED_STEPS = 20_000


class StepResult(NamedTuple):
    """The completed steps and elapsed seconds, the mean losses since the last result, and whether to stop."""

    step: int
    seconds: float
    losses: dict[str, float]
    is_stopping: bool


class TrainingStep:
    """The forward pass, backward pass and update, with static shapes and no synchronization with the host.

    Attributes:
        loss_names: The names of the task's loss terms, known after the first call.
    """

    def __init__(self, task: Task, optimizer: Optimizer, recipe: Recipe, process_group: ProcessGroup) -> None:
        self.loss_names: list[str] = []
        self._optimizer = optimizer
        self._process_group = process_group
        self._parameters = list(task.trainable.parameters())
        self._compute_losses = task.compute_losses
        if (recipe.minutes or 0) >= _MIN_COMPILED_MINUTES or (recipe.steps or 0) >= _MIN_COMPILED_STEPS:
            self._compute_losses = compile_function(task.compute_losses, process_group.device)

    def __call__(self, *batch: Tensor) -> Tensor:
        """Train on the fields of a `Batch`, and return the loss terms followed by the gradient norm."""
        losses = self._compute_losses(Batch(*batch))
        self.loss_names = list(losses)
        terms = torch.stack(list(losses.values()))
        torch.autograd.backward(terms.sum())
        self._process_group.average_gradients(self._parameters)
        return torch.cat([terms.detach(), self._optimizer.step()[None]])


def run_steps(
    task: Task,
    get_batch: Callable[[int, float], Batch],
    optimizer: Optimizer,
    recipe: Recipe,
    process_group: ProcessGroup,
    step: int,
    seconds: float,
) -> Generator[StepResult, None, None]:
    """Train from `step` completed steps and `seconds` elapsed until the recipe's budget is used.

    A single CUDA process replays one CUDA graph per step. On CUDA, the first steps' compilation and capture do not
    count as elapsed time.

    Yields when the network and the optimizer are consistent and can be saved: after each step on a CPU, and about
    twice a second on CUDA.

    Raises:
        TrainingError: The loss or its gradient is not finite.
    """
    device = process_group.device
    training_step = TrainingStep(task, optimizer, recipe, process_group)
    run_step = GraphedFunction(training_step) if device.type == "cuda" and process_group.size == 1 else training_step
    last_untimed_step = step + (WARMUP_CALL_COUNT + 1 if device.type == "cuda" else 0)
    step_seconds = 0.0
    start_time = time.monotonic() - seconds
    with _capture_stop_signals() as stop, _configure_backends():
        while recipe.get_progress(step, seconds) < 1:
            # The count and the progress derive from synchronized times only, so that all processes agree on them.
            count = max(1, int(_REPORT_SECONDS.get(device.type, 0) / step_seconds)) if step_seconds else 1
            schedule = [recipe.get_progress(step + index, seconds + index * step_seconds) for index in range(count)]
            schedule = [progress for progress in schedule if progress < 1]
            totals: Tensor | float = 0.0
            for progress in schedule:
                torch.default_generator.manual_seed(hash((recipe.seed, process_group.rank, step)))
                optimizer.set_learning_rate(recipe.get_learning_rate(progress))
                totals = totals + run_step(*get_batch(step, progress))
                step += 1
            *losses, gradient_norm = (torch.as_tensor(totals) / len(schedule)).tolist()
            if step <= last_untimed_step:
                start_time = time.monotonic() - seconds
            previous_seconds = seconds
            seconds, has_diverged, is_stopping = process_group.reduce_max(
                time.monotonic() - start_time, not math.isfinite(sum(losses) + gradient_norm), stop.is_set()
            )
            if has_diverged:
                raise TrainingError(f"the loss is not finite at step {step}; the last checkpoint is kept")
            if step > last_untimed_step:
                step_seconds = (seconds - previous_seconds) / len(schedule)
            yield StepResult(step, seconds, dict(zip(training_step.loss_names, losses, strict=True)), bool(is_stopping))


@contextmanager
def _configure_backends() -> Iterator[None]:
    """Let cuDNN search for the fastest algorithms, and restore that flag and the CPU's random state afterwards."""
    was_enabled = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        torch.backends.cudnn.benchmark = was_enabled


@contextmanager
def _capture_stop_signals() -> Iterator[threading.Event]:
    """Convert SIGINT and SIGTERM into an event, so that the current step can finish. A second signal raises at once."""
    stop_requested = threading.Event()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def handle_signal(*_: object) -> None:
        if stop_requested.is_set():
            raise KeyboardInterrupt
        stop_requested.set()

    previous_handlers = {signal_number: signal.signal(signal_number, handle_signal) for signal_number in signal_numbers}
    try:
        yield stop_requested
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
