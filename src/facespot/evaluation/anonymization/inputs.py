"""Pairing of original images with their anonymised copies and their reference faces."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import TypeVar

from facespot.datasets.directories import list_files
from facespot.datasets.names import ImageNameIndex
from facespot.datasets.read import read_datasets
from facespot.detection.boxes import get_box_sizes
from facespot.errors import DataError
from facespot.evaluation.anonymization.scoring import ReferenceFaces
from facespot.evaluation.wider import Wider, find_ground_truth_directory
from facespot.imaging.formats import IMAGE_SUFFIXES

Value = TypeVar("Value")
_OUTPUT_MARKER = "_anonymized"  # deface appends it to an output's stem


def list_images(path: Path) -> dict[str, Path]:
    """Return the images under the directory `path` by relative path, or the file `path` by its name."""
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise DataError(f"{path}: no such file or directory")
    images = {file.relative_to(path).as_posix(): file for file in list_files(path, IMAGE_SUFFIXES)}
    if not images:
        raise DataError(f"{path}: found no image")
    return images


def find_outputs(originals: Mapping[str, Path], output_path: Path, *, subset: bool = False) -> dict[str, Path]:
    """Return the anonymised copy of each of `originals`, by name.

    Args:
        output_path: A directory with the same relative paths, or one file for one original.
        subset: Omit an original that has no copy, instead of raising `DataError`.
    """
    if output_path.is_file() and len(originals) == 1:
        return dict.fromkeys(originals, output_path)
    outputs = list_images(output_path)
    for name, path in list(outputs.items()):
        if path.stem.endswith(_OUTPUT_MARKER) and name not in originals:
            del outputs[name]
            outputs[str(PurePosixPath(name).with_stem(path.stem.removesuffix(_OUTPUT_MARKER)))] = path
    return match_names(originals, outputs, f"have no copy in {output_path}", subset=subset)


def read_references(
    path: Path, ignore_below: float | None = None, classes: Collection[str] | None = None
) -> dict[str, ReferenceFaces]:
    """Read the labels of a dataset, by image name.

    Of WIDER FACE validation, the medium faces are required; of another dataset, all that are not ignored.

    Args:
        ignore_below, classes: As for `read_datasets`.
    """
    if find_ground_truth_directory(path):
        wider = Wider(path)
        return {name: ReferenceFaces(boxes, wider.counted["medium"][name]) for name, boxes in wider.boxes.items()}
    images = read_datasets([path], ignore_below, classes)
    if any(isinstance(image.source, bytes) for image in images):
        raise DataError(f"{path}: a pack's labels refer to its downscaled images; give the dataset itself")
    return {image.name: ReferenceFaces(image.boxes, ~image.ignored) for image in images}


def exempt_small_faces(reference: ReferenceFaces, min_size: float) -> ReferenceFaces:
    """Return `reference` with only the faces whose long edge is at least `min_size` pixels required."""
    return reference._replace(required=reference.required & (get_box_sizes(reference.boxes) >= min_size).any(axis=1))


def match_names(
    names: Iterable[str], values: Mapping[str, Value], description: str, *, subset: bool = False
) -> dict[str, Value]:
    """Return the entry of `values` for each of `names`, however its key is spelled.

    Raises:
        DataError: Some name has no entry, or with `subset` every name. `description` completes the message.
    """
    index = ImageNameIndex(values)
    matches = {}
    missing = []
    for name in names:
        try:
            matches[name] = values[index.find_name(name)]
        except LookupError:
            missing.append(name)
    if missing and not (subset and matches):
        advice = f"; --subset scores the other {len(matches)}" if matches else ""
        total = len(missing) + len(matches)
        raise DataError(f"{len(missing)} of {total} images {description}, such as {missing[0]}{advice}")
    return matches
