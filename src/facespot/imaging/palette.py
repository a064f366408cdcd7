"""Converting an edited frame back to a palette, without changing the pixels that were not edited."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facespot.arrays import ImageArray
from facespot.imaging.frames import Frame

_PALETTE_SIZE = 256
_CHANNEL_WEIGHTS = np.array([1, 1, 1, 1000], np.float32)  # a substitute color must have the same opacity
_COLORS_PER_BLOCK = 4096


def compute_delta_frame(previous: Frame, frame: Frame) -> Frame:
    """Return the opaque `frame` with the pixels that repeat `previous` made transparent.

    A frame that fits one palette is returned as it is if transparency would displace one of its colors.
    """
    is_changed = (frame.colors != previous.colors).any(axis=2, keepdims=True)
    pixels = np.dstack([frame.colors * is_changed, is_changed * np.uint8(255)])
    transparent = np.zeros((1, 4), np.uint8)
    if frame.palette is None:
        return replace(frame, pixels=pixels, mode="RGBA", palette=transparent)
    codes = np.intersect1d(_pack_colors(frame.palette), _pack_colors(pixels))
    if len(codes) == _PALETTE_SIZE:
        return frame
    return replace(frame, pixels=pixels, mode="RGBA", palette=np.vstack([transparent, _unpack_colors(codes)]))


def to_indexed_image(frame: Frame) -> Image.Image:
    """Return an RGB or RGBA `frame` in mode P.

    The colors of `frame.palette` that are still in use stay exact. Free entries go to the most frequent new colors,
    and each remaining one takes the nearest entry.
    """
    assert frame.palette is not None
    codes, inverse, counts = np.unique(_pack_colors(frame.pixels), return_inverse=True, return_counts=True)
    colors = _unpack_colors(codes)
    is_original = np.isin(codes, _pack_colors(frame.palette)) | (colors[:, 3] == 0)
    palette = colors[np.sort(np.lexsort((-counts, ~is_original))[:_PALETTE_SIZE])]
    indices = np.arange(len(colors))
    if len(colors) > _PALETTE_SIZE:
        blocks = np.array_split(colors * _CHANNEL_WEIGHTS, len(colors) // _COLORS_PER_BLOCK + 1)
        weighted_palette = palette * _CHANNEL_WEIGHTS
        indices = np.concatenate([np.abs(block[:, None] - weighted_palette).sum(axis=2).argmin(1) for block in blocks])
    image = Image.fromarray(indices.astype(np.uint8)[inverse].reshape(frame.pixels.shape[:2]))
    image.putpalette(palette[:, :3].tobytes())
    if (alphas := palette[:, 3]).min() < 255:
        is_color_key = np.count_nonzero(alphas < 255) == 1 and alphas.min() == 0
        image.info["transparency"] = int(alphas.argmin()) if is_color_key else alphas.tobytes()
    return image


def to_shared_palette(frames: list[Frame]) -> list[Image.Image]:
    """Return `frames` in mode P with one palette, as APNG needs, or no images if their colors exceed one palette."""
    palettes = [_pack_colors(frame.palette) for frame in frames if frame.palette is not None]
    if len(palettes) < len(frames) or len({frame.pixels.shape for frame in frames}) > 1:
        return []
    if len(codes := np.unique(np.concatenate(palettes))) > _PALETTE_SIZE:
        return []
    stacked = to_indexed_image(
        replace(frames[0], pixels=np.vstack([frame.pixels for frame in frames]), palette=_unpack_colors(codes))
    )
    width, height = frames[0].size
    return [stacked.crop((0, top, width, top + height)) for top in range(0, stacked.height, height)]


def _pack_colors(colors: ImageArray) -> NDArray[np.uint32]:
    """Return RGB or RGBA `colors` (..., C) as one integer each (N,). Every transparent color is 0."""
    rgba = np.full((*colors.shape[:-1], 4), 255, np.uint8)
    rgba[..., : colors.shape[-1]] = colors
    codes: NDArray[np.uint32] = rgba.view("<u4").ravel() * (rgba[..., 3].ravel() > 0)
    return codes


def _unpack_colors(codes: NDArray[np.uint32]) -> ImageArray:
    return codes.astype("<u4").view(np.uint8).reshape(-1, 4)
