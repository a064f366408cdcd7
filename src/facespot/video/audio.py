"""Writing a video's audio streams: copied if possible, and otherwise encoded again."""

from __future__ import annotations

import io
import logging
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer

from facespot.errors import VideoError
from facespot.video.read import VideoReader
from facespot.video.scan import VideoSummary

logger = logging.getLogger(__name__)

_BIT_RATE_RANGE = (24_000, 96_000)  # for each channel
_BIT_RATE_RATIO = 1.5  # to the source's
_FALLBACK_SAMPLE_RATE = 48000
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
# Fill gaps in the timestamps with silence and drop overlaps, so that the audio stays synchronized.
_RESAMPLER_OPTIONS = {"async": "1", "min_hard_comp": "0.02"}


class AudioCopier:
    """Muxes one stream's packets unchanged, but `start_seconds` earlier."""

    def __init__(self, output: OutputContainer, source_stream: av.AudioStream, start_seconds: Fraction) -> None:
        self.stream = output.add_stream_from_template(source_stream, opaque=True)
        self._output = output
        self._offset = round(start_seconds / Fraction(source_stream.time_base.num, source_stream.time_base.den))
        self._last_timestamp: int | None = None

    def write(self, packet: av.Packet[Any] | None) -> None:
        if packet is None or (timestamp := packet.dts if packet.pts is None else packet.pts) is None:
            return
        if self._last_timestamp is not None:  # a muxer rejects timestamps that do not increase
            timestamp = max(timestamp, self._last_timestamp + 1)
        self._last_timestamp = timestamp
        packet.pts = timestamp - self._offset
        packet.dts = packet.pts
        packet.stream = self.stream
        self._output.mux(packet)


class AudioTranscoder:
    """Decodes one stream, which drops the samples that an edit list removes, and encodes it as AAC or Opus."""

    def __init__(
        self,
        output: OutputContainer,
        source_stream: av.AudioStream,
        start_seconds: Fraction,
        codec_name: str,
        source_bit_rate: float,
    ) -> None:
        self._decoder = source_stream.codec_context
        sample_rate = self._decoder.sample_rate
        if sample_rate not in (av.Codec(codec_name, "w").audio_rates or ()):
            sample_rate = _FALLBACK_SAMPLE_RATE
        stream = output.add_stream(codec_name, sample_rate, layout=_LAYOUTS.get(self._decoder.channels, "stereo"))
        assert isinstance(stream, av.AudioStream)
        self.stream = stream
        min_bit_rate, max_bit_rate = (stream.codec_context.channels * rate for rate in _BIT_RATE_RANGE)
        stream.codec_context.bit_rate = round(min(max(_BIT_RATE_RATIO * source_bit_rate, min_bit_rate), max_bit_rate))
        self._output = output
        self._time_base = Fraction(source_stream.time_base.num, source_stream.time_base.den)
        self._start_seconds = start_seconds
        self._resampler: av.AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._next_timestamp: int | None = None

    def write(self, packet: av.Packet[Any] | None) -> None:
        """Transcode `packet`, or flush with None."""
        for frame in self._decoder.decode(packet):
            if frame.pts is not None:
                frame.pts = round((frame.pts * self._time_base - self._start_seconds) * frame.sample_rate)
            frame.time_base = Fraction(1, frame.sample_rate)
            input_format = frame.format.name, frame.layout.name, frame.sample_rate
            if input_format != self._input_format:  # a broadcast switches between stereo and surround
                self._resample_and_encode(None)
                encoder = self.stream.codec_context
                self._resampler = av.AudioResampler(
                    encoder.format, encoder.layout, encoder.sample_rate, options=_RESAMPLER_OPTIONS, threads=1
                )
                self._input_format = input_format
            self._resample_and_encode(frame)
        if packet is None:
            self._resample_and_encode(None)
            self._output.mux(self.stream.encode(None))

    def _resample_and_encode(self, frame: av.AudioFrame | None) -> None:
        for resampled in self._resampler.resample(frame) if self._resampler else ():
            if self._next_timestamp is not None:
                resampled.pts = max(resampled.pts or 0, self._next_timestamp)
            self._next_timestamp = (resampled.pts or 0) + resampled.samples
            self._output.mux(self.stream.encode(resampled))


def add_audio_streams(
    output: OutputContainer, reader: VideoReader, summary: VideoSummary, start_seconds: Fraction, format_names: set[str]
) -> dict[int, AudioCopier | AudioTranscoder]:
    """Add a stream to `output` for each of `reader`'s, and return their writers by source stream index.

    Args:
        start_seconds: The source time at which the output starts.
        format_names: The container formats that must accept each stream's codec.
    """
    writers: dict[int, AudioCopier | AudioTranscoder] = {}
    for stream in select_usable_streams(reader, summary):
        is_trimmed = stream.index in summary.trimmed_stream_indices
        writer: AudioCopier | AudioTranscoder
        if not is_trimmed and all(_can_copy(stream, format_name) for format_name in format_names):
            writer = AudioCopier(output, stream, start_seconds)
        else:
            codec_name = "libopus" if "webm" in format_names else "aac"
            bit_rate = 8 * summary.byte_counts[stream.index] / summary.duration_seconds
            writer = AudioTranscoder(output, stream, start_seconds, codec_name, bit_rate)
            reason = "an edit list trims it" if is_trimmed else "the output format cannot contain it"
            logger.warning(
                "%s: the %s audio is encoded again, because %s", reader.path, stream.codec_context.name, reason
            )
        writer.stream.disposition = stream.disposition
        if stream.language:
            writer.stream.metadata["language"] = stream.language
        writers[stream.index] = writer
    return writers


def select_usable_streams(reader: VideoReader, summary: VideoSummary) -> list[av.AudioStream]:
    """Return the audio streams that have packets and a decoder. Phones add a proprietary one beside an ordinary one.

    Raises:
        VideoError: The video has audio, but no stream of it is usable.
    """
    streams = [stream for stream in reader.audio_streams if stream.index in summary.byte_counts]
    usable_streams = [stream for stream in streams if stream.codec_context and stream.codec_context.sample_rate]
    if streams and not usable_streams:
        raise VideoError(f"{reader.path}: the audio codec is not supported; anonymize the video without audio")
    return usable_streams


def _can_copy(stream: av.AudioStream, format_name: str) -> bool:
    """Ask the muxer, by writing a header to memory. FFmpeg can store PCM and Vorbis in MP4, but few players read it."""
    codec_name = stream.codec_context.name
    if codec_name in ("pcm_bluray", "pcm_dvd", "aac_latm", "s302m"):  # these are framed for MPEG streams
        return False
    if format_name == "mp4" and codec_name.startswith(("pcm_", "vorbis")):
        return False
    try:
        with av.open(io.BytesIO(), "w", format_name) as output:
            output.add_stream_from_template(stream, opaque=True)
            output.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True
