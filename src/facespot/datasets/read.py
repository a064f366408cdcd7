"""Reading of labelled datasets in any supported format, with a warning for whatever is skipped."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.directories import get_file_split, list_files
from facespot.datasets.formats.voc import is_voc_file
from facespot.datasets.formats.yolo import is_yolo_file
from facespot.datasets.layout import DATASET_SUFFIXES, read_directory, read_file
from facespot.datasets.pack import PACK_SUFFIX
from facespot.datasets.pairing import get_path_split
from facespot.errors import DataError, raise_label_errors
from facespot.imaging.formats import IMAGE_SUFFIXES

_logger = logging.getLogger(__name__)
_UNSUPPORTED_IMAGE_SUFFIXES = {".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".psd", ".tga"}
_METADATA_FILES = {"notes.json"}  # Label Studio's copy of the class names


def read_datasets(
    paths: Iterable[str | Path], ignore_below: float | None = None, classes: Collection[str] | None = None
) -> list[LabeledImage]:
    """Read one or more datasets. Images and label files that a dataset contains but does not use are logged.

    Args:
        paths: For each dataset, its directory, its label file, or a pack.
        ignore_below: A face whose score in the label file is lower becomes an ignore region.
        classes: For COCO, YOLO and VOC, the classes that are faces. The others are background.

    Returns:
        The images of all the datasets, in order.

    Raises:
        DataError: A dataset is missing, empty, malformed or ambiguous.
    """
    return [image for path in paths for image in _read_dataset(Path(path), ignore_below, classes)]


def _read_dataset(path: Path, ignore_below: float | None, classes: Collection[str] | None) -> list[LabeledImage]:
    if not path.exists():
        raise DataError(f"{path}: no such file or directory")
    if path.is_dir():
        directory = path.resolve() if path.name in ("", "..") else path  # the layout depends on directory names
        files = list_files(directory, DATASET_SUFFIXES | _UNSUPPORTED_IMAGE_SUFFIXES)
        images = read_directory(directory, files, classes)
    else:
        images = read_file(path, classes)
        directory, files = _list_image_directory(images)
    if not images:
        raise DataError(f"{path}: lists no image")
    _reject_duplicates(images)
    _log_skipped_files(directory, files, images)
    if ignore_below is not None:
        images = _ignore_low_scores(images, ignore_below, path)
    return [replace(image, dataset=path) for image in images]


def _list_image_directory(images: Sequence[LabeledImage]) -> tuple[Path, list[Path]]:
    """Return the directory that the names of `images` are relative to, and the image files under it."""
    if images and isinstance(source := images[0].source, Path) and not Path(images[0].name).is_absolute():
        depth = len(Path(images[0].name).parts)
        if 0 < depth <= len(source.parents) and ".." not in images[0].name and source.parents[depth - 1].is_dir():
            return source.parents[depth - 1], list_files(source.parents[depth - 1], IMAGE_SUFFIXES)
    return Path(), []


def _reject_duplicates(images: Sequence[LabeledImage]) -> None:
    first_images: dict[Path, LabeledImage] = {}
    raise_label_errors(
        [
            f"{image.format_source_location()}: {image.source} is also labelled in {first.format_source_location()}"
            for image in images
            if isinstance(image.source, Path) and (first := first_images.setdefault(image.source, image)) is not image
        ]
    )


def _log_skipped_files(directory: Path, files: Sequence[Path], images: Sequence[LabeledImage]) -> None:
    used = {os.fspath(image.source) for image in images if isinstance(image.source, Path)}
    used |= {os.fspath(image.origin.file) for image in images if image.origin}
    used_split = get_path_split(Path(min(used)), directory) if used else None
    skipped = defaultdict(list)
    for path in files:
        if os.fspath(path) in used or not (file_type := _get_file_type(path, directory)):
            continue
        split = get_path_split(path, directory) or (get_file_split(path) if path.suffix == ".json" else None)
        if split and split != used_split:
            reason = f"in the {split} split"
        elif path.suffix.lower() in _UNSUPPORTED_IMAGE_SUFFIXES:
            reason = "in an unsupported format"
        else:
            reason = "without labels in the selected split" if file_type == "images" else "of another format or split"
        skipped[f"{file_type} {reason}"].append(path)
    for description, paths in skipped.items():
        _logger.warning("%s: skipped %s: %d, such as %s", directory, description, len(paths), paths[0])


def _get_file_type(path: Path, directory: Path) -> str | None:
    """Return "images" or "label files", or None for another file, such as a README or a list of class names."""
    suffix = path.suffix.lower()
    if suffix == PACK_SUFFIX:
        return None if path.parent == directory else "label files"
    if suffix == ".txt":
        is_label = path.name.lower().endswith(("label.txt", "bbx_gt.txt")) or is_yolo_file(path)
        return "label files" if is_label else None
    if suffix == ".xml":
        return "label files" if is_voc_file(path) or "annotation" in path.name.lower() else None
    if suffix == ".json":
        return None if path.name in _METADATA_FILES else "label files"
    return "images"


def _ignore_low_scores(images: list[LabeledImage], min_score: float, path: Path) -> list[LabeledImage]:
    scores = [image.origin.scores if image.origin else () for image in images]
    if any(len(image.boxes) for image in images) and all(math.isnan(score) for row in scores for score in row):
        _logger.warning("%s: its labels have no scores, so ignore_below=%g has no effect on it", path, min_score)
    return [
        replace(image, ignored=image.ignored | (np.array(row) < min_score)) if len(row) else image
        for image, row in zip(images, scores, strict=True)
    ]
