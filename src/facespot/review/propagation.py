"""Propagating a box that was drawn or corrected in one frame to the frames before and after it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import count, takewhile, zip_longest
from pathlib import Path

import numpy as np

from facespot.arrays import FloatArray
from facespot.detection.boxes import clip_boxes, get_box_sizes, round_boxes_outward
from facespot.review.box_tracker import BoxTracker
from facespot.review.frame_reader import FrameIndex, FrameReader
from facespot.review.tasks import TaskStopped
from facespot.video.tracks import MIN_BOX_SIZE

BoxesByTime = dict[float, list[float]]

_TRACKED_BOX_SIZE = 64  # frames are downscaled until the box's long edge is this
_LOST_TRACK_TIMEOUT_SECONDS = 1.0
_BACKWARD_CACHE_BYTES = 192 << 20


def propagate_box(
    path: Path,
    frame_index: FrameIndex,
    start_index: int,
    box: Sequence[float],
    time_limits: tuple[float, float] = (-math.inf, math.inf),
    on_frame: Callable[[], object] = lambda: None,
) -> BoxesByTime:
    """Track the content of `box` from frame `start_index` in both directions, until it is lost.

    Args:
        box: x1 y1 x2 y2 in the displayed frame.
        time_limits: Tracking stays strictly between these times, in seconds.
        on_frame: Called for each frame. If it raises `TaskStopped`, the boxes so far are returned.

    Returns:
        The box in each other frame in which the content was matched.
    """
    boxes: BoxesByTime = {}
    times = frame_index.times

    def is_within_limits(index: int) -> bool:
        return 0 <= index < len(times) and time_limits[0] < times[index] < time_limits[1]

    def track_in_direction(reader: FrameReader, step: int) -> Iterator[None]:
        size = reader.geometry.size
        start_box = np.array(box, float)
        max_side = math.ceil(max(size) * min(1, _TRACKED_BOX_SIZE / get_box_sizes(start_box).max()))
        pixels = reader.read_pixels(start_index, max_side)
        scale: FloatArray = np.tile(np.divide(pixels.shape[1::-1], size), 2)
        tracker = BoxTracker(pixels, start_box * scale)
        last_match_time = times[start_index]
        for index in takewhile(is_within_limits, count(start_index + step, step)):
            tracked_box = tracker.update(reader.read_pixels(index, max_side))
            if tracked_box is not None and (tracked_box[2:] / scale[2:]).max() >= MIN_BOX_SIZE:
                last_match_time = times[index]
                boxes[last_match_time] = (
                    clip_boxes(round_boxes_outward(tracked_box / scale), *size).astype(int).tolist()
                )
            elif abs(times[index] - last_match_time) > _LOST_TRACK_TIMEOUT_SECONDS:
                return
            on_frame()
            yield

    with ExitStack() as stack, suppress(TaskStopped):
        forward = stack.enter_context(closing(FrameReader(path, frame_index)))
        backward = stack.enter_context(closing(FrameReader(path, frame_index, _BACKWARD_CACHE_BYTES)))
        # The directions are interleaved, so that stopping early leaves boxes on both sides of the start.
        for _ in zip_longest(track_in_direction(forward, 1), track_in_direction(backward, -1)):
            pass
    return boxes
