"""WIDER FACE validation (Yang et al., 2016): AP on the easy, medium and hard faces."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from facespot.arrays import BoolArray, FloatArray
from facespot.datasets.formats.matlab import open_matlab
from facespot.datasets.lines import Line
from facespot.detection.boxes import xywh_to_xyxy
from facespot.detection.faces import Faces
from facespot.errors import DataError
from facespot.evaluation.benchmark import Benchmark, FacesByImage
from facespot.evaluation.curves import (
    Curve,
    compute_average_precision,
    compute_precision_recall,
    find_nearest_faces,
    match_detections,
)
from facespot.evaluation.rectangles import format_rectangles, parse_rectangles

LEVELS = ("easy", "medium", "hard")
_THRESHOLDS = 1 - np.arange(1, 1001) / 1000  # on scores normalized to the range 0 to 1


class Wider(Benchmark):
    """The official protocol.

    Args:
        directory: Contains `ground_truth/wider_{easy,medium,hard}_val.mat` and, for `detect`, `WIDER_val/images`.

    Attributes:
        boxes: Every labelled face (N, 4), by image name.
        counted: By level and image name, a mask (N,) of the faces that belong to the level.
    """

    name = "wider"
    pattern = "*.txt"

    def __init__(self, directory: str | Path) -> None:
        directory = Path(directory)
        ground_truth = find_ground_truth_directory(directory)
        if ground_truth is None:
            raise DataError(f"{directory}: found no directory ground_truth")
        self.boxes: dict[str, FloatArray] = {}
        self.counted: dict[str, dict[str, BoolArray]] = {level: {} for level in LEVELS}
        for level in LEVELS:
            with open_matlab(ground_truth / f"wider_{level}_val.mat") as variables:
                keys = ("event_list", "file_list", "face_bbx_list", "gt_list")
                for event, *columns in zip(*(variables[key].ravel() for key in keys), strict=True):
                    for file, boxes, indices in zip(*(column.ravel() for column in columns), strict=True):
                        name = f"{event[0]}/{file[0]}.jpg"
                        self.boxes[name] = xywh_to_xyxy(boxes.astype(float).reshape(-1, 4))
                        self.counted[level][name] = np.zeros(len(self.boxes[name]), bool)
                        self.counted[level][name][indices.ravel().astype(int) - 1] = True
        super().__init__({name: directory / "WIDER_val" / "images" / name for name in self.boxes})

    def _compute_metrics(self, detections: FacesByImage) -> tuple[dict[str, float], dict[str, Curve]]:
        scores = np.concatenate([faces.scores for faces in detections.values()]).astype(float)
        if len(scores):
            scores = (scores - scores.min()) / (np.ptp(scores) or 1)
        order = np.argsort(-scores, kind="stable")
        detection_counts = np.searchsorted(-scores[order], -_THRESHOLDS, side="right")
        nearest = {
            name: find_nearest_faces(faces.boxes, self.boxes[name], inclusive=True)
            for name, faces in detections.items()
        }
        curves = {}
        for level, counted in self.counted.items():
            matches = [
                match_detections(indices, iou >= 0.5, ~counted[name]) for name, (indices, iou) in nearest.items()
            ]
            true_positives, false_positives = (
                np.append(0, np.concatenate(flags)[order].cumsum())[detection_counts]
                for flags in zip(*matches, strict=True)
            )
            face_count = sum(int(counted[name].sum()) for name in detections)
            curves[level] = compute_precision_recall(true_positives, false_positives, face_count)
        return {level: compute_average_precision(curve) for level, curve in curves.items()}, curves

    def _parse_file(self, file: Path) -> Iterator[tuple[Line, str, Faces]]:
        return parse_rectangles(file)

    def _format_files(self, detections: FacesByImage) -> dict[str, str]:
        paths = ((PurePosixPath(name), faces) for name, faces in detections.items())
        return {str(path.with_suffix(".txt")): format_rectangles(path.stem, faces) for path, faces in paths}


def find_ground_truth_directory(directory: Path) -> Path | None:
    """Return the subdirectory of `directory` with the evaluation kit's MATLAB files, or None."""
    return next(
        (path for path in (directory / "ground_truth", directory / "eval_tools/ground_truth") if path.is_dir()), None
    )
