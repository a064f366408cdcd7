"""The backend for models that `facespot export` writes, whose graph includes decoding and NMS."""

from pathlib import Path

import numpy as np

from facespot.arrays import ImageArray
from facespot.detection.backends.base import Backend, InferenceResult
from facespot.detection.backends.sessions import SessionPool, open_model_file
from facespot.detection.detections import NO_DETECTIONS, Detections
from facespot.detection.metadata import ModelMetadata

LARGE_FACE_OUTPUT = "larger"  # present only in a model with a large-face head


class NativeBackend(Backend):
    """Runs facespot's ONNX contract on ONNX Runtime.

    The inputs are `image` (1, H, W, 3) uint8 and `threshold` (1,). The outputs are `scores` (N,), `boxes` (N, 4),
    `landmarks` (N, 5, 2) and optionally `LARGE_FACE_OUTPUT`.

    Args:
        path: The ONNX file.
        threads: The thread count of the first session.
        pool: The file's sessions, if it is already open.

    Raises:
        ModelError: The file is unreadable, or `facespot export` did not write it.
    """

    def __init__(self, path: Path, threads: int, pool: SessionPool | None = None) -> None:
        self._pool = pool or open_model_file(path, threads)
        with self._pool.acquire_session(threads) as session:
            onnx_metadata = session.get_modelmeta().custom_metadata_map
            has_large_face_head = LARGE_FACE_OUTPUT in (output.name for output in session.get_outputs())
        self.metadata = ModelMetadata.from_onnx_metadata(onnx_metadata, str(path))
        self._output_names = ["scores", "boxes", "landmarks"] + [LARGE_FACE_OUTPUT] * has_large_face_head

    def run(self, padded_image: ImageArray, threshold: float, threads: int) -> InferenceResult:
        inputs = {"image": padded_image[None], "threshold": np.array([threshold], np.float32)}
        with self._pool.acquire_session(threads) as session:
            scores, boxes, landmarks, *large_face_flags = session.run(self._output_names, inputs)
        detections = Detections.from_arrays(scores, boxes, landmarks) if len(scores) else NO_DETECTIONS
        return InferenceResult(detections, all(large_face_flags))
