"""Estimation of the pixels that an anonymiser masked, from its input and its lossily re-encoded output."""

import cv2
import numpy as np

from facespot.arrays import BoolArray, ImageArray

# Differences are in 8-bit levels. Re-encoding changes single pixels by tens of levels, but preserves local means.
_BLOCK_SIZE = 4
_MIN_BLOCK_CHANGE = 32
_FILL_TOLERANCE = 10
_MIN_FILL_FRACTION = 0.4
_MIN_FILL_CHANGE = 3
_SEED_WINDOWS = ((5, 12), (9, 5))  # window size, and the minimum change of the window's mean
_MAX_GAP = 25
_TEXTURE_WINDOW = 7
_NOISE_VARIANCE = 40


def estimate_mask(original: ImageArray, anonymized: ImageArray) -> BoolArray:
    """Return the pixels of `original` that are masked in `anonymized`.

    A solid fill of any color is located to about one pixel. A blur, a mosaic or an overlay is located approximately,
    because it leaves a smooth region unchanged.

    Args:
        original: (H, W, 3) RGB.
        anonymized: (H, W, 3) RGB.

    Returns:
        (H, W), true for a masked pixel.
    """
    original = np.ascontiguousarray(original)
    anonymized = np.ascontiguousarray(anonymized)
    fill_color = _estimate_fill_color(original, anonymized)
    if fill_color is None:
        return _locate_altered_regions(original, anonymized)
    return _locate_fills(_compute_distance(original, fill_color), _compute_distance(anonymized, fill_color))


def _estimate_fill_color(original: np.ndarray, anonymized: np.ndarray) -> np.ndarray | None:
    """Return the RGB color of the changed blocks, black if no block changed, or None if they have no common color."""
    height, width, _ = original.shape
    size = max(1, width // _BLOCK_SIZE), max(1, height // _BLOCK_SIZE)
    before, after = (
        cv2.resize(image[: size[1] * _BLOCK_SIZE, : size[0] * _BLOCK_SIZE], size, interpolation=cv2.INTER_AREA)
        for image in (original, anonymized)
    )
    is_changed = cv2.cvtColor(cv2.absdiff(before, after), cv2.COLOR_RGB2GRAY) > _MIN_BLOCK_CHANGE
    if not is_changed.any():
        return np.zeros(3)
    colors = after[is_changed]
    median: np.ndarray = np.median(colors, axis=0)
    distances = _compute_distance(colors[None], median)
    if (_compute_distance(colors[None], np.zeros(3)) <= _FILL_TOLERANCE).mean() >= _MIN_FILL_FRACTION / 2:
        return np.zeros(3)  # the blocks of a small fill straddle its edge, which biases the median
    return median if (distances <= _FILL_TOLERANCE / 4).mean() >= _MIN_FILL_FRACTION else None


def _compute_distance(image: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return the luma-weighted absolute difference (H, W) of each pixel from `color`."""
    return cv2.cvtColor(cv2.absdiff(image, (*color.tolist(), 0)) if color.any() else image, cv2.COLOR_RGB2GRAY)  # type: ignore[call-overload]


def _locate_fills(before: np.ndarray, after: np.ndarray) -> BoolArray:
    """Locate solid fills from the distances (H, W) to the fill color, `before` and `after` anonymising."""
    seeds = np.zeros(before.shape, bool)
    for window, min_change in _SEED_WINDOWS:
        mean_before, mean_after = (cv2.blur(distance, (window, window)) for distance in (before, after))
        seeds |= (mean_after <= mean_before // 4) & (cv2.subtract(mean_before, mean_after) >= min_change)
    if not seeds.any():
        return seeds
    before, after = (cv2.blur(distance, (3, 3)) for distance in (before, after))
    has_moved = (after <= before // 2) & (cv2.subtract(before, after) >= _MIN_FILL_CHANGE)
    has_moved = cv2.morphologyEx(has_moved.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool)
    # A pixel that had the fill color anyway counts only if it lies between pixels that moved to that color.
    return _complete_regions(has_moved, seeds, has_moved | (after <= _FILL_TOLERANCE))


def _locate_altered_regions(original: np.ndarray, anonymized: np.ndarray) -> BoolArray:
    """Locate the regions whose residual is large relative to their contrast; a codec's residual is not."""
    before, after = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) for image in (original, anonymized))
    window = _TEXTURE_WINDOW, _TEXTURE_WINDOW
    variance = cv2.blur(before * before, window) - cv2.blur(before, window) ** 2
    residual = cv2.blur((before - after) ** 2, window)
    is_altered = residual > variance / 3 + _NOISE_VARIANCE
    seeds = residual > variance / 2 + 5 * _NOISE_VARIANCE
    regions = _complete_regions(is_altered, seeds, np.ones_like(seeds))
    return cv2.erode(regions.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)  # the window dilated them


def _complete_regions(evidence: BoolArray, seeds: BoolArray, allowed: BoolArray) -> BoolArray:
    """Join `evidence` across short gaps, and return the convex hulls that contain `seeds`, within `allowed`."""
    kernel = np.ones((_MAX_GAP, _MAX_GAP), np.uint8)
    joined = cv2.morphologyEx(evidence.view(np.uint8), cv2.MORPH_CLOSE, kernel).view(np.uint8) & allowed
    regions = np.zeros_like(joined)
    for contour in cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        if seeds[top : top + height, left : left + width].any():
            cv2.fillConvexPoly(regions, cv2.convexHull(contour), (1,))
    # Clipping a hull to `allowed` can detach pixels that were dark anyway.
    count, labels = cv2.connectedComponents(regions & allowed, connectivity=4)
    has_seed = np.zeros(count, bool)
    has_seed[labels[seeds]] = True
    has_seed[0] = False
    return np.asarray(has_seed.take(labels))
