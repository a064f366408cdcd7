"""What reviewing images and reviewing a video have in common: saving edits, undo and the background tasks."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from facespot.arrays import ImageArray
from facespot.editing.masks import MaskStyle
from facespot.editing.policy import MaskingPolicy
from facespot.jobs import JobReport, anonymize_files
from facespot.review.regions import Box, Edit, RankedRegions, Region, ReviewError
from facespot.review.tasks import Task

_MAX_UNDO_STEPS = 500


class HasRegions(Protocol):
    @property
    def regions(self) -> Sequence[Region]: ...


Entry = TypeVar("Entry", bound=HasRegions)


@dataclass(frozen=True)
class ReviewSettings:
    """What is reviewed, and how it is masked and exported.

    Attributes:
        source: An image, a directory or a video.
        output: As for `anonymize_files`, like `policy`, `style`, `quality`, `keep_metadata` and `audio`.
        state_directory: The private directory for this source.
        saved_path: The detections or tracks file to edit. None keeps it in `state_directory`.
        every_frame: Also run inference on the video frames that their neighbors predict.
    """

    source: Path
    output: str
    state_directory: Path
    policy: MaskingPolicy
    style: MaskStyle
    saved_path: Path | None = None
    quality: int | None = None
    keep_metadata: bool = False
    audio: bool = True
    every_frame: bool = False


@dataclass
class FrameView:
    """One image or video frame, as the page displays it.

    Attributes:
        pixels: (H, W, 3), perhaps smaller than `width` x `height`. None if there is an `error`.
        pixel_aspect: The displayed width of a pixel relative to its height.
        provisional_boxes: Detections that are not linked into tracks yet.
        is_pending: Whether detection has yet to finish for this frame.
    """

    name: str
    pixels: ImageArray | None = None
    width: int = 1
    height: int = 1
    pixel_aspect: float = 1
    time: float = 0
    page_count: int = 1
    regions: Sequence[Region] = ()
    provisional_boxes: Sequence[Box] = ()
    is_pending: bool = False
    error: str | None = None


class _HistoryStep(NamedTuple, Generic[Entry]):
    """The entries that revert `edit`, or that repeat it."""

    edit: Edit
    entries: Mapping[int, Entry | None]


class Session(ABC, Generic[Entry]):
    """The review of one source. Thread-safe.

    The state is a dictionary of immutable entries, one for each image or track. An edit replaces some of them, and its
    undo step is the entries that it replaced.

    Attributes:
        saved_path: The detections or tracks file that every edit is written to.
        revision: Incremented whenever an entry changes.
        edit_revision: Incremented by each edit, undo and redo.
    """

    is_video = False

    def __init__(self, settings: ReviewSettings, default_saved_path: Path) -> None:
        self.settings = settings
        self.saved_path = settings.saved_path or default_saved_path
        self.warnings: list[str] = []
        self.regions = RankedRegions()
        self.detection = Task()
        self.tracking = Task()
        self.export = Task()
        self.revision = 0
        self.edit_revision = 0
        self._exported_revision: int | None = None
        self._entries: dict[int, Entry] = {}
        self._undo_steps: deque[_HistoryStep[Entry]] = deque(maxlen=_MAX_UNDO_STEPS)
        self._redo_steps: deque[_HistoryStep[Entry]] = deque()
        self._edit_lock = threading.Lock()
        self._entries_lock = threading.RLock()

    @property
    @abstractmethod
    def frame_count(self) -> int:
        """The number of images, or of the video frames that can be displayed so far."""

    @property
    def duration(self) -> float:
        """The length of a video in seconds."""
        return 0

    @property
    def is_exported(self) -> bool:
        """Whether the last export of this process succeeded and contains every edit."""
        return self._exported_revision == self.edit_revision

    @abstractmethod
    def render_frame(self, index: int, page: int, max_side: int, *, masked: bool) -> FrameView:
        """Render a frame with a long edge of about `max_side` at most, with its masks if `masked` is set."""

    @abstractmethod
    def render_thumbnail(self, region: Region) -> ImageArray:
        """Return the unmasked pixels (H, W, 3) around `region`."""

    @abstractmethod
    def list_output_paths(self) -> Sequence[Path]:
        """Return the files that an export writes."""

    @abstractmethod
    def _detect(self, task: Task) -> None:
        """Detect whatever has not been detected yet, and save it."""

    @abstractmethod
    def _compute_changes(self, edit: Edit) -> Iterator[tuple[Mapping[int, Entry | None], int | None]]:
        """Yield the entries that `edit` replaces (None deletes one) and the id to select, in one or more stages."""

    @abstractmethod
    def _save(self) -> None:
        """Write all entries to `saved_path`, atomically."""

    @abstractmethod
    def _export(self, task: Task, overwrite: bool) -> None:
        """Write the outputs from `saved_path`, as `facespot anonymize` does."""

    def start_detection(self) -> None:
        self.detection.start(self._detect)

    def close(self) -> None:
        """Stop the background tasks. Detection saves its progress, and an export removes its partial file."""
        for task in (self.tracking, self.export, self.detection):
            task.request_stop()
        with self._edit_lock:
            self.export.wait()
            self.detection.wait()

    def get_status(self) -> dict[str, object]:
        """Return the JSON object that the page polls."""
        tasks = {name: getattr(self, name).to_dict() for name in ("detection", "tracking", "export")}
        return tasks | {
            "source": self.settings.source.resolve().name,
            "output": str(Path(self.settings.output).absolute()),
            "is_video": self.is_video,
            "frame_count": self.frame_count,
            "duration": self.duration,
            "revision": self.revision,
            "edit_revision": self.edit_revision,
            "counts": self.regions.count_by_group(),
            "can_undo": bool(self._undo_steps),
            "can_redo": bool(self._redo_steps),
            "is_exported": self.is_exported,
            "warnings": self.warnings,
        }

    def apply_edit(self, edit: Edit) -> Region | None:
        """Apply and save `edit`, and return the region to select.

        Raises:
            ReviewError: The edit is invalid, or an export is running.
            OSError: It could not be saved, and was therefore not applied.
        """
        with self._edit_lock:
            self._require_no_export()
            self.validate_frame_index(edit.index)
            replaced: dict[int, Entry | None] = {}
            selected_id = None
            try:
                for changes, selected_id in self._compute_changes(edit):  # noqa: B007
                    replaced = self._commit_changes(changes) | replaced
            finally:
                if replaced:
                    self._undo_steps.append(_HistoryStep(edit, replaced))
                    self._redo_steps.clear()
            return None if selected_id is None else self.regions.get_region(selected_id)

    def undo(self) -> Edit | None:
        """Revert the last edit and return it, or None if there is none."""
        return self._step_history(self._undo_steps, self._redo_steps)

    def redo(self) -> Edit | None:
        """Repeat the last reverted edit and return it, or None if there is none."""
        return self._step_history(self._redo_steps, self._undo_steps)

    def start_export(self, *, overwrite: bool) -> None:
        """Start the export in the background. Edits are rejected until it ends."""
        with self._edit_lock:
            self._require_no_export()
            if self.detection.state != "done":
                raise ReviewError("export is available when detection has finished")
            self._exported_revision = None
            self.export.start(partial(self._run_export, overwrite=overwrite))

    def validate_frame_index(self, index: int) -> None:
        if not 0 <= index < self.frame_count:
            raise ReviewError(f"index must be below the frame count, {self.frame_count}, got {index}")

    def _anonymize_source(self, **options: Any) -> JobReport:
        """Run the job of `facespot anonymize` with this review's settings and the further `options`."""
        names = ("output", "policy", "style", "quality", "keep_metadata", "audio")
        options |= {name: getattr(self.settings, name) for name in names}
        return anonymize_files(self.settings.source, **options)

    def _run_export(self, task: Task, overwrite: bool) -> None:
        with self._entries_lock:
            self._save()  # Another program may have changed the file, and the export must equal what was shown.
        self._export(task, overwrite)
        if not task.errors:
            self._exported_revision = self.edit_revision

    def _step_history(self, steps: deque[_HistoryStep[Entry]], inverses: deque[_HistoryStep[Entry]]) -> Edit | None:
        with self._edit_lock:
            self._require_no_export()
            if not steps:
                return None
            edit, entries = steps[-1]
            inverses.append(_HistoryStep(edit, self._commit_changes(entries)))
            steps.pop()
            return edit

    def _commit_changes(self, changes: Mapping[int, Entry | None]) -> dict[int, Entry | None]:
        """Apply and save `changes`, or neither, and return the entries that they replaced."""
        with self._entries_lock:
            replaced = self._replace_entries(changes)
            try:
                self._save()
            except OSError:
                self._replace_entries(replaced)
                raise
            finally:
                self.edit_revision += 1
            return replaced

    def _replace_entries(self, changes: Mapping[int, Entry | None]) -> dict[int, Entry | None]:
        with self._entries_lock:
            replaced = {key: self._entries.get(key) for key in changes}
            for key, entry in changes.items():
                for region in previous.regions if (previous := replaced[key]) else ():
                    self.regions.remove(region)
                if entry is None:
                    self._entries.pop(key, None)
                    continue
                self._entries[key] = entry
                for region in entry.regions:
                    self.regions.add(region)
            self.revision += 1
            return replaced

    def _require_no_export(self) -> None:
        if self.export.state == "running":
            raise ReviewError("an export is running; wait until it has finished")
