"""Weighted sampling of images, faces and hard negatives from a window of the image sequence."""

import numpy as np

from facespot.arrays import FloatArray, IndexArray
from facespot.detection.boxes import get_box_centers, get_box_sizes


class Regions:
    """`boxes` (K, 4) in image order, `counts[i]` of them in image i.

    Attributes:
        image_index: (K,), the image of each box.
        centers: (K, 2).
        extents: (K, 2), widths and heights.
        sizes: (K,), sqrt(w h).
    """

    def __init__(self, counts: IndexArray, boxes: FloatArray) -> None:
        self.counts = counts
        self._starts = np.cumsum(counts) - counts
        self.image_index = np.repeat(np.arange(len(counts)), counts)
        boxes = np.nan_to_num(boxes.astype(float))
        self.centers = get_box_centers(boxes)
        self.extents = np.maximum(get_box_sizes(boxes), 0.1)
        self.sizes = np.sqrt(self.extents.prod(axis=1))

    def get_regions(self, image_index: IndexArray) -> tuple[IndexArray, IndexArray]:
        """For every region of the images `image_index`, return its image's position in that array, and its index."""
        position, offset = expand_counts(self.counts[image_index])
        return position, self._starts[image_index][position] + offset


class WindowDistribution:
    """A distribution over items in image order, `counts[i]` of them in image i, with the given `weights`.

    One cumulative sum serves every window, so the time per sample is logarithmic in the size of the dataset.
    """

    def __init__(self, counts: IndexArray, weights: FloatArray) -> None:
        self._cumulative = np.concatenate([[0], weights.cumsum(dtype=float)])
        self._image_cumulative = self._cumulative[np.concatenate([[0], counts.cumsum()])]

    @property
    def is_empty(self) -> bool:
        """Whether every weight is zero."""
        return bool(self._cumulative[-1] == 0)

    def sample_items(self, window: range, count: int, rng: np.random.Generator) -> IndexArray:
        """Return `count` indices of items in the images of `window`, or none if all their weights are zero."""
        image_count = len(self._image_cumulative) - 1
        total = self._cumulative[-1]
        start = window.start % image_count
        wrap_count, stop = divmod(start + len(window), image_count)
        low = self._image_cumulative[start]
        high = self._image_cumulative[stop] + wrap_count * total
        if high <= low:
            return np.empty(0, int)
        return np.asarray(np.searchsorted(self._cumulative, rng.uniform(low, high, count) % total, side="right") - 1)


def expand_counts(counts: IndexArray) -> tuple[IndexArray, IndexArray]:
    """For `counts[i]` items in group i, return each item's group and its index within the group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def sample_log_uniform(
    low: FloatArray | float, high: FloatArray | float, count: int, rng: np.random.Generator
) -> FloatArray:
    """Return `count` values whose logarithms are uniform between those of `low` and `high`."""
    return low * (high / low) ** rng.random(count)
