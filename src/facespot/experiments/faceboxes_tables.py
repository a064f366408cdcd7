"""Tables 1 to 3 of the Multi-Task FaceBoxes paper, and its section 3.4, at an equal budget for each row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from facespot.datasets.annotations import LabeledImage
from facespot.detection.detector import Detector
from facespot.evaluation.benchmark import CURVE_MIN_SCORE, Benchmark
from facespot.experiments.runs import ExperimentRuns
from facespot.training.recipes import create_recipe, resolve_recipe


class _Row(NamedTuple):
    tables: str
    settings: dict[str, Any]
    paper: tuple[float, float]  # FDDB's discrete and continuous scores


_BASELINE = {"label_size_threshold": 20}
_ATTENTION = {"label_size_threshold": 0, "attention": True}
_LANDMARKS = _ATTENTION | {"fusion": True, "landmarks": True}
_ROWS = {
    "faceboxes": _Row("1, 3", _BASELINE, (0.953, 0.724)),
    "faceboxes-other-seed": _Row("noise", _BASELINE, (0.953, 0.724)),
    "no-filter": _Row("1", {"label_size_threshold": 0}, (0.955, 0.724)),
    "attention-16": _Row("2", _ATTENTION | {"rapid_reduction": 16}, (0.955, 0.724)),
    "attention": _Row("2, 3", _ATTENTION, (0.958, 0.728)),
    "fusion": _Row("3", _ATTENTION | {"fusion": True}, (0.960, 0.731)),
    "landmarks": _Row("3", _LANDMARKS, (0.963, 0.731)),
    "aspect-0.8": _Row("3", _LANDMARKS | {"anchor_aspect_ratio": 0.8}, (0.963, 0.732)),
}


def run_experiment(
    images: Sequence[LabeledImage],
    benchmarks: Mapping[Benchmark, float],
    runs: ExperimentRuns,
    recipe_name: str,
    **settings: Any,
) -> Iterator[dict[str, Any]]:
    """Train each row's model, and score it.

    Args:
        images: The training dataset.
        benchmarks: Each benchmark, with the scale factor for its images.
        runs: The output directory and the training options.
        recipe_name: One of `RECIPES`.
        settings: Overrides for `create_recipe`, including the budget of one row.

    Returns:
        One dictionary of metrics for each row.
    """
    seed = settings.pop("seed", 0)
    for name, row in _ROWS.items():
        row_settings: dict[str, Any] = row.settings | {
            "seed": seed + (row.tables == "noise"),
            "mining_interval_per_image": 0,
        }
        weights = runs.train(
            name, images, resolve_recipe(create_recipe(recipe_name, "faceboxes", **settings | row_settings))
        )
        detector = Detector(runs.export_model(name, weights, images), CURVE_MIN_SCORE, max_side=None)
        metrics = {"row": name, "tables": row.tables, "steps": weights.history[-1].step_count}
        for benchmark, scale in benchmarks.items():
            report = benchmark.score(benchmark.detect(detector, scale=scale, subset=True, progress=True))
            scope = f"_subset_of_{report.images}" if report.subset else ""
            metrics |= {f"{benchmark.name}_{key}{scope}": value for key, value in report.figures.items()}
        yield metrics | {"paper_discrete": row.paper[0], "paper_continuous": row.paper[1]}
