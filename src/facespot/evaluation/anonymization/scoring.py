"""Mask recall and false masks of any anonymiser, measured on its output images or video."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

import cv2
import numpy as np

from facespot.arrays import BoolArray, FloatArray, ImageArray
from facespot.detection.boxes import clip_boxes, cxcywh_to_xyxy, get_box_centers, get_box_sizes, round_boxes_outward
from facespot.detection.faces import Faces
from facespot.errors import DataError
from facespot.evaluation.anonymization.estimation import estimate_mask
from facespot.imaging.read import read_image
from facespot.parallel import count_usable_cpus, map_in_order

REFERENCE_MIN_SCORE = 0.2  # masks are not false around a reference model's detections from this score
_REFERENCE_REQUIRED_SCORE = 0.5
_CORE_FRACTION = 0.7
_MIN_MASKED_FRACTION = 0.9
_NEIGHBORHOOD_SCALE = 2.5
_MAX_TIME_OFFSET = 0.75  # in frame intervals
_MAX_PADDING = 16  # encoders round a frame's size up to whole macroblocks


class ReferenceFaces(NamedTuple):
    """The faces of one image or frame.

    Attributes:
        boxes: (N, 4) x1 y1 x2 y2. A mask on any of them is not false.
        required: (N,), true for a face that must be masked.
    """

    boxes: FloatArray
    required: BoolArray

    @classmethod
    def from_detections(cls, faces: Faces) -> Self:
        """Require the detections with a score of 0.5 or more, and allow masks on those with 0.2 or more."""
        faces = faces[faces.scores >= REFERENCE_MIN_SCORE]
        return cls(faces.boxes, faces.scores >= _REFERENCE_REQUIRED_SCORE)


class MaskScore(NamedTuple):
    """The metrics of one image or frame. `exposed_boxes` is (N, 4), and the area ratios are fractions of the image."""

    face_count: int
    exposed_boxes: FloatArray
    false_mask_count: int
    false_mask_area_ratio: float
    masked_area_ratio: float


def score_mask(mask: BoolArray, reference: ReferenceFaces) -> MaskScore:
    """Measure the masked pixels `mask` (H, W) against the `reference` faces."""
    boxes = reference.boxes.astype(float)
    centers = get_box_centers(boxes)
    sizes = get_box_sizes(boxes).clip(min=0)
    cores = np.rint(cxcywh_to_xyxy(np.hstack([centers, np.maximum(_CORE_FRACTION * sizes, 1.01)])))
    # A face whose core is outside the image has no pixel to expose.
    is_masked = [core.sum() >= _MIN_MASKED_FRACTION * core.size for core in _iterate_regions(mask, cores)]
    exposed_boxes = boxes[reference.required & ~np.array(is_masked, bool)]
    face_count = int(reference.required.sum())
    if not mask.any():
        return MaskScore(face_count, exposed_boxes, 0, 0.0, 0.0)

    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    touches_face = np.zeros(label_count, bool)
    for region in _iterate_regions(labels, boxes):
        touches_face[region] = True
    far_mask = mask.copy()
    squares = cxcywh_to_xyxy(np.hstack([centers, _NEIGHBORHOOD_SCALE * np.maximum(sizes, sizes[:, ::-1])]))
    for region in _iterate_regions(far_mask, squares):
        region[:] = False
    false_ratio, masked_ratio = (float(np.count_nonzero(pixels) / mask.size) for pixels in (far_mask, mask))
    return MaskScore(face_count, exposed_boxes, int((~touches_face[1:]).sum()), false_ratio, masked_ratio)


def score_images(
    originals: Sequence[Path], outputs: Sequence[Path], references: Sequence[ReferenceFaces]
) -> Iterator[MaskScore]:
    """Yield the score of each anonymised file in `outputs`. The three sequences are parallel.

    Raises:
        DataError: An output's size differs from its original's.
    """

    def score_image(item: tuple[Path, Path, ReferenceFaces]) -> MaskScore:
        original_path, output_path, reference = item
        return _score_pixels(read_image(original_path), read_image(output_path), reference, output_path)

    return map_in_order(score_image, zip(originals, outputs, references, strict=True), count_usable_cpus())


def score_video(original_path: Path, output_path: Path, references: Sequence[ReferenceFaces]) -> Iterator[MaskScore]:
    """Yield a score for each frame of `original_path`, from its anonymised copy `output_path`. Needs the `video` extra.

    Frames are paired by index, or by time if the tool changed their number, as for a constant frame rate.

    Raises:
        DataError: `references` is not one for each frame, a frame has no counterpart, or the sizes differ.
    """
    original_times, output_times = map(_read_frame_times, (original_path, output_path))
    if len(references) != len(original_times):
        raise DataError(f"{original_path} has {len(original_times)} frames, but the reference has {len(references)}")
    indices = np.arange(len(original_times))
    if len(output_times) != len(original_times):
        indices = np.searchsorted((output_times[1:] + output_times[:-1]) / 2, original_times)
        interval = np.median(np.diff(max(original_times, output_times, key=len)))
        if len(
            unpaired := original_times[np.abs(output_times[indices] - original_times) > _MAX_TIME_OFFSET * interval]
        ):
            raise DataError(f"{output_path}: has no frame at {unpaired[0]:.2f} seconds, where the original has one")

    def score_frame(item: tuple[ImageArray, ImageArray, ReferenceFaces]) -> MaskScore:
        return _score_pixels(*item, output_path)

    repeat_counts = np.bincount(indices, minlength=len(output_times))
    outputs = chain.from_iterable(map(repeat, read_frames(output_path), repeat_counts))
    return map_in_order(
        score_frame, zip(read_frames(original_path), outputs, references, strict=True), count_usable_cpus()
    )


def read_frames(path: Path) -> Iterator[ImageArray]:
    """Yield each frame of the video `path` as an upright RGB array (H, W, 3)."""
    from facespot.video.read import open_video

    with open_video(path) as reader:
        for frame in reader.read_frames():
            yield reader.geometry.to_rgb(frame)


def summarize_scores(scores: Mapping[str, MaskScore]) -> dict[str, int | float | str | None]:
    """Return the metrics over `scores`, which are keyed by image name or frame index and must not be empty."""
    rows = scores.values()
    face_count = sum(row.face_count for row in rows)
    exposed_count = sum(len(row.exposed_boxes) for row in rows)
    worst = max(scores, key=lambda name: scores[name].false_mask_area_ratio)
    max_ratio = scores[worst].false_mask_area_ratio
    return {
        "images": len(rows),
        "faces": face_count,
        "exposed_faces": exposed_count,
        "mask_recall": 1 - exposed_count / face_count if face_count else None,
        "false_masks_per_image": fmean(row.false_mask_count for row in rows),
        "false_mask_area_ratio": fmean(row.false_mask_area_ratio for row in rows),
        "max_false_mask_area_ratio": max_ratio,
        "worst_image": worst if max_ratio else None,
        "masked_image_fraction": fmean(row.masked_area_ratio > 0 for row in rows),
        "masked_area_ratio": fmean(row.masked_area_ratio for row in rows),
    }


def _read_frame_times(path: Path) -> FloatArray:
    from facespot.video.read import open_video

    with open_video(path) as reader:
        return np.array([reader.get_time(frame) for frame in reader.read_frames()])


def _score_pixels(original: ImageArray, anonymized: ImageArray, reference: ReferenceFaces, path: Path) -> MaskScore:
    size = original.shape[1::-1]
    output_size = anonymized.shape[1::-1]
    if np.abs(np.subtract(size, output_size)).max() >= _MAX_PADDING:
        raise DataError(f"{path}: its size is {output_size}, but the original's is {size}")
    if size != output_size:  # the encoder either rescaled the frame, or padded or cropped its bottom and right edges
        padding = [(0, max(0, old - new)) for old, new in zip(original.shape, anonymized.shape, strict=True)]
        cropped = np.pad(anonymized, padding, "edge")[: size[1], : size[0]]
        rescaled = np.asarray(cv2.resize(anonymized, size, interpolation=cv2.INTER_CUBIC), np.uint8)
        anonymized = min(cropped, rescaled, key=lambda image: cv2.norm(image, original, cv2.NORM_L1))
    return score_mask(estimate_mask(original, anonymized), reference)


def _iterate_regions(array: np.ndarray, boxes: FloatArray) -> Iterable[np.ndarray]:
    bounds = clip_boxes(round_boxes_outward(boxes), array.shape[1], array.shape[0]).astype(int)
    return (array[top:bottom, left:right] for left, top, right, bottom in bounds)
