"""The stored table of AP and latency over input sizes."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

from facespot.atomic import write_atomically
from facespot.datasets.lines import read_json
from facespot.errors import DataError
from facespot.evaluation.wider import LEVELS

FORMAT_VERSION = 1


class TradeOffPoint(NamedTuple):
    """One detector at one input size. `model_hash` identifies the model file, and `ap` is by WIDER FACE level."""

    detector: str
    model_hash: str
    max_side: int
    latency_ms: float
    ap: dict[str, float]


class TradeOffTable(NamedTuple):
    """Latencies on `machine`, with AP on `image_count` of the `total_image_count` validation images."""

    machine: dict[str, str]
    image_count: int
    total_image_count: int
    points: list[TradeOffPoint]

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote, or raise `DataError`."""
        fields = read_json(path)
        try:
            if fields["version"] > FORMAT_VERSION:
                raise ValueError(f"written by a later facespot, in format {fields['version']}")
            points = [
                TradeOffPoint(
                    str(row["detector"]),
                    str(row["model_hash"]),
                    int(row["max_side"]),
                    float(row["latency_ms"]),
                    {level: float(row["ap"][level]) for level in LEVELS},
                )
                for row in fields["points"]
            ]
            if not points or not all(0 < point.latency_ms < float("inf") for point in points):
                raise ValueError("points must have a positive latency_ms")
            machine = {"cpu": ""} | dict(fields["machine"])
            return cls(machine, int(fields["image_count"]), int(fields["total_image_count"]), points)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise DataError(f"{path}: not a table that `facespot bench --curves` wrote ({error})") from error

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-ready table."""
        return {"version": FORMAT_VERSION} | self._asdict() | {"points": [point._asdict() for point in self.points]}

    def save(self, path: Path) -> None:
        """Write the table as JSON."""
        write_atomically(path, f"{json.dumps(self.to_dict(), indent=1)}\n".encode())
