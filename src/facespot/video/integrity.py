"""Structural checks for truncated and zero-filled containers, which FFmpeg reads as shorter videos without an error."""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_MATROSKA_SEGMENT_ID = 0x18538067
_MATROSKA_CLUSTER_ID = 0x1F43B675
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_BROADCAST_FLAG = 1
_MAX_ASF_HEADER_SIZE = 1 << 16
_ZERO_TAIL_SIZE = 4096  # longer than the padding that these formats allow


def is_container_intact(path: Path, format_name: str) -> bool:
    """Return False if the structure of the file, which FFmpeg's demuxer `format_name` reads, shows missing data."""
    check = _CHECKS.get(format_name.split(",")[0])
    if check is None:
        return True
    with path.open("rb") as file:
        return check(file, path.stat().st_size)


def _check_matroska(file: BinaryIO, file_size: int) -> bool:
    """Walk the EBML elements down to the blocks. A live recording's segment and clusters have an unknown size."""
    position = 0
    end = file_size
    while position < end:
        file.seek(position)
        header = file.read(12)
        id_length = 9 - header[0].bit_length()
        if id_length > 4 or len(header) <= id_length or not header[id_length]:
            return False
        size_length = 9 - header[id_length].bit_length()
        element_id = int.from_bytes(header[:id_length])
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        position += id_length + size_length
        if size == unknown_size:
            continue
        if position + size > file_size:
            return False
        if element_id == _MATROSKA_SEGMENT_ID and size:
            end = position + size
        elif element_id != _MATROSKA_CLUSTER_ID:
            position += size
    return True


def _check_avi(file: BinaryIO, file_size: int) -> bool:
    """Walk the RIFF chunks. An AVI that was written to a pipe has placeholders for its lists' sizes."""
    position = 0
    declared_end = 0
    while position + 8 <= file_size:
        file.seek(position)
        chunk_id, size = struct.unpack("<4sI", file.read(8))
        if not chunk_id.replace(b" ", b"").isalnum():
            return position >= declared_end > 0
        if chunk_id in (b"RIFF", b"LIST"):
            if size not in (0, 0xFFFFFFFF):
                declared_end = max(declared_end, position + 8 + size)
            position += 12
        else:
            declared_end = max(declared_end, position + 8 + size)
            position += 8 + size + size % 2
    return declared_end <= file_size


def _check_flv(file: BinaryIO, file_size: int) -> bool:
    """The file ends with the size of its last tag, whose header repeats that size."""
    file.seek(file_size - 4)
    tag_size = int.from_bytes(file.read(4))
    if not 11 <= tag_size <= file_size - 4:
        return False
    file.seek(file_size - 4 - tag_size + 1)
    return int.from_bytes(file.read(3)) == tag_size - 11


def _check_asf(file: BinaryIO, file_size: int) -> bool:
    header = file.read(_MAX_ASF_HEADER_SIZE)
    position = header.find(_ASF_FILE_PROPERTIES_GUID)
    if position < 0 or position + 92 > len(header) or header[position + 88] & _ASF_BROADCAST_FLAG:
        return True
    declared_size = int.from_bytes(header[position + 40 : position + 48], "little")
    return declared_size <= file_size and _has_data_at_end(file, file_size, 16 * _ZERO_TAIL_SIZE)


def _check_ogg(file: BinaryIO, file_size: int) -> bool:
    """The last page is complete."""
    file.seek(max(0, file_size - 65536))
    tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    return (
        len(page) > 27 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]]) and any(tail[-_ZERO_TAIL_SIZE:])
    )


def _has_data_at_end(file: BinaryIO, file_size: int, tail_size: int = _ZERO_TAIL_SIZE) -> bool:
    file.seek(max(0, file_size - tail_size))
    return any(file.read())


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "matroska": _check_matroska,
    "avi": _check_avi,
    "flv": _check_flv,
    "asf": _check_asf,
    "ogg": _check_ogg,
    **dict.fromkeys(("mpegts", "mpeg", "mpegvideo", "mxf", "mjpeg", "jpeg_pipe", "h264", "hevc"), _has_data_at_end),
}
