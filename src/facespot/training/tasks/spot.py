"""The losses of the spot family's large-face head and refiner."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from facespot.networks.refiner import Refiner
from facespot.networks.spot import Spot
from facespot.training.data.batches import Batch
from facespot.training.precision import use_autocast
from facespot.training.tasks.assignment import reduce_any
from facespot.training.tasks.boxes import compute_areas, compute_paired_iou, get_centers, get_extents
from facespot.training.tasks.losses import compute_regression_losses
from facespot.training.tasks.quality import QualityFocalTask, Supervision

_CROP_SIZE_PER_ROI = 64  # a sample of 384 px provides 6 RoIs
_MIN_ROI_FACE_SIZE = 14  # in pixels
_MIN_PROPOSAL_SCORE = 0.08
_POSITIVE_PROPOSAL_WEIGHT = 0.4  # a face activates more cells than a false positive
_MATCH_IOU = 0.3
_REFINER_SCORE_SCALE = 2
_REFINER_LANDMARK_SCALE = 6
_LARGE_FACE_WEIGHT = 0.03
_MAX_SMALL_FACE_FRACTION = 0.5  # of the face size limit


class SpotTask(QualityFocalTask):
    """Also trains a refiner on RoIs of true and false positives, and a large-face head on the cells in large faces."""

    network: Spot

    def compute_auxiliary_losses(
        self, batch: Batch, features: list[Tensor], supervision: Supervision
    ) -> dict[str, Tensor]:
        losses = {}
        if self.network.refiner is not None:
            losses["refiner"] = self._compute_refiner_loss(self.network.refiner, batch, supervision)
        if self.network.large_face_head is not None:
            losses["large_face_head"] = self._compute_large_face_loss(self.network.large_face_head, features[-1], batch)
        return losses

    def _compute_large_face_loss(self, head: nn.Module, features: Tensor, batch: Batch) -> Tensor:
        """The loss is zero unless the batch has an oversized face, so that the head never sees only negatives."""
        augmentation = self.recipe.augmentation
        labels = batch.labels
        logits = head(features.float()).flatten(1)
        cell_centers = self.anchors.offset[-logits.shape[1] :, 1:3]
        extents = get_extents(labels.boxes)
        distance = ((cell_centers - get_centers(labels.boxes)[:, None]) / (extents[:, None] / 2 + 1e-3)).abs().amax(2)
        is_medium = extents.amax(1) > _MAX_SMALL_FACE_FRACTION * augmentation.face_size_limit
        is_ambiguous = labels.is_large | (is_medium & (labels.is_face | labels.is_ignored))
        is_inside = reduce_any((distance < 0.9) & labels.is_large[:, None], labels.batch_index, len(logits))
        is_near = reduce_any((distance < 1.5) & is_ambiguous[:, None], labels.batch_index, len(logits))
        is_supervised = (is_inside | ~is_near) & (labels.is_large & labels.is_ignored).any()
        losses = functional.binary_cross_entropy_with_logits(logits, is_inside.float(), reduction="none")
        weight = _LARGE_FACE_WEIGHT / len(logits) if augmentation.oversized_face_probability else 0.0
        return weight * (losses * is_supervised).sum()

    def _compute_refiner_loss(self, refiner: Refiner, batch: Batch, supervision: Supervision) -> Tensor:
        recipe = self.recipe
        labels = batch.labels
        batch_index, proposals, background_weights = self._sample_proposals(batch, supervision)
        with use_autocast(self.device, self.autocast_dtype):
            refined = refiner.refine_boxes(batch.images, batch_index, proposals)
        is_candidate = (batch_index[:, None] == labels.batch_index) & (labels.is_face | labels.is_ignored)
        best_iou, row = (compute_paired_iou(proposals[:, None], labels.boxes) * is_candidate).max(1)
        matched = labels.select(row)
        is_matched = best_iou > _MATCH_IOU
        weights = is_matched * matched.confidences
        iou, box, landmarks = compute_regression_losses(refined, matched.boxes, matched.landmarks)
        score = functional.binary_cross_entropy_with_logits(refined.logits, weights * iou, reduction="none")
        score = score * torch.where(is_matched, matched.is_face.float(), background_weights)
        landmarks = _REFINER_LANDMARK_SCALE * recipe.landmark_weight * landmarks * matched.has_landmarks
        return (
            _REFINER_SCORE_SCALE * recipe.score_weight * score + weights * (recipe.box_weight * box + landmarks)
        ).mean()

    def _sample_proposals(self, batch: Batch, supervision: Supervision) -> tuple[Tensor, Tensor, Tensor]:
        """Sample predictions without replacement, with a probability that grows with their score and size.

        Returns:
            Their batch indices (K,), jittered boxes (K, 4) and background weights (K,).
        """
        logits, boxes, _ = supervision.predictions
        score = logits.sigmoid()
        size = compute_areas(boxes).sqrt()
        weights = score * ((score > _MIN_PROPOSAL_SCORE) & (size > _MIN_ROI_FACE_SIZE)) * (size / 24).clamp(max=2)
        weights = torch.where(supervision.targets.is_positive, _POSITIVE_PROPOSAL_WEIGHT * weights, weights)
        count = len(logits) * max(2, self.recipe.augmentation.crop_size // _CROP_SIZE_PER_ROI)
        # The largest ratios of weights to exponential variates are a weighted sample.
        variates = -torch.rand_like(weights).clamp(1e-9, 1 - 1e-6).log()
        sampled = ((weights + 1e-7) / variates).flatten().topk(count).indices
        boxes = boxes.flatten(0, 1)[sampled]
        boxes = boxes + 0.04 * torch.randn_like(boxes).clamp(-2, 2) * get_extents(boxes).tile(2)
        return sampled // logits.shape[1], boxes, self.get_background_weights(batch).flatten()[sampled]
