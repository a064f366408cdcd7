"""The sections of the robustness report."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from facespot.arrays import FloatArray, ImageArray
from facespot.datasets.formats.fairface import ATTRIBUTES, read_fairface
from facespot.datasets.formats.mtfl import Portrait, read_mtfl
from facespot.datasets.formats.wider import read_wider_with_attributes
from facespot.datasets.lines import read_lines
from facespot.datasets.split import subsample_evenly
from facespot.detection.boxes import compute_box_areas, compute_iou, get_box_sizes
from facespot.detection.faces import Faces
from facespot.errors import DataError
from facespot.evaluation.detectors import DetectorProtocol
from facespot.evaluation.landmarks import MAX_LANDMARK_ERROR, compute_landmark_error, select_faces_at
from facespot.evaluation.robustness.synthesis import CONDITIONS, GRAY, Condition, render_portrait, simulate_scan
from facespot.imaging.read import read_image

SECTIONS = (
    "false_alarms_per_100",
    "by_group",
    "by_size",
    "by_roll",
    "filling_the_frame",
    "grey_scans",
    "by_condition",
    "by_attribute",
)
_IMAGE_SIZE = 640
_FACE_SIZES = (8, 12, 16, 24, 32, 64, 128, 192, 256, 448, 640, 800)
_ROLLS = (0, 15, 30, 45, 60, 75, 90)
_FILLED_IMAGE_SIZES = (112, 224, 640, 1280, 4000)
_SCANNED_FACE_SIZES = (32, 64, 128)
_SMALL_IMAGE_SIZE = 320  # for the rolls and the conditions
_SMALL_IMAGE_FACE_SIZE = 96
_GROUP_IMAGE_SIZE = 128
_GROUP_FACE_SIZE = 48
_MIN_ATTRIBUTE_FACE_SIZE = 32
_ATTRIBUTE_IMAGE_COUNT = 240
_WIDER_ATTRIBUTES = {"profile": ("pose", 1), "occluded": ("occlusion", 2)}


def evaluate_robustness(
    detector: DetectorProtocol,
    directory: str | Path,
    portrait_count: int = 200,
    *,
    sections: Collection[str] | None = None,
) -> dict[str, Any]:
    """Measure `detector` at its current threshold.

    Args:
        directory: Contains `mtfl/`, `fairface/`, `train/no_faces_holdout.txt` and, for "by_attribute", `wider/`.
        portrait_count: The number of frontal MTFL portraits to synthesize images from.
        sections: Keys from `SECTIONS`. None selects all, except "by_attribute" if `wider/` has no labels.

    Returns:
        The JSON-ready report, by section.
    """
    root = Path(directory)
    if sections is None:
        sections = [key for key in SECTIONS if key != "by_attribute" or find_wider_labels(root)]

    @cache
    def load_portraits() -> list[Portrait]:
        portraits = subsample_evenly([each for each in read_mtfl(root / "mtfl") if each.frontal], portrait_count)
        _require_files([portrait.source for portrait in portraits], f"{root / 'mtfl'}: has no frontal face")
        return portraits

    def measure_case(
        image_size: int, face_size: int, roll: int = 0, condition: Condition | None = None
    ) -> dict[str, float]:
        return measure_synthetic_recall(detector, load_portraits(), image_size, face_size, roll, condition)

    small = _SMALL_IMAGE_SIZE, _SMALL_IMAGE_FACE_SIZE
    measures: dict[str, Callable[[], object]] = {
        "false_alarms_per_100": lambda: measure_false_positives(detector, root / "train" / "no_faces_holdout.txt"),
        "by_group": lambda: measure_recall_by_group(detector, root / "fairface"),
        "by_size": lambda: {size: measure_case(_IMAGE_SIZE, size) for size in _FACE_SIZES},
        "by_roll": lambda: {roll: measure_case(*small, roll) for roll in _ROLLS},
        "filling_the_frame": lambda: {size: measure_case(size, size) for size in _FILLED_IMAGE_SIZES},
        "grey_scans": lambda: {size: measure_case(_IMAGE_SIZE, size, 0, simulate_scan) for size in _SCANNED_FACE_SIZES},
        "by_condition": lambda: {name: measure_case(*small, 0, condition) for name, condition in CONDITIONS.items()},
        "by_attribute": lambda: measure_recall_by_attribute(detector, root),
    }
    return {key: measures[key]() for key in sections}


def find_wider_labels(directory: Path) -> Path | None:
    """Return WIDER FACE's validation label file under `directory`/wider, or None."""
    paths = (directory / "wider" / parent / "wider_face_val_bbx_gt.txt" for parent in ("", "wider_face_split"))
    return next((path for path in paths if path.is_file()), None)


def measure_false_positives(detector: DetectorProtocol, list_path: Path) -> float:
    """Return the detections per 100 photos. Each line of `list_path` is a path within `images/` beside it."""
    paths = [list_path.parent / "images" / line.text.replace("\\", "/") for line in read_lines(list_path)]
    _require_files(paths, f"{list_path}: lists no image")
    return round(100 * fmean(map(len, detector.detect_many(paths))), 2)


def measure_recall_by_group(detector: DetectorProtocol, directory: Path) -> dict[str, dict[str, float]]:
    """Return the recall by attribute and group, with each FairFace crop at 48 px in a gray 128 px square."""
    people = read_fairface(directory)
    _require_files([person.source for person in people], f"{directory}: lists no image")

    def synthesize_images() -> Iterator[Image.Image]:
        for person in people:
            image = Image.new("RGB", (_GROUP_IMAGE_SIZE,) * 2, GRAY)
            crop = Image.fromarray(read_image(person.source)).resize((_GROUP_FACE_SIZE,) * 2)
            image.paste(crop, ((_GROUP_IMAGE_SIZE - _GROUP_FACE_SIZE) // 2,) * 2)
            yield image

    flags: dict[str, dict[str, list[bool]]] = {attribute: defaultdict(list) for attribute in ATTRIBUTES}
    for person, faces in zip(people, detector.detect_many(synthesize_images()), strict=True):
        is_detected = _is_detected(faces, np.full(2, _GROUP_IMAGE_SIZE / 2), _GROUP_FACE_SIZE)
        for attribute, group in person.groups.items():
            flags[attribute][group].append(is_detected)
    return {name: {group: round(fmean(groups[group]), 4) for group in sorted(groups)} for name, groups in flags.items()}


def measure_recall_by_attribute(detector: DetectorProtocol, directory: Path) -> dict[str, dict[str, float]]:
    """Return the recall at IoU 0.5 of WIDER validation's profile and heavily occluded faces of 32 px or more."""
    labels = find_wider_labels(directory)
    if labels is None:
        raise DataError(f"{directory / 'wider'}: found no wider_face_val_bbx_gt.txt")
    selected = []
    for image, attributes in read_wider_with_attributes(labels):
        is_eligible = ~image.ignored & (get_box_sizes(image.boxes) >= _MIN_ATTRIBUTE_FACE_SIZE).all(axis=1)
        masks = {name: is_eligible & (attributes[key] == value) for name, (key, value) in _WIDER_ATTRIBUTES.items()}
        if any(mask.any() for mask in masks.values()):
            selected.append((image, masks))
    selected = subsample_evenly(selected, _ATTRIBUTE_IMAGE_COUNT)
    paths = [image.source for image, _ in selected if isinstance(image.source, Path)]
    _require_files(paths, f"{labels}: has no profile or occluded face")
    flags: dict[str, list[bool]] = defaultdict(list)
    for (image, masks), faces in zip(selected, detector.detect_many(paths), strict=True):
        is_detected = compute_iou(image.boxes, faces.boxes).max(axis=1, initial=0) >= 0.5
        for name, mask in masks.items():
            flags[name] += is_detected[mask].tolist()
    return {name: {"recall": round(fmean(row), 4), "faces": len(row)} for name, row in flags.items() if row}


def measure_synthetic_recall(
    detector: DetectorProtocol,
    portraits: Sequence[Portrait],
    image_size: int,
    face_size: float,
    roll: float = 0,
    condition: Condition | None = None,
) -> dict[str, float]:
    """Measure `detector` on `portraits` as `render_portrait` draws them, with the sign of `roll` alternating.

    Returns:
        The recall, the fraction of faces with usable landmarks, and the mean landmark error.
    """
    true_landmarks: list[FloatArray] = []

    def synthesize_images() -> Iterator[Image.Image | ImageArray]:
        for index, portrait in enumerate(portraits):
            pixels, landmarks = render_portrait(portrait, image_size, face_size, roll * (-1) ** index)
            true_landmarks.append(landmarks)
            yield condition(Image.fromarray(pixels), face_size, np.random.default_rng(index)) if condition else pixels

    pairs = list(zip(detector.detect_many(synthesize_images()), true_landmarks, strict=True))
    errors = [compute_landmark_error(faces, landmarks) for faces, landmarks in pairs]
    visible_size = min(face_size, image_size)
    return {
        "recall": round(fmean(_is_detected(faces, truth.mean(axis=0), visible_size) for faces, truth in pairs), 4),
        "usable_landmarks": round(fmean(error < MAX_LANDMARK_ERROR for error in errors), 4),
        "landmark_error": round(fmean(errors), 4),
    }


def _is_detected(faces: Faces, center: FloatArray, face_size: float) -> bool:
    """Return whether a box contains `center` and is within a factor of two of `face_size`."""
    ratios = np.sqrt(compute_box_areas(select_faces_at(faces, center).boxes)) / face_size
    return bool(((ratios > 0.5) & (ratios < 2)).any())


def _require_files(paths: Sequence[Path], empty_message: str) -> None:
    if not paths:
        raise DataError(empty_message)
    if missing := [path for path in paths if not path.is_file()]:
        raise DataError(f"{len(missing)} of {len(paths)} images are missing, such as {missing[0]}")
