"""Identifying an image's format from its content, and parsing its header."""

from importlib import import_module
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from facespot.imaging.jpeg import JpegFile
from facespot.imaging.png import PNG_SIGNATURE, open_png

# Each plugin is imported only if the ones before it rejected the file.
_PLUGIN_MODULES = {
    "WEBP": "PIL.WebPImagePlugin",
    "GIF": "PIL.GifImagePlugin",
    "BMP": "PIL.BmpImagePlugin",
    "TIFF": "PIL.TiffImagePlugin",
    "PPM": "PIL.PpmImagePlugin",
    "AVIF": "PIL.AvifImagePlugin",
}
_HEIF_BRANDS = (b"hei", b"hev", b"mif1", b"msf1")
_SUFFIXES = "jpg jpeg jpe jfif mpo png apng webp gif bmp tif tiff pbm pgm ppm pnm avif heic heif hif"
IMAGE_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())


def parse_header(file: IO[bytes], *, header_only: bool = False) -> ImageFile.ImageFile:
    """Like `PIL.Image.open`, for the supported formats only and without its pixel limit.

    Args:
        file: A seekable file whose content starts at offset 0.
        header_only: The result will not be decoded.
    """
    file.seek(0)
    prefix = file.read(16)
    file.seek(0)
    if prefix.startswith(b"\xff\xd8\xff"):
        return JpegFile(file)
    if prefix.startswith(PNG_SIGNATURE):
        return open_png(file, header_only=header_only)
    is_heif = prefix[4:8] == b"ftyp" and prefix[8:12].startswith(_HEIF_BRANDS)
    for format_name, module in _PLUGIN_MODULES.items():
        import_module(module)
        factory, accepts = Image.OPEN[format_name]
        if accepts and accepts(prefix) is True:
            try:
                return factory(file, "")
            except SyntaxError:
                if not is_heif:  # AVIF and HEIC have some brands in common
                    raise
    if not is_heif:
        raise UnidentifiedImageError
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError as error:
        raise NotImplementedError(
            'reading HEIC needs the heic extra. In a clone of facespot, run: pip install ".[heic]"'
        ) from error
    file.seek(0)
    image: ImageFile.ImageFile = HeifImageFile(file, "")  # type: ignore[no-untyped-call, unused-ignore]
    return image


def is_tiff_preview(image: Image.Image) -> bool:
    """Return whether the current frame is a TIFF page that is marked as a reduced copy of another image."""
    return image.format == "TIFF" and bool(image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1)


def reject_unsupported_tiff(image: Image.Image) -> None:
    """Raise `NotImplementedError` for the TIFF pages that Pillow would silently decode incorrectly."""
    if image.format != "TIFF":
        return
    tags = image.getexif()
    names = ExifTags.Base
    is_16_bit = 16 in np.atleast_1d(tags.get(names.BitsPerSample, 1))
    if is_tiff_preview(image):
        raise NotImplementedError("its first image is only a preview, as in a camera's raw file; convert it first")
    if is_16_bit and tags.get(names.PlanarConfiguration) == 2 and tags.get(names.SamplesPerPixel, 1) > 1:
        raise NotImplementedError("a 16-bit TIFF stored channel by channel cannot be read; save it interleaved")
    if is_16_bit and tags.get(names.PhotometricInterpretation) == 0:
        raise NotImplementedError("a 16-bit TIFF with white as zero cannot be read; save it with black as zero")
