"""Decoding any supported image source to an upright RGB array."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from facespot.arrays import ImageArray
from facespot.errors import ImageError
from facespot.imaging.bit_depth import is_16_bit_color, scale_to_8_bits, subsample_values, switch_to_low_bytes
from facespot.imaging.formats import parse_header, reject_unsupported_tiff
from facespot.imaging.integrity import reject_zeroed_data
from facespot.imaging.limit import validate_image_size
from facespot.imaging.metadata import get_exif_orientation, get_icc_profile
from facespot.imaging.sources import EncodedSource, describe_source, open_source, translate_errors

# The array's dtype is checked at run time, since OpenCV's annotations do not give one.
ImageSource: TypeAlias = EncodedSource | Image.Image | np.ndarray[Any, np.dtype[Any]]

EXAMPLE_IMAGE_PATH = Path(__file__).with_name("astronaut.jpg")  # Eileen Collins, by NASA; public domain

_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BAND_PIXEL_COUNT = 1 << 22
_MIN_DRAFT_RATIO = 0.95  # decoding slightly below `max_side` is far cheaper than decoding at twice it
_MAX_12_BIT_HIGH_BYTE = 15


class DecodedImage(NamedTuple):
    """Upright RGB `pixels` (H, W, 3), possibly downscaled from an image of `width` x `height`."""

    pixels: ImageArray
    width: int
    height: int


def read_image(source: ImageSource) -> ImageArray:
    """Decode an image, or the first frame of an animation. Alpha is ignored.

    Args:
        source: A path, a file's bytes, a binary file object, a PIL image, or a uint8 or uint16 array of shape (H, W),
            (H, W, 1), (H, W, 3) or (H, W, 4).

    Returns:
        An upright uint8 RGB array (H, W, 3).

    Raises:
        ImageError: The image is missing, corrupt, over the size limits, or an ambiguous array.
    """
    pixels = decode_image(source).pixels
    return pixels if pixels.flags.writeable else pixels.copy()


def read_visible_image(source: ImageSource) -> ImageArray:
    """Like `read_image`, but composite transparent pixels over white. The result may be read-only, or `source`."""
    if isinstance(source, np.ndarray):
        rgb = decode_image(source).pixels
        if source.shape[2:] != (4,) or not source[..., 3].any():  # an all-zero fourth channel is padding
            return rgb
        return composite_over(rgb, decode_image(source[..., 3]).pixels[..., 0], "white")
    with open_image_and_file(source) as (image, file):
        if not image.has_transparency_data:
            return _decode_rgb(image, file)
        rgb = _decode_rgb(image, file)
        alpha = apply_exif_orientation(image).convert("RGBA").getchannel("A")
        return composite_over(rgb, np.asarray(alpha), "white")


def decode_image(source: ImageSource, max_side: int | None = None) -> DecodedImage:
    """Like `read_image`, but a JPEG may be decoded at a fraction of its size, with a long edge of about `max_side`."""
    if isinstance(source, np.ndarray):
        pixels = _convert_array_to_rgb(source)
        return DecodedImage(pixels, pixels.shape[1], pixels.shape[0])
    with open_image_and_file(source) as (image, file):
        if max_side and file and image.format == "JPEG":
            width, height = get_upright_size(image)
            scale = _MIN_DRAFT_RATIO * max_side / max(image.size)
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            return DecodedImage(_decode_rgb(image, file), width, height)
        return decode_image(_decode_rgb(image, file))


def read_size(source: EncodedSource) -> tuple[int, int]:
    """Return the upright width and height from the header, without decoding the image.

    Raises:
        ImageError: The header is unreadable, or the image is over the size limits.
    """
    with open_image(source, header_only=True) as image:
        return get_upright_size(image)


def read_rgb_profile(source: EncodedSource) -> bytes | None:
    """Return the ICC profile that describes the result of `read_image`, if there is one."""
    with open_image(source, header_only=True) as image:
        return get_icc_profile(image) if image.mode in ("RGB", "RGBA", "P") else None


@contextmanager
def open_image(source: EncodedSource | Image.Image, *, header_only: bool = False) -> Iterator[Image.Image]:
    """Yield the image, not yet decoded. An exception in the block becomes an `ImageError` that names `source`.

    Args:
        header_only: The block does not decode the image.
    """
    with open_image_and_file(source, header_only=header_only) as (image, _):
        yield image


@contextmanager
def open_image_and_file(
    source: EncodedSource | Image.Image, *, header_only: bool = False
) -> Iterator[tuple[Image.Image, IO[bytes] | None]]:
    """Like `open_image`, but also yield the file, which is None for a PIL image."""
    name = describe_source(source)
    with translate_errors(name), ExitStack() as stack:
        file = None
        if isinstance(source, Image.Image):
            image = source
        else:
            file = stack.enter_context(open_source(source))
            image = parse_header(file, header_only=header_only)
        validate_image_size(name, *image.size)
        reject_unsupported_tiff(image)
        if file and not header_only:
            reject_zeroed_data(image, file)
        try:
            yield image, file
        except RuntimeError as error:
            # Pillow limits an AVIF frame to half of MAX_IMAGE_PIXELS, and reports a larger one as a decoding failure.
            if image.format == "AVIF" and 2 * image.width * image.height > (Image.MAX_IMAGE_PIXELS or math.inf):
                raise Image.DecompressionBombError from error
            raise


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height after the EXIF orientation, which Pillow has already applied to a TIFF's size."""
    return image.size[::-1] if image.format != "TIFF" and get_exif_orientation(image) >= 5 else image.size


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Decode the current frame and return it upright."""
    image.load()
    transposition = _TRANSPOSITIONS.get(get_exif_orientation(image))
    return image if transposition is None else image.transpose(transposition)


def restore_low_bytes(high_bytes: ImageArray, file: IO[bytes], frame_index: int) -> np.ndarray:
    """Return the uint16 samples (H, W, C) of a 16-bit color frame, given the upright `high_bytes` from Pillow."""
    image = parse_header(file)
    image.seek(frame_index)
    switch_to_low_bytes(image)
    samples = np.left_shift(high_bytes, 8, dtype=np.uint16)
    samples |= to_array(apply_exif_orientation(image))[..., : samples.shape[2]]
    return samples


def to_rgb_array(image: Image.Image) -> ImageArray:
    """Return a decoded image's colors (H, W, 3), without alpha. The result may be read-only."""
    if image.mode.startswith(("I", "F")):
        return _convert_array_to_rgb(scale_to_8_bits(to_array(image)))
    if image.mode == "P":  # Pillow warns if a palette with transparency is converted directly to RGB
        image = image.convert("RGBA")
    image = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray(image) if image.width * image.height <= _BAND_PIXEL_COUNT else to_array(image)


def to_array(image: Image.Image) -> np.ndarray:
    """Return a writable copy of the pixels. It is made in bands, since `np.array` needs two temporary copies."""
    row_count = min(image.height, max(1, _BAND_PIXEL_COUNT // 16 // image.width))
    band = Image.new(image.mode, (image.width, row_count))
    sample = np.asarray(Image.new(image.mode, (1, 1)))
    pixels = np.empty((image.height, image.width, *sample.shape[2:]), sample.dtype)
    for top in range(0, image.height, row_count):
        band.paste(image, (0, -top))  # unlike `crop`, not subject to Pillow's pixel limit
        pixels[top : top + row_count] = np.asarray(band)[: image.height - top]
    return pixels


def composite_over(rgb: ImageArray, alpha: ImageArray, background: str) -> ImageArray:
    """Return `rgb` (H, W, 3) with `alpha` (H, W) composited over the color named `background`."""
    if alpha.min() == 255:
        return rgb
    composite = Image.new("RGB", alpha.shape[::-1], background)
    composite.paste(Image.fromarray(rgb), mask=Image.fromarray(alpha))
    return to_rgb_array(composite)


def validate_array(array: np.ndarray) -> None:
    """Raise `ImageError` unless `array` has a type, shape and size that `read_image` accepts."""
    if array.dtype.kind != "u" or array.itemsize > 2 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ImageError(
            f"an array of shape {array.shape} and type {array.dtype} is ambiguous: "
            "give uint8 or uint16, shaped (height, width) or (height, width, channels) with 1, 3 or 4 channels"
        )
    validate_image_size("the array", array.shape[1], array.shape[0])


def _decode_rgb(image: Image.Image, file: IO[bytes] | None) -> ImageArray:
    has_low_bytes = image.mode != "CMYK" and is_16_bit_color(image)
    rgb = to_rgb_array(apply_exif_orientation(image))
    if file and has_low_bytes and np.quantile(subsample_values(rgb), 0.999) <= _MAX_12_BIT_HIGH_BYTE:
        return scale_to_8_bits(restore_low_bytes(rgb, file, 0))
    return rgb


def _convert_array_to_rgb(array: np.ndarray) -> ImageArray:
    validate_array(array)
    colors = np.atleast_3d(array)[..., :3]
    if colors.itemsize == 2:
        colors = scale_to_8_bits(colors)
    return np.repeat(colors, 3, axis=2) if colors.shape[2] == 1 else colors
