"""FairFace's label table, `fairface_label_val.csv`."""

from pathlib import Path
from typing import NamedTuple

from facespot.datasets.table import read_table

ATTRIBUTES = ("race", "gender", "age")
# Spreadsheets convert two of the age ranges to dates.
_AGES_AS_DATES = {
    "03-sep": "3-9",
    "3-sep": "3-9",
    "9-mar": "3-9",
    "09-mar": "3-9",
    "oct-19": "10-19",
    "19-oct": "10-19",
}


class Person(NamedTuple):
    """One face crop, with its group for each of `ATTRIBUTES`."""

    name: str
    source: Path
    groups: dict[str, str]


def read_fairface(path: Path) -> list[Person]:
    """Read the table `path`, or the one in the directory `path`."""
    table = path / "fairface_label_val.csv" if path.is_dir() else path
    people = []
    for _, (file, race, gender, age) in read_table(table, ("file", *ATTRIBUTES)):
        name = file.replace("\\", "/")
        groups = (race, gender, _AGES_AS_DATES.get(age.lower(), age))
        people.append(Person(name, table.parent / name, dict(zip(ATTRIBUTES, map(str.lower, groups), strict=True))))
    return people
