"""PNG chunks: reading them more tolerantly than Pillow, and encoding 16-bit color, which Pillow cannot."""

import io
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFile, PngImagePlugin

Chunk = tuple[bytes, bytes]
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
XMP_KEYWORD = b"XML:com.adobe.xmp"
_RAW_EXIF_KEYWORD = b"Raw profile type exif"
_IMAGE_CHUNK_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT")
_COLOR_CHUNK_LENGTHS = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"cICP": 4}
_METADATA_CHUNK_TYPES = (b"eXIf", b"pHYs", b"iCCP", b"tEXt", b"zTXt", b"iTXt", *_COLOR_CHUNK_LENGTHS)
_MAX_METADATA_BYTES = 1 << 24
_FILTER_BAND_BYTES = 1 << 20
_UP_FILTER = 2
_PAETH_FILTER = 4


def open_png(file: IO[bytes], *, header_only: bool = False) -> ImageFile.ImageFile:
    """Open a PNG whose metadata may be corrupt, too large for Pillow, or stored after the pixels.

    Args:
        header_only: Skip the image data. The result cannot be decoded.

    Returns:
        The image. `info["color_chunks"]` has the chunks that substitute for an ICC profile.

    Raises:
        OSError: A chunk of image data is truncated or fails its checksum.
    """
    file_length = file.seek(0, io.SEEK_END)
    offset = file.seek(len(PNG_SIGNATURE))
    parts = [PNG_SIGNATURE]
    info: dict[str, Any] = {"color_chunks": {}}
    while len(header := file.read(8)) == 8 and (chunk_type := header[4:]) != b"IEND" and chunk_type.isalpha():
        length = int.from_bytes(header[:4])
        if header_only and chunk_type in (b"IDAT", b"fcTL", b"fdAT", b"acTL"):
            pass
        elif chunk_type in _IMAGE_CHUNK_TYPES or chunk_type in _METADATA_CHUNK_TYPES:
            data = file.read(min(length, file_length))
            checksum = file.read(4)
            expected_checksum = zlib.crc32(data, zlib.crc32(chunk_type)).to_bytes(4)
            is_intact = len(data) == length and expected_checksum.startswith(checksum)
            if chunk_type in _IMAGE_CHUNK_TYPES:
                if not is_intact:
                    raise OSError(
                        f"the {chunk_type.decode()} chunk at byte {offset:,} is truncated or fails its checksum"
                    )
                parts += [header, data, expected_checksum]
            elif is_intact:
                with suppress(ValueError, IndexError, struct.error, zlib.error):
                    _parse_metadata(chunk_type, data, info)
        offset = file.seek(offset + 12 + length)
    # Pillow decodes the image to search for an eXIf chunk unless one precedes the image data.
    parts.insert(4, _format_chunks([(b"eXIf", info.pop("exif", b""))]))
    parts.append(_format_chunks([(b"IDAT", b"")] * header_only + [(b"IEND", b"")]))
    image = PngImagePlugin.PngImageFile(io.BytesIO(b"".join(parts)))
    image.info.update(info.items())
    return image


def encode_16_bit_png(pixels: NDArray[np.uint16], chunks: Iterable[Chunk] = (), compress_level: int = 3) -> bytes:
    """Encode RGB or RGBA `pixels` (H, W, C) with the metadata `chunks`. Above level 3, a slower filter is used."""
    height, width, channel_count = pixels.shape
    filter_type = _PAETH_FILTER if compress_level > 3 else _UP_FILTER
    compressor = zlib.compressobj(compress_level)
    row_count = max(1, _FILTER_BAND_BYTES // pixels[0].nbytes)
    compressed = []
    for top in range(0, height, row_count):
        band = np.pad(pixels[max(top - 1, 0) : top + row_count], ((top == 0, 0), (1, 0), (0, 0)))
        samples = np.ascontiguousarray(band, ">u2").view(np.uint8)
        predicted = _predict_paeth(samples) if filter_type == _PAETH_FILTER else samples[:-1, 1:]
        residuals = (samples[1:, 1:] - predicted).reshape(len(predicted), -1)
        compressed.append(compressor.compress(np.insert(residuals, 0, filter_type, axis=1).tobytes()))
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if channel_count == 3 else 6, 0, 0, 0)
    image_data = b"".join([*compressed, compressor.flush()])
    return PNG_SIGNATURE + _format_chunks([(b"IHDR", header), *chunks, (b"IDAT", image_data), (b"IEND", b"")])


def _predict_paeth(samples: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the Paeth predictor (H, W, C) of `samples` (H + 1, W + 1, C), which start with a row and column before."""
    left = samples[1:, :-1]
    above = samples[:-1, 1:]
    corner = samples[:-1, :-1]
    estimate = left.astype(np.int16) + above - corner
    left_error, above_error, corner_error = (np.abs(estimate - neighbor) for neighbor in (left, above, corner))
    is_left_nearest = left_error <= np.minimum(above_error, corner_error)
    return np.where(is_left_nearest, left, np.where(above_error <= corner_error, above, corner))


def _format_chunks(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(
        len(data).to_bytes(4) + chunk_type + data + zlib.crc32(data, zlib.crc32(chunk_type)).to_bytes(4)
        for chunk_type, data in chunks
    )


def _parse_metadata(chunk_type: bytes, data: bytes, info: dict[str, Any]) -> None:
    """Store a chunk's content in `info` under Pillow's key. Only the first chunk of each type is decompressed."""
    keyword, _, text = data.partition(b"\0")
    if chunk_type == b"eXIf":
        info["exif"] = data
    elif chunk_type == b"pHYs":
        x_density, y_density, is_metric = struct.unpack(">IIB", data)
        info.update(
            {"dpi": (x_density * 0.0254, y_density * 0.0254)} if is_metric else {"aspect": (x_density, y_density)}
        )
    elif chunk_type in _COLOR_CHUNK_LENGTHS:
        if len(data) == _COLOR_CHUNK_LENGTHS[chunk_type]:
            info["color_chunks"][chunk_type] = data
    elif chunk_type == b"iCCP" and "icc_profile" not in info:
        info["icc_profile"] = None
        info["icc_profile"] = _decompress_metadata(text[1:])
    elif keyword == XMP_KEYWORD and "xmp" not in info:
        info["xmp"] = b""
        info["xmp"] = _decode_text(chunk_type, text)
    elif keyword == _RAW_EXIF_KEYWORD and "exif" not in info:  # ImageMagick's: three header lines, then hexadecimal
        info["exif"] = b""
        info["exif"] = bytes.fromhex(_decode_text(chunk_type, text).split(b"\n", 3)[3].decode())


def _decode_text(chunk_type: bytes, data: bytes) -> bytes:
    if chunk_type == b"iTXt":
        text = data[2:].split(b"\0", 2)[2]
        return _decompress_metadata(text) if data[0] else text
    return _decompress_metadata(data[1:]) if chunk_type == b"zTXt" else data


def _decompress_metadata(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, _MAX_METADATA_BYTES)
