"""Writing a copy of a video with edited frames. Only what a viewer sees or hears is copied."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from facespot.atomic import PARTIAL_SUFFIX, replace_atomically
from facespot.errors import OutputError, VideoError
from facespot.video.audio import add_audio_streams, select_usable_streams
from facespot.video.encoder import VideoEncoder
from facespot.video.projection import create_projection_boxes, insert_projection_boxes
from facespot.video.read import VideoReader
from facespot.video.scan import VideoSummary
from facespot.video_formats import VIDEO_CONTAINERS

logger = logging.getLogger(__name__)

# Receives the decoded frames and `VideoEncoder.convert_frame`, and yields converted frames with the same timing.
FrameEditor = Callable[[Iterator[av.VideoFrame], Callable[[av.VideoFrame], av.VideoFrame]], Iterator[av.VideoFrame]]

_SIDE_DATA_SAMPLING_INTERVAL = 30  # frames; reading side data leaves a frame to the garbage collector
_DROPPED_SIDE_DATA = {
    "A53_CC": "closed captions",
    "MASTERING_DISPLAY_METADATA": "HDR mastering metadata",
    "DOVI_METADATA": "Dolby Vision metadata",
}


def get_container_format(output_path: Path) -> str:
    """Return FFmpeg's name of the format for `output_path`'s suffix, or raise `OutputError`."""
    if output_path.suffix.lower() not in VIDEO_CONTAINERS:
        raise OutputError(f"{output_path}: cannot write video in this format; use one of {' '.join(VIDEO_CONTAINERS)}")
    return VIDEO_CONTAINERS[output_path.suffix.lower()]


def write_video(
    reader: VideoReader,
    summary: VideoSummary,
    output_path: Path,
    edit_frames: FrameEditor,
    *,
    audio: bool = True,
    quality: int | None = None,
    threads: int | None = None,
) -> None:
    """Encode the frames that `edit_frames` yields, atomically, and log a warning about content that is not kept.

    Args:
        summary: The result of `scan_video` for `reader`'s file.
        audio: Keep the audio streams.
        quality, threads: As for `VideoEncoder`.
    """
    format_name = get_container_format(output_path)
    projection_boxes = create_projection_boxes(reader.stream)
    try:
        with replace_atomically(output_path) as partial_path:
            intermediate_path = partial_path.with_suffix(f".mp4{PARTIAL_SUFFIX}")
            try:
                if projection_boxes:
                    output = av.open(f"file:{intermediate_path}", "w", "mov" if format_name == "mov" else "mp4")
                else:
                    output = _open_output(partial_path, format_name)
                with output:
                    _encode_streams(output, format_name, reader, summary, edit_frames, audio, quality, threads)
                if projection_boxes:
                    insert_projection_boxes(intermediate_path, projection_boxes)
                    _remux_file(intermediate_path, partial_path, format_name)
            finally:
                intermediate_path.unlink(missing_ok=True)
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(output_path)) from error
        raise OutputError(f"{output_path}: cannot be encoded ({error.strerror})") from error


def _open_output(path: Path, format_name: str) -> OutputContainer:
    """Open an output whose index precedes its media data, so that it can play while it downloads."""
    if format_name in ("mp4", "mov"):
        options = {"movflags": "+faststart", "strict": "unofficial"}  # the projection boxes are unofficial
    else:
        options = {"cues_to_front": "1"}
    return av.open(f"file:{path}", "w", format_name, container_options=options)


def _encode_streams(
    output: OutputContainer,
    format_name: str,
    reader: VideoReader,
    summary: VideoSummary,
    edit_frames: FrameEditor,
    audio: bool,
    quality: int | None,
    threads: int | None,
) -> None:
    timestamp_offset = _compute_start_timestamp(reader, select_usable_streams(reader, summary) if audio else [])
    encoder = VideoEncoder(output, reader, summary, format_name, timestamp_offset, quality, threads)
    start_seconds = timestamp_offset * reader.time_base
    format_names = {format_name, output.format.name}
    audio_writers = add_audio_streams(output, reader, summary, start_seconds, format_names) if audio else {}
    output.start_encoding()
    dropped = _list_dropped_streams(reader, summary, set(audio_writers) if audio else None)

    def write_audio(packet: av.Packet[Any]) -> None:
        if packet.stream_index in audio_writers:
            try:
                audio_writers[packet.stream_index].write(packet)
            except av.FFmpegError as error:
                if isinstance(error, OSError):  # the reader would report a full disk as a corrupt source
                    raise OSError(error.errno, error.strerror) from error
                raise VideoError(f"{reader.path}: the audio is corrupt ({error.strerror})") from error

    def inspect_frames() -> Iterator[av.VideoFrame]:
        for index, frame in enumerate(reader.read_frames(write_audio)):
            if index % _SIDE_DATA_SAMPLING_INTERVAL == 0:
                dropped.update(text for name, text in _DROPPED_SIDE_DATA.items() if frame.side_data.get(name))
            if frame.width > encoder.size[0] or frame.height > encoder.size[1]:
                dropped.add("the resolution of frames larger than {} x {}".format(*encoder.size))
            yield frame

    for frame in edit_frames(inspect_frames(), encoder.convert_frame):
        encoder.write(frame)
    encoder.write(None)
    for audio_writer in audio_writers.values():
        audio_writer.write(None)
    if reader.has_transparency:
        dropped.add("transparency (transparent pixels are black)")
    if dropped:
        logger.warning("%s: the copy does not keep %s", reader.path, ", ".join(sorted(dropped)))


def _compute_start_timestamp(reader: VideoReader, audio_streams: list[av.AudioStream]) -> int:
    """Return the video timestamp at which the first copied stream starts. Audio before time 0 is priming."""
    video_start = reader.first_frame.pts or 0
    audio_starts = [
        round(Fraction(stream.start_time * stream.time_base.num, stream.time_base.den) / reader.time_base)
        for stream in audio_streams
        if stream.start_time is not None
    ]
    return min([video_start, *(max(start, min(video_start, 0)) for start in audio_starts)])


def _list_dropped_streams(reader: VideoReader, summary: VideoSummary, kept_audio_indices: set[int] | None) -> set[str]:
    """Describe the streams that a viewer could miss. `kept_audio_indices` is None if audio was not requested."""
    dropped = set()
    for stream in reader.container.streams:
        if stream.index == reader.stream.index or stream.index not in summary.byte_counts:
            continue
        if stream.type in ("video", "subtitle") or (
            stream.type == "audio" and kept_audio_indices is not None and stream.index not in kept_audio_indices
        ):
            dropped.add(f"{stream.type} stream {stream.index}")
    is_spherical = "spherical" in reader.stream.codec_context.coded_side_data
    if is_spherical and b"sv3d" not in create_projection_boxes(reader.stream):
        dropped.add("the 360-degree projection")
    return dropped


def _remux_file(source_path: Path, output_path: Path, format_name: str) -> None:
    with av.open(f"file:{source_path}", "r", "mp4") as source, _open_output(output_path, format_name) as output:
        streams = [output.add_stream_from_template(stream, opaque=True) for stream in source.streams]
        for source_stream, stream in zip(source.streams, streams, strict=True):
            stream.disposition = source_stream.disposition
            if source_stream.language:
                stream.metadata["language"] = source_stream.language
            if isinstance(stream, av.VideoStream) and source_stream.name == "hevc" and format_name != "matroska":
                stream.codec_context.codec_tag = "hvc1"
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream_index]
                output.mux(packet)
