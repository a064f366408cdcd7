import threading
from contextlib import nullcontext
from types import SimpleNamespace

import av
import numpy as np
import pytest

from facespot import MaskStyle, VideoError
from facespot.cli.options import create_policy
from facespot.editing.policy import MASKING_MODEL
from facespot.video.camera import (
    LatestFrameReader,
    TimedFrame,
    get_camera_address,
    list_capture_modes,
    read_live_frames,
)
from facespot.video.live import mask_faces


def test_slow_consumer_gets_the_latest_frame_and_then_the_error():
    first_received = threading.Event()
    all_sent = threading.Event()

    def generate_frames():
        yield 0, "first"
        first_received.wait()
        yield from ((index, "later") for index in range(1, 100))
        all_sent.set()
        raise VideoError("unplugged")

    frames = iter(LatestFrameReader(generate_frames()))
    assert next(frames)[0] == 0
    first_received.set()
    all_sent.wait()
    assert next(frames)[0] == 99
    with pytest.raises(VideoError, match="unplugged"):
        next(frames)


def test_live_prints_json_lines_without_a_display(videos, cli, monkeypatch):
    monkeypatch.setattr("facespot.cli.live._open_window", lambda _: None)
    lines = cli("live", videos.create_astronaut_video("a.mp4")).json_lines
    assert (lines[-1]["time"], len(lines[-1]["faces"])) == (0.9, 1)


def test_live_anonymize_uses_the_masking_defaults_and_style(videos, cli, monkeypatch):
    settings = []
    images = []
    window = SimpleNamespace(show_image=lambda pixels, _: images.append(pixels), is_open=False, close=lambda: None)
    monkeypatch.setattr("facespot.cli.live._open_window", lambda _: window)
    monkeypatch.setattr("facespot.cli.live.create_policy", lambda args: settings.append(args) or create_policy(args))
    source = videos.create_video("a.mp4", [videos.photo])
    assert cli("live", source, "--anonymize", "--mask-color", "blue").exit_code == 0
    assert (settings[0].model, settings[0].max_side, settings[0].rotate) == (MASKING_MODEL, None, True)
    assert (images[0][videos.get_face_region(0)] == (0, 0, 255)).all()


def test_missing_camera_error_names_the_address(cli, monkeypatch):
    def fail_to_open(*_):
        raise ValueError("no such device")

    monkeypatch.setattr(av, "open", fail_to_open)
    result = cli("live", "webcam")
    assert result.exit_code == 1
    assert "tried {1} through {0}".format(*get_camera_address("webcam")) in result.stderr


@pytest.mark.parametrize(
    ("platform", "camera", "expected"),
    [
        ("linux", "1", ("v4l2", "/dev/video1")),
        ("darwin", "0", ("avfoundation", "FaceTime HD:none")),
        ("win32", "0", ("dshow", "video=@device0")),
        ("win32", "USB Camera", ("dshow", "video=USB Camera")),
    ],
)
def test_camera_address_is_never_a_screen(monkeypatch, platform, camera, expected):
    devices = [
        SimpleNamespace(name=f"@device{index}", description=description, media_types=["video"])
        for index, description in enumerate(("FaceTime HD", "Capture screen 0"))
    ]
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    assert get_camera_address(camera, platform) == expected
    with pytest.raises(VideoError, match="no camera 1"):
        get_camera_address("1", "darwin")


def test_mjpeg_is_requested_first():
    assert [mode.get("input_format") for mode in list_capture_modes("v4l2")[:2]] == ["mjpeg", None]


def test_corrupt_camera_frames_are_skipped_up_to_a_limit(monkeypatch):
    def fail_to_decode():
        raise av.error.InvalidDataError(1, "invalid data")

    valid = SimpleNamespace(size=1, is_corrupt=False, decode=lambda: ["frame"])
    invalid = SimpleNamespace(size=1, is_corrupt=False, decode=fail_to_decode)
    packets = iter([valid, invalid, SimpleNamespace(size=0), valid, *[invalid] * 100])
    camera = SimpleNamespace(demux=lambda video: packets)
    monkeypatch.setattr("facespot.video.camera._open_camera", lambda _: nullcontext(camera))
    frames = read_live_frames("webcam")
    assert [next(frames).frame, next(frames).frame] == ["frame", "frame"]
    with pytest.raises(VideoError, match="invalid data"):
        next(frames)


def test_mask_persists_briefly_after_the_face_is_lost(videos, marker_policy):
    images = {0: videos.draw_markers((40, 30, 70, 60)), 0.2: videos.draw_markers(), 2: videos.draw_markers()}
    frames = [TimedFrame(time, av.VideoFrame.from_ndarray(image)) for time, image in images.items()]
    rendered = [render() for _, render in mask_faces(frames, marker_policy, MaskStyle())]
    assert [np.max(pixels[30:60, 40:70]) for pixels in rendered] == [0, 0, 128]
