"""A training run, from the request to the exported model. `facespot train` calls `train`."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.checks import check_labels
from facespot.errors import DataError, TrainingError, format_truncated_list
from facespot.evaluation.benchmark import CURVE_MIN_SCORE
from facespot.evaluation.labelled import Labelled
from facespot.networks.network import Network
from facespot.networks.spot import Spot
from facespot.training.data.batches import BatchSampler
from facespot.training.data.directories import find_directories, split_dataset
from facespot.training.data.mining import (
    create_detector,
    get_landmark_mask,
    is_missing_most_landmarks,
    mine_hard_negatives,
    predict_missing_landmarks,
    replace_landmarks,
)
from facespot.training.finalize import finalize_run
from facespot.training.history import RunRecord
from facespot.training.initialization import create_random_weights
from facespot.training.loop import run_steps
from facespot.training.optimizer import Optimizer
from facespot.training.process_group import ProcessGroup, is_main_process, join_process_group
from facespot.training.recipe import Recipe
from facespot.training.recipes import resolve_recipe
from facespot.training.resume import compute_label_checksum, resume_weights
from facespot.training.settings import apply_overrides, get_setting_key
from facespot.training.storage.files import WEIGHTS_FILE, reject_existing_run, reject_unfinished_distillation
from facespot.training.storage.run_directory import RunWriter, lock_run_directory
from facespot.training.storage.serialization import load_weights, save_weights
from facespot.training.tasks.base import Task
from facespot.training.tasks.build import build_label_task
from facespot.training.tasks.config import get_default_loss_config
from facespot.training.tasks.hints import HintsTask
from facespot.training.tasks.joint import JointTask
from facespot.training.weights import Weights

_logger = logging.getLogger(__name__)
_HARD_NEGATIVES_KEY = "hard_negatives"
_LANDMARKS_KEY = "landmarks"
_MINING_CALIBRATION_COUNT = 64
_MAX_MINING_PROGRESS = 0.9  # later, too few steps remain to train on the mined hard negatives


def train(
    images: Sequence[LabeledImage],
    recipe: Recipe,
    output_directory: str | Path,
    *,
    start: str | Path | Weights | None = None,
    resume: bool = False,
    terms: str = "",
    device: str | None = None,
    checkpoint_seconds: float = 60,
    progress: bool = False,
    on_warning: Callable[[str], None] = _logger.warning,
) -> Weights:
    """Validate the labels, train a network, export it in int8 and score it on the validation split.

    Args:
        images: The dataset, including its validation split.
        recipe: The settings. Its `AUTO` fields depend on the family, on `start` and on the dataset's size.
        output_directory: Receives the checkpoint, the weights, `model.onnx`, the recipe, the log and its plot.
        start: Weights to fine-tune with a new optimizer: a path, a bundled model's name, or loaded weights.
        resume: Continue from the directory's checkpoint. Only the recipe's budget may differ from the saved one.
        terms: Terms of use to record in the weights, after those that they inherit.
        device: A PyTorch device name. None selects CUDA if it is available.
        checkpoint_seconds: The interval between checkpoints.
        progress: Show a progress bar.
        on_warning: Receives the warnings about the labels.

    Returns:
        The trained weights. Their last history record has the metrics before and after training.

    Raises:
        DataError: The labels are invalid, or contain no face.
        TrainingError: The settings are invalid or do not match the directory's run, or the loss is not finite.
        KeyboardInterrupt: On SIGINT or SIGTERM, after a checkpoint is saved.
    """
    output_directory = Path(output_directory)
    images = validate_images(images, on_warning)
    report_unmatched_weights(images, recipe, on_warning)
    weights = fit_weights(
        images,
        recipe,
        output_directory,
        start=start,
        resume=resume,
        terms=terms,
        device=device,
        checkpoint_seconds=checkpoint_seconds,
        progress=progress,
    )
    if is_main_process():
        finalize_run(weights, images, output_directory)
    return weights


def validate_images(images: Sequence[LabeledImage], on_warning: Callable[[str], None]) -> list[LabeledImage]:
    """Return `images` with unusable boxes made ignore regions, and report those to `on_warning` in the main process.

    Raises:
        DataError: The labels have errors that would invalidate a run.
    """
    validated, warnings = check_labels(images)
    if warnings and is_main_process():
        on_warning(format_truncated_list(warnings))
    return validated


def report_unmatched_weights(images: Sequence[LabeledImage], recipe: Recipe, on_warning: Callable[[str], None]) -> None:
    """Report each directory of `recipe.directory_weights` that contains none of `images`, in the main process."""
    for directory in recipe.directory_weights:
        if is_main_process() and (find_directories(images, [directory]) < 0).all():
            on_warning(f"the weight of {directory!r} has no effect: no image is in a directory or dataset of that name")


def fit_weights(
    images: Sequence[LabeledImage],
    recipe: Recipe,
    output_directory: Path,
    *,
    start: str | Path | Weights | None = None,
    resume: bool = False,
    teacher: Weights | None = None,
    hints_stage: int | None = None,
    students: Mapping[str, Network] | None = None,
    terms: str = "",
    device: str | None = None,
    checkpoint_seconds: float = 60,
    progress: bool = False,
) -> Weights:
    """Run the optimization of `train` and save the weights, without label validation or export.

    Args:
        teacher: A network whose outputs are distilled in addition to the labels.
        hints_stage: Instead, train only the stage of this index on the hints of `teacher`.
        students: Networks by architecture name to train in place on the same batches; see `JointTask`.

    The other arguments are those of `train`.
    """
    with join_process_group(device) as process_group:
        if resume:
            weights = resume_weights(output_directory, recipe, images, teacher)
        else:
            weights = _start_run(images, recipe, output_directory, start, terms, teacher, hints_stage is not None)
        training_images, _ = split_dataset(images, weights.recipe)
        if _LANDMARKS_KEY in weights.state:
            training_images = replace_landmarks(training_images, weights.state[_LANDMARKS_KEY].numpy())
        process_group.reduce_max(0)  # a barrier: every process reads the directory before the main one writes to it
        _validate_crop_size(weights.network, weights.recipe.augmentation.crop_size)
        task = _create_task(weights, teacher, hints_stage, students or {}, process_group.device)
        is_main = process_group.is_main_process
        with lock_run_directory(output_directory, is_new_run=not resume) if is_main else nullcontext():
            _optimize_task(
                weights, task, training_images, process_group, output_directory, checkpoint_seconds, progress
            )
            weights = replace(weights, network=weights.network.cpu().eval(), state={})
            if is_main:
                save_weights(weights, output_directory / WEIGHTS_FILE)
    return weights


def _start_run(
    images: Sequence[LabeledImage],
    recipe: Recipe,
    output_directory: Path,
    start: str | Path | Weights | None,
    terms: str,
    teacher: Weights | None,
    is_hints_stage: bool,
) -> Weights:
    """Return the initial weights, with a record of the new run appended to their history."""
    reject_existing_run(output_directory)
    weights = None
    if start is not None:
        weights = copy.deepcopy(start) if isinstance(start, Weights) else load_weights(start)
        if not is_hints_stage:  # the next hints stage needs the previous one's adapters
            weights.state = {}
    history = weights.history if weights else []
    if not (history and history[-1].is_hints_stage):
        reject_unfinished_distillation(output_directory)
    recipe = resolve_recipe(recipe, len(images), weights.architecture if weights and history else None)
    training_images, validation_images = split_dataset(images, recipe)
    if all(image.ignored.all() for image in training_images):
        if not all(image.ignored.all() for image in validation_images):
            raise DataError(
                f"every face is in the validation split ({len(validation_images)} of {len(images)} images); "
                f"add images, or lower validation from {recipe.validation_fraction}"
            )
        raise DataError(f"there is no face to train on in the {len(training_images)} training images")
    recipe = recipe.with_step_budget(len(training_images))
    weights = weights or create_random_weights(recipe, training_images)
    _validate_overrides(weights.network, recipe)

    record = RunRecord(
        recipe,
        image_count=len(training_images),
        label_checksum=compute_label_checksum(training_images),
        teacher_architecture=teacher.architecture if teacher else None,
        teacher_checksum=teacher.checksum if teacher else None,
        is_hints_stage=is_hints_stage,
    )
    if not is_hints_stage:
        record.has_landmarks = weights.network.predicts_landmarks and bool(get_landmark_mask(training_images).any())
        if not all(previous.is_hints_stage for previous in history):
            _prepare_fine_tuning(weights, record, training_images, validation_images)
    weights.terms = f"{weights.terms} {terms}".strip()
    weights.history.append(record)
    return weights


def _prepare_fine_tuning(
    weights: Weights,
    record: RunRecord,
    training_images: Sequence[LabeledImage],
    validation_images: Sequence[LabeledImage],
) -> None:
    """Label missing landmarks with the initial `weights`, and store their validation metrics in `record`."""
    # Without a landmark loss, the features that the landmark outputs depend on would drift.
    if weights.has_landmarks and is_missing_most_landmarks(training_images):
        weights.state[_LANDMARKS_KEY] = torch.from_numpy(predict_missing_landmarks(weights, training_images))
    if not all(image.ignored.all() for image in validation_images):
        benchmark = Labelled(validation_images, weights.threshold)
        detections = benchmark.detect(create_detector(weights, None, CURVE_MIN_SCORE))
        record.metrics_before = benchmark.score(detections).to_dict()


def _validate_overrides(network: Network, recipe: Recipe) -> None:
    apply_overrides(get_default_loss_config(network.config.family), recipe.loss_overrides)
    requested = vars(apply_overrides(network.config, recipe.model_overrides))
    if changed := [get_setting_key(name) for name, value in vars(network.config).items() if requested[name] != value]:
        raise TrainingError(f"fine-tuning keeps its network's config; to change {', '.join(changed)}, use distill")


def _validate_crop_size(network: Network, crop_size: int) -> None:
    # On the CPU, PyTorch's bfloat16 gradient is wrong for a strided convolution of a single cell.
    min_size = network.levels[-1].stride
    if crop_size % network.stride or crop_size < min_size:
        raise TrainingError(
            f"side (the crop size in pixels) must be a multiple of {network.stride}, from {min_size} up, "
            f"for this network, got {crop_size}"
        )


def _create_task(
    weights: Weights,
    teacher: Weights | None,
    hints_stage: int | None,
    students: Mapping[str, Network],
    device: torch.device,
) -> Task:
    """Move the networks to `device`, and create the run's task."""
    teacher_network = teacher.network.eval() if teacher else None
    for network in filter(None, (weights.network, teacher_network, *students.values())):
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if students:
        return JointTask(weights, students, device)
    if teacher_network is not None and hints_stage is not None:
        return HintsTask(teacher_network, hints_stage, weights, device)
    return build_label_task(weights.network, weights.recipe, device, teacher_network)


def _optimize_task(
    weights: Weights,
    task: Task,
    images: Sequence[LabeledImage],
    process_group: ProcessGroup,
    output_directory: Path,
    checkpoint_seconds: float,
    show_progress: bool,
) -> None:
    recipe = weights.recipe
    record = weights.history[-1]
    for module in task.trainable.train().modules():
        if recipe.freeze_batch_norm and isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    optimizer = Optimizer(task.trainable, recipe, weights.state, record.step_count)
    weights.state |= optimizer.state
    sampler = BatchSampler(images, recipe, process_group.device, process_group.rank)
    sampler.set_hard_negatives(weights.state.setdefault(_HARD_NEGATIVES_KEY, torch.empty(0, 6)).numpy())
    # Without oversized faces the large-face head gets no gradient while its input features change, so it would miss
    # large faces.
    for module in task.trainable.modules():
        if isinstance(module, Spot) and not sampler.has_oversized_faces:
            module.reset_large_face_head()
    if process_group.device.type == "cuda" and recipe.get_progress(record.step_count, record.elapsed_seconds) < 1:
        sampler.preload_images(record.step_count)
    mining_round_count = recipe.count_mining_rounds(record.step_count, len(images))

    writer = None
    if process_group.is_main_process:
        writer = RunWriter(output_directory, weights, checkpoint_seconds, show_progress)
    results = run_steps(
        task, sampler.get_batch, optimizer, recipe, process_group, record.step_count, record.elapsed_seconds
    )
    with writer or nullcontext(), closing(results):
        for result in results:
            progress = recipe.get_progress(result.step, result.seconds)
            due_round_count = recipe.count_mining_rounds(result.step, len(images))
            if due_round_count > mining_round_count and progress < _MAX_MINING_PROGRESS:
                mining_round_count = due_round_count
                calibration = sampler.get_batch(result.step).images[:_MINING_CALIBRATION_COUNT].cpu()
                hard_negatives = mine_hard_negatives(weights, images, calibration, process_group)
                weights.state[_HARD_NEGATIVES_KEY] = torch.from_numpy(hard_negatives)
                sampler.set_hard_negatives(hard_negatives)
            if writer:
                writer.log_step(result)
            if result.is_stopping:
                raise KeyboardInterrupt
