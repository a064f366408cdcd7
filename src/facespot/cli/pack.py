"""`facespot pack`."""

import argparse
import json
import random
from pathlib import Path

from tqdm import tqdm

from facespot.cli.console import print_message
from facespot.cli.options import add_labels_options, make_range_parser
from facespot.datasets.checks import check_labels
from facespot.datasets.pack import compress_images, write_packs
from facespot.datasets.read import read_datasets
from facespot.errors import format_truncated_list
from facespot.output_paths import require_empty_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labels_options(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="a new directory for the packs")
    parser.add_argument(
        "--megabytes", type=make_range_parser(float, 0.01), default=60, help="a pack's maximum size (default: 60)"
    )
    parser.add_argument(
        "--max-side", type=make_range_parser(int, 32), default=800, help="downscale to this long edge (default: 800)"
    )
    parser.add_argument("--quality", type=make_range_parser(int, 1, 100), default=60, help="WebP's (default: 60)")


def run(options: argparse.Namespace) -> int:
    require_empty_directory(options.output)
    images, warnings = check_labels(read_datasets(options.data, options.ignore_below, options.classes))
    if warnings:
        print_message(format_truncated_list(warnings), multiline=True)
    random.Random(0).shuffle(images)  # so that each pack is a representative sample
    compressed = tqdm(compress_images(images, options.max_side, options.quality), total=len(images), disable=None)
    for path, image_count in write_packs(compressed, options.output, options.megabytes * 1e6).items():
        print(json.dumps({"pack": str(path), "pictures": image_count, "bytes": path.stat().st_size}))
    return 0
