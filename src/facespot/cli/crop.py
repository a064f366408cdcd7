"""`facespot crop`."""

import argparse
from functools import partial

from facespot.cli.batch import add_job_options, run_job
from facespot.cli.options import add_detector_options, create_detector, make_range_parser, parse_width_and_height
from facespot.editing.align import ALIGN_TEMPLATES
from facespot.editing.crop import DEFAULT_CROP_MARGIN
from facespot.jobs import crop_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    parser.add_argument(
        "-o", "--output", required=True, help="a directory for NAME_1.jpg, NAME_2.jpg... or, for one face, a file"
    )
    parser.add_argument("--align", action="store_true", help="warp to ArcFace's five-landmark template")
    parser.add_argument("--template", choices=ALIGN_TEMPLATES, help="for --align (default: scaled)")
    parser.add_argument("--largest", action="store_true", help="only the largest face of each image")
    parser.add_argument(
        "--size", type=parse_size, help="the long edge, or WIDTHxHEIGHT (default: 112 if aligned, else not resized)"
    )
    parser.add_argument(
        "--margin",
        type=make_range_parser(float, -0.4),
        help=f"added on each side, as a fraction of the face's size (default: {DEFAULT_CROP_MARGIN})",
    )
    parser.add_argument("--aspect", type=parse_aspect, help="width over height, as 0.8 or 4:5")
    parser.add_argument("--type", choices=("jpg", "png", "webp"), help="default: jpg")
    add_detector_options(parser)


def parse_size(text: str) -> int | tuple[int, int]:
    return parse_width_and_height(text) if "x" in text.lower() else parse_width_and_height(f"{text}x1")[0]


def parse_aspect(text: str) -> float:
    width, _, height = text.partition(":")
    return make_range_parser(float, 1e-3)(width) / make_range_parser(float, 1e-3)(height or "1")


def run(options: argparse.Namespace) -> int:
    job = partial(
        crop_files,
        output=options.output,
        detector=create_detector(options),
        align=options.align,
        template=options.template,
        largest=options.largest,
        size=options.size,
        margin=options.margin,
        aspect=options.aspect,
        format=options.type,
    )
    return run_job(job, options, lambda result: result.lines[0])
