"""AFW and PASCAL face, by the protocol of Mathias et al. (2014)."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.formats.mathias import ANNOTATIONS, read_mathias
from facespot.datasets.lines import Line, read_lines
from facespot.detection.boxes import cxcywh_to_xyxy, get_box_centers, get_box_sizes
from facespot.detection.faces import Faces
from facespot.errors import DataError
from facespot.evaluation.benchmark import Benchmark, FacesByImage
from facespot.evaluation.curves import (
    Curve,
    compute_average_precision,
    compute_ranked_curve,
    find_nearest_faces,
    match_detections,
)

_MIN_FACE_SIZE = 30
_MAX_DROPPED_SIZE = 21
_ROUND_COUNT = 5


class _Mathias(Benchmark):
    """Each round scores, then shifts and scales all boxes by the true positives' mean error. The last round counts."""

    pattern = "*.txt"

    def __init__(self, directory: str | Path) -> None:
        images = read_mathias(Path(directory) / ANNOTATIONS[self.name])
        self._boxes = {image.name: image.boxes.astype(float) for image in images}
        self._ignored = {
            image.name: image.ignored | (get_box_sizes(image.boxes) < _MIN_FACE_SIZE).any(axis=1) for image in images
        }
        super().__init__({image.name: image.source for image in images})

    def _compute_metrics(self, detections: FacesByImage) -> tuple[dict[str, float], dict[str, Curve]]:
        kept = {
            name: faces[(get_box_sizes(faces.boxes) > _MAX_DROPPED_SIZE).any(axis=1)]
            for name, faces in detections.items()
        }
        boxes = {name: faces.boxes.astype(float) for name, faces in kept.items()}
        for _ in range(_ROUND_COUNT):
            matches = []
            pairs = []
            for name, detected in boxes.items():
                face_indices, iou = find_nearest_faces(detected, self._boxes[name], inclusive=True)
                matches.append(match_detections(face_indices, iou > 0.5, self._ignored[name]))
                is_true = matches[-1][0]
                pairs.append((detected[is_true], self._boxes[name][face_indices[is_true]]))
            detected, truth = map(np.concatenate, zip(*pairs, strict=True))
            if not len(detected):
                break
            shift = ((get_box_centers(truth) - get_box_centers(detected)) / get_box_sizes(detected)).mean(axis=0)
            scale_factors = (get_box_sizes(truth) / get_box_sizes(detected)).mean(axis=0)
            boxes = {name: _adjust_boxes(values, shift, scale_factors) for name, values in boxes.items()}
        is_true, is_false = map(np.concatenate, zip(*matches, strict=True))
        scores = np.concatenate([faces.scores for faces in kept.values()])
        curve = compute_ranked_curve(scores, is_true, is_false, sum(int((~self._ignored[name]).sum()) for name in kept))
        return {"ap": compute_average_precision(curve)}, {"ap": curve}

    def _parse_file(self, file: Path) -> Iterator[tuple[Line, str, Faces]]:
        images: dict[str, tuple[Line, list[list[float]]]] = {}
        for line in read_lines(file):
            row = line.parse_numbers("name score x1 y1 x2 y2", (5,), skip=1)
            images.setdefault(line.split_fields()[0], (line, []))[1].append(row)
        if not images:
            raise DataError(f"{file}: has no detection")
        for name, (line, rows) in images.items():
            yield line, name, Faces([row[1:] for row in rows], [row[0] for row in rows])

    def _add_unlisted_images(self, detections: dict[str, Faces], names: Iterable[str]) -> dict[str, Faces]:
        return dict.fromkeys(names, Faces()) | detections

    def _format_files(self, detections: FacesByImage) -> dict[str, str]:
        lines = (
            f"{PurePosixPath(name).stem} {score:.8g} {x1:.3f} {y1:.3f} {x2:.3f} {y2:.3f}\n"
            for name, faces in detections.items()
            for (x1, y1, x2, y2), score in zip(faces.boxes.tolist(), faces.scores.tolist(), strict=True)
        )
        return {f"{self.name}.txt": "".join(lines)}


class Afw(_Mathias):
    """`directory` contains `new_annotations_AFW.mat` and, for `detect`, `images`."""

    name = "afw"


class Pascal(_Mathias):
    """`directory` contains `Annotations_Face_PASCALLayout_large_fixed.mat` and, for `detect`, `images`."""

    name = "pascal"


def _adjust_boxes(boxes: FloatArray, shift: FloatArray, scale_factors: FloatArray) -> FloatArray:
    sizes = get_box_sizes(boxes)
    return cxcywh_to_xyxy(np.hstack([get_box_centers(boxes) + shift * sizes, scale_factors * sizes]))
