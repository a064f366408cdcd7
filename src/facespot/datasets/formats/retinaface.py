"""RetinaFace's `label.txt`: `# path`, then one line for each face."""

from pathlib import Path

import numpy as np

from facespot.datasets.annotations import LabeledImage, Origin
from facespot.datasets.directories import locate_images
from facespot.datasets.lines import Line, read_lines
from facespot.detection.boxes import xywh_to_xyxy

_FACE_LINE = "x y w h, then optionally five times x y flag and one last number"
_DEFAULTS = [-1.0] * 19 + [np.nan]


def read_retinaface(label_path: Path) -> list[LabeledImage]:
    """Read a label file whose images are in `images/`, beside it, or in another directory beside it.

    A line's 20th number is the face's score.
    """
    blocks: dict[str, list[Line]] = {}
    name = None
    for line in read_lines(label_path):
        if line.text.startswith("#"):
            name = line.text[1:].strip().replace("\\", "/")
            if name in blocks:
                raise line.make_error("this image is listed twice")
        if name is None:
            raise line.make_error("expected '# path' before the first face")
        blocks.setdefault(name, []).append(line)
    sources = locate_images(label_path, list(blocks), [label_path.parent / "images", label_path.parent])
    return [_parse_block(name, source, lines) for (name, lines), source in zip(blocks.items(), sources, strict=True)]


def _parse_block(name: str, source: Path, lines: list[Line]) -> LabeledImage:
    header, *face_lines = lines
    rows = [line.parse_numbers(_FACE_LINE, (4, 19, 20)) for line in face_lines]
    table = np.array([row + _DEFAULTS[len(row) :] for row in rows]).reshape(-1, 20)
    keypoints = table[:, 4:19].reshape(-1, 5, 3)
    landmarks = np.where((keypoints[:, :, 2:] < 0).any(axis=1, keepdims=True), np.nan, keypoints[:, :, :2])
    origin = Origin(header.path, header.number, [line.number for line in face_lines], scores=table[:, 19].tolist())
    return LabeledImage.from_boxes(name, source, xywh_to_xyxy(table), False, landmarks, origin)
