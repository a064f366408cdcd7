"""Detecting truncated and zeroed files that the decoders accept without an error."""

import io
import re
from collections.abc import Iterator
from typing import IO

from PIL import Image

from facespot.imaging.formats import parse_header

_ZERO_RUN = bytes(256)  # far longer than any run in arithmetic-coded data, even for a flat image
_NONZERO_BYTE = re.compile(rb"[^\0]|\Z")
_ANIMATION_FRAME_HEADER_LENGTH = 16


def reject_zeroed_data(image: Image.Image, file: IO[bytes]) -> None:
    """Raise `OSError` if part of a WebP, AVIF or HEIC's compressed data is zeroed, as by an unfinished download."""
    if image.format not in ("WEBP", "AVIF", "HEIF"):
        return
    file.seek(0)
    content = file.read()
    if _ZERO_RUN in content and (
        _is_webp_zeroed(content) if image.format == "WEBP" else _is_heif_zeroed(content, image)
    ):
        raise OSError("part of the image data is zeroed")


def has_gif_trailer(content: bytes) -> bool:
    """Return whether the blocks of a GIF lead to its trailer. Pillow takes truncation for the animation's end."""
    file = io.BytesIO(content)

    def skip_descriptor(length: int, flags_index: int) -> None:
        flags = file.read(length).ljust(length, b"\0")[flags_index]
        file.seek(6 << (flags & 7) if flags & 0x80 else 0, io.SEEK_CUR)

    skip_descriptor(13, 10)
    while (introducer := file.read(1)) not in (b"", b";"):
        if introducer == b",":
            skip_descriptor(9, 8)
        if introducer in (b",", b"!"):
            file.read(1)
            while block_length := int.from_bytes(file.read(1)):
                file.seek(block_length, io.SEEK_CUR)
    return introducer == b";"


def _is_webp_zeroed(content: bytes) -> bool:
    offset = 12
    while chunk_type := content[offset : offset + 4]:
        start = offset + 8
        length = int.from_bytes(content[offset + 4 : start], "little")
        if chunk_type == b"VP8 " and content.find(_ZERO_RUN, start, start + length) >= 0:
            return True
        # Lossless data is Huffman-coded and can have runs of zeros, so only its end is tested.
        if chunk_type == b"VP8L" and content.endswith(_ZERO_RUN, start, start + length):
            return True
        if not any(chunk_type):
            break
        offset = start + (_ANIMATION_FRAME_HEADER_LENGTH if chunk_type == b"ANMF" else length + length % 2)
    return False


def _is_heif_zeroed(content: bytes, image: Image.Image) -> bool:
    """Return whether the pixels depend on a run of zeros in the media data, which may also be padding or metadata."""
    exif = bytes(image.info.get("exif") or b"").removeprefix(b"Exif\0\0")
    exif_start = content.find(exif[:64])
    altered = bytearray(content)
    for start, end in _iterate_zero_runs(content, max(content.find(b"mdat"), 0)):
        if not exif_start <= start < exif_start + len(exif):
            altered[start + 16 : end] = b"\xa5" * (end - start - 16)
    if altered == content:
        return False
    try:
        return parse_header(io.BytesIO(altered)).tobytes() != parse_header(io.BytesIO(content)).tobytes()
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError):
        return True


def _iterate_zero_runs(content: bytes, offset: int) -> Iterator[tuple[int, int]]:
    while (start := content.find(_ZERO_RUN, offset)) >= 0 and (end := _NONZERO_BYTE.search(content, start)):
        offset = end.start()
        yield start, offset
