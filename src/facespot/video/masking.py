"""Masking a frame in its YUV planes, which leaves all other samples, their bit depth and their colors unchanged."""

import re
from functools import partial

import av
import numpy as np

from facespot.arrays import FloatArray, ImageArray
from facespot.editing.masks import MaskStyle, apply_masks
from facespot.video.encoder import FULL_RANGE, convert_to_yuv, select_pixel_format
from facespot.video.geometry import Geometry, get_plane_samples

_PLANAR_YUV_PATTERN = re.compile(r"yuv4\d\dp(1\dle)?")
_BT601_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_LUMA_WEIGHTS = {1: (0.2126, 0.7152, 0.0722), 7: (0.212, 0.701, 0.087), 9: (0.2627, 0.678, 0.0593)}  # by colorspace


def mask_frame(frame: av.VideoFrame, geometry: Geometry, boxes: FloatArray, style: MaskStyle) -> av.VideoFrame:
    """Mask `boxes` (N, 4), in pixels of `geometry.size` and without the margin.

    Returns:
        The masked frame. It is `frame` itself, modified in place, if that is planar YUV or there are no boxes.
    """
    if not len(boxes):
        return frame
    if not _PLANAR_YUV_PATTERN.fullmatch(frame.format.name):
        size = frame.width, frame.height
        pixel_format = select_pixel_format(frame, size, "mp4")
        frame = convert_to_yuv(frame, size, pixel_format, frame.colorspace, frame.color_range)
    frame.make_writable()  # the decoder predicts later frames from the same buffer
    boxes = geometry.scale_boxes(boxes, frame)
    for plane_index in range(3):
        apply_masks(
            geometry.get_upright_view(get_plane_samples(frame, plane_index)[..., None]),
            boxes,
            style,
            image_size=geometry.get_upright_size(frame),
            convert_rgb=partial(_convert_rgb_to_plane, frame=frame, plane_index=plane_index),
        )
    return frame


def _convert_rgb_to_plane(rgb: ImageArray, frame: av.VideoFrame, plane_index: int) -> np.ndarray:
    """Convert `rgb` (h, w, 3) to samples (h, w, 1) of the Y, Cb or Cr plane, in `frame`'s matrix, range and depth."""
    luma_weights = np.array(_LUMA_WEIGHTS.get(frame.colorspace, _BT601_LUMA_WEIGHTS))
    is_full_range = frame.color_range == FULL_RANGE
    if plane_index == 0:
        weights = luma_weights * (1 if is_full_range else 219 / 255)
        offset = 0 if is_full_range else 16
    else:
        channel = 2 if plane_index == 1 else 0
        weights = (np.eye(3)[channel] - luma_weights) / (2 - 2 * luma_weights[channel])
        weights *= 1 if is_full_range else 224 / 255
        offset = 128
    bit_count = frame.format.components[0].bits
    samples = np.rint((rgb @ weights + offset) * 2 ** (bit_count - 8)).clip(0, 2**bit_count - 1)
    return np.asarray(samples[..., None], np.uint16 if bit_count > 8 else np.uint8)
