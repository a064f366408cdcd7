"""Thumbnails of regions. They are rendered on request and never stored."""

import math

import numpy as np

from facespot.arrays import ImageArray
from facespot.detection.boxes import expand_boxes, get_box_sizes
from facespot.detection.faces import Faces
from facespot.editing.crop import DEFAULT_CROP_MARGIN, crop
from facespot.review.regions import Box

_THUMBNAIL_SIZE = 144
_MIN_BOX_SIZE = 28  # a smaller face is recognizable only with more of its surroundings


def get_thumbnail_max_side(box: Box, image_size: tuple[int, int]) -> int:
    """Return the long edge at which to decode an image of `image_size` for a sharp thumbnail of `box`."""
    extent = (1 + 2 * DEFAULT_CROP_MARGIN) * get_box_sizes(np.array(box)).max()
    return math.ceil(max(image_size) * min(1, _THUMBNAIL_SIZE / extent))


def crop_thumbnail(pixels: ImageArray, box: Box, image_size: tuple[int, int]) -> ImageArray:
    """Return a square crop around `box`, from `pixels` (H, W, 3) that may be smaller than `image_size`."""
    padding = np.maximum(_MIN_BOX_SIZE - get_box_sizes(np.array(box)), 0) / 2
    scaled_box = expand_boxes(np.array(box), padding) * pixels.shape[1] / image_size[0]
    return crop(pixels, Faces([scaled_box], [1]), size=_THUMBNAIL_SIZE)[0]
