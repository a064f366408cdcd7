"""The faces of one image file: its lines in the detections file, and the edits of them."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facespot.detection.faces import Faces
from facespot.detection.json_lines import DetectionRecord, format_record, parse_line_fields, parse_record
from facespot.errors import DataError
from facespot.jobs.detections_file import DetectionsFile, read_records
from facespot.review.regions import Edit, Region, ReviewError, get_group


class ImageEntry(NamedTuple):
    """One image file.

    Attributes:
        lines: Its serialized record for each page, so that saving does not serialize unchanged images again.
        regions: The faces of all pages, in the order of `lines`.
    """

    lines: tuple[str, ...]
    regions: tuple[Region, ...]


def create_entry(
    index: int, records: Sequence[DetectionRecord], region_ids: Iterator[int], threshold: float
) -> ImageEntry:
    """Create the entry of image `index` from a record for each page, with ids from `region_ids`."""
    regions = []
    for page, record in enumerate(records):
        assert record.cover is not None
        rows = zip(record.faces.boxes.tolist(), record.faces.scores.tolist(), record.cover.tolist(), strict=True)
        for box, raw_score, is_masked in rows:
            score = None if math.isnan(raw_score) else round(raw_score, 4)
            group = get_group(is_masked, score, threshold)
            regions.append(Region(next(region_ids), group, score, tuple(box), index, page))
    return ImageEntry(tuple(map(format_record, records)), tuple(regions))


def edit_entry(entry: ImageEntry, edit: Edit, region_id: int, threshold: float) -> ImageEntry:
    """Return `entry` after `edit`. `region_id` is the edited face's id, or the id for an added face."""
    if edit.page >= len(entry.lines):
        raise ReviewError(f"page must be below the image's frame count, {len(entry.lines)}, got {edit.page}")
    records = list(map(parse_record, entry.lines))
    path, faces, cover, frame, _ = records[edit.page]
    assert cover is not None
    assert faces.image_size
    width, height = faces.image_size
    ids_by_page = [[region.id for region in entry.regions if region.page == page] for page in range(len(records))]
    region_ids = ids_by_page[edit.page]
    is_edited = np.equal(region_ids, region_id)
    match edit.action:
        case "add":
            faces += Faces([edit.get_clipped_box(width, height)], [np.nan])
            cover = np.append(cover, True)
            region_ids.append(region_id)
        case "move":
            faces.boxes[is_edited] = edit.get_clipped_box(width, height)
        case "mask" | "unmask":
            cover[is_edited] = edit.action == "mask"
        case "delete":
            faces = faces[~is_edited]
            cover = cover[~is_edited]
            region_ids.remove(region_id)
        case _:
            raise ReviewError(f"action {edit.action!r} applies only to the tracks of a video")
    records[edit.page] = DetectionRecord(path, faces, cover, frame)
    return create_entry(edit.index, records, (item for page_ids in ids_by_page for item in page_ids), threshold)


def load_records(saved_path: Path, image_paths: Sequence[str]) -> tuple[dict[int, list[DetectionRecord]], list[str]]:
    """Read a detections file.

    Returns:
        The records of each listed image, by its index in `image_paths`, and the file's other lines, to be kept.
    """
    records = {id(record.faces): record for record in read_records(saved_path)}
    # Without `cover`, `get_faces` returns each record's own `faces` object, which identifies the record.
    detections = DetectionsFile((record._replace(cover=None) for record in records.values()), saved_path)
    records_by_index = {}
    matched_paths: set[str] = set()
    for index, path in enumerate(image_paths):
        try:
            matches = [records[id(faces)] for faces in detections.get_faces(path)]
        except DataError:
            continue
        matched_paths.update(record.path for record in matches)
        records_by_index[index] = [record._replace(path=path) for record in matches]
    input_paths = set(image_paths)
    other_lines = [
        format_record(record)
        for record in records.values()
        if record.path not in matched_paths and record.path not in input_paths
    ]
    with saved_path.open(encoding="utf-8-sig") as file:
        lines = (line.lstrip("\ufeff").strip() for line in file if '"time"' in line or '"error"' in line)
        other_lines += [line for line in lines if _is_video_or_error_line(line)]
    return records_by_index, other_lines


def _is_video_or_error_line(line: str) -> bool:
    fields = parse_line_fields(line.rstrip("\x1a"))
    return fields.get("time") is not None or fields.get("faces") is None
