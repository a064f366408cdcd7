"""Detecting and tracking a video's faces, frame by frame."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import av

from facespot.arrays import ImageArray, IndexArray
from facespot.detection.detector import Detector
from facespot.detection.faces import Faces
from facespot.detection.json_lines import format_json_line
from facespot.editing.draw import draw
from facespot.imaging.read import DecodedImage
from facespot.parallel import map_in_order
from facespot.video.encoder import DEFAULT_QUALITY, copy_frame_timing
from facespot.video.geometry import Geometry, reformat_frame
from facespot.video.motion import MotionEstimator
from facespot.video.preprocessing.views import create_views, scale_faces
from facespot.video.read import VideoReader, open_video
from facespot.video.scan import scan_video
from facespot.video.tracker import Tracker, compute_descriptors
from facespot.video.write import write_video

_LOW_SCORE_RATIO = 0.5  # to the detector's threshold: the minimum score that continues a track


class VideoFaces(NamedTuple):
    """One frame's result: its index `frame` from 0, its `time` in seconds, its `faces`, and their track `ids` (N,)."""

    frame: int
    time: float
    faces: Faces
    ids: IndexArray

    def to_json_line(self, path: str) -> str:
        return format_json_line(path, self.faces, self.ids.tolist(), frame=self.frame, time=self.time)


def detect_video(path: str | Path, detector: Detector | None = None, *, smooth: bool = False) -> Iterator[VideoFaces]:
    """Lazily yield each frame's faces, in pixels of the upright first frame.

    Args:
        smooth: Filter the boxes and landmarks over time.

    Raises:
        VideoError: The file is unreadable or, after the intact frames, is corrupt or truncated.
    """
    detector = detector or Detector()
    with open_video(path, detector.threads) as reader:
        for _, result in _track_frames(reader, reader.read_frames(), detector, smooth):
            yield result


def draw_video(
    path: str | Path,
    output_path: Path,
    detector: Detector,
    on_faces: Callable[[VideoFaces], object],
    *,
    smooth: bool = False,
) -> None:
    """Write a copy with boxes, landmarks and scores, and pass each frame's result to `on_faces`.

    Track ids are not drawn: they differ from a tracks file's, so a user could unmask the wrong person by them.
    """
    summary = scan_video(path)
    with open_video(path, detector.threads) as reader:
        geometry = reader.geometry

        def annotate_frames(
            frames: Iterator[av.VideoFrame], convert_frame: Callable[[av.VideoFrame], av.VideoFrame]
        ) -> Iterator[av.VideoFrame]:
            for frame, result in _track_frames(reader, frames, detector, smooth):
                on_faces(result)
                pixels = geometry.get_upright_view(
                    reformat_frame(frame, frame.width, frame.height, "rgb24").to_ndarray()
                )
                annotated = av.VideoFrame(frame.width, frame.height, "rgb24")
                faces = scale_faces(result.faces, geometry.get_upright_size(frame))
                geometry.get_upright_view(annotated.to_ndarray())[...] = draw(pixels, faces)
                copy_frame_timing(frame, annotated)
                yield convert_frame(annotated)

        # Annotations add detail, so the source's bit rate does not limit this copy.
        write_video(reader, summary, output_path, annotate_frames, quality=DEFAULT_QUALITY, threads=detector.threads)


def create_low_score_detector(detector: Detector) -> Detector:
    """Return `detector` with the lower threshold at which a face can continue a track."""
    return detector.varied(threshold=_LOW_SCORE_RATIO * detector.threshold)


def detect_frame_faces(frame: av.VideoFrame, geometry: Geometry, detector: Detector) -> tuple[Faces, ImageArray]:
    """Return the faces of a frame or of its top field, in pixels of `geometry.size`, and their descriptors (N, D)."""
    view = create_views(frame, geometry, detector.max_side)[0]
    height, width, _ = view.shape
    faces = detector.detect_decoded(DecodedImage(view, width, height))
    return scale_faces(faces, geometry.size), compute_descriptors(view, faces.boxes)


def _track_frames(
    reader: VideoReader, frames: Iterator[av.VideoFrame], detector: Detector, smooth: bool
) -> Iterator[tuple[av.VideoFrame, VideoFaces]]:
    low_score_detector = create_low_score_detector(detector).varied(threads=1)
    tracker = Tracker(detector.threshold, smooth=smooth)
    estimator = MotionEstimator(reader.geometry)

    def detect_frame(frame: av.VideoFrame) -> tuple[av.VideoFrame, Faces, ImageArray]:
        return frame, *detect_frame_faces(frame, reader.geometry, low_score_detector)

    for index, (frame, faces, descriptors) in enumerate(map_in_order(detect_frame, frames, detector.threads)):
        time = reader.get_time(frame)
        tracker.apply_motion(estimator.update(frame)[1])
        yield frame, VideoFaces(index, time, *tracker.update(faces, time, descriptors))
