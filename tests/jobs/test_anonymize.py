import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facespot import DataError, Faces, MaskingPolicy, read_image
from facespot.detection.json_lines import DetectionRecord, format_record, parse_record
from facespot.jobs import anonymize_files
from facespot.jobs.detections_file import DetectionsFile, read_records

LINE = '{"version": 1, "path": "in/blank.png", "width": 40, "height": 30, "faces": [{"box": [5, 5, 15, 15]}]}'
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=5) | st.dictionaries(st.sampled_from(["box", "score"]), values),
    max_leaves=6,
)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, lines):
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_saved_detections_reproduce_the_outputs(cli, list_files, portrait, monkeypatch):
    portrait.save("in/pages.tif", save_all=True, append_images=[Image.new("RGB", (50, 40))])
    assert cli("anonymize", "in", "-o", "first", "--save-detections", "faces.jsonl").exit_code == 0
    assert [line.get("frame") for line in read_lines("faces.jsonl")] == [None, None, 0, 1, None]
    monkeypatch.setattr(MaskingPolicy, "find_candidates", lambda *_: pytest.fail("the policy ran"))
    monkeypatch.chdir("in")
    assert cli("anonymize", ".", "-o", "../second", "--detections", "../faces.jsonl").exit_code == 0
    monkeypatch.chdir("..")
    assert list_files("second") == list_files("in")
    assert all(Path("first", name).read_bytes() == Path("second", name).read_bytes() for name in list_files("in"))


def test_edits_are_applied_and_resume_repeats_only_edited_images(cli):
    lines = cli("detect", "in").json_lines
    write_lines("faces.jsonl", lines)
    command = ("anonymize", "in", "-o", "out", "--detections", "faces.jsonl", "--margin", 0, "--mask-color", "9,8,7")
    assert cli(*command).exit_code == 0
    lines[2]["faces"][0]["cover"] = False
    lines[2]["faces"].append({"box": [0, 0, 10, 20]})
    write_lines("faces.jsonl", lines)
    assert [line["path"] for line in cli(*command, "--resume").json_lines] == ["in/deep/a.png"]
    assert "other settings (detections)" in cli(*command[:4], *command[6:], "--resume").stderr
    expected = read_image("in/deep/a.png")
    expected[:20, :10] = 9, 8, 7
    assert np.array_equal(read_image("out/deep/a.png"), expected)


def test_unlisted_and_resized_images_and_unlisted_frames_are_not_written(cli, list_files, portrait):
    portrait.save("in/pages.tif", save_all=True, append_images=[portrait])
    write_lines("faces.jsonl", cli("detect", "in").json_lines)
    portrait.save("in/unlisted.jpg")
    portrait.resize((192, 192)).save("in/a.JPG")
    result = cli("anonymize", "in", "-o", "out", "--detections", "faces.jsonl")
    assert (result.exit_code, list_files("out")) == (1, ["blank.png", "deep/a.png"])
    assert "in/a.JPG: is 192 x 192 pixels, but its detections are for 96 x 96" in result.stderr
    assert "in/unlisted.jpg: not listed in faces.jsonl" in result.stderr


def test_every_page_must_have_the_listed_size(portrait):
    portrait.save("pages.tif", save_all=True, append_images=[portrait.resize((192, 192))])
    faces = Faces([[9, 9, 50, 50]], [1], image_size=(96, 96))
    detections = DetectionsFile(DetectionRecord("pages.tif", faces, frame=index) for index in range(2))
    [failure] = anonymize_files("pages.tif", "out", detections=detections).failures
    assert "frame 1" in failure.reason


def test_resume_extends_saved_detections_and_keeps_an_edited_file(cli):
    flags = ("-o", "out", "--save-detections", "faces.jsonl", "--resume")
    cli("anonymize", "in/a.JPG", *flags)
    cli("anonymize", "in/blank.png", *flags)
    assert [line["path"] for line in read_lines("faces.jsonl")] == ["in/a.JPG", "in/blank.png"]
    Path("faces.jsonl").write_text("edited")
    assert (cli("anonymize", "in", *flags).exit_code, Path("faces.jsonl").read_text()) == (1, "edited")


def test_resume_with_saved_tracks_repeats_only_the_second_pass(write_video):
    write_video("video.mp4")
    anonymize_files("video.mp4", "safe.mp4", save_tracks="tracks.json")
    Path("safe.mp4").unlink()
    frames = []
    options = {"save_tracks": "tracks.json", "resume": True, "on_frame": lambda: frames.append(None)}
    [result] = anonymize_files("video.mp4", "safe.mp4", **options).results
    assert (result.status, result.counts, len(frames)) == ("done", {"frames": 3, "tracks": 1}, 3)
    assert anonymize_files("video.mp4", "safe.mp4", **options).counts == {"reused": 1}


def test_videos_can_be_skipped():
    Path("in/video.mp4").touch()
    assert anonymize_files("in", "out", videos=False).counts == {"done": 3, "skipped": 1}


def test_style_and_quality_options_reach_the_output(cli):
    Image.new("RGB", (8, 8), "blue").save("overlay.png")
    Path("faces.jsonl").write_text(LINE)
    flags = ("--detections", "faces.jsonl", "--margin", 0, "--mask-image", "overlay.png", "--mask-shape", "ellipse")
    assert cli("anonymize", "in/blank.png", "-o", "out.png", *flags).exit_code == 0
    assert read_image("out.png")[[10, 10, 3], [10, 4, 3]].tolist() == [[0, 0, 255], [0, 0, 255], [0, 0, 0]]
    for quality in (10, 95):
        cli("anonymize", "in/a.JPG", "-o", f"{quality}.jpg", "--quality", quality)
    assert 2 * Path("10.jpg").stat().st_size < Path("95.jpg").stat().st_size


def test_threshold_option_changes_only_the_threshold(cli):
    cli("anonymize", "in", "-o", "first", "--save-detections", "first.jsonl")
    cli(
        "anonymize", "in", "-o", "second", "--save-detections", "second.jsonl", "--threshold", MaskingPolicy().threshold
    )
    assert read_lines("first.jsonl") == read_lines("second.jsonl")


def test_detections_file_as_saved_on_windows():
    error_row = '{"version": 1, "path": "bad.jpg", "error": "corrupt"}'
    text = "\r\n".join([LINE.replace("in/", r"in\\"), " ", error_row, ""])
    Path("faces.jsonl").write_bytes(text.encode("utf-8-sig"))
    [faces] = DetectionsFile.load("faces.jsonl").get_faces("in/blank.png")
    assert faces.boxes.tolist() == [[5, 5, 15, 15]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINE.replace("5, 5, 15, 15", "0.1, 0.1, 0.5, 0.5"), "fractions"),
        (LINE.replace("5, 5, 15, 15", "20, 20, 9, 9"), "x1 < x2"),
        (LINE.replace("5, 5, 15, 15", "50, 5, 60, 15"), "outside"),
        (LINE.replace("15]", "NaN]"), "finite"),
        (LINE.replace("15]", '15], "cover": "no"'), "true or false"),
        (LINE.replace("]}]", ']}], "faces": []'), "twice"),
        (LINE.replace('"width": 40, "height": 30, ', ""), "width and height"),
        (LINE + "\n" + LINE.replace("15]", "16]"), "listed twice"),
        (LINE + "\n" + LINE[:-1], "line 2"),
        ("[" * 100_000, "nested"),
    ],
    ids=lambda value: value[:16],
)
def test_invalid_detections_file_is_rejected(text, message):
    Path("faces.jsonl").write_text(text)
    with pytest.raises(DataError, match=message):
        DetectionsFile.load("faces.jsonl")


def test_corrupt_detections_file_gives_records_or_a_data_error():
    keys = st.sampled_from(["version", "path", "width", "height", "faces", "frame", "time", "error"])
    face_keys = st.sampled_from(["box", "score", "cover", "landmarks"])

    @given(
        st.dictionaries(keys, JSON_VALUES, max_size=1),
        st.dictionaries(face_keys, JSON_VALUES, max_size=1),
        st.integers(0, 100),
        st.binary(max_size=2),
    )
    def check_file(fields, face_fields, offset, inserted_bytes):
        line = json.loads(LINE)
        line["faces"][0] |= face_fields
        content = json.dumps(line | fields).encode()
        for variant in (content, content[:offset] + inserted_bytes + content[offset + 1 :]):
            Path("faces.jsonl").write_bytes(variant)
            try:
                records = list(read_records(Path("faces.jsonl")))
                DetectionsFile(records)
            except DataError:
                continue
            for record in records:
                restored = parse_record(format_record(record))
                assert np.array_equal(restored.masked_faces.boxes, record.masked_faces.boxes)

    check_file()
