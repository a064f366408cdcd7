"""Comparing frames by their thumbnails: camera motion, scene cuts, and whether a frame shows anything new."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np

from facespot.arrays import FloatArray
from facespot.imaging.resize import compute_downscaled_size
from facespot.video.geometry import Geometry, reformat_frame

_THUMBNAIL_EDGE = 240
_MIN_THUMBNAIL_EDGE = 16
_MAX_COMPENSATED_RATIO = 0.7  # a shift is camera motion if it reduces the mean difference to this ratio
_MAX_SHIFT_FRACTION = 0.4
_MIN_CHANGED_LEVEL = 6  # all levels are gray levels, of 255
_MIN_CHANGED_FRACTION = 0.25  # a scene cut changes more of the image than moving faces do
_NOISE_VARIANCE = 9
_CUT_DISSIMILARITY = 0.25
_CERTAIN_CUT_DISSIMILARITY = 0.75
_CUT_SPIKE_RATIO = 2.0
_MAX_PREDICTION_ERROR = 12
_MAX_ENDPOINT_DIFFERENCE = 24  # the mean difference between the two frames that predict those between them
_MAX_UNPREDICTED_COUNT = 2  # in thumbnail pixels
_MAX_UNPREDICTED_RATIO = 0.002  # to the pixels that change


class FrameMotion(NamedTuple):
    """The change from the previous frame.

    Attributes:
        shift: The image's translation by camera motion, in pixels of the upright video.
        dissimilarity: One minus the frames' correlation after that shift. 0 if most of the image is unchanged.
    """

    shift: tuple[float, float] = (0.0, 0.0)
    dissimilarity: float = 0.0

    def is_cut(self, nearby_dissimilarity: float) -> bool:
        """Return whether this change stands out from a nearby frame's, as a scene cut does and fast motion does not."""
        return self.dissimilarity > max(_CUT_DISSIMILARITY, _CUT_SPIKE_RATIO * nearby_dissimilarity)

    def ends_tracks(self, previous_dissimilarity: float) -> bool:
        """Return whether a face in this frame cannot be assumed to be one from the previous frame."""
        return self.is_cut(previous_dissimilarity) or self.dissimilarity > _CERTAIN_CUT_DISSIMILARITY


class MotionEstimator:
    """Estimates each frame's `FrameMotion`, by phase correlation of consecutive thumbnails."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._previous: tuple[FloatArray, np.ndarray] | None = None

    def update(self, frame: av.VideoFrame) -> tuple[FloatArray, FrameMotion]:
        """Return the upright, gray thumbnail (h, w) of the next frame, and its motion."""
        size = compute_downscaled_size(*self._geometry.stored_size, _THUMBNAIL_EDGE)
        width, height = (max(length // 4 * 4, _MIN_THUMBNAIL_EDGE) for length in size)
        gray = reformat_frame(frame, width, height, "gray").to_ndarray()
        thumbnail = np.ascontiguousarray(self._geometry.get_upright_view(gray), np.float32)
        reduced = _downscale_by_two(thumbnail)
        spectrum = np.fft.rfft2((reduced - reduced.mean()) * _create_window(reduced.shape))
        previous = self._previous
        self._previous = thumbnail, spectrum
        if previous is None:
            return thumbnail, FrameMotion()
        previous_thumbnail, previous_spectrum = previous
        difference = np.abs(thumbnail - previous_thumbnail).mean()
        if difference < 1:
            return thumbnail, FrameMotion()
        shift = 2 * _locate_correlation_peak(spectrum * previous_spectrum.conj(), reduced.shape)
        before, after = _crop_overlap(previous_thumbnail, thumbnail, *np.rint(shift).astype(int))
        is_plausible = (np.abs(shift) < _MAX_SHIFT_FRACTION * np.array(thumbnail.shape[::-1])).all()
        if not is_plausible or np.abs(after - before).mean() > _MAX_COMPENSATED_RATIO * difference:
            shift[:] = 0
            before = previous_thumbnail
            after = thumbnail
        x_shift, y_shift = (shift * self._geometry.size / thumbnail.shape[::-1]).round(2).tolist()
        return thumbnail, FrameMotion((x_shift, y_shift), round(_compute_dissimilarity(before, after), 3))


def is_predictable(first: FloatArray, between: Sequence[FloatArray], last: FloatArray) -> bool:
    """Return whether the thumbnails `between` show nothing but a small, gradual change from `first` to `last`.

    Each pixel must stay between its two end values. The tolerance grows with the change around the pixel, so that an
    edge may pass over it, while a face that appears briefly on a static background is noticed.
    """
    change = np.abs(last - first)
    if change.mean() > _MAX_ENDPOINT_DIFFERENCE:
        return False
    tolerance = change / 2 + _dilate_image(_dilate_image(change, 1), 2) + _MAX_PREDICTION_ERROR
    mean = (first + last) / 2
    max_count = _MAX_UNPREDICTED_COUNT + _MAX_UNPREDICTED_RATIO * np.count_nonzero(change > _MAX_PREDICTION_ERROR)
    return all(np.count_nonzero(np.abs(thumbnail - mean) > tolerance) <= max_count for thumbnail in between)


def _dilate_image(image: FloatArray, step: int) -> FloatArray:
    """Return the maximum of each pixel and its eight neighbors at a distance of `step`."""
    padded = np.pad(image, step)
    rows = np.maximum(np.maximum(padded[: -2 * step], padded[step:-step]), padded[2 * step :])
    dilated: FloatArray = np.maximum(np.maximum(rows[:, : -2 * step], rows[:, step:-step]), rows[:, 2 * step :])
    return dilated


@lru_cache(4)
def _create_window(shape: tuple[int, int]) -> FloatArray:
    return np.sqrt(np.outer(np.hanning(shape[0]), np.hanning(shape[1]))).astype(np.float32)


def _downscale_by_two(image: FloatArray) -> FloatArray:
    rows = image[:-1:2] + image[1::2]
    return (rows[:, :-1:2] + rows[:, 1::2]) / 4


def _locate_correlation_peak(cross_spectrum: np.ndarray, shape: tuple[int, ...]) -> FloatArray:
    """Return the peak's x and y (2,), refined by a parabola. Whitening is partial, to tolerate motion blur."""
    correlation = np.fft.irfft2(cross_spectrum / (np.abs(cross_spectrum) + 1e-6) ** 0.7, shape)
    row, column = divmod(int(correlation.argmax()), shape[1])
    peak = []
    for profile, index in ((correlation[row], column), (correlation[:, column], row)):
        left, center, right = profile.take((index - 1, index, index + 1), mode="wrap").tolist()
        position = index + (right - left) / max(2 * (2 * center - left - right), 1e-9)
        peak.append((position + len(profile) / 2) % len(profile) - len(profile) / 2)
    return np.array(peak)


def _crop_overlap(before: FloatArray, after: FloatArray, x_shift: int, y_shift: int) -> tuple[FloatArray, FloatArray]:
    """Return the parts of the two images that show the same scene if `after` is `before` shifted."""
    height, width = before.shape
    return (
        before[max(-y_shift, 0) : height - max(y_shift, 0), max(-x_shift, 0) : width - max(x_shift, 0)],
        after[max(y_shift, 0) : height - max(-y_shift, 0), max(x_shift, 0) : width - max(-x_shift, 0)],
    )


def _compute_dissimilarity(before: FloatArray, after: FloatArray) -> float:
    """Correlation ignores a change of exposure or lighting."""
    if np.count_nonzero(np.abs(after - before) > _MIN_CHANGED_LEVEL) < _MIN_CHANGED_FRACTION * before.size:
        return 0.0
    before, after = (_downscale_by_two(_downscale_by_two(image - image.mean())) for image in (before, after))
    variances = (before * before).mean() + _NOISE_VARIANCE, (after * after).mean() + _NOISE_VARIANCE
    return float(1 - ((before * after).mean() + _NOISE_VARIANCE) / np.sqrt(variances[0] * variances[1]))
