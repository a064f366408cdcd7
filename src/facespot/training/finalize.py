"""The end of a run: the int8 model, its threshold, and its metrics on the validation split."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.split import subsample_evenly
from facespot.detection.detector import Detector
from facespot.evaluation.benchmark import CURVE_MIN_SCORE
from facespot.evaluation.labelled import Labelled
from facespot.training.data.batches import BatchSampler
from facespot.training.data.directories import split_dataset
from facespot.training.export.write import export_model
from facespot.training.plot import plot_run
from facespot.training.storage.files import LOG_FILE, MODEL_FILE, PLOT_FILE, WEIGHTS_FILE
from facespot.training.storage.serialization import save_weights
from facespot.training.weights import Weights

_MIN_CALIBRATION_COUNT = 8
_MAX_CALIBRATION_COUNT = 64
_MAX_CALIBRATION_PIXELS = 2**23
_MAX_CALIBRATION_SOURCE_COUNT = 2000
_MIN_FACE_COUNT_FOR_THRESHOLD = 100


def sample_calibration_images(weights: Weights, images: Sequence[LabeledImage]) -> Tensor:
    """Sample the training split of `images` with the augmentation of the last run of `weights`.

    Returns:
        uint8 images (N, crop_size, crop_size, 3), with N from 8 to 64.
    """
    sample_count = _MAX_CALIBRATION_PIXELS // weights.recipe.augmentation.crop_size**2
    recipe = replace(weights.recipe, batch_size=min(_MAX_CALIBRATION_COUNT, max(_MIN_CALIBRATION_COUNT, sample_count)))
    training_images, _ = split_dataset(images, recipe)
    sources = training_images or images
    sources = subsample_evenly(sources, len(sources) // math.ceil(len(sources) / _MAX_CALIBRATION_SOURCE_COUNT))
    # Directory fractions could exclude every image of a dataset other than the run's.
    recipe = replace(recipe, directory_fractions={}, final_overrides={})
    return BatchSampler(sources, recipe, torch.device("cpu")).get_batch(0).images


def finalize_run(weights: Weights, images: Sequence[LabeledImage], run_directory: Path) -> None:
    """Call `export_and_evaluate` and `plot_losses`."""
    export_and_evaluate(weights, images, run_directory)
    plot_losses(weights, run_directory)


def export_and_evaluate(weights: Weights, images: Sequence[LabeledImage], output_directory: Path) -> None:
    """Write the int8 `model.onnx`, record its validation metrics in `weights`, and write those too.

    With 100 validation faces or more, the threshold becomes the one with the highest F1 on them.
    """
    model_path = output_directory / MODEL_FILE
    calibration = sample_calibration_images(weights, images)
    export_model(weights, model_path, calibration)
    _, validation_images = split_dataset(images, weights.recipe)
    if face_count := sum(int((~image.ignored).sum()) for image in validation_images):
        benchmark = Labelled(validation_images, weights.threshold)
        detections = benchmark.detect(Detector(model_path, CURVE_MIN_SCORE))
        if face_count >= _MIN_FACE_COUNT_FOR_THRESHOLD and (
            best_threshold := benchmark.find_best_threshold(detections)
        ):
            weights.threshold = round(best_threshold, 2)
            benchmark.threshold = weights.threshold
            export_model(weights, model_path, calibration)
        weights.history[-1].metrics_after = benchmark.score(detections).to_dict()
    save_weights(weights, output_directory / WEIGHTS_FILE)


def plot_losses(weights: Weights, run_directory: Path) -> None:
    """Write `run.png`: the logged losses, titled with the validation AP that `weights` records."""
    record = weights.history[-1]
    reports = {"before": record.metrics_before, "after": record.metrics_after}
    scores = ", ".join(f"{report['ap']:.3f} {label}" for label, report in reports.items() if report)
    plot_run(run_directory / LOG_FILE, run_directory / PLOT_FILE, f"Validation AP: {scores}" if scores else "")
