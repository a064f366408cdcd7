"""What is read from each container format, what is rejected, and what a copy keeps."""

import re
import struct

import av
import numpy as np
import pytest

from facespot import VideoError
from facespot.video import anonymize_video, detect_video
from facespot.video.projection import insert_projection_boxes
from facespot.video.read import open_video

MARKER = (40, 30, 70, 60)


@pytest.fixture
def anonymize(marker_policy, tmp_path):
    def run(source, name="out.mp4", **options):
        anonymize_video(source, tmp_path / name, policy=marker_policy, **options)
        return tmp_path / name

    return run


@pytest.fixture
def images(videos):
    return [np.roll(videos.photo[:96, :128] // 2, index, axis=1) for index in range(100)]


def count_frames(path):
    with open_video(path) as reader:
        return sum(1 for _ in reader.read_frames())


def measure_audio_seconds(path, **options):
    with av.open(path, container_options=options) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


def pack_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def set_edit_lists(path, edits):
    """Replace each track's edit list with (start, duration) pairs in seconds. The `moov` box must be last."""
    data = bytearray(path.read_bytes())
    moov_position = data.rindex(b"moov")
    movie_scale = int.from_bytes(data[data.index(b"mvhd", moov_position) + 16 :][:4])
    for position in reversed([match.start() for match in re.finditer(b"elst", data) if match.start() > moov_position]):
        media_scale = int.from_bytes(data[data.index(b"mdhd", position) + 16 :][:4])
        old_size, _, _, _, _, origin = struct.unpack_from(">I4s4I", data, position - 4)
        entries = [
            struct.pack(">3I", round(duration * movie_scale), origin + round(start * media_scale), 1 << 16)
            for start, duration in edits
        ]
        box = pack_box(b"elst", struct.pack(">2I", 0, len(edits)) + b"".join(entries))
        data[position - 4 : position - 4 + old_size] = box
        for parent_type in (b"edts", b"trak", b"moov"):
            parent = data.rindex(parent_type, 0, position) - 4
            data[parent : parent + 4] = (int.from_bytes(data[parent : parent + 4]) + len(box) - old_size).to_bytes(4)
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "container", "codec", "audio"),
    [
        ("a.mxf", None, "mpeg2video", "pcm_s16le"),
        ("a.mod", "vob", "mpeg2video", "mp2"),
        ("a.3g2", None, "libx264", "aac"),
        ("a.mjpeg", "mjpeg", "mjpeg", None),
        ("a.m2ts", None, "libx264", "pcm_bluray"),
        ("a.wmv", None, "wmv2", "mp2"),
        ("a.flv", None, "libx264", "aac"),
        ("a.avi", None, "libx264", "libmp3lame"),
        ("a.y4m", None, "wrapped_avframe", None),
    ],
)
def test_format_is_read_completely_with_its_audio(videos, anonymize, name, container, codec, audio):
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    images = [videos.draw_markers(MARKER)] * 25
    output_path = anonymize(
        videos.create_video(name, images, codec, audio=audio, container=container, pix_fmt=pixel_format)
    )
    assert videos.count_marker_pixels(output_path) == [0] * 25
    with av.open(output_path) as output:
        assert output.duration / av.time_base == pytest.approx(1, abs=0.12)
    if audio:
        assert measure_audio_seconds(output_path) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.flv", "flv"), ("a.mxf", "mpeg2video")],
)
def test_truncated_or_zero_filled_file_is_an_error(videos, images, name, codec):
    path = videos.create_video(name, images, codec, muxer={"movflags": "faststart"} if "mp4" in name else {})
    data = path.read_bytes()
    assert count_frames(path) == 100
    for length in (0, *(int(fraction * len(data)) for fraction in np.arange(0.3, 0.9, 0.07))):
        for corrupt_data in (data[:length], data[:length].ljust(len(data), b"\0")):
            path.write_bytes(corrupt_data)
            with pytest.raises(VideoError, match=name):
                count_frames(path)


def test_truncated_file_leaves_no_output(videos, images, tmp_path, cli):
    source = videos.create_video("a.wmv", images, "wmv2")
    source.write_bytes(source.read_bytes()[:-4000])
    result = cli("anonymize", source, "-o", tmp_path / "b.mp4")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [source])
    assert "a.wmv: truncated" in result.stderr


def test_live_recording_without_sizes_is_read(videos, images):
    assert count_frames(videos.create_video("a.mkv", images, muxer={"live": "1"})) == 100


def test_broadcast_recording_starts_at_its_first_keyframe(videos, images, anonymize):
    source = videos.create_video("a.ts", images, audio="mp2", options={"g": "25", "sc_threshold": "0"})
    data = source.read_bytes()
    source.write_bytes(data[len(data) // 8 // 188 * 188 :])
    assert count_frames(anonymize(source)) == 75


def test_playlist_is_not_followed(videos, images, tmp_path):
    videos.create_video("a.mkv", images[:2])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mkv\n")
    with pytest.raises(VideoError, match="not a video"):
        next(detect_video(tmp_path / "list.mp4"))


@pytest.mark.parametrize("edits", [[(2.6, 1)], [(0, 1)], [(0, 0.6), (3.2, 0.4)]])
def test_copy_contains_only_what_the_edit_list_plays(videos, images, anonymize, edits):
    source = videos.create_video("a.mp4", images, audio="aac", options={"g": "50"})
    set_edit_lists(source, edits)
    output_path = anonymize(source)
    assert count_frames(output_path) == 25
    assert measure_audio_seconds(output_path, ignore_editlist="1") == pytest.approx(1.04, abs=0.06)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_copy_starts_at_zero(videos, images, anonymize, name):
    with av.open(anonymize(videos.create_video("a.ts", images[:25], audio="mp2", start=90_000), name)) as output:
        assert (output.start_time + output.duration) / av.time_base == pytest.approx(1, abs=0.1)
        assert [stream.start_time * float(stream.time_base) for stream in output.streams] == pytest.approx(
            [0, 0], abs=0.05
        )


def test_transcoded_audio_is_reported(videos, images, anonymize, caplog):
    output_path = anonymize(videos.create_video("a.mp4", images[:25], audio="aac"), "out.webm")
    assert measure_audio_seconds(output_path) == pytest.approx(1, abs=0.05)
    assert "aac audio is encoded again" in caplog.text


def test_largest_video_stream_is_copied(videos, tmp_path, anonymize, caplog):
    with av.open(tmp_path / "a.mp4", "w") as output:
        streams = [output.add_stream("libx264", 25, width=width, height=width) for width in (32, 96)]
        for stream in streams:
            frames = [av.VideoFrame.from_ndarray(videos.draw_markers()) for _ in range(3)]
            for frame in [*frames, None]:
                output.mux(stream.encode(frame))
    assert [frame.width for frame in videos.read(anonymize(tmp_path / "a.mp4"))[0]] == [96] * 3
    assert "does not keep video stream 0" in caplog.text


def test_index_precedes_media_data(videos, images, anonymize):
    data = anonymize(videos.create_video("a.mp4", images[:3])).read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_output_size_follows_the_source_unless_quality_is_set(videos, images, anonymize):
    source = videos.create_video("a.mp4", [np.tile(image, (2, 2, 1)) for image in images], options={"crf": "38"})
    sizes = [anonymize(source, f"{quality}.mp4", quality=quality).stat().st_size for quality in (None, 10, 100)]
    assert max(sizes[:2]) < 2 * source.stat().st_size < sizes[2]


def test_closed_captions_are_dropped(videos, images, anonymize, caplog):
    source = videos.create_video("a.h264", images[:3])
    payload = b"\xb5\x00\x31GA94\x03\x42\xff\xfcSE\xfcCR\xff"
    caption = b"\0\0\1\x06\x04" + bytes([len(payload)]) + payload + b"\x80"
    source.write_bytes(source.read_bytes().replace(b"\0\0\1\x65", caption + b"\0\0\1\x65", 1))
    assert b"SE\xfcCR" not in anonymize(source).read_bytes()
    assert "closed captions" in caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mov", "prores_ks", "yuva444p10le"), ("a.webm", "libvpx-vp9", "yuva420p"), ("a.mov", "qtrle", "argb")],
)
def test_pixels_under_transparency_are_dropped(videos, anonymize, caplog, name, codec, pixel_format):
    image = np.full((64, 64, 4), 255, np.uint8)
    image[:32, :, 3] = 0
    frames, _ = videos.read(anonymize(videos.create_video(name, [image] * 3, codec, pix_fmt=pixel_format)))
    for frame in frames:
        pixels = frame.to_ndarray(format="rgb24")
        assert pixels[:28].max() < 10 < 240 < pixels[36:].min()
    assert "transparency" in caplog.text


@pytest.mark.parametrize("colorspace", [8, 10, 14])
def test_rare_color_matrix_is_read_and_kept(videos, anonymize, colorspace):
    source = videos.create_video("a.mp4", [videos.draw_markers(MARKER)], colorspace=colorspace)
    [frame], _ = videos.read(anonymize(source))
    assert frame.colorspace == colorspace
    assert frame.to_ndarray()[35:55, 45:65].max() < 20


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_projection_is_kept(videos, images, anonymize, tmp_path, name):
    source = videos.create_video("a.mp4", images[:3], audio="aac")
    pose = pack_box(b"prhd", struct.pack(">4i", 0, 90 << 16, 0, 0))
    projection = pack_box(b"proj", pose + pack_box(b"equi", bytes(20)))
    insert_projection_boxes(source, pack_box(b"sv3d", pack_box(b"svhd", bytes(5)) + projection))
    with av.open(source) as original, av.open(anonymize(source, name)) as output:
        expected, actual = (file.streams.video[0].codec_context.coded_side_data for file in (original, output))
        assert actual["spherical"][:4] == expected["spherical"][:4]
        # FFmpeg also writes Apple's `vexu` box to MP4, which has no pose, and prefers it when reading.
        assert actual["spherical"] == expected["spherical"] or projection in (tmp_path / name).read_bytes()
        assert [stream.type for stream in output.streams] == ["video", "audio"]
    assert len(list(tmp_path.iterdir())) == 2


def test_pixels_that_the_container_crops_are_dropped(videos, anonymize):
    source = videos.create_video("a.mp4", [videos.draw_markers((0, 0, 128, 8))] * 2)
    insert_projection_boxes(source, pack_box(b"clap", struct.pack(">8I", 96, 1, 64, 1, 0, 1, 0, 1)))
    frames, _ = videos.read(anonymize(source))
    assert [(frame.width, frame.height) for frame in frames] == [(96, 64)] * 2
    assert np.abs(frames[1].to_ndarray(format="rgb24") - 128.0).max() < 5


@pytest.mark.parametrize("name", ["tagged.mp4", "tagged.mkv"])
def test_tags_that_are_not_utf8_are_ignored(videos, anonymize, name):
    source = videos.create_astronaut_video(name)
    source.write_bytes(source.read_bytes().replace(b"secret", "sécrèt".encode("latin-1")))
    assert count_frames(anonymize(source)) == 20
