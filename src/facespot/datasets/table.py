"""Tables with a header, as spreadsheets save them."""

import csv
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from facespot.datasets.lines import Line, read_lines
from facespot.errors import DataError


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[Line, list[str]]]:
    """Yield each row's cells in `columns`. The header is the first line that names them all, and sets the separator."""
    lines = read_lines(path)
    headers = (
        (delimiter, _split_cells(line._replace(text=line.text.lower()), delimiter))
        for line in lines
        for delimiter in ",;\t"
    )
    separator, header = next((each for each in headers if set(columns) <= set(each[1])), ("", []))
    if not header:
        raise DataError(f"{path}: found no header with the columns {', '.join(columns)}")
    for line in lines:
        row = dict(zip(header, _split_cells(line, separator), strict=False))
        if missing := [column for column in columns if not row.get(column)]:
            if any(row.values()):
                raise line.make_error(f"no value for {', '.join(missing)}")
        else:
            yield line, [row[column] for column in columns]


def _split_cells(line: Line, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.text], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise line.make_error(str(error)) from error
    return [unicodedata.normalize("NFKC", cell).strip() for cell in cells]
