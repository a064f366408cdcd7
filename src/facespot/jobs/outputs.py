"""The output path of each input. Two inputs never share one."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from facespot.errors import ArgumentError
from facespot.imaging.formats import IMAGE_SUFFIXES
from facespot.imaging.write import WRITABLE_FORMATS
from facespot.jobs.inputs import InputFile, InputListing, PathLike
from facespot.jobs.media_types import UNSUPPORTED_SUFFIXES
from facespot.video_formats import VIDEO_CONTAINERS, VIDEO_SUFFIXES


def is_file_output(listing: InputListing, output: PathLike) -> bool:
    """Return whether `output` names the output file of a single input, rather than a directory.

    It does if it has an image's or a video's suffix, has no trailing separator, and is not an existing directory.

    Raises:
        ArgumentError: `output` names a file, and the inputs are not a single file.
    """
    suffix = Path(output).suffix.lower()
    if os.fspath(output).endswith(("/", os.sep)) or Path(output).is_dir():
        return False
    if listing.is_single_file:
        return suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES | UNSUPPORTED_SUFFIXES
    if suffix in WRITABLE_FORMATS or suffix in VIDEO_CONTAINERS:
        raise ArgumentError(f"the output {output} is a file name, but several inputs or a directory need a directory")
    return False


def plan_copy_paths(listing: InputListing, output: PathLike) -> dict[InputFile, Path]:
    """Return the path of each input's edited copy: `output` itself, if it is a file, or else a path below it."""
    if is_file_output(listing, output):
        return {listing.files[0]: Path(output)}
    return plan_output_paths(listing.files, Path(output), get_copy_suffix)


def get_copy_suffix(file: InputFile) -> str:
    """Return the suffix of `file` if its format can be written, else ".jpg", or ".mkv", which accepts any audio."""
    suffix = PurePosixPath(file.name).suffix
    if file.is_video:
        return suffix if suffix.lower() in VIDEO_CONTAINERS else ".mkv"
    return suffix if suffix.lower() in WRITABLE_FORMATS else ".jpg"


def plan_output_paths(
    files: Sequence[InputFile], output_directory: Path, get_suffix: Callable[[InputFile], str]
) -> dict[InputFile, Path]:
    """Return a distinct path below `output_directory` for each of `files`.

    If replacing a file's suffix would collide with another name, the new suffix is appended instead. Files that are
    known to be unreadable take no name from the others.
    """
    names = {file: file.name for file in files}
    renamed = {file: None for file in files if not file.error and get_suffix(file) != PurePosixPath(file.name).suffix}
    used_names = {file.name.casefold() for file in files if file not in renamed}
    for file in renamed:
        suffix = get_suffix(file)
        name = file.name.removesuffix(PurePosixPath(file.name).suffix) + suffix
        appended_count = 0
        while name.casefold() in used_names:
            appended_count += 1
            name = file.name + suffix * appended_count
        used_names.add(name.casefold())
        names[file] = name
    return {file: output_directory / name for file, name in names.items()}
