"""Options that several commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from facespot.detection.detector import Detector
from facespot.editing.masks import DEFAULT_MASK_MARGIN, MASK_METHODS, MASK_SHAPES, MaskStyle
from facespot.editing.policy import MASKING_MODEL, MaskingPolicy

Number = TypeVar("Number", int, float)
_MAX_EDGE = 16384


class UsageError(Exception):
    """The command-line options conflict."""


def make_range_parser(
    number_type: type[Number], min_value: float, max_value: float = math.inf
) -> Callable[[str], Number]:
    """Return an argparse type for a finite number from `min_value` to `max_value`."""
    expected = f"{min_value:g} to {max_value:g}" if max_value < math.inf else f"{min_value:g} or more"

    def parse_number(text: str) -> Number:
        try:
            value = number_type(text)
            if min_value <= value <= max_value and math.isfinite(value):
                return value
        except (ValueError, OverflowError):
            pass
        type_name = "an integer" if number_type is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {expected} ({type_name}), got {text!r}")

    return parse_number


def parse_max_side(text: str) -> int | None:
    return None if text.lower() == "none" else make_range_parser(int, 1)(text)


def parse_width_and_height(text: str) -> tuple[int, int]:
    if text.lower().count("x") != 1:
        raise argparse.ArgumentTypeError(f"must be WIDTHxHEIGHT, got {text!r}")
    width, height = map(make_range_parser(int, 1, _MAX_EDGE), text.lower().split("x"))
    return width, height


def parse_color(text: str) -> tuple[int, ...]:
    """Parse a CSS color name, "#rrggbb", or "R,G,B"."""
    try:
        return MaskStyle(color=f"rgb({text})" if text.count(",") == 2 and "(" not in text else text).rgb
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"must be a color name, #rrggbb or R,G,B, got {text!r}") from error


def add_detector_options(
    parser: argparse.ArgumentParser, max_side: int | None = 1280, rotate: bool = False, model: str = "default"
) -> None:
    """Add the options that `create_detector` reads, with these defaults."""
    group = parser.add_argument_group("detection")
    group.add_argument(
        "--model", default=model, help=f"a bundled model's name, an ONNX file or a run's directory (default: {model})"
    )
    group.add_argument("--threshold", type=make_range_parser(float, 0, 1), help="the minimum score of a face")
    group.add_argument(
        "--max-side",
        type=parse_max_side,
        default=max_side,
        metavar="PIXELS",
        help=f"downscale an image to this long edge; 'none' keeps the full size (default: {max_side or 'none'})",
    )
    group.add_argument(
        "--threads", type=make_range_parser(int, 1), help="default: all the CPUs that this process may use"
    )
    group.add_argument(
        "--rotate",
        action=argparse.BooleanOptionalAction,
        default=rotate,
        help=f"also detect faces that are sideways or upside down (default: {'yes' if rotate else 'no'})",
    )


def create_detector(options: argparse.Namespace) -> Detector:
    return Detector(options.model, options.threshold, options.max_side, options.threads, rotate=options.rotate)


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `create_policy` reads."""
    add_detector_options(parser, max_side=None, rotate=True, model=MASKING_MODEL)


def create_policy(options: argparse.Namespace) -> MaskingPolicy:
    detector = Detector(options.model, threads=options.threads)
    return MaskingPolicy(detector, threshold=options.threshold, max_side=options.max_side, rotate=options.rotate)


def add_mask_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `create_mask_style` reads."""
    group = parser.add_argument_group("masks")
    group.add_argument("--method", choices=MASK_METHODS, default="fill", help="default: fill, which is irreversible")
    group.add_argument(
        "--margin",
        type=make_range_parser(float, 0),
        default=DEFAULT_MASK_MARGIN,
        help=f"added on each side, as a fraction of the face's size (default: {DEFAULT_MASK_MARGIN})",
    )
    group.add_argument("--mask-shape", choices=MASK_SHAPES, default="box", help="default: box")
    group.add_argument(
        "--mask-color", type=parse_color, metavar="COLOR", help="the fill: a name, #rrggbb or R,G,B (default: black)"
    )
    group.add_argument("--mask-image", type=Path, metavar="FILE", help="paste this image over each mask")


def create_mask_style(options: argparse.Namespace) -> MaskStyle:
    if options.mask_color and options.method != "fill":
        raise UsageError(f"--mask-color is for --method fill, not {options.method}")
    color = options.mask_color or (0, 0, 0)
    return MaskStyle(options.method, options.margin, options.mask_shape, color, options.mask_image)


def add_encoding_options(parser: argparse.ArgumentParser) -> None:
    """Add `--quality`, `--keep-metadata` and `--no-audio`."""
    group = parser.add_argument_group("encoding")
    group.add_argument(
        "--quality", type=make_range_parser(int, 1, 100), help="the encoder's, 1 to 100 (default: follows the source)"
    )
    group.add_argument("--keep-metadata", action="store_true", help="keep an image's EXIF tags, location included")
    group.add_argument("--no-audio", action="store_true", help="drop a video's audio")


def add_labels_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help="a dataset's directory or file, or a pack")
    add_reader_options(parser)


def add_reader_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore-below",
        type=make_range_parser(float, 0),
        metavar="VALUE",
        help="in label.txt, a face whose last number is under this is neither face nor background (default: off)",
    )
    parser.add_argument(
        "--classes",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="NAME,NAME",
        help="in a dataset with several classes, those that are faces",
    )


def parse_figure_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError("must end in .png, .svg or .pdf")
    return Path(text)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON line for each result, in place of the table")
    parser.add_argument("--plot", type=parse_figure_path, metavar="FILE", help="draw a figure: .png, .svg or .pdf")
    parser.add_argument("--overwrite", action="store_true", help="replace the figure if it exists")
