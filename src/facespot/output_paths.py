"""Checks that an output does not replace an input or, unless requested, an existing file."""

from pathlib import Path

from facespot.errors import OutputError, OutputExistsError


def check_output_path(output_path: Path, input_path: Path | None, overwrite: bool) -> None:
    """Raise `OutputError` if `output_path` is `input_path`, is not a regular file, or exists without `overwrite`."""
    if not output_path.exists():
        return
    if input_path is not None and input_path.exists() and output_path.samefile(input_path):
        raise OutputError(f"{output_path}: is an input, and is never overwritten")
    if not output_path.is_file():
        raise OutputError(f"{output_path}: is a directory or a device, where a file is needed")
    if not overwrite:
        raise OutputExistsError(f"{output_path}: already exists, and overwrite is not set")


def require_empty_directory(directory: Path) -> None:
    """Raise `OutputError` unless `directory` is missing or empty."""
    if directory.exists() and any(directory.iterdir()):
        raise OutputError(f"{directory} is not empty; choose a new directory")
