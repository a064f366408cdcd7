"""Loading a run's checkpoint, and validating that a request continues that run."""

import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from facespot.datasets.annotations import LabeledImage
from facespot.errors import TrainingError
from facespot.networks.catalog import ModelConfig
from facespot.training.data.directories import split_dataset
from facespot.training.recipe import Recipe
from facespot.training.settings import apply_overrides, to_setting_keys
from facespot.training.storage.files import CHECKPOINT_FILE
from facespot.training.storage.schema import encode_model_config, encode_recipe
from facespot.training.storage.serialization import load_weights
from facespot.training.tasks.config import get_default_loss_config
from facespot.training.weights import Weights


def load_saved_recipe(run_directory: Path) -> Recipe:
    """Return the recipe of the checkpoint in `run_directory`."""
    return _load_checkpoint(run_directory).recipe


def resume_weights(
    run_directory: Path, recipe: Recipe, images: Sequence[LabeledImage], teacher: Weights | None
) -> Weights:
    """Load the checkpoint in `run_directory`, with its budget replaced by that of `recipe`.

    Args:
        run_directory: The run to resume.
        recipe: The request. Its `AUTO` fields take the saved values.
        images: The dataset, including its validation split.
        teacher: The run's teacher, if it has one.

    Raises:
        TrainingError: There is no checkpoint, or the recipe, teacher or training split differs from the run's.
    """
    weights = _load_checkpoint(run_directory)
    record = weights.history[-1]
    recipe = recipe.fill_auto_fields(vars(record.recipe))
    implicit_values = {name: getattr(record.recipe.augmentation, name) for name in record.implicit_settings}
    recipe = replace(recipe, augmentation=replace(recipe.augmentation, **implicit_values))
    saved = _get_effective_settings(record.recipe, weights.network.config)
    requested = _get_effective_settings(recipe, weights.network.config)
    if changed := [key for key in saved | requested if saved.get(key) != requested.get(key)]:
        raise TrainingError(f"a resumed run can change only its budget, not: {', '.join(changed)}")
    has_same_teacher = record.teacher_architecture == (teacher.architecture if teacher else None)
    if not has_same_teacher or (teacher and record.teacher_checksum not in (None, teacher.checksum)):
        raise TrainingError(
            f"the run in {run_directory} must resume with the command, and any teacher, that started it"
        )
    training_images, _ = split_dataset(images, recipe)
    if record.label_checksum != compute_label_checksum(training_images):
        raise TrainingError(
            f"the run in {run_directory} was started on other data; to use this dataset, start a run from its weights"
        )
    recipe = recipe.with_step_budget(len(training_images))
    record.recipe = replace(record.recipe, **{name: getattr(recipe, name) for name in Recipe.BUDGETS})
    return weights


def compute_label_checksum(images: Sequence[LabeledImage]) -> int:
    """Return the CRC-32 of the names and labels of `images`."""
    checksum = 0
    for image in images:
        labels = b"".join(array.tobytes() for array in (image.boxes, image.landmarks, image.ignored))
        checksum = zlib.crc32(os.fsencode(image.name) + labels, checksum)
    return checksum


def _get_effective_settings(recipe: Recipe, config: ModelConfig) -> dict[str, Any]:
    """Return every setting but the budget as a JSON value by key, with the overrides applied to their configs."""
    settings = {key: value for key, value in encode_recipe(recipe).items() if key not in Recipe.BUDGETS}
    del settings["shape"], settings["loss"]
    settings |= settings.pop("augmentation")
    settings |= encode_model_config(config) | to_setting_keys(recipe.model_overrides)
    settings |= to_setting_keys(vars(apply_overrides(get_default_loss_config(config.family), recipe.loss_overrides)))
    return dict(json.loads(json.dumps(settings)))


def _load_checkpoint(run_directory: Path) -> Weights:
    if not (run_directory / CHECKPOINT_FILE).is_file():
        raise TrainingError(f"{run_directory} contains no checkpoint to resume")
    return load_weights(run_directory / CHECKPOINT_FILE)
