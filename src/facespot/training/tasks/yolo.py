"""The YOLO family's loss: YOLOv2's region loss, with anchors clustered from the boxes."""

import numpy as np
import torch
from torch import Tensor

from facespot.training.data.batches import Batch
from facespot.training.data.labels import BatchLabels
from facespot.training.tasks.assignment import IGNORE_IOU, reduce_any, resolve_claims
from facespot.training.tasks.base import RawOutputTask
from facespot.training.tasks.boxes import compute_areas, compute_paired_iou, get_centers, get_extents

_OBJECT_WEIGHT = 5.0
_NEAR_FACE_IOU = 0.6  # a prediction with a higher IoU with a face is not a negative
_PRIOR_WEIGHT = 0.01
_PRIOR_SAMPLE_COUNT = 12_800
_ANCHOR_COUNT = 5


class YoloTask(RawOutputTask):
    """Squared errors. A face is assigned to the cell of its center, and there to the anchor of the most similar size.

    That anchor's objectness target is its box's IoU. Early in training, the other boxes regress to their anchors.
    """

    def compute_label_losses(self, raw: Tensor, batch: Batch) -> dict[str, Tensor]:
        recipe = self.recipe
        labels = batch.labels
        row, is_positive = self._assign_anchors(labels, len(raw))
        matched = labels.select(row)
        confidences = is_positive * matched.confidences

        predicted = self.anchors.decode(raw.detach()).boxes
        ious = compute_paired_iou(predicted[labels.batch_index], labels.boxes[:, None])
        is_near = ((ious > _NEAR_FACE_IOU) & labels.is_face[:, None]) | (
            (ious > IGNORE_IOU) & labels.is_ignored[:, None]
        )
        background_weights = self.get_background_weights(batch) * ~reduce_any(is_near, labels.batch_index, len(raw))
        errors = raw[..., 0].sigmoid() - confidences * compute_paired_iou(predicted, matched.boxes)
        score = (torch.where(is_positive, _OBJECT_WEIGHT, background_weights) * errors.square()).sum()

        regression = self.anchors.bound_centers(raw)[..., 1:5]
        box_errors = (regression - self.anchors.encode(matched.boxes, matched.landmarks)[..., :4]).square().sum(-1)
        box = (confidences * (2 - compute_areas(matched.boxes) / recipe.augmentation.crop_size**2) * box_errors).sum()
        prior_errors = (regression[..., :2] - 0.5).square().sum(-1) + regression[..., 2:].square().sum(-1)
        prior = (prior_errors * ~is_positive).sum() * (batch.step * recipe.batch_size < _PRIOR_SAMPLE_COUNT)
        return {
            "score": recipe.score_weight * score / len(raw),
            "box": (recipe.box_weight * box + _PRIOR_WEIGHT * prior) / len(raw),
        }

    def _assign_anchors(self, labels: BatchLabels, sample_count: int) -> tuple[Tensor, Tensor]:
        """Return each anchor's label row and a mask of the assigned anchors, both (N, anchors)."""
        row_length = self.recipe.augmentation.crop_size // self.network.stride
        x, y = (get_centers(labels.boxes) / self.network.stride).long().clamp(max=row_length - 1).T
        size_iou = _compute_size_iou(get_extents(labels.boxes), get_extents(self.anchor_boxes[:_ANCHOR_COUNT]))
        priorities, anchor = size_iou.max(1, keepdim=True)
        anchor = (y * row_length + x)[:, None] * _ANCHOR_COUNT + anchor
        shape = (sample_count, len(self.anchor_boxes))
        return resolve_claims(labels.batch_index, anchor, priorities, labels.is_face[:, None], shape)


def cluster_anchors(sizes: Tensor) -> tuple[tuple[float, float], ...]:
    """Return five widths and heights, smallest first, by k-means on `sizes` (N, 2) with 1 - IoU as the distance."""
    quantiles = ((np.arange(_ANCHOR_COUNT) + 0.5) * len(sizes) / _ANCHOR_COUNT).astype(int)
    centers = sizes[sizes.prod(1).argsort()[quantiles]]
    for _ in range(50):
        nearest = _compute_size_iou(sizes, centers).argmax(1)
        centers = centers.scatter_reduce(0, nearest[:, None].expand(-1, 2), sizes, "mean", include_self=False)
    return tuple((round(width, 1), round(height, 1)) for width, height in centers[centers.prod(1).argsort()].tolist())


def _compute_size_iou(sizes: Tensor, others: Tensor) -> Tensor:
    """Return the pairwise IoU of boxes with a common corner, given their widths and heights."""
    first, second = (torch.cat([torch.zeros_like(extents), extents], 1) for extents in (sizes, others))
    return compute_paired_iou(first[:, None], second)
