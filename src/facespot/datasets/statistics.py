"""The sizes and shapes of a dataset's faces."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage
from facespot.detection.boxes import get_box_sizes
from facespot.errors import DataError

PERCENTILES = (5, 25, 50, 75, 95)


class DatasetStatistics(NamedTuple):
    """Counts, and for each face that is not ignored its min(w, h) and its w / h."""

    image_count: int
    ignored_count: int
    landmark_face_count: int
    short_edge: FloatArray
    aspect: FloatArray

    @classmethod
    def from_images(cls, images: Sequence[LabeledImage]) -> Self:
        """Collect the statistics of `images`, or raise `DataError` if they have no face."""
        if all(image.ignored.all() for image in images):
            raise DataError("the dataset has no face")
        is_face = ~np.concatenate([image.ignored for image in images])
        boxes = np.concatenate([image.boxes for image in images])[is_face]
        has_landmarks = np.isfinite(np.concatenate([image.landmarks[:, 0, 0] for image in images]))[is_face]
        width, height = get_box_sizes(boxes).T
        return cls(
            len(images), int((~is_face).sum()), int(has_landmarks.sum()), np.minimum(width, height), width / height
        )

    def summarize(self) -> dict[str, Any]:
        """Return the JSON-ready counts and percentiles."""
        counts = {"pictures": self.image_count, "faces": len(self.aspect), "ignored": self.ignored_count}
        percentiles = {
            name: {f"p{percentile}": round(float(np.percentile(values, percentile)), 3) for percentile in PERCENTILES}
            for name, values in (("min_side", self.short_edge), ("aspect", self.aspect))
        }
        return counts | {"with_landmarks": self.landmark_face_count} | percentiles
