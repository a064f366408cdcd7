from fractions import Fraction

import av
import numpy as np
import pytest

from facespot import Detector, Faces
from facespot.editing.policy import MaskingPolicy

TIMESTAMPS_MS = [0, 33, 70, 100, 190, 223, 256, 300, 400, 433, 466, 500, 533, 566, 600, 700, 733, 766, 800, 900]
SAMPLE_RATE = 48000


class VideoFactory:
    """Writes small test videos into a directory, and reads any video."""

    timestamps_ms = TIMESTAMPS_MS

    def __init__(self, astronaut, directory):
        self.photo = np.array(astronaut.image.resize((256, 256)))[:160]
        self._directory = directory

    @staticmethod
    def get_face_region(frame_index):
        return np.s_[45:80, 95 + 4 * frame_index : 130 + 4 * frame_index]

    def create_astronaut_video(
        self, name, *, codec="libx264", pixel_format="yuv420p", rotation=0, flip=False, audio="aac", size=(256, 160)
    ):
        """The astronaut moves right by four pixels a frame, at a variable frame rate. The metadata has secrets."""
        with av.open(self._directory / name, "w") as output:
            output.metadata.update(location="+48.8577+002.2950/", title="secret", comment="secret")
            options = {"preset": "ultrafast", "bf": "2"} if "x26" in codec else {}
            video = output.add_stream(
                codec, 30, options | ({"x265-params": "log-level=none"} if "265" in codec else {})
            )
            context = video.codec_context
            context.width, context.height = size[::-1] if rotation % 180 else size
            context.pix_fmt = pixel_format
            context.time_base = Fraction(1, 1000)
            video.time_base = Fraction(1, 1000)
            video.metadata["handler_name"] = "secret"
            tags = (9, 9, 18) if "10" in pixel_format else (1, 1, 1)
            context.colorspace, context.color_primaries, context.color_trc = tags
            if rotation or flip:
                video.set_display_rotation(rotation, hflip=flip)
            audio_stream = audio and output.add_stream(audio, SAMPLE_RATE, layout="mono")
            if name.endswith(".mkv"):
                output.add_attachment("cover.jpg", "application/octet-stream", b"secret cover")
            for index, timestamp in enumerate(TIMESTAMPS_MS):
                upright = np.roll(self.photo, 4 * index, axis=1)[: size[1], : size[0]]
                frame = av.VideoFrame.from_ndarray(np.rot90(upright[:, :: -1 if flip else 1], -rotation // 90).copy())
                frame = frame.reformat(format=pixel_format, dst_colorspace=tags[0], dst_color_range=1)
                frame.pts = timestamp
                frame.time_base = Fraction(1, 1000)
                output.mux(video.encode(frame))
            output.mux(video.encode())
            if audio:
                output.mux(audio_stream.encode(create_tone(0, 44000, "mono")) + audio_stream.encode())
        return self._directory / name

    def create_video(
        self, name, images, codec="libx264", *, audio=None, container=None, options=None, muxer=None, start=0, **context
    ):
        """Encode RGB or RGBA arrays at 25 frames a second, from the frame index `start`."""
        images = list(images)
        height, width, channel_count = images[0].shape
        with av.open(self._directory / name, "w", container, container_options=muxer or {}) as output:
            video = output.add_stream(codec, 25, options or {}, width=width, height=height)
            for attribute, value in context.items():
                setattr(video.codec_context, attribute, value)
            audio_stream = audio and output.add_stream(audio, SAMPLE_RATE, layout="stereo")
            for index, image in enumerate(images, start):
                frame = av.VideoFrame.from_ndarray(image, "rgba" if channel_count == 4 else "rgb24")
                frame = frame.reformat(format=context.get("pix_fmt", "yuv420p"))
                frame.pts = index
                frame.time_base = Fraction(1, 25)
                output.mux(video.encode(frame))
                if audio:
                    output.mux(audio_stream.encode(create_tone(index * 1920, 1920, "stereo")))
            output.mux(video.encode() + (audio_stream.encode() if audio else []))
        return self._directory / name

    @staticmethod
    def draw_markers(*boxes, size=(128, 96)):
        """A gray image with a red rectangle for each box, which `MarkerPolicy` detects as a face."""
        image = np.full((size[1], size[0], 3), 128, np.uint8)
        for left, top, right, bottom in boxes:
            image[top:bottom, left:right] = (255, 0, 0)
        return image

    @staticmethod
    def count_marker_pixels(path):
        with av.open(path) as container:
            return [int(is_marker(frame.to_ndarray(format="rgb24")).sum()) for frame in container.decode(video=0)]

    @staticmethod
    def read(path):
        """Return the frames, and the audio packets' times and bytes."""
        frames = []
        audio = []
        with av.open(path) as container:
            for packet in container.demux():
                if packet.stream.type == "video":
                    frames += packet.decode()
                elif packet.size and packet.stream.type == "audio":
                    audio.append((packet.pts * packet.time_base, bytes(packet)))
        return frames, audio


def create_tone(start, sample_count, layout):
    samples = np.sin(np.arange(start, start + sample_count, dtype="f4") / 9) / 2
    tone = av.AudioFrame.from_ndarray(np.tile(samples, (1 if layout == "mono" else 2, 1)), "fltp", layout)
    tone.sample_rate = SAMPLE_RATE
    tone.pts = start
    tone.time_base = Fraction(1, SAMPLE_RATE)
    return tone


def is_marker(pixels):
    return pixels[..., 0].astype(int) - pixels[..., 1] > 120


class MarkerPolicy(MaskingPolicy):
    """Detects the bounding box of an image's red pixels, and records each image."""

    def __init__(self, detector):
        super().__init__(detector)
        self.threshold = 0.4
        self.confident_threshold = 0.7
        self.images = []

    def find_candidates(self, pixels):
        self.images.append(pixels)
        rows, columns = np.nonzero(is_marker(pixels))
        boxes = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]] if len(rows) else []
        return Faces(boxes, [0.9] * len(boxes), None, pixels.shape[1::-1])


@pytest.fixture
def videos(astronaut, tmp_path):
    return VideoFactory(astronaut, tmp_path)


@pytest.fixture(scope="session")
def fast_detector():
    return Detector("fast", threads=1)


@pytest.fixture
def marker_policy(fast_detector):
    return MarkerPolicy(fast_detector)
