"""FaceBoxes' augmentation: a random square of one image, scaled to `crop_size` and mirrored with probability 0.5."""

import numpy as np

from facespot.arrays import BoolArray, FloatArray
from facespot.training.data.mosaics import MosaicPlanner, SubImages

_ATTEMPT_COUNT = 250
_FULL_SIZE_PROBABILITY = 0.2  # of a square as large as the image allows
_MIN_SIZE_FRACTION = 0.3  # of the image's short edge


class SquarePlanner(MosaicPlanner):
    """Plans samples of one sub-image each."""

    def plan_sub_images(self, window: range, sample_count: int, rng: np.random.Generator) -> SubImages:
        """For each sampled image, select the first random square that contains a face's center."""
        image_index = self._image_distribution.sample_items(window, sample_count, rng)
        shape = (sample_count, _ATTEMPT_COUNT)
        fractions = np.where(rng.random(shape) < _FULL_SIZE_PROBABILITY, 1, rng.uniform(_MIN_SIZE_FRACTION, 1, shape))
        lengths = (fractions * self._sizes[image_index].min(axis=1, keepdims=True))[..., None]
        corners = rng.random((*shape, 2)) * (self._sizes[image_index, None] - lengths)
        position, face = self._faces.get_regions(image_index)
        offsets = self._faces.centers[face, None] - corners[position]
        is_inside = ((offsets > 0) & (offsets < lengths[position])).all(axis=2) & ~self._ignored[face, None]
        contains_face = np.zeros(shape, bool)
        np.logical_or.at(contains_face, position, is_inside)

        batch_index = np.arange(sample_count)
        length = lengths[batch_index, contains_face.argmax(axis=1)]
        corner = corners[batch_index, contains_face.argmax(axis=1)]
        size = np.full(sample_count, self.augmentation.crop_size)
        signs = np.stack([rng.choice([-1, 1], sample_count), np.ones(sample_count)], axis=1)
        scale_factor = signs * size[:, None] / length
        center = np.stack([size / 2, size / 2], axis=1)
        return SubImages(
            batch_index=batch_index,
            corner=np.zeros((sample_count, 2), int),
            size=size,
            image_index=image_index,
            linear=scale_factor[..., None] * np.eye(2),
            shift=center - scale_factor * (corner + length / 2),
            subject_center=center,
            subject_size=size / 4,
        )

    def _classify_visibility(self, centers: FloatArray, visible_fraction: FloatArray) -> tuple[BoolArray, BoolArray]:
        is_inside = ((centers > 0) & (centers < self.augmentation.crop_size)).all(axis=1)
        return np.asarray(is_inside), np.zeros(len(centers), bool)
