"""Decoded images in the memory of the training device."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from facespot.arrays import ImageArray, IndexArray
from facespot.datasets.annotations import LabeledImage
from facespot.imaging.read import read_image
from facespot.parallel import count_usable_cpus, map_in_order

LEVEL_COUNT = 5
_MAX_HOST_BYTES = 4 << 30
_MAX_REFILL_BYTES = 4 << 20  # per image of `refill_count`, so that decoding large photos does not dominate a step
_RESERVED_DEVICE_BYTES = 24 << 30  # for the networks and their activations
_MIN_DEVICE_FRACTION = 0.25  # of the free memory


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy `array` to `device`. On CUDA the copy is queued from pinned memory, so that the host does not wait."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def get_memory_limit(device: torch.device) -> int:
    """Return the bytes that decoded images may take on `device`."""
    if device.type != "cuda":
        return _MAX_HOST_BYTES
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info(device)[0]
    return max(int(_MIN_DEVICE_FRACTION * free_bytes), free_bytes - _RESERVED_DEVICE_BYTES)


def compute_level_bytes(sizes: IndexArray) -> IndexArray:
    """Return the bytes (images, LEVEL_COUNT) of each pyramid level, for widths and heights `sizes` (images, 2)."""
    level_sizes = -(-sizes[:, None].astype(np.int64) // 2 ** np.arange(LEVEL_COUNT)[:, None])
    return np.asarray(3 * level_sizes.prod(axis=2))


class ImageStore:
    """A ring buffer of image pyramids, which holds a window of consecutive images of an endlessly repeated sequence.

    A window is a range of positions in that sequence; position `p` is image `p % len(images)`. If all images fit,
    the window never moves and each image is decoded once.

    Args:
        images: The sequence, already shuffled.
        sizes: (images, 2), their widths and heights.
        device: Where the pixels are stored.
        max_count: The maximum number of images in a window.
        max_bytes: The maximum size of a window, unless one image alone exceeds it.

    Attributes:
        pixels: The uint8 buffer. Each pyramid level is stored row by row, with interleaved RGB.
        window_size: The number of images in every window.
    """

    def __init__(
        self, images: Sequence[LabeledImage], sizes: IndexArray, device: torch.device, max_count: int, max_bytes: int
    ) -> None:
        self._images = images
        level_bytes = compute_level_bytes(sizes)
        self._level_offsets = level_bytes.cumsum(axis=1) - level_bytes
        self._offsets = np.concatenate([[0], np.tile(level_bytes.sum(axis=1), 2).cumsum()])
        counts = range(1, min(max_count, len(images)) + 1)
        self.window_size = max(1, bisect_right(counts, max_bytes, key=self._get_max_window_bytes))
        self._capacity = self._get_max_window_bytes(self.window_size)
        # An image that starts near the end overhangs it instead of wrapping. Interpolation reads one row further.
        overhang = self._get_max_window_bytes(1) + 3 * int(sizes[:, 0].max()) + 6
        self.pixels = torch.empty(self._capacity + overhang, dtype=torch.uint8, device=device)
        self._loaded_positions = np.full(len(images), -1)
        self._window_start = 0
        self._thread_count = count_usable_cpus() if device.type == "cuda" else torch.get_num_threads()

    def _get_max_window_bytes(self, window_size: int) -> int:
        return int((self._offsets[window_size:] - self._offsets[:-window_size]).max())

    def get_window(self, step: int, refill_count: int) -> range:
        """Return the window of `step`, if each step replaces `refill_count` images, or fewer if they are large."""
        mean_bytes = int(self._offsets[-1]) / (2 * len(self._images))
        refill_rate = min(refill_count * min(1, _MAX_REFILL_BYTES / mean_bytes), self.window_size)
        start = 0 if self.window_size == len(self._images) else int(step * refill_rate)
        return range(start, start + self.window_size)

    def load_images(self, image_index: IndexArray, window: range) -> IndexArray:
        """Decode those of the images `image_index` (K,), all in `window`, that are not in the buffer.

        Returns:
            (K, LEVEL_COUNT), the index in `pixels` at which each pyramid level starts.
        """
        if window.start < self._window_start:  # later windows may have overwritten this one
            self._loaded_positions[:] = -1
        self._window_start = window.start
        image_count = len(self._images)
        positions = window.start + (image_index - window.start) % image_count
        offsets = positions // image_count * self._offsets[image_count] + self._offsets[image_index]
        addresses = offsets % self._capacity

        is_missing = self._loaded_positions[image_index] != positions
        missing = dict(zip(image_index[is_missing].tolist(), addresses[is_missing].tolist(), strict=True))
        pyramids = map_in_order(_decode_pyramid, [self._images[index] for index in missing], self._thread_count)
        for address, pyramid in zip(missing.values(), pyramids, strict=True):
            self.pixels[address : address + len(pyramid)] = to_device(pyramid, self.pixels.device)
        self._loaded_positions[image_index] = positions
        return np.asarray(addresses[:, None] + self._level_offsets[image_index])


def _decode_pyramid(image: LabeledImage) -> ImageArray:
    """Return the concatenated bytes of the image and of its successive halvings."""
    levels = [read_image(image.source)]
    level = Image.fromarray(levels[0])
    for _ in range(LEVEL_COUNT - 1):
        level = level.reduce(2)
        levels.append(np.asarray(level))
    return np.concatenate(levels, axis=None)
