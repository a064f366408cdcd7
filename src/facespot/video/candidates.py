"""The first step of anonymizing a video: the masking policy's candidate faces in each frame."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
import numpy as np

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.boxes import compute_iou, expand_boxes, get_box_sizes, get_enclosing_box
from facespot.detection.faces import Faces
from facespot.editing.policy import MaskingPolicy
from facespot.parallel import map_in_order
from facespot.video.geometry import Geometry
from facespot.video.motion import FrameMotion, MotionEstimator, is_predictable
from facespot.video.preprocessing.deblur import detect_blurred_faces, is_fast_pan
from facespot.video.preprocessing.views import create_views, scale_faces
from facespot.video.read import VideoReader, open_video
from facespot.video.tracker import compute_descriptors

_MAX_INFERENCE_INTERVAL_SECONDS = 0.125
_MAX_GROUP_SIZE = 8  # limits the memory for decoded frames at high frame rates
_MIN_MERGE_IOU = 0.2


@dataclass(frozen=True)
class FrameDetections:
    """What `link_tracks` needs to know about one frame.

    Attributes:
        index: The frame's index, from 0.
        time: Its presentation time in seconds.
        size: The width and height of the upright video, which the boxes refer to.
        faces: The candidates, or None if inference was skipped because the neighboring frames predict this one.
        descriptors: (N, D) appearance descriptors of `faces`, or None.
        motion: The change from the previous frame.
    """

    index: int
    time: float
    size: tuple[int, int]
    faces: Faces | None
    descriptors: ImageArray | None = None
    motion: FrameMotion = field(default_factory=FrameMotion)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-ready values for `from_dict`. Landmarks are omitted."""
        fields = {"index": self.index, "time": self.time, "size": self.size, "motion": self.motion}
        if self.faces is not None:
            fields |= {"boxes": self.faces.boxes.tolist(), "scores": self.faces.scores.tolist()}
        if self.descriptors is not None:
            fields["descriptors"] = [descriptor.tobytes().hex() for descriptor in self.descriptors]
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        width, height = fields["size"]
        (x_shift, y_shift), dissimilarity = fields["motion"]
        faces = Faces(fields["boxes"], fields["scores"], None, (width, height)) if "boxes" in fields else None
        descriptors = [np.frombuffer(bytes.fromhex(text), np.uint8) for text in fields.get("descriptors", ())]
        return cls(
            fields["index"],
            fields["time"],
            (width, height),
            faces,
            np.array(descriptors) if descriptors else None,
            FrameMotion((x_shift, y_shift), dissimilarity),
        )


class _PendingFrame(NamedTuple):
    frame: av.VideoFrame
    thumbnail: FloatArray
    result: FrameDetections


def detect_candidates(
    path: str | Path, policy: MaskingPolicy, *, start_frame: int = 0, every_frame: bool = False
) -> Iterator[FrameDetections]:
    """Lazily yield one result for each frame of a video.

    Inference runs at least eight times a second, and on each frame that the frames around it do not predict.

    Args:
        start_frame: The index of the first result. Earlier frames are decoded, without inference.
        every_frame: Run inference on predictable frames too.

    Raises:
        VideoError: The file is unreadable or, after the intact frames, is corrupt or truncated.
    """
    with open_video(path, policy.detector.threads) as reader:
        yield from detect_reader_candidates(reader, policy, start_frame=start_frame, every_frame=every_frame)


def detect_reader_candidates(
    reader: VideoReader, policy: MaskingPolicy, *, start_frame: int = 0, every_frame: bool = False
) -> Iterator[FrameDetections]:
    """As `detect_candidates`, for an open video. Each of the policy's threads processes whole frames."""
    single_threaded_policy = policy.with_threads(1)

    def detect_last_frame(task: tuple[av.VideoFrame, list[FrameDetections]]) -> list[FrameDetections]:
        frame, results = task
        if results[-1].index >= start_frame:
            motion = results[-1].motion
            faces, descriptors = detect_frame_candidates(frame, reader.geometry, motion, single_threaded_policy)
            results[-1] = replace(results[-1], faces=faces, descriptors=descriptors)
        return results

    tasks = ((group[-1].frame, [item.result for item in group]) for group in _group_frames(reader, every_frame))
    for results in map_in_order(detect_last_frame, tasks, policy.detector.threads):
        yield from (result for result in results if result.index >= start_frame)


def detect_frame_candidates(
    frame: av.VideoFrame, geometry: Geometry, motion: FrameMotion, policy: MaskingPolicy
) -> tuple[Faces, ImageArray]:
    """Return one frame's candidates, in pixels of `geometry.size`, and their descriptors (N, D)."""
    first_view, *other_views = create_views(frame, geometry)
    faces = policy.find_candidates(first_view)
    for view in other_views:
        faces = _merge_faces(faces, policy.find_candidates(view))
    shift = np.divide(motion.shift, geometry.size) * first_view.shape[1::-1]
    faces = _merge_faces(faces, detect_blurred_faces(first_view, shift, policy))
    return scale_faces(faces, geometry.size), compute_descriptors(first_view, faces.boxes)


def _merge_faces(first: Faces, second: Faces) -> Faces:
    """Combine the faces of two views of one frame. A face that is in both gets a box that encloses both positions."""
    if not len(second):
        return first
    boxes = first.boxes.copy()
    scores = first.scores.copy()
    is_unmatched = np.ones(len(second), bool)
    iou = compute_iou(*(expand_boxes(faces.boxes, get_box_sizes(faces.boxes) / 4) for faces in (first, second)))
    for index in range(len(first)):
        match = int((iou[index] * is_unmatched).argmax())
        if is_unmatched[match] and iou[index, match] > _MIN_MERGE_IOU:
            is_unmatched[match] = False
            boxes[index] = get_enclosing_box(np.array([boxes[index], second.boxes[match]]))
            scores[index] = max(scores[index], second.scores[match])
    return Faces(boxes, scores, first.landmarks, second.image_size) + second[is_unmatched]


def _group_frames(reader: VideoReader, every_frame: bool) -> Iterator[list[_PendingFrame]]:
    """Yield consecutive groups of frames, in each of which only the last frame needs inference."""
    estimator = MotionEstimator(reader.geometry)
    anchor: _PendingFrame | None = None  # the last frame of the previous group
    group: list[_PendingFrame] = []
    for index, frame in enumerate(reader.read_frames()):
        thumbnail, motion = estimator.update(frame)
        result = FrameDetections(index, reader.get_time(frame), reader.geometry.size, None, None, motion)
        current = _PendingFrame(frame, thumbnail, result)
        if anchor is None or every_frame:
            anchor = current
            yield [current]
            continue
        if group and not _can_skip(anchor, group, current):
            yield group
            anchor = group[-1]
            group = []
        group.append(current)
    if group:
        yield group


def _can_skip(first: _PendingFrame, between: list[_PendingFrame], last: _PendingFrame) -> bool:
    motions = [item.result.motion for item in (*between, last)]
    return (
        last.result.time - first.result.time <= _MAX_INFERENCE_INTERVAL_SECONDS
        and len(between) < _MAX_GROUP_SIZE
        and len({(item.frame.width, item.frame.height) for item in (first, *between, last)}) == 1
        and not any(motion.is_cut(0) or is_fast_pan(motion.shift, last.result.size) for motion in motions)
        and is_predictable(first.thumbnail, [item.thumbnail for item in between], last.thumbnail)
    )
