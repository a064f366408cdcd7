import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facespot import DataError
from facespot.video import Track, Tracks, anonymize_video

VERSION_1_FILE = """{"version": 1, "width": 128, "height": 96, "frames": 20, "tracks": [
 {"id": 1, "cover": true, "boxes": [
  [0.0, 40, 30, 70, 60],
  [0.04, 40, 30, 70, 60]
 ]}
]}
"""


def test_version_1_track_is_extended_by_half_a_second(videos, tmp_path):
    source = videos.create_video("a.mp4", [videos.draw_markers((40, 30, 70, 60))] * 20)
    (tmp_path / "t.json").write_text(VERSION_1_FILE)
    anonymize_video(source, tmp_path / "b.mp4", Tracks.load(tmp_path / "t.json"))
    assert [count == 0 for count in videos.count_marker_pixels(tmp_path / "b.mp4")] == [True] * 14 + [False] * 6


def test_save_and_load_round_trip(tmp_path):
    track = Track(3, [0.0, 0.5], [[1, 2, 30, 40], [2, 3, 31.5, 41]], False, 0.5, 0.0)
    tracks = Tracks((128, 96), 20, [track, Track(7)], "0123abcd")
    tracks.save(tmp_path / "t.json")
    assert Tracks.load(tmp_path / "t.json") == tracks


def test_edited_tracks_are_rendered(videos, tmp_path, cli):
    source = videos.create_astronaut_video("a.mp4")
    tracks_path = tmp_path / "tracks.json"
    cli("anonymize", source, "-o", tmp_path / "b.mp4", "--save-tracks", tracks_path, "--model", "fast", "--no-rotate")
    document = json.loads(tracks_path.read_text())
    for track in document["tracks"]:
        track["cover"] = False
    document["tracks"].append({"boxes": [[0.9, 10, 120, 40, 150], [0, 10, 120, 40, 150]]})
    tracks_path.write_text("\ufeff" + json.dumps(document))
    assert len({track.id for track in Tracks.load(tracks_path).tracks} - {0}) == len(document["tracks"])
    assert cli("anonymize", source, "-o", tmp_path / "c.mp4", "--tracks", tracks_path, "--no-audio").exit_code == 0
    frames, audio = videos.read(tmp_path / "c.mp4")
    assert not audio
    for index, frame in enumerate(frames):
        pixels = frame.to_ndarray(format="rgb24")
        assert pixels[120:150, 10:40].max() < 20 < 100 < pixels[videos.get_face_region(index)].mean()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"frames": 20', '"frames": 21', "another video's"),
        ('"width": 128', '"width": 96', "another video's"),
        ('"width": 128', '"width": "128"', "positive integer"),
        ('"version": 1', '"version": 3', "later"),
        ('"frames": 20', '"frames": 20, "Tracks": []', "only the keys"),
        ('"cover": true', '"cover": true, "boxes": []', "'boxes' appears twice"),
        ('"cover": true', '"cover": "no"', "track 1: expected"),
        ('"cover": true', '"extension": -1', "track 1: expected"),
        ("[0.04, ", "[15, ", "times are seconds"),
        ("[0.04, ", "[0, ", "two boxes at one time"),
        ("[0.04, ", "[NaN, ", "five numbers"),
        ("40, 30, 70, 60", "40, 30, 30, 30", "x1 < x2"),
        ("40, 30, 70, 60", "0.3, 0.3, 0.55, 0.6", "not fractions"),
        pytest.param('"tracks": ', '"tracks": ' + "[" * 100_000, "nested too deeply", id="nesting"),
    ],
)
def test_invalid_tracks_write_nothing(videos, tmp_path, old, new, message):
    source = videos.create_video("a.mp4", [videos.draw_markers()] * 20)
    (tmp_path / "t.json").write_text(VERSION_1_FILE.replace(old, new))
    with pytest.raises(DataError, match=message):
        anonymize_video(source, tmp_path / "b.mp4", Tracks.load(tmp_path / "t.json"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "t.json"]


@given(st.integers(0, len(VERSION_1_FILE)), st.integers(0, 8), st.sampled_from(["", "null", "-", "[]", "{}", "9e999"]))
def test_corrupt_file_gives_usable_tracks_or_a_data_error(tmp_path_factory, position, length, text):
    path = tmp_path_factory.getbasetemp() / "corrupt-tracks.json"
    path.write_text(VERSION_1_FILE[:position] + text + VERSION_1_FILE[position + length :])
    with suppress(DataError):
        assert np.isfinite(Tracks.load(path).create_box_lookup()(0.02)).all()


@given(st.lists(st.tuples(st.floats(0.01, 3), st.integers(0, 500)), min_size=1, max_size=8), st.floats(-0.3, 0.3))
def test_mask_contains_the_detected_box(steps, offset):
    times = np.cumsum([step for step, _ in steps]).tolist()
    track = Track(1, times, [[x, 0, x + 20, 20] for _, x in steps])
    for time, box in zip(times, track.boxes, strict=True):
        assert track.get_box(time)[0] <= box[0] < box[2] <= track.get_box(time)[2]
        assert track.get_box(time + offset)[2] - track.get_box(time + offset)[0] >= 19.999


def test_short_gap_is_enclosed_and_long_gap_is_interpolated():
    boxes = [[0, 0, 20, 20], [100, 0, 120, 20]]
    assert Track(1, [0, 1], boxes).get_box(0.5).tolist() == [0, 0, 120, 20]
    assert Track(1, [0, 10], boxes).get_box(5) == pytest.approx([50, 0, 70, 20])
    assert Track(1, [0, 1], boxes, extension=0).get_box(1.01) is None
