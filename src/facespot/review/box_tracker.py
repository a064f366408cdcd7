"""A single-object tracker for a box that the user drew: template matching by weighted normalized cross-correlation."""

import numpy as np
from PIL import Image

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.boxes import cxcywh_to_xyxy, get_box_centers, get_box_sizes

_TEMPLATE_SIZE = 32
_SEARCH_SIZE = 80
_OFFSET_COUNT = _SEARCH_SIZE - _TEMPLATE_SIZE + 1
_CONTEXT_RATIO = 1.15  # of the template's extent to the box's, so that it contains the object's outline
_SCALE_FACTORS = np.array([1, 1.04, 1 / 1.04])
_SCALE_PENALTIES = np.array([0, 0.002, 0.004])  # higher for downscaling, since a box that is too small leaks
_SCALE_UPDATE_RATE = 0.7
_TEMPLATE_UPDATE_RATE = 0.12
_INITIAL_TEMPLATE_WEIGHT = 0.3  # limits the drift of the updated template
_MIN_SIMILARITY = 0.55
_NOISE_VARIANCE = 12.0  # makes two uniform patches similar, where their correlation is undefined
_MAX_MEAN_DIFFERENCE = 80.0
_MOTION_PENALTY = 0.12  # at the edge of the search area


def _create_radial_grid(size: int) -> FloatArray:
    """Return the (size, size) squared distances from the center, with 1 at the middle of each edge."""
    squares = np.linspace(-1, 1, size) ** 2
    return squares[:, None] + squares


_WEIGHTS = np.exp(-1.2 * _create_radial_grid(_TEMPLATE_SIZE))
_WEIGHTS /= _WEIGHTS.sum()
_MOTION_PENALTIES = _MOTION_PENALTY * _create_radial_grid(_OFFSET_COUNT)


class BoxTracker:
    """Tracks the content of a box through consecutive frames, in either direction of time.

    Args:
        pixels: (H, W, 3) uint8, the frame in which the box was drawn.
        box: (4,) x1 y1 x2 y2 in `pixels`.
    """

    def __init__(self, pixels: ImageArray, box: FloatArray) -> None:
        self._center = get_box_centers(box)
        self._size = get_box_sizes(box)
        self._velocity = np.zeros(2)
        self._initial_template = self._sample_patch(pixels, self._center, 1, _TEMPLATE_SIZE)
        self._template = self._initial_template

    def update(self, pixels: ImageArray) -> FloatArray | None:
        """Return the (4,) box in the next frame, or None if the object is occluded or has left the frame."""
        predicted_center = self._center + self._velocity
        patches = np.stack(
            [self._sample_patch(pixels, predicted_center, factor, _SEARCH_SIZE) for factor in _SCALE_FACTORS]
        )
        template = self._template + _INITIAL_TEMPLATE_WEIGHT * (self._initial_template - self._template)
        similarities = _compute_similarities(patches, template)
        scores = similarities - _MOTION_PENALTIES
        peaks = [_find_subpixel_peak(score_map) for score_map in scores]
        scale_index = int(np.argmax(np.array([score for score, _ in peaks]) - _SCALE_PENALTIES))
        score, position = peaks[scale_index]
        pixel_size = self._size * _CONTEXT_RATIO * _SCALE_FACTORS[scale_index] / _TEMPLATE_SIZE
        center = predicted_center + (position - _OFFSET_COUNT // 2) * pixel_size
        margin = self._size / 4
        if score < _MIN_SIMILARITY or (center < -margin).any() or (center > pixels.shape[1::-1] + margin).any():
            self._center = predicted_center
            return None
        self._velocity = (self._velocity + center - self._center) / 2
        self._center = center
        self._size = self._size * _SCALE_FACTORS[scale_index] ** _SCALE_UPDATE_RATE
        patch = self._sample_patch(pixels, center, 1, _TEMPLATE_SIZE)
        self._template = self._template + _TEMPLATE_UPDATE_RATE * (patch - self._template)
        return cxcywh_to_xyxy(np.concatenate([center, self._size]))

    def _sample_patch(self, pixels: ImageArray, center: FloatArray, scale_factor: float, size: int) -> FloatArray:
        """Resample the area around `center` to (3, size, size), replicating the image's edges."""
        extent = self._size * _CONTEXT_RATIO * scale_factor * size / _TEMPLATE_SIZE
        start = center - extent / 2
        first = np.floor(start).astype(int)
        columns, rows = (np.arange(first[axis], start[axis] + extent[axis] + 1).astype(int) for axis in (0, 1))
        crop = Image.fromarray(pixels.take(rows, 0, mode="clip").take(columns, 1, mode="clip"))
        left, top = start - first
        patch = crop.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + extent[0], top + extent[1]))
        return np.moveaxis(np.asarray(patch, np.float64), 2, 0)


def _compute_similarities(patches: FloatArray, template: FloatArray) -> FloatArray:
    """Compare `template` (3, T, T) with each position in `patches` (N, 3, S, S); return (N, S-T+1, S-T+1) up to 1."""
    shape = (_SEARCH_SIZE, _SEARCH_SIZE)

    def invert_spectrum(spectrum: np.ndarray) -> FloatArray:
        return np.fft.irfft2(spectrum, shape)[..., :_OFFSET_COUNT, :_OFFSET_COUNT]

    template_mean = (template * _WEIGHTS).sum(axis=(1, 2), keepdims=True)
    centered_template = template - template_mean
    template_variance = (centered_template**2 * _WEIGHTS).sum() + _NOISE_VARIANCE
    weight_spectrum = np.fft.rfft2(_WEIGHTS, shape).conj()
    spectra = np.fft.rfft2(patches)
    means = invert_spectrum(spectra * weight_spectrum)
    mean_squares = invert_spectrum(np.fft.rfft2((patches**2).sum(axis=1)) * weight_spectrum)
    variances = mean_squares - (means**2).sum(axis=1) + _NOISE_VARIANCE
    covariances = invert_spectrum((spectra * np.fft.rfft2(centered_template * _WEIGHTS, shape).conj()).sum(axis=1))
    correlations = (covariances + _NOISE_VARIANCE) / np.sqrt(variances * template_variance)
    mean_differences = ((means - template_mean) ** 2).mean(axis=1) / _MAX_MEAN_DIFFERENCE**2
    similarities: FloatArray = correlations - mean_differences
    return similarities


def _find_subpixel_peak(scores: FloatArray) -> tuple[float, FloatArray]:
    """Return the maximum of `scores` (H, W) and its x y position, refined by a parabola along each axis."""
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    peak = float(scores[row, column])
    position = np.array([column, row], float)
    for axis, (line, index) in enumerate(((scores[row], column), (scores[:, column], row))):
        if 0 < index < len(line) - 1:
            before, center, after = line[index - 1 : index + 2]
            offset = (after - before) / (2 * (2 * center - before - after) + 1e-12)
            position[axis] += offset
            peak += offset * (after - before) / 4
    return peak, position
