"""Opening a path, bytes or file object as a seekable file, and naming it in errors."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from PIL import Image, UnidentifiedImageError

from facespot.errors import FacespotError, ImageError
from facespot.imaging.formats import parse_header

EncodedSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


def describe_source(source: object) -> str:
    """Return the name of `source` for error messages.

    Raises:
        ImageError: `source` is not an `EncodedSource` or a PIL image.
    """
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return f"the {len(source):,} bytes given"
    if isinstance(source, Image.Image):
        return getattr(source, "filename", "") or "the PIL image"
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise ImageError(f"expected a path, bytes, a binary file, a PIL image or an array, got {type(source).__name__}")
    return str(getattr(source, "name", None) or "the file object")


def open_source(source: EncodedSource) -> IO[bytes]:
    """Return a new seekable file with the content of `source` at offset 0.

    A seekable file object keeps its position. It is read from there or, if no image starts there, from its start.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        file = Path(source).open("rb")  # noqa: SIM115
        if file.seekable():
            return file
        with file:
            return io.BytesIO(file.read())
    try:
        position = source.tell()
        source.seek(position)
    except (AttributeError, OSError):
        if content := source.read():
            return io.BytesIO(content)
        raise NotImplementedError("the stream is empty or was already read; read it once and pass the bytes") from None
    copy = io.BytesIO(source.read())
    if position and not _is_image(copy):
        source.seek(0)
        copy = io.BytesIO(source.read())
    source.seek(position)
    return copy


@contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Raise whatever a decoder raises in the block as an `ImageError` that starts with `name`."""
    try:
        yield
    except (FacespotError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise ImageError(f"{name}: not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF or PNM image") from error
    except NotImplementedError as error:
        raise ImageError(f"{name}: {error}") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageError(
            f"{name}: exceeds the limit that Pillow applies to this format (PIL.Image.MAX_IMAGE_PIXELS is "
            f"{Image.MAX_IMAGE_PIXELS:,}); raise it, or convert the image to JPEG or PNG"
        ) from error
    except Exception as error:  # decoders raise many types for corrupt files
        reason = getattr(error, "strerror", None) or f"corrupt, truncated or unsupported ({str(error).strip()})"
        raise ImageError(f"{name}: {reason}") from error


def _is_image(file: IO[bytes]) -> bool:
    with suppress(Exception):
        parse_header(file, header_only=True)
        return True
    return False
