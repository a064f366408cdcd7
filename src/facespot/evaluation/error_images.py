"""Images with a detector's false negatives and false positives drawn on them."""

import io
import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageDraw

from facespot.atomic import write_atomically
from facespot.detection.boxes import sort_box_corners
from facespot.evaluation.labelled import ImageErrors
from facespot.imaging.read import decode_image
from facespot.output_paths import require_empty_directory
from facespot.parallel import count_usable_cpus, map_in_order

_MIN_DECODED_SIZE = 2048
_MAX_STEM_LENGTH = 50


def draw_errors(results: Iterable[ImageErrors], directory: Path) -> None:
    """Write each image that has errors into a new or empty `directory`, numbered from the one with the most.

    False negatives are red, false positives yellow with their score, true positives green and ignore regions gray.
    `errors.jsonl` lists the same errors, in pixels of the original images.
    """
    require_empty_directory(directory)
    ranked = sorted(
        (result for result in results if result.error_count),
        key=lambda result: (-result.error_count, -result.false_positives.scores.max(initial=0)),
    )

    def write_image(item: tuple[int, ImageErrors]) -> str:
        rank, result = item
        file_name = f"{rank:0{len(str(len(ranked)))}d}_{PurePosixPath(result.image.name).stem[:_MAX_STEM_LENGTH]}.jpg"
        write_atomically(directory / file_name, _render_jpeg(result))
        entry = {
            "version": 1,
            "file": file_name,
            "image": result.image.name,
            "false_negatives": result.image.boxes[result.is_missed].astype(float).round(2).tolist(),
            "false_positives": result.false_positives.to_list(),
        }
        return json.dumps(entry) + "\n"

    lines = map_in_order(write_image, enumerate(ranked, 1), count_usable_cpus())
    write_atomically(directory / "errors.jsonl", "".join(lines).encode())


def _render_jpeg(result: ImageErrors) -> bytes:
    pixels, width, _ = decode_image(result.image.source, _MIN_DECODED_SIZE)
    image = Image.fromarray(pixels)
    scale_factor = image.width / width
    line_width = max(2, max(image.size) // 500)
    drawing = ImageDraw.Draw(image)
    for color, boxes in (
        ("gray", result.image.boxes[result.image.ignored]),
        ("lime", result.true_positives.boxes),
        ("yellow", result.false_positives.boxes),
        ("red", result.image.boxes[result.is_missed]),
    ):
        for box in sort_box_corners(boxes) * scale_factor + line_width * np.array([-1, -1, 1, 1]):
            drawing.rectangle(box.tolist(), outline=color, width=line_width)
    for box, score in zip(result.false_positives.boxes * scale_factor, result.false_positives.scores, strict=True):
        position = float(box[0]), float(box[3]) + line_width
        drawing.text(position, f"{score:.2f}", "yellow", font_size=7 * line_width, stroke_width=1, stroke_fill="black")
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()
