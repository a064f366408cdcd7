"""The base of the benchmarks: inference over a dataset, subsets, detection files and the report."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image
from tqdm import tqdm

from facespot.atomic import write_atomically
from facespot.datasets.lines import Line, read_json, read_lines
from facespot.datasets.names import ImageNameIndex
from facespot.detection.faces import Faces
from facespot.detection.json_lines import format_json_line, parse_json_line
from facespot.errors import DataError
from facespot.evaluation.curves import Curve
from facespot.evaluation.detectors import DetectorProtocol
from facespot.imaging.read import read_image
from facespot.output_paths import require_empty_directory

FacesByImage = Mapping[str, Faces]
FORMAT_VERSION = 1
CURVE_MIN_SCORE = 0.02  # the detector threshold for a full precision-recall curve
_SUBSET_FILE = "SUBSET.json"


@dataclass(frozen=True)
class Report:
    """A benchmark's result.

    Attributes:
        figures: The metrics by name.
        images: The number of images scored, out of `total_images`.
        curves: The curve behind each metric that has one.
        by_size: For a labelled dataset, the face count and the recall by range of face size.
    """

    benchmark: str
    figures: dict[str, float]
    images: int
    total_images: int
    curves: dict[str, Curve] = field(default_factory=dict)
    by_size: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def subset(self) -> bool:
        return self.images < self.total_images

    @property
    def title(self) -> str:
        return self.benchmark + (f" (subset: {self.images} of {self.total_images} images)" if self.subset else "")

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-ready report, without its curves."""
        scope = {"subset": self.subset, "images": self.images, "total_images": self.total_images}
        metrics = {name: round(value, 6) for name, value in self.figures.items()}
        by_size = {"by_size": self.by_size} if self.by_size else {}
        return {"version": FORMAT_VERSION, "benchmark": self.benchmark} | metrics | scope | by_size


class Benchmark(ABC):
    """A dataset's ground truth and protocol. Detections come from `detect` or `read`, and go to `score` or `save`.

    Detections are a dict of `Faces` by image name. Their files are JSON lines, unless the benchmark has a format.

    Args:
        sources: Each image's file or content, by name.
    """

    name: ClassVar[str]
    needs_curve: ClassVar[bool] = True  # false if a detector is scored at its default threshold
    pattern: ClassVar[str] = "*.jsonl"

    def __init__(self, sources: Mapping[str, Path | bytes]) -> None:
        self.sources = sources

    def detect(
        self, detector: DetectorProtocol, *, scale: float = 1, subset: bool = False, progress: bool = False
    ) -> FacesByImage:
        """Run `detector` on every image.

        Args:
            scale: Resize each image by this factor first.
            subset: Skip missing images, instead of raising `DataError`.
            progress: Show a progress bar on a terminal.

        Returns:
            The detections by image name, in pixels of the original image.
        """
        existing = {
            name: source for name, source in self.sources.items() if isinstance(source, bytes) or source.is_file()
        }
        self._require_all_images(existing, subset, "images are missing")
        images = existing.values() if scale == 1 else (_read_scaled(source, scale) for source in existing.values())
        results = tqdm(detector.detect_many(images), total=len(existing), leave=False, disable=not progress or None)
        return {
            name: faces if scale == 1 else Faces(faces.boxes / scale, faces.scores, faces.landmarks / scale)
            for name, faces in zip(existing, results, strict=True)
        }

    def read(self, path: str | Path, *, subset: bool = False) -> FacesByImage:
        """Read a detection file, or all those under a directory.

        Args:
            subset: Allow images to have no entry, instead of raising `DataError`.

        Returns:
            The detections by image name.
        """
        path = Path(path)
        files = sorted(path.rglob(self.pattern)) if path.is_dir() else [path]
        if not files:
            raise DataError(f"{path}: found no {self.pattern} file")
        detections: dict[str, Faces] = {}
        index = ImageNameIndex(self.sources)
        for file in files:
            for line, written_name, faces in self._parse_file(file):
                try:
                    name = index.find_name(written_name)
                except LookupError as error:
                    raise line.make_error(str(error)) from error
                if name in detections:
                    raise line.make_error("this image is listed twice")
                detections[name] = faces
        subset_path = (path if path.is_dir() else path.parent) / _SUBSET_FILE
        names = _read_subset(subset_path) if subset_path.is_file() else self.sources
        detections = self._add_unlisted_images(detections, names)
        self._require_all_images(detections, subset, f"images have no entry in {path}")
        return detections

    def save(self, detections: FacesByImage, directory: str | Path) -> None:
        """Write `detections` in the benchmark's submission format, into a new or empty `directory`."""
        directory = Path(directory)
        require_empty_directory(directory)
        if len(detections) < len(self.sources):
            subset = {"version": FORMAT_VERSION, "total_images": len(self.sources), "images": list(detections)}
            write_atomically(directory / _SUBSET_FILE, json.dumps(subset).encode())
        for name, text in self._format_files(detections).items():
            write_atomically(directory / name, text.encode())

    def score(self, detections: FacesByImage) -> Report:
        """Apply the protocol to the images that `detections` names, and return the report."""
        if not detections:
            raise DataError("detections is empty")
        if unknown := detections.keys() - self.sources.keys():
            raise DataError(f"{self.name} has no image {min(unknown)!r}")
        metrics, curves = self._compute_metrics(sort_detections(detections))
        return Report(self.name, metrics, len(detections), len(self.sources), curves)

    @abstractmethod
    def _compute_metrics(self, detections: FacesByImage) -> tuple[dict[str, float], dict[str, Curve]]:
        """Return the metrics and curves. Each image's faces are in descending order of score."""

    def _parse_file(self, file: Path) -> Iterator[tuple[Line, str, Faces]]:
        return read_json_lines(file)

    def _format_files(self, detections: FacesByImage) -> dict[str, str]:
        return {"detections.jsonl": "".join(format_json_line(name, faces) + "\n" for name, faces in detections.items())}

    def _add_unlisted_images(self, detections: dict[str, Faces], names: Iterable[str]) -> dict[str, Faces]:
        """Add an empty entry for each of `names`, if the format omits images without detections."""
        return detections

    def _require_all_images(self, present: Mapping[str, object], subset: bool, description: str) -> None:
        missing = [name for name in self.sources if name not in present]
        if missing and not (subset and present):
            source = self.sources[missing[0]]
            example = source if isinstance(source, Path) else missing[0]
            advice = f"; --subset scores the other {len(present)}" if present else ""
            raise DataError(f"{len(missing)} of {len(self.sources)} {description}, such as {example}{advice}")


def sort_detections(detections: FacesByImage) -> FacesByImage:
    """Return `detections` with each image's faces in descending order of score."""
    return {name: faces[(-faces.scores).argsort(kind="stable")] for name, faces in detections.items()}


def read_json_lines(path: Path) -> Iterator[tuple[Line, str, Faces]]:
    """Yield each line of a `facespot detect` output file, with its image path and its faces."""
    for line in read_lines(path):
        try:
            yield line, *parse_json_line(line.text)
        except (ValueError, RecursionError) as error:
            raise line.make_error(str(error)) from error


def _read_subset(path: Path) -> list[str]:
    try:
        return list(map(str, read_json(path)["images"]))
    except (KeyError, TypeError) as error:
        raise DataError(f"{path}: not a list of images that `facespot evaluate --save` wrote") from error


def _read_scaled(source: Path | bytes, scale_factor: float) -> Image.Image:
    image = Image.fromarray(read_image(source))
    size = max(1, round(image.width * scale_factor)), max(1, round(image.height * scale_factor))
    return image.resize(size, Image.Resampling.BILINEAR)
