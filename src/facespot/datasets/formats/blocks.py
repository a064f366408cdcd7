"""The text layout that WIDER FACE and FDDB share, for labels and detections: a name, a count, and that many rows."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facespot.arrays import FloatArray
from facespot.datasets.annotations import Origin
from facespot.datasets.lines import MAX_NUMBER, Line, read_lines


class Block(NamedTuple):
    """One image's name line, its rows (N, columns), and their line numbers."""

    header: Line
    rows: FloatArray
    row_lines: list[int]

    @property
    def origin(self) -> Origin:
        return Origin(self.header.path, self.header.number, self.row_lines)

    @property
    def name(self) -> str:
        return self.header.text.replace("\\", "/")


def read_blocks(path: Path, columns: str) -> Iterator[Block]:
    """Yield the blocks of the file `path`. `columns` names a row's numbers, separated by spaces."""
    lines = read_lines(path)
    count = None
    for header in lines:
        if count == 0 and set(header.split_fields()) == {"0"}:  # WIDER pads an image without faces with a row of zeros
            continue
        count_line = next(lines, None)
        if count_line is None or not count_line.text.isdecimal() or len(count_line.text) > 9:
            raise (count_line or header).make_error(f"expected the number of faces after the name {header.text[:80]!r}")
        count = int(count_line.text)
        rows = list(islice(lines, count))
        table = _parse_rows(rows, columns)
        if len(rows) < count:
            raise count_line.make_error(f"the file ends after {len(rows)} of these faces")
        yield Block(header, table, [line.number for line in rows])


def _parse_rows(rows: list[Line], columns: str) -> FloatArray:
    """Parse a block in one call if possible, because detection files have millions of rows; else line by line."""
    shape = len(rows), len(columns.split())
    with suppress(ValueError):
        table = np.array([line.text.split() for line in rows], float)
        if table.shape == shape and (np.abs(table) < MAX_NUMBER).all():
            return table
    return np.array([line.parse_numbers(columns, shape[1:]) for line in rows]).reshape(shape)
