"""`facespot review`."""

from __future__ import annotations

import argparse
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facespot.cli.console import print_message, show_progress
from facespot.cli.options import (
    add_encoding_options,
    add_mask_options,
    add_policy_options,
    create_mask_style,
    create_policy,
    make_range_parser,
)

if TYPE_CHECKING:
    from facespot.review.session import Session

_PROGRESS_INTERVAL_SECONDS = 0.2
# A request waits this long for the interpreter lock, many times over, while a detection thread runs Python code.
_THREAD_SWITCH_INTERVAL_SECONDS = 0.0005


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SOURCE", help="an image, a directory of images, or a video")
    parser.add_argument("-o", "--output", required=True, help="where the page exports to: a directory, or one file")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's URL")
    parser.add_argument("--port", type=make_range_parser(int, 0, 65535), default=0, help="default: any free port")
    saved = parser.add_argument_group("saved edits (default: in a private directory)").add_mutually_exclusive_group()
    saved.add_argument("--detections", type=Path, metavar="FILE", help="for images: edit or create this file")
    saved.add_argument("--tracks", type=Path, metavar="FILE", help="for a video: edit or create this file")
    saved.add_argument("--restart", action="store_true", help="discard the saved review of SOURCE, and detect again")
    add_mask_options(parser)
    add_encoding_options(parser)
    add_policy_options(parser)
    parser.add_argument("--every-frame", action="store_true", help="run inference on every frame of a video")


def run(options: argparse.Namespace) -> int:
    from facespot.review.server import ReviewServer

    with open_session(options) as session:
        server = ReviewServer(session, options.port)
        print(server.url, flush=True)
        print_message(f"edits are saved in {session.saved_path}; Ctrl+C stops the server")
        for warning in session.warnings:
            print_message(warning)
        sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_SECONDS)
        session.start_detection()
        threading.Thread(target=_report_detection, args=[session], daemon=True).start()
        if not options.no_browser:  # in a thread, since a text browser blocks until it exits
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        try:
            server.run()
        except KeyboardInterrupt:
            if not session.is_exported:
                print_message("stopped with everything saved; the same command resumes the review")
    return int("failed" in (session.detection.state, session.export.state) or bool(session.export.errors))


@contextmanager
def open_session(options: argparse.Namespace) -> Iterator[Session[Any]]:
    """Yield the session that `options` describe, with detection not yet started."""
    from facespot.review.session import ReviewSettings
    from facespot.review.sources import prepare_session
    from facespot.review.state_directory import (
        check_detection_options,
        get_review_directory,
        lock_review_directory,
    )

    settings = ReviewSettings(
        options.source,
        options.output,
        get_review_directory(options.source),
        create_policy(options),
        create_mask_style(options),
        options.detections or options.tracks,
        options.quality,
        options.keep_metadata,
        not options.no_audio,
        options.every_frame,
    )
    session_factory = prepare_session(settings, is_tracks_file=options.tracks is not None)
    with lock_review_directory(settings.state_directory):
        if settings.saved_path is None:
            detection_options = {
                name: getattr(options, name) for name in ("model", "threshold", "max_side", "rotate", "every_frame")
            }
            check_detection_options(settings.state_directory, detection_options, restart=options.restart)
        yield session_factory()


def _report_detection(session: Session[Any]) -> None:
    """Show a progress bar until detection ends, then print its errors."""
    task = session.detection
    task.wait(_PROGRESS_INTERVAL_SECONDS)
    shown_count = 0
    with show_progress("frames" if session.is_video else "files", task.total_count or None) as advance:
        while task.state == "running":
            for _ in range(shown_count, shown_count := max(task.done_count, shown_count)):
                advance()
            task.wait(_PROGRESS_INTERVAL_SECONDS)
    for error in task.errors:
        print_message(error)
