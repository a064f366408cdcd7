"""Mosaic geometry: the source region and position of each sub-image in a batch, and the transformed labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facespot.arrays import BoolArray, FloatArray, IndexArray
from facespot.datasets.annotations import LabeledImage
from facespot.detection.boxes import get_box_sizes
from facespot.training.data.directories import DirectoryMixture
from facespot.training.data.labels import MIRRORED_LANDMARKS, concatenate_soft_labels, pack_labels
from facespot.training.data.regions import Regions, WindowDistribution, expand_counts, sample_log_uniform
from facespot.training.recipe import Augmentation, Recipe

_MIN_VISIBLE_FRACTION = 0.35  # of a box's area; a face with less inside its sub-image is ignored
_NATURAL_LONG_EDGE_RANGE = (400, 1090)  # in pixels, around the 640 of inference
_MIN_NATURAL_FACE_SIZE = 6  # in source pixels
# The exponents of a face's size in its sampling weight: by subdivision depth, and at natural scale.
_SIZE_EXPONENTS = (0.6, 0.3, 0.0)
_NATURAL_SIZE_EXPONENT = 0.2
_MAX_SHARP_SCALE_FACTOR = 1.35  # faces that need more upscaling are sampled less often
# In multiples of the face size limit:
_LARGE_FACE_FRACTION = 0.62
_OVERSIZED_RANGE = (0.8, 4.8)
_MIN_OVERSIZED_SOURCE_FRACTION = 0.25
_MAX_OVERSIZED_SCALE_FACTOR = 7


@dataclass(frozen=True)
class SubImages:
    """T squares that cover a batch's samples. A source point p maps to `linear @ p + shift` in its sample."""

    batch_index: IndexArray  # (T,)
    corner: IndexArray  # (T, 2) x y in the sample
    size: IndexArray  # (T,)
    image_index: IndexArray  # (T,)
    linear: FloatArray  # (T, 2, 2)
    shift: FloatArray  # (T, 2)
    subject_center: FloatArray  # (T, 2) in the sample: the face or background point that distortions surround
    subject_size: FloatArray  # (T,) in the sample

    @property
    def scale_factor(self) -> FloatArray:
        return np.asarray(np.sqrt(np.abs(np.linalg.det(self.linear))))


class _Subjects(NamedTuple):
    image_index: IndexArray  # (T,)
    center: FloatArray  # (T, 2) in the source image
    scale_factor: FloatArray  # (T,)
    size: FloatArray  # (T,) after scaling


class MosaicPlanner:
    """Plans a batch with array operations, from the labels and image sizes alone.

    Args:
        images: The image sequence.
        sizes: (images, 2), their widths and heights.
        image_weights: (images,), their relative sampling frequencies within each directory of the mixture.
        recipe: Provides the augmentation and the directory fractions.
    """

    def __init__(
        self, images: Sequence[LabeledImage], sizes: IndexArray, image_weights: FloatArray, recipe: Recipe
    ) -> None:
        self.augmentation: Augmentation = recipe.augmentation
        self._sizes = sizes
        self._image_weights = image_weights
        self._mixture = DirectoryMixture(images, recipe.directory_fractions)
        self._landmarks = np.concatenate([image.landmarks for image in images])
        self._ignored = np.concatenate([image.ignored for image in images])
        self._confidences, priorities = concatenate_soft_labels(images)
        counts = np.array([len(image.boxes) for image in images])
        self._faces = Regions(counts, np.concatenate([image.boxes for image in images]))

        weights = self._mixture.normalize_weights(image_weights, np.arange(len(images)))
        # The small offset keeps a window usable if all its images have a directory fraction of 0 in this phase.
        self._image_distribution = WindowDistribution(np.ones(len(images), int), weights + 1e-12)
        priorities = priorities * ~self._ignored
        self._face_distributions = self._build_depth_distributions(self._faces, priorities)
        is_resolved = self._faces.sizes >= _MIN_NATURAL_FACE_SIZE
        self._natural_distribution = self._build_distribution(
            self._faces, priorities * is_resolved, _NATURAL_SIZE_EXPONENT
        )
        is_large = self._faces.sizes >= _MIN_OVERSIZED_SOURCE_FRACTION * self.augmentation.face_size_limit
        self._oversized_distribution = self._build_distribution(self._faces, priorities * is_large, 0.0)
        self.set_hard_negatives(np.empty((0, 6)))

    @property
    def has_oversized_faces(self) -> bool:
        """Whether the augmentation enables oversized faces and some face is large enough to be upscaled to one."""
        return self.augmentation.oversized_face_probability > 0 and not self._oversized_distribution.is_empty

    def set_hard_negatives(self, hard_negatives: FloatArray) -> None:
        """Use rows (K, 6) of image index, score and box, in image order. The sampling weight is the squared score."""
        counts = np.bincount(hard_negatives[:, 0].astype(int), minlength=len(self._sizes))
        self._hard_negatives = Regions(counts, hard_negatives[:, 2:])
        self._negative_distributions = self._build_depth_distributions(self._hard_negatives, hard_negatives[:, 1] ** 2)

    def _build_depth_distributions(self, regions: Regions, priorities: FloatArray) -> list[WindowDistribution]:
        """Return, for each subdivision depth, the distribution of the regions that can be scaled to its size range."""
        distributions = []
        for (min_size, _), exponent in zip(self.augmentation.face_sizes, _SIZE_EXPONENTS, strict=False):
            scale_factor = max(min_size, 1) / regions.sizes
            sharpness = np.minimum(_MAX_SHARP_SCALE_FACTOR / scale_factor, 1) ** 4
            weights = priorities * sharpness * (scale_factor <= self.augmentation.max_scale_factor)
            distributions.append(self._build_distribution(regions, weights, exponent))
        return distributions

    def _build_distribution(self, regions: Regions, weights: FloatArray, size_exponent: float) -> WindowDistribution:
        # An image's total weight grows with about the square root of its region count.
        counts = np.bincount(regions.image_index, weights > 0, len(self._sizes)).clip(min=1)
        weights = weights * (self._image_weights / counts**0.55)[regions.image_index]
        weights = weights * regions.sizes.clip(max=100) ** size_exponent
        return WindowDistribution(regions.counts, self._mixture.normalize_weights(weights, regions.image_index))

    def plan_sub_images(self, window: range, sample_count: int, rng: np.random.Generator) -> SubImages:
        """Plan `sample_count` samples from the images in `window`; see `ImageStore`."""
        batch_index, corner, depth = self._sample_layout(sample_count, rng)
        edge_length = self.augmentation.crop_size >> depth
        image_index, center, scale_factor, size = self._sample_subjects(window, depth, edge_length, rng)

        # Offset the crop from its subject at random, then clamp it to the image where it fits.
        max_offset = np.maximum(np.abs(edge_length / 2 - 0.3 * size), 0.1 * edge_length) / scale_factor
        focus = center + rng.uniform(-1, 1, center.shape) * max_offset[:, None]
        radius = (edge_length / 2 / scale_factor)[:, None]
        max_focus = self._sizes[image_index] - radius
        inside = np.clip(focus, np.minimum(radius, max_focus), np.maximum(radius, max_focus))
        focus = np.where(rng.random((len(depth), 1)) < 0.88, inside, focus)

        is_any_angle = batch_index >= self.augmentation.get_upright_count(sample_count)
        linear = self._sample_rotations(is_any_angle, rng) * scale_factor[:, None, None]
        shift = corner + edge_length[:, None] / 2 - np.einsum("tij,tj->ti", linear, focus)
        center = np.einsum("tij,tj->ti", linear, center) + shift
        return SubImages(batch_index, corner, edge_length, image_index, linear, shift, center, size)

    def _sample_layout(self, sample_count: int, rng: np.random.Generator) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Return each sub-image's batch index, corner and subdivision depth."""
        augmentation = self.augmentation
        batch_index = np.arange(sample_count)
        corner = np.zeros((sample_count, 2), int)
        depth = np.zeros(sample_count, int)
        probabilities = (1 - augmentation.single_image_probability, augmentation.mosaic_split_probability)
        for level, probability in enumerate(probabilities):
            is_split = (depth == level) & (rng.random(len(depth)) < probability)
            parent, child = expand_counts(np.where(is_split, 4, 1))
            batch_index = batch_index[parent]
            corner = corner[parent] + np.stack([child % 2, child // 2], axis=1) * (augmentation.crop_size >> level + 1)
            depth = (depth + is_split)[parent]
        return batch_index, corner, depth

    def _sample_subjects(
        self, window: range, depth: IndexArray, edge_length: IndexArray, rng: np.random.Generator
    ) -> _Subjects:
        """Start from random background, and replace it where a face or hard negative is selected and available."""
        augmentation = self.augmentation
        count = len(depth)
        subjects = self._sample_backgrounds(window, edge_length, rng)
        on_face = rng.random(count) < np.take(augmentation.face_crop_probabilities, depth, mode="clip")
        on_negative = ~on_face & (rng.random(count) < augmentation.hard_negative_probability)
        is_natural = on_face & (rng.random(count) < augmentation.natural_scale_probability)
        is_oversized = (depth == 0) & (rng.random(count) < augmentation.oversized_face_probability)
        min_size, max_size = np.take(augmentation.face_sizes, depth, axis=0, mode="clip").T

        def assign_regions(is_selected: BoolArray, regions: Regions, distribution: WindowDistribution) -> IndexArray:
            """Center the selected sub-images on regions, with `subjects.size` in source pixels, and return them."""
            index = np.flatnonzero(is_selected)
            region = distribution.sample_items(window, len(index), rng)
            index = index[: len(region)]
            subjects.image_index[index] = regions.image_index[region]
            subjects.center[index] = regions.centers[region]
            subjects.size[index] = regions.sizes[region]
            return index

        def scale_subjects(index: IndexArray, size: FloatArray) -> None:
            subjects.scale_factor[index] = size / subjects.size[index]
            subjects.size[index] = size

        for is_selected, regions, distributions in (
            (on_face & ~is_natural, self._faces, self._face_distributions),
            (on_negative, self._hard_negatives, self._negative_distributions),
        ):
            for level, distribution in enumerate(distributions):
                index = assign_regions(is_selected & (depth == level), regions, distribution)
                high = np.minimum(max_size[index], subjects.size[index] * augmentation.max_scale_factor)
                fitted = (
                    subjects.size[index] * edge_length[index] / self._sizes[subjects.image_index[index]].min(axis=1)
                )
                low = np.minimum(np.maximum(min_size[index], 0.6 * fitted), np.maximum(min_size[index], 0.6 * high))
                scale_subjects(index, sample_log_uniform(low, high, len(index), rng))

        index = assign_regions(is_natural, self._faces, self._natural_distribution)
        long_edge = sample_log_uniform(*_NATURAL_LONG_EDGE_RANGE, len(index), rng)
        scale_factor = (long_edge / self._sizes[subjects.image_index[index]].max(axis=1)).clip(
            max=augmentation.max_scale_factor
        )
        scale_subjects(index, np.minimum(subjects.size[index] * scale_factor, max_size[index]))

        index = assign_regions(is_oversized, self._faces, self._oversized_distribution)
        low_limit, high_limit = np.multiply(_OVERSIZED_RANGE, augmentation.face_size_limit)
        high = np.minimum(high_limit, _MAX_OVERSIZED_SCALE_FACTOR * subjects.size[index])
        scale_subjects(index, sample_log_uniform(low_limit, high, len(index), rng))
        return subjects

    def _sample_backgrounds(self, window: range, edge_length: IndexArray, rng: np.random.Generator) -> _Subjects:
        """Sample random points. Each gets the size of a typical face, so that distortions do not indicate faces."""
        count = len(edge_length)
        image_index = self._image_distribution.sample_items(window, count, rng)
        center = self._sizes[image_index] * rng.uniform(0.1, 0.9, (count, 2))
        fitted = edge_length / self._sizes[image_index].min(axis=1)
        high = np.clip(self.augmentation.max_scale_factor, fitted, 6 * fitted)
        size = self.augmentation.crop_size * sample_log_uniform(0.05, 0.3, count, rng)
        return _Subjects(image_index, center, sample_log_uniform(0.9 * fitted, high, count, rng), size)

    def _sample_rotations(self, is_any_angle: BoolArray, rng: np.random.Generator) -> FloatArray:
        """Return (T, 2, 2) rotations with a slight anisotropic scale, mirrored with probability 0.5."""
        count = len(is_any_angle)
        is_rotated = rng.random(count) < self.augmentation.rotation_probability
        max_degrees = self.augmentation.max_roll_degrees
        degrees = np.where(is_rotated, rng.uniform(-max_degrees, max_degrees, count), rng.normal(0, 3, count))
        is_right_angle = rng.random(count) < 0.7
        degrees += is_any_angle * np.where(is_right_angle, 90 * rng.integers(1, 4, count), rng.uniform(57, 303, count))
        cos = np.cos(np.radians(degrees))
        sin = np.sin(np.radians(degrees))
        stretch = np.exp(rng.normal(0, 0.045, count))
        x_scale = stretch * rng.choice([-1, 1], count)
        return np.stack([cos * x_scale, -sin / stretch, sin * x_scale, cos / stretch], axis=1).reshape(-1, 2, 2)

    def transform_labels(self, sub_images: SubImages) -> tuple[FloatArray, IndexArray]:
        """Map the labels of the source images into the samples.

        Returns:
            The rows (F, 20) of `BatchLabels`, largest box first, and the sub-image (F,) of each.
        """
        augmentation = self.augmentation
        sub_image, face = self._faces.get_regions(sub_images.image_index)
        linear = sub_images.linear[sub_image]
        centers = np.einsum("fij,fj->fi", linear, self._faces.centers[face]) + sub_images.shift[sub_image]
        # Rotate the inscribed ellipse, whose bounding box grows less than that of the rotated box.
        half_size = np.linalg.norm(linear * self._faces.extents[face][:, None], axis=2) / 2
        low = np.tile(sub_images.corner[sub_image], 2)
        boxes = np.clip(
            np.hstack([centers - half_size, centers + half_size]), low, low + sub_images.size[sub_image, None]
        )
        size = 2 * np.sqrt(half_size.prod(axis=1))
        is_labeled, is_truncated = self._classify_visibility(centers, get_box_sizes(boxes).prod(axis=1) / size**2)
        is_ignored = self._ignored[face] | is_truncated
        is_labeled &= get_box_sizes(boxes).min(axis=1) > np.where(is_ignored, 0, augmentation.label_size_threshold)
        is_ignored |= size < augmentation.min_face_size
        if augmentation.oversized_face_probability or augmentation.max_face_size:
            is_ignored |= size > augmentation.face_size_limit

        kept = np.flatnonzero(is_labeled & (self._confidences[face] > 0))
        kept = kept[np.argsort(-size[kept], kind="stable")]
        sub_image = sub_image[kept]
        face = face[kept]
        landmarks = self._landmarks[face] @ linear[kept].transpose(0, 2, 1) + sub_images.shift[sub_image, None]
        is_mirrored = (np.linalg.det(sub_images.linear) < 0)[sub_image]
        landmarks[is_mirrored] = landmarks[is_mirrored][:, MIRRORED_LANDMARKS]
        landmarks[size[kept] < augmentation.min_landmark_face_size] = np.nan
        is_confident = ~self._ignored[face] & (self._confidences[face] > 0.5)
        rows = pack_labels(
            sub_images.batch_index[sub_image],
            boxes[kept],
            landmarks,
            confidences=self._confidences[face],
            is_ignored=is_ignored[kept],
            is_region=self._ignored[face],
            is_large=is_confident & (size[kept] > _LARGE_FACE_FRACTION * augmentation.face_size_limit),
        )
        return rows, sub_image

    def _classify_visibility(self, centers: FloatArray, visible_fraction: FloatArray) -> tuple[BoolArray, BoolArray]:
        """Return masks of the faces that keep a label, and of those that are ignored."""
        return visible_fraction > 0, visible_fraction < _MIN_VISIBLE_FRACTION
