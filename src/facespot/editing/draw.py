"""Drawing detections on an image."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from facespot.editing.rescale import rescale_faces
from facespot.imaging.read import ImageSource, read_visible_image

if TYPE_CHECKING:
    from collections.abc import Sequence

    from PIL import ImageFont

    from facespot.arrays import ImageArray
    from facespot.detection.faces import Faces

_BOX_COLOR = (0, 230, 118)
_LANDMARK_COLORS = ((255, 64, 64), (64, 160, 255), (255, 255, 255), (255, 200, 0), (224, 64, 255))
_MIN_SCORED_BOX_SIZE = 32


def draw(image: ImageSource, faces: Faces, captions: Sequence[str] | None = None) -> ImageArray:
    """Draw each face's box, landmarks, and score or caption.

    The landmarks are red and blue (the eyes on the image's left and right), white (nose), yellow and violet (mouth).

    Args:
        image: Any source that `read_image` accepts. Transparent pixels are composited over white.
        faces: Faces from a resized copy of `image` are rescaled.
        captions: One text for each face, in place of its score.

    Returns:
        An upright RGB copy (H, W, 3).
    """
    from PIL import ImageDraw

    annotated = Image.fromarray(read_visible_image(image))
    faces = rescale_faces(faces, *annotated.size)
    context = ImageDraw.Draw(annotated)
    texts = [f"{score:.2f}" for score in faces.scores] if captions is None else captions
    for box, text, landmarks in zip(faces.boxes[::-1].tolist(), texts[::-1], faces.landmarks[::-1], strict=True):
        box_size = max(box[2] - box[0], box[3] - box[1])
        line_width = max(1, round(min(box_size / 20, max(box_size / 70, max(annotated.size) / 500))))
        context.rectangle(box, outline=_BOX_COLOR, width=line_width)
        if np.isfinite(landmarks).all():
            for landmark, color in zip(landmarks.tolist(), _LANDMARK_COLORS, strict=True):
                context.circle(landmark, max(0.5, box_size / 45), fill=color)
        if captions is not None or box_size >= _MIN_SCORED_BOX_SIZE:
            font_size = max(11, round(box_size / 8))
            position = (box[0], max(box[1] - font_size - line_width, 0))
            font = _load_font(font_size)
            context.text(position, text, _BOX_COLOR, font, stroke_width=1 + font_size // 30, stroke_fill="black")
    return np.array(annotated)


@lru_cache(32)
def _load_font(font_size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    from PIL import ImageFont

    return ImageFont.load_default(font_size)
