"""The detections file: the faces to mask in each image, as JSON lines that a user can edit."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Self

from facespot.detection.faces import Faces
from facespot.detection.json_lines import DetectionRecord, parse_line_fields, parse_record
from facespot.errors import DataError

MAX_LINE_LENGTH = 16 << 20  # in characters: about 70,000 faces in one image


class DetectionsFile:
    """Detection records, indexed by image path.

    Args:
        records: One for each still image, and one for each frame of an animation or page of a TIFF.
        path: The file that they were read from. A relative image path is looked up from the working directory, and
            then from this file's directory.

    Raises:
        DataError: Two different records describe one frame.
    """

    def __init__(self, records: Iterable[DetectionRecord], path: Path | None = None) -> None:
        self.path = path
        self._name = path or "the detections"
        self._frames_by_path: dict[str, dict[int, Faces]] = defaultdict(dict)
        self._resolved_paths: dict[str, set[str]] | None = None
        self._listed_paths: set[str] = set()
        for record in records:
            faces = record.masked_faces
            previous = self._frames_by_path[os.path.abspath(record.path)].setdefault(record.frame or 0, faces)  # noqa: PTH100
            if previous is not faces and (previous != faces or previous.image_size != faces.image_size):
                raise DataError(f"{self._name}: {record.path} is listed twice with different faces; merge the lines")
            self._listed_paths.add(record.path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read and validate a file, as `read_records` does."""
        return cls(read_records(Path(path)), Path(path))

    def get_faces(self, image_path: str) -> list[Faces]:
        """Return the faces to mask in each frame of the image at `image_path`.

        Raises:
            DataError: The image, or one of its frames, is not listed.
        """
        frames = self._frames_by_path.get(os.path.abspath(image_path)) or self._find_by_resolved_path(image_path)  # noqa: PTH100
        if not frames:
            raise DataError(f"{image_path}: not listed in {self._name}")
        if missing_indices := set(range(len(frames))) - set(frames):
            raise DataError(f"{image_path}: frame {min(missing_indices)} is not listed in {self._name}")
        return [frames[index] for index in range(len(frames))]

    def _find_by_resolved_path(self, image_path: str) -> dict[int, Faces] | None:
        """Match through links, either path separator and either Unicode normal form, if the match is unique."""
        if self._resolved_paths is None:
            self._resolved_paths = defaultdict(set)
            for listed_path in self._listed_paths:
                location = listed_path
                if not os.path.lexists(location):
                    location = location.replace("\\", "/")
                if self.path and not os.path.lexists(location):
                    location = str(self.path.parent / location)
                self._resolved_paths[_resolve_path(location)].add(os.path.abspath(listed_path))  # noqa: PTH100
        matches = self._resolved_paths.get(_resolve_path(image_path), set())
        return self._frames_by_path[min(matches)] if len(matches) == 1 else None


def read_records(path: Path) -> Iterator[DetectionRecord]:
    """Lazily yield the image records of a detections file. Video frames and the rows of failed files are omitted.

    Raises:
        DataError: The file is unreadable, or a line is malformed or has a box that cannot mask anything.
    """
    line_number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""):
                line_number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise ValueError(f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
                text = line.lstrip("\ufeff").strip().rstrip("\x1a")
                if text and not _is_error_row(text) and (record := parse_record(text)).time is None:
                    _validate_boxes(record)
                    yield record
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise DataError(f"{path}, line {line_number}: {error}") from error


def _is_error_row(text: str) -> bool:
    return '"error"' in text and "error" in (fields := parse_line_fields(text)) and fields.get("faces") is None


def _validate_boxes(record: DetectionRecord) -> None:
    if record.faces.image_size is None:
        raise ValueError("width and height are required, to verify that the image is unchanged")
    width, height = record.faces.image_size
    for box in record.masked_faces.boxes.tolist():
        x1, y1, x2, y2 = box
        name = "box [" + ", ".join(f"{coordinate:g}" for coordinate in box) + "]"
        if x2 < x1 or y2 < y1 or (x1, y1) == (x2, y2):
            raise ValueError(f"{name} must be x1, y1, x2, y2, with x1 < x2 and y1 < y2")
        if x1 > width or y1 > height or x2 < 0 or y2 < 0:
            raise ValueError(f"{name} is outside the {width} x {height} image")
        if max(box) <= 1 < min(width, height):
            raise ValueError(f"{name} must be in pixels, not in fractions of the image's size")


def _resolve_path(path: str) -> str:
    return unicodedata.normalize("NFC", os.path.normcase(os.path.realpath(path)))
