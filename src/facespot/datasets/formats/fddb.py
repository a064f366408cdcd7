"""FDDB: `FDDB-folds/` with the ellipses, and the images under `originalPics/`."""

from pathlib import Path

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage
from facespot.datasets.formats.blocks import Block, read_blocks
from facespot.errors import DataError

FOLDS = "FDDB-folds/FDDB-fold-*-ellipseList.txt"


def read_folds(directory: Path) -> dict[str, list[Block]]:
    """Return each fold's ("01") blocks, with rows of major radius, minor radius, angle in radians, and center x, y."""
    files = sorted(directory.glob(FOLDS))
    if not files:
        raise DataError(f"{directory}: found no {FOLDS}")
    columns = "major minor angle x y 1"
    return {file.name.split("-")[2]: list(read_blocks(file, columns)) for file in files}


def read_fddb(directory: Path) -> list[LabeledImage]:
    """Read every fold. Each ellipse is converted to its axis-aligned bounding box."""
    image_directory = directory / "originalPics" if (directory / "originalPics").is_dir() else directory
    return [
        LabeledImage.from_boxes(
            block.name, image_directory / f"{block.name}.jpg", _compute_bounding_boxes(block.rows), origin=block.origin
        )
        for fold in read_folds(directory).values()
        for block in fold
    ]


def _compute_bounding_boxes(ellipses: FloatArray) -> FloatArray:
    major, minor, angle, x, y = ellipses.T[:5]
    cos = np.cos(angle)
    sin = np.sin(angle)
    half_width = np.hypot(major * cos, minor * sin)
    half_height = np.hypot(major * sin, minor * cos)
    return np.stack([x - half_width, y - half_height, x + half_width, y + half_height], axis=1)
