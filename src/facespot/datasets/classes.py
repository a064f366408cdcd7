"""Selection of the classes of a dataset that are faces."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from facespot.datasets.names import normalize_name
from facespot.errors import DataError

_FACE_CLASS = re.compile(r"(human[ _-]?)?faces?|\d+", re.IGNORECASE)


def select_face_classes(labels: Iterable[tuple[str, str]], classes: Collection[str] | None) -> set[str]:
    """Return the class names that are faces.

    Args:
        labels: Each label's class name and source location.
        classes: The user's choice. Without it, the dataset must have one class, named "face" or by a number.

    Raises:
        DataError: The choice is needed and missing, or names a class that no label has.
    """
    counts: Counter[str] = Counter()
    first_locations: dict[str, str] = {}
    for name, location in labels:
        counts[name] += 1
        first_locations.setdefault(name, location)
    present = set(map(normalize_name, counts))
    listing = "".join(
        f"\n{first_locations[name]}: class {name!r} ({count} labels)" for name, count in counts.most_common(20)
    )
    if classes:
        selected = set(map(normalize_name, classes))
        if present and selected - present:
            raise DataError(f"--classes names {min(selected - present)!r}, which no label has; there are:{listing}")
        return {name for name in counts if normalize_name(name) in selected}
    if len(present) > 1 or not all(map(_FACE_CLASS.fullmatch, counts)):
        raise DataError(f"the labels have other classes; say which are faces with --classes{listing}")
    return set(counts)
