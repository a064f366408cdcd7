"""Text and JSON files of labels or detections, with source locations for error messages."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facespot.errors import DataError

MAX_FILE_BYTES = 2**30
MAX_NESTING_DEPTH = 100
MAX_NUMBER = 1e9  # so that areas stay finite in float32
_NON_STRUCTURAL_BYTES = bytes(set(range(256)).difference(b'[]{}"'))


class Line(NamedTuple):
    """A nonempty line of the file `path`. `number` counts from 1."""

    path: Path
    number: int
    text: str

    def make_error(self, message: str) -> DataError:
        """Return a `DataError` with `message`, this line's location and the start of its text."""
        excerpt = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        return DataError(f"{self.path}, line {self.number}: {message}: {excerpt!r}")

    def split_fields(self) -> list[str]:
        """Split at white space, semicolons or commas. Commas beside another separator may be decimal, and are kept."""
        fields = self.text.replace(";", " ").replace(", ", " ").split()
        return fields if len(fields) > 1 else self.text.rstrip(",;").split(",")

    def parse_numbers(self, expected: str, counts: tuple[int, ...], skip: int = 0) -> list[float]:
        """Return the fields after the first `skip` as numbers.

        Raises:
            DataError: One is not a finite number, or their count is not in `counts`. The message quotes `expected`.
        """
        try:
            values = list(map(float, self.split_fields()[skip:]))
        except ValueError:
            values = []
        if len(values) not in counts or not sum(map(abs, values)) < MAX_NUMBER:
            raise self.make_error(f"expected {expected}")
        return values


def check_file_size(path: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
    """Raise `DataError` if the file `path` is larger than `max_bytes`."""
    if (size := path.stat().st_size) > max_bytes:
        raise DataError(f"{path}: has {size:,} bytes, over the limit of {max_bytes:,}")


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the content of a UTF-8 file of at most `max_bytes`, or raise `DataError`."""
    try:
        check_file_size(path, max_bytes)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error


def read_json(path: Path) -> Any:
    """Return the value in a JSON file, or raise `DataError`."""
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path) -> Any:
    """Return the value of `text`, or raise a `DataError` that names `path` if it is invalid or nested too deeply."""
    check_nesting_depth(_measure_json_depth(text), path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
    except ValueError as error:
        raise DataError(f"{path}: has an integer with too many digits") from error


def check_nesting_depth(depth: int, path: Path) -> None:
    """Raise a `DataError` that names `path` if `depth` is over `MAX_NESTING_DEPTH`."""
    if depth > MAX_NESTING_DEPTH:
        raise DataError(f"{path}: is nested deeper than the limit of {MAX_NESTING_DEPTH} levels")


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the nonempty lines, without surrounding white space or DOS's end-of-file mark."""
    for line_number, text in enumerate(read_text(path).split("\n"), 1):
        if text := text.strip(" \t\x1a\xa0"):
            yield Line(path, line_number, text)


def find_line_numbers(pattern: str, text: str) -> Iterator[int]:
    """Yield the line number of each match of `pattern` in `text`."""
    line_number = 1
    position = 0
    for match in re.finditer(pattern, text):
        line_number += text.count("\n", position, match.start())
        position = match.start()
        yield line_number


def _measure_json_depth(text: str) -> int:
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    symbols = np.frombuffer(unescaped.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
    is_quote = symbols == ord('"')
    brackets = symbols[~np.logical_xor.accumulate(is_quote) & ~is_quote]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))
