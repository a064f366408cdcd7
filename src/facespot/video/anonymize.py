"""Anonymizing a video in two passes: the first finds the tracks, and the second masks them."""

from collections.abc import Callable, Iterator
from pathlib import Path

import av

from facespot.detection.detector import Detector
from facespot.editing.masks import DEFAULT_MASK_MARGIN, MaskMethod, MaskStyle
from facespot.editing.policy import MaskingPolicy
from facespot.errors import DataError, VideoError
from facespot.output_paths import check_output_path
from facespot.video.audio import select_usable_streams
from facespot.video.candidates import FrameDetections, detect_reader_candidates
from facespot.video.encoder import validate_quality
from facespot.video.linking import link_tracks
from facespot.video.masking import mask_frame
from facespot.video.read import VideoReader, open_video
from facespot.video.scan import format_checksum, scan_video
from facespot.video.tracks import Tracks
from facespot.video.write import get_container_format, write_video

_MAX_TIME_OVERRUN_SECONDS = 1


def find_tracks(
    path: str | Path,
    detector: Detector | None = None,
    on_frame: Callable[[], object] = lambda: None,
    *,
    policy: MaskingPolicy | None = None,
    every_frame: bool = False,
) -> Tracks:
    """Find the tracks to mask in a video.

    Args:
        detector: Supplies the model and the thread count to the default policy.
        on_frame: Called once for each frame.
        policy: Decides which faces are masked, in place of `detector`.
        every_frame: Also run inference on the frames that their neighbors predict.

    Raises:
        VideoError: The file is unreadable, corrupt or truncated.
    """
    policy = _resolve_policy(detector, policy)
    with open_video(path, policy.detector.threads) as reader:

        def report_frames() -> Iterator[FrameDetections]:
            for detections in detect_reader_candidates(reader, policy, every_frame=every_frame):
                on_frame()
                yield detections

        tracks = link_tracks(report_frames(), policy)
        tracks.checksum = format_checksum(reader.checksum)
    return tracks


def anonymize_video(
    source: str | Path,
    target: str | Path,
    tracks: Tracks | None = None,
    *,
    detector: Detector | None = None,
    policy: MaskingPolicy | None = None,
    style: MaskStyle | None = None,
    method: MaskMethod = "fill",
    margin: float = DEFAULT_MASK_MARGIN,
    audio: bool = True,
    quality: int | None = None,
    every_frame: bool = False,
    overwrite: bool = False,
    on_frame: Callable[[], object] = lambda: None,
) -> Tracks:
    """Write a copy of `source` with the faces masked, and without metadata, subtitles or other streams.

    Args:
        target: The output path, ending in .mp4, .m4v, .mov, .mkv or .webm.
        tracks: What to mask. None runs `find_tracks` first.
        detector, policy, every_frame: As for `find_tracks`.
        style: The masks' appearance. None uses `method` and `margin`, as `MaskStyle` defines them.
        audio: Keep the audio.
        quality: The encoder's quality, from 1 to 100. None is 75, limited to twice the source's size.
        overwrite: Replace an existing `target`.
        on_frame: Called once for each frame of each pass.

    Returns:
        The tracks that were masked.

    Raises:
        VideoError: `source` is unreadable, corrupt or truncated, or changed meanwhile. Nothing is written.
        OutputError: `target` is `source`, exists without `overwrite`, or has an unsupported suffix.
        DataError: `tracks` do not belong to this video.
    """
    output_path = Path(target)
    check_output_path(output_path, Path(source), overwrite)
    get_container_format(output_path)
    validate_quality(quality)
    mask_style = style or MaskStyle(method, margin)
    summary = scan_video(source)
    if tracks is None:
        if audio:  # fail before the slow pass
            with open_video(source) as reader:
                select_usable_streams(reader, summary)
        tracks = find_tracks(source, detector, on_frame, policy=policy, every_frame=every_frame)
    elif tracks.size != summary.size:
        raise _create_mismatch_error(source, tracks)
    elif tracks.checksum not in (None, summary.checksum):
        raise DataError(
            f"{source}: the tracks are another video's, or it changed after they were detected; "
            'to apply them regardless, remove their "checksum"'
        )
    get_boxes = tracks.create_box_lookup()
    model_source = policy.detector if policy else detector
    threads = model_source.threads if model_source else None

    with open_video(source, threads) as reader:

        def mask_frames(
            frames: Iterator[av.VideoFrame], convert_frame: Callable[[av.VideoFrame], av.VideoFrame]
        ) -> Iterator[av.VideoFrame]:
            frame_count = 0
            time = 0.0
            for frame in frames:
                time = reader.get_time(frame)
                yield mask_frame(convert_frame(frame), reader.geometry, get_boxes(time), mask_style)
                frame_count += 1
                on_frame()
            if {tracks.checksum or summary.checksum, format_checksum(reader.checksum)} != {summary.checksum}:
                raise VideoError(f"{source}: changed while it was being anonymized")
            _validate_track_times(reader, tracks, frame_count, time)

        write_video(reader, summary, output_path, mask_frames, audio=audio, quality=quality, threads=threads)
    return tracks


def _resolve_policy(detector: Detector | None, policy: MaskingPolicy | None) -> MaskingPolicy:
    if detector is not None and policy is not None:
        raise ValueError("pass either detector or policy, not both")
    return policy or MaskingPolicy(detector)


def _create_mismatch_error(source: str | Path, tracks: Tracks) -> DataError:
    width, height = tracks.size
    return DataError(f"{source}: the tracks are another video's, of {tracks.frames} frames at {width} x {height}")


def _validate_track_times(reader: VideoReader, tracks: Tracks, frame_count: int, last_time: float) -> None:
    if frame_count != tracks.frames:
        raise _create_mismatch_error(reader.path, tracks)
    for track in tracks.tracks:
        for time in track.times[:1] + track.times[-1:]:
            if not -_MAX_TIME_OVERRUN_SECONDS <= time <= last_time + _MAX_TIME_OVERRUN_SECONDS:
                raise DataError(
                    f"{reader.path}: ends at {last_time:.2f} seconds, but track {track.id} has a box at {time}; "
                    "times are seconds"
                )
