"""Views of an image that reveal faces after one ordinary adjustment: mirroring, brightening, averaging, panning."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from facespot.arrays import ImageArray
from facespot.detection.boxes import clip_boxes, sort_box_corners
from facespot.detection.detections import Detections

DetectFunction = Callable[[ImageArray], Detections]

_MIRRORED_LANDMARK_ORDER = [1, 0, 2, 4, 3]
_SAMPLED_ROW_COUNT = 96
_MAX_LOW_CONTRAST_RANGE = 56  # gray levels between the 1st and 90th percentiles
_MAX_CONTRAST_GAIN = 24.0
_STRETCHED_RANGE = 190
_DITHER_RUN_LENGTH = 32
_MIN_DITHER_AMPLITUDE = 45  # the mean difference between adjacent pixels along a run, in gray levels
_MIN_DITHERED_FRACTION = 0.004
_DITHER_DOWNSCALE_FACTORS = (2, 4, 8)
_MIN_VIEW_EDGE = 24


def detect_in_adjusted_views(detect: DetectFunction, image: ImageArray) -> Iterator[Detections]:
    """Run `detect` on each adjusted view that `image` (H, W, 3) calls for. An ordinary photo calls for none.

    Yields:
        Each view's detections, in pixels of `image`.
    """
    height, width, _ = image.shape
    sampled_rows = image[:: max(1, height // _SAMPLED_ROW_COUNT)]
    brightness = np.maximum(np.maximum(sampled_rows[..., 0], sampled_rows[..., 1]), sampled_rows[..., 2])
    if (lookup_table := _compute_contrast_stretch(brightness)) is not None:
        yield detect(np.asarray(Image.fromarray(image).point(lookup_table * 3)))
    if _is_dithered(brightness):
        for factor in _DITHER_DOWNSCALE_FACTORS:
            if min(height, width) >= factor * _MIN_VIEW_EDGE:
                detections = detect(np.asarray(Image.fromarray(image).reduce(factor)))
                detections.scale(factor, factor)
                yield detections
    if abs(width - 2 * height) <= 1 and height >= _MIN_VIEW_EDGE:
        yield _detect_across_seam(detect, image)


def detect_mirrored(detect: DetectFunction, image: ImageArray) -> Detections:
    """Run `detect` on the mirror image of `image` (H, W, 3), and return the detections in pixels of `image`."""
    detections = detect(np.asarray(Image.fromarray(image).transpose(Image.Transpose.FLIP_LEFT_RIGHT)))
    detections.scale(-1, 1)
    detections.translate(image.shape[1], 0)
    detections.boxes[:] = sort_box_corners(detections.boxes)
    detections.landmarks[:] = detections.landmarks[:, _MIRRORED_LANDMARK_ORDER]
    return detections


def _compute_contrast_stretch(brightness: ImageArray) -> list[int] | None:
    """Return a lookup table that stretches a dark or washed-out image's tones, or None for any other image."""
    cumulative_counts = np.bincount(brightness[:, ::4].ravel(), minlength=256).cumsum()
    low, high = np.searchsorted(cumulative_counts, np.array([0.01, 0.9]) * cumulative_counts[-1])
    if high - low > _MAX_LOW_CONTRAST_RANGE:
        return None
    gain = min(_STRETCHED_RANGE / max(high - low, 1), _MAX_CONTRAST_GAIN)
    lookup_table: list[int] = ((np.arange(256) - low) * gain).clip(0, 255).round().astype(int).tolist()
    return lookup_table


def _is_dithered(brightness: ImageArray) -> bool:
    """Return whether part of the image alternates from pixel to pixel, as dithering, halftones and heavy noise do."""
    differences = np.abs(np.diff(brightness.astype(np.int16), axis=1))
    run_count = differences.shape[1] // _DITHER_RUN_LENGTH
    if not run_count:
        return False
    runs = differences[:, : run_count * _DITHER_RUN_LENGTH].reshape(-1, _DITHER_RUN_LENGTH)
    return bool((runs.sum(axis=1) > _MIN_DITHER_AMPLITUDE * _DITHER_RUN_LENGTH).mean() > _MIN_DITHERED_FRACTION)


def _detect_across_seam(detect: DetectFunction, panorama: ImageArray) -> Detections:
    """Detect the faces that cross from a 360-degree image's right edge to its left edge, as one box on each side."""
    height, width, _ = panorama.shape
    seam_x = width // 5
    detections = detect(np.hstack([panorama[:, -seam_x:], panorama[:, :seam_x]]))
    parts = []
    for x_offset in (-seam_x, width - seam_x):
        part = detections[(detections.boxes[:, 0] < seam_x) & (detections.boxes[:, 2] > seam_x)]
        part.translate(x_offset, 0)
        part.boxes[:] = clip_boxes(part.boxes, width, height)
        parts.append(part)
    return Detections.concatenate(parts).sort_by_score()
