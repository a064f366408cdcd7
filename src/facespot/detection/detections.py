"""The type that carries detections from a backend to the final `Faces`."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from facespot.arrays import BoolArray, FloatArray, IndexArray
from facespot.detection.boxes import xywh_to_xyxy
from facespot.detection.faces import Faces

_POINT_COUNT = 7  # two box corners and five landmarks


class Detections:
    """Mutable, unvalidated detections for the inference path. Users get `Faces` instead.

    One float32 array (N, 15) stores them, so that selecting, translating or scaling is a single NumPy operation.
    The properties are writable views of it. Create instances with the `from_*` methods or `concatenate`.
    """

    __slots__ = ("_data",)

    def __init__(self, data: FloatArray) -> None:
        self._data = data

    @classmethod
    def from_arrays(cls, scores: FloatArray, boxes: FloatArray, landmarks: FloatArray) -> Self:
        """Copy `scores` (N,), xyxy `boxes` (N, 4) and `landmarks` (N, 5, 2) or (N, 10)."""
        return cls(np.concatenate([scores[:, None], boxes, landmarks.reshape(-1, 10)], axis=1, dtype=np.float32))

    @classmethod
    def from_faces(cls, faces: Faces) -> Self:
        """Copy `faces`."""
        return cls.from_arrays(faces.scores, faces.boxes, faces.landmarks)

    @classmethod
    def from_opencv(cls, rows: FloatArray) -> Self:
        """Copy the `rows` (N, 15) of OpenCV's `FaceDetectorYN`: an xywh box, five landmarks and a score."""
        return cls.from_arrays(rows[:, 14], xywh_to_xyxy(rows), rows[:, 4:14])

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> Self:
        """Join `parts`, which may be empty, in order."""
        return cls(np.concatenate([part._data for part in parts or [NO_DETECTIONS]]))

    @property
    def scores(self) -> FloatArray:
        """(N,) from 0 to 1."""
        return self._data[:, 0]

    @property
    def boxes(self) -> FloatArray:
        """(N, 4) x1 y1 x2 y2."""
        return self._data[:, 1:5]

    @property
    def landmarks(self) -> FloatArray:
        """(N, 5, 2) x y."""
        return self._data[:, 5:].reshape(-1, 5, 2)

    @property
    def coordinates(self) -> FloatArray:
        """(N, 14): x y of the box's two corners, then of the five landmarks."""
        return self._data[:, 1:]

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: slice | IndexArray | BoolArray) -> Self:
        return type(self)(self._data[index])

    def sort_by_score(self) -> Self:
        """Return a copy in descending order of score. The sort is stable."""
        return self[np.argsort(-self.scores, kind="stable")]

    def translate(self, x_offset: float, y_offset: float) -> None:
        """Add the offsets to all coordinates, in place."""
        coordinates = self.coordinates
        coordinates += np.array((x_offset, y_offset) * _POINT_COUNT, np.float32)

    def scale(self, x_factor: float, y_factor: float) -> None:
        """Multiply all coordinates by the factors, in place."""
        coordinates = self.coordinates
        coordinates *= np.array((x_factor, y_factor) * _POINT_COUNT, np.float32)

    def normalize(self, width: int, height: int) -> None:
        """Convert all coordinates from pixels to fractions of `width` and `height`, in place."""
        coordinates = self.coordinates
        coordinates /= np.array((width, height) * _POINT_COUNT, np.float32)

    def to_faces(self, image_size: tuple[int, int], *, has_landmarks: bool = True) -> Faces:
        """Copy into a `Faces` for an image of `image_size` (width, height); without `has_landmarks` they are NaN."""
        landmarks = self.landmarks.copy() if has_landmarks else None
        return Faces(self.boxes.copy(), self.scores.copy(), landmarks, image_size)


NO_DETECTIONS = Detections(np.empty((0, 1 + 2 * _POINT_COUNT), np.float32))
