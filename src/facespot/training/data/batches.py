"""Training batches. Each depends only on the seed, the step and the hard negatives, so that a run resumes exactly."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facespot.arrays import FloatArray, IndexArray
from facespot.datasets.annotations import LabeledImage
from facespot.errors import DataError
from facespot.imaging.read import read_size
from facespot.training.data.directories import DirectoryMixture, get_directory_values
from facespot.training.data.distortions import sample_render_parameters
from facespot.training.data.labels import BatchLabels, pad_labels
from facespot.training.data.mosaics import MosaicPlanner, SubImages
from facespot.training.data.regions import expand_counts
from facespot.training.data.render import GRID_SIZE, Renderer, pack_parameters
from facespot.training.data.squares import SquarePlanner
from facespot.training.data.store import ImageStore, compute_level_bytes, get_memory_limit, to_device
from facespot.training.recipe import Recipe

_TRIAL_BATCH_COUNT = 32
_LABEL_CAPACITY_MARGIN = 1.5
_LABEL_CAPACITY_MULTIPLE = 256


class Batch(NamedTuple):
    """N samples and their labels. On a GPU, the shapes are the same at every step."""

    images: Tensor  # (N, crop_size, crop_size, 3), uint8
    label_rows: Tensor  # (F, 20), with at least one row
    background_weights: Tensor  # (N, 4, 4), the weight of the background loss in each block of each sample
    step: Tensor  # (), the completed steps
    progress: Tensor  # (), the used fraction of the budget

    @property
    def labels(self) -> BatchLabels:
        return BatchLabels(self.label_rows)

    def restrict(self, sample_count: int) -> "Batch":
        """Return the batch of the first `sample_count` samples."""
        rows = self.labels.restrict(sample_count).rows
        return Batch(self.images[:sample_count], rows, self.background_weights[:sample_count], self.step, self.progress)


class BatchSampler:
    """Plans batches on the host, and renders them from decoded images on `device`.

    The images are shuffled once. If they do not all fit in the store, a step samples from a window that slides along
    that order: the shuffle buffer.

    Args:
        images: The training images.
        recipe: A resolved recipe.
        device: The device of the store and of the batches.
        rank: Each rank of a process group gets an independent random stream.

    Raises:
        DataError: The recipe gives every image a sampling weight of zero.
    """

    def __init__(self, images: Sequence[LabeledImage], recipe: Recipe, device: torch.device, rank: int = 0) -> None:
        self._recipe = recipe
        self._device = device
        self._rank = rank
        self._is_static = device.type != "cpu"
        phases = [recipe, recipe.final_phase] if recipe.final_overrides else [recipe]
        weights = get_directory_values(images, recipe.directory_weights, 1.0)
        mixtures = [DirectoryMixture(images, phase.directory_fractions) for phase in phases]
        frequencies = np.max([mixture.normalize_weights(weights, np.arange(len(images))) for mixture in mixtures], 0)
        used = np.flatnonzero(frequencies)
        if not len(used):
            raise DataError(f"directory_fractions gives all {len(images)} training images a sampling weight of 0")
        sizes = np.zeros((len(images), 2), int)
        sizes[used] = [read_size(images[index].source) for index in used.tolist()]

        max_bytes = get_memory_limit(device)
        max_count = len(used) if device.type == "cuda" else recipe.shuffle_buffer_size
        # An image with a high weight recurs in the sequence, but on average at most once per window.
        window_count = max(1, len(used) // max_count, int(compute_level_bytes(sizes).sum()) // max_bytes)
        copy_counts = np.ceil((frequencies / np.median(frequencies[used])).round(6)).clip(max=window_count).astype(int)
        rng = np.random.default_rng([recipe.seed, 2 * rank + 1])
        self._order = rng.permutation(np.repeat(np.arange(len(images)), copy_counts))
        sequence = [images[index] for index in self._order]
        self._image_count = len(images)
        self._sizes = sizes[self._order]
        self._background_weights = get_directory_values(sequence, recipe.background_weights, 1.0)
        self._store = ImageStore(sequence, self._sizes, device, max_count, max_bytes)
        self._renderer = Renderer(self._store.pixels, recipe.augmentation.crop_size)
        planner_type = SquarePlanner if recipe.augmentation.square_crops else MosaicPlanner
        sequence_weights = weights[self._order] / copy_counts[self._order]
        self._planners = [planner_type(sequence, self._sizes, sequence_weights, phase) for phase in phases]

    @property
    def has_oversized_faces(self) -> bool:
        """Whether some batches contain the oversized faces that train the large-face head."""
        return self._planners[0].has_oversized_faces

    def set_hard_negatives(self, hard_negatives: FloatArray) -> None:
        """Use the hard negatives (K, 6) that `mine_hard_negatives` returns."""
        counts = np.bincount(hard_negatives[:, 0].astype(int), minlength=self._image_count)
        position, offset = expand_counts(counts[self._order])
        rows = hard_negatives[(counts.cumsum() - counts)[self._order][position] + offset]
        for planner in self._planners:
            planner.set_hard_negatives(np.column_stack([position, rows[:, 1:]]))

    def preload_images(self, step: int) -> None:
        """Decode all images that `step` can sample. Otherwise an image is decoded when a batch first needs it."""
        window = self._get_window(step)
        self._store.load_images(np.array(window) % len(self._order), window)

    def get_batch(self, step: int, progress: float = 0.0) -> Batch:
        """Return the batch of `step`, at `progress` through the budget. On CUDA, the host does not wait for it."""
        planner = self._planners[-1 if progress >= self._recipe.final_phase_start else 0]
        sub_images, rng = self._plan_sub_images(planner, step)
        image_index = sub_images.image_index
        level, parameters = sample_render_parameters(sub_images, self._sizes[image_index], planner.augmentation, rng)
        addresses = self._store.load_images(image_index, self._get_window(step))[np.arange(len(level)), level]
        block_sub_image, block_corner = _split_into_blocks(sub_images, self._recipe.augmentation.crop_size)
        parameters = {name: values[block_sub_image] for name, values in parameters.items()}
        images = self._renderer.render(
            to_device(addresses[block_sub_image], self._device),
            to_device(pack_parameters(parameters | {"corner": block_corner}), self._device),
        )

        rows, row_sub_image = planner.transform_labels(sub_images)
        row_count = self._label_capacity if self._is_static else max(1, len(rows))
        background_weights = self._background_weights[image_index].astype(np.float32)
        background_weights[row_sub_image[row_count:]] = 0  # faces whose rows do not fit must not become background
        return Batch(
            images=images,
            label_rows=to_device(pad_labels(rows[:row_count], row_count), self._device),
            background_weights=to_device(background_weights[block_sub_image], self._device).view(
                -1, GRID_SIZE, GRID_SIZE
            ),
            step=torch.full((), step, device=self._device),
            progress=torch.full((), progress, dtype=torch.float32, device=self._device),
        )

    def get_boxes(self, step: int) -> Tensor:
        """Return the face boxes (F, 4) of the batch of `step`, without decoding an image."""
        labels = BatchLabels(torch.from_numpy(self._plan_labels(self._planners[0], step)))
        return labels.boxes[labels.is_face]

    @cached_property
    def _label_capacity(self) -> int:
        """The fixed number of label rows on a GPU, from the label counts of trial batches."""
        stride = max(1, len(self._order) // (_TRIAL_BATCH_COUNT * self._recipe.pool_refill_count))
        steps = range(0, _TRIAL_BATCH_COUNT * stride, stride)
        max_count = max(len(self._plan_labels(planner, step)) for planner in self._planners for step in steps)
        return _LABEL_CAPACITY_MULTIPLE * math.ceil((_LABEL_CAPACITY_MARGIN * max_count + 1) / _LABEL_CAPACITY_MULTIPLE)

    def _get_window(self, step: int) -> range:
        recipe = self._recipe
        # Square crops are large and use one image each, so the buffer is replaced as fast as it is sampled.
        refill_count = recipe.batch_size if recipe.augmentation.square_crops else recipe.pool_refill_count
        return self._store.get_window(step, refill_count)

    def _plan_sub_images(self, planner: MosaicPlanner, step: int) -> tuple[SubImages, np.random.Generator]:
        rng = np.random.default_rng([self._recipe.seed, 2 * self._rank, step])
        return planner.plan_sub_images(self._get_window(step), self._recipe.batch_size, rng), rng

    def _plan_labels(self, planner: MosaicPlanner, step: int) -> FloatArray:
        return planner.transform_labels(self._plan_sub_images(planner, step)[0])[0]


def _split_into_blocks(sub_images: SubImages, crop_size: int) -> tuple[IndexArray, FloatArray]:
    """Return the sub-image (16 N,) and the corner (16 N, 2) of each block, in the renderer's order."""
    block_size = crop_size // GRID_SIZE
    spans = sub_images.size // block_size
    sub_image, position = expand_counts(spans**2)
    row, column = np.divmod(position, spans[sub_image])
    corner = sub_images.corner[sub_image] + block_size * np.stack([column, row], axis=1)
    order = np.lexsort((corner[:, 0], corner[:, 1], sub_images.batch_index[sub_image]))
    return sub_image[order], corner[order].astype(float)
