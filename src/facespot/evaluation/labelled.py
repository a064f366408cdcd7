"""Precision, recall and mean IoU at a threshold, and AP, for any labelled dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facespot.arrays import BoolArray, FloatArray
from facespot.datasets.annotations import LabeledImage
from facespot.detection.boxes import get_box_sizes
from facespot.detection.faces import Faces
from facespot.evaluation.benchmark import Benchmark, FacesByImage, Report, sort_detections
from facespot.evaluation.curves import (
    Curve,
    compute_average_precision,
    compute_ranked_curve,
    find_nearest_faces,
    match_detections,
)

_MIN_IOU = 0.5
_SIZE_EDGES = (16, 32, 64, 128, 256)
_SIZE_RANGES = ("0-15", "16-31", "32-63", "64-127", "128-255", "256+")


class _Matches(NamedTuple):
    """One value (N,) for each detection."""

    scores: FloatArray
    iou: FloatArray
    is_true: BoolArray
    is_false: BoolArray


class ImageErrors(NamedTuple):
    """One image's detections at the threshold. `is_missed` (M,) marks its labelled faces that are false negatives."""

    image: LabeledImage
    true_positives: Faces
    false_positives: Faces
    is_missed: BoolArray

    @property
    def error_count(self) -> int:
        return len(self.false_positives) + int(self.is_missed.sum())


class Labelled(Benchmark):
    """A true positive is the highest-scoring detection with an IoU of 0.5 or more with its face.

    Args:
        images: The ground truth, as `read_datasets` returns it.
        threshold: The minimum score for every metric but AP.
    """

    name = "labelled"

    def __init__(self, images: Sequence[LabeledImage], threshold: float = 0.5) -> None:
        self.threshold = threshold
        are_names_unique = len({image.name for image in images}) == len(images)  # they may be of several datasets
        self._images = {
            image.name if are_names_unique else f"{index}/{image.name}": image for index, image in enumerate(images)
        }
        super().__init__({name: image.source for name, image in self._images.items()})

    def score(self, detections: FacesByImage) -> Report:
        """Return the report, with the recall by the long edge of a face's box in pixels."""
        report = super().score(detections)
        results = self.list_errors(detections)
        sizes = np.concatenate([get_box_sizes(each.image.boxes[~each.image.ignored]).max(axis=1) for each in results])
        is_missed = np.concatenate([each.is_missed[~each.image.ignored] for each in results])
        ranges = np.digitize(sizes, _SIZE_EDGES)
        by_size = {
            name: {"faces": len(flags), "recall": round(1 - float(flags.mean()), 6)}
            for index, name in enumerate(_SIZE_RANGES)
            if len(flags := is_missed[ranges == index])
        }
        return replace(report, by_size=by_size)

    def list_errors(self, detections: FacesByImage) -> list[ImageErrors]:
        """Return the classification at `threshold` of every image in `detections`, including those without errors."""
        results = []
        for name, faces in sort_detections(detections).items():
            image = self._images[name]
            faces = faces[faces.scores >= np.float32(self.threshold)]
            face_indices, iou = find_nearest_faces(faces.boxes, image.boxes, inclusive=False)
            is_true, is_false = match_detections(face_indices, iou >= _MIN_IOU, image.ignored)
            is_missed = ~image.ignored
            is_missed[face_indices[is_true]] = False
            results.append(ImageErrors(image, faces[is_true], faces[is_false], is_missed))
        return results

    def find_best_threshold(self, detections: FacesByImage) -> float | None:
        """Return the threshold with the highest F1, or None without a true positive. Faces must be sorted by score."""
        scores, _, is_true, is_false = self._match_all(detections)
        if not is_true.any():
            return None
        order = np.argsort(-scores)
        f1 = is_true[order].cumsum() / ((is_true | is_false)[order].cumsum() + self._count_faces(detections))
        return float(scores[order][f1.argmax()])

    def find_min_threshold(self, detections: FacesByImage, precision: float) -> float:
        """Return the lowest threshold that reaches `precision`, or 1 if none does."""
        scores, _, is_true, is_false = self._match_all(detections)
        order = np.argsort(-scores)
        is_reached = is_true[order].cumsum() >= precision * (is_true | is_false)[order].cumsum()
        return float(scores[order][is_reached].min(initial=1))

    def _compute_metrics(self, detections: FacesByImage) -> tuple[dict[str, float], dict[str, Curve]]:
        scores, iou, is_true, is_false = self._match_all(detections)
        face_count = self._count_faces(detections)
        is_selected = scores >= np.float32(self.threshold)
        curve = compute_ranked_curve(scores, is_true, is_false, face_count)
        true_count = int(is_true[is_selected].sum())
        metrics = {
            "threshold": self.threshold,
            "precision": true_count / max(true_count + int(is_false[is_selected].sum()), 1),
            "recall": true_count / max(face_count, 1),
            "mean_iou": float(iou[is_true & is_selected].sum()) / max(true_count, 1),
            "ap": compute_average_precision(curve),
        }
        return metrics, {"ap": curve}

    def _count_faces(self, detections: FacesByImage) -> int:
        return sum(int((~self._images[name].ignored).sum()) for name in detections)

    def _match_all(self, detections: FacesByImage) -> _Matches:
        rows = []
        for name, faces in detections.items():
            image = self._images[name]
            face_indices, iou = find_nearest_faces(faces.boxes, image.boxes, inclusive=False)
            rows.append((faces.scores, iou, *match_detections(face_indices, iou >= _MIN_IOU, image.ignored)))
        return _Matches(*map(np.concatenate, zip(*rows, strict=True)))
