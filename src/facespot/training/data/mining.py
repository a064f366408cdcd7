"""Labels derived from a network's detections: hard negatives, and landmarks for faces that have none."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from facespot.arrays import BoolArray, FloatArray
from facespot.datasets.annotations import LabeledImage
from facespot.detection.boxes import compute_box_areas, compute_iou
from facespot.detection.detector import Detector
from facespot.training.export.write import export_model
from facespot.training.process_group import ProcessGroup
from facespot.training.weights import Weights

_MIN_SCORE = 0.15
_INPUT_SIZE = 640
_MIN_SIZE = 12  # in pixels; labels, especially model labels, omit many smaller faces
_MAX_COUNT_PER_IMAGE = 6


def create_detector(weights: Weights, calibration: Tensor | None, threshold: float, input_size: int = 1280) -> Detector:
    """Export `weights` to a temporary model and open it.

    Args:
        weights: The network in its current state.
        calibration: uint8 images (N, H, W, 3) for int8, which is about 15 times faster than training; None for float.
        threshold: The minimum score.
        input_size: The maximum long edge in pixels.
    """
    with tempfile.TemporaryDirectory() as directory:
        export_model(weights, Path(directory, "model.onnx"), calibration, verify=False)
        return Detector(Path(directory, "model.onnx"), threshold, input_size)


def mine_hard_negatives(
    weights: Weights, images: Sequence[LabeledImage], calibration: Tensor, process_group: ProcessGroup
) -> FloatArray:
    """Detect false positives in `images`, sharded over `process_group`.

    Returns:
        (K, 6): image index, score and xyxy box, in image order.
    """
    shard = np.array_split(np.arange(len(images)), process_group.size)[process_group.rank]
    detections = create_detector(weights, calibration, _MIN_SCORE, _INPUT_SIZE).detect_many(
        images[index].source for index in shard
    )
    rows = [np.empty((0, 6))]
    for index, faces in zip(shard, detections, strict=True):
        is_unmatched = compute_iou(faces.boxes, images[index].boxes).max(axis=1, initial=0) < 0.15
        hard_negatives = faces[is_unmatched & (compute_box_areas(faces.boxes) >= _MIN_SIZE**2)][:_MAX_COUNT_PER_IMAGE]
        rows.append(np.column_stack([np.full(len(hard_negatives), index), hard_negatives.scores, hard_negatives.boxes]))
    return np.concatenate(process_group.gather_items(np.concatenate(rows, dtype=np.float32)))


def get_landmark_mask(images: Sequence[LabeledImage]) -> BoolArray:
    """Return a mask (faces,) of the non-ignored faces of `images` that have landmarks."""
    return np.concatenate([np.isfinite(image.landmarks[~image.ignored, 0, 0]) for image in images])


def is_missing_most_landmarks(images: Sequence[LabeledImage]) -> bool:
    """Return whether under half of the non-ignored faces have landmarks."""
    has_landmarks = get_landmark_mask(images)
    return 2 * int(has_landmarks.sum()) < len(has_landmarks)


def predict_missing_landmarks(weights: Weights, images: Sequence[LabeledImage]) -> FloatArray:
    """Return (faces, 5, 2) for all `images`: the labeled landmarks, or else those of the matching detection."""
    landmarks = []
    detections = create_detector(weights, None, _MIN_SCORE).detect_many(image.source for image in images)
    for image, faces in zip(images, detections, strict=True):
        landmarks.append(image_landmarks := image.landmarks.copy())
        if len(faces):
            ious = compute_iou(image.boxes, faces.boxes)
            filled = np.isnan(image_landmarks[:, 0, 0]) & (ious.max(axis=1) > 0.3)
            image_landmarks[filled] = faces.landmarks[ious.argmax(axis=1)[filled]]
    return np.concatenate(landmarks)


def replace_landmarks(images: Sequence[LabeledImage], landmarks: FloatArray) -> list[LabeledImage]:
    """Return copies of `images` with `landmarks` (faces, 5, 2), given in image order."""
    chunks = np.split(landmarks, np.cumsum([len(image.boxes) for image in images])[:-1])
    return [replace(image, landmarks=chunk) for image, chunk in zip(images, chunks, strict=True)]
