"""Detection as a stage of a Ray Data pipeline. Needs the `ray` extra."""

from collections.abc import Mapping
from typing import Any

import pyarrow

from facespot.detection.detector import Detector
from facespot.detection.faces import Faces
from facespot.detection.json_lines import FORMAT_VERSION
from facespot.jobs.parquet import create_table


class DetectFaces:
    """A callable class for `Dataset.map_batches`, with one output row for each input row.

    It reads the column `bytes` if there is one, as from `read_binary_files(include_paths=True)`, and otherwise the
    file at `path`. The output's columns are `version`, `path`, `width`, `height`, `faces` and `error`. An unreadable
    file has an `error` and null `faces`.

    Args:
        detector: It is sent to the workers with its model. None uses the default model, on one thread.
    """

    def __init__(self, detector: Detector | None = None) -> None:
        self._detector = detector or Detector(threads=1)

    def __call__(self, batch: Mapping[str, Any]) -> pyarrow.Table:
        paths = list(map(str, batch["path"]))
        results = self._detector.detect_many(list(batch.get("bytes", paths)), errors="return")
        rows = []
        for path, result in zip(paths, results, strict=True):
            row: dict[str, Any] = {"version": FORMAT_VERSION, "path": path}
            if isinstance(result, Faces):
                row |= dict(zip(("width", "height"), result.image_size or (), strict=True), faces=result.to_list())
            else:
                row["error"] = str(result)
            rows.append(row)
        return create_table(rows)
