"""The task of dynamic top-k assignment and quality focal loss, for networks of any family but YOLO."""

from typing import NamedTuple

import torch
from torch import Tensor

from facespot.networks.anchors import Predictions
from facespot.networks.network import Network
from facespot.training.data.batches import Batch
from facespot.training.precision import use_autocast
from facespot.training.recipe import Recipe
from facespot.training.tasks.assignment import AnchorSelector, CandidateSelector, CellSelector, Targets, assign_targets
from facespot.training.tasks.base import LabelTask
from facespot.training.tasks.losses import compute_detection_losses


class Supervision(NamedTuple):
    """What a student takes from a network that is trained on the same batch."""

    predictions: Predictions  # without gradient
    targets: Targets

    def restrict(self, sample_count: int) -> "Supervision":
        """Return the supervision of the first `sample_count` samples."""
        predictions = Predictions(*[tensor[:sample_count] for tensor in self.predictions])
        return Supervision(predictions, self.targets.restrict(sample_count))


class QualityFocalTask(LabelTask):
    """Quality focal loss for the score, DIoU for the box, and normalized distance for the landmarks."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device, teacher: Network | None = None) -> None:
        super().__init__(network, recipe, device, teacher)
        self._predicts_landmarks = network.predicts_landmarks
        self._selector: CandidateSelector = AnchorSelector(self.anchor_boxes)
        if all(len(level.anchors.scale) == 1 for level in network.levels):
            self._selector = CellSelector(self.anchors, recipe.augmentation.crop_size)

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.run_forward(batch, self.run_teacher(batch), None, torch.ones_like(batch.progress))[0]

    def run_forward(
        self, batch: Batch, teacher: Predictions | None, targets: Targets | None, teacher_ramp: Tensor
    ) -> tuple[dict[str, Tensor], Supervision]:
        """Run the network on `batch`.

        Args:
            batch: The samples.
            teacher: Predictions to distill.
            targets: An assignment to use. By default it is computed from this network's predictions.
            teacher_ramp: (), multiplies the recipe's distillation weight.

        Returns:
            The weighted loss terms by name, and the supervision for students of this network.
        """
        with use_autocast(self.device, self.autocast_dtype):
            features = self.network.extract_features(batch.images)
            raw = self.network.apply_heads(features)
        predicted = self.anchors.decode(raw.float())
        detached = Predictions(*[tensor.detach() for tensor in predicted])
        if targets is None:
            targets = assign_targets(self._selector, detached, batch.labels, self.get_background_weights(batch))
        teacher_weight = self.recipe.distillation_weight * teacher_ramp
        losses = compute_detection_losses(predicted, targets, self.recipe, teacher, teacher_weight)
        if not self._predicts_landmarks:
            del losses["landmarks"]
        supervision = Supervision(detached, targets)
        return {**losses, **self.compute_auxiliary_losses(batch, features, supervision)}, supervision

    def compute_auxiliary_losses(
        self, batch: Batch, features: list[Tensor], supervision: Supervision
    ) -> dict[str, Tensor]:
        """Return the losses of the network's other heads, given its feature maps, predictions and assignment."""
        return {}
