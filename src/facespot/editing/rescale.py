"""Matching faces to an image of another size than the one that they were detected in."""

import numpy as np

from facespot.detection.faces import Faces
from facespot.errors import DataError


def rescale_faces(faces: Faces, width: int, height: int) -> Faces:
    """Return `faces` in pixels of an image of `width` x `height`. Faces without an `image_size` are unchanged.

    Raises:
        DataError: `faces.image_size` has another aspect ratio, so the image is not a resized copy.
    """
    if faces.image_size is None or tuple(faces.image_size) == (width, height):
        return faces
    source_width, source_height = faces.image_size
    # Resizing rounds each side of the smaller image by up to a pixel.
    if abs(width * source_height - height * source_width) > max(width + height, source_width + source_height):
        raise DataError(
            f"the faces are from an image of {source_width} x {source_height} pixels, "
            f"which has another aspect ratio than this one of {width} x {height}"
        )
    scale = np.array([width / source_width, height / source_height])
    return Faces(faces.boxes * np.tile(scale, 2), faces.scores, faces.landmarks * scale, (width, height))
