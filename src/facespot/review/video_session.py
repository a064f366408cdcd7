"""The review of a video."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from facespot.arrays import ImageArray
from facespot.atomic import write_atomically
from facespot.editing.masks import apply_masks
from facespot.errors import DataError, VideoError
from facespot.review import track_edits
from facespot.review.detection_log import DetectionLog
from facespot.review.frame_reader import FrameIndex, FrameReader
from facespot.review.propagation import BoxesByTime, propagate_box
from facespot.review.regions import Edit, Region, ReviewError, get_group
from facespot.review.session import FrameView, ReviewSettings, Session
from facespot.review.state_directory import compute_fingerprint
from facespot.review.tasks import Task
from facespot.review.thumbnails import crop_thumbnail, get_thumbnail_max_side
from facespot.video import Tracks, detect_candidates, link_tracks
from facespot.video.read import open_video
from facespot.video.tracks import Track, format_track

_FRAME_CACHE_BYTES = 256 << 20
_MAX_BACKWARD_STEP = 10


class TrackEntry(NamedTuple):
    """One track.

    Attributes:
        text: `track` serialized, so that saving does not serialize unchanged tracks again.
        regions: The one region that represents it in the lists.
        anchor_times: Where the user has set its box or ended it.
    """

    track: Track
    text: str
    regions: tuple[Region]
    anchor_times: tuple[float, ...]


class VideoSession(Session[TrackEntry]):
    """Entries are keyed by track id.

    `saved_path` is created when detection has finished, so it is never an incomplete list of faces. Tracks that are
    drawn before that are saved in the state directory.

    Raises:
        VideoError: The video cannot be opened.
        DataError: The saved tracks file is invalid, or belongs to another video.
    """

    is_video = True

    def __init__(self, settings: ReviewSettings, output_path: Path) -> None:
        with open_video(settings.source) as reader:
            self._estimated_duration = (reader.container.duration or 0) / av.time_base
            self._estimated_frame_count = round(self._estimated_duration * (reader.stream.guessed_rate or 0))
        self._fingerprint = compute_fingerprint(settings.source)
        self._directory = settings.state_directory / self._fingerprint
        super().__init__(settings, self._directory / "tracks.json")
        self._output_path = output_path
        self._index = FrameIndex.load(self._directory / "frames.npz")
        self._reader = FrameReader(settings.source, self._index, _FRAME_CACHE_BYTES)
        self._thumbnail_reader = FrameReader(settings.source, self._index)
        self._log = DetectionLog(self._directory / "detections.jsonl", settings.policy.threshold)
        self._drawn_tracks_path = self._directory / "drawn-tracks.json"
        self._anchors_path = self._directory / f"{self.saved_path.name}.anchors.json"
        self._saved_anchors: dict[str, list[float]] = {}
        self._is_linked = self.saved_path.exists()
        self._last_track_id = 0
        self._last_rendered_index = 0
        self._indexing = Task()
        self._indexing_steps = iter(()) if self._index.is_complete else self._index.build(settings.source)
        next(self._indexing_steps, None)  # The first frame can be displayed from here on.
        path = self.saved_path if self._is_linked else self._drawn_tracks_path
        self._unloaded_tracks = Tracks.load(path) if path.exists() else None
        if self._unloaded_tracks and self._unloaded_tracks.size != self._reader.geometry.size:
            raise DataError(f"{path}: the tracks belong to a video of another size")

    @property
    def frame_count(self) -> int:
        return len(self._index.times)

    @property
    def duration(self) -> float:
        return (
            self._index.times[-1] if self._index.is_complete else max(self._index.times[-1], self._estimated_duration)
        )

    def list_output_paths(self) -> Sequence[Path]:
        return [self._output_path]

    def find_frame(self, time: float) -> int:
        """Return the index of the frame nearest to `time` in seconds."""
        return self._index.find_frame(time)

    def list_spans(self) -> list[dict[str, object]]:
        """Return the id, the group and the first and last time of each track."""
        return [
            {"id": track.id, "group": region.group, "start": track.times[0], "end": track.times[-1]}
            for track, _, (region,), _ in list(self._entries.values())
        ]

    def close(self) -> None:
        super().close()
        self._reader.close()
        self._thumbnail_reader.close()

    def render_frame(self, index: int, page: int, max_side: int, *, masked: bool) -> FrameView:
        is_pending = not self._is_linked or self._unloaded_tracks is not None
        time = self._index.times[index]
        geometry = self._reader.geometry
        regions = [
            region._replace(box=tuple(box.tolist()), frame_index=index)
            for track, _, (region,), _ in list(self._entries.values())
            if (box := track.get_box(time)) is not None
        ]
        pixel_aspect = 1 / geometry.pixel_aspect if geometry.is_transposed else geometry.pixel_aspect
        view = FrameView(self.settings.source.name, None, *geometry.size, pixel_aspect, time)
        view.regions = regions
        view.is_pending = is_pending
        view.provisional_boxes = [] if self._is_linked else self._log.get_boxes(index)
        try:
            view.pixels = np.array(self._reader.read_pixels(index, max_side), order="C")
        except VideoError as error:
            view.error = str(error)
            return view
        if 0 < self._last_rendered_index - index <= _MAX_BACKWARD_STEP:
            self._reader.prefetch_before(index)
        self._last_rendered_index = index
        if masked:
            boxes = [*(region.box for region in regions if region.group == "masked"), *view.provisional_boxes]
            apply_masks(view.pixels, np.reshape(boxes, (-1, 4)), self.settings.style, image_size=geometry.size)
        return view

    def render_thumbnail(self, region: Region) -> ImageArray:
        size = self._reader.geometry.size
        pixels = self._thumbnail_reader.read_pixels(region.frame_index, get_thumbnail_max_side(region.box, size))
        return crop_thumbnail(pixels, region.box, size)

    def _detect(self, task: Task) -> None:
        task.total_count = self.frame_count if self._index.is_complete else self._estimated_frame_count
        if self._unloaded_tracks:  # Tracks refer to the frame index, so it is built first.
            self._build_index(task)
            self._load_tracks(self._unloaded_tracks)
        if self._is_linked:
            return
        self._indexing.start(self._build_index)
        try:
            self._detect_frames(task)
        except BaseException:
            self._indexing.request_stop()
            raise
        finally:
            self._indexing.wait()
        if self._indexing.errors:
            raise VideoError(self._indexing.errors[0])
        self._add_linked_tracks(link_tracks(self._log.read(), self.settings.policy, include_rejected=True))

    def _build_index(self, task: Task) -> None:
        if not self._index.is_complete:
            for _ in self._indexing_steps:
                task.advance()
            self._index.save(self._directory / "frames.npz")

    def _detect_frames(self, task: Task) -> None:
        task.done_count = self._log.recover()
        settings = self.settings
        frames = detect_candidates(
            settings.source, settings.policy, start_frame=task.done_count, every_frame=settings.every_frame
        )
        with self._log.open_for_append() as append:
            for detections in frames:
                append(detections)
                task.total_count = self.frame_count if self._index.is_complete else self._estimated_frame_count
                task.advance()

    def _load_tracks(self, tracks: Tracks) -> None:
        if self._is_linked and (
            tracks.frames != self.frame_count or tracks.checksum not in (None, self._index.checksum)
        ):
            raise DataError(f"{self.saved_path}: the tracks belong to another video, of {tracks.frames} frames")
        if self._anchors_path.exists():
            self._saved_anchors = json.loads(self._anchors_path.read_bytes())
        entries = {
            track.id: self._create_entry(track, self._saved_anchors.get(str(track.id), ()))
            for track in tracks.tracks
            if track.times
        }
        with self._entries_lock:
            self._last_track_id = max(entries, default=0)
            self._replace_entries(entries)
            self._unloaded_tracks = None
            self.edit_revision += 1

    def _add_linked_tracks(self, tracks: Tracks) -> None:
        with self._entries_lock:
            entries = [self._create_entry(replace(track, id=self._allocate_track_id())) for track in tracks.tracks]
            self._replace_entries({entry.track.id: entry for entry in entries})
            self._is_linked = True
            self.edit_revision += 1
            self._save()
        self._drawn_tracks_path.unlink(missing_ok=True)
        self._log.delete()

    def _allocate_track_id(self) -> int:
        with self._entries_lock:
            self._last_track_id += 1
            return self._last_track_id

    def _create_entry(self, track: Track, anchor_times: Sequence[float] = ()) -> TrackEntry:
        """Represent `track` by its middle frame, or by the keyframe before it if that is near, which decodes faster."""
        start_time = track.times[0]
        midpoint_time = (start_time + track.times[-1]) / 2
        index = self.find_frame(midpoint_time)
        keyframe_index = self._index.find_keyframe(index)
        if self._index.times[keyframe_index] >= max((start_time + midpoint_time) / 2, start_time + 1):
            index = keyframe_index
        x1, y1, x2, y2 = track_edits.interpolate_box(track, self._index.times[index])
        group = get_group(track.cover, track.score, self.settings.policy.threshold)
        region = Region(track.id, group, track.score, (x1, y1, x2, y2), index)
        return TrackEntry(track, format_track(track), (region,), tuple(sorted(set(anchor_times))))

    def _compute_changes(self, edit: Edit) -> Iterator[tuple[Mapping[int, TrackEntry | None], int | None]]:
        if self._unloaded_tracks:
            raise ReviewError("the saved tracks are still loading; try again in a moment")
        time = self._index.times[edit.index]
        if edit.action in ("add", "move"):
            yield from self._insert_box(edit, time)
            return
        track, _, _, anchor_times = self._entries[self.regions.get_region(edit.id).id]
        previous_time = self._index.times[max(edit.index - 1, 0)]
        if edit.action in ("split", "trim_start", "trim_end"):
            track = track_edits.convert_extension_to_rows(track, self._index.times)
        match edit.action:
            case "delete":
                yield {track.id: None}, None
                return
            case "split":
                first, second = track_edits.split_track(track, previous_time, time, self._allocate_track_id())
                parts = [(first, [previous_time]), (second, [time])]
            case "trim_start":
                parts = [(track_edits.trim_track(track, start_time=time), [time])]
            case "trim_end":
                parts = [(track_edits.trim_track(track, end_time=time), [time])]
            case _:
                parts = [(replace(track, cover=edit.action == "mask"), [])]
        changes = {}
        for part, new_anchor_times in parts:
            kept_times = [anchor for anchor in anchor_times if part.times[0] <= anchor <= part.times[-1]]
            changes[part.id] = self._create_entry(part, kept_times + new_anchor_times)
        yield changes, part.id

    def _insert_box(self, edit: Edit, time: float) -> Iterator[tuple[Mapping[int, TrackEntry], int]]:
        """Yield the track with the box in this frame only, so that it is saved at once, and then with it propagated."""
        box = list(edit.get_clipped_box(*self._reader.geometry.size))
        if edit.action == "add":
            track = Track(self._allocate_track_id(), [time], [box], extension=0)
            anchor_times: tuple[float, ...] = ()
            limits = -math.inf, math.inf
        else:
            track, _, _, anchor_times = self._entries[self.regions.get_region(edit.id).id]
            limits = track_edits.get_correction_limits(track, anchor_times, time)
        anchor_times += (time,)
        yield {track.id: self._create_entry(track_edits.set_boxes(track, {time: box}), anchor_times)}, track.id

        boxes: BoxesByTime = {time: box}
        self.tracking.run(
            lambda task: boxes.update(
                propagate_box(self.settings.source, self._index, edit.index, box, limits, task.advance)
            )
        )
        track = track_edits.merge_correction(track, boxes, time, limits)
        yield {track.id: self._create_entry(track, anchor_times)}, track.id

    def _save(self) -> None:
        with self._entries_lock:
            entries = [self._entries[track_id] for track_id in sorted(self._entries)]
            tracks = Tracks(self._reader.geometry.size, self.frame_count, [], self._index.checksum)
            content = tracks.format_file([entry.text for entry in entries]).encode()
            write_atomically(self.saved_path if self._is_linked else self._drawn_tracks_path, content, durable=True)
            anchors = {str(entry.track.id): list(entry.anchor_times) for entry in entries if entry.anchor_times}
            if anchors != self._saved_anchors:
                write_atomically(self._anchors_path, json.dumps(anchors).encode(), durable=True)
                self._saved_anchors = anchors

    def _export(self, task: Task, overwrite: bool) -> None:
        task.total_count = self.frame_count
        if compute_fingerprint(self.settings.source) != self._fingerprint:
            raise ReviewError(f"{self.settings.source}: changed during the review; run the command again to review it")
        report = self._anonymize_source(tracks=self.saved_path, overwrite=overwrite, on_frame=task.advance)
        if report.failures:
            raise ReviewError(report.failures[0].reason)
