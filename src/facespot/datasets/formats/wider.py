"""WIDER FACE's label files, `wider_face_{train,val}_bbx_gt.txt`."""

from collections.abc import Iterator
from pathlib import Path

from facespot.arrays import FloatArray
from facespot.datasets.annotations import LabeledImage
from facespot.datasets.formats.blocks import read_blocks
from facespot.detection.boxes import xywh_to_xyxy

_COLUMNS = "x y w h blur expression illumination invalid occlusion pose"


def read_wider(label_path: Path) -> list[LabeledImage]:
    """Read a label file. A face that is flagged invalid is an ignore region."""
    return [image for image, _ in read_wider_with_attributes(label_path)]


def read_wider_with_attributes(label_path: Path) -> Iterator[tuple[LabeledImage, dict[str, FloatArray]]]:
    """Yield each image with its columns (N,) by name, such as "occlusion" and "pose".

    The images are in `WIDER_{train,val}/images`, beside the file or beside its directory `wider_face_split`.
    """
    root = label_path.parent.parent if label_path.parent.name == "wider_face_split" else label_path.parent
    image_directory = root / ("WIDER_val" if "val" in label_path.name.lower() else "WIDER_train") / "images"
    for block in read_blocks(label_path, _COLUMNS):
        columns = dict(zip(_COLUMNS.split(), block.rows.T, strict=True))
        boxes = xywh_to_xyxy(block.rows)
        source = image_directory / block.name
        yield LabeledImage.from_boxes(block.name, source, boxes, columns["invalid"] != 0, origin=block.origin), columns
