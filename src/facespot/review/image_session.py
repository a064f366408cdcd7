"""The review of an image, or of the images in a directory."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np

from facespot.arrays import ImageArray
from facespot.atomic import write_atomically
from facespot.detection.faces import Faces
from facespot.detection.json_lines import DetectionRecord, parse_record
from facespot.editing.anonymize import find_faces_in_file, mask_frame
from facespot.editing.masks import apply_masks
from facespot.editing.policy import MaskingPolicy
from facespot.errors import FacespotError
from facespot.imaging.frames import Frame, read_frames
from facespot.imaging.read import DecodedImage, composite_over, decode_image, open_image, read_size
from facespot.imaging.resize import downscale_image
from facespot.jobs import FileResult
from facespot.jobs.detections_file import DetectionsFile, read_records
from facespot.jobs.inputs import InputFile, get_absolute_path
from facespot.parallel import map_in_order
from facespot.review.image_entries import ImageEntry, create_entry, edit_entry, load_records
from facespot.review.regions import Edit, Region, ReviewError
from facespot.review.session import FrameView, ReviewSettings, Session
from facespot.review.state_directory import compute_fingerprint
from facespot.review.tasks import Task
from facespot.review.thumbnails import crop_thumbnail, get_thumbnail_max_side

_SAVE_INTERVAL_SECONDS = 2
_CACHED_JPEG_COUNT = 4
_CACHED_SEQUENCE_COUNT = 2


class ImageSession(Session[ImageEntry]):
    """Entries are keyed by the image's index.

    Args:
        output_paths: The output of each input, in the order of review.

    Raises:
        DataError: The saved file is not a detections file.
    """

    def __init__(self, settings: ReviewSettings, output_paths: Mapping[InputFile, Path]) -> None:
        super().__init__(settings, settings.state_directory / "detections.jsonl")
        self._files = list(output_paths)
        self._paths = [get_absolute_path(file.path) for file in self._files]
        self._output_paths = list(output_paths.values())
        self._region_ids = count(1)
        self._errors: dict[str, str] = {}
        self._viewed_index = 0
        self._other_lines: list[str] = []
        self._fingerprints_path = settings.state_directory / f"{self.saved_path.name}.fingerprints.json"
        self._fingerprints: dict[str, str] = {}
        self._has_unsaved_fingerprints = False
        self._decode_jpeg = lru_cache(_CACHED_JPEG_COUNT)(_decode_jpeg)
        self._read_frames = lru_cache(_CACHED_SEQUENCE_COUNT)(read_frames)
        if self.saved_path.exists():
            next(read_records(self.saved_path), None)  # The rest is loaded in the background, before detection.

    @property
    def frame_count(self) -> int:
        return len(self._files)

    def list_output_paths(self) -> Sequence[Path]:
        return self._output_paths

    def render_frame(self, index: int, page: int, max_side: int, *, masked: bool) -> FrameView:
        path = self._paths[index]
        entry = self._entries.get(index)
        view = FrameView(self._files[index].name, error=self._errors.get(path))
        if view.error:
            return view
        if entry is None:
            self._viewed_index = index
            view.is_pending = True
        else:
            view.page_count = len(entry.lines)
            view.regions = [region for region in entry.regions if region.page == page]
        boxes = [region.box for region in view.regions if masked and region.group == "masked"]
        try:
            view.pixels, view.width, view.height = self._render_image(path, page, max_side, np.reshape(boxes, (-1, 4)))
        except FacespotError as error:
            view.error = str(error)
        return view

    def render_thumbnail(self, region: Region) -> ImageArray:
        path = self._paths[region.frame_index]
        max_side = get_thumbnail_max_side(region.box, read_size(path))
        if _is_jpeg(path):  # not through the cache, which holds the images around the displayed one
            pixels, width, height = decode_image(path, max_side)
        else:
            pixels, width, height = self._render_image(path, region.page, None, np.empty((0, 4)))
        return crop_thumbnail(pixels, region.box, (width, height))

    def _render_image(self, path: str, page: int, max_side: int | None, boxes: np.ndarray) -> DecodedImage:
        """Mask a JPEG after decoding it at a reduced size, and any other image at full size, with its alpha channel."""
        if _is_jpeg(path):
            pixels, width, height = self._decode_jpeg(path, max_side)
            pixels = pixels.copy()
            apply_masks(pixels, boxes, self.settings.style, image_size=(width, height))
            return DecodedImage(pixels, width, height)
        frames = self._read_frames(path).frames
        if page >= len(frames):
            raise ReviewError(f"page must be below the image's frame count, {len(frames)}, got {page}")
        frame: Frame = replace(frames[page], pixels=frames[page].pixels.copy()).to_8_bit_color()
        mask_frame(frame, boxes, self.settings.style)
        pixels = frame.colors if frame.alpha is None else composite_over(frame.colors, frame.alpha, "white")
        return DecodedImage(downscale_image(pixels, max_side), *frame.size)

    def _detect(self, task: Task) -> None:
        task.total_count = len(self._files)
        if self.saved_path.exists():
            self._load_saved_state()
        policy = self.settings.policy
        thread_count = min(policy.detector.threads, len(self._files))
        policy = policy.with_threads(1) if thread_count > 1 else policy
        save_time = time.monotonic()
        saved_revision = self.revision
        results = map_in_order(lambda index: self._detect_image(index, policy), self._schedule_images(), thread_count)
        try:
            for error in results:
                task.errors += [error] if error else []
                if self.revision != saved_revision and time.monotonic() - save_time > _SAVE_INTERVAL_SECONDS:
                    saved_revision = self.revision
                    self._save()
                    save_time = time.monotonic()
                task.advance()
        finally:
            self._save()

    def _load_saved_state(self) -> None:
        records_by_index, other_lines = load_records(self.saved_path, self._paths)
        with self._entries_lock:  # An edit must not save a partly loaded file.
            self._other_lines = other_lines
            for index, records in records_by_index.items():
                self._add_records(index, records)
            if self._fingerprints_path.exists():
                self._fingerprints = json.loads(self._fingerprints_path.read_bytes())

    def _schedule_images(self) -> Iterator[int]:
        """Yield each index once, continuing from the last undetected image that the page requested."""
        is_remaining = np.ones(len(self._files), bool)
        for _ in self._files:
            start = self._viewed_index if is_remaining[self._viewed_index :].any() else 0
            index = start + int(is_remaining[start:].argmax())
            is_remaining[index] = False
            yield index

    def _detect_image(self, index: int, policy: MaskingPolicy) -> str | None:
        """Detect the faces of image `index`, unless its saved ones still apply. Return its error message, if any."""
        path = self._paths[index]
        try:
            if error := self._files[index].error:
                raise error
            fingerprint = compute_fingerprint(Path(path))
            if not self._is_entry_current(index, fingerprint):
                # Landmarks are dropped: they would double the file that each edit rewrites.
                pages = [
                    Faces(faces.boxes, faces.scores, None, faces.image_size)
                    for faces in find_faces_in_file(path, policy, candidates=True)
                ]
                records = [
                    DetectionRecord(path, faces, faces.scores >= policy.threshold, page if len(pages) > 1 else None)
                    for page, faces in enumerate(pages)
                ]
                self._add_records(index, records)
        except (FacespotError, OSError) as error:
            self._errors[path] = str(error)
            with self._entries_lock:  # The error may be temporary, so saved edits stay in the file.
                if entry := self._replace_entries({index: None})[index]:
                    self._other_lines += entry.lines
            return str(error)
        with self._entries_lock:
            self._has_unsaved_fingerprints |= self._fingerprints.get(path) != fingerprint
            self._fingerprints[path] = fingerprint
        return None

    def _is_entry_current(self, index: int, fingerprint: str) -> bool:
        path = self._paths[index]
        if (entry := self._entries.get(index)) is None:
            return False
        if path in self._fingerprints:
            is_current = self._fingerprints[path] == fingerprint
        else:
            with open_image(path, header_only=True) as image:
                page_count = len(read_frames(path).frames) if getattr(image, "is_animated", False) else 1
            saved_size = parse_record(entry.lines[0]).faces.image_size
            is_current = (saved_size, len(entry.lines)) == (read_size(path), page_count)
        if not is_current:
            self.warnings = list(dict.fromkeys([*self.warnings, "Changed images were detected again; check them."]))
            self.edit_revision += 1  # invalidates the page's cached frames
        return is_current

    def _add_records(self, index: int, records: Sequence[DetectionRecord]) -> None:
        self._replace_entries({index: create_entry(index, records, self._region_ids, self.settings.policy.threshold)})

    def _compute_changes(self, edit: Edit) -> Iterator[tuple[Mapping[int, ImageEntry], int | None]]:
        if edit.action == "add":
            region_id = next(self._region_ids)
        else:
            region = self.regions.get_region(edit.id)
            region_id = region.id
            edit.index = region.frame_index
            edit.page = region.page
        if (entry := self._entries.get(edit.index)) is None:
            message = "this image is still being detected; try again in a moment"
            raise ReviewError(self._errors.get(self._paths[edit.index], message))
        entry = edit_entry(entry, edit, region_id, self.settings.policy.threshold)
        yield {edit.index: entry}, None if edit.action == "delete" else region_id

    def _save(self) -> None:
        with self._entries_lock:
            lines = [line for index in sorted(self._entries) for line in self._entries[index].lines]
            write_atomically(self.saved_path, "\n".join([*lines, *self._other_lines, ""]).encode(), durable=True)
            if self._has_unsaved_fingerprints:
                write_atomically(self._fingerprints_path, json.dumps(self._fingerprints).encode(), durable=True)
                self._has_unsaved_fingerprints = False

    def _export(self, task: Task, overwrite: bool) -> None:
        task.total_count = len(self._files)
        errors = dict(self._errors)
        for path in self._paths:
            if (
                path not in errors
                and Path(path).is_file()
                and compute_fingerprint(Path(path)) != self._fingerprints[path]
            ):
                errors[path] = f"{path}: changed during the review; run the command again to review it"

        def record_result(result: FileResult) -> None:
            if result.status == "failed":
                task.errors.append(errors.get(get_absolute_path(result.path)) or str(result.reason))
            if result.status != "skipped":
                task.advance()

        # An image that is not listed fails, and is not written.
        records = (record for record in read_records(self.saved_path) if record.path not in errors)
        detections = DetectionsFile(records, self.saved_path)
        self._anonymize_source(detections=detections, videos=False, overwrite=overwrite, on_result=record_result)


def _is_jpeg(path: str) -> bool:
    with open_image(path, header_only=True) as image:
        return image.format == "JPEG"


def _decode_jpeg(path: str, max_side: int | None) -> DecodedImage:
    # Resizing a slightly larger image would take longer than sending it as it is.
    image = decode_image(path, max_side)
    is_too_large = max_side and max(image.pixels.shape) > 1.7 * max_side
    return image._replace(pixels=downscale_image(image.pixels, max_side)) if is_too_large else image
