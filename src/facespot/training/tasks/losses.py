"""Quality focal loss, DIoU and the landmark loss, with soft labels and output distillation."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from facespot.networks.anchors import Predictions
from facespot.training.data.labels import BatchLabels
from facespot.training.recipe import Recipe
from facespot.training.tasks.assignment import Targets
from facespot.training.tasks.boxes import compute_areas, compute_center_penalty, compute_paired_iou

_MIN_DISTILLED_SCORE = 0.2
_MIN_DISTILLED_LANDMARK_FACE_SIZE = 12  # in pixels
_MIN_FOCAL_WEIGHT = 1e-8


class RegressionLosses(NamedTuple):
    """Unweighted values for each prediction."""

    iou: Tensor  # without gradient
    box: Tensor
    landmarks: Tensor


def compute_regression_losses(predicted: Predictions, boxes: Tensor, landmarks: Tensor) -> RegressionLosses:
    """Compare `predicted` (...) with the target `boxes` (..., 4) and `landmarks` (..., 5, 2).

    The box loss is DIoU. The landmark loss is the mean distance in face sizes, weighted by the face size up to 80 px.
    """
    iou = compute_paired_iou(predicted.boxes, boxes)
    size = compute_areas(boxes).clamp(min=1).sqrt()
    error = (predicted.landmarks - landmarks) / size[..., None, None]
    distance = (error[..., 0].square() + error[..., 1].square() + 1e-5).sqrt().mean(-1)
    box_loss = 1 - iou + compute_center_penalty(predicted.boxes, boxes)
    return RegressionLosses(iou.detach(), box_loss, distance * (size / 32).clamp(max=2.5))


def compute_quality_focal_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Return the elementwise quality focal loss (Li et al., 2020) for the soft `target` scores."""
    focal_weight = (logits.sigmoid() - target).square()
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    # Gradients of the easy background would be denormal numbers, which are slow on a CPU.
    return cross_entropy * focal_weight * (focal_weight > _MIN_FOCAL_WEIGHT)


def compute_detection_losses(
    predicted: Predictions, targets: Targets, recipe: Recipe, teacher: Predictions | None, teacher_weight: Tensor
) -> dict[str, Tensor]:
    """Return the weighted "score", "box" and "landmarks" losses.

    A positive's score target is its label's confidence times its box's IoU.

    Args:
        predicted: (N, anchors).
        targets: Their assignment.
        recipe: Provides the loss weights.
        teacher: Predictions (N, anchors) without gradient. They also supervise the ignored anchors.
        teacher_weight: (), the fraction of the supervision that comes from `teacher` instead of the labels.
    """
    labels = BatchLabels(targets.label_rows)
    weights = targets.is_positive * labels.confidences
    iou, box, landmarks = compute_regression_losses(predicted, labels.boxes, labels.landmarks)
    score_target = weights * iou
    score_weights = targets.score_weights
    box = box * weights
    landmarks = landmarks * weights * labels.has_landmarks
    if teacher is not None:
        teacher_score = teacher.logits.sigmoid()
        is_labeled = score_weights > 0
        score_target = torch.where(is_labeled, torch.lerp(score_target, teacher_score, teacher_weight), teacher_score)
        score_weights = torch.where(is_labeled, score_weights, teacher_weight)
        distilled = compute_regression_losses(predicted, teacher.boxes, teacher.landmarks)
        distilled_weights = teacher_score * (teacher_score > _MIN_DISTILLED_SCORE)
        is_resolved = compute_areas(teacher.boxes) > _MIN_DISTILLED_LANDMARK_FACE_SIZE**2
        box = torch.lerp(box, distilled.box * distilled_weights, teacher_weight)
        landmarks = torch.lerp(landmarks, distilled.landmarks * distilled_weights * is_resolved, teacher_weight / 2)
    score = compute_quality_focal_loss(predicted.logits, score_target) * score_weights
    normalizer = weights.sum().clamp(min=len(weights))
    return {
        "score": recipe.score_weight * score.sum() / normalizer,
        "box": recipe.box_weight * box.sum() / normalizer,
        "landmarks": recipe.landmark_weight * landmarks.sum() / normalizer,
    }
