"""Preprocessing and decoding for SCRFD's published ONNX files with landmarks."""

from collections.abc import Sequence

import numpy as np

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.backends.grid import STRIDES, compute_cell_positions, to_padded_tensor
from facespot.detection.detections import Detections

_ANCHORS_PER_CELL = 2


def prepare_scrfd_input(image: ImageArray) -> FloatArray:
    """Convert an RGB `image` (h, w, 3) to the padded and normalized input (1, 3, H, W)."""
    tensor = to_padded_tensor(image)
    tensor -= 127.5
    tensor *= 1 / 128
    return tensor


def decode_scrfd_outputs(outputs: Sequence[FloatArray], input_width: int, threshold: float) -> Detections:
    """Convert the network's outputs to detections.

    Args:
        outputs: Scores (anchors, 1) for each of `STRIDES`, then likewise distances to the left, top, right and bottom
            edges (anchors, 4), and landmark offsets (anchors, 10), in units of the stride. A batch axis is optional.
        input_width: The padded input's width in pixels.
        threshold: The minimum score.

    Returns:
        Detections in pixels of the input, unsorted and before NMS.
    """
    levels = []
    for level, stride in enumerate(STRIDES):
        scores, distances, landmark_offsets = (output.reshape(-1, output.shape[-1]) for output in outputs[level::3])
        if len(indices := np.flatnonzero(scores >= threshold)):
            positions = compute_cell_positions(indices // _ANCHORS_PER_CELL, input_width // stride)
            boxes = np.hstack([positions - distances[indices, :2], positions + distances[indices, 2:]]) * stride
            landmarks = (landmark_offsets[indices] + np.tile(positions, 5)) * stride
            levels.append(Detections.from_arrays(scores[indices, 0], boxes, landmarks))
    return Detections.concatenate(levels)
