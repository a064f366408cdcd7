"""Non-maximum suppression (NMS), across forward passes and for models whose graph has none."""

import numpy as np

from facespot.detection.boxes import compute_iou, get_enclosing_box
from facespot.detection.detections import Detections


def merge_detections(first: Detections, second: Detections, iou_threshold: float) -> Detections:
    """Merge the detections of two forward passes.

    Args:
        first, second: Each in descending order of score, after NMS.
        iou_threshold: Of a pair across `first` and `second` with a higher IoU, the lower score is dropped.

    Returns:
        The remaining detections, in descending order of score.
    """
    if not len(first) or not len(second):
        return first if len(first) else second
    nearby_indices = np.flatnonzero(compute_iou(first.boxes, get_enclosing_box(second.boxes)[None])[:, 0])
    first_indices, second_indices = np.nonzero(compute_iou(first.boxes[nearby_indices], second.boxes) > iou_threshold)
    first_indices = nearby_indices[first_indices]
    is_first_lower = first.scores[first_indices] < second.scores[second_indices]
    is_kept = np.ones(len(first) + len(second), bool)
    is_kept[np.where(is_first_lower, first_indices, len(first) + second_indices)] = False
    return Detections.concatenate([first, second])[is_kept].sort_by_score()


def apply_nms(detections: Detections, iou_threshold: float) -> Detections:
    """Return `detections`, which are in descending order of score, without those that a higher score suppresses."""
    boxes = detections.boxes
    is_kept = np.ones(len(boxes), bool)
    for index in range(len(boxes) - 1):
        if is_kept[index]:
            is_kept[index + 1 :] &= compute_iou(boxes[index : index + 1], boxes[index + 1 :])[0] <= iou_threshold
    return detections[is_kept]


def average_detections(first: Detections, second: Detections, iou_threshold: float, missing_score: float) -> Detections:
    """Average the detections of two views of one image.

    Args:
        first, second: In the same coordinates, each after NMS.
        iou_threshold: Two boxes that are each other's best match are one face if their IoU is higher.
        missing_score: The score assumed in the view that lacks a face.

    Returns:
        Mean scores and score-weighted mean coordinates, in descending order of score.
    """
    averaged = Detections.concatenate([first, second])
    averaged.scores[:] = (averaged.scores + missing_score) / 2
    is_kept = np.ones(len(averaged), bool)
    if len(first) and len(second):
        iou = compute_iou(first.boxes, second.boxes)
        matches = iou.argmax(axis=1)
        is_mutual = iou.argmax(axis=0)[matches] == np.arange(len(first))
        indices = np.flatnonzero(is_mutual & (iou.max(axis=1) > iou_threshold))
        left = first[indices]
        right = second[matches[indices]]
        score_sums = left.scores + right.scores
        averaged.scores[indices] = score_sums / 2
        averaged.coordinates[indices] += (right.coordinates - left.coordinates) * (right.scores / score_sums)[:, None]
        is_kept[len(first) + matches[indices]] = False
    return averaged[is_kept].sort_by_score()
