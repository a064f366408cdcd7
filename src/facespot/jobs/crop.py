"""Cropping or aligning the faces of many images."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Unpack

from facespot.arrays import ImageArray
from facespot.detection.detector import Detector
from facespot.detection.faces import Faces
from facespot.detection.json_lines import format_json_line
from facespot.editing.align import ALIGN_TEMPLATES, AlignTemplate, align, alignment_matrices
from facespot.editing.crop import DEFAULT_CROP_MARGIN, crop
from facespot.errors import ArgumentError, FacespotError, ModelError
from facespot.imaging.read import read_rgb_profile, read_visible_image
from facespot.imaging.write import WRITABLE_FORMATS, write_image
from facespot.jobs.inputs import PathLike, Sources, list_inputs
from facespot.jobs.outputs import is_file_output, plan_output_paths
from facespot.jobs.results import JobReport
from facespot.jobs.run import Job, Run, RunOptions, prepare_path, prepare_sources
from facespot.jobs.settings import describe_detector
from facespot.jobs.tasks import Task, TaskState, get_rereadable_source

_JOB_NAME = "crop"
_DEFAULT_ALIGNED_SIZE = 112


def crop_files(
    sources: Sources,
    output: PathLike,
    *,
    detector: Detector | None = None,
    align: bool = False,
    template: AlignTemplate | None = None,
    largest: bool = False,
    size: int | tuple[int, int] | None = None,
    margin: float | None = None,
    aspect: float | None = None,
    format: str | None = None,
    **options: Unpack[RunOptions],
) -> JobReport:
    """Write each face of each image to a file: NAME_1.jpg, NAME_2.jpg and so on, in descending order of score.

    Args:
        sources: Files, and directories to search recursively.
        output: A directory or, for a single image with one face or with `largest`, a file.
        detector: None uses a default `Detector`.
        align: Warp each face to the five-landmark template, as `facespot.align` does.
        template: As for `facespot.align`.
        largest: Write only the largest face of each image.
        size, margin, aspect: As for `facespot.crop`. With `align`, `size` is one number, and 112 by default.
        format: The crops' suffix, such as "png". None is "jpg", or the suffix of an output file.
        options: See `RunOptions`.

    Returns:
        The report. Each result's line also has `outputs` and, with `align`, `matrices`.

    Raises:
        ArgumentError: The arguments conflict.
        ModelError: `align` is set, and the model predicts no landmarks.
        OutputError: Another run is writing to `output`.
    """
    geometry = _CropGeometry(align, template, largest, size, margin, aspect)
    listing = list_inputs(prepare_sources(sources, options))
    is_file = is_file_output(listing, output)
    output_path = Path(prepare_path(output, options))
    suffix = output_path.suffix.lower() if is_file else f".{format or 'jpg'}"
    if suffix not in WRITABLE_FORMATS:
        raise ArgumentError(f"the crops' format must be one of {' '.join(WRITABLE_FORMATS)}, got {suffix}")
    if format and WRITABLE_FORMATS.get(f".{format}") != WRITABLE_FORMATS[suffix]:
        raise ArgumentError(f"the output {output} does not have the format {format}")
    detector = detector or Detector()
    if align and not detector.metadata.has_landmarks:
        raise ModelError("the model predicts no landmarks, and aligning needs them")
    if is_file:
        tasks = [Task(listing.files[0], (output_path,))]
    else:
        base_paths = plan_output_paths(listing.files, output_path, lambda _: suffix)
        tasks = [Task(file, (), path, path.relative_to(output_path).as_posix()) for file, path in base_paths.items()]
    settings = (
        describe_detector(detector) | json.loads(json.dumps(asdict(geometry), default=float)) | {"format": suffix}
    )

    with Run(listing, {output_path: not is_file}, options) as run:
        for _ in run.process(Job(_JOB_NAME, _CropFunction(detector, geometry), settings, detector.threads), tasks):
            pass
        run.handle_orphaned_outputs(_JOB_NAME)
    return run.report


@dataclass(frozen=True)
class _CropGeometry:
    """The arguments of `crop_files` that determine the crops' pixels."""

    align: bool
    template: AlignTemplate | None
    largest: bool
    size: int | tuple[int, int] | None
    margin: float | None
    aspect: float | None

    def __post_init__(self) -> None:
        is_size_pair = isinstance(self.size, tuple | list)
        if self.align and (is_size_pair or self.aspect or self.margin is not None):
            raise ArgumentError("align sets the margin and the aspect: give neither, and only one number for size")
        if is_size_pair and self.aspect:
            raise ArgumentError("a size with a width and a height already sets the aspect")
        if self.template is not None and not (self.align and self.template in ALIGN_TEMPLATES):
            raise ArgumentError(f"template needs align, and must be one of {', '.join(ALIGN_TEMPLATES)}")

    def extract_crops(self, pixels: ImageArray, faces: Faces) -> tuple[list[ImageArray], list[object] | None]:
        """Return a crop of `pixels` (H, W, 3) for each face and, if aligned, its matrix (2, 3) as nested lists."""
        if not self.align:
            margin = DEFAULT_CROP_MARGIN if self.margin is None else self.margin
            return crop(pixels, faces, margin=margin, aspect=self.aspect, size=self.size), None
        size = self.size or _DEFAULT_ALIGNED_SIZE
        template = self.template or "scaled"
        crops = align(pixels, faces, size, template=template)
        return list(crops), alignment_matrices(faces, size, template=template).tolist()


@dataclass(frozen=True)
class _CropFunction:
    """Crops one image. A task has one output path, or else its argument is the path to which _1, _2... are added."""

    detector: Detector
    geometry: _CropGeometry

    def __call__(self, task: Task, state: TaskState) -> None:
        path = task.file.path
        source = get_rereadable_source(path)
        pixels = read_visible_image(source)
        faces = (self.detector.varied(threads=1) if state.is_parallel else self.detector).detect(pixels)
        faces = faces.largest() if self.geometry.largest else faces
        if task.output_paths and len(faces) != 1:
            advice = "; choose the largest, or an output directory" if len(faces) else ""
            raise FacespotError(f"{path}: has {len(faces)} faces, and the output file takes one{advice}")
        output_paths = task.output_paths or [
            task.argument.with_stem(f"{task.argument.stem}_{index + 1}") for index in range(len(faces))
        ]
        crops, matrices = self.geometry.extract_crops(pixels, faces)
        profile = read_rgb_profile(source) if crops else None
        for output_path, face_pixels in zip(output_paths, crops, strict=True):
            write_image(face_pixels, state.stage_output(output_path), profile)
        extra_fields = {"outputs": list(map(str, output_paths))} | ({} if matrices is None else {"matrices": matrices})
        state.lines.append(format_json_line(path, faces, (), **extra_fields))
