"""The unit of work of a job, and its execution on local threads."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from facespot.errors import FacespotError
from facespot.extras import format_install_hint
from facespot.jobs.inputs import InputFile
from facespot.jobs.journal import read_stamp
from facespot.parallel import map_in_order

# Errors that one file's name causes. Any other OSError, such as a full disk, ends the run.
_FILE_NAME_ERRNOS = frozenset(
    {errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.EINVAL, errno.ELOOP, errno.EILSEQ}
)


class Task(NamedTuple):
    """The work for one input.

    Attributes:
        output_paths: The outputs that are known in advance.
        argument: Whatever else the job's function needs for this input.
        fingerprint: Identifies `argument`. A result is reused only for the same fingerprint.
    """

    file: InputFile
    output_paths: tuple[Path, ...] = ()
    argument: Any = None
    fingerprint: str = ""


@dataclass
class TaskState:
    """The context that a job's function runs in, and what it produces.

    Attributes:
        staging_directories: For each output file or directory, the directory in which its files are written first.
        is_parallel: Whether other tasks run at the same time, so that this one must use a single thread.
        on_frame: To be called for each video frame.
        staged_paths: For each output path, the file that the run renames to it if the task succeeds.
        lines, counts, error: As in `FileResult`.
        stamp: The input's size and modification time.
    """

    staging_directories: dict[Path, Path]
    is_parallel: bool
    on_frame: Callable[[], object]
    staged_paths: dict[Path, Path] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    error: FacespotError | None = None
    stamp: str | None = None

    def stage_output(self, output_path: Path) -> Path:
        """Return the temporary path, with the same suffix, to which the content of `output_path` must be written."""
        directory = next(path for root, path in self.staging_directories.items() if output_path.is_relative_to(root))
        directory.mkdir(parents=True, exist_ok=True)
        self.staged_paths[output_path] = directory / f"{os.urandom(8).hex()}{output_path.suffix}"
        return self.staged_paths[output_path]


TaskFunction = Callable[[Task, TaskState], None]


def get_rereadable_source(path: str) -> str | bytes:
    """Return `path` or, if it is a pipe, which can be read only once, its content."""
    with suppress(OSError):  # the decoder reports it
        if Path(path).is_fifo():
            return Path(path).read_bytes()
    return path


def ignore_frame() -> None:
    """The default for `on_frame`."""


def execute_task(
    function: TaskFunction,
    staging_directories: dict[Path, Path],
    task: Task,
    *,
    is_parallel: bool = True,
    on_frame: Callable[[], object] = ignore_frame,
) -> TaskState:
    """Call `function`, and return its state. An error that only concerns this input is stored instead of raised."""
    path = task.file.path
    state = TaskState(staging_directories, is_parallel, on_frame, stamp=read_stamp(path))
    try:
        function(task, state)
        if state.stamp is not None and read_stamp(path) != state.stamp:
            raise FacespotError(f"{path}: changed while it was being read")
    except (FacespotError, ModuleNotFoundError, MemoryError, OSError) as error:
        state.error = to_file_error(error, path)
        for output_path, staged_path in state.staged_paths.items():
            state.error.args = (str(state.error).replace(str(staged_path), str(output_path)),)
    return state


def to_file_error(error: Exception, input_path: str) -> FacespotError:
    """Return `error` as a failure of one input, without the traceback, which references the pixels.

    Raises:
        Exception: `error` itself, if it would recur for other inputs.
    """
    if isinstance(error, FacespotError):
        return type(error)(str(error))
    if isinstance(error, ModuleNotFoundError):
        return FacespotError(f"{input_path}: {format_install_hint(error)}")
    if isinstance(error, MemoryError):
        return FacespotError(f"{input_path}: out of memory")
    if isinstance(error, OSError) and error.errno in _FILE_NAME_ERRNOS:
        return FacespotError(f"{input_path}: {error.strerror}: {error.filename2 or error.filename}")
    raise error


def execute_locally(
    execute: Callable[..., TaskState], tasks: Sequence[Task], threads: int, on_frame: Callable[[], object]
) -> Iterator[TaskState]:
    """Lazily yield `execute(task)` in order. Each image gets one thread; a video or a single image gets them all."""
    for is_video, group in groupby(tasks, lambda task: task.file.is_video):
        if is_video or len(tasks) == 1:
            yield from map(partial(execute, is_parallel=False, on_frame=on_frame), group)
        else:
            yield from map_in_order(execute, group, threads)
