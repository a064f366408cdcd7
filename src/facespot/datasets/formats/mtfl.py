"""MTFL's `testing.txt`: a path, five x and five y counted from 1, then gender, smile, glasses and pose."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.lines import read_lines
from facespot.errors import DataError

_FRONTAL = 3


class Portrait(NamedTuple):
    """An image of one face, which has landmarks (5, 2) but no box."""

    name: str
    source: Path
    landmarks: FloatArray
    frontal: bool


def read_mtfl(path: Path) -> list[Portrait]:
    """Read the label file `path`, or the one in the directory `path`."""
    label_path = path / "testing.txt" if path.is_dir() else path
    portraits = []
    for line in read_lines(label_path):
        values = line.parse_numbers("a path, five x, five y and four attributes", (14,), skip=1)
        name = line.split_fields()[0].replace("\\", "/")
        landmarks = np.array(values[:10]).reshape(2, 5).T - 0.5  # pixel 1 spans 0 to 1
        if (landmarks[0] == landmarks[1]).all():
            raise line.make_error("the eyes are at the same point")
        portraits.append(Portrait(name, label_path.parent / name, landmarks, values[13] == _FRONTAL))
    if not portraits:
        raise DataError(f"{label_path}: lists no image")
    return portraits
