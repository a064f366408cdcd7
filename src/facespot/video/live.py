"""Tracking and masking faces in live frames, where later frames are not known."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import av
import numpy as np

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.detector import Detector
from facespot.detection.faces import Faces
from facespot.editing.draw import draw
from facespot.editing.masks import MaskStyle, apply_masks
from facespot.editing.policy import MaskingPolicy
from facespot.video.camera import TimedFrame
from facespot.video.candidates import detect_frame_candidates
from facespot.video.detect import VideoFaces, create_low_score_detector, detect_frame_faces
from facespot.video.geometry import Geometry
from facespot.video.motion import FrameMotion, MotionEstimator
from facespot.video.tracker import Tracker

LiveResult = tuple[VideoFaces, Callable[[], ImageArray]]
_FrameDetector = Callable[[av.VideoFrame, Geometry, FrameMotion], tuple[Faces, ImageArray]]

_MASK_HOLD_SECONDS = 0.5


def track_faces(frames: Iterable[TimedFrame], detector: Detector, *, smooth: bool = False) -> Iterator[LiveResult]:
    """Yield each frame's faces, and a function that renders the frame with them drawn, as RGB (H, W, 3)."""
    low_score_detector = create_low_score_detector(detector)

    def detect_frame(frame: av.VideoFrame, geometry: Geometry, _: FrameMotion) -> tuple[Faces, ImageArray]:
        return detect_frame_faces(frame, geometry, low_score_detector)

    for frame, geometry, result, _ in _track(frames, detect_frame, Tracker(detector.threshold, smooth=smooth)):
        yield result, partial(_render_annotations, frame, geometry, result.faces)


def mask_faces(frames: Iterable[TimedFrame], policy: MaskingPolicy, style: MaskStyle) -> Iterator[LiveResult]:
    """Yield each frame's faces, and a function that renders the masked frame as RGB (H, W, 3).

    The mask of a face that was confident, or was detected twice, persists for half a second after the face is lost.
    """
    # By track id: the last time, the box, and whether confirmed.
    active_masks: dict[int, tuple[float, FloatArray, bool]] = {}
    detect_frame = partial(detect_frame_candidates, policy=policy)
    for frame, geometry, result, shift in _track(frames, detect_frame, Tracker(policy.threshold)):
        current = {
            track_id: (result.time, box, track_id in active_masks or bool(score >= policy.confident_threshold))
            for track_id, box, score in zip(result.ids.tolist(), result.faces.boxes, result.faces.scores, strict=True)
        }
        active_masks = {
            track_id: (time, box + np.tile(shift, 2), is_confirmed)
            for track_id, (time, box, is_confirmed) in active_masks.items()
            if result.time - time <= _MASK_HOLD_SECONDS
        } | current
        boxes = [
            box for track_id, (_, box, is_confirmed) in active_masks.items() if is_confirmed or track_id in current
        ]
        yield result, partial(_render_masks, frame, geometry, np.array(boxes).reshape(-1, 4), style)


def _track(
    frames: Iterable[TimedFrame], detect_frame: _FrameDetector, tracker: Tracker
) -> Iterator[tuple[av.VideoFrame, Geometry, VideoFaces, tuple[float, float]]]:
    """Yield each frame with its geometry, its tracked faces and the camera's shift."""
    geometry = None
    for index, (time, frame, pixel_aspect) in enumerate(frames):
        if geometry is None or geometry.stored_size != (frame.width, frame.height):
            geometry = Geometry.from_frame(frame, pixel_aspect)
            estimator = MotionEstimator(geometry)
        _, motion = estimator.update(frame)
        tracker.apply_motion(motion)
        faces, descriptors = detect_frame(frame, geometry, motion)
        yield frame, geometry, VideoFaces(index, time, *tracker.update(faces, time, descriptors)), motion.shift


def _render_annotations(frame: av.VideoFrame, geometry: Geometry, faces: Faces) -> ImageArray:
    return draw(geometry.to_rgb(frame), faces)


def _render_masks(frame: av.VideoFrame, geometry: Geometry, boxes: FloatArray, style: MaskStyle) -> ImageArray:
    pixels = geometry.to_rgb(frame).copy()
    apply_masks(pixels, boxes, style)
    return pixels
