"""MATLAB files, in which WIDER FACE, AFW and PASCAL face publish their ground truth."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from facespot.errors import DataError


@contextmanager
def open_matlab(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's variables. Any exception in the block is converted to a `DataError`."""
    from scipy.io import loadmat

    with path.open("rb") as file:
        try:
            yield loadmat(file)
        except Exception as error:  # SciPy raises many types for corrupt files
            raise DataError(f"{path}: not the benchmark's annotation file, or a corrupt one ({error!r})") from error
