"""Table I of the hints paper, with a reduced student and the control that the paper lacks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.split import sort_by_name_hash
from facespot.detection.detector import Detector
from facespot.errors import DataError
from facespot.evaluation.benchmark import CURVE_MIN_SCORE
from facespot.evaluation.labelled import Labelled
from facespot.evaluation.speed.interleaved import time_interleaved
from facespot.experiments.runs import ExperimentRuns
from facespot.experiments.workers import run_job_sequences
from facespot.imaging.read import EXAMPLE_IMAGE_PATH, read_image
from facespot.training.distill import create_student
from facespot.training.recipe import Recipe
from facespot.training.recipes import create_recipe, override_recipe, resolve_recipe
from facespot.training.storage.files import MODEL_FILE, WEIGHTS_FILE
from facespot.training.storage.serialization import load_weights

INPUT_SIZE = 416
PRECISION = 0.87  # the validation precision at each model's threshold; within the range of the paper's rows
_TRAINING_COUNT = 2029
_TEST_COUNT = 379
_TOTAL_COUNT = 2845
_STUDENT_DROPPED_LAYERS = (4, 5, 13, 14, 21, 22, 23, 24)
# Fractions of the budget: hints on the general dataset, its labels, and FDDB's labels.
_BUDGET_FRACTIONS = {
    "teacher": (0, 0.22, 0.03),
    "hints": (0.12, 0, 0.04),
    "tiny": (0, 0.06, 0.03),
    "student": (0.05, 0.17, 0.03),
    "control": (0, 0.22, 0.03),
}
# Each round has two job sequences, of a quarter of the budget each.
_ROUNDS = ((["teacher"], ["control"]), (["student"], ["hints", "tiny"]))
_PAPER = {"teacher": (0.899, 0.959, 0.850), "hints": (0.852, 0.943, 0.839), "tiny": (0.827, 0.924, 0.800)}


def split_fddb(images: Sequence[LabeledImage]) -> tuple[list[LabeledImage], ...]:
    """Return the training, test and validation images: 2,029, 379 and 437, ordered by the SHA-256 of their names."""
    if len(images) < 10:
        raise DataError(f"a three-way split needs at least 10 images, got {len(images)}")
    ordered = sort_by_name_hash(images)
    first, second = (
        round(count * len(images) / _TOTAL_COUNT) for count in (_TRAINING_COUNT, _TRAINING_COUNT + _TEST_COUNT)
    )
    return ordered[:first], ordered[first:second], ordered[second:]


def run_experiment(
    general_images: Sequence[LabeledImage],
    fddb: Sequence[LabeledImage],
    runs: ExperimentRuns,
    width_multiplier: float,
    *,
    parallel: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train each model on `general_images` and then on FDDB's training split, and score it.

    Args:
        general_images: The pre-training dataset.
        fddb: All of FDDB.
        runs: The output directory and the training options.
        width_multiplier: The teacher's.
        parallel: Train two models at a time, which halves the wall-clock time of a budget in minutes.
        settings: Overrides for `create_recipe`, including the budget of the whole experiment.

    Returns:
        One dictionary of metrics for each model.
    """
    training, test, validation = split_fddb(fddb)
    full_recipe = resolve_recipe(create_recipe("quick", "yolo", width_multiplier=width_multiplier, **settings))
    student_recipe = override_recipe(
        full_recipe, width_multiplier=width_multiplier * 2 / 3, dropped_layers=_STUDENT_DROPPED_LAYERS
    )
    recipes = {
        "tiny": replace(full_recipe, architecture="tiny-yolo"),
        "student": student_recipe,
        "control": student_recipe,
    }
    jobs = {
        name: partial(_train_model, name, recipes.get(name, full_recipe), general_images, training)
        for name in _BUDGET_FRACTIONS
    }
    for sequences in _ROUNDS:
        run_job_sequences([[jobs[name] for name in sequence] for sequence in sequences], runs, parallel=parallel)

    models = {name: runs.directory / name / MODEL_FILE for name in _BUDGET_FRACTIONS}
    frame = np.asarray(Image.fromarray(read_image(EXAMPLE_IMAGE_PATH)).resize((INPUT_SIZE, INPUT_SIZE)))
    calls = {name: partial(Detector(model, threads=1).detect, frame) for name, model in models.items()}
    seconds = time_interleaved(calls, rounds=15, warm_each=True)
    return [
        {"model": name}
        | _score_model(Detector(model, CURVE_MIN_SCORE, INPUT_SIZE), validation, test)
        | {"megabytes": model.stat().st_size / 1e6, "milliseconds": 1000 * seconds[name]}
        | dict(zip(("paper_precision", "paper_recall", "paper_iou"), _PAPER.get(name, ()), strict=False))
        for name, model in models.items()
    ]


def _train_model(
    name: str,
    recipe: Recipe,
    general_images: Sequence[LabeledImage],
    fddb: Sequence[LabeledImage],
    runs: ExperimentRuns,
) -> None:
    hints_fraction, labels_fraction, fddb_fraction = _BUDGET_FRACTIONS[name]
    run_name = f"{name}/pre-training" if labels_fraction else name
    start = None
    if hints_fraction:
        teacher = load_weights(runs.directory / "teacher" / WEIGHTS_FILE)
        start = create_student(teacher, recipe, general_images, inherit=False)
        start = runs.train_hints(run_name, teacher, start, general_images, recipe.scale_budget(hints_fraction))
    if labels_fraction:
        start = runs.train(run_name, general_images, recipe.scale_budget(labels_fraction), start)
    fine_tuning_recipe = replace(
        recipe.scale_budget(fddb_fraction), validation_fraction=0, learning_rate=recipe.learning_rate / 2
    )
    runs.export_model(name, runs.train(name, fddb, fine_tuning_recipe, start), fddb)


def _score_model(
    detector: Detector, validation: Sequence[LabeledImage], test: Sequence[LabeledImage]
) -> dict[str, float]:
    validation_benchmark = Labelled(validation)
    benchmark = Labelled(
        test, validation_benchmark.find_min_threshold(validation_benchmark.detect(detector), PRECISION)
    )
    return benchmark.score(benchmark.detect(detector)).figures
