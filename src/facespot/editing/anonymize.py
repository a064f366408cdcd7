"""Anonymizing one image or image file."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from facespot.arrays import FloatArray, ImageArray
from facespot.atomic import write_atomically
from facespot.detection.boxes import clip_boxes, round_boxes_outward
from facespot.detection.detections import Detections
from facespot.detection.detector import Detector
from facespot.detection.faces import Faces
from facespot.detection.nms import merge_detections
from facespot.editing.frame_views import generate_frame_views
from facespot.editing.masks import MaskMethod, MaskStyle, apply_masks, compute_mask_bounds
from facespot.editing.policy import MaskingPolicy
from facespot.editing.rescale import rescale_faces
from facespot.errors import DataError, OutputError
from facespot.imaging.frames import Frame, read_frame, read_frames
from facespot.imaging.read import ImageSource
from facespot.imaging.sources import EncodedSource, describe_source
from facespot.imaging.write import encode_copy, get_output_format, validate_quality
from facespot.output_paths import check_output_path

_VIEW_IOU_THRESHOLD = 0.5
_MAX_ALPHA_RESIDUAL = 1.5  # in sample values: the rounding error of a gradient


def anonymize(
    image: ImageSource,
    faces: Faces | None = None,
    *,
    policy: MaskingPolicy | None = None,
    style: MaskStyle | None = None,
    method: MaskMethod | None = None,
    margin: float | None = None,
    bgr: bool = False,
) -> ImageArray:
    """Mask every face in a copy of an image.

    Args:
        image: Any source that `read_image` accepts.
        faces: The faces to mask, in place of those that `policy` detects. Faces from a resized copy are rescaled.
        policy: Finds the faces. The default is `MaskingPolicy()`.
        style: The masks' appearance. The default is a black box.
        method, margin: Override these fields of `style`.
        bgr: An array, and so the result, is in OpenCV's channel order.

    Returns:
        An upright uint8 RGB array (H, W, 3), or RGBA (H, W, 4) if the image has transparency.

    Raises:
        ImageError: `image` cannot be read.
        DataError: `faces` are from an image with another aspect ratio.
    """
    style = _override_style(style, method, margin)
    frame = read_frame(image)
    is_array = isinstance(image, np.ndarray)
    if is_array and frame.alpha is not None and not frame.alpha.any():  # the fourth channel is padding
        masked = anonymize(frame.colors, faces, policy=policy, style=style, bgr=bgr)
        return np.dstack([masked, np.zeros_like(masked[..., 0])])
    if bgr and is_array:
        _swap_red_and_blue(frame.colors)
    faces = find_frame_faces(frame, policy or MaskingPolicy()) if faces is None else rescale_faces(faces, *frame.size)
    frame = frame.to_8_bit_color()
    mask_frame(frame, faces.boxes, style)
    if bgr and is_array:
        _swap_red_and_blue(frame.colors)
    return frame.pixels


def anonymize_file(
    source: EncodedSource,
    target: str | os.PathLike[str] | IO[bytes],
    *,
    faces: Sequence[Faces] | Faces | None = None,
    detector: Detector | None = None,
    policy: MaskingPolicy | None = None,
    style: MaskStyle | None = None,
    method: MaskMethod | None = None,
    margin: float | None = None,
    format: str | None = None,
    quality: int | None = None,
    keep_metadata: bool = False,
    overwrite: bool = False,
) -> list[Faces]:
    """Write an upright copy of an image file with the faces of every frame masked.

    The copy keeps transparency, bit depth, the color profile, the resolution and a 360-degree projection. Nothing is
    written unless the whole copy is encoded.

    Args:
        source: A path, a file's bytes, or a binary file object.
        target: A path, or a binary file object that is written at its position and left open.
        faces: The faces to mask, one `Faces` for each frame, in place of those that the policy detects.
        detector: Short for `policy=MaskingPolicy(detector)`: it supplies the model and the thread count only.
        policy: Finds the faces. The default is `MaskingPolicy()`.
        style: The masks' appearance. The default is a black box.
        method, margin: Override these fields of `style`.
        format: The output format as a suffix, such as "jpg". The default is the suffix of a path, and the source's
            format for a file object (JPEG for HEIC).
        quality: A lossy encoder's quality, from 1 to 100. The default keeps the copy near the source's size.
        keep_metadata: Also keep the EXIF tags, including the location, but never a thumbnail, preview or depth map.
        overwrite: Replace `target` if it exists.

    Returns:
        The masked faces of each frame, in pixels of the copy.

    Raises:
        ImageError: `source` cannot be read.
        DataError: `faces` do not match the number of frames or their aspect ratio.
        OutputError: `target` is `source`, exists while `overwrite` is off, or cannot store the image.
    """
    if detector and policy:
        raise ValueError("pass either detector or policy; MaskingPolicy(detector) combines them")
    style = _override_style(style, method, margin)
    validate_quality(quality)
    target_name = _validate_target(source, target, overwrite)
    suffix = Path(target).suffix if format is None and isinstance(target, str | os.PathLike) else format
    format_name = None if suffix is None else get_output_format(target_name, suffix)
    sequence = read_frames(source, keep_exif=keep_metadata)
    if faces is None:
        policy = policy or MaskingPolicy(detector)
        frame_faces = [find_frame_faces(frame, policy) for frame in sequence.frames]
    else:
        frame_faces = _match_faces_to_frames(faces, sequence.frames, describe_source(source))
    for frame, masked_faces in zip(sequence.frames, frame_faces, strict=True):
        mask_frame(frame, masked_faces.boxes, style)
    content = encode_copy(sequence, format_name or sequence.format.replace("HEIF", "JPEG"), target_name, quality)
    if isinstance(target, str | os.PathLike):
        write_atomically(Path(target), content)
    else:
        target.write(content)
    return frame_faces


def find_faces_in_file(
    source: EncodedSource, policy: MaskingPolicy | None = None, *, candidates: bool = False
) -> list[Faces]:
    """Return the result of `find_frame_faces` for each frame of an image file, without writing a copy."""
    policy = policy or MaskingPolicy()
    return [find_frame_faces(frame, policy, candidates=candidates) for frame in read_frames(source).frames]


def find_frame_faces(frame: Frame, policy: MaskingPolicy, *, candidates: bool = False) -> Faces:
    """Find the faces to mask in every view of `frame`.

    Args:
        candidates: Also return the faces that score from `policy.candidate_threshold` to `policy.threshold`.

    Returns:
        The faces in descending order of score, in pixels of `frame`.
    """
    width, height = frame.size
    merged = None
    for view in generate_frame_views(frame):
        detections = Detections.from_faces(policy.find_candidates(view) if candidates else policy.find_faces(view))
        detections.scale(width / view.shape[1], height / view.shape[0])
        merged = detections if merged is None else merge_detections(merged, detections, _VIEW_IOU_THRESHOLD)
    assert merged is not None
    return merged.sort_by_score().to_faces(frame.size)


def mask_frame(frame: Frame, boxes: FloatArray, style: MaskStyle) -> None:
    """Mask `boxes` (N, 4) in `frame`, in place, and clear the colors of its fully transparent pixels.

    The alpha channel is masked too, except where it is flat or a gradient and so cannot show a face.

    Raises:
        DataError: A box has a coordinate that is not finite, or its corners in the wrong order.
    """
    boxes = np.asarray(boxes, float).reshape(-1, 4)
    if (is_invalid := ~np.isfinite(boxes).all(axis=1) | (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        raise DataError(f"a box must be finite x1, y1, x2, y2 with x1 <= x2 and y1 <= y2, got {boxes[is_invalid][0]}")
    frame.clear_transparent_pixels()
    convert_rgb = frame.create_rgb_converter()
    if (alpha := frame.alpha) is None:
        apply_masks(frame.pixels, boxes, style, convert_rgb=convert_rgb)
        return
    windows = clip_boxes(round_boxes_outward(compute_mask_bounds(boxes, style)), *frame.size).astype(int)
    is_smooth = np.array([_is_gradient(alpha[top:bottom, left:right]) for left, top, right, bottom in windows], bool)
    apply_masks(frame.colors, boxes[is_smooth], style, convert_rgb=lambda rgb: convert_rgb(rgb)[..., :-1])
    apply_masks(frame.pixels, boxes[~is_smooth], style, convert_rgb=convert_rgb)


def _is_gradient(values: np.ndarray) -> bool:
    """Return whether `values` (h, w) are the sum of a function of x and a function of y."""
    if not values.size:
        return True
    residuals = values - values.mean(axis=0, dtype=np.float32)
    return bool(np.abs(residuals - residuals.mean(axis=1, keepdims=True)).max() <= _MAX_ALPHA_RESIDUAL)


def _swap_red_and_blue(colors: np.ndarray) -> None:
    if colors.shape[2] == 3:
        red = colors[..., 0].copy()
        colors[..., 0] = colors[..., 2]
        colors[..., 2] = red


def _override_style(style: MaskStyle | None, method: MaskMethod | None, margin: float | None) -> MaskStyle:
    fields: dict[str, Any] = {"method": method, "margin": margin}
    overrides = {name: value for name, value in fields.items() if value is not None}
    if style is None:
        return MaskStyle(**overrides)
    return replace(style, image=style.overlay, **overrides) if overrides else style


def _validate_target(source: EncodedSource, target: str | os.PathLike[str] | IO[bytes], overwrite: bool) -> str:
    """Raise `OutputError` if `target` must not be written, and otherwise return its name for error messages."""
    if isinstance(target, str | os.PathLike):
        source_path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        is_path = isinstance(source_path, str | os.PathLike)
        check_output_path(Path(target), Path(source_path) if source_path and is_path else None, overwrite)
        return os.fspath(target)
    if isinstance(target, io.TextIOBase) or not hasattr(target, "write"):
        raise OutputError(f"target must be a path or a binary file object, got {type(target).__name__}")
    if target is source:
        raise OutputError("target is the same file object as source, which is never overwritten")
    return str(getattr(target, "name", "the target file object"))


def _match_faces_to_frames(faces: Sequence[Faces] | Faces, frames: list[Frame], name: str) -> list[Faces]:
    frame_faces = [faces] if isinstance(faces, Faces) else faces
    if len(frame_faces) != len(frames):
        raise DataError(f"{name}: has {len(frames)} frames, but faces were given for {len(frame_faces)}")
    try:
        return [rescale_faces(given, *frame.size) for given, frame in zip(frame_faces, frames, strict=True)]
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
