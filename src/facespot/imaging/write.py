"""Writing images: choosing the format, and the encoder settings that keep a copy near its source's size."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from facespot.arrays import ImageArray
from facespot.atomic import write_atomically
from facespot.errors import OutputError
from facespot.imaging.encode import encode_frames
from facespot.imaging.frames import Frame, FrameSequence

_FORMAT_SUFFIXES = {
    "JPEG": "jpg jpeg jpe jfif mpo",
    "PNG": "png apng",
    "WEBP": "webp",
    "AVIF": "avif",
    "GIF": "gif",
    "BMP": "bmp",
    "TIFF": "tif tiff",
    "PPM": "ppm pgm pbm pnm",
}
WRITABLE_FORMATS = {f".{suffix}": name for name, suffixes in _FORMAT_SUFFIXES.items() for suffix in suffixes.split()}
_MULTI_FRAME_FORMATS = ("PNG", "WEBP", "AVIF", "GIF", "TIFF")
_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 92},
    "PNG": {"compress_level": 3},
    "WEBP": {"quality": 90},
    "AVIF": {"quality": 85, "speed": 8},
    "GIF": {"disposal": 2, "optimize": False},
    "TIFF": {"compression": "tiff_adobe_deflate"},
}
# Slower settings that give the same pixels in fewer bytes, in the order that they are tried.
_COMPACT_OPTIONS: dict[str, list[dict[str, Any]]] = {
    "JPEG": [{"optimize": True}, {"progressive": True}],
    "PNG": [{"compress_level": 6}, {"compress_level": 9, "optimize": True}],
    "TIFF": [{"predictor": True}, {"compression": "group4"}, {"compression": "tiff_lzw", "predictor": True}],
}
_MAX_SIZE_RATIO = 1.1
_TARGET_SIZE_RATIO = 0.96  # of the size limit, when estimating the quality that fits it
_LOG_SIZE_PER_QUALITY = 0.045  # the first estimate; an overestimate only costs another encoding
_MIN_QUALITY = 5
_MIN_CONVERSION_QUALITY = 60  # another format may need more bytes for the same fidelity
_QUANTIZATION_SCALES = (1.1, 1.25, 1.5, 2)


def get_output_format(name: str, suffix: str) -> str:
    """Return Pillow's name of the format for `suffix`, such as ".jpg" or "JPEG".

    Raises:
        OutputError: The format cannot be written. The message starts with `name`.
    """
    if format_name := WRITABLE_FORMATS.get("." + suffix.lower().removeprefix(".")):
        return format_name
    raise OutputError(f"{name}: cannot write the format {suffix!r}; use one of {' '.join(WRITABLE_FORMATS)}")


def validate_quality(quality: int | None) -> None:
    """Raise `ValueError` unless `quality` is None or an integer from 1 to 100."""
    if quality is not None and quality not in range(1, 101):
        raise ValueError(f"quality must be an integer from 1 to 100, got {quality!r}")


def write_image(pixels: ImageArray, path: Path, profile: bytes | None = None, *, quality: int | None = None) -> None:
    """Atomically write RGB `pixels` (H, W, 3) with the ICC `profile`, in the format of the suffix of `path`."""
    sequence = FrameSequence([Frame(pixels, "RGB")], profile=profile)
    write_atomically(path, encode_copy(sequence, get_output_format(str(path), path.suffix), str(path), quality))


def encode_copy(sequence: FrameSequence, format_name: str, name: str, quality: int | None = None) -> bytes:
    """Encode `sequence`, at most a tenth larger than its source file where the formats allow that.

    Args:
        format_name: Pillow's name of the output format.
        name: The output's name in error messages.
        quality: A lossy encoder's quality, from 1 to 100. It overrides the size limit. Lossless formats ignore it.

    Raises:
        OutputError: The format cannot store the frames.
    """
    validate_quality(quality)
    if len(sequence.frames) > 1 and format_name not in _MULTI_FRAME_FORMATS:
        raise OutputError(f"{name}: {format_name} cannot store the image's {len(sequence.frames)} frames")
    options = _get_initial_options(sequence, format_name, quality)
    is_lossy = _is_lossy(format_name, options)
    has_size_limit = format_name == sequence.format or (is_lossy and _is_lossy(sequence.format, sequence.save_options))
    try:
        content = encode_frames(sequence, format_name, options)
        if not has_size_limit or (is_lossy and quality):
            return content
        max_size = _MAX_SIZE_RATIO * sequence.file_size
        alternatives = _generate_smaller_encodings(sequence, format_name, options, len(content), max_size)
        while len(content) > max_size and (alternative := next(alternatives, None)):
            content = min(content, alternative, key=len)
        return content
    except (ValueError, OSError, RuntimeError, TypeError) as error:
        raise OutputError(f"{name}: cannot be written as {format_name} ({error})") from error


def _is_lossy(format_name: str, options: dict[str, Any]) -> bool:
    if format_name == "TIFF":
        return options.get("compression") in ("jpeg", "tiff_jpeg")
    return format_name in ("JPEG", "WEBP", "AVIF", "HEIF") and not options.get("lossless")


def _get_initial_options(sequence: FrameSequence, format_name: str, quality: int | None) -> dict[str, Any]:
    options = dict(_DEFAULT_OPTIONS.get(format_name, {}))
    source_options = sequence.save_options
    if format_name != sequence.format:
        options |= {"loop": source_options["loop"]} if "loop" in source_options else {}
    elif format_name != "TIFF":
        options |= source_options
    elif _is_lossy("TIFF", source_options):
        options |= {"compression": "jpeg", **_DEFAULT_OPTIONS["JPEG"]}
    if quality and _is_lossy(format_name, options):
        options |= {"quality": int(quality), "qtables": None}
    elif options.get("qtables"):
        del options["quality"]
    if format_name == sequence.format == "GIF" and all(
        frame.alpha is None or frame.alpha.all() for frame in sequence.frames
    ):
        # Only deltas can keep a frame whose colors come from several palettes.
        options |= {"disposal": 1, "delta": any(frame.palette is None for frame in sequence.frames)}
    return options


def _generate_smaller_encodings(
    sequence: FrameSequence, format_name: str, options: dict[str, Any], size: int, max_size: float
) -> Iterator[bytes]:
    """Yield alternatives to `options`, which gave `size` bytes: first lossless savings, then lower qualities."""

    def encode_variant(**overrides: Any) -> bytes:
        return encode_frames(sequence, format_name, options | overrides)

    is_lossy = _is_lossy(format_name, options)
    if not is_lossy or "qtables" in options:
        yield from (encode_variant(**overrides) for overrides in _COMPACT_OPTIONS.get(format_name, []))
    if options.get("disposal") == 1 and not options["delta"]:
        yield encode_variant(delta=True)
    if format_name == "WEBP" and (not is_lossy or len(sequence.frames) > 1):
        yield encode_variant(minimize_size=True, **({} if is_lossy else {"quality": 100, "method": 5}))
    if tables := options.get("qtables"):
        for scale in _QUANTIZATION_SCALES:
            scaled_tables = [[min(round(value * scale), 255) for value in table] for table in tables]
            yield encode_variant(qtables=scaled_tables, progressive=True)
    elif is_lossy:
        min_quality = _MIN_QUALITY if format_name == sequence.format else _MIN_CONVERSION_QUALITY
        quality = options["quality"]
        slope = _LOG_SIZE_PER_QUALITY
        while quality > min_quality:
            step = min(math.ceil(math.log(size / max_size / _TARGET_SIZE_RATIO) / slope), quality - min_quality)
            quality -= step
            content = encode_variant(quality=quality, optimize=True)
            yield content
            slope = max(math.log(size / len(content)) / step, _LOG_SIZE_PER_QUALITY / 4)
            size = len(content)
