"""The second step of anonymizing a video: deciding, from all frames' candidates, what is masked in each frame."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from facespot.arrays import FloatArray, IndexArray
from facespot.detection.boxes import (
    clip_boxes,
    compute_box_areas,
    expand_boxes,
    get_box_centers,
    get_box_sizes,
    round_boxes_outward,
)
from facespot.editing.policy import MaskingPolicy
from facespot.video.candidates import FrameDetections
from facespot.video.motion import FrameMotion
from facespot.video.tracker import Tracker
from facespot.video.tracks import MIN_BOX_SIZE, Track, Tracks

_MIN_CONFIRMING_DETECTION_COUNT = 3  # at the policy's threshold
# A large face is detected reliably and a large false mask spoils the most, so its track is extended for less time.
_BOX_AREA_FRACTIONS = (0.004, 0.03)
_EXTENSION_SECONDS = (0.4, 0.3)
_VELOCITY_WINDOW_SECONDS = 0.3
_UNCERTAINTY_RATIO = 0.25  # of the distance that a box moves without a detection; added on each side
_MAX_FLASH_SECONDS = 0.13


class _Timeline:
    """Each frame's time, camera offset and shot, and whether inference ran on it."""

    def __init__(self, times: Sequence[float], motions: Sequence[FrameMotion], inferred: Sequence[bool]) -> None:
        self.times = np.array(times)
        self.camera_offsets = np.tile(np.cumsum([motion.shift for motion in motions], axis=0), 2)
        self.inferred_indices = np.flatnonzero(inferred)
        dissimilarities = np.array([motion.dissimilarity for motion in motions])
        starts = np.searchsorted(self.times, self.times - _MAX_FLASH_SECONDS)
        ends = np.searchsorted(self.times, self.times + _MAX_FLASH_SECONDS, "right")
        is_cut = np.zeros(len(times), bool)
        # A flash or a whip pan changes several nearby frames, and must not stop a mask as a scene cut does.
        for index in np.flatnonzero(dissimilarities).tolist():
            nearby = np.r_[dissimilarities[starts[index] : index], dissimilarities[index + 1 : ends[index]]]
            is_cut[index] = motions[index].is_cut(nearby.max(initial=0))
        self.shot_indices = is_cut.cumsum()

    def find_extension_limit(self, index: int, direction: int, seconds: float) -> int:
        """Return the last frame that a mask reaches from `index`, backward (`direction` -1) or forward (1).

        It lasts `seconds` and includes the adjacent skipped frames, but ends at a scene cut.
        """
        position = np.searchsorted(self.inferred_indices, index) + direction
        is_inside = 0 <= position < len(self.inferred_indices)
        last_skipped = self.inferred_indices[position] - direction if is_inside else index
        time = self.times[index] + direction * (seconds + 1e-4)
        shot_index = self.shot_indices[index]
        if direction < 0:
            limit = min(np.searchsorted(self.times, time), last_skipped)
            return int(max(limit, np.searchsorted(self.shot_indices, shot_index)))
        limit = max(np.searchsorted(self.times, time) - 1, last_skipped)
        return int(min(limit, np.searchsorted(self.shot_indices, shot_index, "right") - 1))


def link_tracks(
    detections: Iterable[FrameDetections], policy: MaskingPolicy, *, include_rejected: bool = False
) -> Tracks:
    """Link candidates into tracks, each with a box for every frame in which it is masked.

    A track is confirmed by one confident detection, or by three at the policy's threshold. A confirmed track includes
    its low-score detections and is extended in time. Any other is masked only from its first to its last detection
    at the threshold.

    Args:
        detections: One result of `detect_candidates` for each frame from the first, in order.
        include_rejected: Also return the tracks that never reach the threshold, with `cover` set to False.

    Returns:
        The tracks, with ids from 1 in order of their first detection. Rejected tracks follow the masked ones.
    """
    tracker = Tracker(policy.threshold, track_low_scores=True)
    times = []
    motions = []
    inferred = []
    size = (0, 0)
    rows_by_id: defaultdict[int, list[tuple[float, ...]]] = defaultdict(list)  # frame index, score, x1, y1, x2, y2
    for index, frame in enumerate(detections):
        size = frame.size
        times.append(frame.time)
        motions.append(frame.motion)
        inferred.append(frame.faces is not None)
        tracker.apply_motion(frame.motion)
        if frame.faces is not None:
            faces, track_ids = tracker.update(frame.faces, frame.time, frame.descriptors)
            for track_id, score, box in zip(track_ids.tolist(), faces.scores, faces.boxes.tolist(), strict=True):
                rows_by_id[track_id].append((index, float(score), *box))
    if not times:
        raise ValueError("detections must contain at least one frame")

    timeline = _Timeline(times, motions, inferred)
    tracks = []
    for track_rows in rows_by_id.values():
        rows = np.array(track_rows)
        scores = rows[:, 1].astype(np.float32)
        high_score_indices = np.flatnonzero(scores >= policy.threshold)
        is_masked = len(high_score_indices) > 0
        is_confirmed = (
            scores.max() >= policy.confident_threshold or len(high_score_indices) >= _MIN_CONFIRMING_DETECTION_COUNT
        )
        if is_masked and not is_confirmed:
            rows = rows[high_score_indices[0] : high_score_indices[-1] + 1]
        if is_masked or include_rejected:
            frame_indices, boxes = _fill_frames(rows[:, 0].astype(int), rows[:, 2:], timeline, size, is_confirmed)
            score = round(float(scores.max()), 3)
            tracks.append(Track(0, timeline.times[frame_indices].tolist(), boxes.tolist(), is_masked, score, 0.0))
    tracks = sorted((track for track in tracks if track.times), key=lambda track: not track.cover)
    for track_id, track in enumerate(tracks, 1):
        track.id = track_id
    return Tracks(size, len(times), tracks)


def _fill_frames(
    detected_indices: IndexArray, detected_boxes: FloatArray, timeline: _Timeline, size: tuple[int, int], extend: bool
) -> tuple[IndexArray, IndexArray]:
    """Interpolate between a track's detections and extrapolate beyond them, following the camera's motion.

    Returns:
        The indices (M,) of the frames in which the track is visible, and its integer boxes (M, 4) in them.
    """
    area_fractions = compute_box_areas(detected_boxes[[0, -1]]) / (size[0] * size[1])
    seconds_before, seconds_after = np.interp(area_fractions, _BOX_AREA_FRACTIONS, _EXTENSION_SECONDS) * extend
    indices = np.arange(
        timeline.find_extension_limit(detected_indices[0], -1, seconds_before),
        timeline.find_extension_limit(detected_indices[-1], 1, seconds_after) + 1,
    )
    times = timeline.times[indices]
    detected_times = timeline.times[detected_indices]
    scene_boxes = detected_boxes - timeline.camera_offsets[detected_indices]
    boxes = np.stack([np.interp(times, detected_times, column) for column in scene_boxes.T], axis=1)
    centers = get_box_centers(scene_boxes)
    for end, direction in ((0, -1), (-1, 1)):
        inner = np.abs(detected_times - (detected_times[end] - direction * _VELOCITY_WINDOW_SECONDS)).argmin()
        if duration := detected_times[end] - detected_times[inner]:
            elapsed = direction * np.maximum(direction * (times - detected_times[end]), 0)
            boxes += np.tile((centers[end] - centers[inner]) / duration, 2) * elapsed[:, None].clip(
                -2 * abs(duration), 2 * abs(duration)
            )
    boxes += timeline.camera_offsets[indices]

    nearest = np.rint(np.interp(times, detected_times, np.arange(len(detected_times)))).astype(int)
    distances = np.abs(get_box_centers(boxes - detected_boxes[nearest]))
    boxes = expand_boxes(boxes, np.minimum(_UNCERTAINTY_RATIO * distances, get_box_sizes(boxes) / 2))
    boxes = clip_boxes(round_boxes_outward(boxes.round(2)), *size)
    is_visible = (get_box_sizes(boxes) >= MIN_BOX_SIZE).all(axis=1)
    return indices[is_visible], boxes[is_visible].astype(int)
