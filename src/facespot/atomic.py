"""Atomic file writes: after any failure, a file is either complete or unchanged."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replace_atomically(output_path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `output_path`, which replaces it if the block ends without an exception."""
    output_path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = output_path.with_name(f".{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
    try:
        yield partial_path
        replace_file(partial_path, output_path)
    finally:
        partial_path.unlink(missing_ok=True)


def replace_file(source_path: Path, output_path: Path) -> None:
    """Rename `source_path` to `output_path`, keeping the permissions of the file that it replaces."""
    if output_path.exists():
        shutil.copymode(output_path, source_path)
    source_path.replace(output_path)


def write_atomically(output_path: Path, content: bytes, *, durable: bool = False) -> None:
    """Write `content` to `output_path`. With `durable`, it is flushed to the disk before it replaces the old file."""
    with replace_atomically(output_path) as partial_path, partial_path.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
