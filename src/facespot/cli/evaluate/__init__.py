"""`facespot evaluate`."""

import argparse
from importlib import import_module
from pathlib import Path
from typing import Any

from facespot.cli.options import UsageError, add_reader_options, add_report_options, make_range_parser, parse_max_side
from facespot.evaluation.benchmark import CURVE_MIN_SCORE
from facespot.output_paths import check_output_path, require_empty_directory

_UNSET = -1
_DETECTION_OPTIONS = ("detections", "scale", "threshold", "subset", "save", "plot")
# For each benchmark: the module that runs it, and the options that it accepts besides the common ones.
_BENCHMARKS = {
    **dict.fromkeys(("wider", "fddb", "afw", "pascal", "landmarks"), ("detection", _DETECTION_OPTIONS)),
    "labelled": ("detection", (*_DETECTION_OPTIONS, "draw")),
    "robustness": ("robustness", ("threshold", "plot", "sections")),
    "anonymization": (
        "anonymization",
        ("anonymized", "labels", "no_faces", "min_face", "detections", "subset", "save", "details"),
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("benchmark", choices=list(_BENCHMARKS))
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="the dataset; for anonymization, the original images or video"
    )
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--model", help="a bundled name, an exported file, or YuNet's or SCRFD's; may be repeated", **repeatable
    )
    parser.add_argument(
        "--detections", type=Path, metavar="PATH", help="a file or a directory; may be repeated", **repeatable
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--max-side", type=parse_max_side, default=_UNSET, metavar="PIXELS", help="or 'none' (default: 1280)"
    )
    size.add_argument(
        "--scale", type=make_range_parser(float, 0.01, 8), help="resize each image by this factor, with no --max-side"
    )
    parser.add_argument(
        "--threshold",
        type=make_range_parser(float, 0, 1),
        help=f"default: {CURVE_MIN_SCORE} for a curve; the model's default for landmarks, labelled and robustness",
    )
    parser.add_argument("--subset", action="store_true", help="skip missing images, and report their number")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write the detections in the benchmark's format")
    parser.add_argument(
        "--draw", type=Path, metavar="DIR", help="labelled: write the images with errors drawn on them, worst first"
    )
    parser.add_argument(
        "--sections", type=lambda text: text.split(","), metavar="KEY,KEY", help="robustness: only these report keys"
    )
    add_reader_options(parser)
    add_report_options(parser)
    group = parser.add_argument_group(
        "anonymization", "The faces to hide come from one of --labels, --no-faces, --model and --detections."
    )
    group.add_argument(
        "--anonymized",
        type=Path,
        metavar="PATH",
        help="a tool's output directory or video; may be repeated",
        **repeatable,
    )
    group.add_argument("--labels", type=Path, metavar="DATA", help="WIDER FACE's directory, or any labelled dataset")
    group.add_argument("--no-faces", action="store_true", help="the originals show no face")
    group.add_argument(
        "--min-face", type=make_range_parser(float, 0), metavar="PIXELS", help="smaller faces need not be masked"
    )
    group.add_argument("--details", action="store_true", help="also list each image or frame that has an error")


def run(options: argparse.Namespace) -> int:
    module_name, accepted = _BENCHMARKS[options.benchmark]
    for name in sorted({name for _, names in _BENCHMARKS.values() for name in names}.difference(accepted)):
        if getattr(options, name) != options.parser.get_default(name):
            raise UsageError(f"--{name.replace('_', '-')} does not apply to {options.benchmark}")
    if not options.model and not options.detections and options.benchmark != "anonymization":
        options.model = ["default"]
    if not options.model and (options.scale or options.max_side != _UNSET):
        raise UsageError("--max-side and --scale are for --model")
    if options.max_side == _UNSET:
        options.max_side = None if options.scale else 1280
    if options.plot:
        check_output_path(options.plot, None, options.overwrite)
    for directory in filter(None, (options.save, options.draw)):
        if len(options.model) + len(options.detections) != 1:
            raise UsageError("--save and --draw take the detections of one model")
        require_empty_directory(directory)
    import_module(f"{__name__}.{module_name}").run_evaluation(options)
    return 0
