"""Edits of one track. Each returns new tracks and leaves its argument unchanged, for undo."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from facespot.review.propagation import BoxesByTime
from facespot.review.regions import ReviewError
from facespot.video.tracks import Track

# The detector's boxes are reliable, so a correction of a detected track fades out over this time.
_DETECTED_CORRECTION_SECONDS = 1.0


def interpolate_box(track: Track, time: float) -> list[float]:
    """Return the box at `time`: linear between two rows, and the nearest row outside the track."""
    after = bisect_right(track.times, time)
    if after in (0, len(track.times)):
        return list(track.boxes[max(after - 1, 0)])
    weight = (time - track.times[after - 1]) / (track.times[after] - track.times[after - 1])
    return _blend_boxes(track.boxes[after - 1], track.boxes[after], weight)


def set_boxes(track: Track, boxes: BoxesByTime) -> Track:
    """Return `track` with the rows in `boxes` added or replaced."""
    rows = sorted((dict(zip(track.times, track.boxes, strict=True)) | boxes).items())
    return replace(track, times=[time for time, _ in rows], boxes=[box for _, box in rows])


def convert_extension_to_rows(track: Track, frame_times: Sequence[float]) -> Track:
    """Return `track` with a row for each frame in its extension, and no extension, so that a cut is exact."""
    span_times = frame_times[bisect_left(frame_times, track.span[0]) : bisect_right(frame_times, track.span[1])]
    outer_times = (time for time in span_times if not track.times[0] <= time <= track.times[-1])
    boxes = {time: box.round(2).tolist() for time in outer_times if (box := track.get_box(time)) is not None}
    return set_boxes(replace(track, extension=0), boxes)


def trim_track(track: Track, start_time: float = -math.inf, end_time: float = math.inf) -> Track:
    """Return the part of `track` from `start_time` to `end_time`, with a row at each finite one of them."""
    if start_time > track.times[-1] or end_time < track.times[0]:
        raise ReviewError(
            f"track {track.id} runs from {track.times[0]:.2f} to {track.times[-1]:.2f} seconds; go to a frame within it"
        )
    ends = {time: interpolate_box(track, time) for time in (start_time, end_time) if math.isfinite(time)}
    rows = {time: box for time, box in zip(track.times, track.boxes, strict=True) if start_time <= time <= end_time}
    return set_boxes(replace(track, times=[], boxes=[]), rows | ends)


def split_track(track: Track, previous_time: float, time: float, new_id: int) -> tuple[Track, Track]:
    """Return the part up to the frame at `previous_time`, and the part from the frame at `time` under `new_id`."""
    if not track.times[0] <= previous_time < time <= track.times[-1]:
        raise ReviewError(f"to split track {track.id}, go to a frame within it, after its first")
    return trim_track(track, end_time=previous_time), replace(trim_track(track, start_time=time), id=new_id)


def get_correction_limits(track: Track, anchor_times: Sequence[float], time: float) -> tuple[float, float]:
    """Return the times between which a correction at `time` takes effect; either can be infinite.

    Args:
        anchor_times: Where the user has set the box or ended the track. A correction never passes one.
    """
    limits = list(anchor_times)
    if track.score is not None:
        limits += [time - _DETECTED_CORRECTION_SECONDS] * (time > track.times[0])
        limits += [time + _DETECTED_CORRECTION_SECONDS] * (time < track.times[-1])
    return (
        max((limit for limit in limits if limit < time), default=-math.inf),
        min((limit for limit in limits if limit > time), default=math.inf),
    )


def merge_correction(track: Track, tracked_boxes: BoxesByTime, time: float, limits: tuple[float, float]) -> Track:
    """Return `track` with `tracked_boxes`, whose weight falls from 1 at `time` to 0 at a finite limit."""
    blended = {}
    for box_time, box in tracked_boxes.items():
        limit = limits[box_time > time]
        is_within_track = track.times[0] <= box_time <= track.times[-1]
        previous_weight = (box_time - time) / (limit - time) if is_within_track else 0
        blended[box_time] = _blend_boxes(box, interpolate_box(track, box_time), previous_weight)
    return set_boxes(track, blended)


def _blend_boxes(first: Sequence[float], second: Sequence[float], second_weight: float) -> list[float]:
    if not second_weight:
        return list(first)
    box: list[float] = (np.array(first) + second_weight * np.subtract(second, first)).round(2).tolist()
    return box
