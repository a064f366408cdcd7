"""The per-frame detections of a video so far, from which an interrupted detection resumes."""

import json
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from facespot.review.regions import Box
from facespot.video import FrameDetections

_MAX_SKIPPED_FRAMES = 30


class DetectionLog:
    """An append-only file with a JSON line for each frame. Only the lines' offsets are held in memory.

    Args:
        threshold: The minimum score of a box that `get_boxes` returns.
    """

    def __init__(self, path: Path, threshold: float) -> None:
        self._path = path
        self._threshold = threshold
        self._offsets = array("q")

    def recover(self) -> int:
        """Drop what a killed process left incomplete, and return the number of frames that remain."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b") as file:
            end_offset = file.seek(0)
            for line in file:
                if not line.endswith(b"}\n") or b"\0" in line:
                    break
                self._offsets.append(end_offset)
                end_offset += len(line)
            file.truncate(end_offset)
        return len(self._offsets)

    @contextmanager
    def open_for_append(self) -> Iterator[Callable[[FrameDetections], None]]:
        """Yield a function that writes the next frame's detections."""
        with self._path.open("ab") as file:

            def append(detections: FrameDetections) -> None:
                offset = file.tell()
                file.write(json.dumps(detections.to_dict()).encode() + b"\n")
                file.flush()
                self._offsets.append(offset)

            yield append

    def read(self) -> Iterator[FrameDetections]:
        with self._path.open("rb") as file:
            yield from (FrameDetections.from_dict(json.loads(line)) for line in file)

    def get_boxes(self, index: int) -> list[Box]:
        """Return the boxes of frame `index` or, if inference skipped it, of the last frame before it."""
        offsets = self._offsets
        if index >= len(offsets):
            return []
        with self._path.open("rb") as file:
            for offset in reversed(offsets[max(index - _MAX_SKIPPED_FRAMES, 0) : index + 1]):
                file.seek(offset)
                if (faces := FrameDetections.from_dict(json.loads(file.readline())).faces) is not None:
                    return list(map(tuple, faces.boxes[faces.scores >= self._threshold].tolist()))
        return []

    def delete(self) -> None:
        self._offsets = array("q")
        self._path.unlink()
