"""Plain-text tables on standard output."""

from collections.abc import Iterable, Mapping

from facespot.cli.console import escape_control_characters


def print_table(title: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Print `rows`, whose keys are the columns. The first column is left-aligned, and the others right-aligned."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [list(map(_format_cell, columns)), *([_format_cell(row.get(name, "")) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(escape_control_characters(title, multiline=True))
    for first_cell, *other_cells in cells:
        print("  ".join([first_cell.ljust(widths[0]), *map(str.rjust, other_cells, widths[1:])]).rstrip())
    print()


def _format_cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else escape_control_characters(str(value))
