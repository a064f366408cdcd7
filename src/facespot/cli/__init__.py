"""The `facespot` command. Each subcommand is a module with `add_arguments` and `run`, imported only when used."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from facespot import __version__
from facespot.cli.console import escape_control_characters, format_error, print_log_messages, print_message
from facespot.cli.options import UsageError
from facespot.errors import ArgumentError, FacespotError
from facespot.extras import format_install_hint

_COMMANDS = {
    "detect": "detect faces in images and videos, and print them as JSON lines",
    "crop": "crop or align each face",
    "anonymize": "mask every face",
    "review": "check and correct the masks in a browser, then export",
    "live": "track faces from a camera, in a window",
    "train": "train a detector",
    "distill": "train a small detector with a larger one as its teacher",
    "reproduce": "run the experiments of the two papers, or the models recipe",
    "pack": "put a training dataset into one small file",
    "export": "write trained weights as an ONNX model",
    "evaluate": "score a model or a detection file on a benchmark",
    "stats": "show the sizes and shapes of a dataset's faces",
    "bench": "time facespot against other detectors",
    "models": "list the architectures and the bundled models",
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_control_characters(message))


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 when done, 1 when an input failed, 2 for a usage error, 130 when interrupted."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = _ArgumentParser("facespot", description="Find faces and their five landmarks on a CPU.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in arguments[:1]:
            module = import_module(f"facespot.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run, parser=command)
    options = parser.parse_args(arguments)
    if options.version:
        print(__version__)
        return 0
    if options.command is None:
        parser.error("choose a command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A redirected stream on Windows defaults to a legacy code page, and a file name need not be valid Unicode.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with print_log_messages():
        return _run_command(options)


def _run_command(options: argparse.Namespace) -> int:
    try:
        exit_code: int = options.run(options)
        sys.stdout.flush()
        return exit_code
    except (UsageError, ArgumentError) as error:
        parser: argparse.ArgumentParser = options.parser
        parser.error(str(error))
    except ModuleNotFoundError as error:
        return _report_failure(format_install_hint(error), 2)
    except FacespotError as error:
        return _report_failure(format_error(error))
    except OSError as error:
        if error.filename is None:  # perhaps standard output, which Python would try to flush again at exit
            _drop_unwritable_output()
        return _report_failure(f"{error.filename or 'cannot write the output'}: {error.strerror or error}")
    except KeyboardInterrupt:
        return _report_failure("interrupted", 130)


def _drop_unwritable_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report_failure(message: str, exit_code: int = 1) -> int:
    print_message(message, multiline=True)
    return exit_code
