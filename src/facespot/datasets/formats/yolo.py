"""YOLO's label files: for each face a line of class, center and size as fractions of the image, then keypoints."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage, Origin, parse_landmarks
from facespot.datasets.classes import select_face_classes
from facespot.datasets.formats.yolo_config import YoloConfig, create_config_lookup, read_config
from facespot.datasets.lines import Line, read_lines
from facespot.datasets.pairing import ImageEntry
from facespot.detection.boxes import cxcywh_to_xyxy
from facespot.errors import raise_label_errors
from facespot.imaging.read import read_size

_logger = logging.getLogger(__name__)
_LINE = "class x y w h, then optionally five times x y or x y visibility, and a score (polygons are not supported)"
_FIELD_COUNTS = (5, 15, 20)
_MAX_FRACTION = 2  # a face may extend past the image's edge, but not this far


class _Row(NamedTuple):
    line: Line
    class_name: str
    box: FloatArray
    landmarks: FloatArray
    score: float
    is_polygon: bool | None  # None if the field count or kpt_shape rules a polygon out


def is_yolo_file(path: Path) -> bool:
    """Return whether the text file `path` starts with a class id and four numbers."""
    with path.open("rb") as file:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*[\d.]+([ \t,;]+[-+.\de]+){4}", file.read(256)))


def read_yolo(
    entries: Sequence[ImageEntry], root: Path, classes: Collection[str] | None = None, config_path: Path | None = None
) -> list[LabeledImage]:
    """Read the `entries` of the dataset `root`. An image without a label file has no faces.

    Args:
        classes: As for `select_face_classes`.
        config_path: The file with the class names. None uses the one nearest to each label file.
    """
    raise_label_errors(
        [f"{entry.label_path}, line 1: there is no image of this name" for entry in entries if not entry.image_path]
    )
    config = read_config(config_path) if config_path else None
    find_config = create_config_lookup(root)
    rows_by_file = {
        path: [_parse_row(line, config or find_config(path.parent)) for line in read_lines(path)]
        for *_, path in entries
        if path
    }
    _reject_polygons([row for rows in rows_by_file.values() for row in rows if row.is_polygon is not None])
    labels = (
        (row.class_name, f"{path}, line {row.line.number}") for path, rows in rows_by_file.items() for row in rows
    )
    selected = select_face_classes(labels, classes)
    if unlabeled := [entry.image_path for entry in entries if not entry.label_path]:
        message = "%s: images without a label file are used as background: %d, such as %s"
        _logger.warning(message, root, len(unlabeled), unlabeled[0])
    images = []
    for name, source, label_path in entries:
        assert source is not None
        rows = [row for row in rows_by_file.get(label_path or source, []) if row.class_name in selected]
        size = np.array(read_size(source))
        boxes = [row.box * np.tile(size, 2) for row in rows]
        landmarks = [row.landmarks * size for row in rows]
        origin = Origin(label_path or source, 1, [row.line.number for row in rows], scores=[row.score for row in rows])
        images.append(LabeledImage.from_boxes(name, source, boxes, False, landmarks, origin))
    return images


def _parse_row(line: Line, config: YoloConfig) -> _Row:
    if config.keypoint_count not in (None, 5):
        raise line.make_error(f"kpt_shape declares {config.keypoint_count} keypoints, but only 5 are supported")
    values = line.parse_numbers(_LINE, (*_FIELD_COUNTS, *(count + 1 for count in _FIELD_COUNTS)))
    is_ambiguous = len(values) in (15, 21) and config.keypoint_count is None
    is_polygon = _is_polygon(np.reshape(values[1:], (-1, 2))) if is_ambiguous else None
    score = np.nan if len(values) in _FIELD_COUNTS else values.pop()
    if score < 0 or score > 1:
        raise line.make_error(f"the last number must be a score from 0 to 1, got {score:g}")
    class_id = int(values[0])
    if class_id != values[0] or class_id < 0 or (config.class_names and class_id not in config.class_names):
        raise line.make_error(f"the dataset has no class with the id {values[0]:g}")
    landmarks = parse_landmarks(np.array(values[5:]))
    if max(values[1:5]) > _MAX_FRACTION or (landmarks > _MAX_FRACTION).any():
        raise line.make_error("these are pixels, but must be fractions of the image's size")
    box = cxcywh_to_xyxy(np.array(values[1:5]))
    return _Row(line, config.class_names.get(class_id, str(class_id)), box, landmarks, score, is_polygon)


def _reject_polygons(ambiguous_rows: Sequence[_Row]) -> None:
    """Decide by majority, because the landmarks of about one real face in 150, in profile, resemble a polygon."""
    polygons = [row for row in ambiguous_rows if row.is_polygon]
    if polygons and 2 * len(polygons) >= len(ambiguous_rows):
        raise polygons[0].line.make_error("this is a polygon; export boxes, or declare kpt_shape in data.yaml")


def _is_polygon(vertices: FloatArray) -> bool:
    """Distinguish `vertices` (N, 2) from a box with five landmarks that has the same number of fields."""
    if (vertices[2:] <= 0).all(axis=1).any():  # a placeholder for an unlabelled landmark
        return False
    if len(vertices) != 7:  # a box, five times x y visibility and a score; or ten vertices
        return not np.isin(vertices.ravel()[6:19:3], (0, 1, 2)).all()
    edges = (np.roll(vertices, -1, axis=0) - vertices) @ np.array([1, 1j])
    exterior_angles = np.angle(edges * np.roll(edges, 1).conj())
    # Landmarks trace a Z, with the eye line parallel to the mouth line. An outline's angles mostly have one sign.
    is_z_shaped = (edges[2] * edges[5].conj()).real > 0 and exterior_angles[3] * exterior_angles[5] < 0
    return bool(not is_z_shaped and max((exterior_angles >= 0).sum(), (exterior_angles <= 0).sum()) >= 6)
