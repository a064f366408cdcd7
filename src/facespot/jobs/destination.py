"""The outputs of one run: locking, staging, and the rules for replacing a file."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

from facespot.atomic import PARTIAL_SUFFIX, replace_atomically, replace_file
from facespot.errors import OutputError, OutputExistsError
from facespot.jobs.inputs import OUTPUT_MARKER_NAME, InputListing, PathLike
from facespot.jobs.journal import Owner, open_journal
from facespot.output_paths import check_output_path


class Destination:
    """A context manager that locks a run's outputs, and decides which files the run may replace.

    An input is never replaced. Another existing file is replaced with `overwrite`, or with `resume` if the journal
    shows that it was written for the same input and is unchanged since.

    Args:
        roots: Each output, and whether it is a directory. The first one's journal records the run. It is not empty.
        protected_paths: Files that the run reads, besides those in `listing`.
    """

    def __init__(
        self,
        roots: Mapping[Path, bool],
        listing: InputListing,
        protected_paths: Iterable[PathLike],
        *,
        overwrite: bool,
        resume: bool,
    ) -> None:
        self._roots = roots
        self._input_directories = listing.directories
        self._overwrite = overwrite
        self._resume = resume
        self._input_ids = set(map(_get_file_id, [*(file.path for file in listing.files), *protected_paths])) - {None}
        self._written_ids: set[int | None] = set()
        self._resolve_directory = lru_cache(256)(os.path.realpath)
        self.staging_directories = {
            root: root / f".facespot{PARTIAL_SUFFIX}"
            if is_directory
            else root.parent / f".{hashlib.sha256(os.fsencode(root.name)).hexdigest()[:12]}{PARTIAL_SUFFIX}"
            for root, is_directory in roots.items()
        }

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.journal, *_ = [stack.enter_context(open_journal(root)) for root in self._roots]
            for root, is_directory in self._roots.items():
                staging_directory = self.staging_directories[root]
                _check_directory(staging_directory.parent)
                new_directories = [path for path in staging_directory.parents if not path.exists()]
                stack.callback(_remove_staging_directory, staging_directory, new_directories)
                _remove_staging_directory(staging_directory, [])  # left by a killed run
                if is_directory:
                    self._mark_output_directory(root)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def resolve(self, output_path: Path) -> str:
        """Return the path under which the journal records `output_path`."""
        directory, name = os.path.split(output_path)
        return os.path.join(self._resolve_directory(directory), name)  # noqa: PTH118

    def is_input(self, path: PathLike) -> bool:
        """Return whether `path` is one of the run's inputs, under any name."""
        return _get_file_id(path) in self._input_ids

    def check_replaceable(self, output_paths: Iterable[Path], owner: Owner) -> None:
        """Raise `OutputError` unless the run may write each of `output_paths` for `owner`."""
        intact_paths = None
        for path in output_paths:
            if (file_id := _get_file_id(path)) is None:
                continue
            if file_id in self._written_ids:  # on a file system that ignores letter case
                raise OutputError(f"{path}: is already the output of another input")
            check_output_path(path, path if file_id in self._input_ids else None, self._overwrite or self._resume)
            if not self._overwrite:
                intact_paths = intact_paths or set(self.journal.list_intact_outputs(owner))
                if self.resolve(path) not in intact_paths:
                    raise OutputExistsError(
                        f"{path}: already exists, and was changed or is not a recorded output of this job and input"
                    )

    def publish(self, staged_path: Path, output_path: Path) -> None:
        """Move a complete file to `output_path`, keeping its modification time."""
        output_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            replace_file(staged_path, output_path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with replace_atomically(output_path) as partial_path:  # a subdirectory is on another file system
                shutil.move(staged_path, partial_path)
        if not output_path.is_symlink() and output_path.stat().st_ino:  # some network file systems have no inodes
            self._written_ids.add(_get_file_id(output_path))

    def remove_stale_outputs(self, owner: Owner, current_paths: Iterable[str] = ()) -> None:
        """Delete the unchanged files of `owner` in this run's directories, other than the resolved `current_paths`."""
        for path in set(self.journal.list_intact_outputs(owner)).difference(current_paths):
            is_in_output = any(Path(path).is_relative_to(self._resolve_directory(root)) for root in self._roots)
            if is_in_output and not self.is_input(path) and _get_file_id(path) not in self._written_ids:
                Path(path).unlink()

    def _mark_output_directory(self, directory: Path) -> None:
        """Mark an empty output directory inside an input directory, so that later runs do not read its files."""
        parents = Path(os.path.realpath(directory)).parents
        is_inside_input = any(Path(os.path.realpath(path)) in parents for path in self._input_directories)
        if is_inside_input and not (directory.exists() and any(directory.iterdir())):
            directory.mkdir(parents=True, exist_ok=True)
            (directory / OUTPUT_MARKER_NAME).touch()


def _check_directory(directory: Path) -> None:
    nearest = next((path for path in (directory, *directory.parents) if os.path.lexists(path)), None)
    if nearest is not None and not nearest.is_dir():
        raise OutputError(f"{nearest}: is a file or a broken link, where a directory is needed")


def _remove_staging_directory(staging_directory: Path, new_directories: list[Path]) -> None:
    shutil.rmtree(staging_directory, ignore_errors=True)
    with suppress(OSError):  # a directory that is not empty stays
        for directory in new_directories:
            directory.rmdir()


def _get_file_id(path: PathLike) -> int | None:
    """Return a number that is the same for every name of one file, or None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_dev << 128 | status.st_ino
