"""A quick pass over a video's packets, for what must be known before its first frame is encoded."""

import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av

from facespot.errors import VideoError
from facespot.imaging.limit import MAX_PIXELS
from facespot.video.integrity import is_container_intact
from facespot.video.read import open_video

_MAX_PRIMING_SECONDS = 0.07  # an encoder's priming samples are discarded too, but were never part of the recording


@dataclass(frozen=True)
class VideoSummary:
    """Properties of a whole video file.

    Attributes:
        size: The first frame's upright width and height.
        max_stored_size: The largest width and the largest height of any keyframe, before rotation.
        checksum: The CRC-32 of the main video stream's packets, as 8 hexadecimal digits.
        duration_seconds: From the first frame's start to the last frame's end.
        byte_counts: The size of the packets that play, for each stream index.
        trimmed_stream_indices: The audio streams from which an edit list removes samples.
    """

    size: tuple[int, int]
    max_stored_size: tuple[int, int]
    checksum: str
    duration_seconds: float
    byte_counts: dict[int, int]
    trimmed_stream_indices: frozenset[int]


def format_checksum(checksum: int) -> str:
    return f"{checksum:08x}"


def scan_video(path: str | Path) -> VideoSummary:
    """Demux the whole file, and decode only keyframes, at which the frame size can change.

    Raises:
        VideoError: The file is unreadable, or its structure shows that it is corrupt or truncated.
    """
    with open_video(path, threads=1) as reader:
        if not is_container_intact(reader.path, reader.container.format.name):
            raise VideoError(f"{path}: truncated or corrupt")
        stream_index = reader.stream.index
        geometry = reader.geometry
        frame_rate = float(reader.stream.guessed_rate or 25)
        demuxer_name = reader.container.format.name.split(",")[0]
    sizes = {geometry.stored_size}
    checksum = 0
    packet_count = 0
    times: list[float] = []
    byte_counts: Counter[int] = Counter()
    discarded_seconds: dict[int, float] = {}
    try:
        with av.open(f"file:{path}", "r", demuxer_name) as container:
            decoder = container.streams[stream_index].codec_context
            assert isinstance(decoder, av.VideoCodecContext)
            decoder.options = {"max_pixels": str(MAX_PIXELS)}
            initial_size = None
            for packet in container.demux():
                if not packet.size:
                    continue
                duration = (packet.duration or 0) * float(packet.time_base or 0)
                if packet.is_discard:
                    discarded_seconds[packet.stream_index] = discarded_seconds.get(packet.stream_index, 0) + duration
                else:
                    byte_counts[packet.stream_index] += packet.size
                if packet.stream_index != stream_index:
                    continue
                checksum = zlib.crc32(packet, checksum)
                packet_count += 1
                if packet.pts is not None and not packet.is_discard:
                    time = packet.pts * float(packet.time_base)
                    times = [min([time, *times]), max([time + (duration or 1 / frame_rate), *times])]
                # In an intra-only stream every packet is a keyframe, so one a second is decoded.
                if packet.is_keyframe and (not decoder.codec.intra_only or packet_count % round(frame_rate + 1) == 1):
                    with suppress(av.FFmpegError):  # the reader reports corrupt frames
                        decoder.decode(packet)
                        initial_size = initial_size or (decoder.width, decoder.height)
                        if (decoder.width, decoder.height) != initial_size:
                            sizes.add((decoder.width, decoder.height))
    except av.FFmpegError as error:
        raise VideoError(f"{path}: corrupt after {packet_count} frames ({error.strerror})") from error
    return VideoSummary(
        geometry.size,
        (max(width for width, _ in sizes), max(height for _, height in sizes)),
        format_checksum(checksum),
        times[1] - times[0] if times else packet_count / frame_rate,
        dict(byte_counts),
        frozenset(index for index, seconds in discarded_seconds.items() if seconds > _MAX_PRIMING_SECONDS),
    )
