"""Detections in the formats that spreadsheets and trainers read."""

import csv
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

import numpy as np

from facespot.detection.boxes import xyxy_to_cxcywh
from facespot.detection.faces import Faces
from facespot.errors import OutputError
from facespot.imaging.formats import IMAGE_SUFFIXES
from facespot.jobs.inputs import InputFile

Results = Iterable[tuple[InputFile, Faces]]
_CSV_LANDMARK_NAMES = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")  # the image's left and right
_COCO_KEYPOINT_NAMES = ("right_eye", "left_eye", "nose", "right_mouth", "left_mouth")  # the person's left and right
_COCO_VERSION = "2"  # version 1 has the same keypoint order, under the names of the CSV columns


def write_csv(results: Results, file: TextIO) -> None:
    """Write a row for each face, and one with empty cells for an image without faces."""
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    columns = ["score", "x1", "y1", "x2", "y2", *(f"{name}_{axis}" for name in _CSV_LANDMARK_NAMES for axis in "xy")]
    writer.writerow(["path", "width", "height", *columns])
    for input_file, faces in results:
        path = _format_spreadsheet_path(input_file.path)
        rows = [[face["score"], *face["box"], *np.ravel(face["landmarks"] or []).tolist()] for face in faces.to_list()]
        for row in rows or [[]]:
            writer.writerow([path, *_get_image_size(faces), *row, *[""] * (len(columns) - len(row))])


def write_coco(results: Results, file: TextIO) -> None:
    """Write a COCO annotation file with keypoints, and each face's score."""
    images = []
    annotation_id = 0
    file.write('{"annotations": [')
    for image_id, (input_file, faces) in enumerate(results, 1):
        width, height = _get_image_size(faces)
        images.append({"id": image_id, "file_name": input_file.name, "width": width, "height": height})
        for face in faces.to_list():
            box = _to_rounded_xywh(face["box"])
            keypoints = [value for landmark in face["landmarks"] or [] for value in (*landmark, 2)]
            annotation_id += 1
            annotation = {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": 1,
                "bbox": box,
                "area": round(box[2] * box[3], 2),
                "iscrowd": 0,
                "score": face["score"],
                "keypoints": keypoints or [0] * 15,
                "num_keypoints": len(keypoints) // 3,
            }
            file.write(",\n" * (annotation_id > 1) + json.dumps(annotation))
    other_fields = {
        "info": {"description": "Model-labelled by facespot", "version": _COCO_VERSION},
        "images": images,
        "categories": [{"id": 1, "name": "face", "keypoints": _COCO_KEYPOINT_NAMES, "skeleton": []}],
    }
    file.write("],\n" + json.dumps(other_fields)[1:] + "\n")


def write_label_txt(results: Results, file: TextIO) -> None:
    """Write RetinaFace's layout, with the score as the last number of each line."""
    for input_file, faces in results:
        name = input_file.name
        if name != name.strip() or {"\n", "\r"} & set(name):
            raise OutputError(f"label.txt cannot represent the file name {name!r}")
        file.write(f"# {name}\n")
        for face in faces.to_list():
            landmarks = [f"{x} {y} 0" for x, y in face["landmarks"] or []] or ["-1 -1 -1"] * 5
            file.write(" ".join(map(str, [*_to_rounded_xywh(face["box"]), *landmarks, face["score"]])) + "\n")


def format_yolo_labels(faces: Faces) -> str:
    """Return one image's YOLO pose labels. A landmark outside the image is marked as not labelled."""
    image_size = np.array(_get_image_size(faces))
    boxes = xyxy_to_cxcywh(faces.boxes / np.tile(image_size, 2))
    lines = []
    for box, landmarks in zip(boxes, faces.landmarks / image_size, strict=True):
        keypoints = (f"{x:.6f} {y:.6f} 2" if 0 <= x <= 1 and 0 <= y <= 1 else "0 0 0" for x, y in landmarks)
        lines.append(" ".join(["0", *(f"{value:.6f}" for value in box), *keypoints]) + "\n")
    return "".join(lines)


def format_yolo_config(image_directory: str) -> str:
    """Return the data.yaml of a pose dataset whose images are in `image_directory`, relative to that file."""
    quoted_directory = json.dumps(image_directory, ensure_ascii=False)  # a JSON string is a YAML string
    return (
        "# Model-labelled by facespot. Set val to a separate split before you measure accuracy.\n"
        f"train: {quoted_directory}\n"
        f"val: {quoted_directory}\n"
        "kpt_shape: [5, 3]\n"
        "flip_idx: [1, 0, 2, 4, 3]\n"
        "names:\n  0: face\n"
    )


def _format_spreadsheet_path(path: str) -> str:
    """Prefix "./", which names the same file, unless a spreadsheet is certain to read `path` as text."""
    is_text = (path[0].isalnum() or path[0] in "._") and Path(path).suffix.lower() in IMAGE_SUFFIXES
    return path if is_text or Path(path).anchor or path.startswith(("./", "../")) else f"./{path}"


def _to_rounded_xywh(box: list[float]) -> list[float]:
    x1, y1, x2, y2 = box
    return [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]


def _get_image_size(faces: Faces) -> tuple[int, int]:
    assert faces.image_size is not None
    return faces.image_size


WRITERS: dict[str, Callable[[Results, TextIO], None]] = {
    "csv": write_csv,
    "coco": write_coco,
    "label.txt": write_label_txt,
}
