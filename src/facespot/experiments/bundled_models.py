"""Runs the named recipe `models`: a teacher, its labels, the students together, and their int8 export."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from tqdm import tqdm

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.split import sort_by_name_hash
from facespot.detection.boxes import compute_box_areas
from facespot.errors import ModelError
from facespot.experiments import bundled_recipe
from facespot.experiments.bundled_recipe import MODEL_ARCHITECTURES, RECIPE_NAME
from facespot.experiments.runs import ExperimentRuns
from facespot.networks.convnext import build_pretrained_detector
from facespot.networks.network import Network
from facespot.parallel import map_in_order
from facespot.training.data.directories import find_directories, split_dataset
from facespot.training.data.labels import SoftLabeledImage
from facespot.training.finalize import export_and_evaluate, plot_losses
from facespot.training.history import RunRecord
from facespot.training.initialization import create_random_weights
from facespot.training.labeling.inference import ViewDetections, detect_in_views
from facespot.training.labeling.label_file import load_soft_labels, save_soft_labels
from facespot.training.labeling.merging import HARD_FACE_PRIORITY, LabelQuality, merge_labels, merge_views
from facespot.training.process_group import select_device
from facespot.training.recipe import Recipe
from facespot.training.storage.files import CHECKPOINT_FILE, MODEL_FILE
from facespot.training.weights import Weights

TEACHER_RUN = "teacher"
STUDENT_RUN = "students"
LABELS_FILE = "labels.npz"
_MIN_HARD_FACE_SIZE = 24  # in pixels
_UNLABELED_PRIORITY = 0.25  # of the faces in images that labeling did not reach
_MERGING_THREAD_COUNT = 2  # merging overlaps with inference


def run_recipe(
    images: Sequence[LabeledImage], runs: ExperimentRuns, backbone_path: Path | None = None, **settings: Any
) -> list[dict[str, Any]]:
    """Run or resume every stage, and write each model to the subdirectory of its name.

    Args:
        images: The validated dataset, including its validation split.
        runs: The output directory and the device.
        backbone_path: A timm ConvNeXt checkpoint for the teacher. By default ConvNeXt-T, from the Hugging Face Hub.
        settings: The budget of all stages together, and overrides for both runs, as for `override_recipe`.

    Returns:
        For each model: its name, path, step count, threshold and validation metrics.
    """
    total_recipe = bundled_recipe.create_joint_recipe(**settings)
    training_images, _ = split_dataset(images, total_recipe)
    teacher_recipe = bundled_recipe.create_teacher_recipe(**settings).scale_budget(bundled_recipe.TEACHER_FRACTION)
    teacher = _train_teacher(images, teacher_recipe, runs, backbone_path)

    labels_path = runs.directory / LABELS_FILE
    if not labels_path.is_file():
        timeout_seconds = 60 * bundled_recipe.LABELING_FRACTION * (total_recipe.minutes or np.inf)
        labeled_images = label_images(teacher.network, training_images, runs, timeout_seconds)
        save_soft_labels(labeled_images, training_images, labels_path)
    labeled_images = load_soft_labels(labels_path, training_images)

    recipe = total_recipe.scale_budget(bundled_recipe.STUDENT_FRACTION)
    main_name, *student_names = MODEL_ARCHITECTURES
    students = {
        MODEL_ARCHITECTURES[name]: create_random_weights(bundled_recipe.create_model_recipe(name, recipe), []).network
        for name in student_names
    }
    joint = runs.train(STUDENT_RUN, labeled_images, recipe, students=students)
    plot_losses(joint, runs.directory / STUDENT_RUN)

    rows = []
    for name, architecture in MODEL_ARCHITECTURES.items():
        network = joint.network if name == main_name else students[architecture]
        weights = _create_weights(name, network, joint.history[-1], joint.terms)
        export_and_evaluate(weights, images, runs.directory / name)
        record = weights.history[-1]
        row = {"name": name, "steps": record.step_count, "threshold": weights.threshold}
        metrics = {key: (record.metrics_after or {}).get(key) for key in ("ap", "precision", "recall")}
        rows.append(row | metrics | {"model": str(runs.directory / name / MODEL_FILE)})
    return rows


def _create_weights(name: str, network: Network, joint_record: RunRecord, terms: str) -> Weights:
    joint_recipe = joint_record.recipe
    recipe = bundled_recipe.create_model_recipe(name, joint_recipe)
    is_distilled = recipe is not joint_recipe and network.config.family == joint_recipe.model_config.family
    teacher_architecture = joint_recipe.architecture if is_distilled else None
    record = replace(joint_record, recipe=recipe, recipe_name=RECIPE_NAME, teacher_architecture=teacher_architecture)
    return Weights(network.cpu().eval(), [record], terms)


def _train_teacher(
    images: Sequence[LabeledImage], recipe: Recipe, runs: ExperimentRuns, backbone_path: Path | None
) -> Weights:
    start = None
    if not (runs.directory / TEACHER_RUN / CHECKPOINT_FILE).is_file():
        tensors = _load_backbone(backbone_path)
        with torch.random.fork_rng([]):
            torch.manual_seed(recipe.seed)
            start = Weights(build_pretrained_detector(tensors), terms=runs.terms)
    return runs.train(TEACHER_RUN, [_prioritize_hard_faces(image) for image in images], recipe, start)


def _load_backbone(path: Path | None) -> dict[str, Tensor]:
    repository = bundled_recipe.BACKBONE_REPOSITORY
    try:
        if path is None:
            from huggingface_hub import hf_hub_download

            return load_file(
                hf_hub_download(repository, "model.safetensors", revision=bundled_recipe.BACKBONE_REVISION)
            )
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"cannot load the backbone {path or repository}; see --backbone ({error})") from error


def _prioritize_hard_faces(image: LabeledImage, scale: float = 1.0) -> SoftLabeledImage:
    """Large faces without landmark labels are mostly occluded, blurred or in profile, so they are sampled more."""
    is_hard = np.isnan(image.landmarks[:, 0, 0]) & (compute_box_areas(image.boxes) > _MIN_HARD_FACE_SIZE**2)
    priorities = scale * np.where(is_hard, HARD_FACE_PRIORITY, 1).astype(np.float32)
    return SoftLabeledImage.from_image(image, priorities=priorities)


def label_images(
    teacher: Network, images: Sequence[LabeledImage], runs: ExperimentRuns, timeout_seconds: float
) -> list[SoftLabeledImage]:
    """Return `images` with the detections of `teacher` merged into their labels.

    Images are labeled in the order of their name hashes. Those not started after `timeout_seconds` keep their labels,
    and their faces are sampled less often unless those labels are complete.
    """
    qualities = dict.fromkeys(images, LabelQuality.TRUSTED)
    for quality, directories in (
        (LabelQuality.COMPLETE, bundled_recipe.COMPLETE_DIRECTORIES),
        (LabelQuality.MODEL, bundled_recipe.MODEL_LABELED_DIRECTORIES),
        (LabelQuality.NEGATIVE, bundled_recipe.NEGATIVE_DIRECTORIES),
    ):
        qualities |= {
            images[index]: quality for index in np.flatnonzero(find_directories(images, directories) >= 0).tolist()
        }

    def merge_image(detections: ViewDetections) -> tuple[LabeledImage, SoftLabeledImage]:
        image = detections.image
        return image, merge_labels(image, merge_views(detections), qualities[image])

    ordered = sort_by_name_hash(images)
    is_dense = (find_directories(ordered, bundled_recipe.DENSE_DIRECTORIES) >= 0).tolist()
    deadline = time.monotonic() + timeout_seconds
    inputs = takewhile(lambda _: time.monotonic() < deadline, zip(ordered, is_dense, strict=True))
    device = select_device(runs.device)
    teacher.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    results = map_in_order(merge_image, detect_in_views(teacher, inputs, device), _MERGING_THREAD_COUNT)
    labeled = dict(tqdm(results, "labeling", len(images), unit=" images", disable=not runs.progress))
    teacher.cpu()
    scales = {
        image: 1.0 if quality is LabelQuality.COMPLETE else _UNLABELED_PRIORITY for image, quality in qualities.items()
    }
    return [labeled.get(image) or _prioritize_hard_faces(image, scales[image]) for image in images]
