"""Expansion of the paths that a caller gives into a job's input files."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from facespot.atomic import PARTIAL_SUFFIX
from facespot.errors import ArgumentError, FacespotError, ImageError
from facespot.jobs.media_types import classify_file
from facespot.jobs.results import FileResult
from facespot.walk import walk_files

PathLike: TypeAlias = str | os.PathLike[str]
Sources: TypeAlias = PathLike | Iterable[PathLike]
OUTPUT_MARKER_NAME = ".facespot-output"


class InputFile(NamedTuple):
    """One input of a job.

    Attributes:
        path: With the prefix that the caller gave.
        name: Relative to the directory that contains all the inputs, with "/" as the separator.
        error: The failure of a file that is known to fail before it is read.
    """

    path: str
    name: str
    is_video: bool = False
    error: FacespotError | None = None


@dataclass
class InputListing:
    """The files that a job's sources expand to.

    Attributes:
        files: The inputs, in order.
        skipped: The other directory entries, each with its reason.
        directories: The sources that are directories.
        root: The directory that contains all the inputs, or None if there is none.
        is_single_file: Whether the sources are exactly one file.
    """

    files: list[InputFile] = field(default_factory=list)
    skipped: list[FileResult] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    root: Path | None = None
    is_single_file: bool = False


def normalize_sources(sources: Sources) -> list[str]:
    """Return one path, or an iterable of paths, as a list of strings."""
    return [os.fspath(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def get_absolute_path(path: PathLike) -> str:
    """Return the absolute, normalized `path`. Links are not resolved, because that would rename the outputs."""
    return os.path.abspath(path)  # noqa: PTH100


def list_inputs(sources: Sources, *, videos: bool = False, unique: bool = True) -> InputListing:
    """Expand `sources`: a file stands for itself, and a directory for the images below it, in name order.

    A subdirectory that is marked as a job's output is skipped.

    Args:
        videos: Whether videos are inputs too.
        unique: List a file once, even if several sources contain it.

    Raises:
        ArgumentError: A source is empty, or is a video while `videos` is false.
    """
    paths = normalize_sources(sources)
    if "" in paths:
        raise ArgumentError("an input path is empty")
    listing = InputListing(directories=list(filter(os.path.isdir, paths)))
    directories = set(listing.directories)
    listing.is_single_file = len(paths) == 1 and not directories
    parents = {get_absolute_path(path if path in directories else Path(path).parent) for path in paths}
    if len({Path(parent).anchor for parent in parents}) == 1:  # inputs on several drives have no common directory
        listing.root = Path(os.path.commonpath(parents))
    prefix_length = len(str(listing.root).rstrip(os.sep)) if listing.root else 0

    def skip(path: str, reason: str) -> None:
        listing.skipped.append(FileResult(path, "skipped", reason=reason))

    def should_enter(directory: Path) -> bool:
        if is_output := os.path.lexists(directory / OUTPUT_MARKER_NAME):
            skip(str(directory), "an output directory of facespot")
        return not is_output

    for source in paths:
        is_directory = source in directories
        for path in walk_files(source, should_enter, skip) if is_directory else [source]:
            media_type = classify_file(path)
            if is_directory and path.endswith(PARTIAL_SUFFIX):
                skip(path, "an incomplete file")
            elif is_directory and media_type == "other":
                skip(path, "not an image or a video")
            elif media_type == "video" and not videos:
                if not is_directory:
                    raise ArgumentError(f"{path} is a video, and this command or output format takes only images")
                skip(path, "a video, and this command or output format takes only images")
            else:
                name = get_absolute_path(path)[prefix_length:].replace(os.sep, "/").lstrip("/")
                error = None
                if media_type == "unsupported":
                    error = ImageError(f"{path}: this format cannot be read; convert it to a common one")
                name = name if listing.root else name.replace(":", "", 1)  # the drive letter becomes a directory
                listing.files.append(InputFile(path, name, media_type == "video", error))
    if unique:
        listing.files = list({file.name: file for file in listing.files}.values())
    return listing
