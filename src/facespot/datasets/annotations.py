"""The record that every label reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from facespot.arrays import BoolArray, FloatArray
from facespot.detection.boxes import is_empty_box


class Origin(NamedTuple):
    """An image's entry in its label file.

    Attributes:
        line: The line number of the image; `face_lines` has those of its faces.
        size: The width and height that the file declares, or zeros.
        scores: Each face's confidence, NaN where it has none. Empty if the format has no scores.
    """

    file: Path
    line: int
    face_lines: Sequence[int]
    size: tuple[int, int] = (0, 0)
    scores: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """One image and its faces, in pixels of the upright image.

    Attributes:
        name: The image's path within its dataset, with forward slashes.
        source: Its file, or the file's content.
        boxes: (N, 4) x1 y1 x2 y2.
        landmarks: (N, 5, 2), NaN for a face without them.
        ignored: (N,), true for a region that is neither face nor background.
        dataset: The path that `read_datasets` read it from.
    """

    name: str
    source: Path | bytes
    boxes: FloatArray
    landmarks: FloatArray
    ignored: BoolArray
    origin: Origin | None = None
    dataset: Path | None = None

    @classmethod
    def from_boxes(
        cls,
        name: str,
        source: Path,
        boxes: ArrayLike,
        ignored: ArrayLike = False,
        landmarks: ArrayLike | None = None,
        origin: Origin | None = None,
    ) -> Self:
        """Create a record from array-likes. An empty box becomes an ignore region."""
        boxes = np.array(boxes, np.float32).reshape(-1, 4)
        landmarks = np.full((len(boxes), 10), np.nan) if landmarks is None else landmarks
        landmarks = np.array(landmarks, np.float32).reshape(-1, 5, 2)
        return cls(name, source, boxes, landmarks, is_empty_box(boxes) | np.asarray(ignored, bool), origin)

    def format_source_location(self, face: SupportsIndex | None = None) -> str:
        """Return the file and line that label the image, or its face with the index `face`."""
        if self.origin is None:
            return self.name
        return f"{self.origin.file}, line {self.origin.line if face is None else self.origin.face_lines[int(face)]}"


def parse_landmarks(values: FloatArray) -> FloatArray:
    """Return (5, 2) from five times x y, or x y visibility; NaN for another count, or if any is not labelled."""
    if values.size in (10, 15):
        rows = values.reshape(5, -1)
        is_placeholder = ((rows[:, :2] == 0) | (rows[:, :2] == -1)).all(axis=1)
        if not (rows[:, 2:] <= 0).any() and not is_placeholder.any() and np.isfinite(rows).all():
            return rows[:, :2]
    return np.full((5, 2), np.nan)


def is_mirrored(landmarks: FloatArray) -> BoolArray:
    """Return a mask (N,) of the `landmarks` (N, 5, 2) whose left and right are swapped, at any roll."""
    eye_line = landmarks[:, 1] - landmarks[:, 0]
    downward = landmarks[:, 3] - landmarks[:, 0]
    return eye_line[:, 0] * downward[:, 1] < eye_line[:, 1] * downward[:, 0]
