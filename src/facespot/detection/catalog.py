"""What each bundled model is for, with its measured accuracy and latency."""

import json
from importlib.resources import files
from typing import NamedTuple

from facespot.detection.detector import Detector
from facespot.detection.metadata import locate_model


class ModelDescription(NamedTuple):
    """A bundled model. docs/benchmarks.md has the method and hardware of the measurements.

    Attributes:
        wider_ap: Easy, medium and hard AP on WIDER FACE's validation set, at a long edge of 640 pixels.
        latency_ms: For a 640 x 480 frame, on one thread.
        terms: The terms of use of the weights.
    """

    name: str
    purpose: str
    wider_ap: list[float]
    latency_ms: float
    megabytes: float
    threshold: float
    architecture: str
    terms: str


def describe_bundled_models() -> list[ModelDescription]:
    """Return a description of each bundled model, from `weights/catalog.json` and from the model's own file."""
    descriptions = []
    for entry in json.loads(files("facespot.detection").joinpath("weights/catalog.json").read_bytes()):
        metadata = Detector(entry["name"], threads=1).metadata
        descriptions.append(
            ModelDescription(
                **entry,
                megabytes=round(locate_model(entry["name"]).stat().st_size / 1e6, 1),
                threshold=metadata.threshold,
                architecture=metadata.provenance["architecture"],
                terms=metadata.provenance["terms"],
            )
        )
    return descriptions
