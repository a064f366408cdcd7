"""`facespot anonymize`."""

import argparse
import json
from functools import partial
from pathlib import Path

from facespot.cli.batch import add_job_options, run_job
from facespot.cli.options import (
    add_encoding_options,
    add_mask_options,
    add_policy_options,
    create_mask_style,
    create_policy,
)
from facespot.jobs import FileResult, anonymize_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    parser.add_argument("-o", "--output", required=True, help="a directory or, for one input, a file")
    add_mask_options(parser)
    add_encoding_options(parser)
    editing = parser.add_argument_group("editing the masks").add_mutually_exclusive_group()
    for flag, description in {
        "--save-detections": "for images: also write the masked faces as JSON lines",
        "--detections": "for images: mask exactly the faces in this file",
        "--save-tracks": "for one video: also write the tracks",
        "--tracks": "for one video: mask exactly the tracks in this file",
    }.items():
        editing.add_argument(flag, type=Path, metavar="FILE", help=description)
    add_policy_options(parser)
    parser.add_argument(
        "--every-frame", action="store_true", help="in a video, also detect in frames that their neighbors predict"
    )


def run(options: argparse.Namespace) -> int:
    job = partial(
        anonymize_files,
        output=options.output,
        style=create_mask_style(options),
        policy=create_policy(options),
        quality=options.quality,
        keep_metadata=options.keep_metadata,
        audio=not options.no_audio,
        every_frame=options.every_frame,
        detections=options.detections,
        save_detections=options.save_detections,
        tracks=options.tracks,
        save_tracks=options.save_tracks,
    )
    return run_job(job, options, _format_result)


def _format_result(result: FileResult) -> str:
    return json.dumps({"path": result.path, "output": str(result.outputs[0]), **result.counts})
