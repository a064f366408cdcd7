"""The masking policy: which faces are masked, in photos, video and the live view alike."""

import copy
from functools import cache
from typing import Self

import numpy as np

from facespot.arrays import ImageArray
from facespot.detection.boxes import clip_boxes, compute_box_areas, expand_boxes, get_box_sizes, is_empty_box
from facespot.detection.detections import Detections
from facespot.detection.detector import Detector, validate_settings
from facespot.detection.faces import Faces
from facespot.detection.nms import average_detections, merge_detections
from facespot.detection.rotation import rotate_image, undo_rotation
from facespot.editing.views import detect_in_adjusted_views, detect_mirrored
from facespot.imaging.resize import downscale_image

MASKING_MODEL = "default"
# Ratios to the model's own threshold, so that they carry over to models with other score calibrations.
_THRESHOLD_RATIO = 0.28
_CONFIDENT_THRESHOLD_RATIO = 1.0
_CANDIDATE_RATIO = 0.8  # to the policy's threshold
# Large faces have high scores, and large false masks cover the most area: a score is raised to a power that grows with
# the box's size as a fraction of the image's.
_BOX_FRACTIONS = (0.04, 0.2)
_SCORE_EXPONENTS = (1.0, 1.8)
# A low score predicts an inaccurate box, so the box is padded by a ratio of its longer edge.
_PADDING_SCORES = (0.55, 0.8)
_PADDING_RATIOS = (0.08, 0.0)
_SECOND_VIEW_SCALE = 0.62
_MIN_SECOND_VIEW_EDGE = 320
_PROBE_DOWNSCALE_FACTOR = 3
_MIN_PROBE_EDGE = 480
_IOU_THRESHOLD = 0.35


class MaskingPolicy:
    """Finds the faces to mask in an image. Safe to share between threads and to pickle.

    It favors recall: it reads every pixel, uses a lower threshold than detection does, and also examines a dark image
    brightened, a dithered one averaged down, and a 2:1 panorama across its seam.

    Args:
        detector: Supplies the model and the thread count, and no other setting. None uses `MASKING_MODEL`.
        threshold: The minimum score of a masked face. None derives it from the model's threshold.
        max_side: Downscale an image until its long edge is this. None keeps the full size.
        rotate: Also find faces that are sideways or upside down.

    Attributes:
        threshold: A face with this score or more is masked.
        confident_threshold: A face with this score or more needs no confirmation from other frames.
        candidate_threshold: A face with this score or more can continue a track, and is offered for review.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        threshold: float | None = None,
        max_side: int | None = None,
        rotate: bool = True,
    ) -> None:
        validate_settings(threshold=threshold, max_side=max_side)
        self.detector = detector or _load_masking_detector()
        model_threshold = self.detector.metadata.threshold
        self.threshold = round(_THRESHOLD_RATIO * model_threshold, 3) if threshold is None else threshold
        self.confident_threshold = max(
            self.threshold, round(min(_CONFIDENT_THRESHOLD_RATIO * model_threshold, (1 + model_threshold) / 2), 3)
        )
        self.candidate_threshold = round(_CANDIDATE_RATIO * self.threshold, 3)
        self.max_side = max_side
        self.rotate = rotate

    def with_threads(self, threads: int) -> Self:
        """Return a policy that shares this one's loaded model and uses `threads` threads for each image."""
        policy = copy.copy(self)
        policy.detector = self.detector.varied(threads=threads)
        return policy

    def find_faces(self, pixels: ImageArray) -> Faces:
        """Find the faces to mask.

        Args:
            pixels: (H, W, 3) uint8 RGB, with square pixels.

        Returns:
            The faces that score `threshold` or more, in descending order of score.
        """
        candidates = self.find_candidates(pixels)
        return candidates[candidates.scores >= self.threshold]

    def find_candidates(self, pixels: ImageArray) -> Faces:
        """As `find_faces`, but return the faces that score `candidate_threshold` or more."""
        height, width, _ = pixels.shape
        image = downscale_image(pixels, self.max_side)
        detections = self._detect_at_any_rotation(image)
        for adjusted in detect_in_adjusted_views(self._detect_at_any_rotation, image):
            detections = merge_detections(detections, adjusted, _IOU_THRESHOLD)
        detections.scale(width / image.shape[1], height / image.shape[0])
        detections.boxes[:] = clip_boxes(detections.boxes, width, height)
        detections = detections[~is_empty_box(detections.boxes)]
        box_fractions = np.sqrt(compute_box_areas(detections.boxes) / (width * height))
        ratios = np.interp(detections.scores, _PADDING_SCORES, _PADDING_RATIOS)
        padding = ratios[:, None] * get_box_sizes(detections.boxes).max(axis=1, keepdims=True)
        detections.boxes[:] = clip_boxes(expand_boxes(detections.boxes, padding), width, height)
        detections.scores[:] **= np.interp(box_fractions, _BOX_FRACTIONS, _SCORE_EXPONENTS)
        return detections[detections.scores >= self.candidate_threshold].sort_by_score().to_faces((width, height))

    def _detect_at_any_rotation(self, image: ImageArray) -> Detections:
        """Detect in `image`, and in its best-scoring rotation. The other rotations add only confident faces."""
        detections = self._detect_in_two_views(image)
        if not self.rotate:
            return detections
        probe = downscale_image(image, max(_MIN_PROBE_EDGE, max(image.shape) // _PROBE_DOWNSCALE_FACTOR))
        evidence = []
        for rotation_count in range(4):
            rotated_probe = rotate_image(probe, rotation_count)
            probed = self._run_detector(rotated_probe, (self.threshold + self.confident_threshold) / 2)
            evidence.append((probed.scores**4).sum())
            undo_rotation(probed, rotated_probe, rotation_count)
            probed.scale(image.shape[1] / probe.shape[1], image.shape[0] / probe.shape[0])
            detections = merge_detections(detections, probed[probed.scores >= self.confident_threshold], _IOU_THRESHOLD)
        if rotation_count := int(np.argmax(evidence)):
            rotated_image = rotate_image(image, rotation_count)
            rotated = self._detect_in_two_views(rotated_image)
            undo_rotation(rotated, rotated_image, rotation_count)
            detections = merge_detections(detections, rotated, _IOU_THRESHOLD)
        return detections

    def _detect_in_two_views(self, image: ImageArray) -> Detections:
        """Average the detections in `image` and in a mirrored, smaller copy. False positives seldom recur in both."""
        second_view = downscale_image(image, max(_MIN_SECOND_VIEW_EDGE, round(_SECOND_VIEW_SCALE * max(image.shape))))
        second = detect_mirrored(self._run_detector, second_view)
        second.scale(image.shape[1] / second_view.shape[1], image.shape[0] / second_view.shape[0])
        return average_detections(self._run_detector(image), second, _IOU_THRESHOLD, self.candidate_threshold / 2)

    def _run_detector(self, image: ImageArray, threshold: float | None = None) -> Detections:
        detector = self.detector.varied(threshold=threshold or self.candidate_threshold, discount=0)
        detector.max_side = None
        detector.rotate = False
        return Detections.from_faces(detector.detect(image))


@cache
def _load_masking_detector() -> Detector:
    return Detector(MASKING_MODEL)
