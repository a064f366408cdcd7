"""The record of one training run."""

from dataclasses import dataclass
from typing import Any

from facespot.training.recipe import Recipe


@dataclass
class RunRecord:
    """One entry of the weights' history.

    Attributes:
        recipe: The resolved recipe.
        has_landmarks: Whether the run supervised landmarks.
        image_count: The number of training images.
        label_checksum: The CRC-32 of the training images' names and labels.
        step_count: The completed steps.
        elapsed_seconds: The training time so far.
        metrics_before: The initial weights' report on the validation split, when fine-tuning.
        metrics_after: The exported model's report on the validation split.
        teacher_architecture: The teacher's architecture, when distilling.
        teacher_checksum: The teacher's `Weights.checksum`. Files of format 2 and 3 may lack it.
        is_hints_stage: Whether the run trained one stage with hints instead of labels.
        imported_from: The file name, for weights that were imported instead of trained.
        recipe_name: The `facespot reproduce` recipe that the run is the last stage of.
        implicit_settings: Augmentation fields that did not exist when the run started. Resuming keeps the values in
            `recipe`, which disable them.
    """

    recipe: Recipe
    has_landmarks: bool = False
    image_count: int = 0
    label_checksum: int | None = None
    step_count: int = 0
    elapsed_seconds: float = 0.0
    metrics_before: dict[str, Any] | None = None
    metrics_after: dict[str, Any] | None = None
    teacher_architecture: str | None = None
    teacher_checksum: int | None = None
    is_hints_stage: bool = False
    imported_from: str | None = None
    recipe_name: str | None = None
    implicit_settings: tuple[str, ...] = ()
