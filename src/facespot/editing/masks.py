"""Mask styles, and applying them to boxes in an array."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image, ImageColor

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.boxes import clip_boxes, expand_boxes, get_box_sizes, is_empty_box, round_boxes_outward
from facespot.imaging.frames import convert_rgb_to_channels, read_frame
from facespot.imaging.read import ImageSource

MaskMethod = Literal["fill", "blur", "mosaic"]
MaskShape = Literal["box", "ellipse"]
ColorConverter = Callable[[ImageArray], np.ndarray]
MASK_METHODS: tuple[MaskMethod, ...] = get_args(MaskMethod)
MASK_SHAPES: tuple[MaskShape, ...] = get_args(MaskShape)
DEFAULT_MASK_MARGIN = 0.2
_CELL_COUNT = 4  # along the long edge of a blur or mosaic, at any face size
_MIN_CELL_SIZE = 4
# The ellipse's axes relative to the box mask's sides. At 1.13 the areas are equal; the rest makes up for the corners.
_ELLIPSE_SCALE = 1.22
_SOFT_EDGE_RATIO = 0.2  # of the ellipse's semi-axes
_MAX_OVERLAY_EDGE = 1024


@dataclass(frozen=True)
class MaskStyle:
    """The appearance of a mask. Every method hides the same area for the same boxes, margin and shape.

    Args:
        method: "fill" paints `color`. "blur" and "mosaic" keep at most 4 x 4 mean colors.
        margin: Added on each side of a box, as a fraction of its longer side.
        shape: "box", or "ellipse", which contains the whole box and has at least the box mask's area. A blurred or
            mosaic ellipse fades out beyond the masked area.
        color: The fill color: RGB from 0 to 255, a CSS color name, or "#rrggbb".
        image: An image that is stretched over each mask. The mask shows through its transparent parts.

    Attributes:
        rgb: `color` as RGB.
        overlay: `image`, decoded as RGBA.

    Raises:
        ValueError: A parameter is out of range.
        ImageError: `image` cannot be read.
    """

    method: MaskMethod = "fill"
    margin: float = DEFAULT_MASK_MARGIN
    shape: MaskShape = "box"
    color: tuple[int, int, int] | str = field(default=(0, 0, 0), compare=False)
    image: ImageSource | None = field(default=None, compare=False, repr=False)
    rgb: tuple[int, ...] = field(init=False, repr=False)
    overlay: Image.Image | None = field(init=False, hash=False, repr=False)

    def __post_init__(self) -> None:
        if self.method not in MASK_METHODS:
            raise ValueError(f"method must be one of {', '.join(MASK_METHODS)}, got {self.method!r}")
        if self.shape not in MASK_SHAPES:
            raise ValueError(f"shape must be one of {', '.join(MASK_SHAPES)}, got {self.shape!r}")
        if not 0 <= self.margin < math.inf:
            raise ValueError(f"margin must be a finite number, 0 or more, got {self.margin}")
        object.__setattr__(self, "rgb", _parse_color(self.color))
        object.__setattr__(self, "overlay", None if self.image is None else _load_overlay(self.image))

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-ready values that identify the style. `image` is the SHA-256 of the overlay's pixels, or None."""
        digest = None if self.overlay is None else hashlib.sha256(self.overlay.tobytes()).hexdigest()
        return {
            "method": self.method,
            "margin": self.margin,
            "shape": self.shape,
            "color": [*self.rgb],
            "image": digest,
        }


def apply_masks(
    pixels: np.ndarray,
    boxes: FloatArray,
    style: MaskStyle,
    *,
    image_size: tuple[int, int] | None = None,
    convert_rgb: ColorConverter | None = None,
) -> None:
    """Mask `boxes` in `pixels`, in place.

    Args:
        pixels: (H, W, C) of any numeric type: an image, or one plane of a video frame. It may be a strided view.
        boxes: (N, 4) xyxy, without the margin. They may extend beyond the image.
        style: The masks' appearance.
        image_size: The width and height of the image that `boxes` refer to, if `pixels` has another resolution, as a
            chroma plane does. Masks are rounded outward to whole samples.
        convert_rgb: Converts uint8 RGB (h, w, 3) to the values of `pixels` (h, w, C), for the fill color and the
            overlay. The default assumes gray, gray and alpha, RGB or RGBA, over the full range of the type.
    """
    if not len(boxes):
        return
    height, width, channel_count = pixels.shape
    convert_rgb = convert_rgb or partial(convert_rgb_to_channels, channel_count=channel_count, dtype=pixels.dtype)
    color = convert_rgb(np.array([[style.rgb]], np.uint8)).astype(pixels.dtype)
    bounds = compute_mask_bounds(boxes, style)
    if image_size is not None:
        bounds = bounds * np.tile(np.divide((width, height), image_size), 2)
    soft_edge_ratio = _SOFT_EDGE_RATIO if style.shape == "ellipse" and style.method != "fill" else 0
    outer_bounds = expand_boxes(bounds, soft_edge_ratio / 2 * get_box_sizes(bounds))
    windows = clip_boxes(round_boxes_outward(outer_bounds), width, height)
    is_visible = ~is_empty_box(windows)
    for mask_bounds, window in zip(bounds[is_visible], windows[is_visible].astype(int), strict=True):
        left, top, right, bottom = window
        region = pixels[top:bottom, left:right]
        local_bounds = mask_bounds - (left, top, left, top)
        mask = color if style.method == "fill" else _average_cells(region, style.method)
        if style.overlay is not None:
            overlay = _warp_overlay(style.overlay, local_bounds, right - left, bottom - top)
            mask = _blend_pixels(mask, convert_rgb(overlay[..., :3]), overlay[..., 3] / np.float32(255))
        if style.shape == "box":
            _assign_pixels(region, mask)
            continue
        radii = _compute_ellipse_radii(local_bounds, right - left, bottom - top)
        opacity = np.clip(1 - (radii - 1) / soft_edge_ratio, 0, 1) if soft_edge_ratio else radii <= 1
        region[...] = _blend_pixels(region, mask, opacity)


def compute_mask_bounds(boxes: FloatArray, style: MaskStyle) -> FloatArray:
    """Return the bounding boxes (N, 4) of the areas that `style` hides for `boxes` (N, 4), not rounded or clipped."""
    boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
    sizes = get_box_sizes(boxes)
    padding = style.margin * sizes.max(axis=1, keepdims=True)
    if style.shape == "ellipse":
        padding = (np.maximum(_ELLIPSE_SCALE * (sizes + 2 * padding), math.sqrt(2) * sizes) - sizes) / 2
    return expand_boxes(boxes, padding)


def _parse_color(color: tuple[int, int, int] | str) -> tuple[int, ...]:
    rgb = ImageColor.getrgb(color.strip()) if isinstance(color, str) else tuple(color)
    if len(rgb) != 3 or not all(isinstance(value, int | np.integer) and 0 <= value <= 255 for value in rgb):
        raise ValueError(f"color must be a color name, #rrggbb, or three integers from 0 to 255, got {color!r}")
    return tuple(map(int, rgb))


def _load_overlay(source: ImageSource) -> Image.Image:
    overlay = read_frame(source).to_8_bit_color().to_pil_image().convert("RGBA")
    overlay.thumbnail((_MAX_OVERLAY_EDGE, _MAX_OVERLAY_EDGE))
    return overlay


def _warp_overlay(overlay: Image.Image, bounds: FloatArray, width: int, height: int) -> ImageArray:
    """Return an RGBA window (height, width, 4), transparent except for `overlay` stretched over `bounds`."""
    left, top, right, bottom = bounds = round_boxes_outward(bounds)
    window = np.zeros((height, width, 4), np.uint8)
    visible = clip_boxes(bounds, width, height).astype(int)
    if (size := get_box_sizes(visible)).all():
        source_box = (visible - (left, top, left, top)) / np.tile((right - left, bottom - top), 2)
        source_box *= np.tile(overlay.size, 2)
        resized = overlay.resize(tuple(size), Image.Resampling.BILINEAR, tuple(source_box), reducing_gap=2)
        window[visible[1] : visible[3], visible[0] : visible[2]] = np.asarray(resized)
    return window


def _compute_ellipse_radii(bounds: FloatArray, width: int, height: int) -> FloatArray:
    """Return (height, width) normalized radii: at most 1 for each pixel that touches the ellipse in `bounds`."""
    squared_distances = []
    for length, start, end in ((width, *bounds[0::2]), (height, *bounds[1::2])):
        distances = np.maximum(np.abs(np.arange(length) + 0.5 - (start + end) / 2) - 0.5, 0)
        squared_distances.append((distances / max((end - start) / 2, 1e-6)).astype(np.float32) ** 2)
    radii: FloatArray = np.sqrt(squared_distances[0] + squared_distances[1][:, None])
    return radii


def _average_cells(region: np.ndarray, method: MaskMethod) -> np.ndarray:
    """Return `region` (h, w, C) reduced to a few cells' mean colors and upscaled again."""
    height, width, _ = region.shape
    cell_size = max(max(height, width) / _CELL_COUNT, _MIN_CELL_SIZE)
    grid_size = max(1, round(width / cell_size)), max(1, round(height / cell_size))
    resampling = Image.Resampling.BILINEAR if method == "blur" else Image.Resampling.NEAREST
    averaged = np.empty(region.shape, region.dtype)
    for index, channel in enumerate(np.moveaxis(region, 2, 0)):
        plane = Image.fromarray(channel if channel.dtype == np.uint8 else np.nan_to_num(channel.astype(np.float32)))
        averaged[..., index] = plane.resize(grid_size, Image.Resampling.BOX).resize((width, height), resampling)
    return averaged


def _blend_pixels(background: np.ndarray, foreground: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Return `foreground` over `background`, each (h, w, C) or one color (1, 1, C), at `opacity` (h, w) from 0 to 1."""
    dtype = background.dtype
    channel_count = background.shape[2]
    # With whole rows as the last axis, NumPy's inner loop is long.
    lower, upper = (
        np.tile(layer[0, 0], opacity.shape[1]) if layer.shape[:2] == (1, 1) else layer.reshape(len(layer), -1)
        for layer in (background, foreground)
    )
    weights = np.stack([opacity] * channel_count, axis=2).reshape(len(opacity), -1)
    if weights.dtype == bool:
        blended = np.where(weights, upper, lower)
    elif dtype.kind == "f":  # the positions of NaNs can outline a face
        blended = np.where(weights == 1, 0, lower) * (1 - weights) + upper * weights
    else:
        blended = np.rint(lower * (1 - weights) + upper * weights)
    return blended.astype(dtype, copy=False).reshape(*opacity.shape, channel_count)


def _assign_pixels(region: np.ndarray, values: np.ndarray) -> None:
    """Like `region[...] = values`, but a row at a time for one color, which NumPy would copy a sample at a time."""
    region[0] = values[0]
    region[1:] = region[0] if len(values) == 1 else values[1:]
