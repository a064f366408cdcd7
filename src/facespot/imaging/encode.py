"""Encoding frames once, with given Pillow save options."""

import io
import struct
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from facespot.imaging.frames import Frame, FrameSequence
from facespot.imaging.palette import compute_delta_frame, to_indexed_image, to_shared_palette
from facespot.imaging.png import XMP_KEYWORD, Chunk, encode_16_bit_png
from facespot.imaging.read import composite_over

# The modes that a format can store. The other formats store RGB and RGBA.
_SUPPORTED_MODES = {
    "JPEG": ("L", "RGB", "CMYK"),
    "PNG": ("1", "L", "LA", "RGB", "RGBA", "I;16"),
    "TIFF": ("1", "L", "LA", "RGB", "RGBA", "CMYK", "I;16", "I", "F"),
    "PPM": ("1", "L", "RGB", "I;16", "I", "F"),
    "BMP": ("1", "L", "RGB"),
    "AVIF": ("L", "RGB", "RGBA"),
}
_METERS_PER_INCH = 0.0254
_TIFF_DEFLATE = "tiff_adobe_deflate"


def encode_frames(sequence: FrameSequence, format_name: str, options: dict[str, Any]) -> bytes:
    """Encode the frames with the profile, resolution, EXIF and XMP of `sequence`, and no other metadata.

    Args:
        format_name: Pillow's name of the output format.
        options: Pillow's save options, and two more: `predictor` for a TIFF, and `delta` to store only the changed
            pixels of each GIF frame.
    """
    frames = sequence.frames
    if format_name == "PNG" and len(frames) == 1 and frames[0].is_16_bit_color and frames[0].mode != "CMYK":
        return encode_16_bit_png(frames[0].pixels, _list_all_png_chunks(sequence), options["compress_level"])
    if format_name == "TIFF" and any(frame.is_16_bit_color for frame in frames):
        return _encode_16_bit_tiff(sequence, predictor=options.get("predictor", False))
    if options.get("delta"):
        frames = [frames[0], *map(compute_delta_frame, frames, frames[1:])]
    if format_name == "PNG" and len(frames) > 1:
        images = to_shared_palette(frames) or [
            _convert_for_format(replace(frame, palette=None), "PNG") for frame in frames
        ]
    else:
        images = [_convert_for_format(frame, format_name) for frame in frames]
    options = options | _get_metadata_options(sequence, format_name, images[0].mode)
    if format_name == "TIFF":
        if any(image.mode not in _SUPPORTED_MODES["JPEG"] for image in images) and options["compression"] == "jpeg":
            options["compression"] = _TIFF_DEFLATE
        page_options = [_get_tiff_options(options, *page) for page in zip(frames, images, strict=True)]
        for image, encoder_info in zip(images[1:], page_options[1:], strict=True):
            image.encoderinfo = encoder_info
        options = page_options[0]
    if len(images) > 1:
        durations = [frame.duration for frame in frames[bool(options.get("default_image")) :]]
        options |= {"save_all": True, "append_images": images[1:], "duration": durations}
    output = io.BytesIO()
    images[0].save(output, format_name, **options)
    return output.getvalue()


def _convert_for_format(frame: Frame, format_name: str) -> Image.Image:
    modes = _SUPPORTED_MODES.get(format_name, ("RGB", "RGBA"))
    if frame.palette is not None and (
        format_name in ("GIF", "PNG") or (format_name in ("BMP", "TIFF") and frame.alpha is None)
    ):
        return to_indexed_image(frame)
    if frame.is_bilevel and "1" in modes:
        return frame.to_pil_image().convert("1", dither=Image.Dither.NONE)
    if frame.mode.replace("I;16B", "I;16") in modes:
        return frame.to_pil_image()
    frame = frame.to_8_bit_color()
    if frame.alpha is None or "RGBA" in modes:
        return frame.to_pil_image()
    return Image.fromarray(composite_over(frame.colors, frame.alpha, "white"))


def _get_metadata_options(sequence: FrameSequence, format_name: str, output_mode: str) -> dict[str, Any]:
    frame = sequence.frames[0]
    options: dict[str, Any] = {"dpi": frame.dpi, "exif": sequence.exif, "xmp": sequence.xmp}
    if _get_color_space(output_mode) == _get_color_space(frame.mode):
        options["icc_profile"] = sequence.profile
    if format_name == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        for chunk in _list_png_chunks(sequence):
            options["pnginfo"].add(*chunk)
    return {key: value for key, value in options.items() if value}


def _get_color_space(mode: str) -> str:
    return "RGB" if mode in ("RGB", "RGBA", "P") else "CMYK" if mode == "CMYK" else "gray"


def _get_tiff_options(options: dict[str, Any], frame: Frame, image: Image.Image) -> dict[str, Any]:
    """Return the options for one page, since pages differ in mode and resolution."""
    compression = options["compression"]
    if compression == "group4" and image.mode != "1":
        compression = _TIFF_DEFLATE
    tags = Image.Exif()
    tags.load(options.get("exif", b""))
    groups = {group: tags.get_ifd(group) for group in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo) if group in tags}
    tiff_info: dict[int, Any] = dict([*tags.items(), *groups.items()])
    if groups:
        compression = "raw"  # Pillow's compressing TIFF writer cannot write EXIF groups
    elif options.get("predictor") and compression != "jpeg" and image.mode not in ("1", "P", "F"):
        tiff_info[ExifTags.Base.Predictor] = 2
    if "xmp" in options:
        tiff_info[ExifTags.Base.XMLPacket] = options["xmp"]
    page_options = {"compression": compression, "tiffinfo": tiff_info, "dpi": frame.dpi}
    page_options["icc_profile"] = options.get("icc_profile")
    return page_options | ({"quality": options["quality"]} if compression == "jpeg" else {})


def _list_png_chunks(sequence: FrameSequence) -> list[Chunk]:
    """Return the metadata chunks that Pillow has no save option for."""
    xmp_chunks = [(b"iTXt", XMP_KEYWORD + bytes(5) + sequence.xmp)] if sequence.xmp else []
    return [*sequence.color_chunks.items(), *xmp_chunks]


def _list_all_png_chunks(sequence: FrameSequence) -> list[Chunk]:
    chunks = _list_png_chunks(sequence)
    if sequence.profile:
        chunks.append((b"iCCP", b"profile\0\0" + zlib.compress(sequence.profile)))
    if sequence.exif:
        chunks.append((b"eXIf", sequence.exif.removeprefix(b"Exif\0\0")))
    if dpi := sequence.frames[0].dpi:
        chunks.append((b"pHYs", struct.pack(">IIB", *(round(value / _METERS_PER_INCH) for value in dpi), 1)))
    return chunks


def _encode_16_bit_tiff(sequence: FrameSequence, *, predictor: bool) -> bytes:
    import tifffile

    output = io.BytesIO()
    xmp_tags = [(ExifTags.Base.XMLPacket, "B", len(sequence.xmp), sequence.xmp, True)] if sequence.xmp else []
    with tifffile.TiffWriter(output) as writer:
        for frame in sequence.frames:
            writer.write(
                frame.pixels,
                photometric={"RGB": "rgb", "CMYK": "separated", "gray": "minisblack"}[_get_color_space(frame.mode)],
                compression="zlib",
                predictor=predictor and np.issubdtype(frame.pixels.dtype, np.integer),
                resolution=frame.dpi,
                iccprofile=sequence.profile,
                extratags=xmp_tags,
                metadata=None,
                software=False,
            )
    return output.getvalue()
