"""The mechanism that all jobs share: deciding what is done, executing the rest, and accounting for every file."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypedDict

from facespot.errors import ArgumentError, FacespotError, OutputError, OutputExistsError, UnfinishedRunError
from facespot.jobs.destination import Destination
from facespot.jobs.inputs import InputListing, PathLike, Sources, get_absolute_path, normalize_sources
from facespot.jobs.journal import JournalEntry, Owner, read_stamp
from facespot.jobs.results import FileResult, JobReport
from facespot.jobs.tasks import (
    Task,
    TaskFunction,
    TaskState,
    execute_locally,
    execute_task,
    ignore_frame,
    to_file_error,
)

_logger = logging.getLogger(__name__)


class RunOptions(TypedDict, total=False):
    """The keyword arguments that every job takes. Callbacks are called on the caller's thread.

    Attributes:
        overwrite: Replace existing outputs, and delete the unchanged files that an earlier run wrote for the same
            inputs and this run does not.
        resume: Reuse the result of each input whose size, modification time, settings and outputs are as recorded.
        ray_address: Run on this Ray cluster; "local" starts one. Paths are then reported as absolute.
        on_result: Receives each `FileResult`, in order, in place of `JobReport.results`.
        on_progress: Receives the number of finished inputs and their total.
        on_frame: Called for each video frame of each pass, except on Ray.
    """

    overwrite: bool
    resume: bool
    ray_address: str | None
    on_result: Callable[[FileResult], object] | None
    on_progress: Callable[[int, int], object] | None
    on_frame: Callable[[], object] | None


class Job(NamedTuple):
    """What a run does to each input.

    Attributes:
        name: Identifies the job in the journal.
        function: Processes one input. It is picklable, for Ray.
        settings: Everything that affects all results, as values that equal themselves after a JSON round trip.
        threads: The number of images to process at once.
    """

    name: str
    function: TaskFunction
    settings: dict[str, Any]
    threads: int


def prepare_sources(sources: Sources, options: RunOptions) -> list[str]:
    """Validate `options`, and return `sources` as a list, with absolute paths if the job runs on Ray."""
    if unknown_names := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    if options.get("overwrite") and options.get("resume"):
        raise ArgumentError("overwrite and resume exclude each other")
    return [prepare_path(source, options) for source in normalize_sources(sources)]


def prepare_path(path: PathLike, options: RunOptions) -> str:
    """Return `path`, made absolute if the job runs on Ray, whose workers have another working directory."""
    text = os.fspath(path)
    return str(Path(text).absolute()) + os.sep * text.endswith(os.sep) if options.get("ray_address") and text else text


class Run:
    """A context manager for one run over `listing`.

    Args:
        roots: Each output, and whether it is a directory. The first one's journal records the run.
        protected_paths: Files that the run reads, besides its inputs.

    Raises:
        OutputError: On entry, if another run is writing to one of `roots`.
    """

    def __init__(
        self,
        listing: InputListing,
        roots: Mapping[Path, bool],
        options: RunOptions,
        protected_paths: Iterable[PathLike] = (),
    ) -> None:
        self.report = JobReport()
        self._listing = listing
        self._options = options
        self._overwrite = options.get("overwrite", False)
        self._resume = options.get("resume", False)
        self._has_output_directory = any(roots.values())
        self._has_combined_output = False
        self._finished_count = 0
        self._stack = ExitStack()
        self._destination = None
        if roots:
            self._destination = Destination(
                roots, listing, protected_paths, overwrite=self._overwrite, resume=self._resume
            )

    def __enter__(self) -> Self:
        if self._destination:
            self._stack.enter_context(self._destination)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def destination(self) -> Destination:
        """The outputs of a run that has any."""
        assert self._destination is not None
        return self._destination

    def process(self, job: Job, tasks: Sequence[Task], *, report: bool = True) -> Iterator[FileResult]:
        """Decide at once which `tasks` are done, and return an iterator that executes the others.

        Args:
            report: Pass the results to the callbacks and the report. False for a preliminary step.

        Returns:
            One result for each task, in order.

        Raises:
            OutputExistsError: With `resume`, if an output was made with other settings.
        """
        decisions = [self._classify_task(job, task) for task in tasks]
        pending = [task for task, decision in zip(tasks, decisions, strict=True) if decision in ("new", "repeat")]
        # Entries with earlier settings would prevent resuming this run. They stay if their outputs cannot be replaced.
        if self._destination and (self._overwrite or self._resume or not self._has_output_directory):
            self._destination.journal.remove_entries(_get_owner(job, task) for task in pending)
        states = self._execute_tasks(job, pending)
        self._stack.callback(getattr(states, "close"))  # noqa: B009 (workers stop before their files are removed)

        def iterate_results() -> Iterator[FileResult]:
            if report:
                for skipped in self._listing.skipped:
                    self._add_result(skipped)
                self._report_progress()
            for task, decision in zip(tasks, decisions, strict=True):
                if isinstance(decision, FacespotError):
                    result = _create_failure(task, decision)
                elif decision == "reuse":
                    result = self.load_result(_get_owner(job, task), task.file.path)
                else:
                    result = self._commit_outputs(job, task, next(states), is_stale=decision == "new")
                if report:
                    self._add_result(result)
                yield result

        return iterate_results()

    def find_error(self, job: Job, task: Task) -> FacespotError | None:
        """Return the error that `task` would fail with before its execution, such as an existing output, or None."""
        decision = self._classify_task(job, task)
        return decision if isinstance(decision, FacespotError) else None

    def _add_result(self, result: FileResult) -> None:
        """Count `result`, and pass it to the callbacks."""
        self.report.counts[result.status] += 1
        if result.status == "failed":
            self.report.failures.append(result)
        (self._options.get("on_result") or self.report.results.append)(result)
        if result.status != "skipped":
            self._finished_count += 1
            self._report_progress()

    def load_result(self, owner: Owner, path: str | None = None) -> FileResult:
        """Return the recorded result of a finished input, under `path` if that is given."""
        journal = self.destination.journal
        entry = journal.get_entry(owner)
        assert entry is not None
        lines = journal.get_lines(owner)
        if path not in (None, entry.path):
            lines = [json.dumps(json.loads(line) | {"path": path}) for line in lines]
        return FileResult(path or entry.path, "reused", tuple(map(Path, entry.outputs)), lines, entry.counts)

    def list_missing_inputs(self, job_name: str) -> list[Owner]:
        """Return the inputs that earlier runs of the job finished, and that are not inputs of this run."""
        owners = self.destination.journal.list_owners(job_name)
        current_paths = {get_absolute_path(file.path) for file in self._listing.files} if owners else set()
        return [owner for owner in owners if owner.input_path and owner.input_path not in current_paths]

    def handle_orphaned_outputs(self, job_name: str, *, remove: bool = False) -> None:
        """With `overwrite`, warn about, or `remove`, the outputs whose input was deleted from an input directory."""
        directories = tuple(os.path.join(get_absolute_path(path), "") for path in self._listing.directories)  # noqa: PTH118
        kept_paths = []
        for owner in self.list_missing_inputs(job_name) if self._overwrite else []:
            if owner.input_path.startswith(directories) and not os.path.lexists(owner.input_path):
                if remove:
                    self.destination.remove_stale_outputs(owner)
                kept_paths += self.destination.journal.list_intact_outputs(owner)
        if kept_paths:
            _logger.warning("kept %d outputs whose inputs no longer exist, such as %s", len(kept_paths), kept_paths[0])

    def check_combined_output(self, job_name: str, output_path: Path) -> None:
        """Raise `OutputError` unless the run may write `output_path`, one file with the results of all inputs."""
        self.destination.check_replaceable([output_path], Owner(job_name))
        unfinished_path = _get_unfinished_path(output_path)
        if self.destination.is_input(unfinished_path):
            raise OutputError(f"{unfinished_path}: is an input, and is never overwritten")
        if unfinished_path.exists() and not (self._resume or self._overwrite):
            raise UnfinishedRunError(f"{unfinished_path}: an unfinished run, and neither resume nor overwrite is set")
        if unfinished_path.exists() and self._resume and not self.destination.journal.list_owners(job_name):
            _logger.warning("%s: no input is recorded as finished, so the run starts again", unfinished_path)
        self._has_combined_output = output_path.exists() or unfinished_path.exists()

    @contextmanager
    def write_combined_output(self, job_name: str, output_path: Path) -> Iterator[Path]:
        """Yield the path FILE.unfinished, which replaces `output_path` if the block succeeds. It is never read."""
        unfinished_path = _get_unfinished_path(output_path)
        unfinished_path.parent.mkdir(parents=True, exist_ok=True)
        unfinished_path.unlink(missing_ok=True)
        unfinished_path.touch()
        if output_path.exists():
            shutil.copymode(output_path, unfinished_path)
        inode = unfinished_path.stat().st_ino
        yield unfinished_path
        if unfinished_path.stat().st_ino != inode:  # a run with another state directory does not see the lock
            raise OutputError(f"{output_path}: another run is writing to this output")
        entry = JournalEntry("", None, {}, "", [self.destination.resolve(output_path)], {})
        self.destination.journal.add_entry(Owner(job_name), entry, [], [read_stamp(unfinished_path)])
        self.destination.publish(unfinished_path, output_path)

    def _classify_task(self, job: Job, task: Task) -> Literal["reuse", "repeat", "new"] | FacespotError:
        """Return "reuse", "repeat" (executed again, though its outputs are current), "new", or the task's error."""
        if task.file.error:
            return task.file.error
        if self._destination is None:
            return "new"
        owner = _get_owner(job, task)
        entry = self._destination.journal.get_entry(owner)
        is_current = False
        if entry is not None:
            intact_paths = set(self._destination.journal.list_intact_outputs(owner))
            if self._resume and entry.settings != job.settings and (self._has_combined_output or intact_paths):
                names = [
                    name for name in job.settings | entry.settings if entry.settings.get(name) != job.settings.get(name)
                ]
                raise OutputExistsError(f"{task.file.path}: was processed with other settings ({', '.join(names)})")
            expected = read_stamp(task.file.path), job.settings, self._compute_fingerprint(task)
            is_current = entry.stamp is not None and (entry.stamp, entry.settings, entry.fingerprint) == expected
            if self._resume and is_current and intact_paths.issuperset(entry.outputs):
                return "reuse"
        try:
            self._destination.check_replaceable(task.output_paths, owner)
        except OutputError as error:
            return to_file_error(error, task.file.path)
        return "repeat" if is_current else "new"

    def _compute_fingerprint(self, task: Task) -> str:
        return "\0".join([task.fingerprint, *map(self.destination.resolve, task.output_paths)])

    def _execute_tasks(self, job: Job, tasks: Sequence[Task]) -> Iterator[TaskState]:
        execute = partial(
            execute_task, job.function, self._destination.staging_directories if self._destination else {}
        )
        if address := self._options.get("ray_address"):
            from facespot.jobs.ray_cluster import execute_on_ray

            return execute_on_ray(execute, tasks, address)
        return execute_locally(execute, tasks, job.threads, self._options.get("on_frame") or ignore_frame)

    def _commit_outputs(self, job: Job, task: Task, state: TaskState, *, is_stale: bool) -> FileResult:
        """Record and publish the outputs of an executed task or, if it failed, remove its stale ones."""
        owner = _get_owner(job, task)
        may_replace = self._overwrite or self._resume
        try:
            if state.error is not None:
                # A single output file, or the output of a missing input, may be the only copy.
                if is_stale and may_replace and self._has_output_directory and state.stamp is not None:
                    self.destination.remove_stale_outputs(owner)
                raise state.error
            if destination := self._destination:
                destination.check_replaceable(state.staged_paths, owner)
                outputs = list(map(destination.resolve, state.staged_paths))
                fingerprint = self._compute_fingerprint(task)
                entry = JournalEntry(task.file.path, state.stamp, job.settings, fingerprint, outputs, state.counts)
                # Recorded first: after a kill, an output that is missing is redone, but an unrecorded one is an error.
                destination.journal.add_entry(
                    owner, entry, state.lines, [*map(read_stamp, state.staged_paths.values())]
                )
                for output_path, staged_path in state.staged_paths.items():
                    destination.publish(staged_path, output_path)
                if may_replace:
                    destination.remove_stale_outputs(owner, outputs)
        except OSError as error:
            failure = to_file_error(error, task.file.path)
        except FacespotError as error:
            failure = error.with_traceback(None)
        else:
            return FileResult(task.file.path, "done", tuple(state.staged_paths), state.lines, state.counts)
        for staged_path in state.staged_paths.values():
            staged_path.unlink(missing_ok=True)
        return _create_failure(task, failure)

    def _report_progress(self) -> None:
        if on_progress := self._options.get("on_progress"):
            on_progress(self._finished_count, len(self._listing.files))


def _get_owner(job: Job, task: Task) -> Owner:
    return Owner(job.name, get_absolute_path(task.file.path))


def _get_unfinished_path(output_path: Path) -> Path:
    return Path(f"{output_path}.unfinished")


def _create_failure(task: Task, error: FacespotError) -> FileResult:
    return FileResult(task.file.path, "failed", reason=str(error), error=error)
