"""FDDB (Jain and Learned-Miller, 2010): the discrete and the continuous ROC."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.formats.fddb import read_fddb, read_folds
from facespot.datasets.lines import Line
from facespot.datasets.table import read_table
from facespot.detection.faces import Faces
from facespot.errors import DataError
from facespot.evaluation.benchmark import Benchmark, FacesByImage
from facespot.evaluation.curves import Curve
from facespot.evaluation.rectangles import format_rectangles, parse_rectangles
from facespot.imaging.read import read_size

_MAX_FALSE_POSITIVES = 1000


class Fddb(Benchmark):
    """`directory` contains `FDDB-folds` and `originalPics`. For detection files, `sizes.tsv` can replace the images."""

    name = "fddb"
    pattern = "*.txt"

    def __init__(self, directory: str | Path) -> None:
        self._directory = Path(directory)
        folds = read_folds(self._directory)
        self._folds = {fold: [block.name for block in blocks] for fold, blocks in folds.items()}
        self._ellipses = {block.name: block.rows for blocks in folds.values() for block in blocks}
        super().__init__({image.name: image.source for image in read_fddb(self._directory)})

    def _compute_metrics(self, detections: FacesByImage) -> tuple[dict[str, float], dict[str, Curve]]:
        sizes = self._read_sizes(detections)
        increments = [
            _compute_increments(compute_pixel_iou(self._ellipses[name], faces.boxes, sizes[name]))
            for name, faces in detections.items()
        ]
        scores = np.concatenate([faces.scores for faces in detections.values()])
        order = np.argsort(-scores, kind="stable")
        # A threshold selects all or none of the detections of one score, and the highest selects none.
        detection_counts = np.append(0, np.flatnonzero(np.diff(scores[order], append=-np.inf)) + 1)
        true_positives, total_iou = np.vstack([(0, 0), np.concatenate(increments)[order].cumsum(axis=0)])[
            detection_counts
        ].T
        false_positives = detection_counts - true_positives
        face_count = max(1, sum(len(self._ellipses[name]) for name in detections))
        curves = {
            name: Curve(false_positives, total / face_count, "false positives", "true positive rate")
            for name, total in (("discrete", true_positives), ("continuous", total_iou))
        }
        return {
            name: float(curve.y[false_positives <= _MAX_FALSE_POSITIVES][-1]) for name, curve in curves.items()
        }, curves

    def _read_sizes(self, detections: FacesByImage) -> dict[str, tuple[int, int]]:
        sizes = {}
        if (table := self._directory / "sizes.tsv").is_file():
            for line, (name, width, height) in read_table(table, ("image", "width", "height")):
                if not all(text.isdecimal() and len(text) <= 5 for text in (width, height)):
                    raise line.make_error("expected a width and a height in whole pixels")
                sizes[name] = int(width), int(height)
        unknown = {name: self.sources[name] for name in detections if name not in sizes}
        if missing := [source for source in unknown.values() if isinstance(source, Path) and not source.is_file()]:
            raise DataError(f"the IoU needs each image's size, but {len(missing)} are missing, such as {missing[0]}")
        return sizes | {name: read_size(source) for name, source in unknown.items()}

    def _parse_file(self, file: Path) -> Iterator[tuple[Line, str, Faces]]:
        return parse_rectangles(file)

    def _format_files(self, detections: FacesByImage) -> dict[str, str]:
        return {
            f"fold-{fold}-out.txt": "".join(
                format_rectangles(name, detections[name]) for name in names if name in detections
            )
            for fold, names in self._folds.items()
        }


def compute_pixel_iou(ellipses: FloatArray, boxes: FloatArray, size: tuple[int, int]) -> FloatArray:
    """Return the IoU (N, M) of `ellipses` (N, 5) and `boxes` (M, 4), rasterized with outlines in an image of `size`."""
    width, height = size
    corners = np.rint(boxes.astype(float))
    left, top = np.maximum(corners[:, :2], 0).T
    right, bottom = np.minimum(corners[:, 2:] + 1, size).T
    box_areas = np.maximum(right - left, 0) * np.maximum(bottom - top, 0)
    rows = np.arange(height)[:, None]
    iou = np.zeros((len(ellipses), len(boxes)))
    for index, ellipse in enumerate(ellipses):
        start, end = (edge.clip(0, width) for edge in _compute_row_spans(ellipse, rows))
        spans = np.maximum(np.minimum(end, right) - np.maximum(start, left), 0)
        intersections = (spans * ((rows >= top) & (rows < bottom))).sum(axis=0)
        iou[index] = intersections / np.maximum((end - start).sum() + box_areas - intersections, 1)
    return iou


def _compute_row_spans(ellipse: FloatArray, rows: np.ndarray) -> tuple[FloatArray, FloatArray]:
    """Return the start and the exclusive end of `ellipse` in each of `rows`. Its outline adds half_width a pixel."""
    major, minor = np.trunc(ellipse[:2]) + 0.5
    cos = np.cos(ellipse[2])
    sin = np.sin(ellipse[2])
    x, y = np.round(ellipse[3:5])
    half_height_squared = (major * sin) ** 2 + (minor * cos) ** 2
    center = x + (rows - y) * (major**2 - minor**2) * sin * cos / half_height_squared
    half_width = major * minor * np.sqrt(np.maximum(half_height_squared - (rows - y) ** 2, 0)) / half_height_squared
    start = np.ceil(center - half_width)
    return start, np.where(half_width > 0, np.floor(center + half_width) + 1, start)


def _compute_increments(iou: FloatArray) -> FloatArray:
    """Return what each detection (M, 2) adds to the true positives and total IoU of the best one-to-one matching."""
    from scipy.optimize import linear_sum_assignment

    increments = np.zeros((iou.shape[1], 2))
    previous_totals = np.zeros(2)
    touching = np.flatnonzero(iou.any(axis=0))
    for count, detection in enumerate(touching, 1):
        candidates = iou[:, touching[:count]]
        matched = candidates[linear_sum_assignment(candidates, maximize=True)]
        totals = np.array([(matched > 0.5).sum(), matched.sum()])
        increments[detection] = totals - previous_totals
        previous_totals = totals
    return increments
