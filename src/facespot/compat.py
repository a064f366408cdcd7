"""A drop-in replacement for OpenCV's `FaceDetectorYN`, on facespot's weights."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from facespot.detection.boxes import xyxy_to_xywh
from facespot.detection.detections import Detections
from facespot.detection.detector import Detector
from facespot.detection.metadata import list_bundled_models
from facespot.detection.nms import apply_nms

# Scores at which the two detectors return the same number of faces, on the validation split.
_FACESPOT_SCORES = (0.0, 0.43, 0.49, 0.66, 0.85, 1.0)
_YUNET_SCORES = (0.0, 0.6, 0.7, 0.8, 0.9, 1.0)


class FaceDetectorYN:
    """Has the methods, arguments and results of `cv2.FaceDetectorYN`. Create one with `create`.

    Scores and score thresholds are on YuNet's scale, so a threshold that was tuned for YuNet carries over.
    """

    def __init__(
        self, detector: Detector, input_size: Sequence[int], score_threshold: float, nms_threshold: float, top_k: int
    ) -> None:
        self._detector = detector
        self.setInputSize(input_size)
        self._score_threshold = score_threshold
        self._nms_threshold = nms_threshold
        self._top_k = top_k

    @classmethod
    def create(
        cls,
        model: str | os.PathLike[str],
        config: str,
        input_size: Sequence[int],
        score_threshold: float = 0.9,
        nms_threshold: float = 0.3,
        top_k: int = 5000,
        backend_id: int = 0,
        target_id: int = 0,
    ) -> Self:
        """Create a detector.

        Args:
            model: A bundled model's name. Any other value, such as the path of YuNet's file, selects `default`.
            config, backend_id, target_id: Ignored.
            input_size: The width and height of the images that `detect` will receive.
            score_threshold: The minimum score.
            nms_threshold: Of two boxes with a higher IoU, the one with the lower score is dropped.
            top_k: The maximum number of boxes that enter NMS. 0 is no limit.
        """
        detector = Detector(model if model in list_bundled_models() else "default", max_side=None)
        return cls(detector, input_size, score_threshold, nms_threshold, top_k)

    def detect(
        self, image: NDArray[Any] | None, faces: NDArray[Any] | None = None
    ) -> tuple[int, NDArray[np.float32] | None]:
        """Detect the faces in a BGR `image` (H, W, 3) of the input size. The output argument `faces` is ignored.

        Returns:
            A status, which is 0 for an empty image and otherwise 1, and None or an array (N, 15) in descending order
            of score. A row is x, y, width and height; x y of the person's right eye, left eye, nose tip, right mouth
            corner and left mouth corner; and the score.

        Raises:
            ValueError: The image's size is not the input size.
        """
        if image is None or not image.size:
            return 0, None
        if (size := (image.shape[1], image.shape[0])) != self._input_size:
            raise ValueError(f"the image's size {size} is not the input size {self._input_size}; call setInputSize")
        threshold = float(np.interp(self._score_threshold, _YUNET_SCORES, _FACESPOT_SCORES))
        detections = Detections.from_faces(self._detector.varied(threshold=threshold).detect(image, bgr=True))
        detections = apply_nms(detections[: self._top_k or None], self._nms_threshold)
        if not len(detections):
            return 1, None
        scores = np.interp(detections.scores, _FACESPOT_SCORES, _YUNET_SCORES)
        columns = [xyxy_to_xywh(detections.boxes), detections.landmarks.reshape(-1, 10), scores[:, None]]
        return 1, np.concatenate(columns, axis=1, dtype=np.float32)

    def getInputSize(self) -> tuple[int, int]:
        return self._input_size

    def setInputSize(self, input_size: Sequence[int]) -> None:
        width, height = input_size
        self._input_size = int(width), int(height)

    def getScoreThreshold(self) -> float:
        return self._score_threshold

    def setScoreThreshold(self, score_threshold: float) -> None:
        self._score_threshold = score_threshold

    def getNMSThreshold(self) -> float:
        return self._nms_threshold

    def setNMSThreshold(self, nms_threshold: float) -> None:
        self._nms_threshold = nms_threshold

    def getTopK(self) -> int:
        return self._top_k

    def setTopK(self, top_k: int) -> None:
        self._top_k = top_k
