"""The mapping between a video's stored frames and the upright image that a player displays."""

import threading
from dataclasses import dataclass
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from facespot.arrays import FloatArray, ImageArray
from facespot.imaging.resize import compute_downscaled_size

_thread_state = threading.local()


def reformat_frame(frame: av.VideoFrame, width: int, height: int, pixel_format: str, **options: Any) -> av.VideoFrame:
    """Scale and convert `frame`. A scaler is slow to create and not thread-safe, so each thread keeps its own."""
    scaler: VideoReformatter = vars(_thread_state).setdefault(pixel_format, VideoReformatter())
    return scaler.reformat(frame, width, height, pixel_format, interpolation="AREA", threads=1, **options)


def get_plane_samples(frame: av.VideoFrame, plane_index: int) -> np.ndarray:
    """Return a (H, W) view of one plane of a planar, little-endian `frame`, as uint8 or uint16."""
    plane = frame.planes[plane_index]
    dtype = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    return np.asarray(plane).view(dtype).reshape(plane.height, -1)[:, : plane.width]


@dataclass(frozen=True)
class Geometry:
    """A stream's size and orientation. Boxes refer to its first frame, upright, with its stored pixels.

    Attributes:
        stored_size: The first frame's width and height, before rotation.
        pixel_aspect: A stored pixel's displayed width over its height.
        display_matrix: FFmpeg's 3 x 3 display matrix, if the stream has one.
        is_transposed: The matrix's nearest multiple of 90 degrees exchanges the axes.
        steps: The x and y direction after that exchange: 1, or -1 for a flipped axis.
    """

    stored_size: tuple[int, int]
    pixel_aspect: float = 1.0
    display_matrix: tuple[int, ...] | None = None
    is_transposed: bool = False
    steps: tuple[int, int] = (1, 1)

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Self:
        stored_size = frame.width, frame.height
        if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls(stored_size, pixel_aspect)
        matrix = tuple(np.frombuffer(bytes(side_data), np.int32).tolist())
        a, b, _, c, d, *_ = matrix  # (x, y) is displayed at (a x + c y, b x + d y)
        is_transposed = abs(b) > abs(a)
        x_scale, y_scale = (c, b) if is_transposed else (a, d)
        return cls(
            stored_size, pixel_aspect, matrix, is_transposed, (-1 if x_scale < 0 else 1, -1 if y_scale < 0 else 1)
        )

    @property
    def size(self) -> tuple[int, int]:
        """The first frame's upright width and height."""
        return self.stored_size[::-1] if self.is_transposed else self.stored_size

    def get_upright_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return `frame`'s upright width and height, which differ from `size` after a size change."""
        return (frame.height, frame.width) if self.is_transposed else (frame.width, frame.height)

    def get_upright_view(self, array: np.ndarray) -> np.ndarray:
        """Return a writable, upright view of the stored rows and columns in `array` (H, W, ...)."""
        return (array.swapaxes(0, 1) if self.is_transposed else array)[:: self.steps[1], :: self.steps[0]]

    def to_rgb(self, frame: av.VideoFrame, max_side: int | None = None) -> ImageArray:
        """Return `frame` as upright RGB (H, W, 3), at `size` or downscaled from it to a long edge of `max_side`."""
        width, height = compute_downscaled_size(*self.stored_size, max_side)
        return self.get_upright_view(reformat_frame(frame, width, height, "rgb24").to_ndarray())

    def scale_boxes(self, boxes: FloatArray, frame: av.VideoFrame) -> FloatArray:
        """Convert `boxes` (N, 4) from pixels of `size` to pixels of the upright `frame`."""
        scaled: FloatArray = boxes * np.tile(np.divide(self.get_upright_size(frame), self.size), 2)
        return scaled
