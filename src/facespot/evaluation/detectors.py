"""The detectors that a benchmark can run: facespot's models and the baselines."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from facespot.detection.detector import Detector
from facespot.detection.faces import Faces
from facespot.imaging.read import ImageSource

BASELINE_NAMES = ("yunet", "scrfd")


class DetectorProtocol(Protocol):
    """The part of `Detector` that a benchmark uses."""

    threshold: float

    def detect_many(self, images: Iterable[ImageSource], /) -> Iterator[Faces]: ...


def get_baseline_name(path: Path) -> str | None:
    """Return the entry of `BASELINE_NAMES` that the name of the file `path` contains, or None."""
    return next((name for name in BASELINE_NAMES if name in path.name.lower() and path.is_file()), None)


def load_detector(model: str, threshold: float | None, max_side: int | None) -> DetectorProtocol:
    """Return a `Baseline` for a baseline file, and otherwise a `Detector`. The arguments are those of `Detector`."""
    if (name := get_baseline_name(Path(model))) is None:
        return Detector(model, threshold, max_side)
    from facespot.evaluation.baselines import BASELINES, load_baseline

    return load_baseline(BASELINES[name], Path(model), threshold, max_side)
