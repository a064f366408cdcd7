"""The video encoder's settings, and the conversion of frames to its input format."""

import av
from av.codec.context import Flags
from av.container import OutputContainer
from av.video.frame import PictureType

from facespot.video.geometry import get_plane_samples, reformat_frame
from facespot.video.read import VideoReader
from facespot.video.scan import VideoSummary

# a53cc and udu_sei would copy closed captions and user data from the decoded frames.
_CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "a53cc": "0", "udu_sei": "0"},
    "libx265": {"preset": "superfast", "a53cc": "0", "udu_sei": "0", "x265-params": "log-level=none:info=0"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "7", "row-mt": "1"},
}
# Above 720p, `superfast` takes half of `veryfast`'s time. The macroblock tree keeps static scenes small.
_LARGE_FRAME_OPTIONS = {"preset": "superfast", "x264-params": "mbtree=1:rc-lookahead=6:partitions=none:weightp=0"}
_MIN_LARGE_FRAME_PIXELS = 1_000_000
_CRF_RANGES = {"libx264": (45, 12), "libx265": (46, 13), "libvpx-vp9": (63, 16)}  # at quality 1 and at quality 100
DEFAULT_QUALITY = 75
_MAX_SIZE_RATIO = 1.8  # of the encoded stream to the source's, which leaves room for the container's overhead
_BUFFER_SIZE_RATIO = 0.9  # the rate control's buffer, relative to the source stream's size
_MAX_BUFFER_BITS = 25_000_000  # a larger buffer would raise the H.264 level
_MIN_SOURCE_BITS = 32_000
_MAX_BIT_RATE = 2**31 - 1
_BT601_COLORSPACE = 6
_LIMITED_RANGE = 1
FULL_RANGE = 2


def validate_quality(quality: int | None) -> None:
    if quality is not None and not 1 <= quality <= 100:
        raise ValueError(f"quality must be from 1 to 100, or None, got {quality}")


def select_pixel_format(frame: av.VideoFrame, size: tuple[int, int], format_name: str) -> str:
    """Return planar YUV with `frame`'s bit depth. H.264 and HEVC can subsample chroma only at an even `size`."""
    is_subsampled = format_name == "webm" or size[0] % 2 == size[1] % 2 == 0
    return ("yuv420p" if is_subsampled else "yuv444p") + ("10le" if frame.format.components[0].bits > 8 else "")


def convert_to_yuv(
    frame: av.VideoFrame, size: tuple[int, int], pixel_format: str, colorspace: int, color_range: int
) -> av.VideoFrame:
    """Convert `frame`, or return it if it matches. `colorspace` applies only to an RGB frame."""
    if (frame.format.name, frame.width, frame.height) == (pixel_format, *size) and (
        (frame.color_range == FULL_RANGE) == (color_range == FULL_RANGE)
    ):
        return frame
    if colorspace not in tuple(av.video.reformatter.Colorspace):
        colorspace = _BT601_COLORSPACE
    return reformat_frame(
        frame,
        *size,
        pixel_format,
        dst_colorspace=colorspace if frame.format.is_rgb else None,
        dst_color_range=color_range or _LIMITED_RANGE,
    )


class VideoEncoder:
    """Encodes frames with the source's timestamps, orientation, pixel aspect, field order and color tags.

    Args:
        format_name: The final container's format, which decides the codec.
        timestamp_offset: Subtracted from each frame's timestamp.
        quality: From 1 to 100. None also limits the stream to less than twice the source stream's size.
        threads: None lets the encoder choose.
    """

    def __init__(
        self,
        output: OutputContainer,
        reader: VideoReader,
        summary: VideoSummary,
        format_name: str,
        timestamp_offset: int,
        quality: int | None,
        threads: int | None,
    ) -> None:
        first_frame = reader.first_frame
        self.size = summary.max_stored_size
        self._output = output
        self._timestamp_offset = timestamp_offset
        self._durations: dict[int | None, int] = {}
        self._pixel_format = select_pixel_format(first_frame, self.size, format_name)
        self._color_tags = dict(reader.color_tags)
        if self._color_tags["colorspace"] == 0 or (reader.decoder.format and reader.decoder.format.is_rgb):
            self._color_tags |= {"colorspace": _BT601_COLORSPACE, "color_range": _LIMITED_RANGE}

        codec_name = "libvpx-vp9" if format_name == "webm" else "libx265" if "10" in self._pixel_format else "libx264"
        options = _CODEC_OPTIONS[codec_name] | _create_rate_options(codec_name, quality, reader, summary)
        if codec_name == "libx264" and self.size[0] * self.size[1] >= _MIN_LARGE_FRAME_PIXELS:
            options |= _LARGE_FRAME_OPTIONS
        stream = output.add_stream(codec_name, reader.stream.average_rate or reader.stream.guessed_rate or 25, options)
        assert isinstance(stream, av.VideoStream)
        self._stream = stream
        context = stream.codec_context
        context.width, context.height = self.size
        context.pix_fmt = self._pixel_format
        context.thread_type = "AUTO"
        context.thread_count = threads or 0
        context.max_b_frames = 0  # with reordered frames, MP4 records a wrong duration at a variable frame rate
        context.time_base = reader.time_base
        stream.time_base = reader.time_base
        if pixel_aspect := reader.stream.sample_aspect_ratio:
            context.sample_aspect_ratio = pixel_aspect
        for name, value in self._color_tags.items():
            setattr(context, name, value)
        if first_frame.interlaced_frame and codec_name == "libx264" and self.size[1] % 4 == 0:
            context.flags |= Flags.interlaced_dct | Flags.interlaced_me
            context.field_order = reader.stream.codec_context.field_order
        if codec_name == "libx265" and output.format.name != "matroska":
            context.codec_tag = "hvc1"  # the only HEVC tag that Apple's players open
        stream.set_display_matrix(reader.geometry.display_matrix)

    def convert_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return `frame` in the encoder's pixel format, scaled to fit the encoder's size in its own aspect ratio."""
        width, height = self.size
        scale_factor = min(width / frame.width, height / frame.height)
        size = tuple(
            limit if length * scale_factor > limit - 2 else max(2, round(length * scale_factor / 2) * 2)
            for length, limit in ((frame.width, width), (frame.height, height))
        )
        tags = self._color_tags
        return convert_to_yuv(frame, (size[0], size[1]), self._pixel_format, tags["colorspace"], tags["color_range"])

    def write(self, frame: av.VideoFrame | None) -> None:
        """Encode a frame from `convert_frame`, or flush with None."""
        if frame is not None:
            if (frame.width, frame.height) != self.size:
                frame = self._letterbox_frame(frame)
            frame.pts = (frame.pts or 0) - self._timestamp_offset
            frame.pict_type = PictureType.NONE
            self._durations[frame.pts] = frame.duration
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._output.mux(packet)

    def _letterbox_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        padded = av.VideoFrame(*self.size, self._pixel_format)
        extra_bits = frame.format.components[0].bits - 8
        origin = (self.size[0] - frame.width) // 4 * 2, (self.size[1] - frame.height) // 4 * 2
        for index, black in enumerate((0 if self._color_tags["color_range"] == FULL_RANGE else 16, 128, 128)):
            samples = get_plane_samples(frame, index)
            padded_samples = get_plane_samples(padded, index)
            subsampling = 1 if padded_samples.shape[1] == self.size[0] else 2
            left, top = (coordinate // subsampling for coordinate in origin)
            padded_samples[...] = black << extra_bits
            padded_samples[top : top + samples.shape[0], left : left + samples.shape[1]] = samples
        copy_frame_timing(frame, padded)
        return padded


def copy_frame_timing(source: av.VideoFrame, destination: av.VideoFrame) -> None:
    destination.pts = source.pts
    destination.time_base = source.time_base
    destination.duration = source.duration


def _create_rate_options(
    codec_name: str, quality: int | None, reader: VideoReader, summary: VideoSummary
) -> dict[str, str]:
    worst_crf, best_crf = _CRF_RANGES[codec_name]
    options = {"crf": str(round(worst_crf + (best_crf - worst_crf) * ((quality or DEFAULT_QUALITY) - 1) / 99))}
    is_vp9 = codec_name == "libvpx-vp9"
    if quality is not None:
        return options | ({"b": "0"} if is_vp9 else {})
    # The encoder can spend at most the buffer plus the maximum rate times the duration.
    source_bits = max(8 * summary.byte_counts.get(reader.stream.index, 0), _MIN_SOURCE_BITS)
    source_bit_rate = source_bits / summary.duration_seconds
    buffer_bits = min(_BUFFER_SIZE_RATIO * source_bits, max(_MAX_BUFFER_BITS, source_bit_rate), _MAX_BIT_RATE)
    max_bit_rate = min((_MAX_SIZE_RATIO * source_bits - 0.9 * buffer_bits) / summary.duration_seconds, _MAX_BIT_RATE)
    if is_vp9:  # libvpx limits the average rate instead
        return options | {"b": str(round(min(1.3 * source_bit_rate, _MAX_BIT_RATE)))}
    return options | {"maxrate": str(max(1000, round(max_bit_rate))), "bufsize": str(round(buffer_bits))}
