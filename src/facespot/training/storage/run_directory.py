"""Output during training: the recipe, checkpoint and log in the run directory, and the progress bar."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Self

import filelock
from tqdm import tqdm

from facespot.errors import TrainingError
from facespot.training.loop import StepResult
from facespot.training.storage.files import CHECKPOINT_FILE, LOG_FILE, RECIPE_FILE, reject_existing_run
from facespot.training.storage.serialization import save_recipe, save_weights
from facespot.training.weights import Weights

_LOCK_FILE = ".lock"
_LOG_LINE_COUNT = 100  # over the whole budget


@contextmanager
def lock_run_directory(directory: Path, *, is_new_run: bool) -> Iterator[None]:
    """Create `directory`, and exclude other training processes from it.

    Raises:
        TrainingError: Another process holds the lock or, for a new run, has written a run there.
    """
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout as error:
        raise TrainingError(f"another process is training in {directory}; choose another output directory") from error
    with lock:
        if is_new_run:
            reject_existing_run(directory)
        yield


class RunWriter:
    """Writes the recipe and a checkpoint at once, then a checkpoint every `checkpoint_seconds`."""

    def __init__(self, directory: Path, weights: Weights, checkpoint_seconds: float, show_progress: bool) -> None:
        self._directory = directory
        self._weights = weights
        self._checkpoint_seconds = checkpoint_seconds
        self._recipe = weights.recipe
        self._record = weights.history[-1]
        self._logged_progress = progress = min(
            1, self._recipe.get_progress(self._record.step_count, self._record.elapsed_seconds)
        )
        self._losses: list[dict[str, float]] = []
        save_weights(weights, directory / CHECKPOINT_FILE)
        save_recipe(self._recipe, directory / RECIPE_FILE)
        bar_format = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        self._bar = tqdm(
            desc="/".join(directory.parts[-2:]),
            total=1.0,
            initial=progress,
            bar_format=bar_format,
            mininterval=1,
            smoothing=0.05,
            disable=not show_progress,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def log_step(self, result: StepResult) -> None:
        """Record the steps since the last result, and write the log line and checkpoint if they are due."""
        progress = min(1, self._recipe.get_progress(result.step, result.seconds))
        self._bar.set_postfix_str(f"step {result.step}, loss {sum(result.losses.values()):.3f}", refresh=False)
        self._bar.update(progress - self._bar.n)
        self._losses.append(result.losses)
        counters = {"steps": result.step, "seconds": round(result.seconds, 3)}
        is_last = result.is_stopping or progress == 1
        if is_last or progress - self._logged_progress >= 1 / _LOG_LINE_COUNT:
            means = {name: round(fmean(losses[name] for losses in self._losses), 5) for name in result.losses}
            with (self._directory / LOG_FILE).open("a") as log:
                print(json.dumps(counters | means), file=log)
            self._logged_progress = progress
            self._losses = []
        if is_last or result.seconds - self._record.elapsed_seconds >= self._checkpoint_seconds - 1e-3:
            self._record.step_count = result.step
            self._record.elapsed_seconds = counters["seconds"]
            save_weights(self._weights, self._directory / CHECKPOINT_FILE)
