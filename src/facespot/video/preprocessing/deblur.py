"""Detecting faces that a fast pan has blurred. Such a face is recognizable after deconvolution, so it is masked."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.boxes import expand_boxes
from facespot.detection.faces import Faces
from facespot.editing.policy import MaskingPolicy
from facespot.video.preprocessing.views import scale_faces

_MIN_SHIFT_FRACTION = 0.02  # of the long edge, in one frame
_MIN_SHIFT = 12
_MAX_WORKING_EDGE = 640  # a face that is much smaller than its blur cannot be restored
_DERIVATIVE_STEP = 3  # in pixels; finer detail is mostly compression noise
_MAX_BLUR_CORRELATION = -0.08
_NOISE_TO_SIGNAL_RATIO = 0.02


def is_fast_pan(shift: Sequence[float], size: tuple[int, int]) -> bool:
    """Return whether a translation by `shift` between two frames of `size` can blur a face beyond detection."""
    return math.hypot(*shift) >= max(_MIN_SHIFT, _MIN_SHIFT_FRACTION * max(size))


def detect_blurred_faces(pixels: ImageArray, shift: FloatArray, policy: MaskingPolicy) -> Faces:
    """Return the faces in a deblurred `pixels` (H, W, 3), with boxes that include their blur.

    Args:
        shift: (2,) the image's translation since the previous frame, which is the blur's direction and maximum length.
    """
    height, width, _ = pixels.shape
    if not is_fast_pan(shift.tolist(), (width, height)):
        return Faces()
    factor = math.ceil(max(height, width) / _MAX_WORKING_EDGE)
    image = np.asarray(Image.fromarray(pixels).reduce(factor), np.float32)
    blur = _estimate_blur(image.mean(axis=2), shift / factor)
    if blur is None:
        return Faces()
    faces = scale_faces(policy.find_candidates(_apply_wiener_filter(image, blur)), (width, height))
    faces = faces[faces.scores >= policy.threshold]  # ringing causes low-score false positives
    return Faces(expand_boxes(faces.boxes, np.abs(blur) * factor / 2), faces.scores, faces.landmarks, (width, height))


def _estimate_blur(gray: FloatArray, shift: FloatArray) -> FloatArray | None:
    """Return the blur vector (2,), or None for a sharp image.

    Linear blur repeats each edge with the opposite sign, which is a negative peak in a derivative's autocorrelation.
    """
    distance = math.hypot(*shift)
    x_step, y_step = np.rint(_DERIVATIVE_STEP * shift / distance).astype(int)
    derivative = np.roll(gray, (y_step, x_step), (0, 1)) + np.roll(gray, (-y_step, -x_step), (0, 1)) - 2 * gray
    derivative = derivative[_DERIVATIVE_STEP:-_DERIVATIVE_STEP, _DERIVATIVE_STEP:-_DERIVATIVE_STEP]
    vectors = np.arange(2 * _DERIVATIVE_STEP + 1, distance + 2)[:, None] * shift / distance
    if not len(vectors) or not derivative.size:
        return None
    height, width = gray.shape
    autocorrelation = np.fft.irfft2(np.abs(np.fft.rfft2(derivative, gray.shape)) ** 2, gray.shape)
    columns, rows = np.rint(vectors).astype(int).T
    values = autocorrelation[rows % height, columns % width]
    return vectors[values.argmin()] if values.min() < _MAX_BLUR_CORRELATION * autocorrelation[0, 0] else None


def _apply_wiener_filter(image: FloatArray, blur: FloatArray) -> ImageArray:
    """Apply a Wiener filter for the linear `blur` (2,) to `image` (H, W, 3)."""
    height, width, _ = image.shape
    x_padding, y_padding = np.ceil(2 * np.abs(blur)).astype(int)
    padded = np.pad(image, ((y_padding, y_padding), (x_padding, x_padding), (0, 0)), "edge")
    shape = padded.shape[:2]
    response = np.sinc(np.fft.rfftfreq(shape[1]) * blur[0] + np.fft.fftfreq(shape[0])[:, None] * blur[1])
    gain = (response * (1 + _NOISE_TO_SIGNAL_RATIO) / (response**2 + _NOISE_TO_SIGNAL_RATIO)).astype(np.float32)
    restored = np.fft.irfft2(np.fft.rfft2(padded, axes=(0, 1)) * gain[..., None], shape, axes=(0, 1))
    return restored[y_padding : y_padding + height, x_padding : x_padding + width].clip(0, 255).astype(np.uint8, "C")
