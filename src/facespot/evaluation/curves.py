"""Precision-recall curves, and the matching of detections to labelled faces."""

from typing import NamedTuple

import numpy as np

from facespot.arrays import BoolArray, FloatArray, IndexArray
from facespot.detection.boxes import compute_iou

_INCLUSIVE_OFFSET = np.array([0, 0, 1, 1])


class Curve(NamedTuple):
    """The points (N,) of a plot, with its axis labels."""

    x: FloatArray
    y: FloatArray
    x_label: str = "recall"
    y_label: str = "precision"


def find_nearest_faces(detected: FloatArray, labeled: FloatArray, *, inclusive: bool) -> tuple[IndexArray, FloatArray]:
    """Find the labelled box with the highest IoU for each detection.

    Args:
        detected: (N, 4) boxes.
        labeled: (M, 4) boxes.
        inclusive: The pixels x2 and y2 belong to a box.

    Returns:
        The indices (N,) into `labeled`, and the IoU (N,). Both are 0 if M is 0.
    """
    if not len(labeled):
        return np.zeros(len(detected), int), np.zeros(len(detected))
    iou = compute_iou(detected + _INCLUSIVE_OFFSET * inclusive, labeled + _INCLUSIVE_OFFSET * inclusive)
    return iou.argmax(axis=1), iou.max(axis=1)


def match_detections(face_indices: IndexArray, is_close: BoolArray, ignored: BoolArray) -> tuple[BoolArray, BoolArray]:
    """Classify one image's detections, which are in descending order of score.

    Args:
        face_indices: (N,) each detection's nearest face.
        is_close: (N,), true if their IoU reaches the protocol's threshold.
        ignored: (M,), true for a face whose detections are neither true nor false positives.

    Returns:
        Masks (N,) of the true positives (the first detection of each face), and of the false positives.
    """
    is_ignored = is_close & ignored[face_indices] if len(ignored) else is_close
    candidates = np.flatnonzero(is_close & ~is_ignored)
    is_true = np.zeros(len(face_indices), bool)
    is_true[candidates[np.unique(face_indices[candidates], return_index=True)[1]]] = True
    return is_true, ~is_true & ~is_ignored


def compute_precision_recall(true_positives: IndexArray, false_positives: IndexArray, face_count: int) -> Curve:
    """Return the curve for cumulative counts (N,), without the points that have no detection."""
    totals = true_positives + false_positives
    return Curve(true_positives[totals > 0] / max(face_count, 1), true_positives[totals > 0] / totals[totals > 0])


def compute_ranked_curve(scores: FloatArray, is_true: BoolArray, is_false: BoolArray, face_count: int) -> Curve:
    """Return the precision-recall curve for detections (N,) in any order, as `match_detections` classified them."""
    order = np.argsort(-scores, kind="stable")
    return compute_precision_recall(is_true[order].cumsum(), is_false[order].cumsum(), face_count)


def compute_average_precision(curve: Curve) -> float:
    """Return the area under the monotone envelope of `curve`, as in PASCAL VOC from 2010."""
    envelope = np.maximum.accumulate(curve.y[::-1])[::-1]
    return float(np.diff(curve.x, prepend=0) @ envelope)
