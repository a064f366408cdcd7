"""Samples of more than 8 bits: decoding 16-bit color, which Pillow truncates, and scaling them to 8 bits."""

import sys

import numpy as np
from PIL import Image, ImageFile

from facespot.arrays import FloatArray, ImageArray

_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_INTEGER_WHITE_LEVELS = (2**8, 2**10, 2**12, 2**16)
_MAX_UNIT_FLOAT = 8  # floats from 0 to 1 overshoot in highlights and after sharpening
_SAMPLED_EDGE = 256
_BAND_SAMPLE_COUNT = 1 << 20


def is_16_bit_color(image: Image.Image) -> bool:
    """Return whether the current frame, not yet decoded, has 16 bits in each of three or four channels.

    It is False for an animated PNG, whose frames Pillow composites in 8 bits.
    """
    tiles = getattr(image, "tile", None)
    if not tiles or _get_raw_mode(tiles[0])[:-1] not in ("RGB;16", "RGBA;16", "CMYK;16"):
        return False
    return image.format == "TIFF" or not getattr(image, "is_animated", False)


def switch_to_low_bytes(image: ImageFile.ImageFile) -> None:
    """Reverse the declared byte order of 16-bit color, so that Pillow decodes each sample's low byte."""
    for index, tile in enumerate(image.tile):
        raw_mode = _get_raw_mode(tile)[:-1] + _OPPOSITE_BYTE_ORDER[_get_raw_mode(tile)[-1]]
        args = (raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
        image.tile[index] = tile._replace(args=args)


def subsample_values(values: np.ndarray) -> FloatArray:
    """Return the finite samples (N,) of `values` (H, W, ...) on a coarse grid, with N >= 1."""
    samples = values[:: values.shape[0] // _SAMPLED_EDGE + 1, :: values.shape[1] // _SAMPLED_EDGE + 1].astype(float)
    finite: FloatArray = samples[np.isfinite(samples)]
    return finite if finite.size else np.zeros(1)


def estimate_white_level(values: np.ndarray) -> float:
    """Return the narrowest usual range that contains nearly all `values`: 1 for floats, or 8, 10, 12 or 16 bits."""
    brightest = float(np.quantile(subsample_values(values), 0.999))
    if values.dtype.kind == "f" and brightest <= _MAX_UNIT_FLOAT:
        return 1
    return next((level for level in _INTEGER_WHITE_LEVELS if brightest <= level), brightest)


def scale_to_8_bits(values: np.ndarray, black_level: float = 0, white_level: float | None = None) -> ImageArray:
    """Map `black_level` to 0 and `white_level` to 256, and clip. The default `white_level` is estimated."""
    scale = 256 / ((estimate_white_level(values) if white_level is None else white_level) - black_level)
    scaled = np.empty(values.shape, np.uint8)
    row_count = max(1, _BAND_SAMPLE_COUNT // values[0].size)
    for top in range(0, len(values), row_count):
        band = (values[top : top + row_count] - np.float32(black_level)) * np.float32(scale)
        if values.dtype.kind == "f":
            np.nan_to_num(band, copy=False, posinf=0)
        scaled[top : top + row_count] = band.clip(0, 255, out=band)
    return scaled


def _get_raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args if isinstance(tile.args, str) or not tile.args else tile.args[0])
