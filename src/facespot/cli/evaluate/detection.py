"""`facespot evaluate` for the benchmarks that score detections."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from facespot.cli.console import print_message
from facespot.cli.table import print_table
from facespot.datasets.checks import check_labels
from facespot.datasets.read import read_datasets
from facespot.errors import format_truncated_list
from facespot.evaluation import Afw, Benchmark, Fddb, Labelled, Landmarks, Pascal, Report, Wider
from facespot.evaluation.benchmark import CURVE_MIN_SCORE, FacesByImage
from facespot.evaluation.detectors import load_detector
from facespot.evaluation.error_images import draw_errors

_PUBLISHED: dict[str, Callable[[Path], Benchmark]] = {
    "wider": Wider,
    "fddb": Fddb,
    "afw": Afw,
    "pascal": Pascal,
    "landmarks": Landmarks,
}


def run_evaluation(options: argparse.Namespace) -> None:
    """Score each detection file and each model, and print the reports."""
    benchmark = (
        _load_labeled(options) if options.benchmark == "labelled" else _PUBLISHED[options.benchmark](options.data)
    )
    reports = {str(path): _score_file(benchmark, path, options) for path in options.detections}
    reports |= {model: _score_model(benchmark, model, options) for model in options.model}
    if options.json:
        print("\n".join(json.dumps({"detector": name} | report.to_dict()) for name, report in reports.items()))
    else:
        title = next((report.title for report in reports.values() if report.subset), benchmark.name)
        rows = ({"detector": name, "images": report.images, **report.figures} for name, report in reports.items())
        print_table(title, rows)
        for name, report in reports.items():
            if report.by_size:
                print_table(
                    f"recall by face size: {name}", ({"pixels": size} | row for size, row in report.by_size.items())
                )
    if options.plot:
        from facespot.evaluation.plots import plot_curves

        plot_curves(reports, options.plot)


def _load_labeled(options: argparse.Namespace) -> Labelled:
    images = read_datasets([options.data], options.ignore_below, options.classes)
    existing = [image for image in images if isinstance(image.source, bytes) or image.source.is_file()]
    validated, warnings = check_labels(existing)
    if warnings:
        print_message(format_truncated_list(warnings), multiline=True)
    replacements = dict(zip(existing, validated, strict=True))
    return Labelled([replacements.get(image, image) for image in images])


def _score_file(benchmark: Benchmark, path: Path, options: argparse.Namespace) -> Report:
    if isinstance(benchmark, Labelled):
        benchmark.threshold = options.threshold or 0
    return _save_and_score(benchmark, benchmark.read(path, subset=options.subset), options)


def _score_model(benchmark: Benchmark, model: str, options: argparse.Namespace) -> Report:
    detector = load_detector(model, options.threshold, options.max_side)
    if isinstance(benchmark, Labelled):
        benchmark.threshold = detector.threshold
        detector.threshold = min(detector.threshold, CURVE_MIN_SCORE)
    elif benchmark.needs_curve and options.threshold is None:
        detector.threshold = CURVE_MIN_SCORE
    detections = benchmark.detect(detector, scale=options.scale or 1, subset=options.subset, progress=True)
    return _save_and_score(benchmark, detections, options)


def _save_and_score(benchmark: Benchmark, detections: FacesByImage, options: argparse.Namespace) -> Report:
    if options.save:
        benchmark.save(detections, options.save)
    if options.draw and isinstance(benchmark, Labelled):
        draw_errors(benchmark.list_errors(detections), options.draw)
    return benchmark.score(detections)
