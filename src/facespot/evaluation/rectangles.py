"""The detection files of WIDER FACE and FDDB: a name, a count, and that many lines of `x y w h score`."""

from collections.abc import Iterator
from pathlib import Path

from facespot.datasets.formats.blocks import read_blocks
from facespot.datasets.lines import Line
from facespot.detection.boxes import xywh_to_xyxy
from facespot.detection.faces import Faces


def parse_rectangles(file: Path) -> Iterator[tuple[Line, str, Faces]]:
    """Yield each image's name line, its name and its faces."""
    for block in read_blocks(file, "x y w h score"):
        yield block.header, block.name, Faces(xywh_to_xyxy(block.rows), block.rows[:, 4])


def format_rectangles(name: str, faces: Faces) -> str:
    """Return the block for the `faces` of the image `name`."""
    rows = (
        f"{x1:.3f} {y1:.3f} {x2 - x1:.3f} {y2 - y1:.3f} {score:.8g}\n"
        for (x1, y1, x2, y2), score in zip(faces.boxes.tolist(), faces.scores.tolist(), strict=True)
    )
    return f"{name}\n{len(faces)}\n{''.join(rows)}"
