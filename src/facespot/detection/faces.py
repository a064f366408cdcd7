"""The result of detection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facespot.arrays import BoolArray, IndexArray
from facespot.detection.boxes import compute_box_areas

_ARRAY_FIELDS = ("boxes", "scores", "landmarks")


@dataclass(frozen=True, eq=False, init=False)
class Faces:
    """The faces of one image, as parallel float32 arrays in pixels of the upright image.

    An index, a slice, a mask or a list of indices gives another `Faces`, as does iterating.

    Attributes:
        boxes: (N, 4) x1 y1 x2 y2. A detector clips them to the image.
        scores: (N,) from 0 to 1. A detector sorts them, highest first.
        landmarks: (N, 5, 2) x y, not clipped: the eye on the image's left, the other eye, the nose, the mouth
            corner on the left, the other corner. NaN from a model without landmarks.
        image_size: The upright image's width and height, if known.
    """

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    landmarks: NDArray[np.float32]
    image_size: tuple[int, int] | None

    def __init__(
        self,
        boxes: ArrayLike = (),
        scores: ArrayLike = (),
        landmarks: ArrayLike | None = None,
        image_size: tuple[int, int] | None = None,
    ) -> None:
        face_count = np.size(scores)
        if landmarks is None:
            landmarks = np.full((face_count, 5, 2), np.nan, np.float32)
        for name, values, shape in (("scores", scores, ()), ("boxes", boxes, (4,)), ("landmarks", landmarks, (5, 2))):
            array = np.asarray(values, np.float32)
            if array.size == face_count == 0:
                array = array.reshape(0, *shape)
            if array.shape != (face_count, *shape):
                raise ValueError(f"{name} must have the shape {(face_count, *shape)}, got {array.shape}")
            object.__setattr__(self, name, array)
        object.__setattr__(self, "image_size", image_size)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | IndexArray | BoolArray | np.bool_) -> Self:
        indices = np.atleast_1d(np.arange(len(self))[index])
        return type(self)(self.boxes[indices], self.scores[indices], self.landmarks[indices], self.image_size)

    def __iter__(self) -> Iterator[Self]:
        for index in range(len(self)):
            selection = slice(index, index + 1)
            yield type(self)(self.boxes[selection], self.scores[selection], self.landmarks[selection], self.image_size)

    def __add__(self, other: Self) -> Self:
        """Concatenate these faces and `other`."""
        boxes, scores, landmarks = (
            np.concatenate([getattr(self, name), getattr(other, name)]) for name in _ARRAY_FIELDS
        )
        return type(self)(boxes, scores, landmarks, self.image_size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Faces) and all(
            np.array_equal(getattr(self, name), getattr(other, name), equal_nan=True) for name in _ARRAY_FIELDS
        )

    def largest(self) -> Self:
        """Return the face with the largest box area, or an empty `Faces` if this one is empty."""
        return self[np.argsort(-compute_box_areas(self.boxes), kind="stable")[:1]]

    def to_list(self) -> list[dict[str, Any]]:
        """Return a JSON-ready dict for each face: `box`, `score` and `landmarks` (or None), rounded to 0.01 pixel."""
        boxes = self.boxes.astype(float).round(2).tolist()
        all_landmarks = self.landmarks.astype(float).round(2).tolist()
        landmark_flags = np.isfinite(self.landmarks.sum(axis=(1, 2))).tolist()
        return [
            {"box": box, "score": round(score, 4), "landmarks": landmarks if has_landmarks else None}
            for box, score, landmarks, has_landmarks in zip(
                boxes, self.scores.tolist(), all_landmarks, landmark_flags, strict=True
            )
        ]
