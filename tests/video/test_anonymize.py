import gc
import json
from fractions import Fraction
from itertools import count, islice

import av
import numpy as np
import pytest

from facespot import DataError, Detector, Faces, MaskStyle, VideoError
from facespot.editing.policy import MaskingPolicy
from facespot.video import FrameDetections, anonymize_video, detect_candidates, detect_video, find_tracks, link_tracks

FORMATS = {
    "plain.mp4": {},
    "rotated.mov": {"rotation": 90},
    "mirrored.mp4": {"rotation": 270, "flip": True},
    "upside-down.mkv": {"rotation": 180},
    "phone.mov": {"codec": "libx265", "pixel_format": "yuv420p10le", "rotation": 270},
    "odd.mkv": {"pixel_format": "yuv444p", "size": (255, 159)},
    "odd.webm": {"codec": "libvpx-vp9", "audio": "libopus", "size": (255, 159)},
}
MARKER = (40, 30, 70, 60)


def to_upright(frame, rotation=0, flip=False, **_):
    return np.rot90(frame.to_ndarray(format="rgb24"), rotation // 90)[:, :: -1 if flip else 1].astype(int)


def get_properties(frame):
    matrix = frame.side_data.get("DISPLAYMATRIX")
    tags = frame.colorspace, frame.color_primaries, frame.color_trc, frame.format.components[0].bits
    return frame.pts * frame.time_base, frame.width, frame.height, matrix and bytes(matrix), tags


@pytest.mark.parametrize("name", FORMATS)
def test_anonymize_changes_only_the_faces(videos, tmp_path, cli, name):
    source = videos.create_astronaut_video(name, **FORMATS[name])
    output_path = tmp_path / "out" / name
    assert cli("anonymize", source, "-o", output_path, "--no-rotate", "--model", "fast").json_lines[0]["frames"] == 20
    source_frames, source_audio = videos.read(source)
    output_frames, output_audio = videos.read(output_path)
    assert list(map(get_properties, output_frames)) == list(map(get_properties, source_frames))
    assert output_audio == source_audio != []
    with av.open(source) as original, av.open(output_path) as output:
        assert abs(output.duration - original.duration) < av.time_base / 30
        assert [stream.type for stream in output.streams] == ["video", "audio"]
    assert b"secret" in source.read_bytes()
    assert not any(word in output_path.read_bytes() for word in (b"secret", b"48.8577", b"loci"))
    for index, frames in enumerate(zip(source_frames, output_frames, strict=True)):
        before, after = (to_upright(frame, **FORMATS[name]) for frame in frames)
        assert after[videos.get_face_region(index)].max() < 20
        assert np.median(np.abs(after - before)[120:]) <= 4


@pytest.mark.parametrize("name", ["plain.mp4", "mirrored.mp4", "phone.mov"])
def test_detect_reports_ids_but_does_not_draw_them(videos, tmp_path, cli, name, monkeypatch):
    texts = []
    monkeypatch.setattr("PIL.ImageDraw.ImageDraw.text", lambda _, __, text, *args, **kwargs: texts.append(text))
    source = videos.create_astronaut_video(name, **FORMATS[name])
    lines = cli("detect", source, "--draw", tmp_path / "out").json_lines
    assert [(line["frame"], round(line["time"] * 1000)) for line in lines] == list(enumerate(videos.timestamps_ms))
    assert {(line["width"], line["height"], line["faces"][0]["id"]) for line in lines} == {(256, 160, 1)}
    assert [line["faces"][0]["landmarks"][2][0] for line in lines] == pytest.approx(112 + 4 * np.arange(20), abs=3)
    assert {text[:2] for text in texts} - {"1."} == {"0."}
    source_frames, source_audio = videos.read(source)
    output_frames, output_audio = videos.read(tmp_path / "out" / name)
    assert list(map(get_properties, output_frames)) == list(map(get_properties, source_frames))
    assert output_audio == source_audio
    before, after = (to_upright(frames[0], **FORMATS[name]) for frames in (source_frames, output_frames))
    change = np.abs(after - before).max(axis=2)
    assert change[60, 84:94].max() > 40 > 4 >= np.median(change)


@pytest.mark.parametrize("first_missed", [0, 5, 15])
def test_five_missed_frames_stay_masked(videos, tmp_path, monkeypatch, fast_detector, first_missed):
    find_candidates = MaskingPolicy.find_candidates
    call_indices = count()

    def miss_frames(policy, pixels):
        return Faces() if 0 <= next(call_indices) - first_missed < 5 else find_candidates(policy, pixels)

    monkeypatch.setattr(MaskingPolicy, "find_candidates", miss_frames)
    source = videos.create_astronaut_video("a.mp4")
    policy = MaskingPolicy(fast_detector, rotate=False)
    anonymize_video(source, tmp_path / "b.mp4", policy=policy, every_frame=True)
    assert next(call_indices) == 20
    for index, frame in enumerate(videos.read(tmp_path / "b.mp4")[0]):
        assert to_upright(frame)[videos.get_face_region(index)].max() < 20


def test_near_face_is_never_exposed(samples, videos, tmp_path, fast_detector):
    source = samples / "videos/book.mkv"
    faces = [result.faces.largest() for result in detect_video(source, Detector(max_side=320))]
    anonymize_video(source, tmp_path / "b.mkv", policy=MaskingPolicy(fast_detector, max_side=320, rotate=False))
    assert len(faces) > 50
    for face, frame in zip(faces, videos.read(tmp_path / "b.mkv")[0], strict=True):
        [(left, top, right, bottom)] = face.boxes.astype(int)
        assert frame.to_ndarray(format="gray")[top:bottom, left:right].max() < 30


def test_detector_supplies_the_model_but_not_the_threshold(videos):
    tracks = find_tracks(videos.create_astronaut_video("a.mp4"), Detector("fast", threshold=1.0, max_side=8))
    assert max(len(track.times) for track in tracks.tracks) == 20


@pytest.mark.parametrize("frame_index", [4, 5, 6])
def test_face_in_one_frame_is_masked_although_frames_are_skipped(videos, tmp_path, marker_policy, frame_index):
    images = [videos.draw_markers(*[(40, 30, 52, 42)] * (index == frame_index)) for index in range(20)]
    source = videos.create_video("a.mp4", images)
    anonymize_video(source, tmp_path / "b.mp4", policy=marker_policy)
    assert videos.count_marker_pixels(source)[frame_index] > 100
    assert not any(videos.count_marker_pixels(tmp_path / "b.mp4"))
    assert len(marker_policy.images) <= 10


def test_candidates_resume_from_a_checkpoint(videos, marker_policy):
    source = videos.create_video("a.mp4", [videos.draw_markers((20 + x, 30, 50 + x, 60)) for x in range(12)])
    saved = json.dumps([frame.to_dict() for frame in islice(detect_candidates(source, marker_policy), 5)])
    resumed = [
        *map(FrameDetections.from_dict, json.loads(saved)),
        *detect_candidates(source, marker_policy, start_frame=5),
    ]
    assert link_tracks(resumed, marker_policy).tracks == find_tracks(source, policy=marker_policy).tracks != []


@pytest.mark.parametrize("options", [{"flags": "+ildct+ilme"}, {}], ids=["flagged", "unflagged"])
def test_both_fields_of_an_interlaced_frame_are_masked(videos, tmp_path, marker_policy, options):
    image = videos.draw_markers((20, 24, 52, 72))
    image[1::2] = videos.draw_markers((70, 24, 102, 72))[1::2]
    source = videos.create_video("a.mkv", [image], options=options | {"crf": "8"}, pix_fmt="yuv444p")
    anonymize_video(source, tmp_path / "b.mkv", policy=marker_policy)
    assert [(view[30:66, 24:48, 1] < 60).mean().round(1) for view in marker_policy.images] == [1, 0]
    [frame], _ = videos.read(tmp_path / "b.mkv")
    assert to_upright(frame)[24:72, np.r_[20:52, 70:102]].max() < 30
    assert frame.interlaced_frame == bool(options)


def test_noise_is_not_deinterlaced(videos, marker_policy):
    noise = np.random.default_rng(0).normal(128, 12, (240, 320, 1)).astype(np.uint8).repeat(3, axis=2)
    find_tracks(videos.create_video("a.mp4", [noise], options={"crf": "8"}), policy=marker_policy)
    assert len(marker_policy.images) == 1


@pytest.mark.parametrize(("pixel_aspect", "view_shape"), [(2, (96, 256)), (Fraction(1, 2), (192, 128))])
def test_inference_uses_square_pixels(videos, tmp_path, marker_policy, pixel_aspect, view_shape):
    source = videos.create_video("a.mp4", [videos.draw_markers(MARKER)], sample_aspect_ratio=pixel_aspect)
    tracks = anonymize_video(source, tmp_path / "b.mkv", policy=marker_policy)
    assert marker_policy.images[0].shape[:2] == view_shape
    assert tracks.tracks[0].boxes[0] == pytest.approx(MARKER, abs=2)
    with av.open(tmp_path / "b.mkv") as output:
        assert output.streams.video[0].sample_aspect_ratio == pixel_aspect


def test_dark_ten_bit_frame_is_brightened(videos, marker_policy):
    source = videos.create_video("a.mkv", [videos.draw_markers(MARKER) // 20], "ffv1", pix_fmt="yuv444p10le")
    assert find_tracks(source, policy=marker_policy).tracks[0].boxes == [list(MARKER)]


def test_each_frame_size_is_masked_and_keeps_its_resolution(videos, tmp_path, marker_policy):
    sizes = [(96, 128), (256, 144)]
    parts = [
        videos.create_video(f"{size[0]}.h264", [videos.draw_markers(MARKER, size=size)] * 3, options={"bf": "0"})
        for size in sizes
    ]
    (tmp_path / "a.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    anonymize_video(tmp_path / "a.h264", tmp_path / "b.mp4", policy=marker_policy)
    assert {image.shape[1::-1] for image in marker_policy.images} == set(sizes)
    assert videos.count_marker_pixels(tmp_path / "b.mp4") == [0] * 6
    frames, _ = videos.read(tmp_path / "b.mp4")
    assert (frames[-1].width, frames[-1].height) == (256, 144)
    assert (to_upright(frames[0])[-4, :, 0] > 100).sum() == pytest.approx(108, abs=2)


@pytest.mark.parametrize(("pixel_format", "colorspace"), [("yuv420p", 1), ("yuvj420p", 5), ("yuv420p10le", 9)])
def test_fill_color_and_ellipse(videos, tmp_path, marker_policy, pixel_format, colorspace):
    images = [videos.draw_markers(MARKER)]
    source = videos.create_video("a.mkv", images, pix_fmt=pixel_format, colorspace=colorspace)
    style = MaskStyle(shape="ellipse", color=(20, 180, 220))
    anonymize_video(source, tmp_path / "b.mkv", policy=marker_policy, style=style, quality=100)
    pixels = to_upright(videos.read(tmp_path / "b.mkv")[0][0])
    assert np.abs(pixels[34:56, 44:66] - style.rgb).max() <= 5
    assert np.abs(pixels[22, 32] - 128).max() <= 8


def test_mask_image_is_upright_in_a_rotated_video(videos, tmp_path, fast_detector):
    overlay = np.zeros((8, 8, 3), np.uint8)
    overlay[:4] = (0, 0, 255)
    source = videos.create_astronaut_video("a.mp4", rotation=90)
    policy = MaskingPolicy(fast_detector, rotate=False)
    anonymize_video(source, tmp_path / "b.mp4", policy=policy, style=MaskStyle(image=overlay))
    pixels = to_upright(videos.read(tmp_path / "b.mp4")[0][0], 90)
    assert pixels[35, 112, 2] > 220 > 30 > pixels[85, 112].max()


def test_source_replaced_between_passes_writes_nothing(videos, tmp_path, marker_policy):
    source = videos.create_video("a.mp4", [videos.draw_markers()] * 3)
    replacement = videos.create_video("next.mp4", [videos.draw_markers(MARKER)] * 3)

    def replace_source():
        if replacement.exists():
            replacement.replace(source)

    tracks = find_tracks(source, policy=marker_policy)
    with pytest.raises(VideoError, match="changed while"):
        anonymize_video(source, tmp_path / "b.mp4", policy=marker_policy, on_frame=replace_source)
    with pytest.raises(DataError, match="another video's"):
        anonymize_video(source, tmp_path / "b.mp4", tracks)
    assert list(tmp_path.iterdir()) == [source]


def test_detect_video_is_lazy(videos, monkeypatch):
    calls = []
    monkeypatch.setattr(Detector, "detect_decoded", lambda *_: calls.append(1) or Faces())
    results = detect_video(videos.create_astronaut_video("a.mp4"), Detector(threads=1))
    assert len(list(islice(results, 3))) == len(calls) == 3


def test_directory_with_images_and_videos(videos, astronaut, tmp_path, cli):
    videos.create_astronaut_video("a.mp4")
    astronaut.image.save(tmp_path / "b.jpg")
    (tmp_path / "c.mkv").write_bytes(videos.create_astronaut_video("c.mkv", audio=None).read_bytes()[:-3000])
    assert cli("detect", tmp_path, "-o", tmp_path / "detections").exit_code == 1
    paths = [json.loads(line)["path"][-5:] for line in (tmp_path / "detections").read_text().splitlines()]
    assert paths == ["a.mp4"] * 20 + ["b.jpg"]


def test_no_codec_is_left_to_the_garbage_collector(videos, tmp_path, marker_policy):
    """A forked process that collected one would wait forever for its threads."""
    source = videos.create_video("a.mp4", [videos.draw_markers(MARKER)] * 3, audio="aac")
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        anonymize_video(source, tmp_path / "b.webm", policy=marker_policy)
        next(detect_candidates(source, marker_policy))
        gc.collect()
        assert not [item for item in gc.garbage if isinstance(item, av.VideoCodecContext)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
