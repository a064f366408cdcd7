"""A JPEG reader without Pillow's pixel limit, which rejects missing image data and accepts a missing end marker."""

import io
import re
import struct
from collections.abc import Iterator
from typing import IO, Any

from PIL import JpegImagePlugin

_START_OF_SCAN = 0xDA
_HUFFMAN_TABLES = 0xC4
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_HUFFMAN_DCT_FRAMES = (0xC0, 0xC1, 0xC2)
_END_OF_IMAGE = b"\xff\xd9"
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_ZERO_RUN = bytes(256)
_MISSING_DATA_VALUES = frozenset((127, 128))  # libjpeg decodes missing blocks as mid-gray; CMYK is inverted
# Arbitrary entropy-coded data, with each restart marker so that a decoder that expects one reads on.
_FILLER = b"".join(bytes(range(37, 250, 7)) + bytes([0xFF, marker]) for marker in range(0xD0, 0xD8)) * 2


class JpegFile(JpegImagePlugin.JpegImageFile):
    """A Pillow plugin for the main image of a JPEG or MPO file. It is not registered with Pillow."""

    is_validated = True

    def _open(self) -> None:
        """Let Pillow parse a copy of the header that declares one pixel, then set the real size."""
        file = self.fp
        assert file is not None
        size_offset = 0
        for marker, start, _ in _iterate_segments(file):
            if marker in _START_OF_FRAME:
                size_offset = start + 1
            elif marker == _START_OF_SCAN:
                break
        else:
            raise SyntaxError("the file ends before its image data")
        self._header_length = file.tell()
        file.seek(0)
        header = bytearray(file.read(self._header_length))
        height, width = struct.unpack_from(">HH", header, size_offset)
        struct.pack_into(">HH", header, size_offset, 1, 1)
        self.fp = io.BytesIO(header)
        super()._open()
        self.fp = file
        self._size = width, height
        self.tile = [tile._replace(extents=tile.extents and (0, 0, width, height)) for tile in self.tile]

    def load(self) -> Any:
        """Decode the image. libjpeg only warns of missing data, and Pillow discards its warnings."""
        if not self.tile or not self.is_validated:
            return super().load()
        assert self.fp is not None
        self.fp.seek(0)
        content = self.fp.read()
        if content.find(_ZERO_RUN, self._header_length) >= 0:
            _reject_zeroed_scans(content)
        if not content.endswith(_END_OF_IMAGE) and content.find(_END_OF_IMAGE, self._header_length) < 0:
            _require_complete_scans(content[: len(content.rstrip(b"\0")) + 2].rstrip(b"\xff"))
            content += _END_OF_IMAGE
        self.fp = io.BytesIO(content)
        self.decodermaxblock = len(content)
        pixel_access = super().load()
        last_pixel = self.getpixel((self.width - 1, self.height - 1))
        if _MISSING_DATA_VALUES.issuperset(last_pixel if isinstance(last_pixel, tuple) else [last_pixel]):
            _require_complete_scans(content[: content.index(_END_OF_IMAGE, self._header_length)].rstrip(b"\xff"))
        return pixel_access


def _iterate_segments(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """Yield the marker and the payload's start and end offsets of each segment up to the end of the image."""
    while byte := file.read(1):
        while byte == b"\xff" and (marker := file.read(1)) != b"\xff":
            if marker == _END_OF_IMAGE[1:]:
                return
            if marker >= b"\xc0" and not b"\xd0" <= marker <= b"\xd8":
                length = max(int.from_bytes(file.read(2)) - 2, 0)
                end = file.seek(length, io.SEEK_CUR)
                yield marker[0], end - length, end
            break


def _reject_zeroed_scans(content: bytes) -> None:
    """Raise `OSError` if a scan contains a run of zero bytes that its Huffman tables cannot plausibly produce.

    Zero bits repeat each table's first symbol. That describes a flat area if the symbol is end-of-block in every AC
    table, or if the scan has DC coefficients only.
    """
    file = io.BytesIO(content)
    first_symbols: dict[int, bytes] = {}
    for marker, start, end in _iterate_segments(file):
        if marker in _START_OF_FRAME and marker not in _HUFFMAN_DCT_FRAMES:
            return
        while marker == _HUFFMAN_TABLES and start < end:
            first_symbols[content[start]] = content[start + 17 : start + 18]
            start += 17 + sum(content[start + 1 : start + 17])
        if marker != _START_OF_SCAN:
            continue
        match = _END_OF_SCAN.search(content, end)
        scan_end = file.seek(match.start() if match else len(content))
        first_coefficient, last_coefficient = content[end - 3 : end - 1]
        symbols = {first_symbols.get(0x10 | tables & 0x0F) for tables in content[start + 2 : end - 3 : 2]}
        can_be_flat = last_coefficient == 0 or (first_coefficient == 0 and symbols == {b"\0"})
        if not can_be_flat and (offset := content.find(_ZERO_RUN, end, scan_end)) >= 0:
            if content[offset:scan_end].strip(b"\0\xff"):
                raise OSError(f"the image data is zeroed from byte {offset:,}")
            _require_complete_scans(content[: offset + 2])  # some encoders pad the last scan with zeros


def _require_complete_scans(content: bytes) -> None:
    """Raise `OSError` if the pixels depend on what follows `content`, a JPEG without its end marker."""
    decoded = []
    for suffix in (b"", _FILLER):
        image = JpegFile(io.BytesIO(content + suffix + _END_OF_IMAGE))
        image.is_validated = False
        decoded.append(hash(image.tobytes()))
    if decoded[0] != decoded[1]:
        raise OSError(f"the image data ends early, at byte {len(content):,}")
