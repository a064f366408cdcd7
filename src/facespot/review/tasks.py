"""Long operations, with the progress and the errors that the page shows."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Literal

from facespot.errors import FacespotError

_BACKGROUND_NICE_INCREMENT = 5


class TaskStopped(Exception):
    """Raised inside a task by `Task.advance`, after `Task.request_stop`."""


class Task:
    """The progress of an operation that can run repeatedly, one run at a time."""

    def __init__(self) -> None:
        self.state: Literal["idle", "running", "done", "failed"] = "idle"
        self.done_count = 0
        self.total_count = 0
        self.errors: list[str] = []
        self.is_stop_requested = False
        self._thread: threading.Thread | None = None

    def run(self, operation: Callable[["Task"], object]) -> None:
        """Run `operation` in this thread. An error is recorded, and raised again."""
        self._reset()
        self._execute_operation(operation)

    def start(self, operation: Callable[["Task"], object]) -> None:
        """Run `operation` in a background thread. An input or I/O error is only recorded."""

        def run_in_background() -> None:
            # Keeps the page responsive. Only on Linux does it apply to this thread and its children alone.
            if sys.platform == "linux":
                os.nice(_BACKGROUND_NICE_INCREMENT)
            try:
                self._execute_operation(operation)
            except (FacespotError, OSError):
                return

        self._reset()
        self._thread = threading.Thread(target=run_in_background, daemon=True)
        self._thread.start()

    def advance(self) -> None:
        """Count one unit of work, and raise `TaskStopped` if a stop was requested."""
        self.done_count += 1
        if self.is_stop_requested:
            raise TaskStopped

    def request_stop(self) -> None:
        self.is_stop_requested = True

    def wait(self, timeout_seconds: float | None = None) -> None:
        """Block until the background thread has ended."""
        if self._thread:
            self._thread.join(timeout_seconds)

    def to_dict(self) -> dict[str, object]:
        """Return the JSON object that the page receives."""
        counts = {"done_count": self.done_count, "total_count": self.total_count}
        return {"state": self.state, **counts, "errors": list(self.errors)}

    def _reset(self) -> None:
        self.done_count = 0
        self.total_count = 0
        self.errors = []
        self.is_stop_requested = False
        self.state = "running"

    def _execute_operation(self, operation: Callable[["Task"], object]) -> None:
        try:
            operation(self)
            self.state = "done"
        except TaskStopped:
            self.state = "idle"
        except Exception as error:
            self.errors.append(str(error))
            self.state = "failed"
            raise
