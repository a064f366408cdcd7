"""Messages and progress bars on standard error."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from facespot.errors import FacespotError, OutputExistsError, UnfinishedRunError

# C0 and C1 controls, line separators, bidirectional overrides, and the surrogates of undecodable bytes.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CLEAR_LINE = "\r\033[K"


def escape_control_characters(text: str, *, multiline: bool = False) -> str:
    """Replace the characters that a terminal would interpret by escape sequences. `multiline` keeps newlines."""
    return _CONTROL_CHARACTERS.sub(
        lambda match: match[0] if multiline and match[0] == "\n" else ascii(match[0])[1:-1], text
    )


def print_message(message: str, *, multiline: bool = False) -> None:
    """Print `message` on standard error, over any progress bar, with its control characters escaped."""
    text = escape_control_characters(message, multiline=multiline)
    sys.stderr.write(f"{_CLEAR_LINE if sys.stderr.isatty() and sys.platform != 'win32' else ''}facespot: {text}\n")


def format_error(error: FacespotError) -> str:
    """Return the message of `error`, with the option that resolves it."""
    if isinstance(error, UnfinishedRunError):
        return f"{error} (--resume continues it, --overwrite starts again)"
    return f"{error} (--overwrite replaces it)" if isinstance(error, OutputExistsError) else str(error)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage(), multiline=True)


@contextmanager
def print_log_messages() -> Iterator[None]:
    """Print the warnings and errors that facespot logs during the block."""
    logger = logging.getLogger("facespot")
    handler = _MessageHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def show_progress(unit: str, total: int | None = None) -> Iterator[Callable[[], object]]:
    """Yield a function that advances a progress bar by one `unit`. The bar is shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=f" {unit}", leave=False) as bar:
        yield bar.update
