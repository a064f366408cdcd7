"""The image pyramid and tiling, which extend a network with a maximum face size to any face and image size."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from facespot.arrays import ImageArray
from facespot.detection.backends.base import ForwardPass, InferenceResult
from facespot.detection.boxes import get_box_centers, get_box_sizes
from facespot.detection.detections import NO_DETECTIONS, Detections
from facespot.detection.metadata import ModelMetadata
from facespot.detection.nms import merge_detections
from facespot.imaging.resize import downscale_into

_LEVEL_DOWNSCALE_FACTOR = 4
# These three are ratios to the model's max_face_size.
_LEVEL_OVERLAP_RATIO = 0.6  # a face from this size up is detected on both adjacent levels
_MAX_TRUSTED_SIZE_RATIO = 0.8  # a larger box may be only the center of a face that exceeds max_face_size
_LARGE_FACE_HEAD_RANGE_RATIO = 4.3  # the longest short edge of an image for which the large-face head is reliable
_TILE_SIZE = 2048
_SEAM_MARGIN = 16  # a face centered within this many pixels of a tile border is taken from both tiles, then merged


def detect_on_pyramid(
    forward: ForwardPass, metadata: ModelMetadata, image: ImageArray, input_size: tuple[int, int]
) -> Detections:
    """Run `forward` on successively smaller pyramid levels, until no larger face is possible.

    Args:
        image: (H, W, 3) RGB.
        input_size: The width and height of the first level, at most those of `image`.

    Returns:
        Detections in descending order of score, with coordinates as fractions of the image's width and height.
    """
    merged = NO_DETECTIONS
    min_face_size = 0.0
    max_face_size = metadata.max_face_size
    while True:
        width, height = input_size
        padded_image = _resize_and_pad(image, width, height, metadata.stride)
        detections, may_have_larger_face = _run_tiled(forward, metadata, padded_image)
        # A face may be larger than the image, so the last level is well within the network's range.
        is_last_level = max_face_size is None or min(input_size) <= _LEVEL_OVERLAP_RATIO * max_face_size
        face_sizes = get_box_sizes(detections.boxes).max(axis=1)
        if (
            max_face_size
            and not (is_last_level or may_have_larger_face)
            and min(input_size) <= _LARGE_FACE_HEAD_RANGE_RATIO * max_face_size
        ):
            is_last_level = face_sizes.max(initial=0) <= _MAX_TRUSTED_SIZE_RATIO * max_face_size
        if len(detections):
            size_limit = np.inf if is_last_level else max_face_size
            detections = detections[(face_sizes >= min_face_size) & (face_sizes <= size_limit)]
            detections.normalize(width, height)
            merged = merge_detections(merged, detections, metadata.nms_iou_threshold)
        if is_last_level or max_face_size is None:
            return merged
        image = padded_image[:height, :width]
        min_face_size = _LEVEL_OVERLAP_RATIO * max_face_size / _LEVEL_DOWNSCALE_FACTOR
        input_size = round(width / _LEVEL_DOWNSCALE_FACTOR), round(height / _LEVEL_DOWNSCALE_FACTOR)


def _resize_and_pad(image: ImageArray, width: int, height: int, stride: int) -> ImageArray:
    """Downscale `image` to `width` x `height`, and zero-pad the right and bottom to a multiple of `stride`."""
    shape = (height + -height % stride, width + -width % stride, 3)
    if image.shape == shape == (height, width, 3) and image.flags.c_contiguous:
        return image
    padded_image = np.empty(shape, np.uint8)
    padded_image[height:] = 0
    padded_image[:, width:] = 0
    downscale_into(image, padded_image[:height, :width])
    return padded_image


def _run_tiled(forward: ForwardPass, metadata: ModelMetadata, padded_image: ImageArray) -> InferenceResult:
    """Run `forward` on overlapping tiles, or once if the image is small or the model has no maximum face size."""
    height, width, _ = padded_image.shape
    if metadata.max_face_size is None or height * width <= _TILE_SIZE**2:
        return forward(padded_image)
    margin = metadata.max_face_size // 2 + 2 * _SEAM_MARGIN
    margin += -margin % metadata.stride
    merged = NO_DETECTIONS
    for (top, min_y, max_y, bottom), (left, min_x, max_x, right) in product(
        _iterate_tile_spans(height, margin), _iterate_tile_spans(width, margin)
    ):
        detections = forward(np.ascontiguousarray(padded_image[top:bottom, left:right])).detections
        if len(detections):
            detections.translate(left, top)
            centers = get_box_centers(detections.boxes)
            is_in_tile = np.asarray(((centers >= (min_x, min_y)) & (centers < (max_x, max_y))).all(axis=1))
            merged = merge_detections(merged, detections[is_in_tile], metadata.nms_iou_threshold)
    return InferenceResult(merged)


def _iterate_tile_spans(length: int, margin: int) -> Iterator[tuple[int, float, float, int]]:
    """Yield, for each tile along one axis: its start, the minimum and maximum accepted box center, and its end."""
    for start in range(0, length, _TILE_SIZE):
        end = start + _TILE_SIZE
        min_center = start - _SEAM_MARGIN if start else -np.inf
        max_center = end + _SEAM_MARGIN if end < length else np.inf
        yield max(start - margin, 0), min_center, max_center, end + margin
