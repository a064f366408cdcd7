"""Associating faces across frames, after ByteTrack (Zhang et al., 2022), with camera motion and appearance."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from facespot.arrays import FloatArray, ImageArray, IndexArray
from facespot.detection.boxes import compute_iou, expand_boxes, get_box_centers, get_box_sizes
from facespot.detection.faces import Faces
from facespot.video.motion import FrameMotion

LOST_TRACK_TIMEOUT_SECONDS = 1.0
_VELOCITY_WINDOW_SECONDS = 0.4
_MAX_STATIC_SECONDS = 0.15  # for this long, a face may also match the track's last box, without any motion
_BOX_EXPANSION_RATIO = 0.3  # of a box's size, so that a small face still overlaps itself after moving its own width
_MIN_HIGH_SCORE_IOU = 0.1
_MIN_LOW_SCORE_IOU = 0.25
_DESCRIPTOR_GRID_SIZE = 4
_SAMPLES_PER_CELL = 3
_DESCRIPTOR_UPDATE_RATE = 0.3
_APPEARANCE_WEIGHT = 2.0
_MAX_APPEARANCE_DISTANCE = 0.45
_MIN_UNOCCLUDED_SIZE_RATIO = 0.88
_MAX_OCCLUDED_IOU = 0.4  # between predicted boxes; above it, a face's box and appearance may belong to either track
# The one-euro filter (Casiez et al., 2012): a cutoff in hertz, and its increase for each face size per second.
_MIN_CUTOFF = 1.0
_CUTOFF_SLOPE = 8.0


@dataclass
class _TrackState:
    track_id: int
    time: float
    box: FloatArray  # the last detection
    smoothed_points: FloatArray  # (7, 2): the box's corners and the landmarks
    descriptor: FloatArray | None
    has_high_score: bool = False
    size: FloatArray = field(default_factory=lambda: np.zeros(2))  # of the last box that was not occluded
    # Positions and velocities are (2, 2): in the image, and in the scene, which subtracts the camera's offset.
    # Both are kept, since a large moving object can be mistaken for camera motion.
    velocities: FloatArray = field(default_factory=lambda: np.zeros((2, 2)))
    history: deque[tuple[float, FloatArray]] = field(default_factory=deque)  # recent times and positions

    def record_box(self, box: FloatArray, time: float, camera_offsets: FloatArray) -> None:
        positions = get_box_centers(box) - camera_offsets
        self.size = get_box_sizes(box)
        self.history.append((time, positions))
        while len(self.history) > 2 and time - self.history[0][0] > _VELOCITY_WINDOW_SECONDS:
            self.history.popleft()
        start_time, start_positions = self.history[0]
        if time > start_time:
            self.velocities = (positions - start_positions) / (time - start_time)

    def predict_positions(self, time: float) -> FloatArray:
        last_time, positions = self.history[-1]
        return positions + self.velocities * (time - last_time)

    def smooth(self, points: FloatArray, time: float) -> None:
        box = points[:2].ravel()
        elapsed = max(time - self.time, 1e-3)
        speed = math.hypot(*get_box_centers(box - self.box)) / elapsed / max(*get_box_sizes(box), 1)
        weight = 1 - math.exp(-2 * math.pi * (_MIN_CUTOFF + _CUTOFF_SLOPE * speed) * elapsed)
        self.smoothed_points += weight * (points - self.smoothed_points)


class Tracker:
    """Assigns track ids to the faces of consecutive frames. Detect them with a threshold well below the tracker's.

    Args:
        threshold: A face with this score can start a track. One with a lower score can only continue a track.
        smooth: Filter the boxes and landmarks, strongly at rest and weakly in motion.
        track_low_scores: A face below `threshold` also starts a track, which has a lower priority in matching.
    """

    def __init__(self, threshold: float, *, smooth: bool = False, track_low_scores: bool = False) -> None:
        self._threshold = threshold
        self._smooth = smooth
        self._track_low_scores = track_low_scores
        self._tracks: list[_TrackState] = []
        self._track_count = 0
        self._camera_offsets = np.zeros((2, 2))  # zero, and the accumulated shift
        self._previous_dissimilarity = 0.0

    def apply_motion(self, motion: FrameMotion) -> None:
        """Account for the camera's motion since the previous frame, or end all tracks at a scene cut."""
        if motion.ends_tracks(self._previous_dissimilarity):
            self._tracks = []
        self._previous_dissimilarity = motion.dissimilarity
        self._camera_offsets[1] += motion.shift

    def update(self, faces: Faces, time: float, descriptors: ImageArray | None = None) -> tuple[Faces, IndexArray]:
        """Associate one frame's faces with the tracks.

        Args:
            time: The frame's time in seconds.
            descriptors: (N, D) from `compute_descriptors`. They keep ids from passing between people.

        Returns:
            The faces that are on a track, in their input order, and their track ids (M,), which start at 1.
        """
        is_high_score = faces.scores >= self._threshold
        matches, occluded_indices = self._match_faces(faces, time, descriptors)
        points = np.concatenate([faces.boxes.reshape(-1, 2, 2), faces.landmarks], axis=1, dtype=float)
        for index in range(len(faces)):
            box = points[index, :2].flatten()
            descriptor = None if descriptors is None else descriptors[index].astype(np.float32)
            if (track := matches.get(index)) is None:
                if not (is_high_score[index] or self._track_low_scores):
                    continue
                self._track_count += 1
                track = _TrackState(self._track_count, time, box, points[index], descriptor)
                self._tracks.append(track)
                matches[index] = track
            elif self._smooth:
                track.smooth(points[index], time)
            # While faces overlap, a track keeps its earlier velocity and appearance, but for a limited time.
            if index not in occluded_indices or time - track.history[-1][0] > LOST_TRACK_TIMEOUT_SECONDS / 2:
                track.record_box(box, time, self._camera_offsets)
                if descriptor is not None and track.descriptor is not None:
                    track.descriptor += _DESCRIPTOR_UPDATE_RATE * (descriptor - track.descriptor)
            track.box = box
            track.time = time
            track.has_high_score |= bool(is_high_score[index])
        self._tracks = [track for track in self._tracks if time - track.time <= LOST_TRACK_TIMEOUT_SECONDS]

        indices = sorted(matches)
        tracked = faces[indices]
        if self._smooth and indices:
            smoothed = np.array([matches[index].smoothed_points for index in indices])
            tracked = Faces(smoothed[:, :2].reshape(-1, 4), tracked.scores, smoothed[:, 2:], faces.image_size)
        return tracked, np.array([matches[index].track_id for index in indices], int)

    def _match_faces(
        self, faces: Faces, time: float, descriptors: ImageArray | None
    ) -> tuple[dict[int, _TrackState], set[int]]:
        """Match greedily, high scores first. Return the tracks by face index, and the indices of occluded faces."""
        tracks = self._tracks
        if not tracks or not len(faces):
            return {}, set()
        last_boxes = np.array([track.box for track in tracks])
        sizes = np.array([track.size for track in tracks])
        lost_seconds = time - np.array([track.time for track in tracks])
        is_established = np.array([track.has_high_score for track in tracks])
        centers = np.stack([track.predict_positions(time) + self._camera_offsets for track in tracks], axis=1)
        predicted_boxes = _expand_for_matching(expand_boxes(np.tile(centers, 2), sizes / 2))
        face_boxes = _expand_for_matching(faces.boxes)
        predicted_iou = np.maximum(*(compute_iou(face_boxes, boxes) for boxes in predicted_boxes))
        # A face may also have stopped or turned, which is a less likely explanation than constant velocity.
        static_weights = np.where(lost_seconds <= _MAX_STATIC_SECONDS, 0.8, 0.4)
        iou = np.maximum(predicted_iou, static_weights * compute_iou(face_boxes, _expand_for_matching(last_boxes)))

        is_high_score = faces.scores >= self._threshold
        face_indices, track_indices = np.nonzero(
            iou > np.where(is_high_score, _MIN_HIGH_SCORE_IOU, _MIN_LOW_SCORE_IOU)[:, None]
        )
        distances: FloatArray = np.zeros(len(face_indices))
        if descriptors is not None and len(face_indices) and all(track.descriptor is not None for track in tracks):
            track_descriptors = np.array([track.descriptor for track in tracks])
            distances = _compute_appearance_distances(descriptors[face_indices], track_descriptors[track_indices])
        affinities = iou[face_indices, track_indices] - _APPEARANCE_WEIGHT * distances
        affinities += is_high_score[face_indices] + 0.3 * is_established[track_indices]
        affinities -= 0.2 * lost_seconds[track_indices]
        matches: dict[int, _TrackState] = {}
        unmatched_tracks = dict(enumerate(tracks))
        for pair in np.argsort(-affinities, kind="stable").tolist():
            face_index = int(face_indices[pair])
            is_available = face_index not in matches and track_indices[pair] in unmatched_tracks
            if is_available and distances[pair] <= _MAX_APPEARANCE_DISTANCE:
                matches[face_index] = unmatched_tracks.pop(track_indices[pair])
        # A face that another one starts to hide shrinks, and its center seems to stop.
        is_overlapped = (predicted_iou[:, is_established] > _MAX_OCCLUDED_IOU).sum(axis=1) > 1
        has_neighbor = (predicted_iou[:, is_established] > 0).sum(axis=1) > 1
        face_sizes = get_box_sizes(faces.boxes)
        return matches, {
            index
            for index, track in matches.items()
            if is_overlapped[index]
            or (has_neighbor[index] and (face_sizes[index] < _MIN_UNOCCLUDED_SIZE_RATIO * track.size).any())
        }


def compute_descriptors(pixels: ImageArray, boxes: FloatArray) -> ImageArray:
    """Return appearance descriptors (N, 48): the mean colors of a 4 x 4 grid over each of `boxes` (N, 4).

    Args:
        pixels: (H, W, 3) RGB, which `boxes` refer to.
    """
    height, width, _ = pixels.shape
    sample_count = _DESCRIPTOR_GRID_SIZE * _SAMPLES_PER_CELL
    fractions = (np.arange(sample_count) + 0.5) / sample_count
    positions = (boxes[:, :2, None] + get_box_sizes(boxes)[:, :, None] * fractions).astype(int)
    samples = pixels[positions[:, 1, :, None].clip(0, height - 1), positions[:, 0, None, :].clip(0, width - 1)]
    cells = samples.reshape(-1, _DESCRIPTOR_GRID_SIZE, _SAMPLES_PER_CELL, _DESCRIPTOR_GRID_SIZE, _SAMPLES_PER_CELL, 3)
    descriptors: ImageArray = cells.mean(axis=(2, 4)).astype(np.uint8).reshape(-1, 3 * _DESCRIPTOR_GRID_SIZE**2)
    return descriptors


def _compute_appearance_distances(first: np.ndarray, second: np.ndarray) -> FloatArray:
    """Return the mean absolute differences (N,) of descriptors (N, D), each relative to its brightness."""
    first, second = (values / (values.mean(axis=1, keepdims=True) + 16) for values in (first, second))
    distances: FloatArray = np.abs(first - second).mean(axis=1)
    return distances


def _expand_for_matching(boxes: FloatArray) -> FloatArray:
    return expand_boxes(boxes, _BOX_EXPANSION_RATIO * get_box_sizes(boxes))
