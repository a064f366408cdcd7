"""Downscaling, at a cost that depends more on the output size than on the source size."""

from functools import lru_cache

import numpy as np

from facespot.arrays import ImageArray, IndexArray

_BAND_BYTES = 1 << 18  # source rows are processed in bands of this size, which stay in the CPU cache


def compute_downscaled_size(width: int, height: int, max_side: int | None) -> tuple[int, int]:
    """Return the width and height after downscaling the long edge to `max_side`. It never upscales."""
    if max_side is None or max(width, height) <= max_side:
        return width, height
    scale = max_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def downscale_image(image: ImageArray, max_side: int | None) -> ImageArray:
    """Return `image` (H, W, 3) downscaled until its long edge is `max_side`, or `image` itself if it fits."""
    height, width, _ = image.shape
    new_width, new_height = compute_downscaled_size(width, height, max_side)
    if (new_width, new_height) == (width, height):
        return image
    downscaled = np.empty((new_height, new_width, 3), np.uint8)
    downscale_into(image, downscaled)
    return downscaled


def downscale_into(source: ImageArray, target: ImageArray) -> None:
    """Fill `target` (h, w, 3), whose rows are contiguous, with a downscaled `source` (H, W, 3).

    Each output pixel is the mean of four source pixels, near the centers of its quadrants. At exactly a third (1080p to
    640, 4K to 1280) it is the center pixel, as in bilinear resizing.
    """
    height, width, _ = target.shape
    if source.shape == target.shape:
        _copy_pixels(source, target)
        return
    swap_channels = source.strides[2] < 0  # a view of a BGR array, whose rows NumPy would copy a byte at a time
    if swap_channels:
        source = source[..., ::-1]
    upper_rows, lower_rows = _compute_taps(source.shape[0], height)
    gap, columns = _compute_column_indices(source.shape[1], width, swap_channels)
    target_rows = target.reshape(height, 3 * width)
    row_length = 3 * source.shape[1]
    band_height = min(height, max(1, _BAND_BYTES // row_length))
    # Gathering columns is the slow step, so it runs once, on each row followed by its means across `gap` bytes.
    buffers = np.empty((5, band_height, row_length), np.uint8)
    joined_buffer = buffers[3:].reshape(band_height, 2, row_length)
    for top in range(0, height, band_height):
        band = slice(top, top + band_height)
        row_count = min(band_height, height - top)
        rows, other, scratch = buffers[:3, :row_count]
        _gather_rows(source, upper_rows[band], rows)
        if upper_rows is not lower_rows:
            _gather_rows(source, lower_rows[band], other)
            _halve_difference(rows, other, scratch)
            rows |= other
            rows -= scratch  # the mean, rounded up
        if gap:
            left = rows.ravel()[:-gap]
            right = rows.ravel()[gap:]
            _halve_difference(left, right, scratch.ravel()[:-gap])
            np.bitwise_and(left, right, out=other.ravel()[:-gap])
            joined = joined_buffer[:row_count]
            joined[:, 0] = rows
            np.add(other, scratch, out=joined[:, 1])  # the mean, rounded down
            rows = joined.reshape(row_count, -1)
        rows.take(columns, axis=1, out=target_rows[band], mode="wrap")


def _copy_pixels(source: ImageArray, target: ImageArray) -> None:
    if source.strides[1:] != (3, 1):
        for channel in range(3):
            target[..., channel] = source[..., channel]
    else:
        target[...] = source


def _gather_rows(source: ImageArray, indices: IndexArray, out: ImageArray) -> None:
    if source.flags.c_contiguous:  # `take` would copy any other source whole
        source.reshape(len(source), -1).take(indices, axis=0, out=out, mode="clip")
    else:
        out[...] = source[indices].reshape(out.shape)


def _halve_difference(first: ImageArray, second: ImageArray, out: ImageArray) -> None:
    """Store (first ^ second) // 2: the 8-bit mean is `first | second` minus it, or `first & second` plus it."""
    np.bitwise_xor(first, second, out=out)
    out //= 2


@lru_cache(32)
def _compute_taps(source_length: int, length: int) -> tuple[IndexArray, IndexArray]:
    """Return the two source indices of each output index on one axis: the same array twice if they are equal."""
    quarters = np.arange(length) * 4
    if source_length in (length, 3 * length):
        centers = (quarters + 2) * source_length // (4 * length)
        return centers, centers
    return (quarters + 1) * source_length // (4 * length), (quarters + 3) * source_length // (4 * length)


@lru_cache(32)
def _compute_column_indices(source_width: int, width: int, swap_channels: bool) -> tuple[int, IndexArray]:
    """Return the byte gap between averaged pixels, and each output byte's index in a row followed by those means."""
    left, right = _compute_taps(source_width, width)
    gap = 0 if left is right else max(1, source_width // width // 2)
    pixels = np.where(left == right, left, source_width + (left + right - gap + np.arange(width) % 2) // 2)
    channels = np.array([2, 1, 0] if swap_channels else [0, 1, 2])
    return 3 * gap, (3 * pixels[:, None] + channels).ravel()
