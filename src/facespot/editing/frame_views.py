"""The 8-bit RGB views in which a frame's faces can appear: by bit depth, transparency and pixel aspect ratio."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from facespot.arrays import ImageArray
from facespot.imaging.bit_depth import estimate_white_level, scale_to_8_bits, subsample_values
from facespot.imaging.frames import Frame
from facespot.imaging.read import composite_over, decode_image, to_rgb_array

_STRETCH_QUANTILES = (0.02, 0.9)
_MIN_TONAL_RANGE = 1 / 8  # of the white level; 8 bits cannot represent a narrower range well
_STRETCH_HEADROOM = 1.3
_MIN_PIXEL_ASPECT_RATIO = 1.15
_MAX_PIXEL_ASPECT_RATIO = 8  # beyond it, the resolution tags are corrupt
_MAX_UPSCALED_PIXELS = 30_000_000


def generate_frame_views(frame: Frame) -> Iterator[ImageArray]:
    """Yield RGB views (h, w, 3) that each show the whole `frame`. An ordinary photo has one: its own pixels."""
    for view in _generate_color_views(frame):
        yield view
        # Some viewers apply the resolution tags, and others ignore them.
        if size := _get_square_pixel_size(frame):
            yield to_rgb_array(Image.fromarray(view).resize(size, Image.Resampling.BILINEAR))


def _generate_color_views(frame: Frame) -> Iterator[ImageArray]:
    rgb = frame.to_rgb()
    yield rgb
    if frame.pixels.itemsize > 1 and frame.mode != "CMYK":
        low, high = np.quantile(subsample_values(frame.colors), _STRETCH_QUANTILES)
        white_level = estimate_white_level(frame.colors)
        if high > low and (high - low < _MIN_TONAL_RANGE * white_level or low < 0 or high > white_level):
            yield decode_image(scale_to_8_bits(frame.colors, low, low + _STRETCH_HEADROOM * (high - low))).pixels
    if (alpha := frame.alpha) is not None and np.ptp(alpha):
        # Ink on a transparent background has its image in the alpha channel.
        for background in ("white", "black"):
            yield composite_over(rgb, alpha if alpha.itemsize == 1 else scale_to_8_bits(alpha), background)


def _get_square_pixel_size(frame: Frame) -> tuple[int, int] | None:
    """Return the size at which the frame's pixels are square, or None if they nearly are."""
    if frame.dpi is None or not _MIN_PIXEL_ASPECT_RATIO <= max(frame.dpi) / min(frame.dpi) <= _MAX_PIXEL_ASPECT_RATIO:
        return None
    inches = np.divide(frame.size, frame.dpi)
    dpi = max(frame.dpi) if inches.prod() * max(frame.dpi) ** 2 <= _MAX_UPSCALED_PIXELS else min(frame.dpi)
    return max(1, round(inches[0] * dpi)), max(1, round(inches[1] * dpi))
