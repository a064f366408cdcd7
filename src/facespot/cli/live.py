"""`facespot live`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

from facespot.cli.console import print_message
from facespot.cli.options import (
    add_detector_options,
    add_mask_options,
    add_policy_options,
    create_detector,
    create_mask_style,
    create_policy,
)

if TYPE_CHECKING:
    from facespot.video.window import Window

_UNSET = object()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("camera", nargs="?", default="0", help="a camera's index or name, or a video file (default: 0)")
    parser.add_argument(
        "--anonymize", action="store_true", help="show masks in place of boxes, with the defaults of facespot anonymize"
    )
    parser.add_argument("--smooth", action="store_true", help="filter the boxes and landmarks over time")
    parser.add_argument("--json", action="store_true", help="print JSON lines and open no window")
    add_mask_options(parser)
    add_detector_options(parser)
    parser.set_defaults(model=_UNSET, max_side=_UNSET, rotate=_UNSET)  # these depend on --anonymize


def run(options: argparse.Namespace) -> int:
    from facespot.video.camera import LatestFrameReader, read_live_frames
    from facespot.video.live import mask_faces, track_faces

    _apply_defaults(options, add_policy_options if options.anonymize else add_detector_options)
    if options.anonymize:
        process_frames = partial(mask_faces, policy=create_policy(options), style=create_mask_style(options))
    else:
        process_frames = partial(track_faces, detector=create_detector(options), smooth=options.smooth)
    with ExitStack() as stack:
        frames = stack.enter_context(closing(LatestFrameReader(read_live_frames(options.camera))))
        window = None
        for result, render_frame in process_frames(frames):
            if result.frame == 0 and not options.json and (window := _open_window(options.camera)):
                stack.callback(window.close)
            if window is None:
                print(result.to_json_line(options.camera), flush=True)
                continue
            window.show_image(render_frame(), len(result.faces))
            if not window.is_open:
                break
    return 0


def _apply_defaults(options: argparse.Namespace, add_options: Callable[[argparse.ArgumentParser], None]) -> None:
    """Give each unset option the default that `add_options` declares for it."""
    parser = argparse.ArgumentParser()
    add_options(parser)
    vars(options).update({name: parser.get_default(name) for name, value in vars(options).items() if value is _UNSET})


def _open_window(camera: str) -> Window | None:
    try:
        from facespot.video.window import Window

        return Window(f"facespot: {camera}")
    except Exception as error:  # ImportError without Tk, or TclError without a display
        print_message(f"cannot open a window ({error}); printing JSON lines")
        return None
