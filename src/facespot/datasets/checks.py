"""Validation of labels against their images, before training, packing or evaluation."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage, is_mirrored
from facespot.detection.boxes import clip_boxes, compute_box_areas, get_box_centers, get_box_sizes, is_empty_box
from facespot.errors import ImageError, raise_label_errors
from facespot.imaging.metadata import get_exif_orientation
from facespot.imaging.read import decode_image, get_upright_size, open_image

_MAX_INVALID_FRACTION = 0.5
_END_MARKERS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # JPEG's and PNG's


def check_labels(images: Sequence[LabeledImage]) -> tuple[list[LabeledImage], list[str]]:
    """Validate `images`. A rule about most of the faces applies to each dataset separately.

    Returns:
        The images, with empty and out-of-bounds boxes as ignore regions; and the warnings.

    Raises:
        DataError: The labels or images would spoil a run. The message has each error's file and line.
    """
    validated = []
    errors = []
    warnings = []
    # By dataset and by "boxes" or "landmarks": the invalid ones' messages, and the number of all.
    invalid: dict[tuple[Path | None, str], list[str]] = defaultdict(list)
    totals: Counter[tuple[Path | None, str]] = Counter()
    for image in images:
        locate = image.format_source_location
        try:
            size, orientation = _read_header(image.source)
        except ImageError as error:
            errors.append(f"{locate()}: {error}")
            continue
        if message := _check_size(image, size, orientation):
            errors.append(f"{locate()}: {image.name} {message}")
        elif orientation != 1 and len(image.boxes):
            warnings.append(f"{locate()}: EXIF rotates {image.name}; its labels are assumed to be for it upright")

        boxes = image.boxes
        is_empty = is_empty_box(boxes)
        is_outside = ~is_empty & ~image.ignored & (_compute_inside_fractions(boxes, size) == 0)
        is_normalized = ~is_empty & (boxes.max(axis=1, initial=0) <= 1.5) & (boxes % 1 != 0).any(axis=1)
        offsets = np.abs(image.landmarks.mean(axis=1) - get_box_centers(boxes))
        is_displaced = (offsets > 0.75 * get_box_sizes(boxes)).any(axis=1)
        errors += [
            f"{locate(index)}: these are fractions, but must be pixels" for index in np.flatnonzero(is_normalized)
        ]
        warnings += [f"{locate(index)}: an empty box, ignored" for index in np.flatnonzero(is_empty)]
        invalid[image.dataset, "boxes"] += [
            f"{locate(index)}: a box outside the {size[0]} x {size[1]} image" for index in np.flatnonzero(is_outside)
        ]
        invalid[image.dataset, "landmarks"] += [
            f"{locate(index)}: "
            + (
                "the landmarks are outside their box"
                if is_displaced[index]
                else "the first eye must be on the image's left"
            )
            for index in np.flatnonzero(is_displaced | is_mirrored(image.landmarks))
        ]
        totals[image.dataset, "boxes"] += len(boxes)
        totals[image.dataset, "landmarks"] += int(np.isfinite(image.landmarks[:, 0, 0]).sum())
        validated.append(replace(image, ignored=image.ignored | is_empty | is_outside))

    for key, messages in invalid.items():
        if len(messages) > _MAX_INVALID_FRACTION * totals[key]:
            errors += messages
        elif key[1] == "boxes":
            warnings += [f"{message}, ignored" for message in messages]
        elif messages:
            warnings.append(f"{messages[0]} ({len(messages)} of {totals[key]} faces have implausible landmarks)")
    raise_label_errors(errors)
    return validated, warnings


def _read_header(source: Path | bytes) -> tuple[tuple[int, int], int]:
    """Return the upright size and the EXIF orientation. A file that may be truncated is decoded, to verify it."""
    with open_image(source, header_only=True) as image:
        header = get_upright_size(image), get_exif_orientation(image)
    if isinstance(source, Path):
        with source.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
            if not file.read().endswith(_END_MARKERS):
                decode_image(source, max_side=32)
    return header


def _check_size(image: LabeledImage, size: tuple[int, int], orientation: int) -> str | None:
    """Return the error message if the labels are for another size than the upright `size`."""
    declared = image.origin.size if image.origin and all(image.origin.size) else None
    if orientation >= 5 and declared != size:
        upright, stored = (_compute_inside_fractions(image.boxes, each) for each in (size, size[::-1]))
        if declared == size[::-1] or (stored > upright + 0.5).any():
            return "is rotated by its EXIF, but labelled as stored; label it upright, or remove the EXIF orientation"
    if declared is not None and declared != size:
        return f"is {size[0]} x {size[1]} pixels, but labelled as {declared[0]} x {declared[1]}"
    return None


def _compute_inside_fractions(boxes: FloatArray, size: tuple[int, int]) -> FloatArray:
    """Return the fraction (N,) of the area of each of `boxes` (N, 4) that is inside an image of `size`."""
    return compute_box_areas(clip_boxes(boxes, *size)) / np.maximum(compute_box_areas(boxes), 1e-9)
