"""PASCAL VOC's XML annotations: one file for each image."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree import ElementTree

from facespot.datasets.annotations import LabeledImage, Origin
from facespot.datasets.classes import select_face_classes
from facespot.datasets.directories import FileResolver, find_subdirectory
from facespot.datasets.lines import MAX_NUMBER, check_file_size, find_line_numbers
from facespot.datasets.pairing import ImageEntry
from facespot.errors import DataError

_MAX_XML_BYTES = 2**24


def is_voc_file(path: Path) -> bool:
    """Return whether the XML file `path` starts with VOC's root element."""
    with path.open("rb") as file:
        return bool(re.search(rb"<annotation[\s>]", file.read(1024)))


def read_voc(entries: Sequence[ImageEntry], classes: Collection[str] | None = None) -> list[LabeledImage]:
    """Read the `entries` that have a label file. A difficult object is an ignore region.

    An annotation without an image of the same stem refers to the image that its `filename` names.

    Args:
        classes: As for `select_face_classes`.
    """
    parsed = [(entry, path, *_parse_file(path)) for entry in entries if (path := entry.label_path)]
    labels = ((_get_text(item, "name"), f"{path}, line {line}") for _, path, _, items in parsed for item, line in items)
    selected = select_face_classes(labels, classes)
    resolver = FileResolver()
    image_directories: dict[Path, Path] = {}
    images = []
    for (name, source, _), path, root, items in parsed:
        if source is None:
            if path.parent not in image_directories:
                image_directories[path.parent] = _find_image_directory(path.parent)
            directory = image_directories[path.parent]
            file_name = _get_text(root, "filename").replace("\\", "/") or f"{name}.jpg"
            source = resolver.find_file(directory, file_name) or directory / file_name
            name += source.suffix
        faces = [(item, line) for item, line in items if _get_text(item, "name") in selected]
        width, height = (
            int(_get_number(root, key, path, 1)) if _get_text(root, key) else 0 for key in ("size/width", "size/height")
        )
        boxes = [_parse_box(item, path, line) for item, line in faces]
        is_difficult = [_get_text(item, "difficult").lower() in ("1", "true") for item, _ in faces]
        origin = Origin(path, 1, [line for _, line in faces], (width, height))
        images.append(LabeledImage.from_boxes(name, source, boxes, is_difficult, origin=origin))
    return images


def _find_image_directory(label_directory: Path) -> Path:
    is_separate = label_directory.name.lower() in ("annotations", "labels")
    root = label_directory.parent if is_separate else label_directory
    return find_subdirectory(root, "jpegimages") or find_subdirectory(root, "images") or root


def _parse_box(item: ElementTree.Element, path: Path, line: int) -> list[float]:
    """Convert from inclusive pixel indices that count from 1. A 0, which some tools write, is the image's edge."""
    *minima, x2, y2 = (_get_number(item, f"bndbox/{key}", path, line) for key in ("xmin", "ymin", "xmax", "ymax"))
    return [*(value - 1 if value >= 1 else value for value in minima), x2, y2]


def _parse_file(path: Path) -> tuple[ElementTree.Element, list[tuple[ElementTree.Element, int]]]:
    """Return the root element, and each object with its line number."""
    check_file_size(path, _MAX_XML_BYTES)
    content = path.read_bytes()
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path}: not valid XML ({error})") from error
    if root.tag != "annotation":
        raise DataError(f"{path}: not a VOC annotation: it starts with <{root.tag}>")
    lines = find_line_numbers(r"<object[\s>]", content.decode("latin-1"))
    return root, [(item, next(lines, 1)) for item in root.iter("object")]


def _get_text(element: ElementTree.Element, key: str) -> str:
    return element.findtext(key, "").strip()


def _get_number(element: ElementTree.Element, key: str, path: Path, line: int) -> float:
    try:
        if abs(value := float(_get_text(element, key))) < MAX_NUMBER:
            return value
    except ValueError:
        pass
    raise DataError(f"{path}, line {line}: expected a number in <{key}>, got {_get_text(element, key)!r}")
