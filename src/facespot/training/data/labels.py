"""Soft labels, and the table in which a batch carries its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage

MIRRORED_LANDMARKS = [1, 0, 2, 4, 3]
_BOX_COLUMNS = slice(1, 5)
_LANDMARK_COLUMNS = slice(5, 15)
_CONFIDENCE, _IS_IGNORED, _IS_REGION, _HAS_LANDMARKS, _IS_LARGE = range(15, 20)
_COLUMN_COUNT = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class SoftLabeledImage(LabeledImage):
    """An image whose labels are uncertain, or differ in how often they are sampled.

    Attributes:
        confidences: (N,), from 0 to 1. Scales a face's score target and loss weight. At 0 the box is background.
        priorities: (N,), the relative frequency with which a sub-image is cropped around each box.
    """

    confidences: FloatArray
    priorities: FloatArray

    @classmethod
    def from_image(cls, image: LabeledImage, **fields: Any) -> Self:
        """Copy `image` with `fields` replaced. Confidences and priorities that it lacks are 1."""
        ones = np.ones(len(image.boxes), np.float32)
        defaults: dict[str, Any] = {"confidences": ones, "priorities": ones}
        return cls(**defaults | vars(image) | fields)


def concatenate_soft_labels(images: Sequence[LabeledImage]) -> tuple[FloatArray, FloatArray]:
    """Return the confidences and priorities (faces,) of all `images`. Both are 1 for hard labels."""
    columns = [
        (image.confidences, image.priorities) if isinstance(image, SoftLabeledImage) else np.ones((2, len(image.boxes)))
        for image in images
    ]
    confidences, priorities = np.concatenate(columns, axis=1)
    return confidences, priorities


def pack_labels(
    batch_index: ArrayLike,
    boxes: FloatArray,
    landmarks: FloatArray,
    *,
    confidences: ArrayLike = 1.0,
    is_ignored: ArrayLike = False,
    is_region: ArrayLike = False,
    is_large: ArrayLike = False,
) -> FloatArray:
    """Return the float32 rows (F, 20) of `BatchLabels`, whose properties describe the arguments.

    `landmarks` is (F, 5, 2), with NaN for a face that has none.
    """
    rows = np.empty((len(boxes), _COLUMN_COUNT), np.float32)
    rows[:, 0] = batch_index
    rows[:, _BOX_COLUMNS] = boxes
    rows[:, _LANDMARK_COLUMNS] = np.nan_to_num(landmarks).reshape(-1, 10)
    rows[:, _CONFIDENCE] = np.where(is_ignored, 0, confidences)
    rows[:, _IS_IGNORED] = is_ignored
    rows[:, _IS_REGION] = is_region
    rows[:, _HAS_LANDMARKS] = ~np.isnan(landmarks[:, 0, 0])
    rows[:, _IS_LARGE] = is_large
    return rows


def pad_labels(rows: FloatArray, row_count: int) -> FloatArray:
    """Extend `rows` to `row_count` rows, with 1 px boxes that are neither faces nor ignored."""
    padded = np.zeros((row_count, _COLUMN_COUNT), np.float32)
    padded[:, _BOX_COLUMNS] = (0, 0, 1, 1)
    padded[: len(rows)] = rows
    return padded


class BatchLabels:
    """Named columns of label `rows` (..., 20), in the pixels of their samples.

    A row is a face, an ignored box, or padding. Losses mask rows instead of removing them, so shapes are static.
    """

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def select(self, index: Tensor) -> "BatchLabels":
        """Return the rows at `index`, an integer tensor of any shape."""
        return BatchLabels(self.rows[index])

    def restrict(self, sample_count: int) -> "BatchLabels":
        """Convert the rows (F, 20) of all but the first `sample_count` samples into padding."""
        column = torch.arange(_COLUMN_COUNT, device=self.rows.device)
        is_coordinate = (column >= _BOX_COLUMNS.start) & (column < _LANDMARK_COLUMNS.stop)
        return BatchLabels(self.rows * (is_coordinate | (self.rows[:, :1] < sample_count)))

    @property
    def batch_index(self) -> Tensor:
        """The sample of each row."""
        return self.rows[..., 0].long()

    @property
    def boxes(self) -> Tensor:
        """(..., 4), xyxy, clipped to the sub-image."""
        return self.rows[..., _BOX_COLUMNS]

    @property
    def landmarks(self) -> Tensor:
        """(..., 5, 2), zero unless `has_landmarks`."""
        return torch.unflatten(self.rows[..., _LANDMARK_COLUMNS], -1, (5, 2))

    @property
    def confidences(self) -> Tensor:
        """Positive for a face, and zero for any other row."""
        return self.rows[..., _CONFIDENCE]

    @property
    def is_face(self) -> Tensor:
        return self.confidences > 0

    @property
    def is_ignored(self) -> Tensor:
        """Whether the box is neither face nor background."""
        return self.rows[..., _IS_IGNORED] > 0

    @property
    def is_region(self) -> Tensor:
        """Whether the dataset marks the box as ignored, so that it may contain several smaller faces."""
        return self.rows[..., _IS_REGION] > 0

    @property
    def has_landmarks(self) -> Tensor:
        return self.rows[..., _HAS_LANDMARKS] > 0

    @property
    def is_large(self) -> Tensor:
        """Whether the full face, visible or not, may exceed the size range of one forward pass."""
        return self.rows[..., _IS_LARGE] > 0
