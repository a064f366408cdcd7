"""Decoding a video file. Corrupt or missing data is an error, never a skipped frame."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from facespot.errors import VideoError
from facespot.imaging.limit import MAX_PIXELS
from facespot.video.geometry import Geometry, reformat_frame
from facespot.video.integrity import is_container_intact

# Only self-contained formats: a playlist could refer to other files or to the network.
_DEMUXERS = (
    "mov,matroska,webm,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,rm,wtv,nut,ivf,"
    "yuv4mpegpipe,mjpeg,mpjpeg,jpeg_pipe,mpegvideo,m4v,h264,hevc"
)
_STILL_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's native decoders ignore WebM's alpha channel
_COLOR_TAG_NAMES = ("colorspace", "color_range", "color_primaries", "color_trc")
_CONVERTIBLE_COLORSPACES = frozenset((1, 2, 4, 5, 6, 7, 9))  # the YUV matrices that libswscale implements
_BT2020_COLORSPACE = 9
_DEFAULT_FRAME_RATE = 25
_MAX_TIMESTAMP_REGRESSION_SECONDS = 1
_DURATION_TOLERANCE_SECONDS = {"mxf": 0.01, "flv": 1.0, "asf": 1.0, "rm": 1.0, "ivf": 1.0, "nut": 1.0}


class VideoReader:
    """An open video file, whose frames can be read once.

    Attributes:
        stream: The main video stream.
        audio_streams: The audio streams that play with it.
        decoder: The decoder that `decode_packet` uses. Flush it after a seek.
        color_tags: The first frame's matrix, range, primaries and transfer function, under PyAV's names.
        checksum: The CRC-32 of the video packets that have been demuxed.
        has_transparency: A decoded frame had pixels that were not opaque. They are composited over black.
    """

    def __init__(self, path: Path, container: InputContainer, threads: int | None = None) -> None:
        self.path = path
        self.container = container
        self.stream = _select_main_stream(path, container)
        self.audio_streams = _select_audio_streams(container, self.stream)
        self.time_base = Fraction(self.stream.time_base.num, self.stream.time_base.den)
        self.decoder = _create_decoder(self.stream, threads)
        self.color_tags: dict[str, int] = {}
        self.checksum = 0
        self.has_transparency = False
        self._crop_margins = self.stream.codec_context.coded_side_data.get("frame_cropping")
        self._start_seconds = (container.start_time or 0) / av.time_base
        self._pending_audio: list[av.Packet[Any]] = []
        self._on_audio: Callable[[av.Packet[Any]], object] = self._pending_audio.append
        self._frames = self._decode_frames()
        self.first_frame = next(self._frames)
        self.geometry = Geometry.from_frame(self.first_frame, float(self.stream.sample_aspect_ratio or 1))

    def read_frames(self, on_audio: Callable[[av.Packet[Any]], object] = lambda _: None) -> Iterator[av.VideoFrame]:
        """Return the frames in presentation order. `on_audio` receives each audio packet as it is demuxed.

        Raises:
            VideoError: During iteration, after the intact frames, if the file is corrupt or truncated.
        """
        self._on_audio = on_audio
        for packet in self._pending_audio:
            on_audio(packet)
        return chain([self.first_frame], self._frames)

    def close(self) -> None:
        """Release the decoder's threads. If the garbage collector did so in a forked process, it would deadlock."""
        self._frames.close()
        del self.decoder, self.stream, self.audio_streams, self._pending_audio, self._on_audio

    def get_time(self, frame: av.VideoFrame) -> float:
        """Return `frame`'s presentation time in seconds from the start of the file."""
        assert frame.pts is not None
        return self.convert_timestamp(frame.pts)

    def convert_timestamp(self, timestamp: int) -> float:
        """Convert a timestamp of the video stream to seconds from the start of the file."""
        return round(timestamp * self.time_base.numerator / self.time_base.denominator - self._start_seconds, 6)

    def decode_packet(self, packet: av.Packet[Any] | None) -> list[av.VideoFrame]:
        """Decode a packet of `stream`, or flush with None. The frames contain only what a player displays."""
        return [self._normalize_frame(frame) for frame in self.decoder.decode(packet)]

    def _normalize_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        frame.time_base = self.time_base
        self.color_tags = self.color_tags or {name: getattr(frame, name) for name in _COLOR_TAG_NAMES}
        if not frame.format.is_rgb and frame.colorspace not in _CONVERTIBLE_COLORSPACES:
            # An approximation that is enough for inference. The output's samples and `color_tags` are not converted.
            frame.colorspace = _BT2020_COLORSPACE
        if self._crop_margins:
            top, bottom, left, right = struct.unpack("<4I", self._crop_margins)
            if top + bottom < frame.height and left + right < frame.width:
                frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = top, bottom, left, right
                frame.apply_cropping(unaligned=True)
                frame.make_writable()
        if frame.format.has_palette or frame.format.components[-1].is_alpha:
            rgba = reformat_frame(frame, frame.width, frame.height, "rgba")
            pixels = rgba.to_ndarray()
            if pixels[..., 3].min() < 255:
                self.has_transparency = True
                rgba.make_writable()
                pixels = rgba.to_ndarray()
                pixels[..., :3] = pixels[..., :3] * pixels[..., 3:].astype(np.uint16) // 255
                return reformat_frame(rgba, frame.width, frame.height, "rgb24")
        return frame

    def _decode_frames(self) -> Generator[av.VideoFrame]:
        frame_count = 0
        packet_count = 0
        end_seconds = 0.0
        last_timestamp = None
        expected_timestamp = 0
        default_duration = max(1, round(1 / float((self.stream.guessed_rate or _DEFAULT_FRAME_RATE) * self.time_base)))
        audio_indices = {stream.index for stream in self.audio_streams}
        try:
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    end_seconds = max(end_seconds, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
                is_audio = packet.stream_index in audio_indices and packet.size > 0
                if not is_audio and packet.stream is not self.stream:
                    continue
                if packet.is_corrupt:
                    raise VideoError(f"{self.path}: corrupt or truncated after {frame_count} frames")
                if is_audio:
                    self._on_audio(packet)
                    continue
                if packet.size:
                    packet_count += 1
                    self.checksum = zlib.crc32(packet, self.checksum)
                elif packet.dts is not None:  # an empty packet repeats a frame, but would flush the decoder
                    continue
                for frame in self.decode_packet(packet):
                    if frame.is_corrupt:
                        raise VideoError(f"{self.path}: corrupt after {frame_count} frames")
                    last_timestamp = self._resolve_timestamp(frame, last_timestamp, expected_timestamp)
                    frame.pts = last_timestamp
                    expected_timestamp = last_timestamp + (frame.duration or default_duration)
                    end_seconds = max(end_seconds, expected_timestamp * float(self.time_base))
                    frame_count += 1
                    yield frame
        except av.FFmpegError as error:
            raise VideoError(f"{self.path}: corrupt after {frame_count} frames ({error.strerror})") from error
        if not frame_count or self._is_truncated(packet_count, end_seconds):
            raise VideoError(f"{self.path}: truncated or corrupt; only {frame_count} frames can be decoded")

    def _resolve_timestamp(self, frame: av.VideoFrame, last_timestamp: int | None, expected_timestamp: int) -> int:
        """Return `frame`'s timestamp, or `expected_timestamp` if it has none, at least one tick after the last."""
        timestamp = frame.best_effort_timestamp
        if timestamp is None or (self.container.format.name == "avi" and self.decoder.has_b_frames):
            return expected_timestamp  # AVI stores only the decoding order
        if last_timestamp is None:
            return timestamp
        if (last_timestamp - timestamp) * self.time_base > _MAX_TIMESTAMP_REGRESSION_SECONDS:
            raise VideoError(f"{self.path}: timestamps jump backward, as in concatenated files; remux it first")
        return max(timestamp, last_timestamp + 1)

    def _is_truncated(self, packet_count: int, end_seconds: float) -> bool:
        format_name = self.container.format.name
        if "mp4" in format_name:
            return packet_count < sum(entry.size > 0 for entry in self.stream.index_entries)
        tolerance = _DURATION_TOLERANCE_SECONDS.get(format_name)
        declares_duration = tolerance is not None and self.container.duration_estimation_method == "stream"
        if declares_duration and end_seconds + (tolerance or 0) < (self.container.duration or 0) / av.time_base:
            return True
        return not is_container_intact(self.path, format_name)


@contextmanager
def open_video(path: str | Path, threads: int | None = None) -> Iterator[VideoReader]:
    """Open a video file and decode its first frame.

    Args:
        threads: The decoder's thread count. None lets FFmpeg choose.

    Raises:
        VideoError: `path` is missing, or contains no video that can be decoded.
    """
    if Path(path).exists() and not Path(path).is_file():
        raise VideoError(f"{path}: not a regular file")
    options = {"protocol_whitelist": "file", "format_whitelist": _DEMUXERS}
    try:
        container = av.open(f"file:{path}", container_options=options)
    except av.FFmpegError as error:
        reason = error.strerror if isinstance(error, OSError) else "not a video in a supported format, or corrupt"
        raise VideoError(f"{path}: {reason}") from error
    with container, closing(VideoReader(Path(path), container, threads)) as reader:
        yield reader


def _select_main_stream(path: Path, container: InputContainer) -> av.VideoStream:
    """Prefer a moving image to a still, then the largest frame, then the default stream."""
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & _STILL_DISPOSITIONS and stream.codec_context is not None
    ]
    if not streams:
        raise VideoError(f"{path}: contains no video stream that can be decoded")
    return max(
        streams,
        key=lambda stream: (
            stream.frames != 1,
            stream.codec_context.width * stream.codec_context.height,
            bool(stream.disposition & Disposition.default),
        ),
    )


def _select_audio_streams(container: InputContainer, video_stream: av.VideoStream) -> list[av.AudioStream]:
    """In a broadcast recording with several programs, only the video's own program plays."""
    for program in container.programs:
        if any(stream.index == video_stream.index for stream in program.streams):
            return [stream for stream in program.streams if isinstance(stream, av.AudioStream)]
    return list(container.streams.audio)


def _create_decoder(stream: av.VideoStream, threads: int | None) -> av.VideoCodecContext:
    decoder = stream.codec_context
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if has_alpha and decoder.name in _ALPHA_DECODERS:
        alpha_decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        assert isinstance(alpha_decoder, av.VideoCodecContext)
        decoder = alpha_decoder
    decoder.thread_type = "AUTO"
    decoder.thread_count = threads or 0
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    return decoder
