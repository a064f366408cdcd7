"""Verification of an exported model against its PyTorch network."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.backends.native import NativeBackend
from facespot.detection.detections import Detections
from facespot.errors import TrainingError
from facespot.imaging.read import EXAMPLE_IMAGE_PATH, read_image
from facespot.networks.anchors import Predictions
from facespot.networks.network import Network
from facespot.networks.spot import Spot
from facespot.training.export.heads import LARGE_FACE_MARGIN
from facespot.training.export.reference import compute_reference

_INPUT_SIZES = ((64, 64), (128, 192), (256, 256), (640, 448))
_TOP_DETECTION_COUNT = 20
_MIN_SCORE = 0.3  # the threshold of the end-to-end comparison
_HIGH_SCORE = 0.5  # a detection from this score up needs a counterpart, which may score as low as _MIN_SCORE
_MIN_FACE_SIZE = 8  # in pixels; the lower bound of the divisor of a position error
_ERROR_NAMES = ("score", "box", "landmarks")


class _Tolerance(NamedTuple):
    """Limits on a statistic of the detections' errors: in score, and in face sizes for boxes and landmarks."""

    statistic: Callable[..., FloatArray]
    limits: tuple[float, float, float]


_FLOAT = [_Tolerance(np.max, (1e-3, 1e-3, 1e-3))]
# A rounding error in a box can shift the pixels that its RoI crop samples.
_FLOAT_REFINED = [_Tolerance(np.median, (1e-3, 1e-3, 1e-3)), _Tolerance(np.max, (0.03, 0.06, 0.06))]
_INT8 = [_Tolerance(np.median, (0.02, 0.06, 0.06)), _Tolerance(np.mean, (0.04, 0.12, 0.12))]
# End to end, NMS can break a near tie differently, so these limit only the median.
_FLOAT_END_TO_END = [_Tolerance(np.median, (3e-3, 3e-3, 3e-3))]
_INT8_END_TO_END = [_Tolerance(np.median, (0.06, 0.15, 0.15))]
_FLOAT_LOGIT_TOLERANCE = 0.01
_INT8_LOGIT_TOLERANCE = 1.5


def verify_export(model_path: Path, network: Network, calibration: Tensor | None) -> None:
    """Compare the model at `model_path` with `network`, at several input sizes.

    Three things are compared: the model's top detections with the closest predictions of any anchor; the high-score
    detections of each side with the other's after the full postprocessing; and the large-face output.

    Args:
        model_path: The ONNX file.
        network: Its network, in evaluation mode.
        calibration: For an int8 model, its uint8 calibration images (N, H, W, 3), which are tiled to form the inputs.
            None for a float model, which is run on the example photo.

    Raises:
        TrainingError: A difference exceeds its tolerance.
    """
    backend = NativeBackend(model_path, 1)
    is_int8 = calibration is not None
    has_refiner = isinstance(network, Spot) and network.refiner is not None
    source_images = read_image(EXAMPLE_IMAGE_PATH)[None] if calibration is None else calibration.numpy()
    candidate_errors = []
    end_to_end_errors = []
    for width, height in _INPUT_SIZES:
        image = _tile_images(source_images, width, height)
        reference = compute_reference(network, torch.from_numpy(image)[None], backend.metadata, _MIN_SCORE)
        top_detections = _detections_to_array(backend.run(image, 0, 1).detections)[:_TOP_DETECTION_COUNT]
        if not len(top_detections):
            raise _create_error(f"at {width} x {height}, it has no detections at threshold 0")
        candidate_errors.append(_compute_errors(top_detections, _predictions_to_array(reference.candidates)))

        result = backend.run(image, _MIN_SCORE, 1)
        actual = _detections_to_array(result.detections)
        expected = _predictions_to_array(reference.detections)
        for detections, counterparts in ((actual, expected), (expected, actual)):
            end_to_end_errors.append(_compute_errors(detections[detections[:, 0] >= _HIGH_SCORE], counterparts))
        if reference.large_face_logit is not None:
            margin = reference.large_face_logit - math.log(_MIN_SCORE / (1 - _MIN_SCORE)) + LARGE_FACE_MARGIN
            tolerance = _INT8_LOGIT_TOLERANCE if is_int8 else _FLOAT_LOGIT_TOLERANCE
            if abs(margin) > tolerance and result.may_have_larger_face != (margin > 0):
                raise _create_error(f"at {width} x {height}, its large-face output is {result.may_have_larger_face}")
    _check_errors("top", candidate_errors, _INT8 if is_int8 else _FLOAT_REFINED if has_refiner else _FLOAT)
    _check_errors("high-score", end_to_end_errors, _INT8_END_TO_END if is_int8 else _FLOAT_END_TO_END)


def _tile_images(images: ImageArray, width: int, height: int) -> ImageArray:
    """Return an image (height, width, 3) filled with a grid of `images` (N, H, W, 3), repeated as needed."""
    grid_shape = (math.ceil(height / images.shape[1]), math.ceil(width / images.shape[2]))
    grid = np.resize(images, (*grid_shape, *images.shape[1:]))
    return np.vstack([np.hstack(row) for row in grid])[:height, :width].copy()


def _detections_to_array(detections: Detections) -> FloatArray:
    """Return (K, 15): the score, the xyxy box and the landmarks."""
    return np.column_stack([detections.scores, detections.coordinates])


def _predictions_to_array(predictions: Predictions) -> FloatArray:
    """Return (K, 15): the score, the xyxy box and the landmarks."""
    scores = predictions.logits.sigmoid()[:, None]
    return torch.cat([scores, predictions.boxes, predictions.landmarks.flatten(1)], 1).numpy()


def _compute_errors(detections: FloatArray, counterparts: FloatArray) -> FloatArray:
    """Return (K, 3): each detection's score error and largest box and landmark errors to its closest counterpart."""
    errors = np.ones((len(detections), len(_ERROR_NAMES)))
    for index, detection in enumerate(detections if len(counterparts) else ()):
        face_size = max(*(detection[3:5] - detection[1:3]), _MIN_FACE_SIZE)
        differences = np.abs(counterparts - detection)
        candidates = np.maximum.reduceat(differences, [0, 1, 5], axis=1) / [1, face_size, face_size]
        errors[index] = candidates[candidates.sum(1).argmin()]
    return errors


def _check_errors(description: str, error_arrays: list[FloatArray], tolerances: list[_Tolerance]) -> None:
    errors = np.concatenate(error_arrays)
    for statistic, limits in tolerances if len(errors) else ():
        for name, error, limit in zip(_ERROR_NAMES, statistic(errors, axis=0), limits, strict=True):
            if not error <= limit:
                raise _create_error(
                    f"the {statistic.__name__} {name} error of the {description} detections is {error:.4f}, "
                    f"over the limit of {limit}"
                )


def _create_error(difference: str) -> TrainingError:
    return TrainingError(f"the exported model differs from PyTorch: {difference}; nothing was written")
