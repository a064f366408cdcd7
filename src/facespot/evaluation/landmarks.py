"""Landmark error on MTFL (Zhang et al., 2014)."""

from pathlib import Path

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.formats.mtfl import read_mtfl
from facespot.detection.boxes import contains_point
from facespot.detection.faces import Faces
from facespot.errors import DataError
from facespot.evaluation.benchmark import Benchmark, FacesByImage
from facespot.evaluation.curves import Curve

MAX_LANDMARK_ERROR = 0.25


def select_faces_at(faces: Faces, point: FloatArray) -> Faces:
    """Return the `faces` whose box contains `point` (2,)."""
    return faces[contains_point(faces.boxes, point)]


def compute_landmark_error(faces: Faces, truth: FloatArray) -> float:
    """Return the capped mean error, in eye distances, of the top-scoring face at the center of `truth` (5, 2)."""
    landmarks = select_faces_at(faces, truth.mean(axis=0)).landmarks
    if not len(landmarks):
        return MAX_LANDMARK_ERROR
    return float(
        np.fmin(
            MAX_LANDMARK_ERROR,
            np.linalg.norm(landmarks[0] - truth, axis=1).mean() / np.linalg.norm(truth[0] - truth[1]),
        )
    )


class Landmarks(Benchmark):
    """`directory` contains `testing.txt` and, for `detect`, the images that it names."""

    name = "landmarks"
    needs_curve = False

    def __init__(self, directory: str | Path) -> None:
        self._portraits = {portrait.name: portrait for portrait in read_mtfl(Path(directory))}
        super().__init__({name: portrait.source for name, portrait in self._portraits.items()})

    def _compute_metrics(self, detections: FacesByImage) -> tuple[dict[str, float], dict[str, Curve]]:
        landmarks = np.concatenate([faces.landmarks for faces in detections.values()])
        if len(landmarks) and np.isnan(landmarks).all():
            raise DataError("these detections have no landmarks")
        errors = np.array(
            [compute_landmark_error(faces, self._portraits[name].landmarks) for name, faces in detections.items()]
        )
        usable = np.sort(errors[errors < MAX_LANDMARK_ERROR])
        curve = Curve(
            usable, np.arange(1, len(usable) + 1) / len(errors), "error in eye distances", "fraction of faces"
        )
        return {"error": float(errors.mean()), "failure_rate": 1 - len(usable) / len(errors)}, {"error": curve}
