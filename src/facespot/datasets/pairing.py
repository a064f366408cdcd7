"""Pairing of images with their label files, for the formats with one label file an image (YOLO and VOC)."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from facespot.datasets.directories import get_directory_split, is_structural_directory, remove_role_words
from facespot.datasets.lines import read_lines
from facespot.datasets.names import ImageNameIndex, normalize_name
from facespot.errors import DataError


class ImageEntry(NamedTuple):
    """An image's `name` within its dataset, its file and its label file. One of the two may be None."""

    name: str
    image_path: Path | None
    label_path: Path | None


def get_pairing_key(path: Path, root: Path) -> tuple[str, ...]:
    """Return a key that is equal for an image and its label file, such as `images/a.jpg` and `labels/a.txt`."""
    return (*filter(None, map(remove_role_words, path.parts[len(root.parts) : -1])), normalize_name(path.stem))


def get_path_split(path: Path, root: Path) -> str | None:
    """Return the split that the directories between `root` and the file `path` name, or None."""
    return next(filter(None, map(get_directory_split, path.parts[len(root.parts) : -1])), None)


def pair_files(
    root: Path, image_paths: Sequence[Path], label_paths: Sequence[Path], *, all_splits: bool = False
) -> list[ImageEntry]:
    """Return an entry for each label file, and for each unlabelled image in the labelled images' directory trees.

    If there is a training split, the validation and test splits are omitted, unless `all_splits` is set.

    Raises:
        DataError: A label file matches two images, or two label files match one.
    """
    if not all_splits and any(get_path_split(path, root) == "train" for path in label_paths):
        image_paths, label_paths = (
            [path for path in paths if get_path_split(path, root) in ("train", None)]
            for paths in (image_paths, label_paths)
        )
    images_by_key = defaultdict(list)
    for path in image_paths:
        images_by_key[get_pairing_key(path, root)].append(path)
    labels_by_image: dict[Path, Path] = {}
    orphans = []
    for path in label_paths:
        matches = images_by_key.get(get_pairing_key(path, root))
        if not matches:
            orphans.append(ImageEntry(path.stem, None, path))
        elif len(matches) > 1:
            raise DataError(f"{matches[0]} and {matches[1]} would share the label file {path}; rename one")
        elif labels_by_image.setdefault(matches[0], path) != path:
            raise DataError(f"{matches[0]} has two label files, {labels_by_image[matches[0]]} and {path}; remove one")
    trees = {_get_tree_root(directory, root) for directory in {path.parent for path in labels_by_image}}
    name_start = len(Path(os.path.commonpath(trees or [root])).parts)
    included = {each for each in {path.parent for path in image_paths} if not trees.isdisjoint((each, *each.parents))}
    labeled_splits = {None, *(get_path_split(path, root) for path in labels_by_image)}
    return [
        ImageEntry("/".join(path.parts[name_start:]), path, labels_by_image.get(path))
        for path in image_paths
        if path.parent in included and get_path_split(path, root) in labeled_splits
    ] + orphans


def select_listed_entries(entries: Iterable[ImageEntry], list_path: Path, scope: Path) -> list[ImageEntry]:
    """Return `entries` without those under the directory `scope` that the split list `list_path` does not name.

    Raises:
        DataError: A line names no image, or several.
    """
    keys = {entry: entry.image_path or (entry.label_path or scope).with_suffix(".jpg") for entry in entries}
    scoped = {path.relative_to(scope).as_posix(): entry for entry, path in keys.items() if path.is_relative_to(scope)}
    index = ImageNameIndex(scoped)
    excluded = set(scoped.values())
    for line in read_lines(list_path):
        try:
            excluded.discard(scoped[index.find_name(line.text.removeprefix("./"))])
        except LookupError as error:
            raise line.make_error(str(error)) from error
    return [entry for entry in keys if entry not in excluded]


def _get_tree_root(directory: Path, root: Path) -> Path:
    """Return `directory` up to its last structural component, or else up to its first component below `root`."""
    parts = directory.parts[len(root.parts) :]
    depth = max((index + 1 for index, part in enumerate(parts) if is_structural_directory(part)), default=1)
    return root.joinpath(*parts[:depth])
