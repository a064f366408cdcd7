"""Label assignment with static shapes: dynamic top-k, and the scatter operations that every family's matching uses."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from facespot.networks.anchors import Anchors, Predictions
from facespot.networks.spot import STRIDES
from facespot.training.data.labels import BatchLabels
from facespot.training.tasks.boxes import compute_areas, compute_paired_iou, get_centers, get_extents

IGNORE_IOU = 0.2  # an anchor with a higher IoU with an ignored box is not a negative
_FACE_SIZE_RANGES = ((0.0, 48.0), (18.0, 128.0), (56.0, float("inf")))  # in pixels, for each stride
_MAX_POSITIVE_COUNT = 7
_ANCHOR_CANDIDATE_COUNT = 12
_MIN_ANCHOR_FACE_SIZE = 6  # in pixels
_PRIORITY_RESOLUTION = 1e6


class Targets(NamedTuple):
    """What each anchor of a batch is trained to predict."""

    label_rows: Tensor  # (N, anchors, 20), the assigned face; arbitrary for a negative
    is_positive: Tensor  # (N, anchors)
    score_weights: Tensor  # (N, anchors), 0 where the anchor is ignored

    def restrict(self, sample_count: int) -> "Targets":
        """Return the targets of the first `sample_count` samples."""
        return Targets(*[tensor[:sample_count] for tensor in self])


class CandidateSelector(Protocol):
    """Finds the anchors that can predict a box."""

    def select_candidates(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return K anchor indices (F, K) for each of `boxes` (F, 4), and their priors, which are 0 if unusable."""

    def find_ignored_anchors(self, labels: BatchLabels) -> Tensor:
        """Return a mask (F, anchors) of the anchors that are not negatives if the row's box is ignored."""


class CellSelector:
    """For one prediction per cell: the 3 x 3 nearest cells, at each stride that suits the face's size."""

    def __init__(self, anchors: Anchors, crop_size: int) -> None:
        device = anchors.scale.device
        self._centers = anchors.offset[:, 1:3]
        self._cell_strides = anchors.scale[:, 1]
        self._strides = torch.tensor(STRIDES, device=device)
        self._row_lengths = crop_size // self._strides
        cell_counts = self._row_lengths**2
        self._starts = cell_counts.cumsum(0) - cell_counts
        self._size_ranges = torch.tensor(_FACE_SIZE_RANGES, device=device)
        self._cell_size_ranges = self._size_ranges.repeat_interleave(cell_counts, 0, output_size=len(self._centers))
        offsets = torch.arange(-1, 2, device=device)
        self._neighbors = torch.cartesian_prod(offsets, offsets)

    def select_candidates(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        centers = get_centers(boxes)
        sizes = compute_areas(boxes).sqrt()[:, None]
        positions = (centers[:, None, None] / self._strides[:, None, None]).long() + self._neighbors
        is_inside = ((positions >= 0) & (positions < self._row_lengths[:, None, None])).all(-1)
        is_in_range = (sizes >= self._size_ranges[:, 0]) & (sizes <= self._size_ranges[:, 1])
        cells = self._starts[:, None] + positions[..., 1] * self._row_lengths[:, None] + positions[..., 0]
        cells = (cells * is_inside).flatten(1)
        squared_distance = (self._centers[cells] - centers[:, None]).square().sum(-1) / self._cell_strides[cells] ** 2
        return cells, (-squared_distance / 2).exp() * (is_inside & is_in_range[..., None]).flatten(1)

    def find_ignored_anchors(self, labels: BatchLabels) -> Tensor:
        """The cells in or next to the box, at the strides that suit its size, and for a region at all finer ones."""
        x, y = get_centers(labels.boxes).chunk(2, 1)
        half_width, half_height = (get_extents(labels.boxes) / 2).chunk(2, 1)
        min_radius = 0.75 * self._cell_strides
        is_near = (self._centers[:, 0] - x).abs() <= half_width.maximum(min_radius)
        is_near = is_near & ((self._centers[:, 1] - y).abs() <= half_height.maximum(min_radius))
        sizes = compute_areas(labels.boxes).sqrt()[:, None]
        min_size, max_size = self._cell_size_ranges.unbind(1)
        return is_near & (sizes >= min_size) & (sizes * ~labels.is_region[:, None] <= max_size)


class AnchorSelector:
    """For several anchor boxes per cell: those with the highest IoU, discounted by their distance."""

    def __init__(self, anchor_boxes: Tensor) -> None:
        self._boxes = anchor_boxes

    def select_candidates(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        offsets = (get_centers(self._boxes) - get_centers(boxes)[:, None]) / get_extents(self._boxes)
        affinity = compute_paired_iou(boxes[:, None], self._boxes) / (1 + 4 * offsets.square().sum(-1))
        affinity, anchors = affinity.topk(_ANCHOR_CANDIDATE_COUNT)
        ratio = affinity / (affinity[:, :1] + 1e-9)
        return anchors, ratio**3 * ((ratio > 0.5) & (compute_areas(boxes)[:, None] > _MIN_ANCHOR_FACE_SIZE**2))

    def find_ignored_anchors(self, labels: BatchLabels) -> Tensor:
        return compute_paired_iou(labels.boxes[:, None], self._boxes) > IGNORE_IOU


def reduce_any(mask: Tensor, batch_index: Tensor, sample_count: int) -> Tensor:
    """Return whether any row of `mask` (F, anchors) is set, by sample: (sample_count, anchors)."""
    counts = torch.zeros(sample_count, mask.shape[1], device=mask.device)
    return counts.index_add(0, batch_index, mask.float()) > 0


def resolve_claims(
    batch_index: Tensor, anchors: Tensor, priorities: Tensor, is_claimed: Tensor, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Give each anchor to the label row that claims it with the highest priority. A tie goes to the last row.

    Args:
        batch_index: (F,), the sample of each row.
        anchors: (F, K), indices of anchors in that sample.
        priorities: (F, K), non-negative.
        is_claimed: (F, K), whether the row claims that anchor.
        shape: The sample count and the anchor count.

    Returns:
        The row index of each anchor, and a mask of the anchors that have one. Both have `shape`.
    """
    row_count = len(batch_index)
    # One integer orders the claims by priority, and carries the row index through the maximum.
    keys = ((priorities * _PRIORITY_RESOLUTION).long() + 1) * row_count
    keys = (keys + torch.arange(row_count, device=keys.device)[:, None]) * is_claimed
    indices = batch_index[:, None] * shape[1] + anchors
    max_keys = keys.new_zeros(shape[0] * shape[1]).scatter_reduce(0, indices.flatten(), keys.flatten(), "amax")
    return (max_keys % row_count).view(shape), (max_keys > 0).view(shape)


@torch.no_grad()
def assign_targets(
    selector: CandidateSelector, predictions: Predictions, labels: BatchLabels, background_weights: Tensor
) -> Targets:
    """Assign each face its k best candidates by predicted IoU, score and prior, where k is the sum of their IoUs.

    Args:
        selector: Finds the candidates.
        predictions: (N, anchors).
        labels: F rows.
        background_weights: (N, anchors), the score weights of the negatives.
    """
    sample_count, anchor_count = predictions.logits.shape
    anchors, priors = selector.select_candidates(labels.boxes)
    indices = labels.batch_index[:, None] * anchor_count + anchors
    iou = compute_paired_iou(predictions.boxes.flatten(0, 1)[indices], labels.boxes[:, None]) * (priors > 0)
    quality = (iou + 0.02) ** 3 * (predictions.logits.flatten()[indices].sigmoid() + 0.02).sqrt() * priors
    quality, order = quality.topk(_MAX_POSITIVE_COUNT)
    positive_count = iou.topk(_MAX_POSITIVE_COUNT + 1).values.sum(1, keepdim=True).clamp(min=1)
    rank = torch.arange(1, _MAX_POSITIVE_COUNT + 1, device=iou.device)
    is_claimed = (rank <= positive_count) & (quality > 0) & labels.is_face[:, None]
    # A face's best anchor has priority over other faces' lower-ranked ones, so each small face in a crowd keeps one.
    priorities = quality * labels.confidences[:, None] + 2 * (rank == 1)
    row, is_positive = resolve_claims(
        labels.batch_index, anchors.gather(1, order), priorities, is_claimed, (sample_count, anchor_count)
    )
    is_ignored = reduce_any(
        selector.find_ignored_anchors(labels) & labels.is_ignored[:, None], labels.batch_index, sample_count
    )
    return Targets(
        labels.select(row).rows, is_positive, torch.where(is_positive, 1.0, background_weights * ~is_ignored)
    )
