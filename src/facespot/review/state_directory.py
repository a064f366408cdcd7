"""Where a review keeps its files: in the user's private state directory, away from the inputs and the outputs."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from facespot.atomic import write_atomically
from facespot.jobs.journal import get_state_directory
from facespot.review.regions import ReviewError

_LOCK_NAME = "lock"
_FINGERPRINT_BLOCK_SIZE = 1 << 15


def get_review_directory(source: Path) -> Path:
    """Return the directory for the review of the file or directory `source`, which need not exist yet."""
    path_hash = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:12]
    return get_state_directory() / "review" / f"{source.resolve().name[:40]}-{path_hash}"


@contextmanager
def lock_review_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, readable by this user only, and hold a lock that ends with the block or the process.

    Raises:
        ReviewError: Another process holds the lock.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_NAME).acquire(blocking=False)
    except filelock.Timeout as error:
        raise ReviewError("another `facespot review` of this source is running; use its page, or stop it") from error
    with lock:
        yield


def check_detection_options(directory: Path, options: dict[str, object], *, restart: bool) -> None:
    """Record the detection `options` of a new review. `restart` first deletes the review in `directory`.

    Raises:
        ReviewError: The saved review was detected with other options, so `options` would have no effect.
    """
    for path in set(directory.iterdir()) - {directory / _LOCK_NAME} if restart else ():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    path = directory / "options.json"
    if not path.exists():
        write_atomically(path, json.dumps({"version": 1, "options": options}).encode(), durable=True)
    saved_options = json.loads(path.read_bytes())["options"]
    if changed := [f"{name}={value}" for name, value in saved_options.items() if options.get(name) != value]:
        raise ReviewError(
            f"the saved review of this source was detected with {', '.join(changed)}; "
            "give the same options to resume it, or --restart to discard it"
        )


def compute_fingerprint(path: Path) -> str:
    """Hash a file's size and its first, middle and last blocks, to recognize that it was replaced or edited."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(str(size).encode())
        for offset in (0, size // 2, max(size - _FINGERPRINT_BLOCK_SIZE, 0)):
            file.seek(offset)
            digest.update(file.read(_FINGERPRINT_BLOCK_SIZE))
    return digest.hexdigest()[:16]
