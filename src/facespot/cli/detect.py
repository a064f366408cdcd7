"""`facespot detect`."""

import argparse
import io
import sys
from functools import partial
from pathlib import Path
from typing import TextIO, cast

from facespot.cli.batch import add_job_options, run_job
from facespot.cli.console import escape_control_characters
from facespot.cli.options import UsageError, add_detector_options, create_detector
from facespot.jobs.detect import DETECTION_FORMATS, detect_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    parser.add_argument("--format", choices=DETECTION_FORMATS, default="jsonl", help="default: jsonl")
    parser.add_argument("-o", "--output", type=Path, help="a file in place of standard output; for yolo, a directory")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="write annotated copies into this directory")
    parser.add_argument("--smooth", action="store_true", help="in a video, smooth the boxes and landmarks over time")
    add_detector_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.output is None and (options.format in ("yolo", "parquet") or options.resume):
        raise UsageError(f"{'--resume' if options.resume else '--format ' + options.format} needs -o")
    job = partial(
        detect_files,
        output=options.output or (cast(TextIO, _TerminalWriter()) if sys.stdout.isatty() else sys.stdout),
        format=options.format,
        detector=create_detector(options),
        draw_directory=options.draw,
        smooth=options.smooth,
    )
    return run_job(job, options)


class _TerminalWriter(io.TextIOBase):
    """Standard output, with the control characters of file names escaped."""

    def write(self, text: str) -> int:
        return sys.stdout.write(escape_control_characters(text, multiline=True))
