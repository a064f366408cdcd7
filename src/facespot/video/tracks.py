"""Tracks: each face's boxes over time, the masks that follow from them, and the file in which users edit them."""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from facespot.arrays import FloatArray
from facespot.atomic import write_atomically
from facespot.datasets.lines import read_text
from facespot.detection.boxes import get_box_centers, get_enclosing_box
from facespot.errors import DataError

FORMAT_VERSION = 2  # version 1 lacks "checksum", "score" and "extension"
DEFAULT_EXTENSION_SECONDS = 0.5
MIN_BOX_SIZE = 2
_MAX_FILE_BYTES = 1 << 30
_MAX_NUMBER = 1e9
_TIME_TOLERANCE_SECONDS = 0.001  # users type times to the millisecond
_NEIGHBOR_RADIUS_SECONDS = 0.07  # a mask also encloses the boxes this near in time, unless `extension` is less
_MAX_ENCLOSED_GAP_SECONDS = 1.5  # in a gap up to this long, the face may be anywhere between the two boxes
_HEADER_KEYS = ("version", "width", "height", "frames", "checksum", "tracks")
_TRACK_KEYS = ("id", "cover", "score", "extension", "boxes")


@dataclass
class Track:
    """One face over time. The attributes are named as the tracks file's keys.

    Attributes:
        id: Unique among a video's tracks.
        times: Ascending, in seconds.
        boxes: One xyxy box for each time, in pixels of the upright video, without the mask's margin.
        cover: Whether the track is masked.
        score: The highest detection score, or None for a track that a user added.
        extension: The seconds that the mask lasts before the first time and after the last.
    """

    id: int
    times: list[float] = field(default_factory=list)
    boxes: list[list[float]] = field(default_factory=list)
    cover: bool = True
    score: float | None = None
    extension: float = DEFAULT_EXTENSION_SECONDS

    @property
    def span(self) -> tuple[float, float]:
        """The times at which the mask of a track with at least one box starts and ends."""
        margin = self.extension + _TIME_TOLERANCE_SECONDS
        return self.times[0] - margin, self.times[-1] + margin

    def get_box(self, time: float) -> FloatArray | None:
        """Return the box (4,) that encloses the face's likely positions at `time`, or None outside `span`."""
        times = self.times
        if not times or not self.span[0] <= time <= self.span[1]:
            return None
        radius = min(_NEIGHBOR_RADIUS_SECONDS, self.extension)
        boxes = self.boxes[bisect_left(times, time - radius) : bisect_right(times, time + radius)]
        next_index = bisect_left(times, time)
        if time < times[0]:
            boxes += [self.boxes[0], self._extrapolate_box(0, DEFAULT_EXTENSION_SECONDS, time)]
        elif time > times[-1]:
            boxes += [self.boxes[-1], self._extrapolate_box(-1, -DEFAULT_EXTENSION_SECONDS, time)]
        elif times[next_index] > time:
            before, after = self.boxes[next_index - 1 : next_index + 1]
            gap_seconds = times[next_index] - times[next_index - 1]
            if gap_seconds <= _MAX_ENCLOSED_GAP_SECONDS:
                boxes += [before, after]
            else:
                fraction = (time - times[next_index - 1]) / gap_seconds
                boxes.append([start + fraction * (end - start) for start, end in zip(before, after, strict=True)])
        return get_enclosing_box(np.array(boxes))

    def _extrapolate_box(self, end_index: int, window_seconds: float, time: float) -> list[float]:
        """Move the box at `end_index` to `time`, at its mean velocity over the adjacent `window_seconds`."""
        end_time = self.times[end_index]
        inner_index = min(bisect_left(self.times, end_time + window_seconds), len(self.times) - 1)
        duration = end_time - self.times[inner_index]
        shift = get_box_centers(np.array(self.boxes[end_index]) - self.boxes[inner_index])
        fraction = np.clip((time - end_time) / duration, -2, 2) if duration else 0
        return list(self.boxes[end_index] + np.tile(shift, 2) * fraction)


@dataclass
class Tracks:
    """All the tracks of one video, and the properties that prevent their use on another.

    Attributes:
        size: The upright video's width and height.
        frames: Its frame count.
        checksum: `scan_video`'s checksum of it, or None to accept any video with this size and frame count.
    """

    size: tuple[int, int]
    frames: int
    tracks: list[Track]
    checksum: str | None = None

    def create_box_lookup(self) -> Callable[[float], FloatArray]:
        """Return a function from a time to the boxes (N, 4) that are masked at that time."""
        masked_tracks = [track for track in self.tracks if track.cover and track.times]
        starts, ends = np.array([track.span for track in masked_tracks]).reshape(-1, 2).T

        def get_boxes(time: float) -> FloatArray:
            active_indices = np.flatnonzero((starts <= time) & (time <= ends))
            return np.array([masked_tracks[index].get_box(time) for index in active_indices]).reshape(-1, 4)

        return get_boxes

    def format_file(self, formatted_tracks: Iterable[str]) -> str:
        """Return the text of a tracks file with this header and the given results of `format_track`."""
        width, height = self.size
        header: dict[str, Any] = {"version": FORMAT_VERSION, "width": width, "height": height, "frames": self.frames}
        if self.checksum is not None:
            header["checksum"] = self.checksum
        return json.dumps(header)[:-1] + ', "tracks": [\n' + ",\n".join(formatted_tracks) + "\n]}\n"

    def save(self, path: str | Path) -> None:
        """Write the tracks file atomically."""
        write_atomically(Path(path), self.format_file(map(format_track, self.tracks)).encode())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a tracks file of any released version. A track whose id is missing or repeated gets an unused one.

        Raises:
            DataError: The file is malformed or ambiguous. A misread track would be an exposed face.
        """
        fields = _read_fields(Path(path))
        if not isinstance(fields, dict) or not _is_number(version := fields.get("version", 0)) or version < 1:
            raise DataError(f'{path}: not a tracks file: expected a JSON object with a numeric "version"')
        if version > FORMAT_VERSION:
            raise DataError(f"{path}: written by a later facespot (format {version}); upgrade to open it")
        _validate_keys(fields, _HEADER_KEYS, str(path))
        for key in ("width", "height", "frames"):
            if not _is_number(value := fields.get(key, 0)) or value < 1 or value % 1:
                raise DataError(f'{path}: "{key}" must be a positive integer, got {value!r:.80}')
        if not isinstance(fields.get("tracks"), list) or not isinstance(fields.get("checksum"), str | None):
            raise DataError(f'{path}: "tracks" must be a list, and "checksum" a string if it is present')
        size = int(fields["width"]), int(fields["height"])
        tracks = [parse_track(entry, size, f"{path}, track {index}") for index, entry in enumerate(fields["tracks"], 1)]
        used_ids = {0}
        max_id = max((track.id for track in tracks), default=0)
        for track in tracks:
            if track.id in used_ids:
                max_id += 1
                track.id = max_id
            used_ids.add(track.id)
        return cls(size, int(fields["frames"]), tracks, fields.get("checksum"))


def format_track(track: Track) -> str:
    """Return `track` as a JSON object with one line for each box: time, x1, y1, x2, y2."""
    fields: dict[str, Any] = {"id": track.id, "cover": track.cover}
    if track.score is not None:
        fields["score"] = track.score
    if track.extension != DEFAULT_EXTENSION_SECONDS:
        fields["extension"] = track.extension
    rows = [[time, *box] for time, box in zip(track.times, track.boxes, strict=True)]
    formatted_rows = json.dumps(rows, default=float)[1:-1].replace("], [", "],\n  [")
    return f' {json.dumps(fields)[:-1]}, "boxes": [\n  {formatted_rows}\n ]}}'


def parse_track(entry: Any, size: tuple[int, int], location: str) -> Track:
    """Validate one track's JSON value for a video of `size`. A missing id becomes 0.

    Raises:
        DataError: `entry` is malformed. The message starts with `location`.
    """
    if not isinstance(entry, dict) or not isinstance(entry.get("boxes"), list):
        raise DataError(f'{location}: expected an object with a list of "boxes"')
    _validate_keys(entry, _TRACK_KEYS, location)
    if not isinstance(cover := entry.get("cover", True), bool):
        raise DataError(f'{location}: expected "cover" to be true or false, got {cover!r:.80}')
    if (score := entry.get("score")) is not None and not (_is_number(score) and 0 <= score <= 1):
        raise DataError(f'{location}: expected "score" to be from 0 to 1, got {score!r:.80}')
    if not _is_number(extension := entry.get("extension", DEFAULT_EXTENSION_SECONDS)) or extension < 0:
        raise DataError(f'{location}: expected "extension" to be 0 or more seconds, got {extension!r:.80}')
    width, height = size
    for row in entry["boxes"]:
        if not (isinstance(row, list) and len(row) == 5 and all(map(_is_number, row))):
            raise DataError(f"{location}: expected five numbers, [time, x1, y1, x2, y2], got {row!r:.80}")
        _, left, top, right, bottom = row
        if not (max(left, 0) < min(right, width) and max(top, 0) < min(bottom, height)):
            raise DataError(
                f"{location}: expected [time, x1, y1, x2, y2] with x1 < x2 and y1 < y2, "
                f"overlapping the {width} x {height} image, got {row}"
            )
        if max(right, bottom) < MIN_BOX_SIZE:
            raise DataError(f"{location}: expected coordinates in pixels, not fractions of the image, got {row}")
    rows = sorted(entry["boxes"])
    if len({row[0] for row in rows}) < len(rows):
        raise DataError(f"{location}: has two boxes at one time; give each face its own track")
    track_id = int(entry["id"]) if _is_number(entry.get("id")) else 0
    return Track(track_id, [row[0] for row in rows], [row[1:] for row in rows], cover, score, extension)


def _read_fields(path: Path) -> Any:
    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise DataError(f"{path}: the key {key!r:.80} appears twice in one object")
        return fields

    if path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
        raise DataError(f"{path}: exceeds the limit of {_MAX_FILE_BYTES:,} bytes for a tracks file")
    try:
        return json.loads(read_text(path), object_pairs_hook=reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
    except DataError:
        raise
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path}: not a tracks file: it is nested too deeply, or a number is too long") from error


def _validate_keys(fields: dict[str, Any], allowed_keys: tuple[str, ...], location: str) -> None:
    if unknown_keys := sorted(fields.keys() - allowed_keys):
        raise DataError(f"{location}: expected only the keys {', '.join(allowed_keys)}, got {unknown_keys[0]!r:.80}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _MAX_NUMBER
