"""`facespot export`."""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

from facespot.cli.options import UsageError, add_reader_options, make_range_parser, parse_width_and_height
from facespot.datasets.read import read_datasets
from facespot.detection.detector import Detector
from facespot.detection.metadata import locate_model
from facespot.output_paths import check_output_path
from facespot.training.storage.files import CHECKPOINT_FILE, MODEL_FILE, WEIGHTS_FILE, find_run_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", help="a run directory, weights, FaceBoxes' .pth, a bundled name or, for --standalone, a model"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the ONNX file to write")
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument("--data", type=Path, nargs="+", help="write int8, calibrated on this labelled dataset")
    precision.add_argument("--float", action="store_true", help="write float32, which needs no data")
    add_reader_options(parser)
    parser.add_argument("--standalone", action="store_true", help="write a file that any ONNX runtime can use alone")
    parser.add_argument(
        "--size", type=parse_width_and_height, metavar="WxH", help="fix the standalone file's input size"
    )
    parser.add_argument(
        "--threshold", type=make_range_parser(float, 0, 1), help="the model's minimum score (default: the weights')"
    )
    parser.add_argument(
        "--discount", type=make_range_parser(float, 0, 5), help="the small-face score penalty (default: the weights')"
    )
    parser.add_argument(
        "--candidates", type=make_range_parser(int, 1), metavar="N", help="apply NMS to the N top boxes only"
    )
    parser.add_argument(
        "--keep", type=make_range_parser(int, 1), metavar="N", help="report at most N faces per forward pass"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(options: argparse.Namespace) -> int:
    from_weights = options.data or options.float
    if not (from_weights or options.standalone):
        raise UsageError("give --data DATA for int8, --float, or --standalone")
    if options.size and not options.standalone:
        raise UsageError("--size is for --standalone")
    if (options.candidates or options.keep or options.discount is not None) and not from_weights:
        raise UsageError("--candidates, --keep and --discount need --data or --float")
    names = (WEIGHTS_FILE, CHECKPOINT_FILE) if from_weights else (MODEL_FILE,)
    source = find_run_file(options.source, *names)
    check_output_path(options.output, Path(source), options.overwrite)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if from_weights:
            exported = Path(temporary_directory, MODEL_FILE) if options.standalone else options.output
            _export_weights(options.source, exported, options)
            source = exported
        detector = Detector(source, options.threshold, threads=1)
        if options.standalone:
            from facespot.training.export.standalone import write_standalone

            metadata = replace(detector.metadata, threshold=detector.threshold)
            write_standalone(locate_model(source).read_bytes(), metadata, options.output, options.size)
    print(json.dumps({"model": str(options.output), "precision": detector.metadata.provenance["precision"]}))
    return 0


def _export_weights(source: str | Path, output_path: Path, options: argparse.Namespace) -> None:
    from facespot.training.export.write import export_model
    from facespot.training.finalize import sample_calibration_images
    from facespot.training.storage.serialization import load_weights

    weights = load_weights(source)
    calibration = None
    if weights.history[-1].is_hints_stage:
        raise UsageError(f"{source}: was trained on only hints, without labels; export the finished distillation")
    if options.threshold is not None:
        weights.threshold = options.threshold
    if options.discount is not None:
        weights.small_face_penalty = options.discount
    if options.data:
        ignore_below = weights.recipe.ignore_below if options.ignore_below is None else options.ignore_below
        images = read_datasets(options.data, ignore_below, options.classes or weights.recipe.classes)
        calibration = sample_calibration_images(weights, images)
    export_model(weights, output_path, calibration, max_candidates=options.candidates, max_detections=options.keep)
