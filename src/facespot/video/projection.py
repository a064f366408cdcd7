"""Keeping a 360-degree or stereoscopic video's projection.

PyAV cannot attach this metadata to an encoded stream, but keeps it in a remux. So it is inserted into an intermediate
MP4 file, as the boxes of Google's Spherical Video V2 specification, and that file is remuxed.
"""

import struct
from pathlib import Path

import av

_EQUIRECTANGULAR_PROJECTIONS = (0, 2)  # values of AVSphericalProjection: whole, and a tile
_CUBEMAP_PROJECTION = 1
_STEREO_MODES = {1: 2, 2: 1}  # from AVStereo3DType to `st3d`: side by side, and top and bottom
_SAMPLE_ENTRY_PATH = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")


def create_projection_boxes(stream: av.VideoStream) -> bytes:
    """Return the `st3d` and `sv3d` boxes that describe `stream`, or no bytes for a flat or unsupported projection."""
    side_data = stream.codec_context.coded_side_data
    boxes = b""
    if stereo_mode := _STEREO_MODES.get(struct.unpack_from("i", side_data.get("stereo_3d", bytes(4)))[0]):
        boxes += _pack_box(b"st3d", bytes(4), bytes([stereo_mode]))
    if "spherical" not in side_data:
        return boxes
    projection, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", side_data["spherical"])
    if projection in _EQUIRECTANGULAR_PROJECTIONS:
        mapping = _pack_box(b"equi", struct.pack(">5I", 0, top, bottom, left, right))
    elif projection == _CUBEMAP_PROJECTION:
        mapping = _pack_box(b"cbmp", struct.pack(">3I", 0, 0, padding))
    else:
        return boxes
    pose = _pack_box(b"prhd", struct.pack(">4i", 0, yaw, pitch, roll))
    return boxes + _pack_box(b"sv3d", _pack_box(b"svhd", bytes(5)), _pack_box(b"proj", pose, mapping))


def insert_projection_boxes(path: Path, boxes: bytes) -> None:
    """Append `boxes` to the first track's sample entry, in an MP4 file whose `moov` box follows its media data."""
    with path.open("r+b") as file:
        position = 0
        ancestors = []
        for box_type in _SAMPLE_ENTRY_PATH:
            while True:
                file.seek(position)
                size, actual_type, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
                if actual_type == box_type:
                    break
                position += large_size if size == 1 else size
            ancestors.append(position)
            position += 8
        ancestors.append(position + 8)  # the sample entry follows `stsd`'s version and entry count
        for position in ancestors:
            file.seek(position)
            size = int.from_bytes(file.read(4))
            file.seek(position)
            file.write((size + len(boxes)).to_bytes(4))
        file.seek(position + size)
        remainder = file.read()
        file.seek(position + size)
        file.write(boxes + remainder)


def _pack_box(box_type: bytes, *contents: bytes) -> bytes:
    payload = b"".join(contents)
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload
