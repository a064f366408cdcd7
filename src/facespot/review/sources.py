"""Validating a review's source and output, and choosing its session."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from facespot.errors import ArgumentError, DataError, OutputError
from facespot.imaging.write import get_output_format
from facespot.jobs.inputs import list_inputs
from facespot.jobs.outputs import plan_copy_paths
from facespot.output_paths import check_output_path
from facespot.review.image_session import ImageSession
from facespot.review.session import ReviewSettings, Session
from facespot.video_formats import VIDEO_CONTAINERS


def prepare_session(settings: ReviewSettings, *, is_tracks_file: bool) -> Callable[[], Session[Any]]:
    """Validate the arguments that only the export uses, and return a function that creates the session.

    Args:
        is_tracks_file: Whether `settings.saved_path` was given as a tracks file.

    Raises:
        ArgumentError: The saved file is of the wrong type for the source, or would be published with the outputs.
        DataError: The source has nothing to review.
        OutputError: An output would replace an input, or has a format that cannot be written.
    """
    source = settings.source
    if not source.exists():
        raise DataError(f"{source}: no such file or directory")
    listing = list_inputs(source, videos=source.is_file())
    if not listing.files:
        raise DataError(f"{source}: contains no image; a video is reviewed by its own path")
    is_video = listing.files[0].is_video
    if settings.saved_path and is_tracks_file != is_video:
        raise ArgumentError("--tracks is for a video, and --detections is for images")
    output = Path(settings.output)
    if (settings.saved_path or settings.state_directory).resolve().is_relative_to(output.resolve()):
        saved_path = settings.saved_path or settings.state_directory
        raise ArgumentError(f"{saved_path}: is inside the output {output}, and would be published with it")
    output_paths = plan_copy_paths(listing, settings.output)
    for file, output_path in output_paths.items():
        check_output_path(output_path, Path(file.path), overwrite=True)
    first_path = output_paths[listing.files[0]]
    if is_video:
        from facespot.review.video_session import VideoSession  # imports PyAV, which images do not need

        if first_path.suffix.lower() not in VIDEO_CONTAINERS:
            raise OutputError(f"{first_path}: cannot write video in this format; use {' '.join(VIDEO_CONTAINERS)}")
        return partial(VideoSession, settings, first_path)
    if listing.is_single_file:
        get_output_format(str(first_path), first_path.suffix)
    video_count = sum("a video," in (result.reason or "") for result in listing.skipped)

    def create_image_session() -> ImageSession:
        session = ImageSession(settings, output_paths)
        if video_count:
            session.warnings.append(f"Videos in this directory ({video_count}) are not exported; review each one.")
        return session

    return create_image_session
