"""Detection of faces that are rotated by 90, 180 or 270 degrees."""

import numpy as np

from facespot.arrays import ImageArray
from facespot.detection.backends.base import ForwardPass, InferenceResult
from facespot.detection.boxes import sort_box_corners
from facespot.detection.detections import Detections
from facespot.detection.nms import merge_detections


def run_with_rotations(forward: ForwardPass, nms_iou_threshold: float, padded_image: ImageArray) -> InferenceResult:
    """Run `forward` on the four 90-degree rotations of an image, and merge the results.

    Args:
        nms_iou_threshold: For NMS across rotations. A face keeps the landmarks of its highest-scoring rotation.
        padded_image: (H, W, 3), C-contiguous.

    Returns:
        Detections in pixels of `padded_image`. A larger face is never ruled out.
    """
    merged = forward(padded_image).detections
    for rotation_count in (1, 2, 3):
        rotated_image = rotate_image(padded_image, rotation_count)
        detections = forward(rotated_image).detections
        undo_rotation(detections, rotated_image, rotation_count)
        merged = merge_detections(merged, detections, nms_iou_threshold)
    return InferenceResult(merged)


def rotate_image(image: ImageArray, rotation_count: int) -> ImageArray:
    """Return a C-contiguous copy of `image` (H, W, 3), rotated counterclockwise by `rotation_count` x 90 degrees."""
    packed_pixels = np.ascontiguousarray(image).view("V3")  # NumPy copies 3-byte items several times faster than bytes
    return np.ascontiguousarray(np.rot90(packed_pixels, rotation_count)).view(np.uint8)


def undo_rotation(detections: Detections, rotated_image: ImageArray, rotation_count: int) -> None:
    """Map `detections` in place from a result of `rotate_image` to its input."""
    if not len(detections):
        return
    height, width, _ = rotated_image.shape
    x, y = detections.coordinates.reshape(-1, 2).T
    for _ in range(rotation_count):
        x, y = height - y, x
        height, width = width, height
    detections.coordinates[:] = np.stack([x, y], axis=1).reshape(len(detections), -1)
    detections.boxes[:] = sort_box_corners(detections.boxes)
