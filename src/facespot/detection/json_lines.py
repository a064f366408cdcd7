"""The JSON Lines format for detections: one line for each image or frame."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from facespot.arrays import BoolArray
from facespot.detection.faces import Faces

FORMAT_VERSION = 1
_MAX_COORDINATE = 1e9
_NO_LANDMARKS = [[float("nan")] * 2] * 5


class DetectionRecord(NamedTuple):
    """One line of a detections file, with the fields that editing adds.

    Attributes:
        path: The image's path.
        faces: A face that was added by hand has the score NaN.
        cover: (N,) False for a face that is left unmasked. None masks every face.
        frame: The index of the frame or page, or None for a still image.
        time: In seconds, for a frame of a video.
    """

    path: str
    faces: Faces
    cover: BoolArray | None = None
    frame: int | None = None
    time: float | None = None

    @property
    def masked_faces(self) -> Faces:
        """The faces whose `cover` is true."""
        return self.faces if self.cover is None else self.faces[self.cover]


def format_json_line(path: str, faces: Faces, track_ids: Sequence[int] = (), **extra_fields: Any) -> str:
    """Serialize the `faces` of the image at `path`.

    Args:
        track_ids: Empty, or one id for each face.
        extra_fields: Additional top-level keys.

    Returns:
        One JSON object, without a newline.
    """
    entries = faces.to_list()
    for entry, track_id in zip(entries, track_ids, strict=False):
        entry["id"] = track_id
    return _format_line(path, faces, entries, extra_fields)


def format_record(record: DetectionRecord) -> str:
    """Serialize `record` as one line, without a newline. Boxes are not rounded, so that they give the same masks."""
    entries = record.faces.to_list()
    for index, entry in enumerate(entries):
        entry["box"] = [float(str(coordinate)) for coordinate in record.faces.boxes[index]]
        if np.isnan(entry["score"]):
            del entry["score"]
        if record.cover is not None and not record.cover[index]:
            entry["cover"] = False
    position = {key: value for key, value in (("frame", record.frame), ("time", record.time)) if value is not None}
    return _format_line(record.path, record.faces, entries, position)


def parse_json_line(text: str) -> tuple[str, Faces]:
    """Return the image path and the faces of a line in which every face has a score.

    Raises:
        ValueError: `text` is malformed, or of a later format version.
    """
    record = parse_record(text)
    if np.isnan(record.faces.scores).any():
        raise ValueError("every face needs a finite score")
    return record.path, record.faces


def parse_record(text: str) -> DetectionRecord:
    """Parse one line. A face needs only a `box`. The result's `cover` is never None.

    Raises:
        ValueError: `text` is malformed, or of a later format version.
    """
    fields = parse_line_fields(text)
    path = fields.get("path")
    entries = fields.get("faces")
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError(f"path must be a file name, got {path!r:.60}")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(f"faces must be a list of objects, got {entries!r:.60}")
    for entry in entries:
        _validate_face(entry)
    image_size = None
    if fields.get("width") or fields.get("height"):
        image_size = _get_integer(fields, "width", 1), _get_integer(fields, "height", 1)
    time = fields.get("time")
    if time is not None and not _is_number(time):
        raise ValueError(f"time must be a finite number of seconds, got {time!r:.60}")
    faces = Faces(
        [entry["box"] for entry in entries],
        [np.nan if entry.get("score") is None else entry["score"] for entry in entries],
        [entry.get("landmarks") or _NO_LANDMARKS for entry in entries],
        image_size,
    )
    cover = np.array([entry.get("cover", True) for entry in entries], bool)
    frame = None if fields.get("frame") is None else _get_integer(fields, "frame", 0)
    return DetectionRecord(path, faces, cover, frame, time)


def parse_line_fields(text: str) -> dict[str, Any]:
    """Return the JSON object of one line, with only its `version` validated.

    Raises:
        ValueError: `text` is not a JSON object, repeats a key, or is of a later format version.
    """
    try:
        fields = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}, column {error.colno}"
        raise ValueError(f"expected a JSON line as `facespot detect` prints it ({cause})") from error
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error
    if not isinstance(fields, dict) or "version" not in fields:
        raise ValueError("expected a JSON line as `facespot detect` prints it, with a version")
    if (version := _get_integer(fields, "version", 0)) > FORMAT_VERSION:
        raise ValueError(f"written by a later facespot (format {version}); upgrade to open it")
    return fields


def _format_line(path: str, faces: Faces, entries: list[dict[str, Any]], extra_fields: dict[str, Any]) -> str:
    width, height = faces.image_size or (None, None)
    fields = {"version": FORMAT_VERSION, "path": path, "width": width, "height": height}
    return json.dumps(fields | extra_fields | {"faces": entries})


def _validate_face(entry: dict[str, Any]) -> None:
    if not _is_vector(box := entry.get("box"), 4):
        raise ValueError(f"box must be four finite numbers (x1, y1, x2, y2), got {box!r:.60}")
    if (score := entry.get("score")) is not None and not _is_number(score):
        raise ValueError(f"score must be a finite number, got {score!r:.60}")
    if not isinstance(cover := entry.get("cover", True), bool):
        raise ValueError(f"cover must be true or false, got {cover!r:.60}")
    landmarks = entry.get("landmarks")
    if landmarks and not (
        isinstance(landmarks, list) and len(landmarks) == 5 and all(_is_vector(point, 2) for point in landmarks)
    ):
        raise ValueError(f"landmarks must be five pairs of finite numbers, or null, got {landmarks!r:.60}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _MAX_COORDINATE


def _is_vector(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length and all(map(_is_number, value))


def _get_integer(fields: dict[str, Any], key: str, min_value: int) -> int:
    value: Any = fields.get(key)
    if not _is_number(value) or value != int(value) or value < min_value:
        raise ValueError(f"{key} must be an integer, {min_value} or more, got {value!r:.60}")
    return int(value)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r:.60} is given twice")
        fields[key] = value
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys)
