"""COCO's JSON annotations, with or without keypoints."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage, Origin, is_mirrored, parse_landmarks
from facespot.datasets.classes import select_face_classes
from facespot.datasets.directories import locate_images
from facespot.datasets.lines import MAX_NUMBER, check_file_size, find_line_numbers, parse_json, read_text
from facespot.detection.boxes import xywh_to_xyxy
from facespot.errors import DataError

_logger = logging.getLogger(__name__)
# The five landmarks in facespot's order. COCO's sides are the person's, so the right eye is on the image's left.
_LANDMARK_WORDS = (("right", "eye"), ("left", "eye"), ("nose",), ("right", "mouth"), ("left", "mouth"))
_OPTIONAL_WORDS = {"corner", "center", "centre", "tip", "of"}
_SYNONYMS = {"l": "left", "r": "right", "lip": "mouth"}
_MIRRORED_ORDER = [1, 0, 2, 4, 3]


class _Face(NamedTuple):
    box: FloatArray
    landmarks: FloatArray
    ignored: bool
    score: float
    line: int


def is_coco_file(path: Path) -> bool:
    """Return whether the JSON file `path` has COCO's keys, without parsing it."""
    check_file_size(path)
    content = path.read_bytes()
    return b'"images"' in content and b'"annotations"' in content


def read_coco(label_path: Path, classes: Collection[str] | None = None) -> list[LabeledImage]:
    """Read an annotation file. A crowd is an ignore region, and named keypoints are selected by name.

    Args:
        classes: As for `select_face_classes`.
    """
    text = read_text(label_path)
    document = parse_json(text, label_path)
    # JSON parsers keep no positions, but the nth "bbox" in the text is the nth annotation's.
    image_lines, face_lines = (
        chain(find_line_numbers(rf'"{key}"\s*:', text), repeat(1)) for key in ("file_name", "bbox")
    )
    line = 1
    try:
        categories = {str(category["id"]): category for category in document.get("categories", [])}
        annotations = []
        for annotation, line in zip(document["annotations"], face_lines, strict=False):
            category_id = str(annotation.get("category_id", 0))
            if categories and "category_id" in annotation and category_id not in categories:
                raise ValueError(f"no category has the id {category_id}")
            name = str(categories.get(category_id, {"name": category_id})["name"]).strip()
            annotations.append((annotation, category_id, name, line))
        selected = select_face_classes(
            ((name, f"{label_path}, line {line}") for *_, name, line in annotations), classes
        )
        entries = {str(entry["id"]): entry for entry in document["images"]}
        if len(entries) < len(document["images"]):
            raise ValueError("two images have one id")
        keypoint_names = {key: category.get("keypoints") or [] for key, category in categories.items()}
        landmark_indices = {key: _find_landmark_indices(names) for key, names in keypoint_names.items()}
        faces_by_image = defaultdict(list)
        faces_by_category = defaultdict(list)
        for annotation, category_id, name, line in annotations:
            if str(annotation["image_id"]) not in entries:
                raise ValueError(f"no image has the id {annotation['image_id']}")
            if name in selected:
                face = _parse_face(annotation, landmark_indices.get(category_id), line)
                faces_by_image[str(annotation["image_id"])].append(face)
                if any(annotation.get("keypoints") or ()):
                    faces_by_category[category_id].append(face)
        for category_id, faces in faces_by_category.items():
            _finalize_landmarks(faces, bool(landmark_indices.get(category_id)), label_path)
        names = [str(entry["file_name"]).replace("\\", "/") for entry in entries.values()]
        sources = locate_images(label_path, names, _list_conventional_directories(label_path))
        images = []
        for (image_id, entry), name, source, line in zip(entries.items(), names, sources, image_lines, strict=False):
            boxes, landmarks, ignored, scores, lines = list(zip(*faces_by_image[image_id], strict=True)) or [()] * 5
            size = int(entry.get("width") or 0), int(entry.get("height") or 0)
            origin = Origin(label_path, line, lines, size, scores)
            images.append(LabeledImage.from_boxes(name, source, boxes, ignored, landmarks, origin))
        return images
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"{label_path}, line {line}: not COCO annotations ({reason})") from error


def _parse_face(annotation: dict[str, Any], landmark_indices: list[int] | None, line: int) -> _Face:
    box = np.array(annotation["bbox"], float).reshape(4)
    if not (np.abs(box) < MAX_NUMBER).all():
        raise ValueError(f"the box is {annotation['bbox']}")
    keypoints = np.array(annotation.get("keypoints") or [], float).clip(-MAX_NUMBER, MAX_NUMBER)
    if landmark_indices is not None and keypoints.size:
        keypoints = keypoints.reshape((5, 2) if keypoints.size == 10 else (-1, 3))[landmark_indices]
    ignored = any(float(annotation.get(flag) or 0) for flag in ("iscrowd", "ignore"))
    score = annotation.get("score", annotation.get("confidence"))
    return _Face(
        xywh_to_xyxy(box), parse_landmarks(keypoints), ignored, np.nan if score is None else float(score), line
    )


def _find_landmark_indices(keypoint_names: Sequence[str]) -> list[int] | None:
    """Return the indices of the five landmarks; empty if one is missing, None if the names are only numbers."""
    if all(re.fullmatch(r"(k?pt?|point|keypoint|landmark)?[ _-]?\d+", str(name).lower()) for name in keypoint_names):
        return None
    indices = {}
    for index, name in enumerate(keypoint_names):
        words = re.findall("left|right|mouth|[a-z]+?(?=left|right|corner|tip|[^a-z]|$)", str(name).lower())
        indices[frozenset(_SYNONYMS.get(word, word) for word in words) - _OPTIONAL_WORDS] = index
    expected = [frozenset(words) for words in _LANDMARK_WORDS]
    return [indices[words] for words in expected] if indices.keys() >= set(expected) else []


def _finalize_landmarks(faces: Sequence[_Face], are_named: bool, label_path: Path) -> None:
    """Check the landmarks of one category's `faces` with keypoints, and correct their sides in place."""
    landmarks = np.array([face.landmarks for face in faces])
    complete_count = np.isfinite(landmarks[:, 0, 0]).sum()
    if not complete_count:
        message = "%s: the keypoints of %d faces are skipped: none has both eyes, the nose and both mouth corners"
        _logger.warning(message, label_path, len(faces))
    # Some tools, and version 1 of `detect --format coco`, name the sides of the image instead of the person's.
    if are_named and is_mirrored(landmarks).sum() > complete_count / 2:
        for face in faces:
            face.landmarks[:] = face.landmarks[_MIRRORED_ORDER]


def _list_conventional_directories(label_path: Path) -> list[Path]:
    split_name = re.sub(r"^(instances|person_keypoints)_", "", label_path.stem)
    parent = label_path.parent
    parents = (parent, parent.parent if parent.name not in ("", "..") else parent / "..")
    return [each / name for each in parents for name in ("images", f"images/{split_name}", split_name, "data", "")]
