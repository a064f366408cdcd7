"""Warping faces to ArcFace's five-point template, as face recognition models expect them."""

import math
from typing import Literal, get_args

import numpy as np
from PIL import Image

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.faces import Faces
from facespot.editing.crop import parse_crop_size
from facespot.editing.rescale import rescale_faces
from facespot.errors import ModelError
from facespot.imaging.read import ImageSource, read_visible_image

AlignTemplate = Literal["scaled", "insightface"]
ALIGN_TEMPLATES: tuple[AlignTemplate, ...] = get_args(AlignTemplate)
# ArcFace's landmark positions in a crop of 112 x 112 pixels, from InsightFace.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_TEMPLATE_SIZE = 112
_PADDED_TEMPLATE_SIZE = 128


def alignment_matrices(
    faces: Faces, size: int | tuple[int, int] = 112, *, template: AlignTemplate = "scaled"
) -> FloatArray:
    """Compute the least-squares similarity transform, never a reflection, from each face to the template.

    Args:
        faces: N faces with landmarks.
        size: The crop's side, or its width and height.
        template: "scaled" scales the 112 px template to the crop's height and centers it horizontally. "insightface"
            matches InsightFace's `norm_crop`: the same at multiples of 112, but at multiples of 128 the template has
            8 px more on the left and right and 16 px more below before it is scaled.

    Returns:
        (N, 2, 3) matrices from image to crop coordinates, as `cv2.warpAffine` takes them.

    Raises:
        ModelError: The faces have no landmarks.
    """
    sources = faces.landmarks.astype(float) @ [1, 1j]
    targets = get_template_landmarks(size, template) @ [1, 1j]
    centered = sources - sources.mean(axis=1, keepdims=True)
    covariance = centered.conj() @ (targets - targets.mean())
    if not (np.abs(covariance) > 0).all():
        raise ModelError("aligning needs five landmarks, and these faces have none")
    scale = covariance / (np.abs(centered) ** 2).sum(axis=1)
    offset = targets.mean() - scale * sources.mean(axis=1)
    coefficients = [scale.real, -scale.imag, offset.real, scale.imag, scale.real, offset.imag]
    return np.stack(coefficients, axis=1).reshape(-1, 2, 3)


def align(
    image: ImageSource, faces: Faces, size: int | tuple[int, int] = 112, *, template: AlignTemplate = "scaled"
) -> ImageArray:
    """Warp each face to the template, with one bilinear transform of the full image.

    A face more than twice the crop's size is averaged down first, so that it does not alias.

    Args:
        image: Any source that `read_image` accepts. Transparent pixels are composited over white.
        faces: N faces with landmarks. Faces from a resized copy of `image` are rescaled.
        size, template: As for `alignment_matrices`.

    Returns:
        RGB crops (N, height, width, 3), black beyond the image's edge.

    Raises:
        ModelError: The faces have no landmarks.
        DataError: `faces` are from an image with another aspect ratio.
    """
    width, height = parse_crop_size(size)
    pixels = read_visible_image(image)
    matrices = alignment_matrices(rescale_faces(faces, pixels.shape[1], pixels.shape[0]), size, template=template)
    crops = np.zeros((len(faces), height, width, 3), np.uint8)
    for crop, matrix in zip(crops, matrices, strict=True):
        # Pillow's coordinates start at a pixel's corner, and the matrix's at its center.
        inverse = np.linalg.inv(matrix[:, :2])
        origin = inverse @ (-0.5 - matrix[:, 2]) + 0.5
        downscale_factor = max(1, int(math.hypot(*inverse[0])))
        corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ inverse.T + origin
        left, top = np.maximum(corners.min(axis=0) - 2 * downscale_factor, 0).astype(int)
        right, bottom = np.maximum(corners.max(axis=0) + 2 * downscale_factor, 0).astype(int)
        if (region := pixels[top:bottom, left:right]).size:
            coefficients = tuple(np.column_stack([inverse, origin - (left, top)]).ravel() / downscale_factor)
            reduced = Image.fromarray(region).reduce(downscale_factor)
            warped = reduced.transform((width, height), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
            crop[...] = np.asarray(warped)
    return crops


def get_template_landmarks(size: int | tuple[int, int], template: AlignTemplate) -> FloatArray:
    """Return the target landmarks (5, 2) in a crop of `size`.

    Raises:
        ValueError: `template` is unknown or is not defined at `size`.
    """
    width, height = parse_crop_size(size)
    if template not in ALIGN_TEMPLATES:
        raise ValueError(f"template must be one of {', '.join(ALIGN_TEMPLATES)}, got {template!r}")
    if template == "insightface" and (width != height or (width % _TEMPLATE_SIZE and width % _PADDED_TEMPLATE_SIZE)):
        raise ValueError(f"the insightface template needs a square size that is a multiple of 112 or 128, got {size}")
    is_padded = template == "insightface" and height % _TEMPLATE_SIZE
    scale = height / (_PADDED_TEMPLATE_SIZE if is_padded else _TEMPLATE_SIZE)
    landmarks: FloatArray = TEMPLATE * scale + ((width - _TEMPLATE_SIZE * scale) / 2, 0)
    return landmarks
