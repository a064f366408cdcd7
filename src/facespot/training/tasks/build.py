"""Construction of a family's task."""

import torch

from facespot.networks.network import Network
from facespot.networks.spot import Spot
from facespot.training.recipe import Recipe
from facespot.training.tasks.base import LabelTask
from facespot.training.tasks.faceboxes import FaceBoxesTask
from facespot.training.tasks.quality import QualityFocalTask
from facespot.training.tasks.spot import SpotTask
from facespot.training.tasks.yolo import YoloTask


def build_label_task(
    network: Network, recipe: Recipe, device: torch.device, teacher: Network | None = None
) -> LabelTask:
    """Build the task that trains `network` on the labels, and on the outputs of an optional `teacher`."""
    if network.config.family == "yolo":
        return YoloTask(network, recipe, device, teacher)
    if network.config.family == "faceboxes" and not recipe.loss_overrides.get("quality_focal"):
        return FaceBoxesTask(network, recipe, device, teacher)
    return build_quality_focal_task(network, recipe, device, teacher)


def build_quality_focal_task(
    network: Network, recipe: Recipe, device: torch.device, teacher: Network | None = None
) -> QualityFocalTask:
    """Like `build_label_task`, but with dynamic top-k assignment and quality focal loss whatever the family."""
    return (SpotTask if isinstance(network, Spot) else QualityFocalTask)(network, recipe, device, teacher)
