"""Decoding for YuNet's published ONNX files, whose input is `to_padded_tensor` of a BGR image."""

from collections.abc import Sequence

import numpy as np

from facespot.arrays import FloatArray
from facespot.detection.backends.grid import STRIDES, compute_cell_positions
from facespot.detection.boxes import cxcywh_to_xyxy
from facespot.detection.detections import Detections


def decode_yunet_outputs(outputs: Sequence[FloatArray], input_width: int, threshold: float) -> Detections:
    """Convert the network's outputs to detections.

    Args:
        outputs: Class scores (1, cells, 1) for each of `STRIDES`, then likewise objectness (1, cells, 1), boxes
            (1, cells, 4) as center offset and log size, and landmark offsets (1, cells, 10), in units of the stride.
        input_width: The padded input's width in pixels.
        threshold: The minimum score, which is the geometric mean of the class score and the objectness.

    Returns:
        Detections in pixels of the input, unsorted and before NMS.
    """
    levels = []
    for level, stride in enumerate(STRIDES):
        class_scores, objectness, box_deltas, landmark_offsets = (output[0] for output in outputs[level::3])
        squared_scores = (class_scores * objectness).ravel()
        if len(indices := np.flatnonzero(squared_scores >= threshold**2)):
            positions = compute_cell_positions(indices, input_width // stride)
            deltas = box_deltas[indices]
            boxes = cxcywh_to_xyxy(np.hstack([positions + deltas[:, :2], np.exp(deltas[:, 2:])])) * stride
            landmarks = (landmark_offsets[indices] + np.tile(positions, 5)) * stride
            levels.append(Detections.from_arrays(np.sqrt(squared_scores[indices]), boxes, landmarks))
    return Detections.concatenate(levels)
