"""Detections as an Arrow table or a Parquet file. Needs the `parquet` extra."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

_COORDINATES = pyarrow.list_(pyarrow.float64())
_FACE = pyarrow.struct({"box": _COORDINATES, "score": pyarrow.float64(), "landmarks": pyarrow.list_(_COORDINATES)})
SCHEMA = pyarrow.schema(
    {
        "version": pyarrow.int32(),
        "path": pyarrow.string(),
        "width": pyarrow.int32(),
        "height": pyarrow.int32(),
        "faces": pyarrow.list_(_FACE),
        "error": pyarrow.string(),
    }
)
_ROWS_PER_GROUP = 16384


def create_table(rows: list[dict[str, Any]]) -> pyarrow.Table:
    """Convert `rows` to a table with `SCHEMA`. Bytes of a file name that are not UTF-8 become escape sequences."""
    for row in rows:
        for column in row.keys() & {"path", "error"}:
            row[column] = row[column].encode(errors="backslashreplace").decode()
    return pyarrow.Table.from_pylist(rows, SCHEMA)


def write_parquet(rows: Iterable[dict[str, Any]], output_path: Path) -> None:
    """Write `rows`, which are consumed one row group at a time."""
    iterator = iter(rows)
    with output_path.open("wb") as file, parquet.ParquetWriter(file, SCHEMA) as writer:
        while row_group := list(islice(iterator, _ROWS_PER_GROUP)):
            writer.write_table(create_table(row_group))
