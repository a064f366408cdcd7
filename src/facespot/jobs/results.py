"""What a job reports: one result for each file, and their totals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from facespot.detection.faces import Faces
from facespot.detection.json_lines import parse_record
from facespot.errors import FacespotError

FileStatus = Literal["done", "reused", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class FileResult:
    """The result of a job for one file.

    Attributes:
        path: The input's path, with the prefix that the caller gave.
        status: "reused" is done by an earlier run, and "skipped" is not an input of this job.
        outputs: The files that were written for this input.
        lines: Its faces as JSON lines, one for each frame. Empty for a video that is anonymized, or whose
            lines are written to a stream.
        counts: From `anonymize_files`: `frames`, and `masks` for an image or `tracks` for a video.
        reason: Why the file failed or was skipped.
        error: The exception, if it failed.
    """

    path: str
    status: FileStatus
    outputs: Sequence[Path] = ()
    lines: Sequence[str] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    reason: str | None = None
    error: FacespotError | None = None

    @property
    def faces(self) -> list[Faces]:
        """The faces of each frame, parsed from `lines`."""
        return [parse_record(line).faces for line in self.lines]


@dataclass
class JobReport:
    """The totals of a job.

    Attributes:
        counts: The number of files of each status.
        failures: The results whose status is "failed".
        results: Every result, the skipped files first and then the inputs in order. Empty if the job was given
            `on_result`, so that memory does not grow with the results.
    """

    counts: Counter[FileStatus] = field(default_factory=Counter)
    failures: list[FileResult] = field(default_factory=list)
    results: list[FileResult] = field(default_factory=list)
