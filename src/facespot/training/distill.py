"""Knowledge distillation: hints training of each stage, then training of the full student on the labels."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from facespot.datasets.annotations import LabeledImage
from facespot.errors import TrainingError
from facespot.networks.catalog import YoloConfig
from facespot.networks.network import Network
from facespot.training.data.directories import split_dataset
from facespot.training.data.mining import is_missing_most_landmarks, predict_missing_landmarks, replace_landmarks
from facespot.training.finalize import finalize_run
from facespot.training.initialization import create_random_weights
from facespot.training.recipe import Recipe
from facespot.training.recipes import create_recipe, resolve_recipe
from facespot.training.resume import resume_weights
from facespot.training.run import fit_weights, report_unmatched_weights, validate_images
from facespot.training.settings import to_field_names
from facespot.training.storage.files import CHECKPOINT_FILE, HINTS_PREFIX, WEIGHTS_FILE, reject_existing_run
from facespot.training.tasks.base import validate_output_distillation
from facespot.training.tasks.hints import ADAPTER_PREFIX, validate_stage_strides
from facespot.training.weights import Weights

_logger = logging.getLogger(__name__)


def create_student_recipe(teacher: Weights, /, **settings: Any) -> Recipe:
    """Create the quick recipe for the model config of `teacher`, with `settings` as for `override_recipe`."""
    return create_recipe("quick", teacher.architecture, **asdict(teacher.network.config) | to_field_names(settings))


def distill(
    teacher: Weights,
    images: Sequence[LabeledImage],
    recipe: Recipe,
    output_directory: Path,
    *,
    hints_fraction: float = 0.3,
    distill_outputs: bool = False,
    inherit: bool = True,
    resume: bool = False,
    terms: str = "",
    device: str | None = None,
    progress: bool = False,
    on_warning: Callable[[str], None] = _logger.warning,
) -> Weights:
    """Train and export the network of `recipe` as a student of `teacher`.

    If most faces lack landmarks, the teacher labels them.

    Args:
        hints_fraction: The fraction of the budget for hints training. The rest is for the labels.
        distill_outputs: Also train on the teacher's outputs while training on the labels.
        inherit: Initialize each layer that the teacher also has from the teacher's weights.

    The other arguments and the result are those of `facespot.training.run.train`.
    """
    if not resume:
        reject_existing_run(output_directory)
    elif not any(output_directory.rglob(CHECKPOINT_FILE)):
        raise TrainingError(f"{output_directory} contains no checkpoint to resume")
    images = validate_images(images, on_warning)
    report_unmatched_weights(images, recipe, on_warning)
    recipe = resolve_recipe(recipe, len(images))
    student = create_student(teacher, recipe, images, inherit=inherit)
    if distill_outputs:
        validate_output_distillation(teacher.network, student.network)
    if teacher.has_landmarks and student.network.predicts_landmarks and is_missing_most_landmarks(images):
        images = replace_landmarks(images, predict_missing_landmarks(teacher, images))
    resumes_labels = resume and (output_directory / CHECKPOINT_FILE).is_file()
    if hints_fraction and not resumes_labels:
        hints_recipe = recipe.scale_budget(hints_fraction)
        student = train_hints(
            teacher, student, images, hints_recipe, output_directory, resume=resume, device=device, progress=progress
        )
    weights = fit_weights(
        images,
        recipe.scale_budget(1 - hints_fraction),
        output_directory,
        start=student,
        resume=resumes_labels,
        teacher=teacher if distill_outputs else None,
        terms=terms,
        device=device,
        progress=progress,
    )
    finalize_run(weights, images, output_directory)
    return weights


def create_student(teacher: Weights, recipe: Recipe, images: Sequence[LabeledImage], *, inherit: bool) -> Weights:
    """Create the network of `recipe`, with the terms of use and the anchors of `teacher`.

    With `inherit`, each layer that the teacher also has, by name and shape, starts from the teacher's weights.
    """
    recipe = resolve_recipe(recipe, len(images))
    teacher_config = teacher.network.config
    if isinstance(teacher_config, YoloConfig) and isinstance(recipe.model_config, YoloConfig):
        recipe = replace(recipe, model_overrides={"anchors": teacher_config.anchors} | recipe.model_overrides)
    student = create_random_weights(recipe, split_dataset(images, recipe)[0])
    if inherit and teacher_config.family == student.network.config.family:
        _copy_matching_layers(teacher.network, student.network)
    return replace(student, terms=teacher.terms)


def train_hints(
    teacher: Weights,
    student: Weights,
    images: Sequence[LabeledImage],
    recipe: Recipe,
    output_directory: Path,
    *,
    resume: bool = False,
    device: str | None = None,
    progress: bool = False,
) -> Weights:
    """Train each stage of `student` for an equal fraction of the resolved `recipe`'s budget, last stage first.

    Each stage is a separate run in a subdirectory of `output_directory`.

    Returns:
        The student with all stages trained. Its other layers, such as the heads, are untrained.
    """
    validate_stage_strides(teacher.network, student.network)
    stage_names = [stage.name for stage in student.network.get_stages()]
    recipe = replace(recipe.scale_budget(1 / len(stage_names)), mining_interval_per_image=0.0)
    for index, name in reversed(list(enumerate(stage_names))):
        run_directory = output_directory / f"{HINTS_PREFIX}{name}"
        if not (resume and (run_directory / WEIGHTS_FILE).is_file()):
            fit_weights(
                images,
                recipe,
                run_directory,
                start=student,
                resume=resume and (run_directory / CHECKPOINT_FILE).is_file(),
                teacher=teacher,
                hints_stage=index,
                device=device,
                progress=progress,
            )
        student = resume_weights(run_directory, recipe, images, teacher)
        student.state = {key: tensor for key, tensor in student.state.items() if key.startswith(ADAPTER_PREFIX)}
    return replace(student, state={})


def _copy_matching_layers(teacher: Network, student: Network) -> None:
    """Copy the tensors that match by name and shape. A batch norm is copied only with its convolution."""
    source = teacher.state_dict()
    target = student.state_dict()
    mismatched = [name for name, tensor in target.items() if name not in source or source[name].shape != tensor.shape]
    skipped = tuple(name.removesuffix("weight").removesuffix("0.") for name in mismatched if target[name].ndim == 4)
    copied = {name: source[name] for name in target if name not in mismatched and not name.startswith(skipped)}
    student.load_state_dict(copied, strict=False)
