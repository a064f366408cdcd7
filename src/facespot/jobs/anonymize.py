"""Anonymizing many images and videos."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from facespot.detection.faces import Faces
from facespot.detection.json_lines import DetectionRecord, format_record
from facespot.editing.anonymize import anonymize_file
from facespot.editing.masks import MaskStyle
from facespot.editing.policy import MaskingPolicy
from facespot.errors import ArgumentError, DataError, FacespotError
from facespot.jobs.detections_file import DetectionsFile
from facespot.jobs.inputs import InputListing, PathLike, Sources, list_inputs
from facespot.jobs.journal import read_stamp
from facespot.jobs.outputs import is_file_output, plan_copy_paths
from facespot.jobs.results import FileResult, JobReport
from facespot.jobs.run import Job, Run, RunOptions, prepare_path, prepare_sources
from facespot.jobs.settings import compute_digest, describe_policy
from facespot.jobs.tasks import Task, TaskState

if TYPE_CHECKING:
    from facespot.video import Tracks

_JOB_NAME = "anonymize"

_logger = logging.getLogger(__name__)


def anonymize_files(
    sources: Sources,
    output: PathLike,
    *,
    policy: MaskingPolicy | None = None,
    style: MaskStyle | None = None,
    quality: int | None = None,
    keep_metadata: bool = False,
    audio: bool = True,
    every_frame: bool = False,
    videos: bool = True,
    detections: PathLike | DetectionsFile | None = None,
    save_detections: PathLike | None = None,
    tracks: PathLike | Tracks | None = None,
    save_tracks: PathLike | None = None,
    **options: Unpack[RunOptions],
) -> JobReport:
    """Write a copy of each image and video with its faces masked. A file that fails is not written.

    Args:
        sources: Files, and directories to search recursively.
        output: A directory or, for a single input, a file.
        policy: Finds the faces. None uses a default `MaskingPolicy`.
        style: The masks' appearance. None uses a default `MaskStyle`.
        quality: The encoder's quality, from 1 to 100. None follows the source.
        keep_metadata: Keep an image's EXIF tags, location included.
        audio: Keep a video's audio.
        every_frame: As for `facespot.video.find_tracks`.
        videos: False skips the videos in a directory.
        detections: Mask exactly these faces in images. An image that is not listed, or has another size, fails.
        save_detections: Also write the masked faces of the images to this file, which must be outside `output`.
        tracks: For a single video: mask exactly these tracks.
        save_tracks: For a single video: also write its tracks to this file.
        options: See `RunOptions`.

    Returns:
        The report. A file that fails is reported there, and does not end the job.

    Raises:
        ArgumentError: The arguments conflict.
        DataError: The detections file or the tracks file is invalid.
        OutputError: Another run is writing to an output, or `save_detections` exists.
    """
    if quality is not None and not 1 <= quality <= 100:
        raise ArgumentError(f"quality must be from 1 to 100, got {quality}")
    if sum(argument is not None for argument in (detections, save_detections, tracks, save_tracks)) > 1:
        raise ArgumentError("detections, save_detections, tracks and save_tracks exclude each other")
    listing = list_inputs(prepare_sources(sources, options), videos=videos)
    _check_input_types(listing, detections or save_detections, tracks or save_tracks)
    output = prepare_path(output, options)
    tasks = [Task(file, (path,)) for file, path in plan_copy_paths(listing, output).items()]
    roots = {Path(output): not is_file_output(listing, output)}
    if saved_file := save_detections or save_tracks:
        saved_path = Path(prepare_path(saved_file, options))
        _check_saved_path(saved_path, output, tasks, may_be_inside_output=save_tracks is not None)
        roots[saved_path] = False
    style = style or MaskStyle()
    policy = policy or MaskingPolicy()
    protected_paths = [path for path in (detections, tracks, style.image) if isinstance(path, str | os.PathLike)]
    if detections is not None:
        detections = detections if isinstance(detections, DetectionsFile) else DetectionsFile.load(detections)
        tasks = [task if task.file.is_video else _attach_faces(task, detections) for task in tasks]
    elif tracks is not None:
        tasks = [_attach_tracks(tasks[0], tracks)]
    settings = style.to_dict() | {"quality": quality, "keep_metadata": keep_metadata, "audio": audio}
    detection_settings = describe_policy(policy) | {"every_frame": every_frame}
    # Resuming without the edited file must not replace its corrections by new detections.
    settings |= {"detections": detections is not None, "tracks": tracks is not None}
    function = _AnonymizeFunction(policy, style, quality, keep_metadata, audio, every_frame)
    job = Job(_JOB_NAME, function, settings | detection_settings, policy.detector.threads)

    with Run(listing, roots, options, protected_paths) as run:
        if save_tracks is not None:
            first_pass = Job("tracks", function.save_tracks, detection_settings, job.threads)
            _process_saving_tracks(run, first_pass, job, tasks[0], saved_path)
        elif save_detections is not None:
            run.check_combined_output(_JOB_NAME, saved_path)
            _write_detections(run, run.process(job, tasks), saved_path, resume=options.get("resume", False))
        else:
            for _ in run.process(job, tasks):
                pass
        run.handle_orphaned_outputs(_JOB_NAME)
    return run.report


@dataclass(frozen=True)
class _AnonymizeFunction:
    """Anonymizes one input. A task's argument is an image's faces for each frame, a video's tracks, or None."""

    policy: MaskingPolicy
    style: MaskStyle
    quality: int | None
    keep_metadata: bool
    audio: bool
    every_frame: bool

    def __call__(self, task: Task, state: TaskState) -> None:
        (self._anonymize_video if task.file.is_video else self._anonymize_image)(task, state)

    def save_tracks(self, task: Task, state: TaskState) -> None:
        """Run only the first pass of a video, and write its tracks."""
        from facespot.video import find_tracks

        tracks = find_tracks(
            task.file.path, policy=self._get_policy(state), every_frame=self.every_frame, on_frame=state.on_frame
        )
        tracks.save(state.stage_output(task.output_paths[0]))

    def _anonymize_image(self, task: Task, state: TaskState) -> None:
        path = task.file.path
        frames = anonymize_file(
            path,
            state.stage_output(task.output_paths[0]),
            faces=task.argument,
            policy=self._get_policy(state),
            style=self.style,
            quality=self.quality,
            keep_metadata=self.keep_metadata,
        )
        if task.argument:
            _check_frame_sizes(path, task.argument, frames)
        state.lines = _format_frames(path, frames)
        state.counts = {"frames": len(frames), "masks": sum(map(len, frames))}

    def _anonymize_video(self, task: Task, state: TaskState) -> None:
        from facespot.video import anonymize_video

        tracks = anonymize_video(
            task.file.path,
            state.stage_output(task.output_paths[0]),
            task.argument,
            policy=self._get_policy(state),
            style=self.style,
            quality=self.quality,
            audio=self.audio,
            every_frame=self.every_frame,
            on_frame=state.on_frame,
        )
        state.counts = {"frames": tracks.frames, "tracks": sum(track.cover for track in tracks.tracks)}

    def _get_policy(self, state: TaskState) -> MaskingPolicy:
        return self.policy.with_threads(1) if state.is_parallel else self.policy


def _check_input_types(listing: InputListing, detections: object, tracks: object) -> None:
    is_single_video = listing.is_single_file and listing.files[0].is_video
    if tracks is not None and not is_single_video:
        raise ArgumentError("a tracks file is for a single video; images have a detections file")
    if detections is not None and is_single_video:
        raise ArgumentError("a detections file is for images; a video has a tracks file")
    if detections is not None and any(file.is_video for file in listing.files):
        _logger.warning("a detections file is for images only: every face detected in a video is masked")


def _check_saved_path(saved_path: Path, output: str, tasks: list[Task], *, may_be_inside_output: bool) -> None:
    resolved_path = Path(os.path.realpath(saved_path))
    if resolved_path in (
        Path(os.path.realpath(path)) for path in (Path(output), *(task.output_paths[0] for task in tasks[:1]))
    ):
        raise ArgumentError(f"{saved_path}: is both the output and the file of tracks or detections")
    if resolved_path.is_relative_to(os.path.realpath(output)):
        message = f"{saved_path}: is inside the output directory, and would be published with it"
        if not may_be_inside_output:
            raise ArgumentError(message)
        _logger.warning("%s", message)


def _check_frame_sizes(path: str, listed_frames: list[Faces], frames: list[Faces]) -> None:
    """Reject an image that was resized since it was listed. `anonymize_file` would rescale the faces."""
    for index, (listed, actual) in enumerate(zip(listed_frames, frames, strict=True)):
        if listed.image_size not in (None, actual.image_size):
            size, listed_size = (" x ".join(map(str, faces.image_size or ())) for faces in (actual, listed))
            name = f"{path}, frame {index}" if len(frames) > 1 else path
            raise DataError(f"{name}: is {size} pixels, but its detections are for {listed_size}")


def _format_frames(path: str, frames: list[Faces]) -> list[str]:
    return [
        format_record(DetectionRecord(path, faces, frame=index if len(frames) > 1 else None))
        for index, faces in enumerate(frames)
    ]


def _attach_faces(task: Task, detections: DetectionsFile) -> Task:
    try:
        frames = detections.get_faces(task.file.path)
    except DataError as error:
        return task._replace(file=task.file._replace(error=task.file.error or error.with_traceback(None)))
    fingerprint = compute_digest([(faces.image_size, faces.boxes.tolist()) for faces in frames])
    return task._replace(argument=frames, fingerprint=fingerprint)


def _attach_tracks(task: Task, tracks: PathLike | Tracks) -> Task:
    from facespot.video import Tracks

    tracks = tracks if isinstance(tracks, Tracks) else Tracks.load(Path(tracks))
    return task._replace(argument=tracks, fingerprint=compute_digest(tracks))


def _process_saving_tracks(run: Run, first_pass: Job, job: Job, task: Task, tracks_path: Path) -> None:
    """Record the two passes separately, so that a run that is interrupted in the second does not repeat the first."""
    path = task.file.path
    stamp = read_stamp(path)
    if (error := run.find_error(job, task)) is None:
        [result] = run.process(first_pass, [Task(task.file, (tracks_path,))], report=False)
        error = result.error
    if error is None and read_stamp(path) != stamp:
        error = FacespotError(f"{path}: changed while it was being read")
    task = task._replace(file=task.file._replace(error=error)) if error else _attach_tracks(task, tracks_path)
    [result] = run.process(job, [task])


def _write_detections(run: Run, results: Iterable[FileResult], output_path: Path, *, resume: bool) -> None:
    """Write the lines of `results`, after those of the other images that the resumed runs anonymized."""
    with (
        run.write_combined_output(_JOB_NAME, output_path) as path,
        path.open("w", encoding="utf-8", newline="") as file,
    ):
        earlier_results = map(run.load_result, run.list_missing_inputs(_JOB_NAME) if resume else [])
        for result in chain(earlier_results, results):
            file.writelines(line + "\n" for line in result.lines)
