"""The images that inference runs on: a frame as a player displays it, deinterlaced and with square pixels."""

import av
import numpy as np
from PIL import Image

from facespot.arrays import BoolArray, ImageArray
from facespot.detection.faces import Faces
from facespot.imaging.resize import compute_downscaled_size
from facespot.video.geometry import Geometry, reformat_frame

_MAX_PIXEL_ASPECT = 4.0
_MAX_DARK_LEVEL = 48  # of 255
_COMB_CELL_HEIGHT = 8
_COMB_CELL_WIDTH = 8
_MIN_COMB_AMPLITUDE = 5  # in gray levels
_COMB_DILATION_RADIUS = 2  # in cells
# Interlaced footage often loses its flag when it is transcoded, so combing is also measured without the flag.
_MIN_UNFLAGGED_COMBED_FRACTION = 0.002


def create_views(frame: av.VideoFrame, geometry: Geometry, max_side: int | None = None) -> list[ImageArray]:
    """Return `frame` as upright RGB images (H, W, 3) with square pixels: one, or one for each field if it is combed.

    Args:
        max_side: Downscale the long edge to this. None keeps all of the frame's resolution.
    """
    pixel_aspect = min(max(geometry.pixel_aspect, 1 / _MAX_PIXEL_ASPECT), _MAX_PIXEL_ASPECT)
    size = compute_downscaled_size(
        round(frame.width * max(pixel_aspect, 1)), round(frame.height / min(pixel_aspect, 1)), max_side
    )
    combed_cells = _find_combed_cells(frame)
    if combed_cells is None:
        images = [_convert_to_rgb(frame, *size)]
    else:
        interlaced = _convert_to_rgb(frame, frame.width, frame.height)
        images = [_deinterlace_frame(interlaced, combed_cells, parity) for parity in (0, 1)]
        if size != (frame.width, frame.height):
            images = [np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)) for image in images]
    return [geometry.get_upright_view(image) for image in images]


def scale_faces(faces: Faces, size: tuple[int, int]) -> Faces:
    """Return `faces`, whose `image_size` is known, in pixels of an image of `size`."""
    if faces.image_size is None or faces.image_size == size:
        return faces
    scale = np.divide(size, faces.image_size)
    return Faces(faces.boxes * np.tile(scale, 2), faces.scores, faces.landmarks * scale, size)


def _convert_to_rgb(frame: av.VideoFrame, width: int, height: int) -> ImageArray:
    """Convert to 8 bits. A dark frame of a higher bit depth is brightened first, so that its low bits are kept."""
    pixels: np.ndarray = reformat_frame(frame, width, height, "rgb24").to_ndarray()
    if frame.format.components[0].bits > 8 and (level := np.quantile(pixels[::16, ::16], 0.99)) < _MAX_DARK_LEVEL:
        high_depth_pixels = reformat_frame(frame, width, height, "rgb48le").to_ndarray()
        pixels = np.minimum(high_depth_pixels // int(level + 2), 255).astype(np.uint8)
    return pixels


def _find_combed_cells(frame: av.VideoFrame) -> BoolArray | None:
    """Return a mask (rows, columns) of the cells in which the two fields differ, or None for a progressive frame."""
    row_count = frame.height // _COMB_CELL_HEIGHT
    column_count = frame.width // _COMB_CELL_WIDTH
    if not row_count or not column_count:
        return None
    has_luma_plane = frame.format.name.startswith("yuv") and frame.format.is_planar
    if not has_luma_plane or frame.format.components[0].bits > 8:
        frame_luma = reformat_frame(frame, frame.width, frame.height, "gray").planes[0]
    else:
        frame_luma = frame.planes[0]
    luma = np.asarray(frame_luma).reshape(frame.height, -1)
    columns = luma[: row_count * _COMB_CELL_HEIGHT, : column_count * _COMB_CELL_WIDTH : _COMB_CELL_WIDTH]
    cells = columns.astype(np.int16).reshape(row_count, _COMB_CELL_HEIGHT, column_count)
    differences = cells[:, 1:] - cells[:, :-1]
    # Combing alternates in every row of a cell, where an edge or a thin line changes only a few rows.
    differences[:, 1::2] *= -1
    amplitudes = np.maximum(differences.min(axis=1), -differences.max(axis=1))
    is_combed: BoolArray = amplitudes >= _MIN_COMB_AMPLITUDE
    # Noise alternates by chance, but not with one sign in two cells above each other.
    is_positive = differences[:, 0] > 0
    pair_count = np.count_nonzero(is_combed[1:] & is_combed[:-1] & (is_positive[1:] == is_positive[:-1]))
    min_fraction = 0 if frame.interlaced_frame else _MIN_UNFLAGGED_COMBED_FRACTION
    return is_combed if pair_count > min_fraction * is_combed.size else None


def _deinterlace_frame(interlaced: ImageArray, combed_cells: BoolArray, parity: int) -> ImageArray:
    """Return `interlaced` with the rows of `parity` doubled around `combed_cells`. Other pixels are unchanged."""
    height, width, _ = interlaced.shape
    window = 2 * _COMB_DILATION_RADIUS + 1
    padded = np.pad(combed_cells, (_COMB_DILATION_RADIUS, _COMB_DILATION_RADIUS + 1))
    dilated = np.lib.stride_tricks.sliding_window_view(padded, (window, window)).any(axis=(2, 3))
    is_replaced = dilated.repeat(3 * _COMB_CELL_WIDTH, axis=1).repeat(_COMB_CELL_HEIGHT // 2, axis=0)
    image = interlaced.copy()
    row_pairs = image[: height // 2 * 2].reshape(-1, 2, 3 * width)
    np.copyto(row_pairs[:, 1 - parity], row_pairs[:, parity].copy(), where=is_replaced[: height // 2, : 3 * width])
    return image
