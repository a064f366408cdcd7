"""Soft labels from a teacher's detections in three views and an image's existing labels."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage
from facespot.detection.boxes import clip_boxes, compute_box_areas, compute_intersections, compute_iou, get_box_sizes
from facespot.training.data.labels import SoftLabeledImage
from facespot.training.labeling.inference import ViewDetections

HARD_FACE_PRIORITY = 2.5
_VIEW_SIZE_RANGES = np.array([(0, 230), (11, 270), (30, np.inf)])  # of the faces that each view covers, in its pixels
# A score estimates the box's IoU, which is lower for small faces: face sizes, and the scores of certain faces.
_ATTAINABLE_SCORES = ((4, 8, 16, 32, 64), (0.55, 0.7, 0.82, 0.88, 0.91))
_MEMBER_IOU = 0.45
_SUPPRESSION_IOU = 0.35
_MISSED_SCORE = 0.07  # of a view that covers a face's size but has no detection of it
_MIN_MERGED_SCORE = 0.2
_MIN_VIEW_LANDMARK_SCORE = 0.31
_MIN_LANDMARK_SCORE = 0.7
_MIN_LANDMARK_FACE_SIZE = 13  # in pixels
_CONFIDENCE_SCORES = (0.27, 0.75)  # the scores that map to the confidences 0 and 1
_MIN_CONFIDENCE = 0.08
_AGREED_CONFIDENCE = 0.55  # the minimum for a detection that matches a model label
_MIN_NEGATIVE_IMAGE_SCORE = 0.85
_TEACHER_LANDMARK_WEIGHT = 0.6
_MAX_HARD_FACE_SCORE = 0.8
_MIN_HARD_FACE_SIZE = 20  # in pixels
_MIN_PRIORITY_CONFIDENCE = 0.12


class LabelQuality(Enum):
    """How far an image's existing labels are trusted."""

    COMPLETE = auto()  # every face is labeled; the teacher only adds landmarks
    TRUSTED = auto()  # the labeled faces are right, but others may be missing
    MODEL = auto()  # a weaker model's; a face that the teacher misses is ignored
    NEGATIVE = auto()  # the image is meant to have no face; only a near-certain detection is one


class MergedDetections(NamedTuple):
    """One detection per face, in the image's pixels."""

    boxes: FloatArray  # (K, 4)
    landmarks: FloatArray  # (K, 5, 2), NaN where unreliable
    scores: FloatArray  # (K,), about 1 for a certain face of any size


def merge_views(detections: ViewDetections) -> MergedDetections:
    """Cluster the detections of all views, and average each cluster's coordinates and scores."""
    rows = np.concatenate(detections.views)
    view = np.repeat(np.arange(len(detections.views)), list(map(len, detections.views)))
    sizes = _compute_sizes(rows[:, 1:5])[:, None] * detections.scale_factors
    is_covered = (sizes >= _VIEW_SIZE_RANGES[:, 0]) & (sizes <= _VIEW_SIZE_RANGES[:, 1])
    order = np.argsort(-rows[:, 0], kind="stable")
    order = order[is_covered[order, view[order]]]
    rows = rows[order]
    view_size = sizes[order, view[order]]
    seed_indices, is_member = _cluster_boxes(rows[:, 1:5])

    scores = is_member * (rows[:, 0] / np.interp(view_size, *_ATTAINABLE_SCORES))
    view_scores = np.stack(
        [scores[:, view[order] == index].max(axis=1, initial=_MISSED_SCORE) for index in range(sizes.shape[1])], axis=1
    )
    is_covered = is_covered[order[seed_indices]]
    scores = (view_scores.max(axis=1) + (view_scores * is_covered).sum(axis=1) / is_covered.sum(axis=1)) / 2
    weights = is_member * (rows[:, 0] ** 3 * view_size.clip(max=48))
    boxes = _average_rows(rows[:, 1:5], weights)
    landmarks = _average_rows(rows[:, 5:], weights * (rows[:, 0] >= _MIN_VIEW_LANDMARK_SCORE)).reshape(-1, 5, 2)
    landmarks[(scores < _MIN_LANDMARK_SCORE) | (_compute_sizes(boxes) < _MIN_LANDMARK_FACE_SIZE)] = np.nan

    # A low-score box inside a high-score face is a part of that face.
    is_inside = compute_intersections(boxes, boxes[scores > 0.7]) > 0.85 * compute_box_areas(boxes)[:, None]
    is_kept = (scores > _MIN_MERGED_SCORE) & ~((scores < 0.6) & is_inside.any(axis=1))
    boxes = clip_boxes(boxes, *detections.image_size)
    is_kept &= get_box_sizes(boxes).min(axis=1) > 0.5
    return MergedDetections(boxes[is_kept], landmarks[is_kept], scores[is_kept])


def _cluster_boxes(boxes: FloatArray) -> tuple[list[int], FloatArray]:
    """Run greedy NMS on `boxes` (K, 4), best first. Return the kept indices (C,) and the membership matrix (C, K)."""
    iou = compute_iou(boxes, boxes)
    np.fill_diagonal(iou, 1)
    is_free = np.ones(len(boxes), bool)
    seed_indices = []
    members = []
    for index in range(len(boxes)):
        if is_free[index]:
            seed_indices.append(index)
            members.append(is_free & (iou[index] > _MEMBER_IOU))
            is_free &= iou[index] <= _SUPPRESSION_IOU
    return seed_indices, np.array(members, np.float32).reshape(len(seed_indices), len(boxes))


def merge_labels(image: LabeledImage, detections: MergedDetections, quality: LabelQuality) -> SoftLabeledImage:
    """Return `image` with its labels, of the given `quality`, combined with the teacher's `detections`."""
    iou = compute_iou(image.boxes, detections.boxes)
    label = np.flatnonzero(iou.max(axis=1, initial=0) > (0.5 if quality is LabelQuality.COMPLETE else 0.35))
    detection = iou[label].argmax(axis=1) if len(label) else label
    if quality is LabelQuality.COMPLETE:
        scores = np.zeros(len(image.boxes))
        scores[label] = detections.scores[detection]
        landmarks = image.landmarks.copy()
        landmarks[label] = np.where(np.isnan(landmarks[label]), detections.landmarks[detection], landmarks[label])
        return SoftLabeledImage.from_image(image, landmarks=landmarks, priorities=_get_priorities(image.boxes, scores))

    is_trusted = quality is LabelQuality.TRUSTED
    confidences = np.interp(detections.scores, _CONFIDENCE_SCORES, (0, 1))
    confidences[confidences < _MIN_CONFIDENCE] = 0
    if quality is LabelQuality.NEGATIVE:
        confidences[detections.scores <= _MIN_NEGATIVE_IMAGE_SCORE] = 0
    is_missed = ~np.isin(np.arange(len(image.boxes)), label)
    detection = detection[~image.ignored[label]]
    label = label[~image.ignored[label]]
    confidences[detection] = np.maximum(confidences[detection], 1 if is_trusted else _AGREED_CONFIDENCE)
    landmarks = detections.landmarks.copy()
    pair = np.stack([landmarks[detection], image.landmarks[label]])
    pair = np.where(np.isnan(pair), pair[::-1], pair)
    landmarks[detection] = _TEACHER_LANDMARK_WEIGHT * pair[0] + (1 - _TEACHER_LANDMARK_WEIGHT) * pair[1]

    # Where the labels are a model's, a low-score box that the teacher misses becomes a hard negative.
    was_ignored = image.ignored[is_missed]
    boxes = np.concatenate([detections.boxes, image.boxes[is_missed]], dtype=np.float32)
    confidences = np.concatenate([confidences, is_trusted | ~was_ignored], dtype=np.float32)
    priorities = _get_priorities(boxes, np.concatenate([detections.scores, np.zeros(len(was_ignored))]))
    return SoftLabeledImage.from_image(
        image,
        boxes=boxes,
        landmarks=np.concatenate([landmarks, image.landmarks[is_missed]], dtype=np.float32),
        ignored=np.concatenate([np.zeros(len(landmarks), bool), was_ignored == is_trusted]),
        confidences=confidences,
        priorities=priorities * confidences.clip(_MIN_PRIORITY_CONFIDENCE) * (quality is not LabelQuality.NEGATIVE),
        origin=None,
    )


def _get_priorities(boxes: FloatArray, scores: FloatArray) -> FloatArray:
    is_hard = (scores < _MAX_HARD_FACE_SCORE) & (_compute_sizes(boxes) > _MIN_HARD_FACE_SIZE)
    return np.where(is_hard, HARD_FACE_PRIORITY, 1).astype(np.float32)


def _compute_sizes(boxes: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt(get_box_sizes(boxes).clip(min=1e-3).prod(axis=1)))


def _average_rows(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the means (C, D) of `rows` (K, D) under `weights` (C, K), or NaN where all weights are zero."""
    totals = weights.sum(axis=1, keepdims=True)
    return np.asarray(weights @ rows / np.where(totals > 0, totals, np.nan))
