"""The FaceBoxes family's loss: equations 1 and 2 of the Multi-Task FaceBoxes paper."""

import torch
from torch import Tensor
from torch.nn import functional

from facespot.networks.network import Network
from facespot.training.data.batches import Batch
from facespot.training.data.labels import BatchLabels
from facespot.training.recipe import Recipe
from facespot.training.settings import apply_overrides
from facespot.training.tasks.assignment import IGNORE_IOU, reduce_any, resolve_claims
from facespot.training.tasks.base import RawOutputTask
from facespot.training.tasks.boxes import compute_paired_iou
from facespot.training.tasks.config import FaceBoxesLossConfig

_POSITIVE_IOU = 0.35  # the minimum for any anchor to match a face
_BEST_ANCHOR_IOU = 0.2  # the minimum for a face's best anchor


class FaceBoxesTask(RawOutputTask):
    """Cross-entropy on the matched anchors and the hard negatives; smooth L1 on boxes and landmarks."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device, teacher: Network | None = None) -> None:
        super().__init__(network, recipe, device, teacher)
        self._config = apply_overrides(FaceBoxesLossConfig(), recipe.loss_overrides)
        self._predicts_landmarks = network.predicts_landmarks

    def compute_label_losses(self, raw: Tensor, batch: Batch) -> dict[str, Tensor]:
        recipe = self.recipe
        logits = raw[..., 0]
        row, is_positive, is_ignored = match_anchors(self.anchor_boxes, batch.labels, len(raw))
        matched = batch.labels.select(row)
        weights = is_positive * matched.confidences
        errors = functional.smooth_l1_loss(
            raw[..., 1:], self.anchors.encode(matched.boxes, matched.landmarks), reduction="none"
        )

        background_weights = self.get_background_weights(batch) * ~is_ignored
        is_hard = select_hard_negatives(
            logits.detach(), is_positive, background_weights == 0, self._config.negative_ratio
        )
        score = functional.binary_cross_entropy_with_logits(logits, weights, reduction="none")
        score = score * (is_positive + is_hard * background_weights)
        normalizer = len(raw) if self._config.loss_normalizer == "batch" else weights.sum().clamp(min=len(raw))
        losses = {
            "score": recipe.score_weight * score.sum() / normalizer,
            "box": recipe.box_weight * (errors[..., :4].sum(-1) * weights).sum() / normalizer,
        }
        if self._predicts_landmarks:
            landmarks = errors[..., 4:].sum(-1) * weights * matched.has_landmarks
            losses["landmarks"] = recipe.landmark_weight * landmarks.sum() / normalizer
        return losses


def match_anchors(anchors: Tensor, labels: BatchLabels, sample_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Match the xyxy `anchors` (anchors, 4) to the `labels` of `sample_count` samples by IoU.

    Returns:
        Three tensors (N, anchors): the matched label row, a mask of the matched anchors, and a mask of the anchors on
        an ignored box.
    """
    ious = compute_paired_iou(labels.boxes[:, None], anchors)
    is_ignored = reduce_any((ious > IGNORE_IOU) & labels.is_ignored[:, None], labels.batch_index, sample_count)
    best_iou, best_anchor = ious.max(1, keepdim=True)
    priorities = ious.scatter(1, best_anchor, best_iou + (best_iou >= _BEST_ANCHOR_IOU))
    is_claimed = (priorities >= _POSITIVE_IOU) & labels.is_face[:, None]
    indices = torch.arange(len(anchors), device=anchors.device)
    return *resolve_claims(
        labels.batch_index, indices, priorities, is_claimed, (sample_count, len(anchors))
    ), is_ignored


def select_hard_negatives(logits: Tensor, is_positive: Tensor, is_ignored: Tensor, ratio: int) -> Tensor:
    """Select each sample's highest-scoring negatives: `ratio` per positive, and at least `ratio`.

    Args:
        logits: (N, anchors).
        is_positive: (N, anchors), a mask of the matched anchors.
        is_ignored: (N, anchors), a mask of the anchors that are not negatives either.
        ratio: Negatives per positive.

    Returns:
        A mask (N, anchors).
    """
    is_negative = ~(is_positive | is_ignored)
    order = logits.masked_fill(~is_negative, -torch.inf).argsort(dim=1, descending=True)
    is_top = torch.arange(logits.shape[1], device=logits.device) < ratio * is_positive.sum(1, keepdim=True).clamp(min=1)
    return torch.zeros_like(is_negative).scatter(1, order, is_top) & is_negative
