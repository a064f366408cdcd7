"""Random color transforms, as affine maps of RGB row vectors."""

from typing import NamedTuple

import numpy as np

from facespot.arrays import BoolArray, FloatArray

_LUMA = np.array([0.299, 0.587, 0.114])
_GRAY_AXIS_ROTATION = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]]) / np.sqrt(3)


class ColorTransform(NamedTuple):
    """T maps `rgb @ matrix + offset`, on the scale from 0 to 255."""

    matrix: FloatArray  # (T, 3, 3)
    offset: FloatArray  # (T, 3)

    def apply(self, colors: FloatArray) -> FloatArray:
        """Return the transformed `colors` (T, 3)."""
        return np.asarray(np.einsum("ti,tij->tj", colors, self.matrix) + self.offset)

    def rescale(self, scale: FloatArray, offset: FloatArray | float = 0.0) -> "ColorTransform":
        """Return this transform followed by `rgb * scale + offset`. Both broadcast to (T, 3)."""
        return ColorTransform(self.matrix * scale[:, None], self.offset * scale + offset)


def sample_camera_transform(saturation: FloatArray, rng: np.random.Generator) -> ColorTransform:
    """Sample changes of white balance, contrast and brightness, and of saturation around `saturation` (T,)."""
    count = len(saturation)
    scale = np.exp(rng.normal(0, 0.17, (count, 1)) + rng.normal(0, 0.06, (count, 3)) * (saturation[:, None] > 0))
    offset = rng.normal(0, 8, (count, 1)) + (1 - scale) * rng.uniform(0, 100, (count, 1))
    matrix = _get_saturation_matrix(saturation * rng.uniform(0.6, 1.4, count))
    return ColorTransform(matrix * scale[:, None], offset)


def sample_photometric_distortion(count: int, rng: np.random.Generator) -> ColorTransform:
    """Sample FaceBoxes' distortions of brightness, contrast, saturation and hue, each with probability 0.5."""

    def sample_offset(max_offset: float) -> FloatArray:
        return rng.uniform(-max_offset, max_offset, count) * (rng.random(count) < 0.5)

    hue = np.radians(sample_offset(36))[:, None, None]
    rotation = np.cos(hue) * np.eye(3) + (1 - np.cos(hue)) / 3 + np.sin(hue) * _GRAY_AXIS_ROTATION
    matrix = _get_saturation_matrix(1 + sample_offset(0.5)) @ rotation
    return ColorTransform(matrix, sample_offset(32)[:, None] * np.ones(3)).rescale(1 + sample_offset(0.5)[:, None])


def sample_tint(is_tinted: BoolArray, rng: np.random.Generator) -> FloatArray:
    """Return the channel scales (T, 3) of strongly colored light where `is_tinted` (T,), and ones elsewhere."""
    color = rng.random((len(is_tinted), 3)) ** 2.5 + 0.02
    color *= rng.uniform(0.8, 1.4, (len(is_tinted), 1)) / color.max(axis=1, keepdims=True)
    return np.where(is_tinted[:, None], color, 1)


def _get_saturation_matrix(saturation: FloatArray) -> FloatArray:
    saturation = saturation[:, None, None]
    return np.asarray(saturation * np.eye(3) + (1 - saturation) * _LUMA[:, None])
