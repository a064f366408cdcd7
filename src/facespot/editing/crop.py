"""Upright crops around faces."""

import math

import numpy as np
from PIL import Image

from facespot.arrays import ImageArray
from facespot.detection.boxes import get_box_centers, get_box_sizes
from facespot.detection.faces import Faces
from facespot.editing.rescale import rescale_faces
from facespot.imaging.limit import MAX_PIXELS
from facespot.imaging.read import ImageSource, read_visible_image

DEFAULT_CROP_MARGIN = 0.3


def crop(
    image: ImageSource,
    faces: Faces,
    *,
    margin: float = DEFAULT_CROP_MARGIN,
    aspect: float | None = None,
    size: int | tuple[int, int] | None = None,
) -> list[ImageArray]:
    """Crop around each face. For one face only, pass `faces.largest()`.

    At the image's edge a crop moves inward, and it keeps its aspect ratio if the image is too small for it. Nothing is
    padded or stretched.

    Args:
        image: Any source that `read_image` accepts. Transparent pixels are composited over white.
        faces: Faces from a resized copy of `image` are rescaled.
        margin: Added on each side, as a fraction of the box's width and height.
        aspect: Width over height, reached by widening. The default is that of `size`, or else the box's.
        size: The crop's width and height, or its long edge, with a square as the default shape.

    Returns:
        An RGB array (h, w, 3) for each face.

    Raises:
        DataError: `faces` are from an image with another aspect ratio.
    """
    if not -0.5 < margin < math.inf:
        raise ValueError(f"margin must be a finite number over -0.5, got {margin}")
    if aspect is not None and not 0 < aspect < math.inf:
        raise ValueError(f"aspect must be a finite positive number, got {aspect}")
    output_size = None if size is None else parse_crop_size(size)
    if output_size and aspect is None:
        aspect = output_size[0] / output_size[1]
    elif output_size and aspect:
        if not np.isscalar(size):
            raise ValueError("a size with a width and a height already sets the aspect")
        output_size = max(1, round(output_size[0] * min(aspect, 1))), max(1, round(output_size[1] / max(aspect, 1)))

    pixels = read_visible_image(image)
    height, width, _ = pixels.shape
    crops = []
    for box in rescale_faces(faces, width, height).boxes.astype(float):
        extent = np.maximum(get_box_sizes(box) * (1 + 2 * margin), 1)
        if aspect:
            extent = np.maximum(extent, extent[::-1] * (aspect, 1 / aspect))
        extent = np.rint(extent * min(1, width / extent[0], height / extent[1])).clip(min=1)
        corner = np.rint(get_box_centers(box) - extent / 2).clip(0, (width, height) - extent)
        left, top, right, bottom = np.append(corner, corner + extent).astype(int)
        region = pixels[top:bottom, left:right]
        crops.append(
            np.array(Image.fromarray(region).resize(output_size, Image.Resampling.LANCZOS) if output_size else region)
        )
    return crops


def parse_crop_size(size: int | tuple[int, int]) -> tuple[int, int]:
    """Return the width and height for `size`, an edge length or a (width, height) pair.

    Raises:
        ValueError: A dimension is not a positive integer, or the crop would exceed `MAX_PIXELS`.
    """
    extent = np.asarray(size)
    is_numeric = extent.dtype.kind in "iuf"
    if extent.shape not in ((), (2,)) or not is_numeric or not ((extent >= 1) & (extent % 1 == 0)).all():
        raise ValueError(f"size must be a positive integer or a (width, height) pair of them, got {size!r}")
    width, height = map(int, np.broadcast_to(extent, 2))
    if width * height > MAX_PIXELS:
        raise ValueError(f"size must be at most {MAX_PIXELS:,} pixels in total, got {width} x {height}")
    return width, height
