"""The task interface, and what the families' tasks share: the anchors, the forward pass and output distillation."""

from abc import ABC, abstractmethod
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from facespot.errors import TrainingError
from facespot.networks.anchors import Predictions
from facespot.networks.network import Network
from facespot.training.data.batches import Batch
from facespot.training.data.render import GRID_SIZE
from facespot.training.precision import get_autocast_dtype, use_autocast
from facespot.training.recipe import Recipe
from facespot.training.tasks.boxes import get_centers, get_extents

_MIN_DISTILLED_LOGIT = -3.0


class Task(Protocol):
    """What the training loop optimizes."""

    @property
    def trainable(self) -> nn.Module:
        """The module whose parameters are updated."""

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted loss terms by name.

        A CUDA graph captures the call. So it must not read a tensor's values on the host, copy from the host, or
        create a tensor whose shape depends on values.
        """


def validate_output_distillation(teacher: Network, student: Network) -> None:
    """Raise `TrainingError` unless `teacher` and `student` are of one family, and so have the same cells."""
    if teacher.config.family != student.config.family:
        raise TrainingError(
            f"outputs can be distilled only within a family, got {teacher.config.family} and {student.config.family}"
        )


class LabelTask(ABC):
    """Trains `network` on the labels, and on the outputs of an optional `teacher` with the same cells.

    Both networks must already be on `device`.
    """

    def __init__(self, network: Network, recipe: Recipe, device: torch.device, teacher: Network | None = None) -> None:
        crop_size = recipe.augmentation.crop_size
        self.network = network
        self.trainable: nn.Module = network
        self.recipe = recipe
        self.device = device
        self.autocast_dtype = get_autocast_dtype(device)
        self.anchors = network.generate_anchors(crop_size, crop_size).to(device)
        self.anchor_boxes = self.anchors.boxes  # decoded once, not at each step
        column, row = (get_centers(self.anchor_boxes) * GRID_SIZE / crop_size).long().clamp(0, GRID_SIZE - 1).T
        self._anchor_blocks = row * GRID_SIZE + column
        self._teacher = teacher
        self._teacher_anchors = (teacher or network).generate_anchors(crop_size, crop_size).to(device)

    @abstractmethod
    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """See `Task.compute_losses`."""

    def get_background_weights(self, batch: Batch) -> Tensor:
        """Return the weight (N, anchors) of each anchor's score loss if it is a negative."""
        return batch.background_weights.flatten(1)[:, self._anchor_blocks]

    @torch.no_grad()
    def run_teacher(self, batch: Batch) -> Predictions | None:
        """Return the teacher's predictions (N, anchors), or None without a teacher."""
        if self._teacher is None:
            return None
        with use_autocast(self.device, self.autocast_dtype):
            raw = self._teacher(batch.images)
        return self._teacher_anchors.decode(raw.float())


class RawOutputTask(LabelTask):
    """A task whose label losses are defined on the raw outputs, and which adds distillation as a separate term."""

    @abstractmethod
    def compute_label_losses(self, raw: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted loss terms by name, for the network's output `raw` (N, anchors, 15)."""

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        with use_autocast(self.device, self.autocast_dtype):
            raw = self.network(batch.images).float()
        losses = self.compute_label_losses(raw, batch)
        if (target := self.run_teacher(batch)) is not None:
            losses["outputs"] = _compute_distillation_loss(self.anchors.decode(raw), target)
        return losses


def _compute_distillation_loss(predicted: Predictions, target: Predictions) -> Tensor:
    """KL divergence of the scores where either logit exceeds -3, plus box L1 weighted by the teacher's score."""
    is_selected = predicted.logits.maximum(target.logits) > _MIN_DISTILLED_LOGIT
    score = target.logits.sigmoid()
    cross_entropy = functional.binary_cross_entropy_with_logits(predicted.logits, score, reduction="none")
    entropy = functional.binary_cross_entropy_with_logits(target.logits, score, reduction="none")
    distance = (predicted.boxes - target.boxes).abs().sum(-1) / get_extents(target.boxes).mean(-1).clamp(min=4)
    losses = (cross_entropy - entropy + score.square() * distance) * is_selected
    return losses.sum() / (score * is_selected).sum().clamp(min=len(score))
