"""What `detect`, `crop` and `anonymize` share: their input arguments, and the reporting of a job."""

import argparse
import codecs
import glob
import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack

from facespot.cli.console import format_error, print_message, show_progress
from facespot.errors import DataError
from facespot.jobs import FileResult, JobReport

_SAMPLE_SIZE = 1 << 16
# Control bytes, an empty entry, the zero bytes of UTF-16 text, a PNM header, or an entry longer than any path.
_NOT_A_PATH_LIST = re.compile(
    rb"[\x01-\x08\x0e-\x19\x1c-\x1f]|\0\0|\A\0|\0[\r\n]\0|\0[^\0]\0[^\0]\0|\AP[1-7]\s+[#\d]|(?:\A|[\0\r\n])[^\0\r\n]{32768}"
)


def add_job_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `run_job` reads."""
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a file, a directory, a wildcard, or - for paths on standard input"
    )
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    existing.add_argument("--resume", action="store_true", help="process only the files that are not done yet")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster; 'local' starts one")


def run_job(
    job: Callable[..., JobReport],
    options: argparse.Namespace,
    format_result: Callable[[FileResult], str] | None = None,
) -> int:
    """Call `job` with the sources and run options, report each file and the totals, and return the exit code.

    Args:
        format_result: Returns the line to print on standard output for a file that is done.
    """
    sources = [path for argument in options.inputs for path in _expand_argument(argument)]

    def print_result(result: FileResult) -> None:
        if result.error:
            print_message(format_error(result.error))
        elif result.status == "skipped":
            print_message(f"{result.path}: skipped: {result.reason}")
        elif result.status == "done" and format_result:
            print(format_result(result), flush=True)

    with _ProgressBars() as bars:
        report = job(
            sources,
            overwrite=options.overwrite,
            resume=options.resume,
            ray_address=options.ray,
            on_result=print_result,
            on_progress=bars.update_files,
            on_frame=bars.advance_frame,
        )
    counts = report.counts
    if counts.total() == counts["skipped"]:
        print_message(f"found no image in {', '.join(options.inputs)}")
    if counts.total() > 1 or counts["reused"] or any(map(os.path.isdir, sources)):
        reused = f", {counts['reused']} already done" if counts["reused"] else ""
        print_message(f"{counts['done']} done{reused}, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if report.failures else 0


class _ProgressBars(ExitStack):
    """A bar for the files, if there are several, and one for the frames of the current video."""

    def __init__(self) -> None:
        super().__init__()
        self._advance_file: Callable[[], object] = lambda: None
        self._advance_frame: Callable[[], object] | None = None
        self._frame_stack = ExitStack()
        self.callback(self._frame_stack.close)

    def update_files(self, finished_count: int, total_count: int) -> None:
        self._frame_stack.close()
        self._advance_frame = None
        if finished_count:
            self._advance_file()
        elif total_count > 1:
            self._advance_file = self.enter_context(show_progress("files", total_count))

    def advance_frame(self) -> None:
        self._advance_frame = self._advance_frame or self._frame_stack.enter_context(show_progress("frames"))
        self._advance_frame()


def _expand_argument(argument: str) -> list[str]:
    """Read standard input for "-", and expand the wildcards * and ?, which Windows's shells pass on unchanged."""
    if argument == "-":
        return _read_path_list()
    if os.path.lexists(argument) or not {"*", "?"} & set(argument):
        return [argument]
    return sorted(glob.glob(argument.replace("[", "[[]"))) or [argument]  # noqa: PTH207 (the pattern may be absolute)


def _read_path_list() -> list[str]:
    """Read paths from standard input, separated by line ends or by NUL bytes."""
    content = sys.stdin.buffer.read(_SAMPLE_SIZE)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or _NOT_A_PATH_LIST.search(content):
        raise DataError("standard input must be UTF-8 text with one path on each line, not UTF-16 or an image")
    text = os.fsdecode(content + sys.stdin.buffer.read()).removeprefix("\ufeff")
    if "\0" in text:
        return [path for path in text.split("\0") if path.strip()]
    # Spaces and the quotation marks of Windows's "Copy as path" are removed, unless they are part of a file's name.
    paths = (line if os.path.lexists(line) else line.strip().strip('"\x1a') for line in re.split("[\r\n]", text))
    return list(filter(None, paths))
