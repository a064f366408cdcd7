"""Detection in many files, with the results in any of the output formats."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO, Unpack

from facespot.atomic import write_atomically
from facespot.detection.detector import Detector
from facespot.detection.json_lines import FORMAT_VERSION, format_json_line
from facespot.editing.draw import draw
from facespot.errors import ArgumentError
from facespot.imaging.read import read_rgb_profile
from facespot.imaging.write import write_image
from facespot.jobs.inputs import InputFile, InputListing, PathLike, Sources, get_absolute_path, list_inputs
from facespot.jobs.journal import open_journal
from facespot.jobs.outputs import get_copy_suffix, plan_output_paths
from facespot.jobs.results import FileResult, JobReport
from facespot.jobs.run import Job, Run, RunOptions, prepare_path, prepare_sources
from facespot.jobs.settings import describe_detector
from facespot.jobs.tasks import Task, TaskState, get_rereadable_source
from facespot.jobs.writers import WRITERS, format_yolo_config, format_yolo_labels

DETECTION_FORMATS = ("jsonl", *WRITERS, "yolo", "parquet")
_JOB_NAME = "detect"
_YOLO_CONFIG_PATTERNS = ("*.yaml", "*.yml", "*.names", "classes.txt")

_logger = logging.getLogger(__name__)


def detect_files(
    sources: Sources,
    output: PathLike | TextIO | None = None,
    *,
    format: str = "jsonl",
    detector: Detector | None = None,
    draw_directory: PathLike | None = None,
    smooth: bool = False,
    **options: Unpack[RunOptions],
) -> JobReport:
    """Detect the faces in images and, for the format "jsonl", in videos.

    Args:
        sources: Files, and directories to search recursively.
        output: A file, a text stream, or for "yolo" a directory. With None, the faces are only in the results.
        format: "jsonl", "csv", "coco", "label.txt", "yolo" or "parquet".
        detector: None uses a default `Detector`.
        draw_directory: Also write a copy of each input into this directory, with its faces drawn.
        smooth: Smooth the boxes and landmarks of a video over time.
        options: See `RunOptions`.

    Returns:
        The report. A file that fails is reported there, and does not end the job.

    Raises:
        ArgumentError: The arguments conflict.
        OutputError: The output file exists, or another run is writing to an output.
    """
    if format not in DETECTION_FORMATS:
        raise ArgumentError(f"format must be one of {', '.join(DETECTION_FORMATS)}, got {format!r}")
    output_path = Path(prepare_path(output, options)) if isinstance(output, str | os.PathLike) else None
    stream = None if isinstance(output, str | os.PathLike) else output
    if output_path is None and format in ("yolo", "parquet"):
        raise ArgumentError(f"the format {format} needs an output path")
    if format == "parquet":
        from facespot.jobs.parquet import write_parquet
    paths = prepare_sources(sources, options)
    detector = detector or Detector()
    drawing_root = None if draw_directory is None else Path(prepare_path(draw_directory, options))
    output_file = None if format == "yolo" else output_path
    roots = _plan_roots(output_path, output_file is None, drawing_root)
    if output_file and options.get("resume"):
        paths = _list_earlier_inputs(output_file, paths) + paths
    listing = list_inputs(paths, videos=format == "jsonl", unique=bool(roots))
    tasks = _plan_tasks(listing.files, output_path if format == "yolo" else None, drawing_root)
    drawing_paths = (get_absolute_path(task.argument) for task in tasks if task.argument)
    if output_file and get_absolute_path(output_file) in drawing_paths:
        raise ArgumentError(f"{output_file}: is both the output and an annotated copy")
    is_on_ray = bool(options.get("ray_address"))
    function = _DetectFunction(detector, smooth, format == "yolo", None if is_on_ray else stream)
    job = Job(_JOB_NAME, function, describe_detector(detector) | {"smooth": smooth} if roots else {}, detector.threads)

    with Run(listing, roots, options) as run:
        if output_file:
            run.check_combined_output(_JOB_NAME, output_file)
            if not options.get("resume"):
                run.destination.journal.remove_entries(run.list_missing_inputs(_JOB_NAME))
        results = run.process(job, tasks)
        if output_file:
            with run.write_combined_output(_JOB_NAME, output_file) as unfinished_path:
                if format == "parquet":
                    write_parquet(map(json.loads, _iterate_lines(results, include_errors=True)), unfinished_path)
                else:
                    with unfinished_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
                        _write_text(format, listing.files, results, file, is_on_ray)
        elif stream:
            _write_text(format, listing.files, results, stream, is_on_ray)
        else:
            for _ in results:
                pass
        if roots:
            run.handle_orphaned_outputs(_JOB_NAME, remove=format == "yolo")
        if format == "yolo" and output_path and run.report.counts["done"] + run.report.counts["reused"]:
            _write_yolo_config(output_path, listing)
    return run.report


@dataclass(frozen=True)
class _DetectFunction:
    """Detects in one input. A task's argument is the path of its annotated copy, or None.

    Attributes:
        video_stream: Receives the line of each video frame at once, instead of the task's state.
    """

    detector: Detector
    smooth: bool
    writes_yolo_labels: bool
    video_stream: TextIO | None

    def __call__(self, task: Task, state: TaskState) -> None:
        detector = self.detector.varied(threads=1) if state.is_parallel else self.detector
        path = task.file.path
        drawing_path = task.argument and state.stage_output(task.argument)
        if task.file.is_video:
            self._detect_in_video(path, drawing_path, detector, state)
            return
        source = get_rereadable_source(path) if drawing_path else path
        faces = detector.detect(source)
        state.lines.append(format_json_line(path, faces))
        if drawing_path:
            write_image(draw(source, faces), drawing_path, read_rgb_profile(source))
        if self.writes_yolo_labels:
            state.stage_output(task.output_paths[0]).write_bytes(format_yolo_labels(faces).encode())

    def _detect_in_video(self, path: str, drawing_path: Path | None, detector: Detector, state: TaskState) -> None:
        from facespot.video.detect import VideoFaces, detect_video, draw_video

        def add_frame(frame: VideoFaces) -> None:
            if self.video_stream:
                print(frame.to_json_line(path), file=self.video_stream, flush=True)
            else:
                state.lines.append(frame.to_json_line(path))
            state.on_frame()

        if drawing_path:
            draw_video(path, drawing_path, detector, add_frame, smooth=self.smooth)
        else:
            for frame in detect_video(path, detector, smooth=self.smooth):
                add_frame(frame)


def _plan_roots(output_path: Path | None, is_directory: bool, drawing_root: Path | None) -> dict[Path, bool]:
    roots = {output_path: is_directory} if output_path else {}
    if output_path and drawing_root and os.path.realpath(output_path) == os.path.realpath(drawing_root):
        if not is_directory or output_path != drawing_root:
            raise ArgumentError(f"{output_path}: is both the output and the directory of the annotated copies")
    elif drawing_root:
        roots[drawing_root] = True
    return roots


def _plan_tasks(files: list[InputFile], label_root: Path | None, drawing_root: Path | None) -> list[Task]:
    label_paths = plan_output_paths(files, label_root, lambda _: ".txt") if label_root else {}
    drawing_paths = plan_output_paths(files, drawing_root, get_copy_suffix) if drawing_root else {}
    return [
        Task(file, tuple(paths[file] for paths in (label_paths, drawing_paths) if paths), drawing_paths.get(file))
        for file in files
    ]


def _list_earlier_inputs(output_file: Path, sources: list[str]) -> list[str]:
    """Return the existing files that `output_file` lists and `sources` omit, so that resuming it loses no result."""
    if not output_file.is_file():
        return []
    absolute_paths = set(map(get_absolute_path, sources))
    directories = tuple(os.path.join(path, "") for path in absolute_paths if Path(path).is_dir())  # noqa: PTH118
    paths = []
    with open_journal(output_file) as journal:
        for owner in journal.list_owners(_JOB_NAME):
            path = owner.input_path
            is_omitted = path not in absolute_paths and not path.startswith(directories)
            if is_omitted and Path(path).is_file() and (entry := journal.get_entry(owner)):
                paths.append(entry.path if get_absolute_path(entry.path) == path else path)
    return paths


def _iterate_lines(results: Iterable[FileResult], *, include_errors: bool) -> Iterator[str]:
    for result in results:
        if result.error and include_errors:
            yield json.dumps({"version": FORMAT_VERSION, "path": result.path, "error": result.reason})
        yield from result.lines


def _write_text(
    format: str, files: list[InputFile], results: Iterable[FileResult], stream: TextIO, include_errors: bool
) -> None:
    if format == "jsonl":
        for line in _iterate_lines(results, include_errors=include_errors):
            stream.write(line + "\n")
            stream.flush()
    else:
        pairs = zip(files, results, strict=True)
        WRITERS[format](((file, result.faces[0]) for file, result in pairs if not result.error), stream)


def _write_yolo_config(label_directory: Path, listing: InputListing) -> None:
    """Write data.yaml beside the directory `labels`, or else into `label_directory`, unless there is a class list."""
    absolute_directory = Path(get_absolute_path(label_directory))
    candidates = (absolute_directory, absolute_directory.parent)
    directory = next((path.parent for path in candidates if path.name.lower() == "labels"), absolute_directory)
    if any(any(directory.glob(pattern)) for pattern in _YOLO_CONFIG_PATTERNS):
        _logger.info("%s already describes its dataset, so data.yaml is not written", directory)
        return
    image_directory = listing.root or absolute_directory
    if image_directory.anchor == directory.anchor:
        image_directory = Path(os.path.relpath(image_directory, directory))
    config = format_yolo_config(image_directory.as_posix())
    write_atomically(directory / "data.yaml", config.encode(errors="surrogateescape"))
